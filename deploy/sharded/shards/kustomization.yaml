apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../kubernetes
nameSuffix: -shard
labels:
  - pairs:
      app.kubernetes.io/component: shard
    includeSelectors: true
# Read docs/scaling.md before changing the count: it decides where each id's label goes.
replicas:
  - name: stream-topk
    count: 3
patches:
  - target: {kind: StatefulSet}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: /config/shard.toml}
