# Tests for `promtool test rules`. Each alert must fire for the instance "bad", and for no other instance.
rule_files: [alerts.yaml]
tests:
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

      - {series: 'bitshard_node_memory_bytes{instance="bad"}', values: 9e8x40}
      - {series: 'bitshard_node_memory_bytes{instance="good"}', values: 8e8x40}
      - {series: 'bitshard_node_memory_bytes{instance="unlimited"}', values: 9e8x40}
      - {series: 'bitshard_node_max_memory_bytes{instance="bad"}', values: 1e9x40}
      - {series: 'bitshard_node_max_memory_bytes{instance="good"}', values: 1e9x40}
      - {series: 'bitshard_node_max_memory_bytes{instance="unlimited"}', values: 0x40}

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

      - {series: 'bitshard_router_refused_connections_total{instance="bad", door="resp"}', values: 0x37 9x3}
      - {series: 'bitshard_router_refused_connections_total{instance="good", door="resp"}', values: 0x5 9x35}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="BitshardProcessDown", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardNoLeader", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardLeaderFlapping", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardReplicaLagging", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardMemoryNearLimit", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardDiskNearlyFull", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardSnapshotsFailing", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardSlowDisk", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardMoveStalled", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardCommandErrors", instance="bad"}', value: 1}
          - {labels: '{alertname="BitshardConnectionsRefused", instance="bad"}', value: 1}
