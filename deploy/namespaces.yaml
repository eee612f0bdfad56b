apiVersion: v1
kind: Namespace
metadata:
  name: redoubt
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Keep nothing else here: whoever may create pods in a namespace can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: redoubt-sandboxes
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# A second wall, where the cluster enforces it. A sandbox's allowed traffic goes by way of the gateway.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: redoubt-sandboxes}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# What a sandbox reserves of a node if it has no limits of its own, and the disk that it may fill.
apiVersion: v1
kind: LimitRange
metadata: {name: defaults, namespace: redoubt-sandboxes}
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: 10m, memory: 64Mi, ephemeral-storage: 128Mi}
      default: {ephemeral-storage: 10Gi}
