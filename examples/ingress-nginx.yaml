# What takes over from an ingress-nginx in the namespace edge; `berth migrate -o yaml` prints yours.
# The claim serves the Ingresses of class nginx, and waits until the old system lets go of the address.
apiVersion: berth.dev/v1
kind: AddressPool
metadata:
  name: edge.nginx
spec:
  addresses: [192.0.2.80]
  autoAssign: false
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: edge}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: ingress-nginx
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: edge}
  allowSharing: true
  ingressClassGrants:
    - name: nginx
      claimRef: {namespace: edge, name: nginx}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: nginx
  namespace: edge
spec:
  className: ingress-nginx
  addresses: [192.0.2.80]
  compatibility: IngressNginx
  ingressNamespaces: {}
  accessLog: true
  annotationDefaults:
    proxy-body-size: 20m
