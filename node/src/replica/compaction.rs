//! Writing snapshots and purging the log, so that disk use and restart time follow the data and not its history.
//!
//! The log is purged only up to a snapshot that is on disk. A snapshot that cannot be written is no failure of the
//! replica: the log still holds everything.

use std::{io::ErrorKind, time::Duration};

use openraft::async_runtime::WatchReceiver;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{DISK_RESERVE_BYTES, Replica, upkeep::UPKEEP_EVERY};
use crate::Error;

/// The folder may grow to twice the data and this much more.
const SLACK_BYTES: u64 = 32 << 20;
/// The log's index is in memory, and every entry takes time to replay. It may have this many entries, and one more for
/// each so many bytes of data.
const SLACK_ENTRIES: u64 = 200_000;
const BYTES_PER_ENTRY: u64 = 2048;
/// How long the log is kept for a replica that lags. After that, it gets a snapshot.
const LAGGARD_PATIENCE: Duration = Duration::from_secs(30);
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

impl Replica {
    pub(super) async fn keep_compacting(&self) {
        loop {
            sleep(UPKEEP_EVERY).await;
            if !self.has_outgrown_its_data().await {
                continue;
            }
            match self.write_snapshot().await {
                Ok(()) => self.purge().await,
                Err(error) => {
                    tracing::warn!(%error, "cannot write a snapshot");
                    self.host.metrics.snapshot_failures.inc();
                    sleep(FAILURE_PAUSE).await;
                }
            }
        }
    }

    async fn has_outgrown_its_data(&self) -> bool {
        let (state, log_bytes) = (self.state.read().await, self.log.disk_bytes());
        let entries = state.applied.map_or(0, |applied| applied.index + 1).saturating_sub(self.snapshots.next_index());
        // On a full disk, even a small gain is worth having.
        let slack = if self.host.folder.free_bytes() < DISK_RESERVE_BYTES { SLACK_BYTES / 3 } else { SLACK_BYTES };
        let is_too_large = log_bytes + self.snapshots.disk_bytes() > 2 * state.memory_bytes() + slack;
        (entries > 0 && is_too_large) || entries > SLACK_ENTRIES + state.memory_bytes() / BYTES_PER_ENTRY
    }

    async fn write_snapshot(&self) -> Result<(), Error> {
        let (state, snapshots, start) = (self.state.read().await.clone(), self.snapshots.clone(), Instant::now());
        // Filling the disk would take the log down with it.
        if self.host.folder.free_bytes() < state.memory_bytes() + DISK_RESERVE_BYTES / 16 {
            return Err(Error::io(snapshots.path())(ErrorKind::StorageFull.into()));
        }
        spawn_blocking(move || snapshots.write(state)).await??;
        let (bytes, elapsed_ms) = (self.snapshots.disk_bytes(), start.elapsed().as_millis() as u64);
        tracing::debug!(bytes, elapsed_ms, "wrote a snapshot");
        Ok(())
    }

    async fn purge(&self) {
        let Some(covered) = self.snapshots.next_index().checked_sub(1) else { return };
        let deadline = Instant::now() + LAGGARD_PATIENCE;
        let is_awaited = || self.slowest_index().is_some_and(|slowest| slowest < covered);
        while is_awaited() && self.log.disk_bytes() < self.host.folder.free_bytes() && Instant::now() < deadline {
            sleep(UPKEEP_EVERY).await;
        }
        // openraft purges no further than a snapshot that it has been shown.
        let data = self.raft.data_metrics();
        while data.borrow_watched().snapshot.is_none_or(|shown| shown.index < covered) {
            let _ = self.raft.trigger().snapshot().await;
            sleep(UPKEEP_EVERY / 10).await;
        }
        let _ = self.raft.trigger().purge_log(covered).await;
        // It puts that off while it is sending those entries. Until then, another snapshot would gain nothing.
        while data.borrow_watched().purged.is_none_or(|purged| purged.index < covered) {
            sleep(UPKEEP_EVERY / 10).await;
        }
    }
}
