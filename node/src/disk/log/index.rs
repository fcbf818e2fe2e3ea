//! What the log's records add up to: its state, and where each entry is. No I/O.
//!
//! A *position* is a byte offset in the whole log, as if its files were one. Each file is named after its first.

use std::{collections::VecDeque, ops::Range};

use bitshard_cluster::node_status::LogId;

use super::record::{LogState, Record};

#[derive(Default)]
pub struct Index {
    state: LogState,
    /// The entries that are not purged, with consecutive indexes.
    entries: VecDeque<EntryPlace>,
    /// Oldest first. The last one is being written.
    files: VecDeque<LogFile>,
    /// The position after the last record.
    end: u64,
}

#[derive(Clone, Copy)]
pub struct EntryPlace {
    pub id: LogId,
    pub position: u64,
    pub bytes: u64,
}

struct LogFile {
    start: u64,
    /// The last entry of the log when the file was begun. The files before this one hold no later entry.
    begins_after: Option<LogId>,
}

impl Index {
    /// Returns an index whose first record will be at this position.
    pub fn starting_at(position: u64) -> Self {
        Self { end: position, ..Self::default() }
    }

    pub fn state(&self) -> LogState {
        self.state
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Returns how many entries there are.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns where the oldest file that is still needed starts.
    pub fn start(&self) -> u64 {
        self.files.front().map_or(self.end, |first| first.start)
    }

    /// Returns where the file that holds a position starts.
    pub fn file_start(&self, position: u64) -> u64 {
        self.files[self.files.partition_point(|file| file.start <= position) - 1].start
    }

    /// Returns those of the entries with these indexes that the log has.
    pub fn entries(&self, indexes: Range<u64>) -> impl DoubleEndedIterator<Item = &EntryPlace> {
        let (start, end) = (self.entries_before(indexes.start), self.entries_before(indexes.end));
        self.entries.range(start..end.max(start))
    }

    /// Returns whether every entry after the purged ones is there.
    pub fn is_complete(&self) -> bool {
        let first_needed = LogId::index_after(self.state.purged);
        self.state.last == self.state.purged || self.entries.front().is_some_and(|first| first.id.index == first_needed)
    }

    /// Refuses a record that would take the log back, or leave a gap in it.
    pub fn check(&self, record: &Record) -> Result<(), &'static str> {
        let LogState { vote, last, committed, .. } = self.state;
        let (is_allowed, breach) = match *record {
            Record::Vote(new) => (Some(new) >= vote, "a vote is lower than the one before it"),
            Record::Append(id, _) => (
                last.is_none() || (Some(id) > last && id.index == LogId::index_after(last)),
                "an entry does not follow the one before it",
            ),
            Record::Commit(id) => ((committed..=last).contains(&Some(id)), "a commit names an entry that is not new"),
            Record::TruncateAfter(id) => (id >= committed, "a committed entry is removed"),
            Record::Purge(_) => (true, ""),
            Record::Checkpoint(state) => {
                (self.files.is_empty() || state == self.state, "a checkpoint differs from the records before it")
            }
        };
        if is_allowed { Ok(()) } else { Err(breach) }
    }

    /// Adds a record of this many bytes, which has passed [`Self::check`]. A checkpoint begins a new file.
    pub fn apply(&mut self, record: &Record, bytes: u64) {
        match *record {
            Record::Vote(vote) => self.state.vote = Some(vote),
            Record::Append(id, _) => {
                self.entries.push_back(EntryPlace { id, position: self.end, bytes });
                self.state.last = Some(id);
            }
            Record::Commit(id) => self.state.committed = Some(id),
            Record::TruncateAfter(id) => {
                self.entries.truncate(self.entries_before(LogId::index_after(id)));
                self.state.last = self.state.last.min(id);
            }
            Record::Purge(id) => {
                self.entries.drain(..self.entries_before(LogId::index_after(Some(id))));
                self.entries.shrink_to(2 * self.entries.len());
                self.state.purged = self.state.purged.max(Some(id));
                self.state.last = self.state.last.max(Some(id));
            }
            Record::Checkpoint(state) => {
                self.files.push_back(LogFile { start: self.end, begins_after: state.last });
                self.state = state;
            }
        }
        self.end += bytes;
    }

    /// Forgets the oldest files as far as all their entries are purged, and returns where each of them starts.
    pub fn take_purged_files(&mut self) -> Vec<u64> {
        let is_purged = |next: &&LogFile| self.state.purged.is_some() && next.begins_after <= self.state.purged;
        let count = self.files.iter().skip(1).take_while(is_purged).count();
        self.files.drain(..count).map(|file| file.start).collect()
    }

    fn entries_before(&self, index: u64) -> usize {
        let first = self.entries.front().map_or(0, |first| first.id.index);
        index.saturating_sub(first).min(self.entries.len() as u64) as usize
    }
}
