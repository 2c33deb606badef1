{{- if .Values.identity.recordCreator }}
{{- if not .Values.identity.checkClaims }}
{{- fail "identity.recordCreator needs identity.checkClaims, without which no claim is believed" }}
{{- end }}
{{- $schedulers := dig "kubernetes" "scheduler_names" (list "allotter") (include "allotter.config" . | fromToml) }}
# Writes the caller into the `user.info` annotation of Allotter's pods and pod templates, so that user and group
# limits bind whoever made them. Kubernetes 1.34 takes it only if the API server runs with
#   --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: allotter-user-info
spec:
  failurePolicy: Fail
  # A webhook that runs later may set the scheduler's name.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      # A write to a pod's status can change its annotations too.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, replicationcontrollers]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
  matchConditions:
    # They copy templates. A Deployment would not know a ReplicaSet that had been stamped for its own.
    - name: not-a-workload-controller
      expression: >-
        !request.userInfo.username.matches('^system:(kube-controller-manager|serviceaccount:kube-system:' +
          '(cronjob|daemon-set|deployment|job|replicaset|replication|statefulset)-controller)$')
  variables:
    - name: schedulers
      expression: {{ toJson $schedulers | quote }}
    - name: path
      expression: >-
        request.kind.kind == 'Pod' ? '' : request.kind.kind == 'CronJob' ? '/spec/jobTemplate/spec/template' : '/spec/template'
    - name: pod
      expression: >-
        request.kind.kind == 'Pod' ? dyn(object) :
        request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.?template.orValue({})
    - name: old
      expression: >-
        request.kind.kind == 'Pod' ? dyn(oldObject) :
        request.kind.kind == 'CronJob' ? dyn(oldObject).spec.jobTemplate.spec.template : dyn(oldObject).spec.template
    - name: keys
      expression: "['allotter.dev/user.info', 'yunikorn.apache.org/user.info']"
    # As in user-info-policy.yaml, whoever changes a template or a pod's claim makes the claim anew.
    - name: isNew
      expression: >-
        request.operation == 'CREATE' || (request.kind.kind == 'Pod'
          ? variables.keys.exists(key, variables.old.?metadata.?annotations[?key] != variables.pod.?metadata.?annotations[?key])
          : variables.old != variables.pod)
    # Anyone else's claim is replaced, since one that left out a group would escape that group's limit.
    - name: keepsClaim
      expression: >-
        variables.keys.exists(key, variables.pod.?metadata.?annotations[?key].hasValue()) &&
        authorizer.group('allotter.dev').resource('user-info').namespace(request.namespace).check('set').allowed()
    # user-info-policy.yaml takes no escapes, so a name that would need one cannot be written.
    - name: needsEscape
      expression: >-
        r'["\\\x00-\x1f]'
    - name: isDue
      expression: >-
        variables.pod.?spec.?schedulerName.orValue('') in variables.schedulers && variables.isNew && !variables.keepsClaim &&
        !request.userInfo.username.matches(variables.needsEscape)
    - name: claim
      expression: >-
        '{"user": "' + request.userInfo.username + '", "groups": [' +
        request.userInfo.groups.filter(group, !group.matches(variables.needsEscape)).map(group, '"' + group + '"').join(', ') + ']}'
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.isDue ? [] : [variables.pod.?metadata.?annotations.hasValue()
            ? JSONPatch{op: 'add', path: variables.path + '/metadata/annotations/allotter.dev~1user.info', value: variables.claim}
            : JSONPatch{op: 'add', path: variables.path + '/metadata/annotations', value: {'allotter.dev/user.info': variables.claim}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: allotter-user-info
spec:
  policyName: allotter-user-info
{{- end }}
