{{- if .Values.autoscaler.enabled }}
{{- $name := include "allotter.name" . }}
{{- $namespace := quote .Release.Namespace }}
{{- $isAllotter := printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" .Release.Namespace $name }}
# The rights with which Allotter asks an autoscaler for nodes, and keeps it from removing the ones that are held.
# RBAC cannot narrow a right to some fields of an object, so an admission policy narrows each.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-placeholders
  namespace: {{ $namespace }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, list]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-placeholders
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-placeholders}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace }} }
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-placeholders
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $namespace }} }
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}
  matchConditions:
    - name: by-allotter
      expression: {{ quote $isAllotter }}
  variables:
    - name: pod
      expression: "dyn(request.operation == 'DELETE' ? oldObject : object)"
    - name: isBinding
      expression: request.kind.kind == 'Binding'
    # A binding has only its pod's name, so the name must tell a placeholder.
    - name: hasPlaceholderName
      expression: variables.pod.metadata.name.startsWith('placeholder-')
  validations:
    - expression: >-
        variables.isBinding || (variables.hasPlaceholderName && variables.pod.spec.schedulerName == 'allotter-placeholder')
      reason: Forbidden
      message: Allotter may create and delete only pods called placeholder-* whose schedulerName is allotter-placeholder
    # A pod that ran could read the namespace's Secrets, and use its other service accounts.
    - expression: >-
        variables.isBinding ? !variables.hasPlaceholderName : request.operation == 'DELETE' || !has(variables.pod.spec.nodeName)
      reason: Forbidden
      message: Allotter may not give a placeholder pod a node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-placeholders
spec:
  policyName: {{ $name }}-placeholders
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-held-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-held-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-held-nodes}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace }} }
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-held-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-allotter
      expression: {{ quote $isAllotter }}
  variables:
    - name: writable
      expression: "['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt', 'allotter.dev/held']"
    - name: new
      expression: object.metadata.?annotations.orValue({})
    - name: old
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    # The API server itself keeps the status, and the rest of the metadata.
    - expression: >-
        object.?spec == oldObject.?spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        [variables.new, variables.old].all(annotations, annotations.all(key,
          key in variables.writable || variables.new[?key] == variables.old[?key]))
      reason: Forbidden
      messageExpression: "'Allotter may change nothing of a node but the annotations ' + variables.writable.join(', ')"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-held-nodes
spec:
  policyName: {{ $name }}-held-nodes
  validationActions: [Deny]
{{- end }}
