//! What a node reports to Prometheus. `docs/monitoring.md` says how to read it.

use std::{array, sync::atomic::AtomicU64};

use bitshard_core::{
    command::{Command, Op},
    shard_batch::ShardReply,
};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::Instant;

use crate::state::commands::LazyReply;

type Label = [(&'static str, &'static str); 1];

/// Durations from 100 µs to 6.5 s.
#[derive(Clone)]
pub struct Timer(Histogram);

impl Default for Timer {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(0.0001, 2.0, 17)))
    }
}

impl Timer {
    pub fn observe_since(&self, start: Instant) {
        self.0.observe(start.elapsed().as_secs_f64());
    }
}

/// A counter for each operation, which is found without a lock. Operations with the same name share one.
pub struct ByCommand {
    family: Family<Label, Counter>,
    counters: [Counter; Op::SPECS.len()],
}

impl Default for ByCommand {
    fn default() -> Self {
        let family = Family::<Label, Counter>::default();
        Self {
            counters: array::from_fn(|index| family.get_or_create_owned(&[("command", Op::SPECS[index].name)])),
            family,
        }
    }
}

#[derive(Default)]
pub struct Metrics {
    commands: ByCommand,
    command_errors: ByCommand,
    pub read_seconds: Timer,
    pub write_seconds: Timer,
    pub gather_seconds: Timer,
    pub fsync_seconds: Timer,
    pub gathered_bytes: Counter,
    pub cache_hits: Counter,
    pub cache_misses: Counter,
    pub leader_changes: Counter,
    pub moved_bytes: Counter,
    pub snapshot_failures: Counter,
    pub memory_waits: Counter,
    pub lock_waits: Counter,
    pub aborted_transactions: Counter,
    pub prepared_transactions: Gauge,
    pub unconfirmed_commits: Gauge,
    pub oldest_prepared_seconds: Gauge<f64, AtomicU64>,
    pub memory_bytes: Gauge,
    pub fixed_memory_bytes: Gauge,
    pub max_memory_bytes: Gauge,
    pub data_bytes: Gauge,
    pub max_data_bytes: Gauge,
    pub is_damaged: Gauge,
    pub cache_bytes: Gauge,
    pub evaluations: Gauge,
    pub keys: Gauge,
    pub slots: Gauge,
    pub feature_level: Gauge,
    pub disk_bytes: Gauge,
    pub disk_free_bytes: Gauge,
    pub is_leader: Gauge,
    pub has_leader: Gauge,
    pub replica_lag_entries: Gauge,
    pub voters: Gauge,
    pub voters_in_touch: Gauge,
    pub slots_to_move: Gauge,
}

impl Metrics {
    pub fn count(&self, commands: &[Command], lazy_replies: &[LazyReply]) {
        for run in commands.chunk_by(|a, b| a.op.index() == b.op.index()) {
            self.commands.counters[run[0].op.index()].inc_by(run.len() as u64);
        }
        for (command, lazy_reply) in commands.iter().zip(lazy_replies) {
            if let LazyReply::Reply(ShardReply::Fault(_)) = lazy_reply {
                self.command_errors.counters[command.op.index()].inc();
            }
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("bitshard_node");
        registry.register("commands", "Commands answered", self.commands.family.clone());
        registry.register("command_errors", "Commands that failed", self.command_errors.family.clone());
        for (name, help, timer) in [
            ("read_seconds", "Time to answer the reads that share a barrier", &self.read_seconds),
            ("write_seconds", "Time to commit and apply one log entry of writes", &self.write_seconds),
            ("gather_seconds", "Time to gather and evaluate a BITOP or query", &self.gather_seconds),
            ("fsync_seconds", "Time to write and sync log entries", &self.fsync_seconds),
        ] {
            registry.register(name, help, timer.0.clone());
        }
        for (name, help, counter) in [
            ("gathered_bytes", "Operand bytes fetched from other shards", &self.gathered_bytes),
            ("cache_hits", "Cached operands that their owner confirmed as current", &self.cache_hits),
            ("cache_misses", "Operands that had to be fetched or computed", &self.cache_misses),
            ("leader_changes", "New leaders seen", &self.leader_changes),
            ("moved_bytes", "Bytes sent to other shards in slot moves", &self.moved_bytes),
            ("snapshot_failures", "Snapshots that could not be written", &self.snapshot_failures),
            ("memory_waits", "Log entries that waited for chunks to leave the heap", &self.memory_waits),
            ("lock_waits", "Requests that have waited for a transaction's lock", &self.lock_waits),
            ("aborted_transactions", "Transactions that took locks here, and aborted", &self.aborted_transactions),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, gauge) in [
            ("memory_bytes", "Memory that keys, receipts, stages, locks and kept replies take", &self.memory_bytes),
            ("fixed_memory_bytes", "The part of that which cannot leave memory", &self.fixed_memory_bytes),
            ("max_memory_bytes", "The limit on memory; 0 for none", &self.max_memory_bytes),
            ("data_bytes", "What the shard's data would take if all of it were in memory", &self.data_bytes),
            ("max_data_bytes", "The limit on that; 0 for none", &self.max_data_bytes),
            ("is_damaged", "1 if a segment of this node is known to be damaged", &self.is_damaged),
            ("cache_bytes", "Memory that cached operands take", &self.cache_bytes),
            ("evaluations", "BITOPs, queries and other long reads that run or wait", &self.evaluations),
            ("keys", "Keys in all databases", &self.keys),
            ("slots", "Slots that the shard owns", &self.slots),
            ("feature_level", "The feature level that the shard has reached", &self.feature_level),
            ("disk_bytes", "Size of the log, the snapshot and the segments", &self.disk_bytes),
            ("disk_free_bytes", "Room left on the data folder's disk", &self.disk_free_bytes),
            ("is_leader", "1 if this node leads its shard", &self.is_leader),
            ("has_leader", "1 if this node knows its shard's leader, or is blank", &self.has_leader),
            ("replica_lag_entries", "On a leader, how far its slowest replica is behind", &self.replica_lag_entries),
            ("voters", "On a leader, how many voters its shard should have", &self.voters),
            ("voters_in_touch", "On a leader, how many voters answer it and keep up", &self.voters_in_touch),
            ("slots_to_move", "Slots of the cluster that are not yet where they are wanted", &self.slots_to_move),
            ("unconfirmed_commits", "Commits that other shards have yet to confirm", &self.unconfirmed_commits),
            ("prepared_transactions", "Transactions that hold locks here", &self.prepared_transactions),
        ] {
            registry.register(name, help, gauge.clone());
        }
        let help = "How long the oldest of those has held them";
        registry.register("oldest_prepared_seconds", help, self.oldest_prepared_seconds.clone());
    }

    /// Sets the gauges to those of a node that has no replica.
    pub fn clear_replica(&self, is_blank: bool) {
        let Self { memory_bytes, cache_bytes, keys, slots, disk_bytes, is_leader, replica_lag_entries, .. } = self;
        for gauge in [memory_bytes, cache_bytes, keys, slots, disk_bytes, is_leader, replica_lag_entries] {
            gauge.set(0);
        }
        self.fixed_memory_bytes.set(0);
        self.data_bytes.set(0);
        self.is_damaged.set(0);
        self.slots_to_move.set(0);
        self.prepared_transactions.set(0);
        self.unconfirmed_commits.set(0);
        self.oldest_prepared_seconds.set(0.0);
        self.voters.set(0);
        self.voters_in_touch.set(0);
        self.feature_level.set(0);
        self.has_leader.set(is_blank.into());
    }
}
