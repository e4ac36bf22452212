# A team's load balancer, and an Ingress that it serves. The namespace shop needs a Service named store.
# For HTTPS with your own certificate, it also needs a TLS Secret named store-tls.
# See docs/guides/ingress.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: web
  namespace: shop
spec:
  resources:
    limits: {cpu: 500m, memory: 128Mi}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: store
  namespace: shop
spec:
  ingressClassName: shop.web # NAMESPACE.CLAIM
  tls:
    - hosts: [shop.example.com]
      secretName: store-tls
  rules:
    - host: shop.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: store
                port: {number: 80}
