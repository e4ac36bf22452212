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
  # The operator counts a namespace's proxies against that namespace's quotas.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # The operator looks up which namespace a pod IP belongs to, before it lets a proxy call that IP.
  # It also names the pod that has taken a host port that a claim needs.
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
  # The operator watches CRDs to notice when Gateway API is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  {{- if .Values.gatewayAliases.enabled }}
  # The operator creates an ExternalName Service in each Gateway's namespace.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, update, delete]
  {{- end }}
  # The operator verifies the tokens of the speakers and proxies that connect to it.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [berth.dev]
    resources: [addresspools, loadbalancerclaims, loadbalancerclasses, loadbalancers]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [addresspools/status, loadbalancerclaims/status, loadbalancerclasses/status, loadbalancers/status]
    verbs: [patch]
  # The operator adds and removes each claim's finalizer.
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
  # The operator creates a Role that lets a team read its proxies' logs.
  # It needs pods/log itself, because Kubernetes lets nobody grant a right that they lack.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # RBAC cannot restrict create to certain names, so only update is restricted below.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-addresses, berth-feed, berth-hosts, berth-nodes]
    verbs: [update]
  # A replica that cannot reach the leader passes its reports through this ConfigMap.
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
