# Alert rules for gridnap. docs/metrics.md lists them.
groups:
  - name: gridnap
    rules:
      - alert: GridnapDown
        expr: up{job="gridnap"} == 0 or absent(up{job="gridnap"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: gridnap cannot be scraped
          description: If the daemon is dead, no sleeper wakes for a job. Start it, or run `gridnap release`.

      - alert: GridnapStopped
        expr: gridnap_stopped == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: gridnap has stopped deciding
          description: Its cycles have stalled, or its journal cannot be written. Its log says which.

      - alert: GridnapEngineUnreadable
        expr: gridnap_engine_blind == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: gridnap cannot read the engine of {{ $labels.cluster }}
          description: It sees no new jobs, and nothing sleeps. `gridnap status` has the error.

      - alert: GridnapJobsWaitForBoots
        expr: gridnap_longest_boot_wait_seconds > 20 * 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A job on {{ $labels.cluster }} has waited over 20 minutes for a node to wake
          description: "`gridnap why JOB` says what holds the wake back."

      - alert: GridnapLimitTripped
        expr: gridnap_limit_tripped == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.limit }} has tripped"
          description: It is too hot, or on battery. Wakes are held back and nodes are shed.

      - alert: GridnapLimitExceeded
        expr: gridnap_limit_drawn_watts > gridnap_limit_allowed_watts
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} is exceeded"
          description: gridnap ends no job, so this lasts until enough jobs have ended.

      - alert: GridnapNodesDown
        expr: gridnap_nodes_by_condition{condition="down"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes down on {{ $labels.cluster }}: {{ $value }}"
          description: They are silent, and not by gridnap's doing; or their wake failed. `gridnap status` names them.

      - alert: GridnapNodesQuarantined
        expr: gridnap_nodes{state="quarantined"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes quarantined on {{ $labels.cluster }}: {{ $value }}"
          description: "`gridnap why NODE` has the cause. Once it is mended, `gridnap unhold NODE` takes it back."

      - alert: GridnapWakesFail
        expr: round(increase(gridnap_wake_failures_total[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Three or more wakes have failed on {{ $labels.cluster }} within an hour
          description: Look for a common cause, such as the boot server or the BMC network.

      - alert: GridnapDelayOverBudget
        # The policy aims at the budget itself, so the mean may be a little above it.
        expr: gridnap_mean_boot_delay_seconds > 1.5 * gridnap_boot_delay_budget_seconds
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: Boot delay on {{ $labels.cluster }} is well over its budget
          description: Look for slow boots and failed wakes, or set `spare`.

      - alert: GridnapLeftPaused
        expr: gridnap_paused{scope="sleeps"} == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has been paused for a day"
          description: No node is put to sleep until `gridnap resume`.

      - alert: GridnapSeriesWithheld
        expr: gridnap_series_withheld == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus may not see the nodes of {{ $labels.cluster }}
          description: Slurm hides them, so no alert about them can fire. Scrape with an admin's read-only token.

      - alert: GridnapWarnings
        expr: gridnap_warnings > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: gridnap has had warnings for an hour
          description: "`gridnap status` lists them."
