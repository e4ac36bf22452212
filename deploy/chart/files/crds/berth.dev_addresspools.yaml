---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: addresspools.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: AddressPool
    listKind: AddressPoolList
    plural: addresspools
    shortNames:
    - lbpool
    singular: addresspool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .status.used
      name: Used
      type: integer
    - jsonPath: .status.free
      name: Free
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: |-
          AddressPool is a set of IP addresses that an admin gives Berth to hand out. The addresses must be
          unused on the LAN, and outside its DHCP range. Editing or deleting a pool never changes the address
          of an existing load balancer.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec lists the addresses and who may take them.
            properties:
              addresses:
                description: |-
                  Addresses lists ranges (192.0.2.100-192.0.2.199), CIDRs (192.0.2.64/28) or single addresses, in IPv4
                  or IPv6. For an IPv4 CIDR of /24 or wider, Berth skips the first and the last address. For an IPv6
                  CIDR of /64 or wider, it skips the first. Berth always skips the network, broadcast and gateway
                  addresses of the nodes' networks.
                items:
                  maxLength: 100
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: self + ' is not an address, CIDR or range;
                      write 192.0.2.10, 192.0.2.64/28 or 192.0.2.100-192.0.2.199'
                    rule: isIP(self) || isCIDR(self) || self.matches('^[0-9a-fA-F:.]+
                      *- *[0-9a-fA-F:.]+$')
                maxItems: 256
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              addressesPerNamespace:
                description: |-
                  AddressesPerNamespace is the most addresses that one namespace may take. Retained addresses count,
                  and so do released addresses that are still kept for the namespace. Default: half of the pool's
                  addresses of each IP family, rounded up. That default does not apply if namespaceSelector selects
                  only one namespace.
                format: int32
                minimum: 0
                type: integer
              allowSharing:
                description: |-
                  AllowSharing lets Services in different namespaces share an address, if they have the same sharing
                  key. Services in the same namespace can share without it. Default: false.
                type: boolean
              autoAssign:
                description: |-
                  AutoAssign lets Berth pick this pool for claims and Services that name no pool. If it is false, they
                  must name the pool or one of its addresses. Default: true.
                type: boolean
              defaultForServices:
                description: |-
                  DefaultForServices makes the pool also serve Services of type LoadBalancer that have no
                  loadBalancerClass. Leave it off while another controller, such as MetalLB, serves those Services.
                  Default: false.
                type: boolean
              keepReleasedFor:
                description: |-
                  KeepReleasedFor is how long a released address is kept for the namespace that had it, such as 15m or
                  24h. The maximum is 720h. With 0s, any namespace may take the address as soon as no speaker answers
                  for it. Default: 15m.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - messageExpression: self + ' is not a time from 0s to 720h; write
                    whole numbers with units, such as 15m or 1h30m'
                  rule: self.matches('^([0-9]{1,5}(s|m|h))+$') && duration(self) <=
                    duration('720h')
              namespaceSelector:
                description: 'NamespaceSelector selects the namespaces that may take
                  addresses. Default: all namespaces.'
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              network:
                description: |-
                  Network is the network on which the addresses are announced. Default: the class's network. If the
                  class names none, each node uses the interface whose subnet contains the address.
                properties:
                  cidrs:
                    description: CIDRs picks the interface that has an address in
                      one of these ranges.
                    items:
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: self + ' is not a CIDR; write one such
                          as 10.20.0.0/24'
                        rule: isCIDR(self)
                    maxItems: 16
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                  interface:
                    description: Interface is the interface's name on every node,
                      such as bond0.20.
                    maxLength: 15
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of interface and cidrs
                  rule: has(self.interface) != has(self.cidrs)
              nodeSelector:
                description: |-
                  NodeSelector selects the nodes that may hold the addresses. The proxies behind those addresses run
                  only on these nodes too. Default: all nodes.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
            required:
            - addresses
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status counts the addresses, and names any that cannot be
              handed out.
            properties:
              conditions:
                description: |-
                  Conditions describe the object's state. Ready is the summary. Stalled appears only while a person
                  must act, and its message gives the remedy. AddressOutsidePools appears while an address is in use
                  that its pool no longer lists. A claim has four more. Serving is true while its addresses are
                  answered, even if its last edit was refused. HighlyAvailable is true while its proxies serve on at
                  least two nodes. RoutesAccepted is false while an Ingress has a fault. CertificateIssued is true once
                  its default certificate is issued.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              free:
                description: |-
                  Free counts the usable addresses that belong to no LoadBalancer. It includes released addresses that
                  are still kept for their last namespace. The count stops at 2^53-1.
                format: int64
                type: integer
              observedGeneration:
                description: |-
                  ObservedGeneration is the metadata.generation that this status describes. It is -1 until Berth has
                  seen the object.
                format: int64
                type: integer
              used:
                description: Used counts the addresses that belong to a LoadBalancer.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
