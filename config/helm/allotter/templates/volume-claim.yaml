{{- with .Values.persistence }}
{{- if and .enabled (gt (int $.Values.replicas) 1) }}
{{- fail "persistence.enabled needs replicas=1, since one server uses a data directory at a time" }}
{{- end }}
{{- if and .enabled (not .existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "allotter.name" $ }}
  namespace: {{ quote $.Release.Namespace }}
  annotations:
    # The history outlasts `helm uninstall`.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .size }}
{{- end }}
{{- end }}
