# No rule puts a threshold on accuracy or on its interval. An interval describes one look, and one
# that is checked every 15 seconds pages falsely. The daemon's detectors decide; these pass it on.
groups:
  - name: stream-topk-models
    rules:
      # The second half keeps an incident open while its daemon cannot be scraped, so that a restart
      # does not pass for a recovery.
      - alert: ModelFailing
        expr: >-
          stream_topk_incident{severity="page"}
          or max without (alertname, alertstate) (ALERTS{alertname="ModelFailing"})
          and on (job, instance) up == 0
        annotations:
          summary: "{{ $labels.title }}"
          description: "{{ $labels.url }}"

      - alert: ModelChanging
        expr: >-
          stream_topk_incident{severity="warn"}
          or max without (alertname, alertstate) (ALERTS{alertname="ModelChanging"})
          and on (job, instance) up == 0
        annotations:
          summary: "{{ $labels.title }}"
          description: "{{ $labels.url }}"

  # A few repeats are normal, so these warn from 1% of the labelled cases.
  - name: stream-topk-labels
    rules:
      # Zero where a shard's counts are dropped from the scrape.
      - record: stream:stream_topk_labelled_cases:increase15m
        expr: >-
          sum by (job, instance, stream) (increase(stream_topk_labelled_cases_total{by="all"}[15m]))
          or sum by (job, instance, stream) (0 * stream_topk_waiting_labels)

      - alert: PredictionsDiscarded
        expr: >-
          increase(stream_topk_repeated_predictions_total[15m])
          + increase(stream_topk_lost_cases_total[15m])
          > on (job, instance, stream) 0.01 * stream:stream_topk_labelled_cases:increase15m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.stream }}: predictions are discarded; do two models share ids in one stream?"

      - alert: LabelsDiscarded
        expr: >-
          increase(stream_topk_expired_labels_total[15m])
          + increase(stream_topk_conflicting_labels_total[15m])
          + increase(stream_topk_unmatched_corrections_total[15m])
          + increase(stream_topk_lost_labels_total[15m])
          > on (job, instance, stream) 0.01 * stream:stream_topk_labelled_cases:increase15m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.stream }}: labels are discarded, as unmatched or conflicting"

      - alert: LabelsUnmatched
        expr: >-
          delta(stream_topk_waiting_labels[15m])
          > on (job, instance, stream) 10 + 0.01 * stream:stream_topk_labelled_cases:increase15m
        for: 10m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.stream }}: labels find no prediction; check their ids and stream"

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
          summary: "{{ $labels.shard }} is not current, so its cases are missing from the totals"

      - alert: StreamTopkDegraded
        expr: stream_topk_daemon_warnings > 0 or stream_topk_daemon_monitor_age_seconds > 60
        for: 10m
        labels:
          severity: warn
        annotations:
          summary: "{{ $labels.instance }} has a fault or is far behind; see /api/v1/health"

      - alert: StreamTopkNotificationsStuck
        expr: >-
          stream_topk_daemon_undelivered_notifications > 0
          or increase(stream_topk_daemon_dropped_notifications_total[1h]) > 0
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
