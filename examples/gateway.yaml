# A Gateway with a load balancer of its own. An admin creates the GatewayClass once.
# The namespace shop needs a Service named store.
# See docs/guides/gateway.md.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: berth
spec:
  controllerName: berth.dev/gateway
  parametersRef: {group: berth.dev, kind: LoadBalancerClass, name: builtin}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: front
  namespace: shop
spec:
  gatewayClassName: berth
  listeners:
    - {name: http, protocol: HTTP, port: 80}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: store
  namespace: shop
spec:
  parentRefs: [{name: front}]
  hostnames: [shop.example.com]
  rules:
    - backendRefs: [{name: store, port: 80}]
