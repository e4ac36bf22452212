# A claim that a Google Cloud load balancer serves. Berth's namespace needs a Secret named gcp,
# with a service account's key in credentials.json.
# See docs/guides/gcp.md.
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
