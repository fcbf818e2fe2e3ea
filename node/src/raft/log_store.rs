//! The log, as openraft uses it.
//!
//! An append is reported done only once it is synced. The one exception is a data entry under `--fsync everysec`, in
//! a shard of one node: that is done once the operating system has it.

use std::{
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
};

use bitshard_core::limits::PIECE_BYTES;
use futures_util::{Stream, TryStreamExt, stream};
use openraft::{
    EntryPayload, LogState, RaftLogReader,
    alias::{EntryOf, LogIdOf, VoteOf},
    storage::{IOFlushed, RaftLogStorage},
};
use tokio::time::Instant;

use super::{RaftTypes, convert::RaftValue};
use crate::{disk::Log, metrics::Timer};

/// The most that is read at once for a follower or for the state machine, unless one entry is larger.
const READ_BYTES: u64 = 2 * PIECE_BYTES as u64;

#[derive(Clone)]
pub struct LogStore {
    log: Log,
    fsync_seconds: Timer,
    /// Whether the last membership that was appended has other nodes. If so, every entry is synced, even one that was
    /// proposed while the node was still alone.
    has_peers: bool,
    /// Whether Raft is told at its start how far the log is committed, and so applies that much at once.
    replays: bool,
}

impl LogStore {
    pub fn new(log: Log, fsync_seconds: Timer, replays: bool) -> Self {
        Self { log, fsync_seconds, has_peers: false, replays }
    }

    fn read(&self, indexes: Range<u64>, max_bytes: u64) -> io::Result<Vec<EntryOf<RaftTypes>>> {
        Ok(self.log.read(indexes, max_bytes)?.into_iter().map(RaftValue::into_raft).collect())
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

impl RaftLogReader<RaftTypes> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<RaftTypes>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(range), u64::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<RaftTypes>>> {
        self.read(start..end, READ_BYTES)
    }

    /// The default would hold the whole range in memory.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<EntryOf<RaftTypes>>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (this, mut rest) = (self.clone(), half_open(range));
        let reads = std::iter::from_fn(move || {
            let read = (!rest.is_empty()).then(|| this.read(rest.clone(), READ_BYTES))?;
            rest.start = read.iter().flatten().last().map_or(rest.end, |last| last.log_id.index + 1);
            Some(read.map(|entries| stream::iter(entries.into_iter().map(Ok))))
        });
        stream::iter(reads).try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<RaftTypes>>> {
        Ok(self.log.state().vote.into_raft())
    }
}

impl RaftLogStorage<RaftTypes> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<RaftTypes>> {
        let state = self.log.state();
        Ok(LogState { last_purged_log_id: state.purged.into_raft(), last_log_id: state.last.into_raft() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<RaftTypes>) -> io::Result<()> {
        self.log.save_vote(RaftValue::from_raft(vote))?;
        self.log.sync().await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<RaftTypes>>) -> io::Result<()> {
        committed.map_or(Ok(()), |id| self.log.save_committed(RaftValue::from_raft(&id)))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<RaftTypes>>> {
        Ok(self.log.state().committed.filter(|_| self.replays).into_raft())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<RaftTypes>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<RaftTypes>, IntoIter: Send> + Send,
    {
        let mut must_sync = false;
        self.log.append(entries.into_iter().map(|entry| {
            if let EntryPayload::Membership(membership) = &entry.payload {
                self.has_peers = membership.nodes().count() > 1;
            }
            must_sync |= self.has_peers || !matches!(&entry.payload, EntryPayload::Normal(data) if data.may_sync_later);
            RaftValue::from_raft(&entry)
        }))?;
        let timing = must_sync.then(|| (self.fsync_seconds.clone(), Instant::now()));
        self.log.flush(must_sync, move |result| {
            flushed.io_completed(result);
            timing.into_iter().for_each(|(timer, start)| timer.observe_since(start));
        })
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<RaftTypes>>) -> io::Result<()> {
        self.log.remove_after(RaftValue::from_raft(&last_kept))
    }

    async fn purge(&mut self, last_removed: LogIdOf<RaftTypes>) -> io::Result<()> {
        self.log.remove_through(RaftValue::from_raft(&last_removed))?;
        // The purged files are removed after this flush. If that fails, so does the next append.
        self.log.flush(true, drop)
    }
}
