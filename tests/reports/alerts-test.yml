rule_files: [../../collectors/daily/alerts.yml]
evaluation_interval: 1h
tests:
  - interval: 1h
    input_series:
      - { series: 'memaudit_last_good_scan_timestamp_seconds{host="stuck"}', values: 0x72 }
      - { series: 'memaudit_last_good_scan_timestamp_seconds{host="fine"}', values: 0+3600x72 }
      - { series: 'memaudit_unacknowledged_findings{host="leaky"}', values: 1x72 }
      - { series: 'memaudit_unacknowledged_findings{host="fine"}', values: 0x72 }
      - { series: 'memaudit_oldest_stamp_age_seconds{host="idle"}', values: 700000x72 }
      - { series: 'memaudit_oldest_stamp_age_seconds{host="fine"}', values: 3600x72 }
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS)
        eval_time: 60h
        exp_samples:
          - { labels: '{alertname="MemauditNoGoodScan", host="stuck"}', value: 1 }
          - { labels: '{alertname="MemauditNewFinding", host="leaky"}', value: 1 }
          - { labels: '{alertname="MemauditOldStamps", host="idle"}', value: 1 }
