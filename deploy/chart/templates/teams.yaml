# A team's berth status, explain, doctor and logs reach the operator through the API server and this Service.
apiVersion: v1
kind: Service
metadata:
  name: berth-teams
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: operator
  ports:
    - {name: https, port: 443, targetPort: 8443, protocol: TCP}
{{- with .Values.tenantRoles.groups }}
---
# This Role only lets a request reach the operator. The operator answers only for the namespace of the request's token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-teams
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:berth-teams:https"]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-teams
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-teams}
subjects:
  {{- range . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
