//! The part of the log that waits for the disk. It carries out tasks in order, and syncs once for all that ask for it.
//!
//! After one failure it does nothing more, because a failed sync leaves no way to tell what the disk holds.

use std::io::{self, Write};

use super::files::Files;
use crate::disk::DiskFile;

/// Is told whether a flush succeeded.
pub type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;

pub enum Task {
    Write(Vec<u8>),
    /// Syncs the current file, and begins the one that starts at this position.
    BeginFile(u64),
    /// Calls back once everything before it is written, and with `sync` once that is on disk.
    Flush {
        sync: bool,
        done: Callback,
    },
    /// Removes the files that start at these positions, once the record that purged them is on disk.
    Remove(Vec<u64>),
}

pub struct Writer {
    files: Files,
    file: Box<dyn DiskFile>,
    /// The position up to which the operating system has the log.
    written: u64,
    /// The position up to which the disk has it.
    synced: u64,
    failure: Option<io::Error>,
}

impl Writer {
    /// `file` is the last file, which ends at the position `end`.
    pub fn new(files: Files, file: Box<dyn DiskFile>, end: u64) -> Self {
        Self { files, file, written: end, synced: end, failure: None }
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// Returns the first failure, if there has been one.
    pub fn health(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(copy_of(failure)))
    }

    pub fn run(&mut self, tasks: Vec<Task>) {
        let (mut waiting, mut purged) = (Vec::new(), Vec::new());
        for task in tasks {
            match task {
                Task::Write(bytes) => self.attempt(|this| this.write(&bytes)),
                Task::BeginFile(start) => self.attempt(|this| this.begin_file(start)),
                // Callbacks keep their order, so one that needs no sync still waits behind one that does.
                Task::Flush { sync: false, done } if waiting.is_empty() => done(self.health()),
                Task::Flush { done, .. } => waiting.push(done),
                Task::Remove(starts) => purged.extend(starts),
            }
        }
        if !waiting.is_empty() || !purged.is_empty() {
            self.attempt(Self::sync);
        }
        waiting.into_iter().for_each(|done| done(self.health()));
        purged.into_iter().for_each(|start| self.attempt(|this| this.files.disk.remove(&this.files.path(start))));
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = work(self).err();
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.written += bytes.len() as u64;
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync()?;
        self.synced = self.written;
        Ok(())
    }

    fn begin_file(&mut self, start: u64) -> io::Result<()> {
        assert_eq!(start, self.written, "a file starts where the one before it ends");
        self.sync()?;
        self.file = self.files.disk.create(&self.files.path(start))?;
        self.files.disk.sync_folder(&self.files.folder)
    }
}

pub fn copy_of(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}
