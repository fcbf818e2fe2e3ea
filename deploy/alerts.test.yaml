# Tests for `promtool test rules`. Every alert must fire somewhere, and only where it should.
rule_files: [alerts.yaml]
tests:
  # Each alert fires for the instance "bad" alone.
  - interval: 1m
    input_series:
      - {series: 'up{job="j", instance="bad"}', values: 1x5 0x35}
      - {series: 'up{job="j", instance="good"}', values: 1x40}
      - {series: 'up{job="j", instance="unrelated"}', values: 0x40}
      - {series: 'bitshard_build_info{job="j", instance="bad"}', values: 1x5 stale}
      - {series: 'bitshard_build_info{job="j", instance="good"}', values: 1x40}

      - {series: 'bitshard_node_has_leader{instance="bad"}', values: 0x40}
      - {series: 'bitshard_node_has_leader{instance="good"}', values: 1x40}
      - {series: 'bitshard_node_has_leader{instance="blank"}', values: 0x40}
      - {series: 'bitshard_node_slots{instance="bad"}', values: 5000x40}
      - {series: 'bitshard_node_slots{instance="good"}', values: 5000x40}
      - {series: 'bitshard_node_slots{instance="blank"}', values: 0x40}

      - {series: 'bitshard_node_leader_changes_total{instance="bad"}', values: 0+1x40}
      - {series: 'bitshard_node_leader_changes_total{instance="good"}', values: 1x30 4x10}

      - {series: 'bitshard_node_replica_lag_entries{instance="bad"}', values: 20000x40}
      - {series: 'bitshard_node_replica_lag_entries{instance="good"}', values: 0x35 20000x5}

      - {series: 'bitshard_node_fixed_memory_bytes{instance="bad"}', values: 9e8x40}
      - {series: 'bitshard_node_fixed_memory_bytes{instance="good"}', values: 8e8x40}
      - {series: 'bitshard_node_fixed_memory_bytes{instance="unlimited"}', values: 9e8x40}
      - {series: 'bitshard_node_max_memory_bytes{instance="bad"}', values: 1e9x40}
      - {series: 'bitshard_node_max_memory_bytes{instance="good"}', values: 1e9x40}
      - {series: 'bitshard_node_max_memory_bytes{instance="unlimited"}', values: 0x40}

      - {series: 'bitshard_node_data_bytes{instance="bad"}', values: 9e9x40}
      - {series: 'bitshard_node_data_bytes{instance="good"}', values: 8e9x40}
      - {series: 'bitshard_node_data_bytes{instance="unlimited"}', values: 9e9x40}
      - {series: 'bitshard_node_max_data_bytes{instance="bad"}', values: 1e10x40}
      - {series: 'bitshard_node_max_data_bytes{instance="good"}', values: 1e10x40}
      - {series: 'bitshard_node_max_data_bytes{instance="unlimited"}', values: 0x40}

      - {series: 'bitshard_node_is_damaged{instance="bad"}', values: 0x30 1x10}
      - {series: 'bitshard_node_is_damaged{instance="good"}', values: 0x30 1x0 0x9}

      - {series: 'bitshard_node_memory_bytes{instance="bad"}', values: 1e8x40}
      - {series: 'bitshard_node_memory_bytes{instance="good"}', values: 1e8x40}
      - {series: 'bitshard_node_disk_bytes{instance="bad"}', values: 9e9x40}
      - {series: 'bitshard_node_disk_bytes{instance="good"}', values: 8e9x40}
      - {series: 'bitshard_node_disk_free_bytes{instance="bad"}', values: 1e9x40}
      - {series: 'bitshard_node_disk_free_bytes{instance="good"}', values: 2e9x40}

      - {series: 'bitshard_node_snapshot_failures_total{instance="bad"}', values: 0x35 1x5}
      - {series: 'bitshard_node_snapshot_failures_total{instance="good"}', values: 0x5 1x35}

      - {series: 'bitshard_node_fsync_seconds_bucket{instance="bad", le="0.1"}', values: 0+90x40}
      - {series: 'bitshard_node_fsync_seconds_bucket{instance="bad", le="1"}', values: 0+100x40}
      - {series: 'bitshard_node_fsync_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x40}
      - {series: 'bitshard_node_fsync_seconds_bucket{instance="good", le="0.1"}', values: 0+999x40}
      - {series: 'bitshard_node_fsync_seconds_bucket{instance="good", le="1"}', values: 0+1000x40}
      - {series: 'bitshard_node_fsync_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x40}

      - {series: 'bitshard_node_slots_to_move{instance="bad"}', values: 300x40}
      - {series: 'bitshard_node_slots_to_move{instance="good"}', values: 4000-50x40}
      - {series: 'bitshard_node_slots_to_move{instance="settled"}', values: 0x40}

      - {series: 'bitshard_router_commands_total{instance="bad", door="resp", command="setbit"}', values: 0+100x40}
      - {series: 'bitshard_router_commands_total{instance="good", door="resp", command="setbit"}', values: 0+10x40}
      - {series: 'bitshard_router_commands_total{instance="good", door="grpc", command="GetBit"}', values: 0+990x40}
      - {series: 'bitshard_router_command_errors_total{instance="bad", door="resp", command="setbit"}', values: 0+10x40}
      - {series: 'bitshard_router_command_errors_total{instance="good", door="resp", command="setbit"}', values: 0+10x40}

      - {series: 'bitshard_node_oldest_prepared_seconds{instance="bad"}', values: 0x38 40 100}
      - {series: 'bitshard_node_oldest_prepared_seconds{instance="good"}', values: 2x40}

      - {series: 'bitshard_router_refused_connections_total{instance="bad", door="resp"}', values: 0x37 9x3}
      - {series: 'bitshard_router_refused_connections_total{instance="good", door="resp"}', values: 0x5 9x35}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="BitshardProcessDown", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardNoLeader", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardLeaderFlapping", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardTransactionStuck", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardReplicaLagging", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardMemoryNearLimit", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardDataNearLimit", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardSegmentDamaged", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardDiskNearlyFull", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardSnapshotsFailing", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardSlowDisk", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardMoveStalled", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardCommandErrors", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardConnectionsRefused", instance="bad"}', value: 1}

  # Each instance leads a shard, and is named after its voters in touch and its voters.
  - interval: 1m
    input_series:
      - {series: 'bitshard_node_voters{instance="1 of 1"}', values: 1x20}
      - {series: 'bitshard_node_voters_in_touch{instance="1 of 1"}', values: 1x20}
      - {series: 'bitshard_node_voters{instance="2 of 3"}', values: 3x20}
      - {series: 'bitshard_node_voters_in_touch{instance="2 of 3"}', values: 2x20}
      - {series: 'bitshard_node_voters{instance="3 of 3"}', values: 3x20}
      - {series: 'bitshard_node_voters_in_touch{instance="3 of 3"}', values: 3x20}
      - {series: 'bitshard_node_voters{instance="3 of 5"}', values: 5x20}
      - {series: 'bitshard_node_voters_in_touch{instance="3 of 5"}', values: 3x20}
      - {series: 'bitshard_node_voters{instance="4 of 5"}', values: 5x20}
      - {series: 'bitshard_node_voters_in_touch{instance="4 of 5"}', values: 4x20}
      - {series: 'bitshard_node_voters{instance="5 of 5"}', values: 5x20}
      - {series: 'bitshard_node_voters_in_touch{instance="5 of 5"}', values: 5x20}
      - {series: 'bitshard_node_voters{instance="restarting"}', values: 3x20}
      - {series: 'bitshard_node_voters_in_touch{instance="restarting"}', values: 3x17 2x2}
      - {series: 'bitshard_node_voters{instance="follower"}', values: 0x20}
      - {series: 'bitshard_node_voters_in_touch{instance="follower"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BitshardRedundancyLost", instance="2 of 3"}', value: 1}
          - {labels: '{alertname="BitshardRedundancyLost", instance="3 of 5"}', value: 1}
          - {labels: '{alertname="BitshardReplicaMissing", instance="4 of 5"}', value: 1}

  # The clock starts at 0, and the alerts are read 27 hours later. Each job is a cluster.
  - interval: 5m
    input_series:
      - {series: 'bitshard_router_last_backup_timestamp_seconds{job="old", instance="a"}', values: 60x330}
      - {series: 'bitshard_router_last_backup_timestamp_seconds{job="old", instance="starting"}', values: 0x330}
      - {series: 'bitshard_router_last_backup_timestamp_seconds{job="recent", instance="a"}', values: 60x300 90000x30}
      - {series: 'bitshard_router_last_backup_timestamp_seconds{job="recent", instance="behind"}', values: 60x330}
      - {series: 'bitshard_router_last_backup_timestamp_seconds{job="none", instance="replaced"}', values: 0x200}
      - {series: 'bitshard_router_last_backup_timestamp_seconds{job="none", instance="a"}', values: _x200 0x130}
      - {series: 'bitshard_router_last_backup_timestamp_seconds{job="young", instance="a"}', values: _x200 0x130}

      - {series: 'bitshard_certificate_expiry_timestamp_seconds{job="ending"}', values: 1200000x330}
      - {series: 'bitshard_certificate_expiry_timestamp_seconds{job="ended"}', values: 60x330}
      - {series: 'bitshard_certificate_expiry_timestamp_seconds{job="renewed"}', values: 1200000x300 9000000x30}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 27h
        exp_samples:
          - {labels: '{alertname="BitshardBackupOverdue", job="old"}', value: 1}
          - {labels: '{alertname="BitshardNeverBackedUp", job="none"}', value: 1}
          - {labels: '{alertname="BitshardCertificateExpiring", job="ending"}', value: 1}
          - {labels: '{alertname="BitshardCertificateExpiring", job="ended"}', value: 1}
