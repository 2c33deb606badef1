# Its name never changes, so that new queues are reloaded and restart nothing.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "allotter.name" . }}
  namespace: {{ quote .Release.Namespace }}
data:
  allotter.toml: {{ include "allotter.config" . | toYaml | indent 2 | trim }}
