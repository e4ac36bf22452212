{{- $labels := include "berth.labels" . | fromYaml }}
{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
{{- range $component, $port := dict "operator" "metrics" "proxy" "admin" }}
---
# This Service only lets Prometheus discover the pods. Its name becomes the metrics' job label.
apiVersion: v1
kind: Service
metadata:
  name: berth-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: {{ $component }}
  ports:
    - {name: metrics, port: {{ eq $component "proxy" | ternary 9254 8080 }}, targetPort: {{ $port }}}
{{- end }}
---
# The speakers are not scraped, because the operator exports their metrics.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- merge (dict) (.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      # The operator writes this Secret.
      authorization:
        type: Bearer
        credentials: {name: berth-metrics, key: token}
      {{- with .interval }}
      interval: {{ . }}
      {{- end }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_berth_dev_claim_namespace], targetLabel: claim_namespace}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_berth_dev_claim_name], targetLabel: claim}
        # The Prometheus Operator sets the label endpoint to the port's name. That would clash with the proxies' own endpoint label.
        - {action: labeldrop, regex: endpoint}
{{- end }}{{ end }}
{{- with .Values.monitoring.prometheusRule }}{{ if .enabled }}
{{- $disabled := .disabledAlerts | default list }}
{{- $unknown := $disabled }}
{{- $rules := $.Files.Get "files/monitoring/alerts.yaml" | fromYaml }}
{{- range $group := $rules.groups }}
{{- $kept := list }}
{{- range $group.rules }}
{{- $unknown = without $unknown .alert }}
{{- if not (has .alert $disabled) }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.prometheusRule.disabledAlerts has %s, which is not one of Berth's alerts; use a name that docs/reference/alerts.md lists" (first .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- merge (dict) (.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-dashboard
  namespace: {{ .namespace | default $.Release.Namespace }}
  labels:
    {{- merge (dict) (.labels | default dict) $labels | toYaml | nindent 4 }}
data:
  berth.json: |
    {{- $.Files.Get "files/monitoring/dashboard.json" | nindent 4 }}
{{- end }}{{ end }}
