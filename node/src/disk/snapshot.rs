//! The snapshot file: a header, then the state's records. It only ever moves forward.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::frames::{self, Reader};
use crate::{Error, state::State};

pub struct Snapshots {
    path: PathBuf,
    /// Held while the file is written. `false` once the replica has stopped, and the folder may be another's.
    is_open: Mutex<bool>,
    /// The index of the first log entry that the file does not cover.
    next_index: AtomicU64,
}

fn next_index(state: &State) -> u64 {
    state.applied.map_or(0, |applied| applied.index + 1)
}

impl Snapshots {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, is_open: Mutex::new(true), next_index: AtomicU64::new(0) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn next_index(&self) -> u64 {
        self.next_index.load(Relaxed)
    }

    pub fn disk_bytes(&self) -> u64 {
        fs::metadata(&self.path).map_or(0, |file| file.len())
    }

    /// An empty state if no snapshot has been written yet.
    pub fn read(&self) -> Result<State, Error> {
        let _ = fs::remove_file(frames::draft_of(&self.path));
        if !self.path.try_exists().map_err(Error::io(&self.path))? {
            return Ok(State::default());
        }
        let mut reader = Reader::open(&self.path)?;
        let mut state = State::from_header(reader.first()?);
        while let Some(record) = reader.next()? {
            state.absorb(record).map_err(|_| Error::damaged(&self.path, "a record is malformed"))?;
        }
        self.next_index.store(next_index(&state), Relaxed);
        Ok(state)
    }

    /// Does nothing if the file is as new already.
    pub fn write(&self, state: State) -> Result<(), Error> {
        let (is_open, next_index) = (self.is_open.lock().expect("no holder panics"), next_index(&state));
        if *is_open && next_index > self.next_index() {
            frames::write(&self.path, |writer| {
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
