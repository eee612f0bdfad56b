apiVersion: v1
kind: ServiceAccount
metadata: {name: redoubt, namespace: redoubt}
---
# All that the Kubernetes driver needs, in the sandboxes' namespace and no other.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: redoubt, namespace: redoubt-sandboxes}
rules:
  # patch relabels a warm pod when it is handed out.
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  # The connection to the guest. A WebSocket needs get and, on newer clusters, create.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # An image's user.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Why a pod does not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: redoubt, namespace: redoubt-sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: redoubt}
subjects:
  - {kind: ServiceAccount, name: redoubt, namespace: redoubt}
