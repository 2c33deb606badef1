apiVersion: v1
kind: Namespace
metadata:
  name: allotter
  labels:
    pod-security.kubernetes.io/enforce: restricted
