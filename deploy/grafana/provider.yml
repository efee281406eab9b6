apiVersion: 1
providers:
  - name: stream-topk
    type: file
    options:
      path: /etc/grafana/boards
