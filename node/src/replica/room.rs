//! Whether a shard has room, in the leader's memory and on its replicas' disks.
//!
//! A disk counts as *full* while it still has room for a snapshot of all the data. So deleting keys always gives room
//! back, unless another program has filled the disk. A shard refuses writes that add data when its leader's disk is
//! full, or when no majority has room. A full follower in a minority stops taking entries, and catches up later.
//!
//! The last of a disk is for deletes, then for expiries, and then for Raft's own entries and votes, without which the
//! node could not even serve reads.

use std::sync::{Arc, Mutex, MutexGuard};

use bitshard_core::Fault;

use super::Stored;
use crate::raft::{self, FullPeers, Raft};

/// A disk is full when a snapshot would leave less than this.
const MARGIN_BYTES: u64 = 64 << 20;
/// How much a follower still takes once it is full. Its leader's deletes must get through, and so must the writes that
/// were on their way.
const GRACE_BYTES: u64 = MARGIN_BYTES / 2;
/// What an entry must leave free: a client's write, a tick, and one that a follower is sent.
const LEFT_BY_WRITE_BYTES: u64 = 2 << 20;
const LEFT_BY_TICK_BYTES: u64 = 1 << 20;
const LEFT_BY_APPEND_BYTES: u64 = 512 << 10;
/// A snapshot must leave this much, or it would take the log down with it.
const LEFT_BY_SNAPSHOT_BYTES: u64 = 512 << 10;
/// Before an entry this large, the disk is asked again, in case another program has filled it.
const LARGE_ENTRY_BYTES: u64 = 64 << 10;

/// A measurement of the disk, with the entries that have been taken since.
#[derive(Clone, Copy, Default)]
struct Space {
    free_bytes: u64,
    /// The log and the snapshot, without what is passing.
    kept_bytes: u64,
    /// A snapshot that is being written, and the log that a snapshot covers. Both go when the compaction ends.
    passing_bytes: u64,
    memory_bytes: u64,
    /// What [`Self::needed_bytes`] was when the disk became full.
    needed_when_full: Option<u64>,
}

impl Space {
    fn is_full(self) -> bool {
        self.free_bytes < MARGIN_BYTES || self.free_bytes + self.passing_bytes < self.memory_bytes + MARGIN_BYTES
    }

    /// Returns what the replica needs of the disk in order to write its next snapshot.
    fn needed_bytes(self) -> u64 {
        self.kept_bytes + self.memory_bytes
    }

    fn is_past_grace(self) -> bool {
        self.needed_when_full.is_some_and(|then| self.needed_bytes() > then + GRACE_BYTES)
    }

    fn note_if_full(&mut self) {
        self.needed_when_full = self.is_full().then(|| self.needed_when_full.unwrap_or(self.needed_bytes()));
    }

    /// Counts an entry as if it were all new data. Otherwise a fast writer could fill the disk between two measurements.
    fn take(&mut self, bytes: u64, left_bytes: u64) -> Result<(), Fault> {
        if self.free_bytes < bytes + left_bytes {
            return Err(Fault::DiskFull);
        }
        self.free_bytes -= bytes;
        self.kept_bytes += bytes;
        self.memory_bytes += bytes;
        self.note_if_full();
        Ok(())
    }
}

pub struct Room {
    raft: Raft,
    stored: Stored,
    full_peers: Arc<FullPeers>,
    max_memory_bytes: Option<u64>,
    space: Mutex<Space>,
}

impl Room {
    /// With less free disk than this, a failed write is put down to a full disk.
    pub const LOW_BYTES: u64 = MARGIN_BYTES;

    /// The disk counts as having no room until [`Self::measure_disk`] is called.
    pub fn new(raft: Raft, stored: &Stored, full_peers: Arc<FullPeers>, max_memory_bytes: Option<u64>) -> Self {
        Self { raft, stored: stored.clone(), full_peers, max_memory_bytes, space: Mutex::default() }
    }

    /// Measures the disk of a replica that holds `memory_bytes`, and returns its free bytes.
    pub fn measure_disk(&self, memory_bytes: u64) -> u64 {
        let Stored { log, snapshots, .. } = &self.stored;
        let (covered_bytes, draft_bytes) = (log.bytes_before(snapshots.next_index()), snapshots.draft_bytes());
        let (free_bytes, kept_bytes) =
            (self.stored.free_bytes(), self.stored.disk_bytes().saturating_sub(covered_bytes));
        let mut space = self.space();
        *space = Space { free_bytes, kept_bytes, passing_bytes: covered_bytes + draft_bytes, memory_bytes, ..*space };
        space.note_if_full();
        free_bytes
    }

    pub fn max_memory_bytes(&self) -> Option<u64> {
        self.max_memory_bytes
    }

    pub fn is_disk_full(&self) -> bool {
        self.space().is_full()
    }

    /// Returns whether the disk will soon be full, unless a snapshot frees some of it.
    pub fn is_disk_nearly_full(&self) -> bool {
        let space = *self.space();
        Space { free_bytes: space.free_bytes.saturating_sub(GRACE_BYTES), ..space }.is_full()
    }

    /// On a leader, returns whether another replica has said that its disk is full.
    pub fn has_full_peer(&self) -> bool {
        !self.full_peers.among(|| raft::peers(&self.raft)).is_empty()
    }

    /// Returns why a shard that holds this much must refuse writes that add data, if it must.
    pub fn shortage(&self, memory_bytes: u64) -> Option<Fault> {
        let space = *self.space();
        if (Space { memory_bytes, ..space }).is_full() || self.full_peers_leave_no_majority() {
            return Some(Fault::DiskFull);
        }
        (memory_bytes >= self.max_memory_bytes?).then_some(Fault::OutOfMemory)
    }

    fn full_peers_leave_no_majority(&self) -> bool {
        let full = self.full_peers.among(|| raft::peers(&self.raft));
        if full.is_empty() {
            return false;
        }
        let (in_touch, voters) = (raft::in_touch(&self.raft), self.raft.voter_ids().collect::<Vec<_>>());
        let with_room = voters.iter().filter(|voter| in_touch.contains(voter) && !full.contains(voter));
        with_room.count() <= voters.len() / 2
    }

    /// Counts a proposal against the leader's disk, or refuses it. Reads wait for ticks, so those are refused last.
    pub fn take_for_proposal(&self, bytes: u64, is_tick: bool) -> Result<(), Fault> {
        self.space_before_entry(bytes).take(bytes, if is_tick { LEFT_BY_TICK_BYTES } else { LEFT_BY_WRITE_BYTES })
    }

    /// Counts the entries that a leader has sent against a follower's disk, or refuses them.
    pub fn take_for_append(&self, bytes: u64) -> Result<(), Fault> {
        let mut space = self.space_before_entry(bytes);
        if space.is_past_grace() { Err(Fault::DiskFull) } else { space.take(bytes, LEFT_BY_APPEND_BYTES) }
    }

    /// Returns whether the disk can take a snapshot of a state of this size.
    pub fn fits_snapshot(&self, memory_bytes: u64) -> bool {
        self.stored.free_bytes() >= memory_bytes + LEFT_BY_SNAPSHOT_BYTES
    }

    fn space_before_entry(&self, bytes: u64) -> MutexGuard<'_, Space> {
        let free_bytes = if bytes >= LARGE_ENTRY_BYTES { self.stored.free_bytes() } else { u64::MAX };
        let mut space = self.space();
        // The disk does not show the entries that are taken and not yet written.
        space.free_bytes = space.free_bytes.min(free_bytes);
        space
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().expect("no holder panics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn space(free: u64, memory: u64) -> Space {
        Space { free_bytes: free * MIB, kept_bytes: memory * MIB, memory_bytes: memory * MIB, ..Space::default() }
    }

    #[test]
    fn a_disk_is_full_while_a_snapshot_still_fits() {
        assert!(!space(564, 500).is_full());
        assert!(space(563, 500).is_full());
        assert!(!Space { passing_bytes: 400 * MIB, ..space(164, 500) }.is_full(), "a compaction stops no write");
        assert!(Space { passing_bytes: 900 * MIB, ..space(63, 500) }.is_full());
    }

    #[test]
    fn a_follower_that_takes_all_it_may_can_still_write_a_snapshot() {
        let mut space = space(1000, 0);
        while !space.is_past_grace() {
            space.take(MIB, LEFT_BY_APPEND_BYTES).unwrap();
        }
        assert_eq!((space.memory_bytes / MIB, space.free_bytes / MIB), (486, 514));
    }

    #[test]
    fn what_another_program_takes_does_not_use_up_the_grace() {
        let mut space = space(1000, 100);
        for free in (8..1000).rev() {
            space.free_bytes = free * MIB;
            space.note_if_full();
        }
        assert!(space.is_full() && !space.is_past_grace());
        assert_eq!(space.take(7 * MIB, LEFT_BY_WRITE_BYTES), Err(Fault::DiskFull));
        assert_eq!(space.take(100, LEFT_BY_WRITE_BYTES), Ok(()));
    }
}
