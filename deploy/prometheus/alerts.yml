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
      - alert: CurtsyBlockPages
        expr: sum without (signal) (increase(curtsy_pushbacks_total{signal=~"block-page|challenge"}[1h])) > 8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.origin }} keeps serving block pages or challenges"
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

      - alert: CurtsyDown
        expr: up{job="curtsy"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot reach curtsy at {{ $labels.instance }}"
          action: curtsy health
