//! Writing snapshots and purging the log, so that disk use and restart time follow the data and not its history.
//!
//! The log is purged only up to a snapshot that is on disk. A snapshot that cannot be written is no failure of the
//! replica, because the log still holds everything.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use bitshard_cluster::{Environment, environment::Threads, node_status::LogId};
use openraft::async_runtime::WatchReceiver;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep};

use super::{Room, Stored};
use crate::{
    Error,
    metrics::Metrics,
    raft::{self, Raft, StateView},
};

/// The folder may grow to twice the data and this much more.
const SLACK_BYTES: u64 = 32 << 20;
/// The log's index is in memory, and every entry takes time to replay. So the log may have only this many entries, and
/// one more for each [`BYTES_PER_ENTRY`] of data.
const SLACK_ENTRIES: u64 = 200_000;
const BYTES_PER_ENTRY: u64 = 2048;
/// How long the log is kept for a replica that lags. After that, the replica gets a snapshot.
const LAGGARD_PATIENCE: Duration = Duration::from_secs(30);
const CHECK_EVERY: Duration = Duration::from_millis(100);
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

/// What decides whether a snapshot is due.
#[derive(Clone, Copy)]
struct Sizes {
    memory_bytes: u64,
    /// The log and the snapshot together.
    folder_bytes: u64,
    free_disk_bytes: u64,
    /// How many applied entries the snapshot does not cover.
    new_entries: u64,
}

impl Sizes {
    fn call_for_snapshot(self) -> bool {
        // On a full disk, even a small gain is worth having.
        let slack_bytes = if self.free_disk_bytes < Room::RESERVE_BYTES { SLACK_BYTES / 3 } else { SLACK_BYTES };
        let is_too_large = self.folder_bytes > 2 * self.memory_bytes + slack_bytes;
        let is_too_long = self.new_entries > SLACK_ENTRIES + self.memory_bytes / BYTES_PER_ENTRY;
        self.new_entries > 0 && (is_too_large || is_too_long)
    }
}

pub struct Compactor {
    raft: Raft,
    state: StateView,
    room: Arc<Room>,
    stored: Stored,
    failures: Counter,
    threads: Threads,
}

impl Compactor {
    pub fn new(
        raft: Raft,
        state: &StateView,
        room: &Arc<Room>,
        stored: &Stored,
        metrics: &Metrics,
        env: &Environment,
    ) -> Self {
        let (failures, threads) = (metrics.snapshot_failures.clone(), env.threads.clone());
        Self { raft, state: state.clone(), room: room.clone(), stored: stored.clone(), failures, threads }
    }

    pub async fn run(self) {
        loop {
            sleep(CHECK_EVERY).await;
            if !self.sizes().await.call_for_snapshot() {
                continue;
            }
            match self.write_snapshot().await {
                Ok(()) => self.purge().await,
                Err(error) => {
                    tracing::warn!(%error, "cannot write a snapshot");
                    self.failures.inc();
                    sleep(FAILURE_PAUSE).await;
                }
            }
        }
    }

    async fn sizes(&self) -> Sizes {
        let (folder_bytes, free_disk_bytes) = (self.stored.disk_bytes(), self.room.free_disk_bytes());
        let state = self.state.read().await;
        let new_entries = LogId::index_after(state.applied).saturating_sub(self.stored.snapshots.next_index());
        Sizes { memory_bytes: state.memory_bytes(), folder_bytes, free_disk_bytes, new_entries }
    }

    async fn write_snapshot(&self) -> Result<(), Error> {
        let (state, snapshots, start) =
            (self.state.read().await.clone(), self.stored.snapshots.clone(), Instant::now());
        if !self.room.fits_snapshot(state.memory_bytes()) {
            return Err(Error::io(snapshots.path())(ErrorKind::StorageFull.into()));
        }
        self.threads.blocking(move || snapshots.write(state)).await?;
        let (bytes, elapsed_ms) = (self.stored.snapshots.disk_bytes(), start.elapsed().as_millis() as u64);
        tracing::debug!(bytes, elapsed_ms, "wrote a snapshot");
        Ok(())
    }

    async fn purge(&self) {
        let Some(covered) = self.stored.snapshots.next_index().checked_sub(1) else { return };
        let deadline = Instant::now() + LAGGARD_PATIENCE;
        let is_needed = || raft::slowest_index(&self.raft).is_some_and(|slowest| slowest < covered);
        while is_needed() && self.stored.log.disk_bytes() < self.room.free_disk_bytes() && Instant::now() < deadline {
            sleep(CHECK_EVERY).await;
        }
        // openraft purges no further than a snapshot that it has been shown.
        let data = self.raft.data_metrics();
        while data.borrow_watched().snapshot.is_none_or(|shown| shown.index < covered) {
            let _ = self.raft.trigger().snapshot().await;
            sleep(CHECK_EVERY / 10).await;
        }
        let _ = self.raft.trigger().purge_log(covered).await;
        // openraft puts the purge off while it is sending those entries. Until then, another snapshot would gain
        // nothing.
        while data.borrow_watched().purged.is_none_or(|purged| purged.index < covered) {
            sleep(CHECK_EVERY / 10).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const QUIET: Sizes =
        Sizes { memory_bytes: 100 * MIB, folder_bytes: 232 * MIB, free_disk_bytes: 1 << 40, new_entries: 9 };

    #[test]
    fn a_snapshot_is_due_when_the_folder_has_outgrown_its_data() {
        assert!(!QUIET.call_for_snapshot());
        assert!(Sizes { folder_bytes: 233 * MIB, ..QUIET }.call_for_snapshot());
        assert!(Sizes { memory_bytes: 99 * MIB, ..QUIET }.call_for_snapshot(), "deleting data makes one due too");
        assert!(Sizes { free_disk_bytes: MIB, ..QUIET }.call_for_snapshot(), "a full disk allows less slack");
    }

    #[test]
    fn a_snapshot_is_due_when_the_log_is_long_and_never_without_a_new_entry() {
        assert!(!Sizes { new_entries: 251_200, ..QUIET }.call_for_snapshot());
        assert!(Sizes { new_entries: 251_201, ..QUIET }.call_for_snapshot());
        assert!(!Sizes { new_entries: 0, folder_bytes: 1 << 40, ..QUIET }.call_for_snapshot());
    }
}
