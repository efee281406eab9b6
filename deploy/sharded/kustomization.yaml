# Three shards that count, and one daemon that adds them up. docs/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - shards
  - aggregator
