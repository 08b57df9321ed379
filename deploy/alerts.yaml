# Prometheus alert rules. They expect the members to be scraped as the job "zabra".
groups:
  - name: zabra
    rules:
      - alert: ZabraMemberDown
        expr: up{job="zabra"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: ZabraNoLeader
        expr: sum by (job) (zabra_is_leader) == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "The ensemble has no leader, and serves nobody."

      - alert: ZabraMemberNotReady
        expr: zabra_ready == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is out of touch with the quorum. Its /readyz says why."

      - alert: ZabraMemberLagging
        expr: zabra_lag_entries > 10000
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} log entries behind."

      - alert: ZabraFrequentElections
        expr: increase(zabra_elections_total[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: "The leader keeps changing. Look for pauses, slow disks or a lossy network."

      - alert: ZabraDigestMismatch
        expr: zabra_digest_mismatches_total > 0
        labels: {severity: critical}
        annotations:
          summary: "The tree on {{ $labels.instance }} has differed from another member's. The wrong one heals; keep its .old files for a bug report."

      - alert: ZabraSlowDisk
        expr: histogram_quantile(0.99, rate(zabra_sync_seconds_bucket[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take over 100 ms."

      - alert: ZabraTreeNearlyFull
        expr: zabra_data_bytes / zabra_data_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The tree is at {{ $value | humanizePercentage }} of zabra.maxDataBytes."

      - alert: ZabraRefusingClients
        expr: rate(zabra_refusals_total{reason!="not_serving"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing clients: {{ $labels.reason }}."
