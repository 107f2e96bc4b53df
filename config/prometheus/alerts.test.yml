# promtool test rules config/prometheus/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: failed writes fire when they last, and one hiccup does not
    interval: 1m
    input_series:
      - {series: 'redrive_dlq_write_failures_total{instance="a"}', values: 0+60x20}
      - {series: 'redrive_dlq_write_failures_total{instance="b"}', values: 0 3x19}
    alert_rule_test:
      - {alertname: RedriveDlqWritesFailing, eval_time: 4m}
      - alertname: RedriveDlqWritesFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: Dead letters cannot be stored, and work stops as they pile up. The log says why.
  - name: a reconnect is not an alert
    interval: 1m
    input_series:
      - {series: 'redrive_ready{instance="a"}', values: 0x20}
      - {series: 'redrive_ready{instance="b"}', values: 0 0 1x18}
    alert_rule_test:
      - {alertname: RedriveNotReady, eval_time: 4m}
      - alertname: RedriveNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: Not connected to NATS, or the consumer is gone. /readyz says which.
  - name: an outage counts as one while its state changes
    interval: 1m
    input_series:
      - {series: 'redrive_app_state{instance="a", state="healthy"}', values: 0x20}
      - {series: 'redrive_app_state{instance="a", state="down"}', values: 1x3 0x16}
      - {series: 'redrive_app_state{instance="a", state="busy"}', values: 0x3 1x16}
      - {series: 'redrive_app_state{instance="b", state="healthy"}', values: 1x20}
    alert_rule_test:
      - {alertname: RedriveAppUnhealthy, eval_time: 4m}
      - alertname: RedriveAppUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: The app is down, busy or failing. `redrive status` gives the cause.
  - name: new dead letters fire once for all reasons, and old ones do not
    interval: 1m
    input_series:
      - {series: 'redrive_dead_letters_total{instance="a", reason="failed"}', values: 0x5 1x14}
      - {series: 'redrive_dead_letters_total{instance="a", reason="rejected"}', values: 0x5 2x14}
      - {series: 'redrive_dead_letters_total{instance="b", reason="failed"}', values: 9x20}
    alert_rule_test:
      - {alertname: RedriveDeadLetters, eval_time: 4m}
      - alertname: RedriveDeadLetters
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: There are new dead letters. Start with `redrive dlq stats`.
  - name: a backlog that is small or shrinking is fine
    interval: 1m
    input_series:
      - {series: 'redrive_consumer_pending{instance="a"}', values: 2000+100x20}
      - {series: 'redrive_consumer_pending{instance="b"}', values: 9000-100x20}
      - {series: 'redrive_consumer_pending{instance="c"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: RedriveBacklogGrowing, eval_time: 10m}
      - alertname: RedriveBacklogGrowing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The consumer is falling behind. `redrive doctor` says why.
  - name: retries that are few or falling are fine
    interval: 1m
    input_series:
      - {series: 'redrive_retries_waiting{instance="a"}', values: 2000+100x20}
      - {series: 'redrive_retries_waiting{instance="b"}', values: 9000-100x20}
      - {series: 'redrive_retries_waiting{instance="c"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: RedriveRetriesGrowing, eval_time: 10m}
      - alertname: RedriveRetriesGrowing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: More and more messages wait for a retry. `redrive retry ls` shows their errors.
  - name: retries with no sidecar fire once, however many watchers see them
    interval: 1m
    input_series:
      - {series: 'redrive_retries_waiting{instance="w1", stream="S", consumer="alone"}', values: 5x20}
      - {series: 'redrive_retries_waiting{instance="w2", stream="S", consumer="alone"}', values: 5x20}
      - {series: 'redrive_info{instance="w1", role="watch", stream="S", consumer="alone"}', values: 1x20}
      - {series: 'redrive_retries_waiting{instance="w2", stream="S", consumer="idle"}', values: 0x20}
      - {series: 'redrive_retries_waiting{instance="w2", stream="S", consumer="served"}', values: 5x20}
      - {series: 'redrive_retries_waiting{instance="a"}', values: 5x20}
      - {series: 'redrive_info{instance="a", role="run", stream="S", consumer="served"}', values: 1x20}
    alert_rule_test:
      - {alertname: RedriveRetriesUnattended, eval_time: 10m}
      - alertname: RedriveRetriesUnattended
        eval_time: 18m
        exp_alerts:
          - exp_labels: {stream: S, consumer: alone, severity: warning}
            exp_annotations:
              summary: Messages wait for a retry, and no sidecar is running to send them.
  - name: a filling DLQ fires once for a job, and an unlimited one never
    interval: 1m
    input_series:
      - {series: 'redrive_dlq_bytes{job="shop", instance="a"}', values: 50x5 90x14}
      - {series: 'redrive_dlq_max_bytes{job="shop", instance="a"}', values: 100x20}
      - {series: 'redrive_dlq_bytes{job="shop", instance="b"}', values: 50x5 90x14}
      - {series: 'redrive_dlq_max_bytes{job="shop", instance="b"}', values: 100x20}
      - {series: 'redrive_dlq_bytes{job="other", instance="c"}', values: 90x20}
      - {series: 'redrive_dlq_max_bytes{job="other", instance="c"}', values: 0x20}
    alert_rule_test:
      - {alertname: RedriveDlqNearlyFull, eval_time: 7m}
      - alertname: RedriveDlqNearlyFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations:
              summary: The DLQ is at over 80% of its limit, and writes stop at 90%. Replay or delete entries, or raise its limit.
  - name: an entry is neglected after three days
    interval: 1m
    input_series:
      - {series: 'redrive_dlq_oldest_entry_age_seconds{job="shop", instance="a"}', values: 258900+60x20}
    alert_rule_test:
      - {alertname: RedriveDeadLettersNeglected, eval_time: 4m}
      - alertname: RedriveDeadLettersNeglected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: shop, severity: info}
            exp_annotations:
              summary: A dead letter is over three days old. Replay or delete it.
  - name: one blocked consumer of several fires alone, and a standby never
    interval: 1m
    input_series:
      - {series: 'redrive_blocked{instance="a", stream="S", consumer="x", reason="dlq-full"}', values: 1x70}
      - {series: 'redrive_blocked{instance="a", stream="S", consumer="y", reason="dlq-full"}', values: 0x70}
      - {series: 'redrive_blocked{instance="a", stream="S", consumer="y", reason="standby"}', values: 1x70}
      - {series: 'redrive_blocked{instance="b", reason="paused"}', values: 1x70}
    alert_rule_test:
      - {alertname: RedriveBlocked, eval_time: 4m}
      - alertname: RedriveBlocked
        eval_time: 65m
        exp_alerts:
          - exp_labels: {instance: a, stream: S, consumer: x, reason: dlq-full, severity: critical}
            exp_annotations:
              summary: Work is not moving, although the app may be well. `redrive status` gives the remedy.
      - {alertname: RedrivePaused, eval_time: 55m}
      - alertname: RedrivePaused
        eval_time: 65m
        exp_alerts:
          - exp_labels: {instance: b, reason: paused, severity: warning}
            exp_annotations:
              summary: The consumer has been paused for an hour, and its retries and replays with it.
  - name: the first death and the first dropped line fire, each where it happened
    interval: 1m
    input_series:
      - {series: 'redrive_dead_letters_total{instance="a", stream="S", consumer="x", reason="failed"}', values: _x4 0 1x14}
      - {series: 'redrive_dead_letters_total{instance="a", stream="S", consumer="y", reason="failed"}', values: 0x19}
      - {series: 'redrive_log_lines_dropped_total{instance="a"}', values: 0x5 9x14}
    alert_rule_test:
      - alertname: RedriveDeadLetters
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, stream: S, consumer: x, severity: warning}
            exp_annotations:
              summary: There are new dead letters. Start with `redrive dlq stats`.
      - alertname: RedriveLogLinesDropped
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: info}
            exp_annotations:
              summary: Nothing reads redrive's standard error in time, so its log has gaps.
  - name: keys that stay stuck fire, and a passing one does not
    interval: 1m
    input_series:
      - {series: 'redrive_stuck_keys{instance="a"}', values: 2x40}
      - {series: 'redrive_stuck_keys{instance="b"}', values: 1x10 0x30}
    alert_rule_test:
      - {alertname: RedriveKeysStuck, eval_time: 20m}
      - alertname: RedriveKeysStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The messages of some keys wait, while others go on. `redrive status` names them.
