//! Writing snapshots and purging the log, so that disk use and restart time follow the data and not its history.
//!
//! The log is purged only up to a snapshot that is on disk. A snapshot that cannot be written is no failure of the
//! replica, because the log still holds everything.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use bitshard_cluster::{environment::Threads, node_status::LogId};
use openraft::async_runtime::WatchReceiver;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep};

use super::{Room, Stored};
use crate::{
    Config, Error,
    metrics::Metrics,
    raft::{self, Raft, StateView},
};

/// The log and the snapshot may grow to twice the data and this much more. With the reserve, that is 32 MiB.
const SLACK_BYTES: u64 = 24 << 20;
/// The log may have [`Config::slack_entries`], and one more entry for this much data.
const BYTES_PER_ENTRY: u64 = 2048;
/// On a disk that is nearly full, a log of this size is worth a snapshot, and so is the loss of this share of the data.
const TIGHT_LOG_BYTES: u64 = 12 << 20;
const SHRUNK_SHARE: u64 = 16;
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
    log_bytes: u64,
    /// The most data that there has been since the last snapshot.
    peak_memory_bytes: u64,
    /// How many applied entries the snapshot does not cover.
    new_entries: u64,
    slack_entries: u64,
    is_disk_nearly_full: bool,
    has_full_peer: bool,
}

impl Sizes {
    fn call_for_snapshot(self) -> bool {
        let is_too_large = self.folder_bytes > 2 * self.memory_bytes + SLACK_BYTES;
        let is_too_long = self.new_entries > self.slack_entries + self.memory_bytes / BYTES_PER_ENTRY;
        let has_shrunk = self.peak_memory_bytes - self.memory_bytes > self.peak_memory_bytes / SHRUNK_SHARE;
        let frees_own_disk = self.is_disk_nearly_full && (has_shrunk || self.log_bytes > TIGHT_LOG_BYTES);
        // A full follower may have room for the data that is left, though not for the log that led to it.
        let frees_peer = self.has_full_peer && has_shrunk;
        self.new_entries > 0 && (is_too_large || is_too_long || frees_own_disk || frees_peer)
    }
}

pub struct Compactor {
    raft: Raft,
    state: StateView,
    room: Arc<Room>,
    stored: Stored,
    failures: Counter,
    slack_entries: u64,
    threads: Threads,
}

impl Compactor {
    pub fn new(
        raft: Raft,
        state: &StateView,
        room: &Arc<Room>,
        stored: &Stored,
        metrics: &Metrics,
        config: &Config,
    ) -> Self {
        let (failures, threads) = (metrics.snapshot_failures.clone(), config.environment.threads.clone());
        let slack_entries = config.slack_entries;
        Self {
            raft,
            state: state.clone(),
            room: room.clone(),
            stored: stored.clone(),
            failures,
            slack_entries,
            threads,
        }
    }

    pub async fn run(self) {
        // What there was before a restart is unknown, so a disk that is short gets one snapshot in any case.
        let mut peak_memory_bytes = u64::MAX;
        loop {
            sleep(CHECK_EVERY).await;
            let (sizes, start) = (self.sizes(peak_memory_bytes).await, Instant::now());
            peak_memory_bytes = sizes.peak_memory_bytes;
            if !sizes.call_for_snapshot() {
                continue;
            }
            match self.write_snapshot().await {
                Ok(()) => {
                    peak_memory_bytes = sizes.memory_bytes;
                    let elapsed = start.elapsed();
                    self.purge().await;
                    // A disk that stays nearly full must not spend all its time on snapshots.
                    if sizes.is_disk_nearly_full {
                        sleep(elapsed).await;
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot write a snapshot");
                    self.failures.inc();
                    sleep(FAILURE_PAUSE).await;
                }
            }
        }
    }

    async fn sizes(&self, earlier_peak_bytes: u64) -> Sizes {
        let (folder_bytes, log_bytes) = (self.stored.disk_bytes(), self.stored.log.disk_bytes());
        let (is_disk_nearly_full, has_full_peer) = (self.room.is_disk_nearly_full(), self.room.has_full_peer());
        let state = self.state.read().await;
        Sizes {
            memory_bytes: state.memory_bytes(),
            folder_bytes,
            log_bytes,
            peak_memory_bytes: earlier_peak_bytes.max(state.memory_bytes()),
            new_entries: LogId::index_after(state.applied).saturating_sub(self.stored.snapshots.next_index()),
            slack_entries: self.slack_entries,
            is_disk_nearly_full,
            has_full_peer,
        }
    }

    async fn write_snapshot(&self) -> Result<(), Error> {
        let (state, snapshots, start) =
            (self.state.read().await.clone(), self.stored.snapshots.clone(), Instant::now());
        if !self.room.fits_snapshot(state.memory_bytes()) {
            return Err(Error::io(snapshots.path())(ErrorKind::StorageFull.into()));
        }
        let has_locks = state.transactions.has_locks();
        self.threads.blocking(move || snapshots.write(state)).await?;
        let (bytes, elapsed_ms) = (self.stored.snapshots.disk_bytes(), start.elapsed().as_millis() as u64);
        tracing::debug!(has_locks, bytes, elapsed_ms, "wrote a snapshot");
        Ok(())
    }

    async fn purge(&self) {
        let Some(covered) = self.stored.snapshots.next_index().checked_sub(1) else { return };
        let deadline = Instant::now() + LAGGARD_PATIENCE;
        let is_needed = || raft::slowest_index(&self.raft).is_some_and(|slowest| slowest < covered);
        let can_wait = || !self.room.is_disk_nearly_full() && !self.room.has_full_peer() && Instant::now() < deadline;
        while is_needed() && can_wait() {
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
    const QUIET: Sizes = Sizes {
        memory_bytes: 100 * MIB,
        folder_bytes: 224 * MIB,
        log_bytes: 12 * MIB,
        peak_memory_bytes: 106 * MIB,
        new_entries: 9,
        slack_entries: Config::SLACK_ENTRIES,
        is_disk_nearly_full: false,
        has_full_peer: false,
    };

    #[test]
    fn a_snapshot_is_due_when_the_folder_has_outgrown_its_data() {
        assert!(!QUIET.call_for_snapshot());
        assert!(Sizes { folder_bytes: 225 * MIB, ..QUIET }.call_for_snapshot());
        assert!(Sizes { memory_bytes: 99 * MIB, ..QUIET }.call_for_snapshot(), "deleting data makes one due too");
    }

    #[test]
    fn a_full_disk_makes_a_small_gain_worth_a_snapshot() {
        let (own, peer) = (Sizes { is_disk_nearly_full: true, ..QUIET }, Sizes { has_full_peer: true, ..QUIET });
        let shrunk = [QUIET, own, peer].map(|sizes| Sizes { peak_memory_bytes: 107 * MIB, ..sizes });
        let logged = [QUIET, own, peer].map(|sizes| Sizes { log_bytes: 13 * MIB, ..sizes });
        assert_eq!([own, peer].map(Sizes::call_for_snapshot), [false, false]);
        assert_eq!(shrunk.map(Sizes::call_for_snapshot), [false, true, true]);
        assert_eq!(logged.map(Sizes::call_for_snapshot), [false, true, false]);
    }

    #[test]
    fn a_snapshot_is_due_when_the_log_is_long_and_never_without_a_new_entry() {
        assert!(!Sizes { new_entries: 251_200, ..QUIET }.call_for_snapshot());
        assert!(Sizes { new_entries: 251_201, ..QUIET }.call_for_snapshot());
        assert!(!Sizes { new_entries: 0, folder_bytes: 1 << 40, ..QUIET }.call_for_snapshot());
    }
}
