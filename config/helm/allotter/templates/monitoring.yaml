{{- $name := include "allotter.name" . }}
{{- $namespace := quote .Release.Namespace }}
{{- $wanted := dict }}
{{- range $kind, $switch := dict "ServiceMonitor" .Values.monitoring.serviceMonitor "PrometheusRule" .Values.monitoring.prometheusRule }}
{{- $isDefined := $.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" $kind) }}
{{- $_ := set $wanted $kind (eq (toString $switch) "auto" | ternary $isDefined $switch) }}
{{- end }}
{{- if $wanted.ServiceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: { {{- include "allotter.selector" . -}} }
  endpoints:
    - {port: metrics, path: /metrics}
{{- end }}
{{- if $wanted.PrometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
# The Prometheus Operator names a scrape job after its Service.
spec: {{- .Files.Get "monitoring/alerts.yaml" | replace `job="allotter"` (printf "job=%q" $name) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $namespace }}
  labels: {{ toJson .Values.monitoring.dashboardLabels }}
data:
  allotter.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
