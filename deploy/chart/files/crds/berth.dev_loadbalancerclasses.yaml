---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: loadbalancerclasses.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: LoadBalancerClass
    listKind: LoadBalancerClassList
    plural: loadbalancerclasses
    shortNames:
    - lbclass
    singular: loadbalancerclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .spec.reclaimPolicy
      name: Reclaim
      type: string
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
          LoadBalancerClass is a kind of load balancer that an admin offers, as a StorageClass is a kind of
          volume. A class sets the provider, the defaults, and the limits on what teams may ask for. If you
          tighten or delete a class, the claims that no longer fit are stalled. They keep serving with their
          last accepted settings.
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
            default: {}
            description: Spec is what the class offers. An edit applies to the class's
              claims at once.
            properties:
              addressTypes:
                description: |-
                  AddressTypes picks which of a node's addresses is published, if no network is named. Berth uses the
                  first of these types that the Node object has. Default: InternalIP, Hostname, InternalDNS,
                  ExternalDNS, ExternalIP.
                items:
                  enum:
                  - InternalIP
                  - Hostname
                  - InternalDNS
                  - ExternalDNS
                  - ExternalIP
                  type: string
                maxItems: 5
                type: array
                x-kubernetes-list-type: set
              allowExternalName:
                description: |-
                  AllowExternalName lets backends be Services of type ExternalName. A team can then send traffic to
                  any name outside the cluster. Sending traffic to another team's Service still needs that team's
                  grant. Default: false.
                type: boolean
              allowSharing:
                description: |-
                  AllowSharing lets a claim set ingressNamespaces. Such a claim serves the Ingresses of other
                  namespaces, and so uses their Services and TLS Secrets. Default: false.
                type: boolean
              allowedCertificateNames:
                description: |-
                  AllowedCertificateNames lists what claims may put in certificateNames. An entry is an exact name, or
                  *.example.com for every name below example.com, or * for any name. Berth replaces {namespace} with
                  the claim's namespace. IP addresses and the cluster's own DNS names are never allowed. Default: only
                  the names in the class's defaults.
                items:
                  maxLength: 253
                  pattern: ^(\*|\{namespace\}|[a-z0-9]([-a-z0-9]*[a-z0-9])?)(\.(\{namespace\}|[a-z0-9]([-a-z0-9]*[a-z0-9])?))*$
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              allowedExposures:
                description: |-
                  AllowedExposures lists the exposures that claims may ask for. A claim gets the first one if neither
                  the claim nor the class's defaults name an exposure. Default: only VirtualIP, or only Provider for
                  provider gcp.
                items:
                  description: Exposure is how clients reach a load balancer's proxies.
                  enum:
                  - VirtualIP
                  - HostNetwork
                  - NodePort
                  - ClusterLoadBalancer
                  - Provider
                  type: string
                maxItems: 4
                type: array
                x-kubernetes-list-type: set
              allowedTolerations:
                description: |-
                  AllowedTolerations lists the tolerations that claims may use. An entry also allows any narrower
                  toleration, so {operator: Exists} allows all. The tolerations in the class's defaults are always
                  allowed. Default: no others.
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
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              caSecretName:
                description: |-
                  CASecretName names a Secret in Berth's namespace with the CA that issues default certificates. The
                  Secret has the CA's chain in tls.crt, its key in tls.key, and optionally its root in ca.crt.
                  Default: Berth's own CA, in the Secret berth-ca.
                maxLength: 253
                type: string
              defaults:
                description: Defaults fill in the fields that a claim leaves out.
                properties:
                  accessLog:
                    description: |-
                      AccessLog makes the proxies log a line of JSON for each request and stream,
                      and give each request an ID. Default: false.
                    type: boolean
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
                            description: Port is one of the Service's ports, by name
                              or by number.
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
                    - messageExpression: self + ' is not a time from 0s to 1h; write
                        whole numbers with units, such as 90s or 1m30s'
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
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: |-
                            A label selector requirement is a selector that contains values, a key, and an operator that
                            relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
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
                                  description: Port is one of the Service's ports,
                                    by name or by number.
                                  properties:
                                    name:
                                      description: Name is the port's name in the
                                        Service.
                                      maxLength: 63
                                      minLength: 1
                                      type: string
                                    number:
                                      description: Number is the Service's port, not
                                        its targetPort.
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
                      - message: a TCP or UDP listener needs a backend, and an HTTP
                          or HTTPS listener cannot have one; add or remove the backend
                        rule: (self.protocol == 'TCP' || self.protocol == 'UDP') ==
                          has(self.backend)
                      - message: a UDP listener cannot take the PROXY protocol; remove
                          proxyProtocol
                        rule: self.protocol != 'UDP' || !has(self.proxyProtocol) ||
                          !self.proxyProtocol
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                    x-kubernetes-validations:
                    - message: two listeners have the same port; give each its own
                      rule: self.all(a, self.exists_one(b, a.port == b.port && (a.protocol
                        == 'UDP') == (b.protocol == 'UDP')))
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
                              description: A node selector term, associated with the
                                corresponding weight.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements
                                    by node's labels.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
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
                                  description: A list of node selector requirements
                                    by node's fields.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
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
                            description: Required. A list of node selector terms.
                              The terms are ORed.
                            items:
                              description: |-
                                A null or empty node selector term matches no objects. The requirements of
                                them are ANDed.
                                The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                              properties:
                                matchExpressions:
                                  description: A list of node selector requirements
                                    by node's labels.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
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
                                  description: A list of node selector requirements
                                    by node's fields.
                                  items:
                                    description: |-
                                      A node selector requirement is a selector that contains values, a key, and an operator
                                      that relates the key and values.
                                    properties:
                                      key:
                                        description: The label key that the selector
                                          applies to.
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
                    description: NodeSelector restricts the proxies to nodes that
                      have all of these labels.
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
                        description: Limits are the most cpu and memory that each
                          proxy may use.
                        maxProperties: 2
                        type: object
                        x-kubernetes-validations:
                        - message: only cpu and memory can be set; remove the others
                          rule: self.all(name, name == 'cpu' || name == 'memory')
                        - message: a value here is not an amount; write one such as
                            500m or 64Mi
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
                        - message: a value here is not an amount; write one such as
                            500m or 64Mi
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
                      - messageExpression: self + ' is not the CIDR of a network;
                          write one such as 10.20.0.0/24, or 10.20.0.7/32 for one
                          address'
                        rule: isCIDR(self) && cidr(self) in [cidr(self).masked()]
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              f5:
                description: F5 names the BIG-IP that provider f5 configures, and
                  how to log in to it.
                properties:
                  clusterName:
                    description: |-
                      ClusterName is a DNS label that marks every object that Berth creates on the device or in the
                      project. It separates this cluster's objects from those of other clusters. A restored cluster with
                      the same name adopts the objects, so two running clusters must never have the same name.
                    maxLength: 32
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  credentialsSecretName:
                    description: |-
                      CredentialsSecretName names a Secret in Berth's namespace. For f5, the Secret has the keys username
                      and password. For gcp, it has a service account's key in credentials.json. If the Secret has a
                      ca.crt, Berth verifies the provider's certificate against that, and not against the public roots.
                    maxLength: 253
                    type: string
                  loginProvider:
                    description: 'LoginProvider names the BIG-IP''s authentication
                      provider that checks the password. Default: tmos.'
                    maxLength: 128
                    type: string
                  members:
                    description: |-
                      Members is where the provider sends traffic. With NodePorts, each backend must be a Service of type
                      NodePort or LoadBalancer. With Pods, the provider needs a network route to the pods. Default:
                      NodePorts.
                    enum:
                    - NodePorts
                    - Pods
                    type: string
                  resyncSeconds:
                    description: |-
                      ResyncSeconds is how often Berth looks for edits that others have made to its objects at the
                      provider, and undoes them. Default: 300.
                    format: int32
                    maximum: 86400
                    minimum: 1
                    type: integer
                  syncToGroup:
                    description: 'SyncToGroup is the device group to copy each change
                      to, such as /Common/failover. Default: none.'
                    maxLength: 190
                    type: string
                  url:
                    description: |-
                      URL is the BIG-IP's management interface, such as https://bigip.example.com. If you edit it, Berth
                      assumes that the same device has moved. For a different device, create another class.
                    maxLength: 300
                    type: string
                required:
                - clusterName
                - url
                type: object
              gcp:
                description: GCP names the Google Cloud project that provider gcp
                  uses, and how to log in to it.
                properties:
                  clusterName:
                    description: |-
                      ClusterName is a DNS label that marks every object that Berth creates on the device or in the
                      project. It separates this cluster's objects from those of other clusters. A restored cluster with
                      the same name adopts the objects, so two running clusters must never have the same name.
                    maxLength: 32
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  credentialsSecretName:
                    description: |-
                      CredentialsSecretName names a Secret in Berth's namespace. For f5, the Secret has the keys username
                      and password. For gcp, it has a service account's key in credentials.json. If the Secret has a
                      ca.crt, Berth verifies the provider's certificate against that, and not against the public roots.
                    maxLength: 253
                    type: string
                  endpoint:
                    description: |-
                      Endpoint is the URL of the Compute Engine API. It must use https, and end in /compute/v1/. Default:
                      Google's public API.
                    maxLength: 300
                    type: string
                  hybridZone:
                    description: |-
                      HybridZone is for a cluster outside Google Cloud that is connected by Cloud VPN or Interconnect. Set
                      it to the zone nearest to the cluster, such as europe-west1-b. If it is unset, the nodes must be VMs
                      in the project.
                    maxLength: 63
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  members:
                    description: |-
                      Members is where the provider sends traffic. With NodePorts, each backend must be a Service of type
                      NodePort or LoadBalancer. With Pods, the provider needs a network route to the pods. Default:
                      NodePorts.
                    enum:
                    - NodePorts
                    - Pods
                    type: string
                  network:
                    description: |-
                      Network names the project's VPC network from which the nodes or pods can be reached. Default:
                      default.
                    maxLength: 63
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  project:
                    description: Project is the ID of the project to create the load
                      balancers in.
                    maxLength: 128
                    pattern: ^[a-z][-a-z0-9.:]*[a-z0-9]$
                    type: string
                  resyncSeconds:
                    description: |-
                      ResyncSeconds is how often Berth looks for edits that others have made to its objects at the
                      provider, and undoes them. Default: 300.
                    format: int32
                    maximum: 86400
                    minimum: 1
                    type: integer
                  workloadIdentity:
                    description: |-
                      WorkloadIdentity makes Berth use the operator pod's own Google credentials, in place of
                      credentialsSecretName.
                    type: boolean
                required:
                - clusterName
                - project
                type: object
              hostGrants:
                description: |-
                  HostGrants lets more namespaces route a host on a shared claim. Without a grant, a host and its
                  certificate belong to the namespace that routed the host first.
                items:
                  description: HostGrant lets namespaces route a host that another
                    namespace routed first.
                  properties:
                    host:
                      description: |-
                        Host is written as in an Ingress, such as shop.example.com or *.example.com. A wildcard also lets
                        the namespaces take any name under it that has no owner. A lone * means the Gateway API routes that
                        name no host.
                      maxLength: 253
                      pattern: ^(\*|(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                      type: string
                    namespaces:
                      description: Namespaces lists the namespaces that may route
                        the host.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                  required:
                  - host
                  - namespaces
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              ingressClassGrants:
                description: |-
                  IngressClassGrants lets a claim of this class also serve the Ingresses of another IngressClass, or
                  the Ingresses that name no class. Berth does not create or change that IngressClass.
                items:
                  description: |-
                    IngressClassGrant lets one claim serve Ingresses that name another IngressClass than the claim's
                    own, or that name none.
                  properties:
                    claimRef:
                      description: |-
                        ClaimRef names the claim that serves those Ingresses. The claim's ingressNamespaces still decides
                        which namespaces it serves.
                      properties:
                        kind:
                          default: LoadBalancerClaim
                          description: 'Kind is the owner''s kind. Default: LoadBalancerClaim.'
                          enum:
                          - LoadBalancerClaim
                          - Service
                          - Gateway
                          maxLength: 32
                          type: string
                        name:
                          description: Name is the owner's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          description: Namespace is the owner's namespace.
                          maxLength: 63
                          minLength: 1
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    default:
                      description: Default makes the claim also serve the Ingresses
                        that name no class.
                      type: boolean
                    name:
                      description: Name is the IngressClass name to serve, such as
                        nginx.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - claimRef
                  type: object
                  x-kubernetes-validations:
                  - message: 'this grants nothing; set name, or default: true, or
                      both'
                    rule: has(self.name) || (has(self.default) && self.default)
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              limits:
                description: |-
                  Limits restrict what each claim may ask for. A namespace's totals and ResourceQuotas apply as well.
                  If you lower a limit in the class builtin, it also applies in the classes nginx and traefik, unless
                  you have edited that limit there.
                properties:
                  claimsPerNamespace:
                    description: |-
                      ClaimsPerNamespace is the most claims of this class that Berth serves for one namespace. Claims of
                      the classes builtin, nginx and traefik count together.
                    format: int32
                    minimum: 0
                    type: integer
                  drainTimeout:
                    description: |-
                      DrainTimeout is the longest drainTimeout that a claim may have. A proxy can delay a node's drain by
                      twice this time. Default: 10m, or the class's defaults.drainTimeout if that is longer.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: self + ' is not a time from 0s to 1h; write
                        whole numbers with units, such as 90s or 1m30s'
                      rule: self.matches('^([0-9]{1,5}(ms|s|m|h))+$') && duration(self)
                        <= duration('1h')
                  replicas:
                    description: Replicas is the most proxies that one claim may have.
                    format: int32
                    minimum: 1
                    type: integer
                  resources:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: Resources is the most cpu and memory that one proxy
                      may have, as a request or as a limit.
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
              namespaceSelector:
                description: 'NamespaceSelector selects the namespaces that may use
                  the class. Default: all namespaces.'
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
                  Network is the network on which the proxies run and listen, and on which their addresses are
                  announced. A node is published with its address on this network. If a claim's pool names a network,
                  that network wins.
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
              nginx:
                description: Nginx tunes provider nginx. An edit replaces the proxies.
                properties:
                  image:
                    description: 'Image is the container image. It must have nginx
                      1.31 on its PATH. Default: nginx:1.31.'
                    maxLength: 512
                    pattern: ^[a-z0-9][-A-Za-z0-9_.:/@]*$
                    type: string
                  keepAliveSeconds:
                    description: 'KeepAliveSeconds is how long a client''s idle connection
                      stays open. Default: 75.'
                    format: int32
                    maximum: 3600
                    minimum: 1
                    type: integer
                  proxyBufferKiB:
                    description: |-
                      ProxyBufferKiB is the size of the buffer for a backend's response headers, which must all fit in it.
                      Default: 16.
                    format: int32
                    maximum: 1024
                    minimum: 4
                    type: integer
                  workerConnections:
                    description: |-
                      WorkerConnections is the most connections that one worker may have, to clients and backends
                      together. Default: 2048.
                    format: int32
                    maximum: 1048576
                    minimum: 256
                    type: integer
                  workers:
                    description: |-
                      Workers is the number of worker processes. With a UDP listener there is always one worker, so that
                      each client has one session. Default: one for each CPU of the proxy's limit.
                    format: int32
                    maximum: 256
                    minimum: 1
                    type: integer
                type: object
              provider:
                default: builtin
                description: |-
                  Provider is what carries the traffic: builtin, nginx, traefik, f5 or gcp. If you change it, the
                  claims keep their addresses, unless the change is to or from gcp. Default: builtin.
                enum:
                - builtin
                - nginx
                - traefik
                - f5
                - gcp
                type: string
              reclaimPolicy:
                default: Delete
                description: |-
                  ReclaimPolicy is what happens to a load balancer when its claim is deleted. Delete frees the
                  address. Retain removes the proxies, and keeps the address for a later claim with the same namespace
                  and name. Default: Delete.
                enum:
                - Delete
                - Retain
                type: string
              service:
                description: Service is added to the Service of each claim with exposure
                  ClusterLoadBalancer.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations are put on the Service for that controller,
                      such as metallb.io/address-pool.
                    maxProperties: 64
                    type: object
                  loadBalancerClass:
                    description: |-
                      LoadBalancerClass picks the controller that gives the Service its address. Default: none, so the
                      cluster's default controller does.
                    maxLength: 317
                    type: string
                type: object
              traefik:
                description: Traefik tunes provider traefik. An edit replaces the
                  proxies.
                properties:
                  dashboard:
                    description: |-
                      Dashboard serves Traefik's dashboard on each proxy's loopback address, where kubectl port-forward
                      can reach it. The port is in the LoadBalancer's status.engine.dashboardPort. Default: false.
                    type: boolean
                  idleConnectionsPerEndpoint:
                    description: 'IdleConnectionsPerEndpoint is how many connections
                      to each endpoint are kept for reuse. Default: 200.'
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  image:
                    description: |-
                      Image is the container image. It must have Traefik 3.7 on its PATH, and /bin/sh. Default:
                      traefik:v3.7.
                    maxLength: 512
                    pattern: ^[a-z0-9][-A-Za-z0-9_.:/@]*$
                    type: string
                  keepAliveSeconds:
                    description: 'KeepAliveSeconds is how long a client''s idle connection
                      stays open. Default: 75.'
                    format: int32
                    maximum: 3600
                    minimum: 1
                    type: integer
                  logLevel:
                    description: 'LogLevel is the level of Traefik''s own log. Default:
                      ERROR.'
                    enum:
                    - DEBUG
                    - INFO
                    - WARN
                    - ERROR
                    type: string
                type: object
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status shows whether claims can use the class.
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
              observedGeneration:
                description: |-
                  ObservedGeneration is the metadata.generation that this status describes. It is -1 until Berth has
                  seen the object.
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
