# No rule puts a threshold on accuracy or on its interval. An interval describes one look, and one
# that is checked every 15 seconds pages falsely. The daemon's detectors decide; these pass it on.
groups:
  - name: stream-topk-models
    rules:
      - alert: ModelFailing
        expr: stream_topk_alerts_firing{severity="page"} > 0
        annotations:
          summary: "{{ $labels.stream }}: {{ $value }} {{ $labels.kind }} alerts are firing"
          description: The dashboard on {{ $labels.instance }} says where and since when.

      - alert: ModelChanging
        expr: stream_topk_alerts_firing{severity="warn"} > 0
        annotations:
          summary: "{{ $labels.stream }}: {{ $value }} {{ $labels.kind }} warnings are firing"
          description: The dashboard on {{ $labels.instance }} says where and since when.

  - name: stream-topk-daemons
    rules:
      - alert: StreamTopkDown
        expr: up{job="stream-topk"} == 0 or absent(up{job="stream-topk"})
        for: 2m
        labels:
          severity: page
        annotations:
          summary: A daemon cannot be scraped, so its models are not being watched

      - alert: StreamTopkNotAccepting
        expr: stream_topk_daemon_ready == 0
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.instance }} accepts no batches; /readyz says why"

      - alert: StreamTopkShardDown
        expr: stream_topk_shard_up == 0
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.shard }} is not current, so the totals are not being judged"

      - alert: StreamTopkDegraded
        expr: stream_topk_daemon_warnings > 0 or stream_topk_daemon_monitor_age_seconds > 60
        for: 10m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }} has a fault or is far behind; see /api/v1/health"

      - alert: StreamTopkNotificationsStuck
        expr: stream_topk_daemon_undelivered_notifications > 0
        for: 15m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }} cannot deliver its notifications"

      - alert: StreamTopkLosingCases
        expr: >-
          increase(stream_topk_daemon_refused_batches_total[15m]) > 0
          or increase(stream_topk_daemon_dropped_cases_total[15m]) > 0
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }} refuses batches, or its producers drop them"

      - alert: StreamTopkLimitReached
        expr: >-
          increase(stream_topk_folded_cases_total[15m]) > 0
          or increase(stream_topk_evicted_total[15m]) > 0
          or increase(stream_topk_daemon_refused_streams_total[15m]) > 0
          or increase(stream_topk_daemon_refused_producers_total[15m]) > 0
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }} is at max_strata, max_waiting, max_streams or max_producers"
