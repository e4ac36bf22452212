# A class for the namespaces labelled tier=production. A claim asks for it with className: production.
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
  # These bound each claim. The namespace's totals and ResourceQuota bound all of its claims together.
  limits:
    claimsPerNamespace: 5
    replicas: 5
    resources: {cpu: "2", memory: 1Gi}
    drainTimeout: 5m
  # The address of a deleted claim waits for a claim of the same namespace and name.
  reclaimPolicy: Retain
