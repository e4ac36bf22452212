# The first policy blocks all traffic into the namespace.
# See docs/guides/network-policies.md.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
  namespace: shop
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
# The second policy lets in the proxies of the namespace's own claim, and no other team's proxies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-claim-web
  namespace: shop
spec:
  podSelector:
    matchLabels: {app: store}
  policyTypes: [Ingress]
  ingress:
    - from:
        # Keep both selectors in one entry, because any team can put these labels on its own pods.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: berth-system}
          podSelector:
            matchLabels:
              berth.dev/claim-namespace: shop
              berth.dev/claim-name: web
      ports:
        - port: 8080 # the pod's port, not the Service's
