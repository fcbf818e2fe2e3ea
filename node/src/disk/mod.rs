//! A node's data folder.
//!
//! | name | holds |
//! |---|---|
//! | `lock` | Nothing. One process at a time has it locked. |
//! | `identity` | The node's id, and the shard that it serves. |
//! | `map` | Its last copy of the cluster map. |
//! | `log/` | The Raft log, which is also the write-ahead log. |
//! | `snapshot` | The state as of some log entry. The log reaches back at least that far. |
//!
//! `identity` is written last when a node joins and first when it leaves. So a folder whose identity names a shard has
//! everything, and a missing file is damage, never an empty shard.

mod frames;
mod log;
mod snapshot;

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use bitshard_proto::internal::{Assignment, ClusterMap, Identity};

pub use self::{log::Log, snapshot::Snapshots};
use crate::Error;

/// Of every file in the folder.
pub const FORMAT_VERSION: u32 = 1;

const IDENTITY: &str = "identity";
const MAP: &str = "map";
const LOG: &str = "log";
const SNAPSHOT: &str = "snapshot";

pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<(Self, Identity), Error> {
        fs::create_dir_all(path).map_err(Error::io(path))?;
        let lock = File::options().create(true).append(true).open(path.join("lock")).map_err(Error::io(path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.to_owned()),
            TryLockError::Error(cause) => Error::io(path)(cause),
        })?;
        let folder = Self { path: path.to_owned(), _lock: lock };
        let file = path.join(IDENTITY);
        let identity: Identity = if file.exists() {
            frames::read_one(&file)?
        } else if [MAP, LOG, SNAPSHOT].iter().any(|name| path.join(name).exists()) {
            return Err(Error::damaged(&file, "it is missing, though the folder holds data"));
        } else {
            // The folder itself may be new.
            frames::sync_folder(&path.join("..")).map_err(Error::io(path))?;
            folder.reset()?
        };
        if identity.assignment.is_none() {
            folder.remove_data()?;
        }
        Ok((folder, identity))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes a blank folder a replica's.
    pub fn join(&self, node: u64, assignment: Assignment, map: &ClusterMap) -> Result<Identity, Error> {
        self.write_map(map)?;
        Log::create(&self.path.join(LOG))?;
        self.write_identity(Identity { node, assignment: Some(assignment) })
    }

    /// Makes the folder blank, under a new id.
    pub fn reset(&self) -> Result<Identity, Error> {
        let identity = self.write_identity(Identity { node: fastrand::u64(1..), assignment: None })?;
        self.remove_data()?;
        Ok(identity)
    }

    pub fn write_identity(&self, identity: Identity) -> Result<Identity, Error> {
        frames::write_one(&self.path.join(IDENTITY), &identity).map(|()| identity)
    }

    pub fn read_map(&self) -> Result<ClusterMap, Error> {
        let file = self.path.join(MAP);
        Some(frames::read_one(&file)?).filter(ClusterMap::is_valid).ok_or_else(|| Error::damaged(&file, "not a map"))
    }

    pub fn write_map(&self, map: &ClusterMap) -> Result<(), Error> {
        frames::write_one(&self.path.join(MAP), map)
    }

    pub fn open_log(&self) -> Result<Log, Error> {
        Log::open(&self.path.join(LOG))
    }

    pub fn snapshots(&self) -> Snapshots {
        Snapshots::new(self.path.join(SNAPSHOT))
    }

    /// A file system that cannot tell counts as having room.
    pub fn free_bytes(&self) -> u64 {
        fs4::available_space(&self.path).unwrap_or(i64::MAX as u64)
    }

    fn remove_data(&self) -> Result<(), Error> {
        let unless_missing = |removed: io::Result<()>| match removed {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io(&self.path)(error)),
            _ => Ok(()),
        };
        unless_missing(fs::remove_dir_all(self.path.join(LOG)))?;
        let snapshot = self.path.join(SNAPSHOT);
        let files = [self.path.join(MAP), frames::draft_of(&snapshot), snapshot];
        files.iter().try_for_each(|file| unless_missing(fs::remove_file(file)))
    }
}
