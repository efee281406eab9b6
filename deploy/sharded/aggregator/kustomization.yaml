apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../kubernetes
nameSuffix: -aggregator
labels:
  - pairs:
      app.kubernetes.io/component: aggregator
    includeSelectors: true
patches:
  - target: {kind: StatefulSet}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: /config/aggregator.toml}
      - op: add
        path: /spec/template/spec/containers/0/env
        value:
          # What it shows to the shards. All four daemons share one set of keys.
          - name: STREAM_TOPK_TOKEN
            valueFrom:
              secretKeyRef: {name: stream-topk-keys, key: token}
