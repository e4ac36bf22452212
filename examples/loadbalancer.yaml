# An admin sets an address aside for one claim. The address need not be in a pool, and stays if the claim is deleted.
# See docs/guides/fixed-address.md.
apiVersion: berth.dev/v1
kind: LoadBalancer
metadata:
  name: checkout
spec:
  addresses: [192.0.2.50]
  claimRef: {namespace: shop, name: checkout}
---
# The team's claim names that LoadBalancer.
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata:
  name: checkout
  namespace: shop
spec:
  loadBalancerName: checkout
