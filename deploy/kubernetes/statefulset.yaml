apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stream-topk
  labels:
    app.kubernetes.io/name: stream-topk
spec:
  serviceName: stream-topk
  # A second replica is a shard, not a spare: see ../sharded.
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-topk
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stream-topk
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: stream-topk
          image: stream-topk
          args:
            - serve
            - /config/stream-topk.toml
            - --data=/data
            - --keys=/keys
            - --listen=tcp://0.0.0.0:5750
            - --http=0.0.0.0:8750
          ports:
            - name: batches
              containerPort: 5750
            - name: http
              containerPort: 8750
          # A large state is verified and loaded before the port opens.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # A Secret, since the URLs of alert receivers are secret.
        - name: config
          secret:
            secretName: stream-topk-config
            defaultMode: 0440
        - name: keys
          secret:
            secretName: stream-topk-keys
            defaultMode: 0440
            items:
              - {key: server.key_secret, path: server.key_secret}
              - {key: token, path: token}
              # One line for each producer's public key.
              - {key: producer.key, path: clients/producer.key}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
