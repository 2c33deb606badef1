{{/* The name of the release's objects. It leaves 19 of a name's 63 characters for a suffix. */}}
{{- define "allotter.name" -}}
{{- $name := hasPrefix .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Chart.Name .Release.Name) -}}
{{- $name | replace "." "-" | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{/* The label that selects the replicas. A Deployment's selector cannot change, so this is the only one, as it was before the chart. */}}
{{- define "allotter.selector" -}}
app.kubernetes.io/name: {{ include "allotter.name" . }}
{{- end }}

{{/* Not empty if the API is served beyond the pod's loopback. */}}
{{- define "allotter.servesApi" -}}
{{- if or .Values.api.tlsSecret .Values.api.behindTlsProxy }}true{{ end -}}
{{- end }}

{{/* allotter.toml: the value `config`, with the keys that must agree with the manifests. */}}
{{- define "allotter.config" -}}
{{- $config := fromToml .Values.config -}}
{{- if hasKey $config "Error" }}{{ fail (printf "config is not TOML: %s" $config.Error) }}{{ end -}}
{{- $server := $config.server | default dict -}}
{{- $kubernetes := $config.kubernetes | default dict -}}

{{- if ne ($kubernetes.lease_namespace | default .Release.Namespace) .Release.Namespace -}}
{{- fail "remove kubernetes.lease_namespace from config: the chart grants the Lease only in the release's namespace" -}}
{{- end -}}
{{- $_ := set $kubernetes "probe_listen" "0.0.0.0:9081" -}}
{{- $_ = set $kubernetes "peers" (dict "listen" "0.0.0.0:9082" "token_file" "/var/run/secrets/allotter/token") -}}
{{- if not .Values.autoscaler.enabled }}{{ $_ = set $kubernetes "autoscaler_hints" false }}{{ end -}}

{{- if not (hasKey $server "history") }}{{ $_ = set $server "history" .Values.persistence.enabled }}{{ end -}}
{{- if include "allotter.servesApi" . }}{{ $_ = set $server "listen" "0.0.0.0:9080" }}{{ end -}}
{{- if .Values.api.behindTlsProxy }}{{ $_ = set $server "behind_tls_proxy" true }}{{ end -}}
{{- if .Values.api.tlsSecret -}}
{{- $_ = set $server "tls" (dict "certificate" "/etc/allotter-tls/tls.crt" "key" "/etc/allotter-tls/tls.key") -}}
{{- end -}}

{{- $_ = set $config "server" $server -}}
{{- set $config "kubernetes" $kubernetes | toToml -}}
{{- end }}
