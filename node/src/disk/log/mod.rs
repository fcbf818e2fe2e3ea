//! The Raft log on disk, which is also the write-ahead log.
//!
//! The log is a series of files of checksummed records, and is only ever appended to. A change takes effect in memory
//! at once. Its record is buffered until [`Log::flush`], and then another thread writes it, so no caller waits for the
//! disk unless it asks to. Records reach the disk in order.

mod files;
mod index;
mod reach;
mod record;
mod repair;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::VecDeque,
    io::{self, Write},
    mem,
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, mpsc},
};

use bitshard_cluster::{environment::Threads, node_status::LogId};
use bitshard_core::NodeId;

use self::{
    files::Files,
    index::{EntryPlace, Index},
    record::Record,
    writer::{Callback, Task, Writer},
};
pub use self::{
    reach::ReachFile,
    record::{LogState, Payload, Vote},
};
use super::{Disk, DiskFile};
use crate::Error;

/// A new file is begun once the current one has this size. Purging gives back only whole files.
const FILE_BYTES: u64 = 4 << 20;
/// The newest entries stay in memory for the followers and the state machine: this much while they are being written
/// quickly, and this much after [`Log::trim_cache`].
const BUSY_CACHE_BYTES: u64 = 16 << 20;
const IDLE_CACHE_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    files: Files,
    threads: Threads,
    memory: Mutex<Memory>,
    /// Whoever holds this lock carries out the queued tasks. It is taken before `memory`, never after.
    writer: Mutex<Writer>,
    /// `None` once the log is closed. It is locked before `memory` too.
    reach: Mutex<Option<ReachFile>>,
}

struct Memory {
    index: Index,
    /// The newest entries. Every entry that has not been written yet is among them.
    cache: VecDeque<(EntryPlace, Payload)>,
    cache_bytes: u64,
    /// The position up to which the files can be read.
    written: u64,
    /// The position up to which they are on disk.
    synced: u64,
    /// Encoded records that wait for the next flush.
    buffer: Vec<u8>,
    tasks: Vec<Task>,
    /// Whether a thread has been started for the tasks, and has yet to run out of them.
    has_writer: bool,
    /// Why the log takes no more changes: a write has failed, or the log is closed.
    stopped: Option<io::Error>,
}

impl Log {
    /// Creates an empty log in a folder that has none.
    pub(super) fn create(disk: &dyn Disk, folder: &Path) -> Result<(), Error> {
        let mut checkpoint = Vec::new();
        Record::Checkpoint(LogState::default()).encode(&mut checkpoint);
        let create = || {
            disk.create_folder(folder)?;
            let mut file = disk.create(&files::path_in(folder, 0))?;
            file.write_all(&checkpoint)?;
            file.sync()?;
            disk.sync_folder(folder)
        };
        create().map_err(Error::io(folder))
    }

    pub(super) fn open(disk: Arc<dyn Disk>, folder: &Path, reach: ReachFile, threads: Threads) -> Result<Self, Error> {
        let files = Files { disk, folder: folder.to_owned() };
        let recovered = files.recover(reach.read()?)?;
        Ok(Self::new(files, recovered, reach, threads))
    }

    /// Opens what is left of a damaged log, and moves the rest to `aside`. A snapshot has the entries up to `covered`.
    pub(super) fn open_repaired(
        disk: Arc<dyn Disk>,
        folder: &Path,
        aside: &Path,
        covered: Option<LogId>,
        reach: ReachFile,
        threads: Threads,
    ) -> Result<Self, Error> {
        let files = Files { disk, folder: folder.to_owned() };
        repair::repair(&files, covered, aside)?;
        let recovered = files.recover(None)?;
        // The reach's own file may be what is damaged.
        let (node, lost_term) = (reach.node(), reach.read().ok().flatten().map_or(0, |reach| reach.term));
        let log = Self::new(files, recovered, reach, threads);
        // No lost entry's id may be given to another entry, and no lost vote may be cast again.
        log.vote_in_new_term(node, lost_term).and_then(|_| log.sync_blocking()).map_err(Error::io(folder))?;
        log.record_reach().map(|()| log)
    }

    fn new(files: Files, (index, last_file): (Index, Box<dyn DiskFile>), reach: ReachFile, threads: Threads) -> Self {
        let writer = Mutex::new(Writer::new(files.clone(), last_file, index.end()));
        let memory = Mutex::new(Memory {
            written: index.end(),
            synced: index.end(),
            index,
            cache: VecDeque::new(),
            cache_bytes: 0,
            buffer: Vec::new(),
            tasks: Vec::new(),
            has_writer: false,
            stopped: None,
        });
        Self(Arc::new(Shared { files, threads, memory, writer, reach: Mutex::new(Some(reach)) }))
    }

    pub fn state(&self) -> LogState {
        self.0.memory().index.state()
    }

    pub fn disk_bytes(&self) -> u64 {
        let index = &self.0.memory().index;
        index.end() - index.start()
    }

    /// Returns the size of the files that a purge of the entries before this index would remove.
    pub fn bytes_before(&self, index: u64) -> u64 {
        let log = &self.0.memory().index;
        let first_kept = log.entries(index..u64::MAX).next().map_or(log.end(), |place| place.position);
        log.file_start(first_kept) - log.start()
    }

    /// Returns the entries with these indexes, up to and including the first that takes their size past `max_bytes`.
    pub fn read(&self, indexes: Range<u64>, max_bytes: u64) -> io::Result<Vec<(LogId, Payload)>> {
        // The lock is held while the files are read, so that a purge cannot remove them meanwhile.
        let (memory, mut bytes) = (self.0.memory(), 0);
        let fits = |place: &EntryPlace| {
            let had_room = bytes <= max_bytes;
            bytes += place.bytes;
            had_room
        };
        let places: Vec<EntryPlace> = memory.index.entries(indexes).copied().take_while(fits).collect();
        let first_cached = memory.cache.front().map_or(u64::MAX, |(place, _)| place.id.index);
        let (on_disk, cached) = places.split_at(places.partition_point(|place| place.id.index < first_cached));

        let mut entries = Vec::with_capacity(places.len());
        let file_of = |place: &EntryPlace| memory.index.file_start(place.position);
        for run in on_disk.chunk_by(|first, next| file_of(first) == file_of(next)) {
            self.0.read_run(file_of(&run[0]), run, &mut entries)?;
        }
        let from_cache = |place: &EntryPlace| memory.cache[(place.id.index - first_cached) as usize].1.clone();
        entries.extend(cached.iter().map(|place| (place.id, from_cache(place))));
        Ok(entries)
    }

    pub fn append(&self, entries: impl IntoIterator<Item = (LogId, Payload)>) -> io::Result<()> {
        let mut memory = self.0.memory();
        entries.into_iter().try_for_each(|(id, payload)| memory.add(Record::Append(id, payload)))
    }

    pub fn save_vote(&self, vote: Vote) -> io::Result<()> {
        self.0.memory().add(Record::Vote(vote))
    }

    /// Votes for `node` in a term that is later than `after` and than any in the log, and returns that term.
    pub fn vote_in_new_term(&self, node: NodeId, after: u64) -> io::Result<u64> {
        let LogState { vote, last, .. } = self.state();
        let term = after.max(vote.map_or(0, |vote| vote.term)).max(last.map_or(0, |last| last.term)) + 1;
        self.save_vote(Vote { term, node, committed: false }).map(|()| term)
    }

    /// Knowing what is committed only shortens the next start, so an id that the log cannot take is left out.
    pub fn save_committed(&self, id: LogId) -> io::Result<()> {
        let mut memory = self.0.memory();
        let LogState { committed, last, .. } = memory.index.state();
        if committed < Some(id) && Some(id) <= last { memory.add(Record::Commit(id)) } else { Ok(()) }
    }

    /// Removes the entries after this one, or all of them.
    pub fn remove_after(&self, last_kept: Option<LogId>) -> io::Result<()> {
        let mut memory = self.0.memory();
        let (state, first_removed) = (memory.index.state(), LogId::index_after(last_kept));
        if first_removed >= LogId::index_after(state.last) {
            return Ok(());
        }
        // The record names the entry as this log has it.
        let kept = memory.index.entries(0..first_removed).next_back().map(|place| place.id).or(state.purged);
        memory.add(Record::TruncateAfter(kept))
    }

    /// Removes the entries up to this one. Their files go after the next flush.
    pub fn remove_through(&self, id: LogId) -> io::Result<()> {
        let mut memory = self.0.memory();
        if id.index < LogId::index_after(memory.index.state().purged) {
            return Ok(());
        }
        memory.add(Record::Purge(id))
    }

    /// Begins a new file, so that a purge of all the entries so far will leave nothing of them on the disk.
    pub fn begin_file(&self) -> io::Result<()> {
        {
            let mut memory = self.0.memory();
            memory.check_running()?;
            memory.begin_file();
        }
        self.flush(true, drop)
    }

    /// Has another thread write what is buffered, sync it if asked to, and then call `done`.
    pub fn flush(&self, sync: bool, done: impl FnOnce(io::Result<()>) + Send + 'static) -> io::Result<()> {
        let needs_writer = {
            let mut memory = self.0.memory();
            memory.queue_flush(sync, Box::new(done))?;
            !mem::replace(&mut memory.has_writer, true)
        };
        if needs_writer {
            let shared = self.0.clone();
            self.0.threads.spawn_blocking(move || shared.run_tasks());
        }
        Ok(())
    }

    pub async fn sync(&self) -> io::Result<()> {
        let (sender, synced) = tokio::sync::oneshot::channel();
        self.flush(true, |result| drop(sender.send(result)))?;
        synced.await.map_err(io::Error::other)?
    }

    /// Writes and syncs on the calling thread.
    pub fn sync_blocking(&self) -> io::Result<()> {
        let (sender, synced) = mpsc::channel();
        self.0.memory().queue_flush(true, Box::new(move |result| drop(sender.send(result))))?;
        self.0.run_tasks();
        synced.recv().map_err(io::Error::other)?
    }

    /// Records how far the log is synced, on the calling thread.
    pub fn record_reach(&self) -> Result<(), Error> {
        let mut reach = self.0.reach.lock().expect("no holder panics");
        let (position, file_start, term) = {
            let Memory { index, synced, .. } = &*self.0.memory();
            // The file with the last synced byte may be on its way out, if the one after it has only just been begun.
            if *synced <= index.start() {
                return Ok(());
            }
            (*synced, index.file_start(synced - 1), index.state().vote.map_or(0, |vote| vote.term))
        };
        reach.as_mut().map_or(Ok(()), |reach| reach.write(position, file_start, term))
    }

    /// Frees most of the entries that can be read back from their files.
    pub fn trim_cache(&self) {
        self.0.memory().trim_cache(IDLE_CACHE_BYTES);
    }

    /// Syncs what it can, on the calling thread. Afterwards no clone of the log changes its folder.
    pub fn close(&self) {
        {
            let mut memory = self.0.memory();
            // A failure loses only writes that were never promised to be on disk.
            let _ = memory.queue_flush(true, Box::new(drop));
            memory.stopped.get_or_insert_with(|| io::Error::other("the log is closed"));
        }
        self.0.run_tasks();
        let _ = self.record_reach();
        *self.0.reach.lock().expect("no holder panics") = None;
    }
}

impl Shared {
    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no holder panics")
    }

    /// Carries out tasks until none is left.
    fn run_tasks(&self) {
        let mut writer = self.writer.lock().expect("no holder panics");
        loop {
            let tasks = {
                let mut memory = self.memory();
                (memory.written, memory.synced) = (writer.written(), writer.synced());
                memory.stopped = memory.stopped.take().or(writer.health().err());
                if memory.tasks.is_empty() {
                    memory.has_writer = false;
                    return;
                }
                mem::take(&mut memory.tasks)
            };
            writer.run(tasks);
        }
    }

    /// Reads consecutive entries of one file.
    fn read_run(&self, file_start: u64, run: &[EntryPlace], entries: &mut Vec<(LogId, Payload)>) -> io::Result<()> {
        let (first, last) = (run[0].position, run[run.len() - 1]);
        let failed = |cause: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot read {}: {cause}", self.files.path(file_start).display()))
        };
        let bytes = self.files.read(file_start, first - file_start, last.position + last.bytes - first);
        let bytes = bytes.map_err(|error| failed(&error))?;
        for place in run {
            match Record::decode(&mut bytes.slice((place.position - first) as usize..)).map_err(|bad| failed(&bad))? {
                Record::Append(id, payload) if id == place.id => entries.push((id, payload)),
                _ => return Err(failed(&"it has changed since it was written")),
            }
        }
        Ok(())
    }
}

impl Memory {
    fn add(&mut self, record: Record) -> io::Result<()> {
        self.check_running()?;
        self.index.check(&record).map_err(io::Error::other)?;
        if self.index.end() - self.index.file_start(self.index.end()) >= FILE_BYTES {
            self.begin_file();
        }
        let position = self.index.end();
        let bytes = self.buffer_record(&record);
        match record {
            Record::Append(id, payload) => {
                self.cache.push_back((EntryPlace { id, position, bytes }, payload));
                self.cache_bytes += bytes;
                self.trim_cache(BUSY_CACHE_BYTES);
            }
            Record::TruncateAfter(kept) => self.keep_cached(0..LogId::index_after(kept)),
            Record::Purge(id) => self.keep_cached(LogId::index_after(Some(id))..u64::MAX),
            Record::Vote(_) | Record::Commit(_) | Record::Checkpoint(_) => {}
        }
        debug_assert!(self.cache.len() <= self.index.len(), "the cache holds only entries of the log");
        Ok(())
    }

    fn begin_file(&mut self) {
        self.queue_buffer();
        self.tasks.push(Task::BeginFile(self.index.end()));
        self.buffer_record(&Record::Checkpoint(self.index.state()));
    }

    /// Returns the record's size.
    fn buffer_record(&mut self, record: &Record) -> u64 {
        let before = self.buffer.len();
        record.encode(&mut self.buffer);
        let bytes = (self.buffer.len() - before) as u64;
        self.index.apply(record, bytes);
        bytes
    }

    fn queue_buffer(&mut self) {
        if !self.buffer.is_empty() {
            self.tasks.push(Task::Write(mem::take(&mut self.buffer)));
        }
    }

    fn queue_flush(&mut self, sync: bool, done: Callback) -> io::Result<()> {
        self.check_running()?;
        self.queue_buffer();
        self.tasks.push(Task::Flush { sync, done });
        let purged = self.index.take_purged_files();
        self.tasks.extend((!purged.is_empty()).then_some(Task::Remove(purged)));
        Ok(())
    }

    fn check_running(&self) -> io::Result<()> {
        self.stopped.as_ref().map_or(Ok(()), |cause| Err(writer::copy_of(cause)))
    }

    fn keep_cached(&mut self, indexes: Range<u64>) {
        self.cache.retain(|(place, _)| indexes.contains(&place.id.index));
        self.cache_bytes = self.cache.iter().map(|(place, _)| place.bytes).sum();
    }

    fn trim_cache(&mut self, limit_bytes: u64) {
        while self.cache_bytes > limit_bytes
            && let Some((oldest, _)) =
                self.cache.pop_front_if(|(place, _)| place.position + place.bytes <= self.written)
        {
            self.cache_bytes -= oldest.bytes;
        }
    }
}
