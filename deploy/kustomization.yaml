apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespaces.yaml, rbac.yaml, gateway.yaml]

# Where the nodes can pull what `make image` built. Give each build a tag of its own.
images:
  - {name: localhost/redoubt, newName: localhost/redoubt, newTag: latest}
configurations: [image-fields.yaml]

# A change to either file restarts the gateway. Its sandboxes live on.
configMapGenerator:
  - {name: redoubt, namespace: redoubt, files: [policy.json, ceiling.json]}
