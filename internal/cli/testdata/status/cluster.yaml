apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Namespace
metadata: {name: wiki}
---
# No controller gathers these two into the role view here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-claims-view}
rules: [{apiGroups: [berth.dev], resources: [loadbalancerclaims], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: claims, namespace: shop}
subjects: [{kind: User, name: tenant}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-claims-view"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: view, namespace: shop}
subjects: [{kind: User, name: tenant}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:aggregate-to-view"}
---
apiVersion: berth.dev/v1
kind: AddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.100-192.0.2.109]}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata: {name: builtin}
spec: {provider: builtin, allowSharing: true}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: web, namespace: shop}
spec: {ingressNamespaces: {}}
status:
  observedGeneration: 1
  className: builtin
  ingressClassName: shop.web
  loadBalancerName: claim.shop.web
  ingresses: 4
  addresses: [192.0.2.100]
  holders: [{address: 192.0.2.100, node: node1, interface: eth0}]
  proxies: [{name: web-a, node: node1, serving: true}, {name: web-b, node: node2, serving: false}]
  conditions: [{type: Ready, status: "True", reason: Serving, message: serving, lastTransitionTime: "2026-01-01T00:00:00Z"}]
---
apiVersion: berth.dev/v1
kind: LoadBalancer
metadata: {name: claim.shop.web}
spec: {addresses: [192.0.2.100], className: builtin, claimRef: {namespace: shop, name: web}}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: late, namespace: wiki}
spec: {poolName: gone}
status:
  observedGeneration: 1
  conditions: [{type: Ready, status: "False", reason: PoolNotFound, message: "no pool \e[2Jgone; create it", lastTransitionTime: "2026-01-01T00:00:00Z"}]
---
apiVersion: v1
kind: Service
metadata: {name: store, namespace: shop}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: store, namespace: shop, labels: {kubernetes.io/service-name: store}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
  - {addresses: [10.244.1.5], nodeName: node1, targetRef: {kind: Pod, name: store-a}}
  - {addresses: [10.244.2.5], nodeName: node2, targetRef: {kind: Pod, name: store-b}, conditions: {ready: false}}
---
apiVersion: v1
kind: Service
metadata: {name: vault, namespace: shop, annotations: {berth.dev/tls-ca-secret: ca}}
spec: {ports: [{name: http, port: 80, appProtocol: https}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: vault, namespace: shop, labels: {kubernetes.io/service-name: vault}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [10.244.1.6]}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: store, namespace: shop, annotations: {berth.dev/request-headers: "Authorization: hunter2"}}
spec:
  ingressClassName: shop.web
  rules: [{host: shop.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: typo, namespace: shop}
spec:
  ingressClassName: shop.web
  rules: [{host: typo.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: stroe, port: {number: 80}}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: vault, namespace: shop}
spec:
  ingressClassName: shop.web
  tls: [{hosts: [vault.example.com], secretName: vault-tls}]
  rules: [{host: vault.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: vault, port: {number: 80}}}}]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: guest, namespace: wiki}
spec:
  ingressClassName: shop.web
  rules: [{host: wiki.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: pages, port: {number: 80}}}}]}}]
---
apiVersion: v1
kind: Service
metadata: {name: dns, namespace: wiki}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{name: dns, port: 53, protocol: UDP}]}
status:
  loadBalancer: {ingress: [{ip: 192.0.2.101}]}
  conditions: [{type: berth.dev/Ready, status: "True", reason: Serving, message: serving, lastTransitionTime: "2026-01-01T00:00:00Z"}]
---
apiVersion: berth.dev/v1
kind: LoadBalancer
metadata: {name: service.wiki.dns}
spec: {addresses: [192.0.2.101], claimRef: {kind: Service, namespace: wiki, name: dns}}
status: {holders: [{address: 192.0.2.101, node: node2}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: dns, namespace: wiki, labels: {kubernetes.io/service-name: dns}}
addressType: IPv4
ports: [{name: dns, port: 5353, protocol: UDP}]
endpoints: [{addresses: [10.244.2.9]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: all-but-secrets}
rules:
- {apiGroups: [""], resources: [nodes, namespaces, resourcequotas, limitranges, pods, services, configmaps], verbs: [get, list]}
- {apiGroups: [berth.dev, apps, policy, networking.k8s.io, discovery.k8s.io, gateway.networking.k8s.io], resources: ["*"], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: auditor}
subjects: [{kind: User, name: auditor}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: all-but-secrets}
