//! When to write a snapshot, so that disk use and restart time follow the data and not its history.
//!
//! A snapshot also compacts: it copies what is live out of some segments, which then go. A snapshot that cannot be written
//! is no failure of the replica, because the log still holds everything.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use bitshard_cluster::{environment::Threads, node_status::LogId};
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep};

use super::{Room, Stored};
use crate::{
    Config, Error,
    disk::segments::victims::{self, Aims, Listed},
    metrics::Metrics,
    raft::{Spiller, StateView},
    state::sizes::Sizes,
};

/// The log may grow by this much and more before a snapshot is due. With the reserve, that is 32 MiB.
pub const SLACK_BYTES: u64 = 24 << 20;
/// The log may have [`Config::slack_entries`], and one more entry for this much of the heap.
pub const BYTES_PER_ENTRY: u64 = 2048;
/// A snapshot may write this many times as many dirty bytes as the log that it replaces. More log would slow a restart.
const MOST_AMPLIFICATION: u64 = 4;
/// Deleting this share of the data is worth a snapshot, and so are this many dead bytes in victims.
const DELETED_SHARE: u64 = 8;
const WORTHWHILE_DEAD_BYTES: u64 = 8 << 20;
/// On a disk that is nearly full, a log of this size is worth a snapshot, and so is the loss of this share of the heap.
const TIGHT_LOG_BYTES: u64 = 12 << 20;
const SHRUNK_SHARE: u64 = 16;
/// How often a replica that has applied anything takes its old log and its old index off the disk.
const ERASE_EVERY: Duration = Duration::from_secs(300);
/// A start does not know when that was last done, so it does it soon.
const FIRST_ERASE_AFTER: Duration = Duration::from_secs(60);
/// While a segment is damaged, snapshots are this many times as far apart as one takes.
const REST_RATIO: u32 = 50;
const CHECK_EVERY: Duration = Duration::from_millis(100);
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

/// What decides whether the log calls for a snapshot.
#[derive(Clone, Copy)]
struct Figures {
    sizes: Sizes,
    uses_segments: bool,
    snapshot_bytes: u64,
    /// The log that the snapshot does not cover, and how many of its entries are applied.
    new_log_bytes: u64,
    new_entries: u64,
    /// How much less data there is than there has been since the last snapshot.
    deleted_bytes: u64,
    slack_entries: u64,
    is_disk_nearly_full: bool,
    has_full_peer: bool,
}

impl Figures {
    fn call_for_snapshot(self) -> bool {
        let Self { sizes, new_log_bytes, deleted_bytes, .. } = self;
        let is_too_large = match self.uses_segments {
            true => {
                new_log_bytes > SLACK_BYTES + sizes.fixed() + sizes.dirty / MOST_AMPLIFICATION
                    || deleted_bytes > SLACK_BYTES + sizes.data / DELETED_SHARE
            }
            false => self.snapshot_bytes + new_log_bytes > 2 * sizes.data + SLACK_BYTES,
        };
        let is_too_long = self.new_entries > self.slack_entries + sizes.heap / BYTES_PER_ENTRY;
        let has_shrunk = deleted_bytes > sizes.heap / SHRUNK_SHARE;
        let frees_own_disk = self.is_disk_nearly_full && (has_shrunk || new_log_bytes > TIGHT_LOG_BYTES);
        // A full follower may have room for the data that is left, though not for the log that led to it.
        let frees_peer = self.has_full_peer && has_shrunk;
        self.new_entries > 0 && (is_too_large || is_too_long || frees_own_disk || frees_peer)
    }
}

pub struct Compactor {
    state: StateView,
    spiller: Arc<Spiller>,
    room: Arc<Room>,
    stored: Stored,
    failures: Counter,
    slack_entries: u64,
    threads: Threads,
}

/// When the next erasure is due, and how far the snapshot reached at the last.
struct Erased {
    again_at: Instant,
    next_index: u64,
}

impl Compactor {
    pub fn new(
        state: &StateView,
        spiller: &Arc<Spiller>,
        room: &Arc<Room>,
        stored: &Stored,
        metrics: &Metrics,
        config: &Config,
    ) -> Self {
        let (state, spiller, room, stored) = (state.clone(), spiller.clone(), room.clone(), stored.clone());
        let (failures, threads) = (metrics.snapshot_failures.clone(), config.environment.threads.clone());
        Self { state, spiller, room, stored, failures, slack_entries: config.slack_entries, threads }
    }

    pub async fn run(self) {
        // What there was before a restart is unknown, so the data counts as having been as large as its files.
        let (mut peak_data_bytes, mut erased) =
            (self.stored.disk_bytes(), Erased { again_at: Instant::now() + FIRST_ERASE_AFTER, next_index: 0 });
        let mut rested_at = Instant::now();
        loop {
            sleep(CHECK_EVERY).await;
            let (figures, start) = (self.figures(peak_data_bytes).await, Instant::now());
            peak_data_bytes = figures.sizes.data + figures.deleted_bytes;
            let has_news = figures.new_entries > 0 || self.stored.snapshots.next_index() > erased.next_index;
            // A damaged segment goes with the first snapshot after the keys that it has spoilt are replaced.
            let may_end_damage =
                figures.new_entries > 0 && start >= rested_at && self.stored.snapshots.segments.damage().is_some();
            let written = if figures.uses_segments && has_news && start >= erased.again_at {
                self.erase().await.map(|done| erased = done)
            } else if figures.call_for_snapshot()
                || may_end_damage
                || (figures.uses_segments && self.segments_call_for_snapshot())
            {
                self.write_snapshot(false).await
            } else {
                continue;
            };
            match written {
                Ok(()) => {
                    peak_data_bytes = figures.sizes.data;
                    rested_at = Instant::now() + (start.elapsed() * REST_RATIO).max(FAILURE_PAUSE);
                    // A disk that stays nearly full must not spend all its time on snapshots.
                    if figures.is_disk_nearly_full {
                        sleep(start.elapsed()).await;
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

    async fn figures(&self, peak_data_bytes: u64) -> Figures {
        let Stored { log, snapshots, .. } = &self.stored;
        let new_log_bytes = log.disk_bytes().saturating_sub(log.bytes_before(snapshots.next_index()));
        let (is_disk_nearly_full, has_full_peer) = (self.room.is_disk_nearly_full(), self.room.has_full_peer());
        let (snapshot_bytes, state) = (snapshots.disk_bytes(), self.state.read().await);
        Figures {
            sizes: state.sizes(),
            uses_segments: state.uses_segments(),
            snapshot_bytes,
            new_log_bytes,
            new_entries: LogId::index_after(state.applied).saturating_sub(snapshots.next_index()),
            deleted_bytes: peak_data_bytes.saturating_sub(state.sizes().data),
            slack_entries: self.slack_entries,
            is_disk_nearly_full,
            has_full_peer,
        }
    }

    /// Returns whether the snapshot on disk should be replaced even if no entry has followed it.
    fn segments_call_for_snapshot(&self) -> bool {
        let gain: u64 = self.victims(0, false).iter().map(Listed::dead_bytes).sum();
        let worthwhile =
            if self.room.is_disk_nearly_full() { WORTHWHILE_DEAD_BYTES / 64 } else { WORTHWHILE_DEAD_BYTES };
        let has_new_damage =
            self.stored.snapshots.segments.all().iter().any(|it| it.damage().is_some() && !it.is_retired());
        self.stored.snapshots.has_format_1() || gain >= worthwhile || has_new_damage
    }

    /// `heap_bytes` is what the snapshot must write besides.
    fn victims(&self, heap_bytes: u64, erases: bool) -> Vec<Listed> {
        let (segments, mut listed) = (&self.stored.snapshots.segments, self.stored.snapshots.listed());
        listed.retain(|listed| segments.file(listed.id).is_some_and(|file| !file.is_retired()));
        if listed.is_empty() {
            return listed;
        }
        let (target_bytes, is_disk_short) = (segments.target_bytes(), self.room.is_disk_nearly_full());
        let room_bytes = self.room.for_snapshot().saturating_sub(heap_bytes);
        victims::choose(listed, Aims { target_bytes, room_bytes, is_disk_short, erases })
    }

    /// Takes off the disk the names that have been forgotten, which the log and the index's dead bytes still have.
    async fn erase(&self) -> Result<Erased, Error> {
        let (again_at, snapshots) = (Instant::now() + ERASE_EVERY, &self.stored.snapshots);
        self.stored.log.begin_file().map_err(Error::io(snapshots.path()))?;
        // The snapshot must cover the last entry of the file that has just ended. If it cannot, the next erasure will.
        let (last, patience) = (self.stored.log.state().last, Instant::now() + FAILURE_PAUSE);
        while self.state.read().await.applied < last && Instant::now() < patience {
            sleep(CHECK_EVERY).await;
        }
        self.write_snapshot(false).await?;
        let next_index = snapshots.next_index();
        if snapshots.listed().iter().any(|segment| segment.is_index && segment.dead_bytes() > 0) {
            self.write_snapshot(true).await?;
        }
        Ok(Erased { again_at, next_index })
    }

    async fn write_snapshot(&self, erases: bool) -> Result<(), Error> {
        let (snapshots, start) = (&self.stored.snapshots, Instant::now());
        let heap_bytes = self.state.read().await.sizes().heap;
        if heap_bytes > self.room.for_snapshot() {
            return Err(Error::io(snapshots.path())(ErrorKind::StorageFull.into()));
        }
        let victims = self.victims(heap_bytes, erases).into_iter().filter_map(|it| snapshots.segments.file(it.id));
        // What can still be read of a damaged segment is copied too.
        let damaged = snapshots.segments.all().into_iter().filter(|file| file.damage().is_some() && !file.is_retired());
        let retiring: Vec<_> = victims.chain(damaged).collect();
        retiring.iter().for_each(|file| file.set_retired(true));
        let written = async {
            let (state, snapshots) = (self.spiller.spill_for_snapshot().await?, snapshots.clone());
            let has_locks = state.transactions.has_locks();
            self.threads.blocking(move || snapshots.write(state)).await.map(|()| has_locks)
        };
        let has_locks = written.await.inspect_err(|_| retiring.iter().for_each(|file| file.set_retired(false)))?;
        let (compacts, elapsed_ms) = (!retiring.is_empty(), start.elapsed().as_millis() as u64);
        tracing::debug!(has_locks, compacts, elapsed_ms, "wrote a snapshot");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Returns figures of 100 MiB of data that are just short of a snapshot.
    fn quiet(uses_segments: bool) -> Figures {
        let whole = Sizes::of_fixed(100 << 20, 0);
        Figures {
            sizes: if uses_segments { Sizes { heap: 41 * MIB, dirty: 40 * MIB, ..whole } } else { whole },
            uses_segments,
            snapshot_bytes: 212 * MIB,
            new_log_bytes: if uses_segments { 35 * MIB } else { 12 * MIB },
            new_entries: 9,
            deleted_bytes: 6 * MIB,
            slack_entries: Config::SLACK_ENTRIES,
            is_disk_nearly_full: false,
            has_full_peer: false,
        }
    }

    #[test]
    fn in_format_1_a_snapshot_is_due_when_the_folder_has_outgrown_its_data() {
        assert!(!quiet(false).call_for_snapshot());
        assert!(Figures { new_log_bytes: 13 * MIB, ..quiet(false) }.call_for_snapshot());
        assert!(
            Figures { sizes: Sizes::of_fixed(99 << 20, 0), ..quiet(false) }.call_for_snapshot(),
            "after deletes too"
        );
    }

    #[test]
    fn with_segments_the_history_does_not_put_a_snapshot_off() {
        let long_history = Figures { sizes: Sizes { data: 1 << 40, ..quiet(true).sizes }, ..quiet(true) };
        assert!(!quiet(true).call_for_snapshot());
        assert!(Figures { new_log_bytes: 36 * MIB, ..long_history }.call_for_snapshot());
        assert!(Figures { deleted_bytes: 37 * MIB, ..quiet(true) }.call_for_snapshot());
    }

    #[test]
    fn a_full_disk_makes_a_small_gain_worth_a_snapshot() {
        let quiet = quiet(false);
        let (own, peer) = (Figures { is_disk_nearly_full: true, ..quiet }, Figures { has_full_peer: true, ..quiet });
        let shrunk = [quiet, own, peer].map(|figures| Figures { deleted_bytes: 7 * MIB, ..figures });
        let logged =
            [quiet, own, peer].map(|figures| Figures { new_log_bytes: 13 * MIB, snapshot_bytes: 0, ..figures });
        assert_eq!([own, peer].map(Figures::call_for_snapshot), [false, false]);
        assert_eq!(shrunk.map(Figures::call_for_snapshot), [false, true, true]);
        assert_eq!(logged.map(Figures::call_for_snapshot), [false, true, false]);
    }

    #[test]
    fn a_snapshot_is_due_when_the_log_is_long_and_never_without_a_new_entry() {
        assert!(!Figures { new_entries: 251_200, ..quiet(false) }.call_for_snapshot());
        assert!(Figures { new_entries: 251_201, ..quiet(false) }.call_for_snapshot());
        assert!(!Figures { new_entries: 0, new_log_bytes: 1 << 40, ..quiet(false) }.call_for_snapshot());
    }
}
