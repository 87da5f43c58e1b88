# For `promtool test rules`. Each case has a series that must fire beside one that must not, or a time too early.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a knee that falls below half and stays there
    interval: 1m
    input_series:
      - { series: 'curtsy_knee_per_second{origin="fell.test"}', values: 10x10 4x30 }
      - { series: 'curtsy_knee_per_second{origin="dipped.test"}', values: 10x10 6x30 }
    alert_rule_test:
      - { alertname: CurtsyKneeCollapsed, eval_time: 20m }
      - alertname: CurtsyKneeCollapsed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, origin: fell.test }
            exp_annotations:
              summary: fell.test takes less than half the rate it took within the last day
              action: curtsy explain fell.test

  - name: a hold of an hour, but not one of ten minutes
    interval: 1m
    input_series:
      - { series: 'curtsy_hold_seconds{origin="long.test"}', values: 3600-60x10 }
      - { series: 'curtsy_hold_seconds{origin="short.test"}', values: 600-60x10 }
    alert_rule_test:
      - alertname: CurtsyLongHold
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, origin: long.test }
            exp_annotations: { summary: long.test is held for another 58m 0s, action: curtsy explain long.test }

  - name: steady block pages, but not the few of a probe, and not 429s
    interval: 1m
    input_series:
      - { series: 'curtsy_pushbacks_total{origin="blocks.test", signal="block-page"}', values: 0+1x30 }
      - { series: 'curtsy_pushbacks_total{origin="probed.test", signal="block-page"}', values: 0+1x5 5x25 }
      - { series: 'curtsy_pushbacks_total{origin="plain.test", signal="too-many-requests"}', values: 0+5x30 }
    alert_rule_test:
      - alertname: CurtsyBlockPages
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, origin: blocks.test }
            exp_annotations:
              summary: blocks.test keeps serving block pages or challenges
              action: curtsy explain blocks.test

  - name: block pages before an origin's first scrape, but not those from before Prometheus began
    interval: 1m
    input_series:
      - { series: 'up{instance="watched"}', values: 1x90 }
      - { series: 'curtsy_pushbacks_total{instance="watched", origin="new.test", signal="challenge"}', values: _x70 9x20 }
      - { series: 'up{instance="old"}', values: _x70 1x20 }
      - { series: 'curtsy_pushbacks_total{instance="old", origin="old.test", signal="challenge"}', values: _x70 9x20 }
    alert_rule_test:
      - alertname: CurtsyBlockPages
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, instance: watched, origin: new.test }
            exp_annotations:
              summary: new.test keeps serving block pages or challenges
              action: curtsy explain new.test

  - name: requests wait for a budget, but not for their turn
    interval: 1m
    input_series:
      - { series: 'curtsy_waiting_requests{origin="spent.test", cause="budget"}', values: 4x20 }
      - { series: 'curtsy_waiting_requests{origin="busy.test", cause="pace"}', values: 4x20 }
    alert_rule_test:
      - alertname: CurtsyRequestsStopped
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, origin: spent.test, cause: budget }
            exp_annotations:
              summary: Requests to spent.test cannot leave (budget)
              action: curtsy explain spent.test

  - name: a refusal and a scope are learned, but not those known before or only tried
    interval: 1m
    input_series:
      - { series: 'curtsy_learned_refusals{origin="new.test"}', values: 0x5 1x90 }
      - { series: 'curtsy_learned_refusals{origin="old.test"}', values: 2x95 }
      - { series: 'curtsy_scopes{origin="new.test", scope="route"}', values: 0x5 1x90 }
      - { series: 'curtsy_scopes{origin="tried.test", scope="server"}', values: 0x20 1x5 0x70 }
    alert_rule_test:
      - alertname: CurtsyRefusalLearned
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: info, origin: new.test }
            exp_annotations:
              summary: new.test refuses in a new way, so pages fetched just before may be block pages
              action: curtsy explain new.test
      - { alertname: CurtsyRefusalLearned, eval_time: 70m }
      - alertname: CurtsyScopeFound
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: info, origin: new.test, scope: route }
            exp_annotations: { summary: new.test has a limit with the scope route, action: curtsy explain new.test }

  - name: a pod that was found by its annotations is gone, and so is another program's
    interval: 1m
    input_series:
      - { series: 'curtsy_build_info{job="pods", instance="a:4291"}', values: 1x4 stale }
      - { series: 'up{job="pods", instance="a:4291"}', values: 1x4 0x20 }
      - { series: 'up{job="pods", instance="b:9100"}', values: 1x4 0x20 }
    alert_rule_test:
      - alertname: CurtsyDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: pods, instance: "a:4291" }
            exp_annotations: { summary: "Prometheus cannot reach curtsy at a:4291", action: curtsy health }

  - name: some exits die, and then all
    interval: 1m
    input_series:
      - { series: 'curtsy_exit_up{exit="a"}', values: 1x15 0x40 }
      - { series: 'curtsy_exit_up{exit="b"}', values: 1x35 0x20 }
    alert_rule_test:
      - { alertname: CurtsyExitsDown, eval_time: 14m }
      - alertname: CurtsyExitsDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Only 50% of the exits are up, action: curtsy exits }
      - { alertname: CurtsyNoExitUp, eval_time: 30m }
      - { alertname: CurtsyExitsDown, eval_time: 50m }
      - alertname: CurtsyNoExitUp
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No exit is up, so no request can leave", action: curtsy exits }

  - name: a budget passes nine tenths and then renews
    interval: 1m
    input_series:
      - { series: 'curtsy_budget_used_ratio{scope="exit", name="a", kind="bytes"}', values: 0.5 0.95 0 }
    alert_rule_test:
      - { alertname: CurtsyBudgetNearlySpent, eval_time: 0m }
      - alertname: CurtsyBudgetNearlySpent
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, scope: exit, name: a, kind: bytes }
            exp_annotations:
              summary: 95% of the budget for bytes is spent (exit a)
              action: Raise the budget and reload, or let requests wait until it renews
      - { alertname: CurtsyBudgetNearlySpent, eval_time: 2m }

  - name: the disk fills, and later the process is gone
    interval: 1m
    input_series:
      - { series: curtsy_state_saving, values: 1x9 0x10 }
      - { series: 'up{job="curtsy", instance="curtsy:4291"}', values: 1x19 0x5 }
    alert_rule_test:
      - { alertname: CurtsyStateNotSaved, eval_time: 9m }
      - alertname: CurtsyStateNotSaved
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The database cannot be written, so a restart would forget knees, holds and spending
              action: Check the disk that holds state_dir
      - { alertname: CurtsyDown, eval_time: 21m }
      - alertname: CurtsyDown
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: critical, job: curtsy, instance: "curtsy:4291" }
            exp_annotations: { summary: "Prometheus cannot reach curtsy at curtsy:4291", action: curtsy health }

  - name: one instance loses Redis for good, and another for a minute
    interval: 1m
    input_series:
      - { series: 'curtsy_fleet_shared{instance="a"}', values: 1 0 0 0 0 }
      - { series: 'curtsy_fleet_shared{instance="b"}', values: 1 1 1 0 0 }
    alert_rule_test:
      - alertname: CurtsyFleetApart
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a is cut off from the fleet, and keeps to its part of the last known rate
              action: Check Redis
