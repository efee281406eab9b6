# Who is told, and how often. The receivers are empty, so nobody is told until you fill them in.
# docs/prometheus.md has the steps.
route:
  receiver: chat
  # One incident of the daemon is one group, from its first page to its resolution. A worsening
  # changes the label `notification`, which Alertmanager sends on as news in that group.
  group_by: [alertname, instance, stream, incident]
  # The daemon has gathered an incident's alerts already.
  group_wait: 5s
  group_interval: 30s
  repeat_interval: 24h
  routes:
    - matchers: ['severity="page"']
      receiver: pager
      repeat_interval: 4h

inhibit_rules:
  # A daemon that is down is also stuck and degraded, which is no news.
  - source_matchers: ['alertname="StreamTopkDown"']
    target_matchers: ['alertname=~"StreamTopk.+"', 'severity="warn"']
    equal: [instance]

receivers:
  - name: pager
    # pagerduty_configs:
    #   - routing_key: YOUR_INTEGRATION_KEY
    #     description: '{{ (index .Alerts 0).Annotations.summary }}'
    # webhook_configs:
    #   - url: https://example.org/pager

  - name: chat
    # slack_configs:
    #   - api_url: https://hooks.slack.com/services/YOUR/WEBHOOK/PATH
    #     send_resolved: true
    #     title: '{{ .Status }}: {{ (index .Alerts 0).Annotations.summary }}'
    # webhook_configs:
    #   - url: https://example.org/chat
