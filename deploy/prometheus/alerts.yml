groups:
  - name: curtsy
    rules:
      - alert: CurtsyKneeCollapsed
        expr: curtsy_knee_per_second < 0.5 * max_over_time(curtsy_knee_per_second[1d])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.origin }} takes less than half the rate it took within the last day"
          action: "curtsy explain {{ $labels.origin }}"

      - alert: CurtsyLongHold
        expr: curtsy_hold_seconds > 15 * 60
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.origin }} is held for another {{ $value | humanizeDuration }}"
          action: "curtsy explain {{ $labels.origin }}"

      # Finding a knee costs a few block pages. More than that means that slowing down does not help.
      # increase() misses what a new origin met before its first scrape, so a series born within the hour counts whole.
      - alert: CurtsyBlockPages
        expr: >-
          sum without (signal) (
            (curtsy_pushbacks_total{signal=~"block-page|challenge"} unless curtsy_pushbacks_total offset 1h)
              and on (job, instance) (up offset 1h or time() - process_start_time_seconds < 3600)
            or increase(curtsy_pushbacks_total{signal=~"block-page|challenge"}[1h])
          ) > 8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.origin }} keeps serving block pages or challenges"
          action: "curtsy explain {{ $labels.origin }}"

      - alert: CurtsyRequestsStopped
        expr: curtsy_waiting_requests{cause=~"budget|exit|outage|storage"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.origin }} cannot leave ({{ $labels.cause }})"
          action: "curtsy explain {{ $labels.origin }}"

      - alert: CurtsyRefusalLearned
        expr: curtsy_learned_refusals{origin!="other"} > min_over_time(curtsy_learned_refusals[1h])
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.origin }} refuses in a new way, so pages fetched just before may be block pages"
          action: "curtsy explain {{ $labels.origin }}"

      - alert: CurtsyScopeFound
        expr: curtsy_scopes{origin!="other"} > min_over_time(curtsy_scopes[1h])
        for: 15m # a scope that is only on trial is gone by then
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.origin }} has a limit with the scope {{ $labels.scope }}"
          action: "curtsy explain {{ $labels.origin }}"

      - alert: CurtsyExitsDown
        expr: 0 < avg without (exit) (curtsy_exit_up) <= 0.75
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the exits are up"
          action: curtsy exits

      - alert: CurtsyNoExitUp
        expr: max without (exit) (curtsy_exit_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No exit is up, so no request can leave
          action: curtsy exits

      - alert: CurtsyBudgetNearlySpent
        expr: curtsy_budget_used_ratio >= 0.9
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the budget for {{ $labels.kind }} is spent
            ({{ $labels.scope }}{{ with $labels.name }} {{ . }}{{ end }})
          action: Raise the budget and reload, or let requests wait until it renews

      - alert: CurtsyStateNotSaved
        expr: curtsy_state_saving == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The database cannot be written, so a restart would forget knees, holds and spending
          action: Check the disk that holds state_dir

      - alert: CurtsyFleetApart
        expr: curtsy_fleet_shared == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is cut off from the fleet, and keeps to its part of the last known rate"
          action: Check Redis

      # A job that finds pods by their annotations has a name of its own, so a target also counts by what it served.
      - alert: CurtsyDown
        expr: >-
          up == 0 and on (job, instance)
          (max_over_time(curtsy_build_info[1d]) or up{job="curtsy"} or up{app_kubernetes_io_name="curtsy"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot reach curtsy at {{ $labels.instance }}"
          action: curtsy health
