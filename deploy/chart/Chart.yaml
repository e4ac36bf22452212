apiVersion: v2
name: berth
description: Load balancers on demand for Kubernetes
type: application
# "make generate" copies both from internal/base/version.
version: 0.2.0
appVersion: 0.2.0
# The CRDs' rules use CEL's isIP and isCIDR, and proxies are placed with matchLabelKeys.
kubeVersion: ">=1.31.0-0"
keywords: [load-balancer, ingress, bare-metal]
