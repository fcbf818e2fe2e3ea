//! The log, as openraft uses it.
//!
//! An append is reported done only once it is synced. The one exception is a data entry under `--fsync everysec`, in
//! a shard of one node: that is done once the operating system has it.

use std::{
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    time::Instant,
};

use bitshard_proto::{internal as wire, limits::PIECE_BYTES};
use futures_util::{Stream, TryStreamExt, stream};
use openraft::{
    EntryPayload, LogState, RaftLogReader,
    alias::{EntryOf, LogIdOf, VoteOf},
    storage::{IOFlushed, RaftLogStorage},
};

use super::{Shard, convert::Twin};
use crate::{disk::Log, metrics::Timer};

/// The most that is read at once for a follower or for the state machine, unless one entry is larger.
const BATCH_BYTES: usize = 2 * PIECE_BYTES;

#[derive(Clone)]
pub struct LogStore {
    log: Log,
    fsync_seconds: Timer,
    /// Whether the last membership appended has other nodes. It overrules an entry that was proposed before.
    is_shared: bool,
}

impl LogStore {
    pub fn new(log: Log, fsync_seconds: Timer) -> Self {
        Self { log, fsync_seconds, is_shared: false }
    }

    fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<EntryOf<Shard>>> {
        Ok(self.log.read(indexes, max_bytes)?.into_iter().map(Twin::into_raft).collect())
    }
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(&last) => start..last.saturating_add(1),
        Bound::Excluded(&end) => start..end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl RaftLogReader<Shard> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Shard>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(range), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Shard>>> {
        self.read(start..end, BATCH_BYTES)
    }

    /// The default would hold the whole range in memory.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<EntryOf<Shard>>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (this, mut rest) = (self.clone(), half_open(range));
        let batches = std::iter::from_fn(move || {
            let batch = (!rest.is_empty()).then(|| this.read(rest.clone(), BATCH_BYTES))?;
            rest.start = batch.iter().flatten().last().map_or(rest.end, |last| last.log_id.index + 1);
            Some(batch.map(|entries| stream::iter(entries.into_iter().map(Ok))))
        });
        stream::iter(batches).try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Shard>>> {
        Ok(self.log.marks()?.vote.into_raft())
    }
}

impl RaftLogStorage<Shard> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Shard>> {
        let marks = self.log.marks()?;
        Ok(LogState { last_purged_log_id: marks.purged.into_raft(), last_log_id: marks.last.into_raft() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Shard>) -> io::Result<()> {
        self.log.save_vote(Twin::of(vote))?;
        self.log.sync().await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Shard>>) -> io::Result<()> {
        committed.map_or(Ok(()), |id| self.log.save_committed(Twin::of(&id)))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Shard>>> {
        Ok(self.log.marks()?.committed.into_raft())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Shard>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Shard>, IntoIter: Send> + Send,
    {
        let mut must_sync = false;
        self.log.append(entries.into_iter().map(|entry| {
            if let EntryPayload::Membership(membership) = &entry.payload {
                self.is_shared = membership.nodes().count() > 1;
            }
            must_sync |= self.is_shared || !matches!(&entry.payload, EntryPayload::Normal(data) if data.may_sync_later);
            let wire::Entry { id, payload } = Twin::of(&entry);
            (id.unwrap_or_default(), payload.unwrap_or_default())
        }))?;
        let timing = must_sync.then(|| (self.fsync_seconds.clone(), Instant::now()));
        self.log.flush(must_sync, move |result| {
            flushed.io_completed(result);
            timing.into_iter().for_each(|(timer, start)| timer.observe_since(start));
        })
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<Shard>>) -> io::Result<()> {
        self.log.remove_from(last_kept.map_or(0, |id| id.index + 1))
    }

    async fn purge(&mut self, last_removed: LogIdOf<Shard>) -> io::Result<()> {
        self.log.remove_through(Twin::of(&last_removed))?;
        // The files go with the next sync. If that fails, so does the next append.
        self.log.flush(true, drop)
    }
}
