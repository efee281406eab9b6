# Headless: a producer must keep to one daemon, so each pod has its own name and none is balanced.
apiVersion: v1
kind: Service
metadata:
  name: stream-topk
  labels:
    app.kubernetes.io/name: stream-topk
spec:
  clusterIP: None
  # A daemon that is not ready can still say why, on /readyz and /metrics.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: stream-topk
  ports:
    - name: batches
      port: 5750
    - name: http
      port: 8750
