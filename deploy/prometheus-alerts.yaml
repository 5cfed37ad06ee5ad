# Prometheus rules. List this file under `rule_files`, or copy `groups` into a PrometheusRule's spec.
# Scrape the console's /metrics with a viewer's token, and route on the label `severity`: `ticket` or `page`.
# Every web process serves the same figures, so the rules take them together.
groups:
  - name: gpucloud-health
    rules:
      - alert: GpucloudNodeQuarantined
        expr: max by (subject) (gpucloud_alert{name="NodeQuarantined"})
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subject }} is quarantined"
          description: Automatic repair has given up on it. Mend it, then retry or release it on the Health page.

      - alert: GpucloudNodeCordoned
        expr: max by (subject) (gpucloud_alert{name="NodeCordoned"})
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subject }} is cordoned and needs a person"
          description: The repair mode goes no further than a cordon. Mend the node, then cancel its repair.

      - alert: GpucloudLinkBlamed
        expr: max by (subject) (gpucloud_alert{name="LinkBlamed"})
        labels: {severity: ticket}
        annotations:
          summary: 'Links went down together in {{ or $labels.subject "machines that have no domain" }}'
          description: No machine was drained for it. Look at their switch.

      - alert: GpucloudRepairBlocked
        expr: max by (subject) (gpucloud_alert{name="RepairBlocked"})
        labels: {severity: ticket}
        annotations:
          summary: "The repair of {{ $labels.subject }} is blocked"
          description: The Health page says what it lacks. It goes on by itself once that is mended.

      - alert: GpucloudNodeWarning
        expr: max by (subject) (gpucloud_alert{name="NodeWarning"})
        labels: {severity: ticket}
        annotations:
          summary: "Some nodes have the warning {{ $labels.subject }}"
          description: Nothing is drained for a warning. The Health page lists the nodes.

      - alert: GpucloudFaultWidespread
        expr: max by (subject) (gpucloud_alert{name="FaultWidespread"})
        labels: {severity: ticket}
        annotations:
          summary: "Many nodes reported {{ $labels.subject }} at once"
          description: No machine is condemned for it. Look for something that they share.

      - alert: GpucloudReservationShort
        expr: max by (subject) (gpucloud_alert{name="ReservationShort"})
        labels: {severity: ticket}
        annotations:
          summary: '{{ or $labels.subject "More than one reservation" }} is short of GPUs'
          description: The Calendar page says why. Bring nodes back, or cancel another reservation.

      - alert: GpucloudCheckBroken
        expr: max by (subject) (gpucloud_alert{name="CheckBroken"})
        labels: {severity: ticket}
        annotations:
          summary: "The health check {{ $labels.subject }} is not working"
          description: It fails, or cannot run, on most nodes. The HealthCheck's status says why.

      # More than five alike of the next six are one alert, with no subject.
      - alert: GpucloudNodeUnchecked
        expr: max by (subject) (gpucloud_alert{name="NodeUnchecked"})
        labels: {severity: ticket}
        annotations:
          summary: '{{ or $labels.subject "More than one node" }} has not passed its checks'
          description: It takes no work until it has. Its Node page says why.

      - alert: GpucloudNodeDead
        expr: max by (subject) (gpucloud_alert{name="NodeDead"})
        labels: {severity: ticket}
        annotations:
          summary: '{{ with $labels.subject }}{{ . }} is Dead{{ else }}Many nodes are Dead{{ end }}'
          description: Nothing is placed there, and its gangs restart elsewhere. Bring it back, or delete its Node.

      - alert: GpucloudGangStalled
        expr: max by (subject) (gpucloud_alert{name="GangStalled"})
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: '{{ with $labels.subject }}{{ . }} has stalled{{ else }}Many gangs have stalled{{ end }}'
          description: It holds its GPUs and makes no progress. Its page names the worker that the others wait for.

      - alert: GpucloudJobRestarting
        expr: max by (subject) (gpucloud_alert{name="JobRestarting"})
        labels: {severity: ticket}
        annotations:
          summary: '{{ with $labels.subject }}{{ . }} keeps restarting{{ else }}Many jobs keep restarting{{ end }}'
          description: Its page says why each attempt ended.

      - alert: GpucloudDrainStuck
        expr: max by (subject) (gpucloud_alert{name="DrainStuck"})
        labels: {severity: ticket}
        annotations:
          summary: '{{ with $labels.subject }}The drain of {{ . }} is stuck{{ else }}Many drains are stuck{{ end }}'
          description: The Health page names the pod that stays, and what keeps it.

      - alert: GpucloudMaintenanceNodeHeld
        expr: max by (subject) (gpucloud_alert{name="MaintenanceNodeHeld"})
        labels: {severity: ticket}
        annotations:
          summary: '{{ or $labels.subject "More than one node" }} is ready for its maintenance'
          description: It is empty and cordoned. Uncordon it when the work is done, and its checks then run.

      - alert: GpucloudMaintenanceNodeFailed
        expr: max by (subject) (gpucloud_alert{name="MaintenanceNodeFailed"})
        labels: {severity: ticket}
        annotations:
          summary: '{{ or $labels.subject "More than one node" }} has failed its maintenance'
          description: It stays out, and counts against the limit, until it is retried or released.

      - alert: GpucloudMaintenanceStopped
        expr: max by (subject) (gpucloud_alert{name="MaintenanceStopped"})
        labels: {severity: ticket}
        annotations:
          summary: The maintenance {{ $labels.subject }} has stopped itself
          description: It takes no more nodes out until somebody resumes it. The Calendar page says what has failed.

      - alert: GpucloudMaintenanceBlocked
        expr: max by (subject) (gpucloud_alert{name="MaintenanceBlocked"})
        labels: {severity: ticket}
        annotations:
          summary: The maintenance {{ $labels.subject }} is blocked
          description: Its action lacks a setting, a right or a toleration. It goes on by itself once that is mended.

      - alert: GpucloudMaintenanceLate
        expr: max by (subject) (gpucloud_alert{name="MaintenanceLate"})
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The maintenance {{ $labels.subject }} is late
          description: It has missed its deadline, or is expected to. Move the deadline, or raise the limit.

      - alert: GpucloudSourceStale
        expr: max by (subject) (gpucloud_alert{name="SourceStale"})
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: '{{ with $labels.subject }}The watch of {{ . }} is stale{{ else }}Many watches are stale{{ end }}'
          description: What rests on it is out of date, other alerts included. The Controllers page says why.

      - alert: GpucloudAlertsUnlisted
        expr: max(gpucloud_alerts_unlisted) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} more alerts are firing than the console lists"
          description: "`kubectl get noderepairs` shows every repair."

      - alert: GpucloudRepairPaused
        expr: max(gpucloud_repair_paused) == 1
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: Automatic repair has been paused for 4 hours
          description: Faulty machines still take work meanwhile. The Health page says who paused it, and why.

      - alert: GpucloudRepairBudgetSpent
        expr: max(gpucloud_alert{name="RepairBudgetSpent"})
        labels: {severity: page}
        annotations:
          summary: The repair budget has stayed spent
          description: No other machine is drained until a slot is free. Quarantined machines keep theirs.

      - alert: GpucloudCordonCapReached
        expr: max(gpucloud_alert{name="CordonCapReached"})
        labels: {severity: page}
        annotations:
          summary: More machines report faults than may be cordoned
          description: Those over the cap still take work. Suspect a driver or a rollout.

      - alert: GpucloudLivenessFrozen
        expr: max(gpucloud_liveness_frozen) == 1
        labels: {severity: page}
        annotations:
          summary: Too many nodes fell silent at once
          description: None is declared Dead and no gang is restarted. Suspect the network or the API server.

      - alert: GpucloudHealthFeedStale
        expr: min(gpucloud_feed_stale{feed="health"}) == 1 or absent(gpucloud_feed_stale{feed="health"})
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The fleet's health is unknown
          description: The console is not scraped or cannot see faults, so the other rules are blind. See its Controllers page.

  - name: gpucloud
    rules:
      - alert: GpucloudNoLeader
        expr: max(gpucloud_leaders) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No worker leads"
          description: No job starts and no machine is repaired. The Controllers page says why.

      - alert: GpucloudWorkFailing
        expr: max by (queue) (gpucloud_work_queue_keys{stage="retrying"}) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The loop {{ $labels.queue }} keeps failing"
          description: The leader's log says why.

      - alert: GpucloudProviderUnknown
        expr: max by (provider) (gpucloud_provider_unknown) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.provider }} cannot be listed"
          description: Its pods get no traffic, and may still be running and costing money.

      - alert: GpucloudOrphanedMachines
        expr: max by (provider) (gpucloud_provider_orphans) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.provider }} has machines that no Machine owns"
          description: They are never terminated for you. The Capacity page names them.

      - alert: GpucloudChecksNotRun
        expr: max(gpucloud_checked_nodes{state="NotRun"}) > 0 or max(gpucloud_check_broken) == 1
        for: 2h
        labels: {severity: ticket}
        annotations:
          summary: A health check cannot test
          description: No machine is blamed for it. The Health page has the message, under Checks.

      - alert: GpucloudAcceptanceSlow
        expr: max(gpucloud_nodes_in_acceptance) > 0
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: New nodes have been held for acceptance for 6 hours
          description: They take no jobs. gpuctl checks says what each waits for.

      - alert: GpucloudMachinesFailingJobs
        expr: max(gpucloud_nodes_failing_jobs) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Some machines fail more jobs than their peers
          description: They are not drained for it. gpuctl ranking has the evidence.

      - alert: GpucloudPoolShort
        expr: max by (pool) (gpucloud_pool_machines_lacking) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "The pool {{ $labels.pool }} has not filled"
          description: The Capacity page has the refusal.

      - alert: GpucloudSiteSilent
        expr: min by (site) (gpucloud_site_age_seconds) > 900
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Nothing has been heard of {{ $labels.site }}"
          description: Each site keeps to its share of every quota meanwhile.
