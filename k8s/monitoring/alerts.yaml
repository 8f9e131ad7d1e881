# A Prometheus rule file. For the Prometheus Operator, this is the spec of a PrometheusRule.
# Route by the label object_namespace to tell the team whose objects an alert is about.
groups:
  - name: reconfleet
    rules:
      - alert: ReconfleetNotScraped
        expr: absent(up{job="reconfleet"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No pod of the fleet answers Prometheus.
          description: Check the pods, and networkPolicy.metricsFrom in the chart's values.

      - alert: ReconfleetNotWatching
        expr: |
          count by (namespace) (up{job="reconfleet"})
          unless count by (namespace) (reconfleet_replicas{job="reconfleet"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No watcher leads in {{ $labels.namespace }}, or Redis is away or full.
          description: Changes are not being noticed. Read the watchers' logs.

      - alert: ReconfleetWatchFailing
        expr: max by (namespace, kind) (reconfleet_watch_failing{job="reconfleet"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Changes to objects of kind {{ $labels.kind }} are not being noticed.
          description: Look for "Not watching" in the leader's log, and run `reconfleet doctor --role watcher`.

      - alert: ReconfleetLaneUnserved
        expr: max by (namespace, lane) (reconfleet_replicas{job="reconfleet"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica serves the lane {{ $labels.lane }}.
          description: Its keys wait. Check the worker pods, and their CONTROLLERS.

      - alert: ReconfleetShardsUnowned
        expr: sum by (namespace, lane) (reconfleet_shards_owned{job="reconfleet"}) < 64
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value }} of the 64 shards of {{ $labels.lane }} have a consumer.
          description: Run `reconfleet status`. A worker that is not scraped also causes this.

      - alert: ReconfleetHeld
        expr: max by (namespace, name) (reconfleet_held{job="reconfleet"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The fleet is not acting on any {{ $labels.name }}.
          description: The controller that it replaces holds its Lease. Scale that one to zero.

      - alert: ReconfleetApprovalWaiting
        expr: max by (namespace, name, object_namespace) (reconfleet_approvals_waiting{job="reconfleet"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} changes of {{ $labels.name }} wait for approval{{ with $labels.object_namespace }} in {{ . }}{{ end }}."
          description: One may be a revocation that someone meant. Run `reconfleet status`, then `show`.

      - alert: ReconfleetKeysStalled
        expr: max by (namespace, name, object_namespace) (reconfleet_stalled_keys{job="reconfleet"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects of kind {{ $labels.name }} need a person{{ with $labels.object_namespace }} in {{ . }}{{ end }}."
          description: They are refused or halted, or their targets miss pods. `reconfleet status` says why.

      - alert: ReconfleetKeysFailing
        expr: max by (namespace, name, object_namespace) (reconfleet_failing_keys{job="reconfleet"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} objects of kind {{ $labels.name }} keep failing{{ with $labels.object_namespace }} in {{ . }}{{ end }}."
          description: "`reconfleet status` lists them, and `reconfleet explain` says why."

      - alert: ReconfleetWorkspacesDrifted
        expr: max by (namespace, object_namespace) (reconfleet_workspaces_drifted{job="reconfleet"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Workspaces have drift{{ with $labels.object_namespace }} in {{ . }}{{ end }}."
          description: Their policies allow no update. The condition UpToDate says what differs.

      - alert: ReconfleetWorkspacesWaiting
        expr: max by (namespace, object_namespace) (reconfleet_workspaces_waiting{job="reconfleet"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} Workspaces wait{{ with $labels.object_namespace }} in {{ . }}{{ end }}."
          description: They wait for an approval or for another Workspace. The condition Synced says which.

      - alert: ReconfleetKeysWaiting
        expr: |
          histogram_quantile(0.9, sum by (namespace, name, le) (
            rate(workqueue_queue_duration_seconds_bucket{job="reconfleet"}[15m])
          )) > 300
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Objects of kind {{ $labels.name }} wait over five minutes for a slot.
          description: Raise the concurrency or add workers, unless AWS is throttling.

      - alert: ReconfleetRunStuck
        expr: |
          max by (namespace, name) (workqueue_longest_running_processor_seconds{job="reconfleet"})
          > 1800
        labels: {severity: warning}
        annotations:
          summary: A run of a {{ $labels.name }} has lasted over 30 minutes.
          description: "`reconfleet status` names the key and its replica."

      - alert: ReconfleetLeasesLost
        expr: sum by (namespace) (increase(reconfleet_leases_lost_total{job="reconfleet"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Runs are outliving their leases, and being repeated.
          description: Look for workers that are short of CPU, and for a slow or restarting Redis.

      - alert: ReconfleetAwsThrottling
        expr: |
          sum by (namespace) (rate(aws_api_requests_total{job="reconfleet", error_code=~"Throttl.*"}[10m]))
          / sum by (namespace) (rate(aws_api_requests_total{job="reconfleet"}[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: AWS throttles {{ $value | humanizePercentage }} of the fleet's requests.
          description: Look for another client of the account's API budget. More workers will not help.
