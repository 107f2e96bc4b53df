# Alert rules for redrive. docs/monitoring.md explains the metrics.
# A rule keeps the labels stream and consumer, where a process has several and so gives them.
# Every process reports the whole DLQ, so the rules about it take the maximum of a job.
groups:
  - name: redrive
    rules:
      - alert: RedriveDlqWritesFailing
        expr: increase(redrive_dlq_write_failures_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Dead letters cannot be stored, and work stops as they pile up. The log says why.
      - alert: RedriveNotReady
        expr: redrive_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Not connected to NATS, or the consumer is gone. /readyz says which.
      # The state may change within one outage, which must not restart the clock.
      - alert: RedriveAppUnhealthy
        expr: max without (state) (redrive_app_state{state="healthy"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The app is down, busy or failing. `redrive status` gives the cause.
      # A standby is meant to wait, and so, for a while, is a paused consumer.
      - alert: RedriveBlocked
        expr: redrive_blocked{reason!~"standby|paused"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Work is not moving, although the app may be well. `redrive status` gives the remedy.
      - alert: RedrivePaused
        expr: redrive_blocked{reason="paused"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The consumer has been paused for an hour, and its retries and replays with it.
      - alert: RedriveLogLinesDropped
        expr: increase(redrive_log_lines_dropped_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: Nothing reads redrive's standard error in time, so its log has gaps.
      - alert: RedriveDeadLetters
        expr: sum without (reason) (increase(redrive_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: There are new dead letters. Start with `redrive dlq stats`.
      - alert: RedriveBacklogGrowing
        expr: redrive_consumer_pending > 1000 and deriv(redrive_consumer_pending[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The consumer is falling behind. `redrive doctor` says why.
      # These have left the consumer, so the rule above does not see them.
      - alert: RedriveRetriesGrowing
        expr: redrive_retries_waiting > 1000 and deriv(redrive_retries_waiting[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More and more messages wait for a retry. `redrive retry ls` shows their errors.
      # Only a watcher's series outlive the sidecars.
      - alert: RedriveRetriesUnattended
        expr: >
          max by (stream, consumer) (redrive_retries_waiting{consumer!=""}) > 0
          unless on (stream, consumer) redrive_info{role="run"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Messages wait for a retry, and no sidecar is running to send them.
      - alert: RedriveKeysStuck
        expr: redrive_stuck_keys > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The messages of some keys wait, while others go on. `redrive status` names them.
      - alert: RedriveDlqNearlyFull
        expr: max by (job) (redrive_dlq_bytes / (redrive_dlq_max_bytes > 0)) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The DLQ is at over 80% of its limit, and writes stop at 90%. Replay or delete entries, or raise its limit.
      - alert: RedriveDeadLettersNeglected
        expr: max by (job) (redrive_dlq_oldest_entry_age_seconds) > 3 * 86400
        labels: {severity: info}
        annotations:
          summary: A dead letter is over three days old. Replay or delete it.
