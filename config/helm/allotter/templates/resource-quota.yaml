{{- if hasPrefix "system-" .Values.priorityClassName }}
{{- $name := include "allotter.name" . }}
{{- $namespace := quote .Release.Namespace }}
# Some clusters, such as GKE's, admit a pod of a system priority class only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $name }}-critical-pods
  namespace: {{ $namespace }}
spec:
  # Far above the replicas, so that pods which are stuck on a lost node never hold up their replacements.
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
