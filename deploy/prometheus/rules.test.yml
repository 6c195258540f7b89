# promtool test rules deploy/prometheus/rules.test.yml
# Times avoid the boundaries of ranges, which Prometheus 2 and 3 treat differently.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a verdict carries its numbers, once for two workers, and resolves at once
    interval: 1m
    input_series:
      - series: confusion_alert_firing{instance="a", model="card fraud", kind="model_degraded"}
        values: 0 0 1x5 0x5
      - series: confusion_alert_firing{instance="b", model="card fraud", kind="model_degraded"}
        values: 0 0 1 1 1 stale
      - series: confusion_alert_info{instance="a", model="card fraud", kind="model_degraded", version="v7", summary="Recall fell from 70% to 50%.", explanation="Roll back."}
        values: _ _ 1x5 stale
      - series: confusion_alert_info{instance="b", model="card fraud", kind="model_degraded", version="v7", summary="Recall fell from 70% to 50%.", explanation="Roll back."}
        values: _ _ 1 1 1 stale
    alert_rule_test:
      - { eval_time: 1m, alertname: ModelDegraded }
      - eval_time: 3m
        alertname: ModelDegraded
        exp_alerts:
          - exp_labels: { model: card fraud, kind: model_degraded, severity: critical }
            exp_annotations:
              summary: "card fraud: [v7] Recall fell from 70% to 50%."
              description: Roll back.
              alert_url: http://localhost:9464/alert?model=card+fraud&kind=model_degraded
              dashboard_url: http://localhost:3000/d/confusion-on-call?var-model=card+fraud
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=1
      - { eval_time: 8m, alertname: ModelDegraded }

  - name: a verdict outlasts a restart of the monitor, but not for ever
    interval: 1m
    input_series:
      - series: confusion_alert_firing{model="m", kind="class_mix_shift"}
        values: 1 1 stale
    alert_rule_test:
      - eval_time: 30m
        alertname: ClassMixShift
        exp_alerts:
          - exp_labels: { model: m, kind: class_mix_shift, severity: warning }
            exp_annotations:
              summary: "m: class_mix_shift was firing when the monitor last gave a verdict."
              description: ""
              alert_url: http://localhost:9464/alert?model=m&kind=class_mix_shift
              dashboard_url: http://localhost:3000/d/confusion-on-call?var-model=m
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=2
      - { eval_time: 70m, alertname: ClassMixShift }

  - name: a restart does not restore a former leader's verdict
    interval: 1m
    input_series:
      - series: confusion_alert_firing{instance="a", model="m", kind="model_degraded"}
        values: 1 1 stale
      - series: confusion_alert_firing{instance="b", model="m", kind="model_degraded"}
        values: _ _ 1 0 0 stale
    alert_rule_test:
      - { eval_time: 10m, alertname: ModelDegraded }

  - name: each of the other kinds has its own rule and severity
    interval: 1m
    input_series:
      - { series: 'confusion_alert_firing{model="a", kind="label_gap"}', values: 1x2 }
      - { series: 'confusion_alert_firing{model="b", kind="shift_unconfirmed"}', values: 1x2 }
      - { series: 'confusion_alert_firing{model="c", kind="volume_shift"}', values: 1x2 }
    promql_expr_test:
      - expr: max by (alertname, model, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - { labels: '{alertname="LabelGap", model="a", severity="warning"}', value: 1 }
          - { labels: '{alertname="ShiftUnconfirmed", model="b", severity="info"}', value: 1 }
          - { labels: '{alertname="VolumeShift", model="c", severity="info"}', value: 1 }

  - name: a monitor is down after five minutes, not during a restart
    interval: 1m
    input_series:
      - { series: 'up{job="confusion-monitor", instance="a"}', values: 1 0 0 1 0x10 }
    alert_rule_test:
      - { eval_time: 7m, alertname: MonitorDown }
      - eval_time: 11m
        alertname: MonitorDown
        exp_alerts:
          - exp_labels: { job: confusion-monitor, instance: a, severity: critical }
            exp_annotations:
              summary: The monitor a has not answered for 5 minutes.
              description: No model is being evaluated. The records wait in Kafka.
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=6

  - name: a monitor that waits or hangs is stalled
    interval: 1m
    input_series:
      - { series: 'confusion_worker_ready{instance="waits"}', values: 0x30 }
      - { series: 'confusion_worker_ready{instance="hangs"}', values: 1x30 }
      - { series: 'confusion_worker_ready{instance="healthy"}', values: 1x30 }
      - { series: 'confusion_worker_heartbeat_timestamp_seconds{instance="hangs"}', values: 0x30 }
      - { series: 'confusion_worker_heartbeat_timestamp_seconds{instance="healthy"}', values: 0+60x30 }
    promql_expr_test:
      - expr: max by (instance) (ALERTS{alertname="MonitorStalled", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{instance="hangs"}', value: 1 }
          - { labels: '{instance="waits"}', value: 1 }

  - name: the same lag is minutes for a slow worker and seconds for a fast one
    interval: 1m
    input_series:
      - { series: 'confusion_worker_lag_records{instance="slow"}', values: 50000x30 }
      - { series: 'confusion_worker_lag_records{instance="fast"}', values: 50000x30 }
      - { series: 'confusion_worker_records_read_total{instance="slow"}', values: 0+600x30 }
      - { series: 'confusion_worker_records_read_total{instance="fast"}', values: 0+600000x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: MonitorLagging
        exp_alerts:
          - exp_labels: { instance: slow, severity: warning }
            exp_annotations:
              summary: The monitor slow is 50k records behind.
              description: Verdicts come late by as much. No record is lost while Kafka retains it.
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=8

  - name: each fault of the inputs fires for its own model only
    interval: 1m
    input_series:
      - { series: 'confusion_predictions_read_total{model="healthy"}', values: 0+1000x130 }
      - { series: 'confusion_labels_read_total{model="healthy"}', values: 0+100x130 }
      - { series: 'confusion_rejects_total{model="healthy"}', values: 0+2x130 }
      - { series: 'confusion_waiting_labels{model="healthy"}', values: 0+1x130 }
      - { series: 'confusion_unmatched_labels{model="healthy"}', values: 0x130 }
      - { series: 'confusion_lost_records_total{model="healthy"}', values: 7x130 }
      - { series: 'confusion_predictions_read_total{model="silent"}', values: 500x130 }
      - { series: 'confusion_predictions_read_total{model="garbled"}', values: 0+70x130 }
      - { series: 'confusion_labels_read_total{model="garbled"}', values: 0+10x130 }
      - { series: 'confusion_rejects_total{model="garbled"}', values: 0+20x130 }
      - { series: 'confusion_labels_read_total{model="other ids"}', values: 0+100x130 }
      - { series: 'confusion_waiting_labels{model="other ids"}', values: 0+50x130 }
      - { series: 'confusion_unmatched_labels{model="other ids"}', values: 0x130 }
      - { series: 'confusion_last_loss_timestamp_seconds{model="late"}', values: _x100 6000x30 }
      - { series: 'confusion_webhook_failing{webhook="SLACK"}', values: 1x130 }
      - { series: 'confusion_webhook_failing{webhook="PAGER"}', values: 0x130 }
      - { series: 'up{job="confusion-monitor"}', values: 1x130 }
    promql_expr_test:
      - expr: max by (alertname, model, webhook) (ALERTS{alertstate="firing"})
        eval_time: 125m
        exp_samples:
          - { labels: '{alertname="NoPredictions", model="silent"}', value: 1 }
          - { labels: '{alertname="ManyRejects", model="garbled"}', value: 1 }
          - { labels: '{alertname="ManyUnmatchedLabels", model="other ids"}', value: 1 }
          - { labels: '{alertname="RecordsLost", model="late"}', value: 1 }
          - { labels: '{alertname="WebhookFailing", webhook="SLACK"}', value: 1 }
    alert_rule_test:
      - eval_time: 125m
        alertname: ManyRejects
        exp_alerts:
          - exp_labels: { model: garbled, severity: warning }
            exp_annotations:
              summary: "garbled: 20% of the records in the last 15 minutes could not be read."
              description: They are kept with their reasons, and are missing from the counts.
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=10
      - eval_time: 125m
        alertname: ManyUnmatchedLabels
        exp_alerts:
          - exp_labels: { model: other ids, severity: warning }
            exp_annotations:
              summary: "other ids: 50% of the labels in the last hour found no prediction."
              description: The ids on the two sides may differ, or predictions are not being logged.
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=11

  - name: a loss fires after an outage of three hours, and an old loss does not
    interval: 1m
    input_series:
      - { series: 'confusion_lost_records_total{model="m"}', values: 0x10 stale _x180 900x30 }
      - { series: 'confusion_last_loss_timestamp_seconds{model="m"}', values: _x192 11500x30 }
      - { series: 'confusion_lost_records_total{model="old"}', values: _x192 7x30 }
      - { series: 'confusion_last_loss_timestamp_seconds{model="old"}', values: _x192 -90000x30 }
    alert_rule_test:
      - { eval_time: 100m, alertname: RecordsLost }
      - eval_time: 200m
        alertname: RecordsLost
        exp_alerts:
          - exp_labels: { model: m, severity: warning }
            exp_annotations:
              summary: "m: Kafka deleted records before they were read (about 900 to date)."
              description: The counts for that time are incomplete. Backfill the records from files.
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=12

  - name: each internal failure fires for its own model, worker or webhook only
    interval: 1m
    input_series:
      - { series: 'confusion_evaluation_failing{model="a"}', values: 1x70 }
      - { series: 'confusion_evaluation_failing{model="b"}', values: 0x8 1 0x61 }
      - { series: 'confusion_rendering_failing{model="a"}', values: 0x70 }
      - { series: 'confusion_rendering_failing{model="b"}', values: 1x70 }
      - { series: 'confusion_worker_lease_renewal_failing{instance="x"}', values: 1x70 }
      - { series: 'confusion_worker_lease_renewal_failing{instance="y"}', values: 0x70 }
      - { series: 'confusion_webhook_last_rejection_timestamp_seconds{webhook="SLACK"}', values: 0x70 }
      - { series: 'up{job="confusion-monitor"}', values: 1x70 }
    alert_rule_test:
      - { eval_time: 65m, alertname: WebhookMessageRejected }
    promql_expr_test:
      - expr: max by (alertname, model, instance, webhook) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - { labels: '{alertname="EvaluationFailing", model="a"}', value: 1 }
          - { labels: '{alertname="MetricRenderingFailing", model="b"}', value: 1 }
          - { labels: '{alertname="LeaseRenewalFailing", instance="x"}', value: 1 }
          - { labels: '{alertname="WebhookMessageRejected", webhook="SLACK"}', value: 1 }

  - name: reused ids fire, and redeliveries and a few conflicts do not
    interval: 1m
    input_series:
      - { series: 'confusion_predictions_read_total{model="reused"}', values: 0+100x90 }
      - { series: 'confusion_conflicts_total{model="reused"}', values: 0+5x90 }
      - { series: 'confusion_predictions_read_total{model="redelivered"}', values: 0+100x90 }
      - { series: 'confusion_duplicates_total{model="redelivered"}', values: 0+50x90 }
      - { series: 'confusion_conflicts_total{model="redelivered"}', values: 0x90 }
      - { series: 'confusion_predictions_read_total{model="rare"}', values: 0+10000x90 }
      - { series: 'confusion_conflicts_total{model="rare"}', values: 0+1x90 }
    alert_rule_test:
      - eval_time: 80m
        alertname: IdsReused
        exp_alerts:
          - exp_labels: { model: reused, severity: warning }
            exp_annotations:
              summary: "reused: 5% of the predictions in the last hour reuse an id."
              description: They differ from the first prediction with that id within the retention, and are not counted.
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=18

  - name: predictions that are shipped in batches are missing only once they are overdue
    interval: 1m
    input_series:
      - { series: 'confusion_predictions_read_total{model="not due"}', values: 500x130 }
      - { series: 'confusion_evaluation_delay_seconds{model="not due"}', values: 0+60x130 }
      - { series: 'confusion_predictions_read_total{model="overdue"}', values: 500x130 }
      - { series: 'confusion_evaluation_delay_seconds{model="overdue"}', values: 0+60x30 1800x100 }
    promql_expr_test:
      - expr: max by (model) (ALERTS{alertname="NoPredictions", alertstate="firing"})
        eval_time: 125m
        exp_samples:
          - { labels: '{model="overdue"}', value: 1 }

  - name: a projection warns after an hour over its own limit, and outlasts a restart
    interval: 1m
    input_series:
      - series: confusion_limit_projected_ratio{model="m", limit="network"}
        values: 0.008x9 0.012x30 stale _x3 0.012x40 0.008x20
      - series: confusion_limit_max_ratio{model="m", limit="network"}
        values: 0.009x110
      - series: confusion_limit_projected_ratio{model="m", limit="internal"}
        values: 0.012x110
      - series: confusion_limit_max_ratio{model="m", limit="internal"}
        values: 0.02x110
    alert_rule_test:
      - { eval_time: 60m, alertname: LimitProjectedOver }
      - eval_time: 75m
        alertname: LimitProjectedOver
        exp_alerts:
          - exp_labels: { model: m, limit: network, severity: warning }
            exp_annotations:
              summary: "m: the month is projected at 1.2%, over the limit network."
              description: The projection includes the labels that are still to come.
              runbook_url: http://localhost:3000/d/confusion-runbook?viewPanel=19
      - { eval_time: 100m, alertname: LimitProjectedOver }
