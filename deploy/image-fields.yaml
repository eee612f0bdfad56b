# Has kustomize change REDOUBT_GUEST_IMAGE with the gateway's image: the two must be of one build.
images:
  - {kind: StatefulSet, path: "spec/template/spec/containers[]/env[]/value"}
