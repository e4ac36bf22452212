# This account has no rights. Its token only identifies a proxy to the operator.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-proxy
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: proxy
  annotations:
    # Helm must keep this account, because proxies keep running after an uninstall and their tokens are bound to it.
    helm.sh/resource-policy: keep
automountServiceAccountToken: false
