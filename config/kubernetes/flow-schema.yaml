# The priority levels that kube-scheduler has. Without them, binds and Lease renewals queue behind every tenant's calls.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: allotter-leader-election
spec:
  matchingPrecedence: 150
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: allotter, namespace: allotter}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [allotter], verbs: [get, create, update]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: allotter
spec:
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: workload-high}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: allotter, namespace: allotter}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true, verbs: ["*"]}
