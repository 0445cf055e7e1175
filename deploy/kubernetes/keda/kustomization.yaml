apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../base, scaling.yaml]

patches:
  # KEDA owns the count. Left in, it would be reset by every `kubectl apply`.
  - target: { kind: Deployment, name: fyke }
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
