rule_files: [../../deploy/monitoring/alerts.yml]

tests:
  - name: a busy, healthy worker
    interval: 1m
    input_series:
      - { series: 'up{job="fyke"}', values: 1x30 }
      - { series: 'fyke_ready{job="fyke"}', values: 1x30 }
      - { series: 'fyke_records_total{topic="logs"}', values: 0+60000x30 }
      - { series: 'fyke_lag_records{topic="logs"}', values: 5000x30 }
      - { series: 'fyke_gap_records_total{topic="logs"}', values: 0x30 }
      - { series: 'fyke_failures_total{topic="logs"}', values: 0x20 1x10 }
      - { series: 'fyke_rejected_total{reason="format"}', values: 0+5x30 }
      - { series: 'fyke_commit_seconds_bucket{le="0.1"}', values: 0+600x30 }
      - { series: 'fyke_commit_seconds_bucket{le="+Inf"}', values: 0+600x30 }
      - { series: fyke_rules_stale, values: 0x30 }
      - { series: 'fyke_policy_behind_seconds{model="m"}', values: 0.1x30 }
      - { series: 'fyke_model_diverged{model="m"}', values: 0x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 25m, exp_samples: [] }

  - name: everything at once
    interval: 1m
    input_series:
      - { series: 'fyke_ready{job="fyke"}', values: 0x30 }
      - { series: 'fyke_records_total{topic="logs"}', values: 0+60000x30 }
      - { series: 'fyke_lag_records{topic="logs"}', values: 0+50000x30 }
      - { series: 'fyke_gap_records_total{topic="logs"}', values: 0x20 3x10 }
      - { series: 'fyke_failures_total{topic="logs"}', values: 0+2x30 }
      - { series: 'fyke_rejected_total{reason="format"}', values: 0+5000x30 }
      - { series: 'fyke_commit_seconds_bucket{le="2.5"}', values: 0+5x30 }
      - { series: 'fyke_commit_seconds_bucket{le="5.0"}', values: 0+10x30 }
      - { series: 'fyke_commit_seconds_bucket{le="+Inf"}', values: 0+10x30 }
      - { series: fyke_rules_stale, values: 1x30 }
      - { series: 'fyke_policy_behind_seconds{model="m"}', values: 0+60x30 }
      - { series: 'fyke_model_diverged{model="m"}', values: 1x30 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 25m
        exp_samples: [{ labels: "{}", value: 10 }]
