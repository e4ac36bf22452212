apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-claims-edit
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    {{- if .Values.tenantRoles.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [berth.dev]
    resources: [loadbalancerclaims]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # `berth logs` impersonates this account to read the logs of the namespace's proxies.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [berth-logs]
    verbs: [impersonate]
  # The operator shows a namespace's routes to whoever has a token of one of its ServiceAccounts.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [berth-viewer]
    verbs: [create]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes, tlsroutes, tcproutes, udproutes]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-claims-view
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    {{- if .Values.tenantRoles.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [berth.dev]
    resources: [loadbalancerclaims]
    verbs: [get, list, watch]
  # This gives nothing until someone with the role edit creates the account berth-viewer in the namespace.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [berth-viewer]
    verbs: [create]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes, tlsroutes, tcproutes, udproutes]
    verbs: [get, list, watch]
