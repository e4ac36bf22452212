# A proxy on ports 80 and 443 of every node labelled role=ingress.
# See docs/guides/host-network.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: ingress-nodes
spec:
  allowedExposures: [HostNetwork, NodePort]
  # Any team that may use this class can open ports on nodes.
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: shop}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: web, namespace: shop}
spec:
  className: ingress-nodes
  exposure: HostNetwork
  nodeSelector: {role: ingress}
