image:
  # No image is published. Build one with config/kubernetes/Dockerfile, and name it here.
  repository: localhost/allotter
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The text of allotter.toml: `--set-file config=allotter.toml`. With no placement rules, each namespace has a queue of its own.
config: ""

replicas: 2
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 2Gi}
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
# Empty means that the replicas prefer different nodes.
affinity: {}
podAnnotations: {}
podLabels: {}
# More environment variables, as in a container's `env`.
env: []

# The HTTP API and the console. With neither of these keys they stay on the pod's loopback, so no token crosses a network unencrypted.
api:
  # The name of a Secret of type kubernetes.io/tls to serve HTTPS with.
  tlsSecret: ""
  # Serves plain HTTP, for an ingress or a service mesh that ends TLS.
  behindTlsProxy: false
  # The groups that may `kubectl port-forward` to any pod in the release's namespace. They can also read every queue's
  # metrics, and the sizes of placeholder pods. To keep tenants from those, use one of the two values above instead.
  portForwardGroups: []

service:
  annotations: {}

# A persistent volume for the history of runs. It needs `replicas: 1`.
persistence:
  enabled: false
  # A claim of your own, in place of the one that the next two keys describe.
  existingClaim: ""
  # Empty means the cluster's default.
  storageClass: ""
  size: 10Gi

identity:
  # The admission policy that checks a pod's user.info annotation. Without it, no pod's claim is believed.
  # Its name is fixed, so only one release in a cluster can have it.
  checkClaims: true
  # The admission policy that writes a pod's creator into that annotation. It needs MutatingAdmissionPolicy on the API server.
  recordCreator: false

autoscaler:
  # Lets Allotter create pending placeholder pods in its own namespace, and annotate the nodes that it holds for a gang.
  enabled: true

monitoring:
  # These two are true, false, or auto: wherever the Prometheus Operator's definition of the kind is installed.
  serviceMonitor: auto
  prometheusRule: auto
  # Labels for both, by which your Prometheus selects them.
  labels: {}
  # A ConfigMap with the Grafana dashboard, and the labels by which Grafana's sidecar finds it.
  dashboard: false
  dashboardLabels: {grafana_dashboard: "1"}
