# One load balancer for many namespaces. It also serves the Ingresses of class nginx, and the Ingresses with no class.
# A claim of this class can serve other namespaces' Services and TLS Secrets, so only the namespace edge may use the class.
# See docs/guides/company-load-balancer.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: shared
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: edge}
  allowSharing: true
  ingressClassGrants:
    - name: nginx
      default: true
      claimRef: {namespace: edge, name: public}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: public
  namespace: edge
spec:
  className: shared
  ingressNamespaces:
    matchLabels: {exposure: public}
