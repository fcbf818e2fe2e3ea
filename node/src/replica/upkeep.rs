//! What a replica does unasked, and what it says of itself.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bitshard_proto::{
    internal::{ClusterMap, Empty, ReplicaStatus, proposal::Action},
    slot::Slot,
};
use openraft::async_runtime::WatchReceiver;
use tokio::{sync::watch, time::sleep};

use super::Replica;
use crate::{raft::convert::Twin, work};

pub(super) const UPKEEP_EVERY: Duration = Duration::from_millis(100);
/// With the time that a sync takes, within the second that `--fsync everysec` may lose.
const SYNC_EVERY: Duration = Duration::from_millis(750);

impl Replica {
    pub(super) async fn keep_up(self: Arc<Self>, applied_maps: watch::Receiver<Option<Arc<ClusterMap>>>) {
        tokio::join!(
            self.found(),
            self.keep_publishing(applied_maps),
            self.keep_ticking(),
            self.keep_syncing(),
            self.keep_finishing_moves(),
            self.keep_compacting(),
            self.keep_measuring(),
        );
    }

    async fn keep_publishing(&self, mut applied_maps: watch::Receiver<Option<Arc<ClusterMap>>>) {
        applied_maps.mark_changed();
        while applied_maps.changed().await.is_ok() {
            let map = applied_maps.borrow_and_update().as_deref().cloned();
            map.map(|map| self.host.shards.offer(map));
        }
    }

    async fn keep_ticking(&self) {
        loop {
            let is_due = self.state.read().await.next_tick_ms() <= work::now_ms();
            let has_ticked = is_due && self.propose(Action::Tick(Empty {})).await.is_ok();
            // One tick sweeps only so many keys. What it leaves does not wait a whole round.
            let state = self.state.read().await;
            let has_backlog = has_ticked && state.next_tick_ms() <= state.clock_ms;
            drop(state);
            sleep(if has_backlog { UPKEEP_EVERY / 10 } else { UPKEEP_EVERY }).await;
        }
    }

    async fn keep_syncing(&self) {
        loop {
            sleep(SYNC_EVERY).await;
            if self.has_unsynced_entries.swap(false, Relaxed)
                && let Err(error) = self.log.sync().await
            {
                tracing::error!(%error, "cannot sync the log");
                let _ = self.raft.shutdown().await;
            }
            self.log.trim_cache();
            self.tickets.expire();
        }
    }

    async fn keep_finishing_moves(&self) {
        loop {
            self.stands(|standing| standing.is_serving).await;
            let frozen = self.state.read().await.ownership.frozen().cloned();
            if let Some(step) = frozen
                && let Err(reason) = self.send_slots(&step).await
            {
                tracing::debug!(cause = reason.describe(), "a frozen move did not finish");
            }
            sleep(UPKEEP_EVERY).await;
        }
    }

    async fn keep_measuring(&self) {
        loop {
            self.disk_free_bytes.store(self.host.folder.free_bytes(), Relaxed);
            self.update_gauges().await;
            sleep(2 * UPKEEP_EVERY).await;
        }
    }

    pub(super) async fn update_gauges(&self) {
        let (metrics, status) = (&self.host.metrics, self.status(false).await);
        let last = status.last_log.map_or(0, |last| last.index);
        for (gauge, value) in [
            (&metrics.memory_bytes, status.memory_bytes),
            (&metrics.evaluations, self.gatherer.load() as u64),
            (&metrics.keys, status.keys),
            (&metrics.slots, status.slots.into()),
            (&metrics.disk_bytes, status.disk_bytes),
            (&metrics.disk_free_bytes, self.disk_free_bytes.load(Relaxed)),
            (&metrics.replica_lag_entries, self.slowest_index().map_or(0, |slowest| last.saturating_sub(slowest))),
            (&metrics.slots_to_move, self.host.shards.map().map_or(0, |map| map.misplaced_slots() as u64)),
        ] {
            gauge.set(value as i64);
        }
    }

    /// On a leader, how far the log of its slowest replica reaches.
    pub(super) fn slowest_index(&self) -> Option<u64> {
        let data = self.raft.data_metrics();
        data.borrow_watched().replication.as_ref()?.values().map(|id| id.map_or(0, |id| id.index)).min()
    }

    pub async fn status(&self, with_slot_sizes: bool) -> ReplicaStatus {
        let (standing, state) = (self.standing(), self.state.read().await);
        let tables = Slot::all().filter(|_| with_slot_sizes).map(|slot| state.keys.table(slot));
        let sizes = tables.map(|table| table.map_or((0, 0), |table| (table.memory_bytes(), table.keys())));
        let (slot_bytes, slot_keys) = sizes.unzip();
        ReplicaStatus {
            leading: standing.led_term.is_some(),
            leader: standing.led_term.map_or(standing.other_leader, |_| self.target.node),
            term: self.raft.server_metrics().borrow_watched().vote.leader_id.term,
            last_log: Twin::of(&self.raft.data_metrics().borrow_watched().last_log),
            applied_index: state.applied.map_or(0, |applied| applied.index),
            membership: Some(state.membership.clone()),
            slots: state.ownership.owned().len() as u32,
            keys: state.keys.keys(),
            memory_bytes: state.memory_bytes(),
            disk_bytes: self.log.disk_bytes() + self.snapshots.disk_bytes(),
            max_memory_bytes: self.host.config.max_memory_bytes.unwrap_or(0),
            slot_bytes,
            slot_keys,
            founded: state.incarnation == self.target.incarnation,
        }
    }
}
