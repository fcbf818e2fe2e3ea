//! Whether a shard has room: within its leader's limits, and on its replicas' disks.
//!
//! A disk counts as *full* while it still has room for the next snapshot, and for compacting one segment. So deleting keys
//! always gives room back, unless another program has filled the disk. A shard refuses writes that add data when its leader's disk is
//! full, or when no majority has room. A full follower in a minority stops taking entries, and catches up later.
//!
//! The last of a disk is for deletes, then for expiries, and then for Raft's own entries and votes, without which the
//! node could not even serve reads.

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bitshard_core::Fault;

use super::Stored;
use crate::{
    Limits,
    raft::{self, FullPeers, Raft},
    state::{State, budget::Allowance, sizes::Sizes},
};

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
    /// The log, the snapshot and the segments, without what is passing.
    kept_bytes: u64,
    /// What is being written, and the log that a snapshot covers. Both go when the compaction ends.
    passing_bytes: u64,
    /// The most that the next snapshot writes, and the most that compacting one segment does.
    heap_bytes: u64,
    victim_bytes: u64,
    /// What [`Self::needed_bytes`] was when the disk became full.
    needed_when_full: Option<u64>,
}

impl Space {
    fn is_full(self) -> bool {
        self.spare_bytes().is_none()
    }

    fn spare_bytes(self) -> Option<u64> {
        let spare =
            (self.free_bytes + self.passing_bytes).checked_sub(self.heap_bytes + self.victim_bytes + MARGIN_BYTES);
        spare.filter(|_| self.free_bytes >= MARGIN_BYTES)
    }

    /// Returns what the replica needs of the disk in order to write its next snapshot.
    fn needed_bytes(self) -> u64 {
        self.kept_bytes + self.heap_bytes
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
        self.heap_bytes += bytes;
        self.note_if_full();
        Ok(())
    }
}

pub struct Room {
    raft: Raft,
    pub stored: Stored,
    full_peers: Arc<FullPeers>,
    pub limits: Limits,
    is_outgrown: AtomicBool,
    space: Mutex<Space>,
}

impl Room {
    /// With less free disk than this, a failed write is put down to a full disk.
    pub const LOW_BYTES: u64 = MARGIN_BYTES;

    /// The disk counts as having no room until [`Self::measure_disk`] is called.
    pub fn new(raft: Raft, stored: &Stored, full_peers: Arc<FullPeers>, limits: Limits) -> Self {
        Self { raft, stored: stored.clone(), full_peers, limits, is_outgrown: false.into(), space: Mutex::default() }
    }

    /// Measures the disk of a replica of these sizes, and returns its free bytes.
    pub fn measure_disk(&self, sizes: Sizes) -> u64 {
        let Stored { log, snapshots, .. } = &self.stored;
        let (covered_bytes, draft_bytes) = (log.bytes_before(snapshots.next_index()), snapshots.draft_bytes());
        let (free_bytes, kept_bytes) =
            (self.stored.free_bytes(), self.stored.disk_bytes().saturating_sub(covered_bytes));
        let victim_bytes = snapshots.segments.target_bytes().min(sizes.stored);
        let (passing_bytes, heap_bytes, mut space) = (covered_bytes + draft_bytes, sizes.heap, self.space());
        *space = Space { free_bytes, kept_bytes, passing_bytes, heap_bytes, victim_bytes, ..*space };
        space.note_if_full();
        free_bytes
    }

    /// Returns how much more data the disk takes before it is full.
    pub fn spare_disk(&self) -> u64 {
        self.space().spare_bytes().unwrap_or(0)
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

    /// Returns why a shard must refuse writes that add data, if it must. `arriving_bytes` are on their way into its state.
    pub fn shortage(&self, state: &State, arriving_bytes: u64) -> Option<Fault> {
        let dirty = if state.uses_segments() { arriving_bytes } else { 0 };
        let sizes = state.sizes() + Sizes { data: arriving_bytes, heap: arriving_bytes, dirty, ..Sizes::default() };
        let space = *self.space();
        if (Space { heap_bytes: sizes.heap, ..space }).is_full() || self.full_peers_leave_no_majority() {
            return Some(Fault::DiskFull);
        }
        // The first release has one fault for both limits.
        self.limits.reached(sizes).map(|fault| if state.uses_segments() { fault } else { Fault::OutOfMemory })
    }

    /// Returns what the next entry may add, if the node has a limit and the shard's level has allowances.
    pub fn allowance(&self, state: &State) -> Option<Allowance> {
        let (lowest, sizes) = (self.limits.lowest().filter(|_| state.uses_segments())?, state.sizes());
        // The disk's room is an estimate, so it never refuses the first command. `shortage` does that.
        let disk = (self.spare_disk().max(1), Fault::DiskFull);
        let data = self.limits.spare_data(sizes).map(|bytes| (bytes, Fault::TooMuchData));
        let (bytes, fault) = data.filter(|data| data.0 <= disk.0).unwrap_or(disk);
        let fixed_bytes = self.limits.spare_memory(sizes).unwrap_or(u64::MAX);
        Some(Allowance {
            bytes,
            fault,
            fixed_bytes,
            receipts: Allowance::spare_receipts(lowest, state.keys.receipts()),
        })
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

    /// Returns how much a snapshot may write.
    pub fn for_snapshot(&self) -> u64 {
        self.stored.free_bytes().saturating_sub(LEFT_BY_SNAPSHOT_BYTES)
    }

    /// Refuses a leader's snapshot that does not fit, and notes whether it would in place of the replica's own data.
    pub fn admit_snapshot(&self, bytes: u64) -> Result<(), Fault> {
        let (room, own_bytes) = (self.for_snapshot(), self.stored.disk_bytes());
        self.is_outgrown.store(room < bytes && bytes + MARGIN_BYTES <= room + own_bytes, Relaxed);
        if bytes <= room { Ok(()) } else { Err(Fault::DiskFull) }
    }

    /// Returns whether the replica can catch up only by dropping its own data first.
    pub fn is_outgrown(&self) -> bool {
        self.is_outgrown.load(Relaxed)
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
        Space { free_bytes: free * MIB, kept_bytes: memory * MIB, heap_bytes: memory * MIB, ..Space::default() }
    }

    #[test]
    fn a_disk_is_full_while_a_snapshot_still_fits() {
        assert!(!space(564, 500).is_full());
        assert!(space(563, 500).is_full());
        assert!(Space { victim_bytes: 1, ..space(564, 500) }.is_full());
        assert!(!Space { passing_bytes: 400 * MIB, ..space(164, 500) }.is_full(), "a compaction stops no write");
        assert!(Space { passing_bytes: 900 * MIB, ..space(63, 500) }.is_full());
    }

    #[test]
    fn a_follower_that_takes_all_it_may_can_still_write_a_snapshot() {
        let mut space = space(1000, 0);
        while !space.is_past_grace() {
            space.take(MIB, LEFT_BY_APPEND_BYTES).unwrap();
        }
        assert_eq!((space.heap_bytes / MIB, space.free_bytes / MIB), (486, 514));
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
