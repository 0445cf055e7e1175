# Prometheus alert rules. They expect the workers to be scraped as the job `fyke`.
groups:
  - name: fyke
    rules:
      - alert: FykeNoWorker
        expr: absent(fyke_ready{job="fyke"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker is ready, so nothing is scanned or learned.

      - alert: FykeInputLost
        expr: sum by (topic) (increase(fyke_gap_records_total[30m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Retention deleted records of {{ $labels.topic }} before they were read.

      - alert: FykeWorkerNotReady
        expr: fyke_ready == 0 or up{job="fyke"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz and its log say why."

      - alert: FykeFallingBehind
        expr: >-
          sum by (topic) (fyke_lag_records)
          > 60 * sum by (topic) (rate(fyke_records_total[5m])) + 1000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }} has over a minute of work waiting. Add workers."

      - alert: FykePartitionsFailing
        expr: sum by (topic) (increase(fyke_failures_total[15m])) > 10
        labels: { severity: warning }
        annotations:
          summary: Partitions of {{ $labels.topic }} keep being restored after errors.

      - alert: FykeCommitsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(fyke_commit_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Transactions take seconds to commit. Look at the brokers.

      - alert: FykeRejecting
        expr: sum(rate(fyke_rejected_total[5m])) > 0.01 * sum(rate(fyke_records_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of records are rejected. The rejected topic holds the reasons.

      - alert: FykeRulesStale
        expr: max(fyke_rules_stale) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The rules file changed but does not load, so the old rules are in use.

      - alert: FykePolicyBehind
        expr: max by (model) (fyke_policy_behind_seconds) > 120
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} is learning, but its policy is not being published."

      - alert: FykeModelDiverged
        expr: max by (model) (fyke_model_diverged) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} diverged. Agents keep its last good policy."
