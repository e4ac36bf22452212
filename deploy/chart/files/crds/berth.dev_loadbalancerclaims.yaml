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
          LoadBalancerClaim asks for a load balancer, as a PersistentVolumeClaim asks for a volume. Berth
          gives the claim an address, proxies, and an IngressClass named NAMESPACE.NAME. Berth recycles those
          when the claim is deleted.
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
              Spec is the request. It may be empty or left out, because the class has a default for each field.
              You can edit every field while the claim serves.
            properties:
              accessLog:
                description: |-
                  AccessLog makes the proxies log a line of JSON for each request and stream,
                  and give each request an ID. Default: false.
                type: boolean
              addresses:
                description: |-
                  Addresses asks for specific IP addresses, at most one of each family. Each must be free, and in a
                  pool that this namespace may use. Changing the field moves the load balancer to the new address.
                  Removing the field keeps the current address. Default: any free address.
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
                  AnnotationDefaults replaces ingress-nginx's ConfigMap. Each key is the name of an annotation without
                  its prefix, such as proxy-body-size. The value applies to every Ingress that does not set that
                  annotation. The keys hsts, hsts-max-age, hsts-include-subdomains and hsts-preload are accepted too.
                maxProperties: 64
                type: object
              certificateNames:
                description: |-
                  CertificateNames adds DNS names to the default certificate, which always names the load balancer's
                  addresses. The default certificate is served when no Ingress has a certificate for the name that a
                  client asks for. The class's CA issues it, and the class's allowedCertificateNames must allow each
                  name.
                items:
                  maxLength: 253
                  pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              className:
                description: |-
                  ClassName names the LoadBalancerClass that gives this claim its provider, defaults and limits.
                  Default: the class that the claim already has. A new claim gets the class with the annotation
                  berth.dev/is-default-class, or else builtin.
                maxLength: 253
                type: string
              compatibility:
                description: |-
                  Compatibility makes the proxies follow another controller's defaults, and not those of the Ingress
                  specification. IngressNginx turns on ingress-nginx's HTTPS redirect, HSTS, 1m limit on request
                  bodies, path matching and forwarded headers. The annotations of ingress-nginx work with or without
                  this field.
                enum:
                - IngressNginx
                type: string
              defaultBackend:
                description: 'DefaultBackend gets the requests that match no route.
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
                  DefaultCertificate is your own certificate, to serve in place of the default certificate that Berth
                  issues. While its Secret is missing, the proxies serve Berth's certificate.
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
                  DrainTimeout is how long a stopping proxy lets each open connection finish, such as 90s or 10m. The
                  maximum is the class's limits.drainTimeout. If long connections keep arriving, the proxy can take up
                  to twice this time to stop. Changing the field replaces the proxies. Default: 60s, or the class's
                  limit if that is shorter.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - messageExpression: self + ' is not a time from 0s to 1h; write whole
                    numbers with units, such as 90s or 1m30s'
                  rule: self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self)
                    <= duration('1h')
              exposure:
                description: |-
                  Exposure is how clients reach the proxies. VirtualIP announces an address from a pool on the LAN.
                  HostNetwork runs a proxy on every selected node, on the node's own ports. NodePort opens a high port
                  on each node that has a proxy. ClusterLoadBalancer gets an address from the cloud or from MetalLB.
                  Provider is only for provider gcp, which assigns the address itself. Default: the exposure that the
                  claim already has. A new claim gets the class's default, or else the first of its allowedExposures.
                enum:
                - VirtualIP
                - HostNetwork
                - NodePort
                - ClusterLoadBalancer
                - Provider
                type: string
              ingressNamespaces:
                description: |-
                  IngressNamespaces selects the other namespaces whose Ingresses this claim serves. {} selects all
                  namespaces. The class must set allowSharing. The Ingresses of the claim's own namespace need no
                  selector.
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
                  IPFamilies lists the IP families that the load balancer gets an address of. The cluster's Services
                  must support each family. Default: the families of spec.addresses. If that is empty, the default is
                  IPv4, or IPv6 if the pools have only IPv6.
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
                  Listeners lists the ports to serve. A port number can be used twice: once for UDP, and once for
                  another protocol. Default: HTTP on 80 and HTTPS on 443.
                items:
                  description: Listener is one port of a load balancer.
                  properties:
                    backend:
                      description: |-
                        Backend gets the traffic of a TCP or UDP listener. The Service's port must have the same protocol as
                        the listener. While the Service or its port is missing, the listener refuses clients.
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
                      description: Name identifies the listener, and must be unique
                        in the claim. It is a DNS label.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    nodePort:
                      description: |-
                        NodePort is the port on the nodes, for exposure NodePort. It must be free, and in the cluster's node
                        port range, which is usually 30000 to 32767. Default: a port that Kubernetes picks.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    port:
                      description: |-
                        Port is the port on the load balancer's addresses. It cannot be 9254, which is the proxy's admin
                        port.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                      x-kubernetes-validations:
                      - message: port 9254 is the proxy's admin port; choose another
                        rule: self != 9254
                    protocol:
                      description: |-
                        Protocol is the protocol that clients use on this port. HTTP and HTTPS serve the claim's Ingresses.
                        TCP and UDP forward all traffic to this listener's backend.
                      enum:
                      - HTTP
                      - HTTPS
                      - TCP
                      - UDP
                      type: string
                    proxyProtocol:
                      description: |-
                        ProxyProtocol requires every connection to start with a PROXY header, version 1 or 2, which gives
                        the client's address. The connection must come from one of trustedProxies. A UDP listener cannot set
                        this field. Default: false.
                      type: boolean
                  required:
                  - name
                  - port
                  - protocol
                  type: object
                  x-kubernetes-validations:
                  - message: a TCP or UDP listener needs a backend, and an HTTP or
                      HTTPS listener cannot have one; add or remove the backend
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
                  LoadBalancerName binds the claim to a LoadBalancer that an admin created, so that Berth does not
                  provision a new one. That LoadBalancer's claimRef or namespaceSelector must allow this claim.
                maxLength: 253
                type: string
              nodeAffinity:
                description: |-
                  NodeAffinity works as in a pod. It requires or prefers nodes whose labels match, such as nodes with
                  more than 16 cores.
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
                description: NodeSelector restricts the proxies to nodes that have
                  all of these labels.
                maxProperties: 32
                type: object
              poolName:
                description: |-
                  PoolName names the AddressPool to take addresses from. Naming another pool later moves the load
                  balancer to an address in that pool. For an exposure other than VirtualIP, only the pool's network
                  is used. Default: the first pool, by name, that has autoAssign and a free address.
                maxLength: 253
                type: string
              replicas:
                description: |-
                  Replicas is the number of proxies. Each runs on a different node, so there are never more proxies
                  than suitable nodes. Exposure HostNetwork ignores this field, and runs a proxy on every selected
                  node. Default: 2.
                format: int32
                maximum: 1000
                minimum: 1
                type: integer
              resources:
                description: |-
                  Resources sets the CPU and memory of each proxy. If you set only a limit, it is the request too. If
                  you set no limit, the limit is the class's limits.resources. Berth fits the amounts that you leave
                  out to the namespace's ResourceQuotas, and to the LimitRanges of Berth's namespace. Default:
                  requests of 50m CPU and 50Mi of memory, or 160Mi for provider traefik.
                properties:
                  limits:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: Limits are the most cpu and memory that each proxy
                      may use.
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
                    description: Requests are the cpu and memory that the scheduler
                      reserves for each proxy.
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
                  Tolerations let the proxies run on tainted nodes, such as control-plane nodes. Each toleration must
                  be in the class's allowedTolerations or in its defaults.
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
                  TrustedProxies lists the CIDRs of any proxies in front of this load balancer. Berth trusts forwarded
                  headers and PROXY headers only from those addresses. Default: none.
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
            description: |-
              Status shows what the claim got, and whether it serves. If it does not serve, the conditions give
              the cause.
            properties:
              addresses:
                description: |-
                  Addresses lists where clients reach the load balancer. A virtual IP stays listed during a failover.
                  A node's address is listed only while that node serves.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              caCertificate:
                description: |-
                  CACertificate is the PEM certificate of the CA that issued the default certificate. Clients need it
                  to verify the default certificate, as with curl --cacert.
                type: string
              className:
                description: ClassName is the class in use.
                type: string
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
              holders:
                description: Holders lists the node that answers for each address.
                items:
                  description: Holder is the node that answers for an address.
                  properties:
                    address:
                      description: Address is one of the load balancer's addresses.
                      type: string
                    interface:
                      description: Interface is the network interface on which the
                        speaker answers.
                      type: string
                    node:
                      description: Node is the node whose speaker answers for the
                        address.
                      type: string
                    reason:
                      description: Reason is why the address moved to this node.
                      type: string
                  required:
                  - address
                  - node
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              ingressClassName:
                description: |-
                  IngressClassName names the claim's IngressClass. Put it in an Ingress's spec.ingressClassName to
                  have this load balancer serve the Ingress.
                type: string
              ingresses:
                description: Ingresses counts the Ingresses that are bound to the
                  claim.
                format: int32
                type: integer
              loadBalancerName:
                description: LoadBalancerName names the LoadBalancer that the claim
                  is bound to.
                type: string
              nodePorts:
                description: NodePorts lists the node port of each listener. It is
                  set only for exposure NodePort.
                items:
                  description: NodePort is the port of one listener on each node,
                    for exposure NodePort.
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
                description: |-
                  Nodes lists the nodes that serve on their own address. It also lists each selected node that does
                  not serve, with the cause.
                items:
                  description: |-
                    Node is a node that serves a load balancer on its own address, or that is selected but does not
                    serve.
                  properties:
                    addresses:
                      description: Addresses lists where clients reach the node, for
                        exposure HostNetwork or NodePort.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    message:
                      description: Message explains the reason, and gives the remedy.
                      type: string
                    name:
                      description: Name is the node's name.
                      type: string
                    reason:
                      description: Reason is why the node does not serve, such as
                        PortTaken or OffNetwork.
                      type: string
                    serving:
                      description: Serving is true while the node takes requests at
                        those addresses.
                      type: boolean
                  required:
                  - name
                  - serving
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              observedGeneration:
                description: |-
                  ObservedGeneration is the metadata.generation that this status describes. It is -1 until Berth has
                  seen the object.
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
                      description: Node is the node that the pod runs on. It is empty
                        until the pod is scheduled.
                      type: string
                    serving:
                      description: Serving is true while the proxy takes requests.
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
