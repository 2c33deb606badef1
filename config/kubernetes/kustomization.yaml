apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - resource-quota.yaml
  - rbac.yaml
  - flow-schema.yaml
  - user-info-policy.yaml
  # Add this where the API server has MutatingAdmissionPolicy, so that a plain pod belongs to its creator.
  # - user-info-stamp.yaml
  - deployment.yaml
images:
  # No image is published. Build one with the Dockerfile here, and put its name in `newName`.
  - {name: allotter, newName: localhost/allotter, newTag: 0.1.0}
configMapGenerator:
  - name: allotter
    namespace: allotter
    files: [allotter.toml]
    # Under one name, a change is reloaded and restarts nothing.
    options: {disableNameSuffixHash: true}
