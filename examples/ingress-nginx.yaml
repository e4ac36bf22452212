# These objects replace an ingress-nginx in the namespace edge. `berth migrate -o yaml` prints them for your cluster.
# The claim serves the Ingresses of class nginx. It takes the address when the old system stops answering for it.
# See docs/guides/migrate.md.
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
