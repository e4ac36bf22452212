{{/* The labels that every object gets. Helm adds app.kubernetes.io/managed-by by itself. */}}
{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "berth.image" -}}
{{ trimSuffix "/" .Values.registry }}/{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Renders the fields of a pod's spec that come from values, and skips empty ones. Pass a list of the root context and one component's values. */}}
{{- define "berth.podSettings" -}}
{{- $root := index . 0 }}
{{- $settings := pick (index . 1) "nodeSelector" "tolerations" "priorityClassName" }}
{{- $_ := set $settings "imagePullSecrets" $root.Values.imagePullSecrets }}
{{- range $name, $value := deepCopy $settings }}
{{- if not $value }}{{ $_ := unset $settings $name }}{{ end }}
{{- end }}
{{- with $settings }}{{ toYaml . }}{{ end }}
{{- end }}
