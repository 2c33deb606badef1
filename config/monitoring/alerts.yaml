# Prometheus alert rules for Allotter. Only the first depends on the name of the scrape job.
groups:
  - name: allotter-server
    rules:
      - alert: AllotterDown
        expr: absent(up{job="allotter"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No Allotter server can be scraped
          description: While it is down nothing new starts, and after server.node_timeout agents stop their tasks.

      - alert: AllotterStoreStalled
        expr: allotter_store_stalled == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its store"
          description: It refuses every change and starts nothing. Free or mend the disk, and it carries on by itself.

      - alert: AllotterDiskFull
        expr: allotter_store_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses new work for lack of disk"
          description: Free some space on the disk of its data directory, or raise its limit on file sizes.

      - alert: AllotterHistoryStalled
        expr: allotter_history_stalled == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its history"
          description: Scheduling goes on, but `allotter usage` fails and the unwritten runs pile up. The server's log has the cause.

      - alert: AllotterCommitsSlow
        expr: histogram_quantile(0.99, rate(allotter_store_commit_seconds_bucket[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Commits on {{ $labels.instance }} take up to {{ $value | humanizeDuration }}"
          description: Every change and every start waits for one. Put the data directory on a local disk that is not busy.

      - alert: AllotterRoundsSlow
        expr: histogram_quantile(0.99, rate(allotter_round_seconds_bucket[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Scheduling rounds in {{ $labels.partition }} take up to {{ $value | humanizeDuration }}"
          description: Calls wait meanwhile. See whether the server is short of cpu, or very large gangs are waiting.

      - alert: AllotterConfigRefused
        expr: allotter_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its configuration file"
          description: It goes on with the last one that it took, but may fail to restart. `allotter config reload` shows the faulty line.

      - alert: AllotterMetersUnsaved
        expr: allotter_meters_unsaved == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot save past shares and budgets"
          description: The next leader would not know what has been used meanwhile. The log has the cause.

  - name: allotter-cluster
    rules:
      - alert: AllotterNoOpenNodes
        expr: >-
          allotter_nodes{state="open"} == 0
          and on (job, instance, partition) allotter_queue_waiting_tasks{queue="root"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Work waits in {{ $labels.partition }}, which has no open node"
          description: Any nodes that it has are drained, silent or lost. `allotter nodes` says which.

      - alert: AllotterNodesLost
        expr: allotter_nodes{state="lost"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Lost nodes in {{ $labels.partition }}: {{ $value }}"
          description: Their agents have been silent for server.node_timeout. Start the agents again, or remove the nodes.

      - alert: AllotterGuaranteeUnmet
        expr: >-
          max by (job, instance, partition, queue) (allotter_queue_requested / (allotter_queue_guaranteed > 0)) < 0.8
          and allotter_queue_waiting_tasks > 0
        for: 30m
        # No metric tells a wait for capacity from one that the queue's own limits intend.
        labels: { severity: info }
        annotations:
          summary: "Work waits in {{ $labels.queue }} of {{ $labels.partition }}, which holds {{ $value | humanizePercentage }} of its guarantee"
          description: A limit, a constraint or a lack of nodes keeps it from its share. `allotter why APP` says which.

      - alert: AllotterBudgetLow
        expr: allotter_budget_left_resource_seconds / (allotter_budget_resource_seconds > 0) < 0.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.scope }}'s budget of {{ $labels.resource }} in {{ $labels.queue }} of {{ $labels.partition }} has {{ $value | humanizePercentage }} left this {{ $labels.period }}"
          description: Once it is spent, work that asks for that resource waits until it renews. `allotter queues` says whose it is.

      - alert: AllotterAppWaitsLong
        expr: allotter_queue_longest_wait_seconds{queue="root"} > 12 * 3600
        labels: { severity: info }
        annotations:
          summary: "An app in {{ $labels.partition }} has waited {{ $value | humanizeDuration }} to start"
          description: It may ask for what no node has. `allotter apps` gives the reason for each wait.

      - alert: AllotterEvictionsHigh
        expr: >-
          sum by (job, instance) (increase(allotter_evictions_total[30m]))
          / (sum by (job, instance) (increase(allotter_placements_total[30m])) > 100) > 0.25
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Evictions on {{ $labels.instance }} come to {{ $value | humanizePercentage }} of placements"
          description: Their work is lost. For guarantees and priorities raise min_runtime, and for pressure lower overcommit.admit.
