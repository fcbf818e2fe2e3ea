//! Purging the log, which happens only up to a snapshot that is on disk.
//!
//! A leader keeps the entries that a lagging replica still needs, for as long as that is cheaper than sending all the data.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::node_status::LogId;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use super::{
    Room, Stored,
    compaction::{BYTES_PER_ENTRY, SLACK_BYTES},
};
use crate::{
    Config,
    raft::{self, Progress, Raft, StateView},
};

/// The log is kept for any laggard for the first of these times, and for one that does not answer for the second at most.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
const SILENT_PATIENCE: Duration = Duration::from_secs(600);
/// Each entry of the log takes about 40 bytes of memory, so one is kept for this much of `--max-memory` at most.
const MEMORY_BYTES_PER_ENTRY: u64 = 512;
const CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct Purger {
    raft: Raft,
    state: StateView,
    room: Arc<Room>,
    stored: Stored,
    slack_entries: u64,
}

impl Purger {
    pub fn new(raft: Raft, state: &StateView, room: &Arc<Room>, stored: &Stored, config: &Config) -> Self {
        let (state, room, stored) = (state.clone(), room.clone(), stored.clone());
        Self { raft, state, room, stored, slack_entries: config.slack_entries }
    }

    pub async fn run(self) {
        // The oldest snapshot whose entries are not all purged: since when it has been known, and where it ends.
        let mut waiting: Option<(Instant, u64)> = None;
        loop {
            sleep(CHECK_EVERY).await;
            let (start, covered) = (self.first_index(), self.stored.snapshots.next_index());
            waiting.take_if(|(_, end)| *end <= start);
            if covered > start {
                let (since, _) = waiting.get_or_insert((Instant::now(), covered));
                let end = self.first_needed(since.elapsed(), covered).await.min(covered);
                if end > start {
                    self.purge_through(end - 1).await;
                }
            }
        }
    }

    fn first_index(&self) -> u64 {
        LogId::index_after(self.stored.log.state().purged)
    }

    /// Returns the first entry that is kept for another replica.
    async fn first_needed(&self, waited: Duration, covered: u64) -> u64 {
        let (start, data_bytes) = (self.first_index(), self.state.read().await.sizes().data);
        let by_memory = self.room.limits.max_memory_bytes.map_or(u64::MAX, |bytes| bytes / MEMORY_BYTES_PER_ENTRY);
        let is_cheaper = self.stored.log.bytes_before(covered) <= data_bytes + SLACK_BYTES
            && covered - start <= self.slack_entries + (data_bytes / BYTES_PER_ENTRY).min(by_memory);
        if self.room.is_disk_nearly_full() || self.room.has_full_peer() || !(is_cheaper || waited < LEAST_PATIENCE) {
            return u64::MAX;
        }
        // One that answers and lacks purged entries is being sent a snapshot, and needs all that follows that.
        let is_awaited = |it: &Progress| it.answers || (it.next_index >= start && waited < SILENT_PATIENCE);
        raft::progress(&self.raft).into_iter().filter(is_awaited).map(|it| it.next_index).min().unwrap_or(u64::MAX)
    }

    async fn purge_through(&self, index: u64) {
        // openraft purges no further than a snapshot that it has been shown.
        let data = self.raft.data_metrics();
        while data.borrow_watched().snapshot.is_none_or(|shown| shown.index < index) {
            let _ = self.raft.trigger().snapshot().await;
            sleep(CHECK_EVERY / 10).await;
        }
        // It puts the purge off while it is sending those entries.
        let _ = self.raft.trigger().purge_log(index).await;
    }
}
