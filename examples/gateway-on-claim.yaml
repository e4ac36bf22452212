# A Gateway that uses the address of the claim shop/web. The Gateway serves blog.example.com, and the claim's
# Ingresses serve every other host. It needs claim.yaml, the GatewayClass from gateway.yaml, a Service named blog
# and a TLS Secret named blog-tls.
# See docs/guides/gateway.md.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: web
  namespace: shop
spec:
  gatewayClassName: berth
  infrastructure:
    parametersRef: {group: berth.dev, kind: LoadBalancerClaim, name: web}
  listeners:
    - {name: http, protocol: HTTP, port: 80}
    - name: https
      protocol: HTTPS
      port: 443
      hostname: blog.example.com
      tls:
        certificateRefs: [{name: blog-tls}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: blog
  namespace: shop
spec:
  parentRefs: [{name: web}]
  hostnames: [blog.example.com]
  rules:
    - backendRefs: [{name: blog, port: 80}]
