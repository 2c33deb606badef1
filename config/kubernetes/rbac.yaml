# Allotter can neither create nor delete a pod, and reads no Secret, and no ConfigMap but the one that it writes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: allotter
  namespace: allotter
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allotter
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  # Volcano's PodGroup has no status subresource.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch, patch]
  # For the annotation that makes their pods a gang.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch]
  # To learn who a tenant is, and which namespaces they may see.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # A pod's claim about its user is believed only while these exist.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [allotter-user-info]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To choose the node, or the volume, of a claim that waits for its first consumer.
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: allotter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: allotter}
subjects:
  - {kind: ServiceAccount, name: allotter, namespace: allotter}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: allotter
  namespace: allotter
rules:
  # RBAC cannot narrow `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [allotter]
    verbs: [get, update]
  # Past shares and budgets, for the next leader. A server-side apply creates it, and that has a name.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [allotter-meters]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: allotter
  namespace: allotter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: allotter}
subjects:
  - {kind: ServiceAccount, name: allotter, namespace: allotter}
