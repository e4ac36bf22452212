# A class for the namespaces labelled tier=production. A claim asks for it with className: production.
# See docs/guides/address-pools.md.
apiVersion: berth.dev/v1
kind: LoadBalancerClass
metadata:
  name: production
spec:
  provider: builtin
  namespaceSelector:
    matchLabels: {tier: production}
  defaults:
    poolName: lan
    replicas: 3
    resources:
      requests: {cpu: 250m, memory: 128Mi}
  # These limits apply to each claim. The namespace's totals and ResourceQuota limit all its claims together.
  limits:
    claimsPerNamespace: 5
    replicas: 5
    resources: {cpu: "2", memory: 1Gi}
    drainTimeout: 5m
  # Berth keeps a deleted claim's address for a new claim with the same namespace and name.
  reclaimPolicy: Retain
