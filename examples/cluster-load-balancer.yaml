# Claims of this class get their address from MetalLB's pool bgp.
# See docs/reference/exposures.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: routed
spec:
  allowedExposures: [ClusterLoadBalancer]
  service:
    # Set loadBalancerClass here too if the controller asks for one.
    annotations: {metallb.io/address-pool: bgp}
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: routed, namespace: shop}
spec: {className: routed}
