apiVersion: apps/v1
kind: Deployment
metadata:
  name: allotter
  namespace: allotter
spec:
  replicas: 2
  # The new replicas take the old ones' room. In a rolling update of a full cluster they would evict users' pods for it.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: allotter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: allotter}
    spec:
      serviceAccountName: allotter
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      enableServiceLinks: false
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: allotter}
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
          image: allotter
          args: [serve, --kubernetes, --config, /etc/allotter/allotter.toml]
          env:
            # Also tells `kubectl exec ... allotter why` where the token is.
            - {name: ALLOTTER_DATA_DIR, value: /var/lib/allotter/data}
          ports:
            - {name: probes, containerPort: 9081}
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
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath, with which the file would never be updated.
            - {name: config, mountPath: /etc/allotter, readOnly: true}
            - {name: data, mountPath: /var/lib/allotter}
      volumes:
        - {name: config, configMap: {name: allotter}}
        - {name: data, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: allotter
  namespace: allotter
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: allotter}
