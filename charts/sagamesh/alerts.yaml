# Prometheus rules. The chart puts these in a PrometheusRule, or in its own Prometheus; any other can load the file.
groups:
  - name: sagamesh-runs
    rules:
      - alert: SagameshRunsStuck
        expr: max by (saga) (sagamesh_stuck_runs) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Runs of {{ $labels.saga }} need a person"
          description: "{{ $value }} are stuck. `sagamesh dashboard` shows why, and repairs them."
          runbook: sagamesh explain SagameshRunsStuck
      - alert: SagameshRunsUnconfirmed
        expr: max by (saga) (sagamesh_unconfirmed_runs) > 0
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.saga }} may have left an effect"
          description: "{{ $value }} wait for a person to look. See `sagamesh runs --unconfirmed`."
          runbook: sagamesh explain SagameshRunsUnconfirmed
      - alert: SagameshProbeDistrusted
        expr: max by (saga, step) (sagamesh_distrusted_probes) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The probe of {{ $labels.step }} in {{ $labels.saga }} is not believed"
          description: It has denied an action that is known to have succeeded. Check its URL.
          runbook: sagamesh explain SagameshProbeDistrusted
      - alert: SagameshBarrierDistrusted
        expr: max by (destination) (sagamesh_distrusted_barriers) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.destination }} does not keep its barrier"
          description: Its table disagrees with one of its responses. The status of its CircuitPolicy says how.
          runbook: sagamesh explain SagameshBarrierDistrusted
      - alert: SagameshBarrierUnavailable
        expr: max by (destination) (sagamesh_unavailable_barriers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The barrier of {{ $labels.destination }} cannot be used"
          description: Calls go on, and those in doubt wait. The status of its CircuitPolicy says why.
          runbook: sagamesh explain SagameshBarrierUnavailable
      - alert: SagameshMostRunsUndone
        expr: |
          sum by (saga) (increase(sagamesh_runs_ended_total{phase="Compensated"}[10m]))
            > clamp_min(sum by (saga) (increase(sagamesh_runs_ended_total[10m])) / 2, 10)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "More than half the runs of {{ $labels.saga }} are undone"
          description: "`sagamesh runs --phase Compensated` gives the reasons."
          runbook: sagamesh explain SagameshMostRunsUndone

  - name: sagamesh-events
    rules:
      - alert: SagameshEventsDelayed
        expr: max by (kind, flow) (sagamesh_flow_lag_seconds) > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.flow }} is {{ $value | humanizeDuration }} behind"
          description: "`sagamesh events` shows its backlog, and what holds it up."
          runbook: sagamesh explain SagameshEventsDelayed
      - alert: SagameshEventsSkipped
        expr: sum by (kind, flow) (increase(sagamesh_flow_events_total{outcome="skipped"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.flow }} passed over events"
          description: They were malformed, expired unread, or found no run to take them. The Events page says why.
          runbook: sagamesh explain SagameshEventsSkipped

  - name: sagamesh-traffic
    rules:
      - alert: SagameshBreakerOpen
        expr: sum by (destination) (sagamesh_open_breakers) > 0
          and on (destination) sum by (destination) (rate(sagamesh_requests_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Breakers to {{ $labels.destination }} stay open"
          description: The Services page of `sagamesh dashboard` names the pods.
          runbook: sagamesh explain SagameshBreakerOpen
      - alert: SagameshServiceFailing
        expr: |
          sum by (destination, direction) (rate(sagamesh_requests_total{class="5xx"}[5m]))
            / sum by (destination, direction) (rate(sagamesh_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.destination }} fail"
          description: "As counted by the {{ $labels.direction }} sidecars."
          runbook: sagamesh explain SagameshServiceFailing
      - alert: SagameshGatewayFailing
        expr: |
          sum by (gateway, route) (rate(sagamesh_gateway_requests_total{class="5xx"}[5m]))
            / sum by (gateway, route) (rate(sagamesh_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.route }} of {{ $labels.gateway }} fail"
          description: The Services page of `sagamesh dashboard` shows which backend, and the gateway's log why.
          runbook: sagamesh explain SagameshGatewayFailing
      - alert: SagameshGatewayRefusing
        expr: |
          sum by (gateway, route) (rate(sagamesh_gateway_requests_total{class="4xx"}[5m]))
            / sum by (gateway, route) (rate(sagamesh_gateway_requests_total[5m])) > 0.9
            and sum by (gateway, route) (increase(sagamesh_gateway_requests_total{class="2xx"}[6h])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The route {{ $labels.route }} of {{ $labels.gateway }} now refuses nearly every request"
          description: A token issuer's key or a webhook's secret may have changed.
          runbook: sagamesh explain SagameshGatewayRefusing

  - name: sagamesh-operator
    rules:
      - alert: SagameshOperatorDown
        expr: absent(sagamesh_backlog_limit_runs)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No Sagamesh operator is being scraped
          description: While none is up, runs pause, new keyed calls get 503, and injected pods cannot be created.
          runbook: sagamesh explain SagameshOperatorDown
      - alert: SagameshSidecarsDisconnected
        expr: count(sagamesh_operator_connected == 0) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sidecars cannot reach the operator"
          description: They work from their last configuration, and refuse new keyed calls.
          runbook: sagamesh explain SagameshSidecarsDisconnected
      - alert: SagameshStoreFailing
        expr: sum(rate(sagamesh_store_errors_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Sagamesh's store fails
          description: Runs pause, and starts and new keyed calls get 503. The operator's log has the cause.
          runbook: sagamesh explain SagameshStoreFailing
      - alert: SagameshStoreWentBack
        expr: max(sagamesh_pauses{cause="went-back"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Sagamesh's store has lost what it had committed
          description: The runs that had not ended and the readers of events are paused, until a person has checked them.
          runbook: sagamesh explain SagameshStoreWentBack
      - alert: SagameshPaused
        expr: max(sagamesh_pauses{cause!="went-back"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Runs have been paused for an hour
          description: "`sagamesh dashboard` shows which, and `sagamesh resume` ends the pause."
          runbook: sagamesh explain SagameshPaused
      - alert: SagameshDiskNearlyFull
        expr: max(sagamesh_store_used_bytes / (sagamesh_store_used_bytes + sagamesh_store_room_bytes)) > 0.8
        labels: {severity: critical}
        annotations:
          summary: "The store's volume is {{ $value | humanizePercentage }} full"
          description: Once it is full, starts and new keyed calls get 503 until enough has expired.
          runbook: sagamesh explain SagameshDiskNearlyFull
      - alert: SagameshBacklogNearlyFull
        expr: max(sagamesh_backlog_runs / sagamesh_backlog_limit_runs) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of runs is {{ $value | humanizePercentage }} full"
          description: Once it is full, starts get 429.
          runbook: sagamesh explain SagameshBacklogNearlyFull
      - alert: SagameshLedgerNearQuota
        expr: max by (owner) (sagamesh_ledger_bytes) / scalar(max(sagamesh_ledger_quota_bytes)) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The keys of {{ $labels.owner }} take {{ $value | humanizePercentage }} of their quota"
          description: At the quota stored responses are dropped, and then new keys are refused.
          runbook: sagamesh explain SagameshLedgerNearQuota
      - alert: SagameshCertificateExpiring
        expr: |
          min(sagamesh_certificate_expiry_timestamp_seconds) - time() < 6 * 3600
            or min(sagamesh_root_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A certificate of the mesh expires in {{ $value | humanizeDuration }}"
          description: It should have been renewed by now. Once it expires, calls between sidecars fail.
          runbook: sagamesh explain SagameshCertificateExpiring
