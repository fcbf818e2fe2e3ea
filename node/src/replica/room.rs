//! Whether a node has room, in memory and on its disk.
//!
//! As the disk fills, the node first refuses writes that add data, and then all proposals. What is left after that is
//! for Raft's own entries and votes, without which the node could not even serve reads.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use bitshard_core::Fault;

use crate::disk::Folder;

pub struct Room {
    folder: Arc<Folder>,
    max_memory_bytes: Option<u64>,
    /// The last measurement, less what has been proposed since.
    free_disk_bytes: AtomicU64,
}

impl Room {
    /// With less free disk than this, writes that add data are refused. The rest is for deletes and for Raft.
    pub const RESERVE_BYTES: u64 = 64 << 20;
    /// With less than this, nothing is proposed.
    const LAST_BYTES: u64 = 8 << 20;
    /// A snapshot must leave this much, or it would take the log down with it.
    const LEFT_BY_SNAPSHOT_BYTES: u64 = 4 << 20;

    pub fn new(folder: Arc<Folder>, max_memory_bytes: Option<u64>) -> Self {
        Self { free_disk_bytes: folder.free_bytes().into(), folder, max_memory_bytes }
    }

    /// Asks the disk how much room it has, and returns that.
    pub fn measure_disk(&self) -> u64 {
        let free_bytes = self.folder.free_bytes();
        self.free_disk_bytes.store(free_bytes, Relaxed);
        free_bytes
    }

    pub fn max_memory_bytes(&self) -> Option<u64> {
        self.max_memory_bytes
    }

    /// Returns whether the disk is too full for writes that add data.
    pub fn is_disk_full(&self) -> bool {
        self.free_disk_bytes.load(Relaxed) < Self::RESERVE_BYTES
    }

    /// Returns why a shard that holds this much must refuse writes that add data, if it must.
    pub fn shortage(&self, memory_bytes: u64) -> Option<Fault> {
        if self.is_disk_full() {
            return Some(Fault::DiskFull);
        }
        (memory_bytes >= self.max_memory_bytes?).then_some(Fault::OutOfMemory)
    }

    /// Counts an entry against the disk, or refuses it. Otherwise a fast writer could fill the disk between two
    /// measurements.
    pub fn take_for_entry(&self, bytes: u64) -> Result<(), Fault> {
        let take = |free: u64| (free >= Self::LAST_BYTES).then(|| free.saturating_sub(bytes));
        self.free_disk_bytes.fetch_update(Relaxed, Relaxed, take).map(drop).map_err(|_| Fault::DiskFull)
    }

    /// Returns whether the disk can take a snapshot of a state of this size.
    pub fn fits_snapshot(&self, memory_bytes: u64) -> bool {
        self.folder.free_bytes() >= memory_bytes + Self::LEFT_BY_SNAPSHOT_BYTES
    }

    /// Asks the disk how much room it has, without changing what [`Self::shortage`] goes by.
    pub fn free_disk_bytes(&self) -> u64 {
        self.folder.free_bytes()
    }
}
