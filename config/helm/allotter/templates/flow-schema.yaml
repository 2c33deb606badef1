{{- $name := include "allotter.name" . }}
{{- $namespace := quote .Release.Namespace }}
# The priority levels that kube-scheduler has. Without them, binds and Lease renewals queue behind every tenant's calls.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}-leader-election
spec:
  matchingPrecedence: 150
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: {{ $name }}, namespace: {{ $namespace }} }}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [{{ $namespace }}], verbs: [get, create, update]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
spec:
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: workload-high}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: {{ $name }}, namespace: {{ $namespace }} }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true, verbs: ["*"]}
