//! The snapshot file: a header, then the state's records. A snapshot is only ever replaced by a later one.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bitshard_cluster::node_status::LogId;

use super::{
    Disk,
    frames::{self, Reader},
};
use crate::{
    Error,
    state::{State, name::NameHasher},
};

pub struct Snapshots {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// Locked while the file is written. It is `false` once the replica has stopped, since the folder may then be
    /// reused.
    is_open: Mutex<bool>,
    /// The index of the first log entry that the file does not cover.
    next_index: AtomicU64,
}

impl Snapshots {
    pub(super) fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self { disk, path, is_open: Mutex::new(true), next_index: AtomicU64::new(0) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn next_index(&self) -> u64 {
        self.next_index.load(Relaxed)
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk.file_bytes(&self.path).unwrap_or(0)
    }

    /// Returns the size of the snapshot that is being written, if one is.
    pub fn draft_bytes(&self) -> u64 {
        self.disk.file_bytes(&frames::draft_of(&self.path)).unwrap_or(0)
    }

    /// Returns an empty state if no snapshot has been written yet.
    pub fn read(&self, hasher: NameHasher) -> Result<State, Error> {
        let _ = self.disk.remove(&frames::draft_of(&self.path));
        if !self.disk.exists(&self.path).map_err(Error::io(&self.path))? {
            return Ok(State::new(hasher));
        }
        let mut reader = Reader::open(&*self.disk, &self.path)?;
        let damaged = |malformed| Error::damaged(&self.path, malformed);
        let mut state = State::from_header(reader.first()?, hasher).map_err(damaged)?;
        while let Some(record) = reader.next()? {
            state.absorb(record).map_err(damaged)?;
        }
        self.next_index.store(LogId::index_after(state.applied), Relaxed);
        Ok(state)
    }

    /// Replaces the snapshot, unless the file covers as much of the log already.
    pub fn write(&self, state: State) -> Result<(), Error> {
        let (is_open, next_index) = (self.is_open.lock().expect("no holder panics"), LogId::index_after(state.applied));
        if *is_open && next_index > self.next_index() {
            frames::write(&*self.disk, &self.path, state.level, |writer| {
                writer.push(&state.header())?;
                state.into_records().try_for_each(|record| writer.push(&record))
            })?;
            self.next_index.store(next_index, Relaxed);
        }
        Ok(())
    }

    /// Waits for a write in progress, and allows no other.
    pub fn close(&self) {
        *self.is_open.lock().expect("no holder panics") = false;
    }
}
