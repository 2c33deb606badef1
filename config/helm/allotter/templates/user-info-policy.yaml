{{- if .Values.identity.checkClaims }}
# A stored pod does not say who made it. Allotter believes its `user.info` annotation only while this policy
# and its binding exist, under these names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: allotter-user-info
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A write to a pod's status can change its annotations too.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, replicationcontrollers]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
  variables:
    - name: pod
      expression: >-
        request.kind.kind == 'Pod' ? dyn(object) :
        request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template
    - name: old
      expression: >-
        request.kind.kind == 'Pod' ? dyn(oldObject) :
        request.kind.kind == 'CronJob' ? dyn(oldObject).spec.jobTemplate.spec.template : dyn(oldObject).spec.template
    # What this call claims. Whoever changes a template makes its claim anew, since new pods will run under it.
    - name: claims
      expression: >-
        ['allotter.dev/user.info', 'yunikorn.apache.org/user.info']
        .filter(key, variables.pod.?metadata.?annotations[?key].hasValue())
        .filter(key, request.operation == 'CREATE' || (request.kind.kind == 'Pod'
          ? variables.old.?metadata.?annotations[?key] != variables.pod.?metadata.?annotations[?key]
          : variables.old != variables.pod))
        .map(key, string(variables.pod.metadata.annotations[key]))
    # CEL cannot parse JSON. These patterns take no escape and no other or repeated key, so a claim has one reading.
    - name: user
      expression: >-
        r'\s*"user"\s*:\s*"[^"\\]*"\s*'
    - name: groups
      expression: >-
        r'\s*"groups"\s*:\s*(null|\[\s*("[^"\\]*"\s*(,\s*"[^"\\]*"\s*)*)?\])\s*'
    - name: form
      expression: >-
        r'^\s*\{(' + variables.user + '(,' + variables.groups + ')?|' + variables.groups + ',' + variables.user + r')\}\s*$'
  validations:
    - expression: >-
        variables.claims.all(claim,
          claim.matches(variables.form) &&
          claim.find(variables.user).split('"')[3] == request.userInfo.username &&
          claim.find(variables.groups).replace('"groups"', '', 1).findAll('"[^"]*"')
            .all(group, group.replace('"', '') in request.userInfo.groups))
        || authorizer.group('allotter.dev').resource('user-info').namespace(request.namespace).check('set').allowed()
      reason: Forbidden
      messageExpression: >-
        'the user.info annotation must be {"user": "' + request.userInfo.username +
        '", "groups": [...]}, with no groups but your own, and no escapes'
    # A new leader charges a running pod by these, so changing them would take the pod out of its quota.
    - expression: >-
        request.kind.kind != 'Pod' || request.operation != 'UPDATE' || !has(variables.old.spec.nodeName) ||
        ['allotter.dev/queue', 'allotter.dev/user.info', 'yunikorn.apache.org/user.info'].all(key,
          variables.old.?metadata.?annotations[?key] == variables.pod.?metadata.?annotations[?key])
        || authorizer.group('allotter.dev').resource('user-info').namespace(request.namespace).check('set').allowed()
      reason: Forbidden
      message: the queue and user.info annotations of a bound pod cannot be changed
    # Allotter never evicts a DaemonSet's pod. The default scheduler's pods are left alone, so that this rule
    # cannot stop the cluster's own DaemonSets.
    - expression: >-
        request.kind.kind != 'Pod' || variables.pod.spec.schedulerName == 'default-scheduler' ||
        variables.pod.metadata.?ownerReferences.orValue([])
          .filter(owner, owner.apiVersion == 'apps/v1' && owner.kind == 'DaemonSet' && owner.?controller.orValue(false))
          .all(owner, request.operation == 'UPDATE' && owner in variables.old.metadata.?ownerReferences.orValue([]))
        || authorizer.group('allotter.dev').resource('user-info').namespace(request.namespace).check('set').allowed()
      reason: Forbidden
      message: the controller of a pod can be set to a DaemonSet only by the DaemonSet controller
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: allotter-user-info
spec:
  policyName: allotter-user-info
  validationActions: [Deny]
---
# The right to make any claim. Bind it only to what copies claims from objects that were themselves checked.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allotter-user-info
rules:
  - apiGroups: [allotter.dev]
    resources: [user-info]
    verbs: [set]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: allotter-user-info
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: allotter-user-info}
subjects:
  - {kind: User, apiGroup: rbac.authorization.k8s.io, name: "system:kube-controller-manager"}
  - {kind: ServiceAccount, namespace: kube-system, name: cronjob-controller}
  - {kind: ServiceAccount, namespace: kube-system, name: daemon-set-controller}
  - {kind: ServiceAccount, namespace: kube-system, name: deployment-controller}
  - {kind: ServiceAccount, namespace: kube-system, name: job-controller}
  - {kind: ServiceAccount, namespace: kube-system, name: replicaset-controller}
  - {kind: ServiceAccount, namespace: kube-system, name: replication-controller}
  - {kind: ServiceAccount, namespace: kube-system, name: statefulset-controller}
{{- end }}
