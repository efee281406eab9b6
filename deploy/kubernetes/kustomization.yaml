# One daemon. docs/deploy.md has the steps, and the two Secrets that it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - service.yaml
images:
  # Name the registry that you pushed to. There is no public image.
  - name: stream-topk
    newName: registry.invalid/stream-topk
    newTag: 0.2.0
