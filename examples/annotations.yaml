# An API that only the office may call, on the claim from claim.yaml. Its backend speaks TLS. The proxy verifies the
# backend's certificate for the name orders.shop.svc, against ca.crt in the Secret orders-ca.
# See docs/guides/restrict-access.md and docs/reference/ingress.md.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: orders
  namespace: shop
  annotations:
    berth.dev/source-ranges: 10.20.0.0/24, 2001:db8::/32
    berth.dev/https-redirect: "true"
    berth.dev/replace-prefix: /v2 # /orders/7 reaches the backend as /v2/7
    berth.dev/idle-timeout: 10m
    berth.dev/request-headers: |
      X-Channel: office
      -X-Debug
spec:
  ingressClassName: shop.web
  rules:
    - host: shop.example.com
      http:
        paths:
          - path: /orders
            pathType: Prefix
            backend:
              service:
                name: orders
                port: {name: https}
---
apiVersion: v1
kind: Service
metadata:
  name: orders
  namespace: shop
  annotations:
    berth.dev/balance: consistent-hash
    berth.dev/hash-by: cookie:session
    berth.dev/tls-ca-secret: orders-ca
spec:
  selector: {app: orders}
  ports:
    - {name: https, port: 443, targetPort: 8443, appProtocol: https}
