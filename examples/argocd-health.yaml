# Lets Argo CD show the health of a claim. Merge this file into your existing ConfigMap:
#   kubectl patch configmap argocd-cm --namespace argocd --type merge --patch-file argocd-health.yaml
# See docs/reference/tenants.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.berth.dev_LoadBalancerClaim: |
    local health = {status = "Progressing", message = "Berth has not seen this version of the claim"}
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return health
    end
    for _, condition in ipairs(obj.status.conditions or {}) do
      if condition.type == "Stalled" and condition.status == "True" then
        return {status = "Degraded", message = condition.message}
      end
      if condition.type == "Ready" then
        health.message = condition.message
        if condition.status == "True" then
          health.status = "Healthy"
        end
      end
    end
    return health
