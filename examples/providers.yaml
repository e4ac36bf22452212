# A claim that nginx serves. The class nginx comes with Berth.
# See docs/guides/nginx-or-traefik.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: classic, namespace: shop}
spec: {className: nginx}
---
# Traefik on ports 80 and 443 of the nodes labelled role=ingress, with its dashboard.
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: traefik-nodes
spec:
  provider: traefik
  traefik: {image: "traefik:v3.7", dashboard: true}
  allowedExposures: [HostNetwork]
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: edge}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: front, namespace: edge}
spec:
  className: traefik-nodes
  nodeSelector: {role: ingress}
