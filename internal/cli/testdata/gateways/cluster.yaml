apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
# No built-in role covers Gateway API's kinds.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gateways, namespace: shop}
rules: [{apiGroups: [gateway.networking.k8s.io], resources: ["*"], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gateways, namespace: shop}
subjects: [{kind: ServiceAccount, namespace: shop, name: tenant}, {kind: ServiceAccount, namespace: shop, name: viewer}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gateways}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: view, namespace: shop}
subjects: [{kind: ServiceAccount, namespace: shop, name: tenant}, {kind: ServiceAccount, namespace: shop, name: viewer}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:aggregate-to-view"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: claims-view, namespace: shop}
subjects: [{kind: ServiceAccount, namespace: shop, name: viewer}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-claims-view}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: claims-edit, namespace: shop}
subjects: [{kind: ServiceAccount, namespace: shop, name: tenant}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-claims-edit}
---
apiVersion: berth.dev/v1
kind: AddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.100-192.0.2.109]}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: web, namespace: shop}
spec: {addresses: [192.0.2.101]}
---
apiVersion: v1
kind: Service
metadata: {name: store, namespace: shop}
spec: {ports: [{name: http, port: 80}]}
---
# It has the name that Gateway named's alias would.
apiVersion: v1
kind: Service
metadata: {name: named-berth, namespace: shop}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: store, namespace: shop, labels: {kubernetes.io/service-name: store}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [10.244.1.5], targetRef: {kind: Pod, name: store-a}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: old, namespace: shop}
spec:
  ingressClassName: shop.web
  rules:
  - {host: old.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}
  - {host: moved.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: berth}
spec: {controllerName: berth.dev/gateway}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: own, namespace: shop}
spec:
  gatewayClassName: berth
  addresses: [{value: 192.0.2.100}]
  infrastructure: {annotations: {berth.dev/proxies: forged}}
  listeners:
  - {name: http, protocol: HTTP, port: 80, hostname: "*.shop.test"}
  - {name: tls, protocol: TLS, port: 8443, tls: {mode: Passthrough}}
  - {name: db, protocol: TCP, port: 5432}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: shared, namespace: shop}
spec:
  gatewayClassName: berth
  infrastructure: {parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}}
  listeners: [{name: http, protocol: HTTP, port: 80, hostname: "*.example.com"}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: named, namespace: shop}
spec: {gatewayClassName: berth, addresses: [{value: 192.0.2.102}], listeners: [{name: http, protocol: HTTP, port: 80, hostname: bare.test}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: lost, namespace: shop}
spec: {gatewayClassName: breth, listeners: [{name: http, protocol: HTTP, port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: api, namespace: shop}
spec:
  parentRefs: [{name: own}]
  hostnames: [api.shop.test]
  rules:
  - {matches: [{path: {value: /v1}}], backendRefs: [{name: store, port: 80}]}
  - {matches: [{path: {value: /v1}, method: POST}], backendRefs: [{name: store, port: 80}]}
  - {matches: [{path: {value: /v1}, headers: [{name: X-Key, value: hunter2}]}], backendRefs: [{name: store, port: 80}]}
  - {matches: [{path: {value: /v1}, queryParams: [{name: beta, value: "1"}]}], backendRefs: [{name: store, port: 80}]}
  - {matches: [{path: {value: /gone}}], filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: typo, namespace: shop}
spec:
  parentRefs: [{name: own}]
  hostnames: [typo.shop.test]
  rules:
  - {backendRefs: [{name: stroe, port: 80}]}
  - {matches: [{path: {value: /half}}], backendRefs: [{name: stroe, port: 80}, {name: store, port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: stray, namespace: shop}
spec: {parentRefs: [{name: own}], hostnames: [stray.test], rules: [{backendRefs: [{name: store, port: 80}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: moved, namespace: shop}
spec: {parentRefs: [{name: shared}], hostnames: [moved.example.com], rules: [{matches: [{path: {value: /new}}], backendRefs: [{name: store, port: 80}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: rest, namespace: shop}
spec: {parentRefs: [{name: shared}], rules: [{matches: [{path: {value: /rest}}], backendRefs: [{name: store, port: 80}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {name: vault, namespace: shop}
spec: {parentRefs: [{name: own}], hostnames: [vault.shop.test], rules: [{backendRefs: [{name: store, port: 80}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: db, namespace: shop}
spec: {parentRefs: [{name: own}], rules: [{backendRefs: [{name: store, port: 80}]}]}
---
apiVersion: v1
kind: Namespace
metadata: {name: elsewhere}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: foreign, namespace: elsewhere}
spec: {gatewayClassName: other, listeners: [{name: http, protocol: HTTP, port: 80}]}
---
# Reads the whole cluster, but for GatewayClasses.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: classblind}
rules:
- {apiGroups: ["", apps, policy, berth.dev, networking.k8s.io, discovery.k8s.io], resources: ["*"], verbs: [get, list]}
- {apiGroups: [gateway.networking.k8s.io], resources: [gateways], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: classblind}
subjects: [{kind: ServiceAccount, namespace: shop, name: classblind}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: classblind}
