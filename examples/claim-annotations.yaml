# The older form of a claim, with annotations. If a field of spec is also set, the field wins.
# See docs/reference/claims.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: legacy
  namespace: shop
  annotations:
    ingress.alpha.k8s.io/ingress-class: builtin
    ingress.alpha.k8s.io/ingress-vip: 192.0.2.120
    # Each amount is both the request and the limit.
    ingress.alpha.k8s.io/ingress-cpu: 50m
    ingress.alpha.k8s.io/ingress-mem: 50Mi
    # With any other value, the claim waits until an admin creates a LoadBalancer for it.
    ingress.alpha.k8s.io/provisioning-required: required
