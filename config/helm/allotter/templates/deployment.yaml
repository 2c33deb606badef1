{{- $name := include "allotter.name" . }}
{{- $selector := include "allotter.selector" . }}
{{- $config := include "allotter.config" . | fromToml }}
{{- $readAtStart := list $config.server $config.kubernetes (pick ($config.scheduler | default dict) "threads" "shard_size") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  replicas: {{ .Values.replicas }}
  # The new replicas take the old ones' capacity. In a rolling update of a full cluster they would evict users' pods for it.
  strategy: {type: Recreate}
  selector:
    matchLabels: { {{- $selector -}} }
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # A reload refuses a change of these settings, so one restarts the replicas.
        allotter.dev/start-settings: {{ toJson $readAtStart | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      enableServiceLinks: false
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: { {{- $selector -}} }
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Or each mount of a persistent volume would open the admin's token to the group, and the server would refuse it.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: allotter
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --kubernetes, --config, /etc/allotter/allotter.toml]
          env:
            # Also tells `kubectl exec ... allotter why` where the token is.
            - {name: ALLOTTER_DATA_DIR, value: /var/lib/allotter/data}
            # A standby finds the leader at this address.
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: probes, containerPort: 9081}
            - {name: api, containerPort: 9080}
            - {name: peers, containerPort: 9082}
          # A standby is ready too, or a rollout would never end.
          readinessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath, with which the file would never be updated.
            - {name: config, mountPath: /etc/allotter, readOnly: true}
            - {name: data, mountPath: /var/lib/allotter}
            - {name: peer-token, mountPath: /var/run/secrets/allotter, readOnly: true}
            {{- if .Values.api.tlsSecret }}
            - {name: tls, mountPath: /etc/allotter-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        # What a standby shows the leader. The API server does not take a token for this audience.
        - name: peer-token
          projected:
            sources:
              - serviceAccountToken: {audience: allotter, path: token}
        - name: data
          {{- if .Values.persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with .Values.api.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288 # 0440
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { {{- $selector -}} }
