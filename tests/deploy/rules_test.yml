# promtool test rules tests/deploy/rules_test.yml
# Each series has one value a minute, and each rule is seen both quiet and firing.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: the daemon's incidents pass through at once, outlast its restart, and end when they do
    interval: 1m
    input_series:
      - {series: 'up{job="j", instance="d"}', values: 1 1 1 0 0 1 1 0}
      - series: stream_topk_incident{job="j", instance="d", severity="page", title="It fell", url="u"}
        values: _ _ 1 stale _ 1 stale
      - series: stream_topk_incident{job="j", instance="d", severity="warn", title="Mix", url="u"}
        values: _ 1 stale
    alert_rule_test:
      - {alertname: ModelFailing, eval_time: 1m}
      - alertname: ModelFailing
        eval_time: 2m
        exp_alerts: &failing
          - exp_labels: {job: j, instance: d, severity: page, title: It fell, url: u}
            exp_annotations: {summary: It fell, description: u}
      - {alertname: ModelFailing, eval_time: 4m, exp_alerts: *failing}
      - {alertname: ModelFailing, eval_time: 6m}
      - {alertname: ModelFailing, eval_time: 7m}
      - alertname: ModelChanging
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: j, instance: d, severity: warn, title: Mix, url: u}
            exp_annotations: {summary: Mix, description: u}
      - {alertname: ModelChanging, eval_time: 3m}

  - name: discarded and unmatched halves warn, also with no labelled case, and a few repeats do not
    interval: 1m
    input_series:
      - {series: 'stream_topk_labelled_cases_total{stream="busy", by="all"}', values: 0+1000x30}
      - {series: 'stream_topk_waiting_labels{stream="busy"}', values: 50+1x30}
      - {series: 'stream_topk_repeated_predictions_total{stream="busy"}', values: 0+5x30}
      - {series: 'stream_topk_lost_cases_total{stream="busy"}', values: 0x30}
      - {series: 'stream_topk_waiting_labels{stream="s"}', values: 0 0 0+20x28}
      - {series: 'stream_topk_repeated_predictions_total{stream="s"}', values: 0 0 3000x28}
      - {series: 'stream_topk_lost_cases_total{stream="s"}', values: 0x30}
      - {series: 'stream_topk_expired_labels_total{stream="s"}', values: 0 0 0+9x28}
      - {series: 'stream_topk_conflicting_labels_total{stream="s"}', values: 0x30}
      - {series: 'stream_topk_unmatched_corrections_total{stream="s"}', values: 0x30}
      - {series: 'stream_topk_lost_labels_total{stream="s"}', values: 0x30}
    alert_rule_test:
      - {alertname: PredictionsDiscarded, eval_time: 1m}
      - alertname: PredictionsDiscarded
        eval_time: 3m
        exp_alerts:
          - exp_labels: {stream: s, severity: warn}
            exp_annotations:
              summary: "s: predictions are discarded; do two models share ids in one stream?"
      - {alertname: PredictionsDiscarded, eval_time: 20m}
      - {alertname: LabelsDiscarded, eval_time: 1m}
      - alertname: LabelsDiscarded
        eval_time: 4m
        exp_alerts:
          - exp_labels: {stream: s, severity: warn}
            exp_annotations: {summary: "s: labels are discarded, as unmatched or conflicting"}
      - {alertname: LabelsUnmatched, eval_time: 9m}
      - alertname: LabelsUnmatched
        eval_time: 20m
        exp_alerts:
          - exp_labels: {stream: s, severity: warn}
            exp_annotations: {summary: "s: labels find no prediction; check their ids and stream"}

  - name: a restart does not page, and an outage does
    interval: 1m
    input_series:
      - {series: 'up{job="stream-topk", instance="d"}', values: 1 0 1 0x9}
      - {series: 'stream_topk_daemon_ready{instance="d"}', values: 1 0 1 0x9}
      - {series: 'stream_topk_shard_up{instance="d", shard="one"}', values: 1 0 1 0x9}
      - {series: 'stream_topk_shard_up{instance="d", shard="two"}', values: 1x12}
    alert_rule_test:
      - {alertname: StreamTopkDown, eval_time: 1m}
      - {alertname: StreamTopkNotAccepting, eval_time: 7m}
      - {alertname: StreamTopkShardDown, eval_time: 7m}
      - alertname: StreamTopkDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: stream-topk, instance: d, severity: page}
            exp_annotations: &down
              summary: A daemon cannot be scraped, so its models are not being watched
      - alertname: StreamTopkNotAccepting
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: d, severity: page}
            exp_annotations: {summary: d accepts no batches; /readyz says why}
      - alertname: StreamTopkShardDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: d, shard: one, severity: page}
            exp_annotations:
              summary: one is not current, so its cases are missing from the totals

  - name: a daemon that discovery has lost is down too
    interval: 1m
    input_series:
      - {series: 'up{job="another"}', values: 1x5}
    alert_rule_test:
      - alertname: StreamTopkDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: stream-topk, severity: page}
            exp_annotations: *down

  - name: lasting faults warn
    interval: 1m
    input_series:
      - {series: 'stream_topk_daemon_warnings{instance="a"}', values: 1x20}
      - {series: 'stream_topk_daemon_monitor_age_seconds{instance="b"}', values: 70+60x20}
      - {series: 'stream_topk_daemon_monitor_age_seconds{instance="c"}', values: 0.01x20}
      - {series: 'stream_topk_daemon_undelivered_notifications{instance="a"}', values: 1x20}
      - {series: 'stream_topk_daemon_undelivered_notifications{instance="b"}', values: 1x5 0 1x14}
    alert_rule_test:
      - {alertname: StreamTopkDegraded, eval_time: 9m}
      - alertname: StreamTopkDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: warn}
            exp_annotations: {summary: a has a fault or is far behind; see /api/v1/health}
          - exp_labels: {instance: b, severity: warn}
            exp_annotations: {summary: b has a fault or is far behind; see /api/v1/health}
      - alertname: StreamTopkNotificationsStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warn}
            exp_annotations: {summary: a cannot deliver its notifications}

  - name: losses and limits warn for a while, and a counter's reset is no loss
    interval: 1m
    input_series:
      - {series: 'stream_topk_daemon_refused_batches_total{instance="a"}', values: 0 0 1x30}
      - {series: 'stream_topk_daemon_dropped_cases_total{instance="b"}', values: 0 0 500x30}
      - {series: 'stream_topk_daemon_dropped_cases_total{instance="c"}', values: 9 9 0x30}
      - {series: 'stream_topk_folded_cases_total{instance="a", stream="s"}', values: 0 0 7x30}
      - {series: 'stream_topk_daemon_refused_streams_total{instance="b"}', values: 0 0 1x30}
    alert_rule_test:
      - {alertname: StreamTopkLosingCases, eval_time: 1m}
      - alertname: StreamTopkLosingCases
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: warn}
            exp_annotations: {summary: "a refuses batches, or its producers drop them"}
          - exp_labels: {instance: b, severity: warn}
            exp_annotations: {summary: "b refuses batches, or its producers drop them"}
      - {alertname: StreamTopkLosingCases, eval_time: 20m}
      - alertname: StreamTopkLimitReached
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, stream: s, severity: warn}
            exp_annotations:
              summary: a is at max_strata, max_waiting, max_streams or max_producers
          - exp_labels: {instance: b, severity: warn}
            exp_annotations:
              summary: b is at max_strata, max_waiting, max_streams or max_producers
      - {alertname: StreamTopkLimitReached, eval_time: 20m}
