# Example Prometheus alerts for the metrics that `memaudit daily` writes.
groups:
  - name: memaudit
    rules:
      - alert: MemauditNoGoodScan
        expr: time() - memaudit_last_good_scan_timestamp_seconds > 2 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has had no complete memory scan for two days"
      - alert: MemauditNewFinding
        expr: memaudit_unacknowledged_findings > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} holds a secret or matches a rule: see `memaudit acknowledge`"
      - alert: MemauditOldStamps
        expr: memaudit_oldest_stamp_age_seconds > 7 * 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has kept data in memory for over a week"
