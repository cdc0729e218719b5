# Prometheus alerting rules. Name this file under `rule_files`. docs/deployment.md has the metrics.
groups:
- name: sharing-server
  rules:
  - alert: SharingRequestsFailing
    expr: |
      sum(rate(sharing_requests_total{outcome="failed"}[5m]))
        / sum(rate(sharing_requests_total[5m])) > 0.01
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: Over one in a hundred requests fails. The server's log has each cause.
  - alert: SharingDatabaseDown
    expr: sharing_database_up == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.instance }} cannot read its database, and will soon refuse requests."
  - alert: SharingEditNotInForce
    expr: sharing_config_broken_files > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "An edit of the config or of a recipient's file is not in force on {{ $labels.instance }}."
  - alert: SharingPolicyRefused
    # A table's first refusal starts its series, which `increase` alone would not notice.
    expr: |
      sum by (table) (
        increase(sharing_policy_refusals_total[15m]) > 0
          or (sharing_policy_refusals_total unless sharing_policy_refusals_total offset 15m)
      )
    labels: {severity: warning}
    annotations:
      summary: "The policy of {{ $labels.table }} cannot be applied, so recipients are refused."
  - alert: SharingJobFailing
    expr: max by (kind, table) (sharing_jobs{state="failing",kind!~"webhook|destination"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The {{ $labels.kind }} job of {{ $labels.table }} fails. The Jobs page has the cause."
  - alert: SharingJobBehind
    expr: max by (kind, table) (sharing_job_lag_seconds) > 900
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The {{ $labels.kind }} job{{ with $labels.table }} of {{ . }}{{ end }} is over 15 minutes behind."
  - alert: SharingJobsNotRun
    expr: sum(sharing_jobs{state="waiting"}) > 0 and sum(sharing_jobs{state!="waiting"}) == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: All jobs are waiting. Set jobs.enabled, or run sharing-server work.
  - alert: SharingPushFailing
    expr: max by (kind, recipient, name) (sharing_push_state{state="failing"}) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "The {{ $labels.kind }} {{ $labels.name }} of {{ $labels.recipient }} fails. That recipient's tab Push has the cause."
  - alert: SharingPushStopped
    expr: max by (kind, recipient, name, state) (sharing_push_state{state=~"off|paused"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The {{ $labels.kind }} {{ $labels.name }} of {{ $labels.recipient }} is {{ $labels.state }}, and sends nothing."
  - alert: SharingStreamBehind
    expr: max by (table) (sharing_stream_lag_seconds) > 3 * 24 * 3600
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "A stream of {{ $labels.table }} is three days behind, and a vacuum may soon break it."
  - alert: SharingSecretsExpiring
    expr: max(sharing_secrets_expiring) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Some recipients' last secrets end within 14 days.
