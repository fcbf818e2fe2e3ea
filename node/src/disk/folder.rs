//! A node's data folder.
//!
//! | name | holds |
//! |---|---|
//! | `lock` | Nothing. One process at a time has it locked. |
//! | `identity` | The node's id, and the shard that it serves. |
//! | `map` | The node's last copy of the cluster map. |
//! | `log/` | The Raft log, which is also the write-ahead log. |
//! | `reach` | How far the log has been synced. |
//! | `snapshot` | The state as of some log entry. The log reaches back at least that far. |
//! | `segments/` | The chunks and the index that the snapshot refers to. |
//! | `reserve` | Zeros, which the node gives back to its own writes when the disk is full. |
//! | `damaged-log/` | What a repair has taken out of the log. The node never reads or removes it. |
//!
//! `identity` is written last when a node joins a shard, and first when it leaves. So a folder whose identity names a
//! shard has everything, and a missing file is damage, never an empty shard.

use std::{
    any::Any,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use bitshard_cluster::{
    environment::{Random, Threads},
    map::{Assignment, ClusterMap},
    node_status::{Identity, LogId},
};
use bitshard_core::{FeatureLevel, NodeId};

use super::{Disk, Log, Segments, Snapshots, frames, log::ReachFile, reserve::DiskWithReserve};
use crate::Error;

const IDENTITY: &str = "identity";
const MAP: &str = "map";
const LOG: &str = "log";
const REACH: &str = "reach";
const RESERVE: &str = "reserve";
const DAMAGED_LOG: &str = "damaged-log";
const SNAPSHOT: &str = "snapshot";
const SEGMENTS: &str = "segments";

pub struct Folder {
    disk: Arc<DiskWithReserve>,
    path: PathBuf,
    _lock: Box<dyn Any + Send + Sync>,
}

impl Folder {
    /// Locks the folder. If it is missing or empty, it becomes that of a blank node with a new id.
    pub fn open(disk: Arc<dyn Disk>, path: &Path, random: &Random) -> Result<(Self, Identity), Error> {
        disk.create_folder(path).map_err(Error::io(path))?;
        let lock = disk.lock(&path.join("lock")).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => Error::Locked(path.to_owned()),
            _ => Error::io(path)(cause),
        })?;
        let disk = Arc::new(DiskWithReserve::new(disk, path.join(RESERVE)));
        let folder = Self { disk, path: path.to_owned(), _lock: lock };
        let has = |name| folder.disk.exists(&path.join(name)).map_err(Error::io(path));
        if !has(IDENTITY)? {
            if has(MAP)? || has(LOG)? || has(SNAPSHOT)? || has(SEGMENTS)? {
                return Err(Error::damaged(&path.join(IDENTITY), "it is missing, though the folder holds data"));
            }
            // The folder itself may be new.
            folder.disk.sync_folder(&path.join("..")).map_err(Error::io(path))?;
            return folder.reset(random.id()).map(|identity| (folder, identity));
        }
        let identity: Identity = frames::read_one(&*folder.disk, &path.join(IDENTITY))?;
        if identity.assignment.is_none() {
            // The node may have stopped halfway through joining or leaving.
            folder.remove_data()?;
        }
        Ok((folder, identity))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Turns a blank node's folder into a replica's.
    pub fn join(&self, node: NodeId, assignment: Assignment, map: &ClusterMap) -> Result<Identity, Error> {
        self.write_map(map)?;
        Log::create(&*self.disk, &self.path.join(LOG))?;
        self.write_identity(Identity { node, assignment: Some(assignment) })
    }

    /// Makes the folder that of a blank node with this id.
    pub fn reset(&self, node: NodeId) -> Result<Identity, Error> {
        let identity = self.write_identity(Identity { node, assignment: None })?;
        self.remove_data()?;
        Ok(identity)
    }

    pub fn write_identity(&self, identity: Identity) -> Result<Identity, Error> {
        frames::write_one(&*self.disk, &self.path.join(IDENTITY), FeatureLevel::ONE, &identity).map(|()| identity)
    }

    pub fn read_map(&self) -> Result<ClusterMap, Error> {
        frames::read_one(&*self.disk, &self.path.join(MAP))
    }

    pub fn write_map(&self, map: &ClusterMap) -> Result<(), Error> {
        frames::write_one(&*self.disk, &self.path.join(MAP), map.highest_level(), map)
    }

    pub fn open_log(&self, node: NodeId, threads: Threads) -> Result<Log, Error> {
        Log::open(self.disk.clone(), &self.path.join(LOG), self.reach_file(node), threads)
    }

    /// Opens what is left of a damaged log. The snapshot has the entries up to `covered`.
    pub fn repair_log(&self, node: NodeId, covered: Option<LogId>, threads: Threads) -> Result<Log, Error> {
        let (log, aside) = (self.path.join(LOG), self.path.join(DAMAGED_LOG));
        Log::open_repaired(self.disk.clone(), &log, &aside, covered, self.reach_file(node), threads)
    }

    fn reach_file(&self, node: NodeId) -> ReachFile {
        ReachFile::new(self.disk.clone(), self.path.join(REACH), node)
    }

    /// Bitmaps of a smaller nominal size than `min_stored_bytes` stay out of segments.
    pub fn snapshots(&self, random: &Random, min_stored_bytes: u64) -> Snapshots {
        let segments = Segments::new(self.disk.clone(), self.path.join(SEGMENTS), random.clone(), min_stored_bytes);
        Snapshots::new(self.disk.clone(), self.path.join(SNAPSHOT), segments, random.id())
    }

    /// A file system that cannot set space aside leaves the node without a reserve.
    pub fn refill_reserve(&self) -> Result<(), Error> {
        match self.disk.refill() {
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(Error::io(&self.path.join(RESERVE))(error)),
            _ => Ok(()),
        }
    }

    /// Returns the room that is left on the folder's disk, with the reserve. A file system that cannot tell counts as
    /// having plenty.
    pub fn free_bytes(&self) -> u64 {
        self.disk.free_bytes(&self.path).unwrap_or(i64::MAX as u64)
    }

    fn remove_data(&self) -> Result<(), Error> {
        let unless_missing = |removed: io::Result<()>| match removed {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io(&self.path)(error)),
            _ => Ok(()),
        };
        [LOG, SEGMENTS].iter().try_for_each(|name| unless_missing(self.disk.remove_folder(&self.path.join(name))))?;
        let snapshot = self.path.join(SNAPSHOT);
        let files = [MAP, REACH, RESERVE].map(|name| self.path.join(name));
        let mut files = files.into_iter().chain([frames::draft_of(&snapshot), snapshot]);
        files.try_for_each(|file| unless_missing(self.disk.remove(&file)))
    }
}
