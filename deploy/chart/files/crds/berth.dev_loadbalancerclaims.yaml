---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: loadbalancerclaims.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: LoadBalancerClaim
    listKind: LoadBalancerClaimList
    plural: loadbalancerclaims
    shortNames:
    - lbc
    singular: loadbalancerclaim
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.className
      name: Class
      type: string
    - jsonPath: .status.addresses[0]
      name: Address
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.ingressClassName
      name: Ingress Class
      priority: 1
      type: string
    - jsonPath: .status.holders[0].node
      name: Holder
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: |-
          LoadBalancerClaim asks for a load balancer, as a PersistentVolumeClaim asks
          for a volume. Berth gives it an address, proxies, and an IngressClass named
          NAMESPACE.NAME, and recycles them when the claim is deleted.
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
            description: |-
              Spec is the request. Every field is optional, and so is spec: what is left
              out comes from the class. All of it can be edited while the claim serves.
            properties:
              accessLog:
                description: |-
                  AccessLog makes the proxies log a line of JSON for each request and stream,
                  and give each request an ID. Default: false.
                type: boolean
              addresses:
                description: |-
                  Addresses asks for these addresses, at most one of each family. Each must be
                  free and in a pool that this namespace may use. Default: a free one.
                  Changing it moves the load balancer; removing it keeps the current address.
                items:
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: self + ' is not an IP address; write one such
                      as 192.0.2.10 or 2001:db8::10, with no prefix length'
                    rule: isIP(self)
                maxItems: 2
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: two addresses of one family; give at most one IPv4 and
                    one IPv6 address
                  rule: size(self) < 2 || self[0].contains(':') != self[1].contains(':')
              annotationDefaults:
                additionalProperties:
                  type: string
                description: |-
                  AnnotationDefaults stand in for ingress-nginx's ConfigMap. Each key is an annotation's
                  name with no prefix, such as proxy-body-size, and holds for the Ingresses that do not set it.
                  The keys hsts, hsts-max-age, hsts-include-subdomains and hsts-preload are taken too.
                maxProperties: 64
                type: object
              certificateNames:
                description: |-
                  CertificateNames are DNS names for the default certificate, beside the load
                  balancer's addresses. The class's CA issues that certificate, and the class's
                  allowedCertificateNames must allow each name. It is served when no Ingress has
                  one for the name that the client asks for.
                items:
                  maxLength: 253
                  pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              className:
                description: |-
                  ClassName names the LoadBalancerClass that gives this claim its provider,
                  defaults and limits. Default: the class that the claim already has, else the
                  one annotated berth.dev/is-default-class, else builtin.
                maxLength: 253
                type: string
              compatibility:
                description: |-
                  Compatibility takes another controller's defaults in place of the Ingress
                  specification's. IngressNginx brings its HTTPS redirect, HSTS, 1m limit on bodies,
                  path matching and forwarded headers. Its annotations work with or without this.
                enum:
                - IngressNginx
                type: string
              defaultBackend:
                description: 'DefaultBackend gets the requests that match no rule.
                  Default: a plain 404.'
                properties:
                  service:
                    description: Service is a Service in the claim's namespace.
                    properties:
                      name:
                        description: Name is the Service's name.
                        maxLength: 63
                        minLength: 1
                        type: string
                      port:
                        description: Port is one of the Service's ports, by name or
                          by number.
                        properties:
                          name:
                            description: Name is the port's name in the Service.
                            maxLength: 63
                            minLength: 1
                            type: string
                          number:
                            description: Number is the Service's port, not its targetPort.
                            format: int32
                            maximum: 65535
                            minimum: 1
                            type: integer
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of name and number
                          rule: has(self.name) != has(self.number)
                    required:
                    - name
                    - port
                    type: object
                required:
                - service
                type: object
              defaultCertificate:
                description: |-
                  DefaultCertificate is served in place of the certificate that Berth issues.
                  While its Secret is missing, the issued one is served.
                properties:
                  secretName:
                    description: SecretName names a Secret in the claim's namespace,
                      with tls.crt and tls.key.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - secretName
                type: object
              drainTimeout:
                description: |-
                  DrainTimeout is how long a stopping proxy lets each open connection finish, such
                  as 90s or 10m, and at most the class's limits.drainTimeout. A proxy that keeps getting
                  long connections waits up to twice as long. Changing it replaces the proxies.
                  Default: 60s, or that limit if it is less.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - messageExpression: self + ' is not a time from 0s to 1h; write whole
                    numbers with units, such as 90s or 1m30s'
                  rule: self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self)
                    <= duration('1h')
              exposure:
                description: |-
                  Exposure is how clients reach the proxies. VirtualIP announces an address
                  from a pool on the LAN. HostNetwork runs a proxy on the own ports of every
                  selected node. NodePort opens a high port on the nodes that have a proxy.
                  ClusterLoadBalancer takes an address from the cloud or MetalLB. Provider is the
                  one exposure of provider gcp, which gives the address itself. Default: the
                  one that the claim already has, else the first of the class's allowedExposures.
                enum:
                - VirtualIP
                - HostNetwork
                - NodePort
                - ClusterLoadBalancer
                - Provider
                type: string
              ingressNamespaces:
                description: |-
                  IngressNamespaces selects other namespaces whose Ingresses may bind; {} means
                  all. The class must set allowSharing. The claim's own namespace always may.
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
              ipFamilies:
                description: |-
                  IPFamilies lists the families to have an address of. The cluster's Services
                  must support them. Default: those of spec.addresses, else IPv4, else IPv6 if
                  the pools have nothing else.
                items:
                  description: |-
                    IPFamily represents the IP Family (IPv4 or IPv6). This type is used
                    to express the family of an IP expressed by a type (e.g. service.spec.ipFamilies).
                  enum:
                  - IPv4
                  - IPv6
                  type: string
                maxItems: 2
                type: array
                x-kubernetes-list-type: set
              listeners:
                description: |-
                  Listeners are the ports to serve. Default: HTTP on 80 and HTTPS on 443.
                  A port number can be used twice: once for UDP, and once for another protocol.
                items:
                  description: Listener is one port of a load balancer.
                  properties:
                    backend:
                      description: |-
                        Backend gets the traffic of a TCP or UDP listener. The Service's port must be
                        of the same protocol. While it is missing, this listener turns clients away.
                      properties:
                        service:
                          description: Service is a Service in the claim's namespace.
                          properties:
                            name:
                              description: Name is the Service's name.
                              maxLength: 63
                              minLength: 1
                              type: string
                            port:
                              description: Port is one of the Service's ports, by
                                name or by number.
                              properties:
                                name:
                                  description: Name is the port's name in the Service.
                                  maxLength: 63
                                  minLength: 1
                                  type: string
                                number:
                                  description: Number is the Service's port, not its
                                    targetPort.
                                  format: int32
                                  maximum: 65535
                                  minimum: 1
                                  type: integer
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of name and number
                                rule: has(self.name) != has(self.number)
                          required:
                          - name
                          - port
                          type: object
                      required:
                      - service
                      type: object
                    name:
                      description: Name tells this listener from the claim's others.
                        It is a DNS label.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    nodePort:
                      description: |-
                        NodePort is the port on the nodes, with exposure NodePort. It must be free, and
                        in the cluster's range, usually 30000 to 32767. Default: one that Kubernetes picks.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    port:
                      description: Port is the port on the load balancer's addresses.
                        9254 is taken by the proxy itself.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                      x-kubernetes-validations:
                      - message: port 9254 is the proxy's admin port; choose another
                        rule: self != 9254
                    protocol:
                      description: |-
                        Protocol is what clients speak on this port. HTTP and HTTPS serve the
                        claim's Ingresses. TCP and UDP carry everything to this listener's backend.
                      enum:
                      - HTTP
                      - HTTPS
                      - TCP
                      - UDP
                      type: string
                    proxyProtocol:
                      description: |-
                        ProxyProtocol requires every connection to come from one of trustedProxies,
                        and to start with a PROXY header, version 1 or 2, that gives the client's
                        address. It is not for UDP. Default: false.
                      type: boolean
                  required:
                  - name
                  - port
                  - protocol
                  type: object
                  x-kubernetes-validations:
                  - message: a TCP or UDP listener needs a backend; an HTTP or HTTPS
                      listener takes its backends from Ingresses, so remove it there
                    rule: (self.protocol == 'TCP' || self.protocol == 'UDP') == has(self.backend)
                  - message: a UDP listener cannot take the PROXY protocol; remove
                      proxyProtocol
                    rule: self.protocol != 'UDP' || !has(self.proxyProtocol) || !self.proxyProtocol
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: two listeners have the same port; give each its own
                  rule: self.all(a, self.exists_one(b, a.port == b.port && (a.protocol
                    == 'UDP') == (b.protocol == 'UDP')))
              loadBalancerName:
                description: |-
                  LoadBalancerName binds the claim to a LoadBalancer that an admin made,
                  instead of provisioning one. That LoadBalancer's claimRef or
                  namespaceSelector must allow it.
                maxLength: 253
                type: string
              nodeAffinity:
                description: |-
                  NodeAffinity is as in a pod: it keeps the proxies on, or draws them to, nodes
                  whose labels match, such as those with more than 16 cores.
                properties:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    description: |-
                      The scheduler will prefer to schedule pods to nodes that satisfy
                      the affinity expressions specified by this field, but it may choose
                      a node that violates one or more of the expressions. The node that is
                      most preferred is the one with the greatest sum of weights, i.e.
                      for each node that meets all of the scheduling requirements (resource
                      request, requiredDuringScheduling affinity expressions, etc.),
                      compute a sum by iterating through the elements of this field and adding
                      "weight" to the sum if the node matches the corresponding matchExpressions; the
                      node(s) with the highest sum are the most preferred.
                    items:
                      description: |-
                        An empty preferred scheduling term matches all objects with implicit weight 0
                        (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is also a no-op).
                      properties:
                        preference:
                          description: A node selector term, associated with the corresponding
                            weight.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by
                                node's labels.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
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
                            matchFields:
                              description: A list of node selector requirements by
                                node's fields.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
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
                          type: object
                          x-kubernetes-map-type: atomic
                        weight:
                          description: Weight associated with matching the corresponding
                            nodeSelectorTerm, in the range 1-100.
                          format: int32
                          type: integer
                      required:
                      - preference
                      - weight
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  requiredDuringSchedulingIgnoredDuringExecution:
                    description: |-
                      If the affinity requirements specified by this field are not met at
                      scheduling time, the pod will not be scheduled onto the node.
                      If the affinity requirements specified by this field cease to be met
                      at some point during pod execution (e.g. due to an update), the system
                      may or may not try to eventually evict the pod from its node.
                    properties:
                      nodeSelectorTerms:
                        description: Required. A list of node selector terms. The
                          terms are ORed.
                        items:
                          description: |-
                            A null or empty node selector term matches no objects. The requirements of
                            them are ANDed.
                            The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                          properties:
                            matchExpressions:
                              description: A list of node selector requirements by
                                node's labels.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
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
                            matchFields:
                              description: A list of node selector requirements by
                                node's fields.
                              items:
                                description: |-
                                  A node selector requirement is a selector that contains values, a key, and an operator
                                  that relates the key and values.
                                properties:
                                  key:
                                    description: The label key that the selector applies
                                      to.
                                    type: string
                                  operator:
                                    description: |-
                                      Represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                    type: string
                                  values:
                                    description: |-
                                      An array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. If the operator is Gt or Lt, the values
                                      array must have a single element, which will be interpreted as an integer.
                                      This array is replaced during a strategic merge patch.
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
                          type: object
                          x-kubernetes-map-type: atomic
                        type: array
                        x-kubernetes-list-type: atomic
                    required:
                    - nodeSelectorTerms
                    type: object
                    x-kubernetes-map-type: atomic
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: NodeSelector keeps the proxies on nodes that have all
                  these labels.
                maxProperties: 32
                type: object
              poolName:
                description: |-
                  PoolName names the AddressPool to take addresses from. Default: the first
                  pool, by name, that assigns automatically and has room. Naming another pool
                  later moves the load balancer to an address of that pool. With an exposure
                  other than VirtualIP, only the pool's network is used.
                maxLength: 253
                type: string
              replicas:
                description: |-
                  Replicas is the number of proxies, each on a node of its own. Where fewer
                  nodes can run one, there are as many proxies as nodes. HostNetwork ignores
                  it, and runs one on every selected node. Default: 2.
                format: int32
                maximum: 1000
                minimum: 1
                type: integer
              resources:
                description: |-
                  Resources are the CPU and memory of each proxy. A limit alone is also the
                  request. With no limit, the class's ceiling is the limit. What is left out is
                  fitted to the namespace's ResourceQuotas and to the LimitRanges of Berth's namespace.
                  Default: requests of 50m and 50Mi, or 160Mi with provider traefik.
                properties:
                  limits:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: 'Limits are the most that each proxy may use: cpu
                      and memory.'
                    maxProperties: 2
                    type: object
                    x-kubernetes-validations:
                    - message: only cpu and memory can be set; remove the others
                      rule: self.all(name, name == 'cpu' || name == 'memory')
                    - message: a value here is not an amount; write one such as 500m
                        or 64Mi
                      rule: self.all(name, type(self[name]) == int || (size(self[name])
                        <= 32 && !self[name].matches('[eE](.{4}|.*[.])')))
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: 'Requests are what the scheduler sets aside for each
                      proxy: cpu and memory.'
                    maxProperties: 2
                    type: object
                    x-kubernetes-validations:
                    - message: only cpu and memory can be set; remove the others
                      rule: self.all(name, name == 'cpu' || name == 'memory')
                    - message: a value here is not an amount; write one such as 500m
                        or 64Mi
                      rule: self.all(name, type(self[name]) == int || (size(self[name])
                        <= 32 && !self[name].matches('[eE](.{4}|.*[.])')))
                type: object
              tolerations:
                description: |-
                  Tolerations let the proxies run on tainted nodes, such as control-plane ones.
                  The class must have each in its allowedTolerations or its defaults.
                items:
                  description: |-
                    The pod this Toleration is attached to tolerates any taint that matches
                    the triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: |-
                        Effect indicates the taint effect to match. Empty means match all taint effects.
                        When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: |-
                        Key is the taint key that the toleration applies to. Empty means match all taint keys.
                        If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                      type: string
                    operator:
                      description: |-
                        Operator represents a key's relationship to the value.
                        Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                        Exists is equivalent to wildcard for value, so that a pod can
                        tolerate all taints of a particular category.
                        Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                      type: string
                    tolerationSeconds:
                      description: |-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                        it is not set, which means tolerate the taint forever (do not evict). Zero and
                        negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: |-
                        Value is the taint value the toleration matches to.
                        If the operator is Exists, the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              trustedProxies:
                description: |-
                  TrustedProxies are the CIDRs of the proxies in front of this load balancer.
                  Only their forwarded headers and PROXY headers are believed. Default: none.
                items:
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: self + ' is not the CIDR of a network; write
                      one such as 10.20.0.0/24, or 10.20.0.7/32 for one address'
                    rule: isCIDR(self) && cidr(self) in [cidr(self).masked()]
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status says what the claim got, whether it serves, and if
              not, why.
            properties:
              addresses:
                description: |-
                  Addresses are where clients reach the load balancer. A virtual IP stays listed
                  during a failover. A node's address is listed while that node serves.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              caCertificate:
                description: |-
                  CACertificate is the PEM certificate that clients trust to verify the default
                  certificate that Berth issued, as with curl --cacert.
                type: string
              className:
                description: ClassName is the class in use.
                type: string
              conditions:
                description: |-
                  Conditions: Ready sums up, and Stalled appears while a person must act; its
                  message gives the remedy. A claim also has HighlyAvailable, true while its
                  proxies serve on two nodes or more, RoutesAccepted, false while an Ingress
                  has a fault, and CertificateIssued, for its default certificate.
                  AddressOutsidePools appears while an address is in use that its pool no longer lists.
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
              holders:
                description: Holders lists the node that answers for each address.
                items:
                  description: Holder is the node that answers for an address.
                  properties:
                    address:
                      description: Address is the address held.
                      type: string
                    interface:
                      description: Interface is the network interface that it answers
                        on.
                      type: string
                    node:
                      description: Node is the node whose speaker answers for it.
                      type: string
                    reason:
                      description: Reason is why the address came to this node.
                      type: string
                  required:
                  - address
                  - node
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              ingressClassName:
                description: IngressClassName is what to put in an Ingress's spec.ingressClassName
                  to have it served here.
                type: string
              ingresses:
                description: Ingresses counts the Ingresses that are bound.
                format: int32
                type: integer
              loadBalancerName:
                description: LoadBalancerName names the LoadBalancer that the claim
                  is bound to.
                type: string
              nodePorts:
                description: NodePorts lists each listener's port on the nodes, with
                  exposure NodePort.
                items:
                  description: NodePort is where a listener is on each node, with
                    exposure NodePort.
                  properties:
                    listener:
                      description: Listener is the listener's name.
                      type: string
                    port:
                      description: Port is the port on the nodes' addresses.
                      format: int32
                      type: integer
                  required:
                  - listener
                  - port
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              nodes:
                description: Nodes lists the nodes that serve on their own address,
                  and the selected ones that are left out, with the cause.
                items:
                  description: Node is a node that serves a load balancer on its own
                    address, or is left out.
                  properties:
                    addresses:
                      description: Addresses are where clients reach the node, with
                        exposure HostNetwork or NodePort.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    message:
                      description: Message gives the values and the remedy.
                      type: string
                    name:
                      description: Name is the node's name.
                      type: string
                    reason:
                      description: Reason is why it does not, such as PortTaken or
                        OffNetwork.
                      type: string
                    serving:
                      description: Serving is true while it takes requests there.
                      type: boolean
                  required:
                  - name
                  - serving
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: |-
                  ObservedGeneration is the metadata.generation that this status describes,
                  or -1 while Berth has not seen the object.
                format: int64
                type: integer
              proxies:
                description: Proxies lists the proxy pods, which run in Berth's namespace.
                items:
                  description: Proxy is one proxy pod.
                  properties:
                    name:
                      description: Name is the pod's name.
                      type: string
                    node:
                      description: Node is the node that it runs on, once it is scheduled.
                      type: string
                    serving:
                      description: Serving is true while it takes requests.
                      type: boolean
                  required:
                  - name
                  - serving
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
        x-kubernetes-validations:
        - message: a claim's name must be a DNS label, since it becomes part of the
            IngressClass name NAMESPACE.NAME; use at most 63 characters and no dots
          rule: size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
