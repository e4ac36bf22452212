apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-operator
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, services, secrets, configmaps]
    verbs: [list, watch]
  # A namespace's proxies must fit its quota.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # To know whose an address is before a proxy calls it, and to name the pod that has a host port which a claim needs.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, servicecidrs]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, referencegrants, backendtlspolicies]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, listenersets/status, httproutes/status, grpcroutes/status, tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
    verbs: [update]
  # To notice when Gateway API is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  {{- if .Values.gatewayAliases.enabled }}
  # Each Gateway has a Service in its own namespace.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, update, delete]
  {{- end }}
  # The feed identifies speakers and proxies by their tokens.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [berth.dev]
    resources: [addresspools, loadbalancerclaims, loadbalancerclasses, loadbalancers]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [addresspools/status, loadbalancerclaims/status, loadbalancerclasses/status, loadbalancers/status]
    verbs: [patch]
  # For the finalizer.
  - apiGroups: [berth.dev]
    resources: [loadbalancerclaims]
    verbs: [patch]
  - apiGroups: [berth.dev]
    resources: [loadbalancers]
    verbs: [create, update, patch, delete]
  {{- if .Values.defaultClass.create }}
  - apiGroups: [berth.dev]
    resources: [loadbalancerclasses]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-operator
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-operator}
subjects:
  - kind: ServiceAccount
    name: berth-operator
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
rules:
  - apiGroups: [""]
    resources: [pods, limitranges]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, update, delete]
  # Each load balancer has a Role for its proxies' logs, and nobody can grant a right that they lack.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # RBAC cannot narrow create by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-addresses, berth-feed, berth-hosts, berth-nodes]
    verbs: [update]
  # A replica that cannot reach the leader passes its reports through this one.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-reports]
    verbs: [patch, delete]
  # Each load balancer has a Secret with its certificate.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [berth-feed]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-operator}
subjects:
  - kind: ServiceAccount
    name: berth-operator
    namespace: {{ .Release.Namespace }}
