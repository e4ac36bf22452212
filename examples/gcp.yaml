# A claim served by a Google Cloud load balancer. Secret gcp, in Berth's
# namespace, holds a service account's key in credentials.json. See docs/reference/gcp.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: gcp
spec:
  provider: gcp
  gcp:
    project: shop-prod
    network: default
    clusterName: east
    credentialsSecretName: gcp
---
apiVersion: berth.dev/v1
kind: LoadBalancerClaim
metadata: {name: global, namespace: shop}
spec: {className: gcp}
