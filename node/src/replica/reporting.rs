//! What a replica says about itself: its status for a survey, and its gauges for Prometheus.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{
    Directory,
    environment::Clock,
    node_status::{ReplicaStatus, TransactionFigures, Usage},
};
use bitshard_core::{Incarnation, slot::Slot};
use openraft::async_runtime::WatchReceiver;
use prometheus_client::metrics::counter::Counter;
use tokio::time::sleep;

use super::{HeavyWork, Leadership, Room, Stored};
use crate::{
    gather::Cache,
    host::Host,
    metrics::Metrics,
    raft::{self, Raft, StateView, convert::RaftValue},
    state::sizes::Sizes,
};

const MEASURE_EVERY: Duration = Duration::from_millis(200);

pub struct Reporter {
    raft: Raft,
    state: StateView,
    leadership: Arc<Leadership>,
    room: Arc<Room>,
    stored: Stored,
    incarnation: Incarnation,
    clock: Arc<dyn Clock>,
    lock_waits: Counter,
}

impl Reporter {
    pub fn new(
        raft: Raft,
        state: &StateView,
        leadership: &Arc<Leadership>,
        room: &Arc<Room>,
        stored: &Stored,
        incarnation: Incarnation,
        host: &Host,
    ) -> Self {
        let (clock, lock_waits) = (host.config.environment.clock.clone(), host.metrics.lock_waits.clone());
        let (state, leadership, room, stored) = (state.clone(), leadership.clone(), room.clone(), stored.clone());
        Self { raft, state, leadership, room, stored, incarnation, clock, lock_waits }
    }

    pub async fn status(&self, with_slot_sizes: bool) -> ReplicaStatus {
        let (disk_bytes, state) = (self.stored.disk_bytes(), self.state.read().await);
        let tables = Slot::all().filter(|_| with_slot_sizes).map(|slot| state.keys.table(slot));
        let slots = tables.map(|table| table.map(|table| (table.sizes(), table.keys())).unwrap_or_default());
        let (slot_sizes, slot_keys): (Vec<Sizes>, _) = slots.unzip();
        let (sizes, limits) = (state.sizes(), self.room.limits);
        let usage = |size: fn(Sizes) -> u64, limit_bytes| Usage {
            held_bytes: size(sizes),
            limit_bytes,
            slot_bytes: slot_sizes.iter().copied().map(size).collect(),
        };
        ReplicaStatus {
            leading: self.leadership.status().led_term.is_some(),
            term: self.raft.server_metrics().borrow_watched().vote.leader_id.term,
            last_log: RaftValue::from_raft(&self.raft.data_metrics().borrow_watched().last_log),
            applied_index: state.applied.map_or(0, |applied| applied.index),
            membership: state.membership.clone(),
            slots: state.ownership.owned().len() as u32,
            keys: state.keys.keys(),
            data_bytes: sizes.data,
            heap_bytes: sizes.heap,
            max_memory_bytes: limits.max_memory_bytes.unwrap_or(0),
            max_data_bytes: limits.max_data_bytes.unwrap_or(0),
            fixed: state.uses_segments().then(|| usage(Sizes::fixed, limits.max_memory_bytes)),
            disk: state.uses_segments().then(|| usage(Sizes::on_disk, Some(sizes.on_disk() + self.room.spare_disk()))),
            damage: self.stored.snapshots.segments.damage().map(|damage| damage.0),
            disk_bytes,
            disk_full: self.room.is_disk_full(),
            slot_bytes: slot_sizes.iter().map(|sizes| sizes.data).collect(),
            slot_keys,
            founded: state.incarnation == Some(self.incarnation),
            feature_level: state.level,
            transactions: Some(TransactionFigures {
                prepared: state.transactions.workspaces().len() as u64,
                oldest_ms: state.transactions.oldest().map_or(0, |since| self.clock.now().0.saturating_sub(since.0)),
                unconfirmed_commits: state.transactions.commits().len() as u64,
                aborts: state.transactions.aborts,
                lock_waits: self.lock_waits.get(),
            }),
        }
    }

    /// Keeps the gauges current, and with them what [`Room`] knows of the disk, and the size of the cache.
    pub(super) async fn keep_measuring(
        self: Arc<Self>,
        metrics: Arc<Metrics>,
        heavy_work: Arc<HeavyWork>,
        cache: Arc<Cache>,
        directory: Arc<Directory>,
    ) {
        let mut counted_aborts = 0;
        loop {
            self.measure(&metrics, &heavy_work, &cache, &directory).await;
            // The state's count starts again with each snapshot that a leader sends.
            let aborts = self.state.read().await.transactions.aborts;
            metrics.aborted_transactions.inc_by(aborts.saturating_sub(std::mem::replace(&mut counted_aborts, aborts)));
            sleep(MEASURE_EVERY).await;
        }
    }

    pub(super) async fn measure(
        &self,
        metrics: &Metrics,
        heavy_work: &HeavyWork,
        cache: &Cache,
        directory: &Directory,
    ) {
        let status = self.status(false).await;
        let sizes = self.state.read().await.sizes();
        cache.resize(self.room.limits.most_cached(sizes) as usize);
        let last = status.last_log.map_or(0, |last| last.index);
        let map = directory.map();
        let shard = map.iter().flat_map(|map| &map.shards).find(|shard| shard.incarnation == self.incarnation);
        let voters = shard.filter(|_| status.leading).map_or(0, |shard| shard.members.len());
        let in_touch = status.membership.newest_voters().intersection(&raft::in_touch(&self.raft)).count();
        let transactions = status.transactions.unwrap_or_default();
        metrics.oldest_prepared_seconds.set(transactions.oldest_ms as f64 / 1000.0);
        for (gauge, value) in [
            (&metrics.prepared_transactions, transactions.prepared),
            (&metrics.unconfirmed_commits, transactions.unconfirmed_commits),
            (&metrics.voters, voters as u64),
            (&metrics.voters_in_touch, in_touch as u64),
            (&metrics.memory_bytes, sizes.heap),
            (&metrics.fixed_memory_bytes, sizes.fixed()),
            (&metrics.data_bytes, sizes.data),
            (&metrics.is_damaged, status.damage.is_some().into()),
            (&metrics.evaluations, heavy_work.load() as u64),
            (&metrics.keys, status.keys),
            (&metrics.slots, status.slots.into()),
            (&metrics.feature_level, status.feature_level.number().into()),
            (&metrics.disk_bytes, status.disk_bytes),
            (&metrics.disk_free_bytes, self.room.measure_disk(sizes)),
            (
                &metrics.replica_lag_entries,
                raft::slowest_index(&self.raft).map_or(0, |index| last.saturating_sub(index)),
            ),
            (&metrics.slots_to_move, map.as_ref().map_or(0, |map| map.misplaced_slots().count() as u64)),
        ] {
            gauge.set(value as i64);
        }
    }
}
