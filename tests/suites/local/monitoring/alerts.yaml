# For promtool. Each alert is quiet, then fires, then clears.
rule_files: [../../../../charts/sagamesh/alerts.yaml]
tests:
  - name: SagameshRunsStuck
    interval: 1m
    input_series: [{series: 'sagamesh_stuck_runs{saga="shop/checkout"}', values: 0x19 2x19 0x99}]
    promql_expr_test: &quiet-fires-clears
      - {expr: &firing 'count(ALERTS{alertstate="firing", alertname!="SagameshOperatorDown"})', eval_time: 19m}
      - {expr: *firing, eval_time: 39m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: *firing, eval_time: 110m}
  - name: SagameshRunsUnconfirmed
    interval: 1m
    input_series:
      - {series: 'sagamesh_unconfirmed_runs{saga="shop/checkout"}', values: 0x19 1x19 0x99}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshProbeDistrusted
    interval: 1m
    input_series: [{series: 'sagamesh_distrusted_probes{saga="shop/checkout", step="charge"}', values: _x20 1x19 stale}]
    promql_expr_test: *quiet-fires-clears
  - name: SagameshBarrierDistrusted
    interval: 1m
    input_series: [{series: 'sagamesh_distrusted_barriers{destination="shop/payments"}', values: 0x19 1x19 0x99}]
    promql_expr_test: *quiet-fires-clears
  - name: SagameshBarrierUnavailable
    interval: 1m
    input_series: [{series: 'sagamesh_unavailable_barriers{destination="shop/payments"}', values: 0x19 1x19 0x99}]
    promql_expr_test: *quiet-fires-clears
  - name: SagameshMostRunsUndone
    interval: 1m
    input_series:
      - {series: 'sagamesh_runs_ended_total{saga="shop/checkout", phase="Completed"}', values: 0+10x139}
      - {series: 'sagamesh_runs_ended_total{saga="shop/checkout", phase="Compensated"}', values: 0+2x19 40+30x19 640+2x99}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshBreakerOpen
    interval: 1m
    input_series:
      - {series: 'sagamesh_open_breakers{destination="shop/courier"}', values: 0x19 1x19 0x99}
      - {series: 'sagamesh_requests_total{destination="shop/courier", class="2xx"}', values: 0+60x139}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshServiceFailing
    interval: 1m
    input_series:
      - {series: 'sagamesh_requests_total{destination="shop/courier", class="2xx"}', values: 0+100x139}
      - {series: 'sagamesh_requests_total{destination="shop/courier", class="5xx"}', values: 0+1x19 20+20x19 420+1x99}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshGatewayFailing
    interval: 1m
    input_series:
      - {series: 'sagamesh_gateway_requests_total{gateway="shop/web", route="pay", class="2xx"}', values: 0+100x139}
      - {series: 'sagamesh_gateway_requests_total{gateway="shop/web", route="pay", class="5xx"}', values: 0+1x19 20+20x19 420+1x99}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshGatewayRefusing
    interval: 1m
    input_series:
      - {series: 'sagamesh_gateway_requests_total{gateway="shop/web", route="hook", class="2xx"}', values: 0+10x19 190+0x19 200+10x99}
      - {series: 'sagamesh_gateway_requests_total{gateway="shop/web", route="hook", class="4xx"}', values: 0+1x19 20+10x19 220+1x99}
      - {series: 'sagamesh_gateway_requests_total{gateway="shop/web", route="scanned", class="4xx"}', values: 0+10x139}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshSidecarsDisconnected
    interval: 1m
    input_series:
      - {series: 'sagamesh_operator_connected', values: 1x19 0x19 1x99}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshStoreFailing
    interval: 1m
    input_series:
      - {series: 'sagamesh_store_errors_total', values: 0x19 1+50x19 951x99}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshEventsDelayed
    interval: 1m
    input_series: [{series: 'sagamesh_flow_lag_seconds{kind="Outbox",flow="bank/accounts"}', values: 1x19 60+60x19 0x99}]
    promql_expr_test: *quiet-fires-clears
  - name: SagameshEventsSkipped
    interval: 1m
    input_series: [{series: 'sagamesh_flow_events_total{kind="Saga",flow="a/b",outcome="skipped"}', values: 0x29 1x109}]
    promql_expr_test: *quiet-fires-clears
  - name: SagameshBacklogNearlyFull
    interval: 1m
    input_series:
      - {series: 'sagamesh_backlog_runs', values: 100x19 4500x19 100x99}
      - {series: 'sagamesh_backlog_limit_runs', values: 5000x139}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshStoreWentBack
    interval: 1m
    input_series: [{series: 'sagamesh_pauses{cause="went-back"}', values: 0x19 1x19 0x99}]
    promql_expr_test: *quiet-fires-clears
  - name: SagameshPaused
    interval: 1m
    input_series: [{series: 'sagamesh_pauses{cause="person"}', values: 1x69 0x69}]
    promql_expr_test:
      - {expr: &paused 'count(ALERTS{alertstate="firing", alertname=~"SagameshPaused|SagameshStoreWentBack"})', eval_time: 50m}
      - {expr: *paused, eval_time: 65m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: *paused, eval_time: 110m}
  - name: SagameshDiskNearlyFull
    interval: 1m
    input_series:
      - {series: sagamesh_store_used_bytes, values: 10x19 90x19 10x99}
      - {series: sagamesh_store_room_bytes, values: 90x19 10x19 90x99}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshLedgerNearQuota
    interval: 1m
    input_series:
      - {series: 'sagamesh_ledger_bytes{owner="shop"}', values: 10x19 90x19 10x99}
      - {series: 'sagamesh_ledger_quota_bytes', values: 100x139}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshCertificateExpiring
    interval: 1m
    input_series:
      - {series: 'sagamesh_certificate_expiry_timestamp_seconds', values: 86400x19 9000x19 86400x99}
      - {series: 'sagamesh_root_expiry_timestamp_seconds', values: 9000000x139}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshCertificateExpiring, for a root
    interval: 1m
    input_series:
      - {series: 'sagamesh_certificate_expiry_timestamp_seconds', values: 86400x139}
      - {series: 'sagamesh_root_expiry_timestamp_seconds', values: 9000000x19 90000x19 9000000x99}
    promql_expr_test: *quiet-fires-clears
  - name: SagameshOperatorDown
    interval: 1m
    input_series: [{series: sagamesh_backlog_limit_runs, values: 5000x19 stale _x19 5000x99}]
    promql_expr_test:
      - {expr: &down 'count(ALERTS{alertstate="firing", alertname="SagameshOperatorDown"})', eval_time: 19m}
      - {expr: *down, eval_time: 39m, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: *down, eval_time: 110m}
