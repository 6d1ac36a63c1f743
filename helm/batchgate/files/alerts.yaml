# Each alert has a section in docs/operations.md. The chart narrows job="batchgate" to its own release.
groups:
  - name: batchgate
    rules:
      - alert: BatchgateWorkerDown
        expr: up{job="batchgate"} == 0 or absent(up{job="batchgate"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A worker of {{ $labels.job }} does not answer, or there is none.

      # A worker writes its status every few seconds, even while it is idle or paused. One that cannot is stuck.
      # So is one that has ready items, a destination that it thinks well, and no calls.
      - alert: BatchgateStalled
        expr: |
          sum by (job, lane) (
            (batchgate_partitions{job="batchgate"} > 0)
            unless on (instance, lane)
            increase(batchgate_transactions_total{job="batchgate", result="committed"}[5m]) > 0
          )
          or sum by (job, lane) (batchgate_partitions{job="batchgate"}) == 0
          or max by (job, lane) (
            batchgate_oldest_ready_seconds{job="batchgate"} > 900
            unless on (instance, lane) increase(batchgate_calls_total{job="batchgate"}[15m]) > 0
            unless on (instance, lane) batchgate_calls_in_flight{job="batchgate"} > 0
            unless on (instance, lane) batchgate_breaker_open{job="batchgate"} > 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.lane }} lane of {{ $labels.job }} makes no progress, and not on purpose.

      # Backpressure pauses and resumes all the time. This wants a pause that has not let up.
      # One class's open breaker pauses no reading while other classes flow, so breakers count by themselves.
      - alert: BatchgatePausedTooLong
        expr: |
          max by (job, lane, reason) (
            avg_over_time(batchgate_paused{job="batchgate"}[5m])
            or label_replace(avg_over_time(batchgate_breaker_open{job="batchgate"}[5m]), "reason", "breaker", "", "")
          ) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.lane }} lane of {{ $labels.job }} stays paused for {{ $labels.reason }}.

      - alert: BatchgateDeadlinesMissed
        expr: sum by (job, lane) (increase(batchgate_deadlines_missed_total{job="batchgate"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.lane }} lane of {{ $labels.job }} keeps missing deadlines.

      # A new worker reports what its predecessor left in doubt before its first scrape, where increase() cannot see it.
      - alert: BatchgateUncertainItems
        expr: |
          sum by (job) (
            increase(batchgate_outcomes_total{job="batchgate", status="uncertain"}[1h]) > 0
            or (
              batchgate_outcomes_total{job="batchgate", status="uncertain"} > 0
              and on (instance) time() - process_start_time_seconds{job="batchgate"} < 3600
            )
          )
        labels: {severity: warning}
        annotations:
          summary: Items of {{ $labels.job }} may or may not have taken effect.

      - alert: BatchgateDeadLetters
        expr: |
          sum by (job) (rate(batchgate_outcomes_total{job="batchgate", status=~"failed|rejected|skipped"}[10m]))
          / sum by (job) (rate(batchgate_outcomes_total{job="batchgate"}[10m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of the items of {{ $labels.job }} end as dead letters.

      - alert: BatchgateStarvation
        expr: |
          max by (job, lane) (
            batchgate_oldest_ready_seconds{job="batchgate"} > 60 * 60
            and on (instance, lane)
            rate(batchgate_outcomes_total{job="batchgate", status="succeeded"}[10m]) > 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A ready item in the {{ $labels.lane }} lane of {{ $labels.job }} waits while others are served.

      - alert: BatchgateBacklogNearRetention
        expr: 2 * max by (job, lane) (batchgate_oldest_item_age_seconds{job="batchgate"}) > 168 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An unfinished item in the {{ $labels.lane }} lane of {{ $labels.job }} has used half of its retention.

      - alert: BatchgateRecordsLost
        expr: |
          sum by (job, lane) (
            increase(batchgate_gaps_total{job="batchgate", cause="retention"}[1h]) > 0
            or (
              batchgate_gaps_total{job="batchgate", cause="retention"} > 0
              and on (instance) time() - process_start_time_seconds{job="batchgate"} < 3600
            )
          )
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted records that the {{ $labels.lane }} lane of {{ $labels.job }} had not finished.

      - alert: BatchgateTransactionFailures
        expr: sum by (job, lane) (increase(batchgate_transactions_total{job="batchgate", result!="committed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Transactions of the {{ $labels.lane }} lane of {{ $labels.job }} keep failing.
