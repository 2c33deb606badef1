{{- $selector := include "allotter.selector" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "allotter.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: { {{- $selector -}} }
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
# It has no other type, since a load balancer would publish the metrics, which need no token.
spec:
  selector: { {{- $selector -}} }
  ports:
    - {name: metrics, port: 9081, targetPort: probes}
    # While the API stays on the pods' loopback, only `kubectl port-forward` reaches it.
    - name: api
      port: 9080
      targetPort: api
      appProtocol: {{ if .Values.api.tlsSecret }}https{{ else }}http{{ end }}
