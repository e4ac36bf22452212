# docs/reference/alerts.md lists these alerts.
# Every operator replica exports metrics for the whole cluster. The rules use max, so that one fault fires one alert.
groups:
  - name: berth-load-balancers
    rules:
      - alert: BerthClaimNotServing
        expr: max by (claim_namespace, claim) (berth_claim_condition{condition="Serving"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An address of claim {{ $labels.claim_namespace }}/{{ $labels.claim }} is not answered. Its Serving condition gives the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/address-does-not-answer.md#the-load-balancer-does-not-serve
      - alert: BerthServiceNotServing
        expr: max by (service_namespace, service_name) (berth_service_condition{condition="Serving"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An address of Service {{ $labels.service_namespace }}/{{ $labels.service_name }} is not answered. The Service's berth.dev/Serving condition gives the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/address-does-not-answer.md#the-load-balancer-does-not-serve
      - alert: BerthClaimEditRefused
        expr: max by (claim_namespace, claim) (berth_claim_edit_refused) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Berth refused the last edit of claim {{ $labels.claim_namespace }}/{{ $labels.claim }}, which keeps its earlier settings. Its Ready condition gives the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/pending.md#the-last-edit-was-refused
      - alert: BerthClaimNotReady
        expr: |-
          max by (claim_namespace, claim) (berth_claim_condition{condition="Ready"}) == 0
          unless max by (claim_namespace, claim) (berth_claim_condition{condition="Serving"}) == 0
          unless max by (claim_namespace, claim) (berth_claim_edit_refused) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Claim {{ $labels.claim_namespace }}/{{ $labels.claim }} is not ready. Its Ready condition gives the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/pending.md#find-the-cause
      - alert: BerthServiceNotReady
        expr: |-
          max by (service_namespace, service_name) (berth_service_ready) == 0
          unless max by (service_namespace, service_name) (berth_service_condition{condition="Serving"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The load balancer of Service {{ $labels.service_namespace }}/{{ $labels.service_name }} is not ready. The Service's berth.dev/Ready condition gives the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/pending.md#find-the-cause
      - alert: BerthClaimRedundancyLost
        expr: |-
          max by (claim_namespace, claim) (berth_claim_condition{condition="HighlyAvailable"}) == 0
          and max by (claim_namespace, claim) (berth_claim_condition{condition="Serving"}) == 1
          unless max by (claim_namespace, claim) (berth_claim_replicas) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The loss of one more node would stop claim {{ $labels.claim_namespace }}/{{ $labels.claim }}. Its HighlyAvailable condition gives the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/not-highly-available.md#find-the-cause
      # A Service does not say how many nodes it wants, so this fires only for one that has had a standby.
      - alert: BerthServiceRedundancyLost
        expr: |-
          max by (service_namespace, service_name) (berth_service_condition{condition="HighlyAvailable"}) == 0
          and max by (service_namespace, service_name) (berth_service_condition{condition="Serving"}) == 1
          and max by (service_namespace, service_name) (max_over_time(berth_service_condition{condition="HighlyAvailable"}[1d])) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The loss of one more node would stop Service {{ $labels.service_namespace }}/{{ $labels.service_name }}. Its LoadBalancer's HighlyAvailable condition gives the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/not-highly-available.md#find-the-cause
  - name: berth-routes
    rules:
      # An operator that has just started, or that hears only an idle standby, cannot hide what the other operator sees.
      - alert: BerthBackendDown
        expr: max by (claim_namespace, claim, backend) (berth_backend_down) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Backend {{ $labels.backend }} of claim {{ $labels.claim_namespace }}/{{ $labels.claim }} has no working endpoint, or fails every request. Run berth status for the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/502.md#a-backend-is-down
      # The range is shorter than the wait, so that one burst of errors does not fire the alert.
      - alert: BerthRouteFailing
        expr: |-
          max by (claim_namespace, claim, source) (
            sum_over_time(berth_route_errors_per_second[2m]) / sum_over_time(berth_route_requests_per_second[2m])
          ) > 0.05
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests to {{ $labels.source }} on claim {{ $labels.claim_namespace }}/{{ $labels.claim }} fail. Run berth status for the cause.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/502.md#find-the-cause
      - alert: BerthRouteRejected
        expr: max by (claim_namespace, claim, source, reason) (berth_route_rejected) == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Some routes of {{ $labels.source }} are not served, for the reason {{ $labels.reason }}.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/first-steps.md#find-the-fault-of-a-route
      - alert: BerthCertificateExpired
        expr: min by (claim_namespace, claim, certificate) (berth_route_certificate_expiry_timestamp_seconds) < time()
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Clients of claim {{ $labels.claim_namespace }}/{{ $labels.claim }} get certificate {{ $labels.certificate }}, which has expired.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/wrong-certificate.md#the-certificate-is-about-to-expire
      - alert: BerthCertificateExpiring
        expr: |-
          min by (claim_namespace, claim, certificate) (
            berth_route_certificate_expiry_timestamp_seconds or berth_proxy_certificate_expiry_timestamp_seconds
          ) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Certificate {{ $labels.certificate }} expires within 14 days, or has expired.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/wrong-certificate.md#the-certificate-is-about-to-expire
  - name: berth-operator
    rules:
      - alert: BerthOperatorDown
        expr: absent(up{job="berth-operator"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape any Berth operator. If none runs, traffic still flows, but routes and endpoints are not updated.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/berth-pods.md#the-operator-is-down
      - alert: BerthOperatorOutOfTouch
        expr: max by (pod) (berth_operator_in_touch) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Berth operator {{ $labels.pod }} cannot read the API server.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/berth-pods.md#the-operator-cannot-read-the-api-server
      - alert: BerthNoLeader
        expr: max(berth_operator_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Berth operator is the leader. Berth creates no load balancers and writes no status.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/berth-pods.md#no-operator-is-the-leader
      - alert: BerthWritesFailing
        expr: sum(rate(controller_runtime_reconcile_errors_total{job="berth-operator"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The Berth operator keeps failing to write to the API server. Read the leader's log.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/berth-pods.md#the-operator-cannot-write
      - alert: BerthPoolNearlyFull
        expr: max by (pool) (berth_pool_addresses{state="used"}) > 9 * max by (pool) (berth_pool_addresses{state="free"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of the addresses in pool {{ $labels.pool }} are in use.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/pending.md#the-pool-has-no-free-address
  - name: berth-speaker
    rules:
      - alert: BerthSpeakerDown
        expr: max by (node) (berth_speaker_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Berth speaker on node {{ $labels.node }} is not connected to any operator.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/berth-pods.md#a-speaker-or-proxy-cannot-reach-the-operator
      - alert: BerthHeartbeatsBlocked
        expr: max by (node) (berth_speaker_addresses_obstructed{obstacle="HeartbeatsBlocked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} gets no heartbeats from a node that holds an address. Allow UDP port 7947 between the nodes.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/not-highly-available.md#heartbeats-are-blocked
      - alert: BerthAddressConflict
        expr: max by (node) (berth_speaker_addresses_obstructed{obstacle="ForeignMachine"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.node }} sees another machine answer for one of Berth's addresses.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/address-does-not-answer.md#another-machine-answers-for-the-address
      # One failure can move a hundred addresses, so this counts how often the counter changes, and not by how much.
      - alert: BerthAddressesFlapping
        expr: sum(max by (speaker, reason) (changes(berth_speaker_takeovers_total{reason=~"went_silent|link_lost"}[30m]))) > 5
        labels: {severity: warning}
        annotations:
          summary: Addresses keep moving between nodes, because nodes stop sending heartbeats or lose their network link.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/not-highly-available.md#the-address-keeps-moving
  - name: berth-proxy
    rules:
      - alert: BerthProxyDown
        expr: max by (claim_namespace, claim, pod) (up{job="berth-proxy"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape proxy {{ $labels.pod }} of claim {{ $labels.claim_namespace }}/{{ $labels.claim }}.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/berth-pods.md#prometheus-cannot-scrape-a-pod
      - alert: BerthProxyOverloaded
        expr: |-
          sum by (claim_namespace, claim) (rate(berth_proxy_connections_shed_total[5m])) > 0
          or sum by (claim_namespace, claim) (rate(berth_proxy_errors_total{reason="overload"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxies of claim {{ $labels.claim_namespace }}/{{ $labels.claim }} refuse clients for lack of memory. Look for a backend that hangs, or raise the claim's memory limit.
          runbook_url: https://github.com/berth-lb/berth/blob/main/docs/troubleshooting/503.md#the-proxy-is-short-of-memory
