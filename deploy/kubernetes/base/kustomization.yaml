apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs: { app.kubernetes.io/name: fyke }
    includeSelectors: true

resources: [deployment.yaml, disruption-budget.yaml, service.yaml]

images:
  - name: fyke
    newName: registry.example.com/fyke
    newTag: 0.1.0

configMapGenerator:
  # A change of settings renames this map, which restarts the workers one at a time.
  - name: fyke-settings
    files: [fyke.toml]
  # This one keeps its name: running workers pick up changed rules by themselves.
  - name: fyke-rules
    files: [rules.toml]
    options: { disableNameSuffixHash: true }
