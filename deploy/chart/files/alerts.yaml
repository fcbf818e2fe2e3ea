# Prometheus alert rules for bitshard. docs/monitoring.md says what to do about each alert.
# The chart adds a label selector to every metric here, so no expression may have one of its own.
groups:
  - name: bitshard
    rules:
      - alert: BitshardProcessDown
        # Matches any target that reported bitshard's metrics in the last hour.
        expr: up == 0 and on (job, instance) last_over_time(bitshard_build_info[1h])
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer."}

      - alert: BitshardNoLeader
        # The slot condition excludes blank nodes, which have not joined a shard and so have no leader.
        expr: bitshard_node_has_leader == 0 and bitshard_node_slots > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} knows no leader of its shard."}

      - alert: BitshardRedundancyLost
        # The voters in touch are a bare majority. A shard of one node never had more, so it is left out.
        expr: bitshard_node_voters_in_touch <= floor((bitshard_node_voters > 1) / 2) + 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "One more failure stops the shard that {{ $labels.instance }} leads."}

      - alert: BitshardReplicaMissing
        expr: (bitshard_node_voters_in_touch < bitshard_node_voters) > floor(bitshard_node_voters / 2) + 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The shard that {{ $labels.instance }} leads lacks a replica, but can lose another."}

      - alert: BitshardLeaderFlapping
        expr: increase(bitshard_node_leader_changes_total[15m]) > 5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps seeing new leaders."}

      - alert: BitshardTransactionStuck
        expr: bitshard_node_oldest_prepared_seconds > 30
        labels: {severity: critical}
        annotations: {summary: "A transaction keeps keys locked at the shard of {{ $labels.instance }}."}

      - alert: BitshardReplicaLagging
        expr: bitshard_node_replica_lag_entries > 10000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A replica in the shard of {{ $labels.instance }} is far behind."}

      - alert: BitshardMemoryNearLimit
        expr: bitshard_node_fixed_memory_bytes / (bitshard_node_max_memory_bytes > 0) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} will soon refuse writes for lack of memory."}

      - alert: BitshardDataNearLimit
        expr: bitshard_node_data_bytes / (bitshard_node_max_data_bytes > 0) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} will soon refuse writes at its --max-data."}

      - alert: BitshardSegmentDamaged
        expr: bitshard_node_is_damaged == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has a damaged file, and has not been mended."}

      - alert: BitshardDiskNearlyFull
        # The next snapshot may have to write all that is on the heap.
        expr: bitshard_node_disk_free_bytes < bitshard_node_memory_bytes + bitshard_node_disk_bytes / 10 + 512 * 1024 * 1024
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} will soon refuse writes for lack of disk."}

      - alert: BitshardSnapshotsFailing
        expr: increase(bitshard_node_snapshot_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} failed to write a snapshot."}

      - alert: BitshardSlowDisk
        expr: histogram_quantile(0.99, rate(bitshard_node_fsync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is slow to sync its log."}

      - alert: BitshardMoveStalled
        expr: bitshard_node_slots_to_move > 0 and changes(bitshard_node_slots_to_move[15m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} slots wait to move, and none has moved for a long time."}

      - alert: BitshardCommandErrors
        expr: |
          sum without (door, command) (rate(bitshard_router_command_errors_total[5m]))
            / sum without (door, command) (rate(bitshard_router_commands_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of the commands on {{ $labels.instance }} fail."}

      - alert: BitshardConnectionsRefused
        expr: sum without (door) (increase(bitshard_router_refused_connections_total[5m])) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is turning clients away."}

      - alert: BitshardBackupOverdue
        # By cluster, so that a router's restart does not start the alert afresh.
        expr: |
          time() - max by (job, namespace, app_kubernetes_io_instance)
            (bitshard_router_last_backup_timestamp_seconds > 0) > 26 * 3600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The last backup was made {{ $value | humanizeDuration }} ago."}

      - alert: BitshardNeverBackedUp
        expr: max by (job, namespace, app_kubernetes_io_instance) (bitshard_router_last_backup_timestamp_seconds) == 0
        for: 26h
        labels: {severity: warning}
        annotations: {summary: "The cluster has no record of any backup."}

      - alert: BitshardCertificateExpiring
        expr: bitshard_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} ends within 14 days."}
