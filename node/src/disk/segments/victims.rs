//! Which segments compaction should rewrite: its *victims*. No I/O.
//!
//! A segment's *live* bytes are those that the last snapshot uses, and the rest are *dead*. Rewriting a segment copies its
//! live bytes, and then frees all of it.

use super::writer::HEADER_BYTES;

/// Compaction begins once this share of all bytes is dead.
const DEAD_SHARE: u64 = 4;
/// When the disk is short, any segment is worth rewriting if this share of it is dead.
const TIGHT_DEAD_SHARE: u64 = 32;
/// A segment is small if it has under this share of the target size. So many small ones are merged.
const SMALL_SHARE: u64 = 4;
const SMALL_TO_MERGE: usize = 16;
/// One snapshot copies at most this many times the target size, so that it holds up no spill for long.
const TARGETS_PER_SNAPSHOT: u64 = 2;

/// A segment of the last snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub id: u64,
    pub bytes: u64,
    pub live_bytes: u64,
    /// Whether it holds records of the index, and not chunks.
    pub is_index: bool,
}

impl Listed {
    /// Values that share chunks count them each, so the live bytes may be above the size.
    pub fn dead_bytes(&self) -> u64 {
        self.bytes.saturating_sub(HEADER_BYTES + self.live_bytes)
    }
}

#[derive(Clone, Copy)]
pub struct Aims {
    /// The size of a full segment.
    pub target_bytes: u64,
    /// How much may be copied before the disk runs out.
    pub room_bytes: u64,
    pub is_disk_short: bool,
    /// Whether the index must lose all its dead bytes, which may be names that were forgotten.
    pub erases: bool,
}

/// Returns the victims of the next snapshot, the emptiest first.
pub fn choose(mut all: Vec<Listed>, aims: Aims) -> Vec<Listed> {
    all.sort_by_key(|segment| segment.live_bytes.saturating_mul(1024) / segment.bytes.max(1));
    let is_small = |segment: &Listed| segment.bytes < aims.target_bytes / SMALL_SHARE;
    let merges = all.iter().filter(|segment| is_small(segment)).count() >= SMALL_TO_MERGE;
    let (mut bytes, mut dead) = all.iter().fold((0, 0), |sum, it| (sum.0 + it.bytes, sum.1 + it.dead_bytes()));
    let mut copied = 0;
    all.retain(|segment| {
        let live = segment.live_bytes.min(segment.bytes);
        let is_worth_it = (dead > bytes / DEAD_SHARE && segment.dead_bytes() > segment.bytes / DEAD_SHARE)
            || (aims.is_disk_short && segment.dead_bytes() > segment.bytes / TIGHT_DEAD_SHARE)
            || (merges && is_small(segment));
        let has_time = copied == 0 || copied + live <= TARGETS_PER_SNAPSHOT * aims.target_bytes;
        let must_go = aims.erases && segment.is_index && segment.dead_bytes() > 0;
        let is_chosen = (must_go || (is_worth_it && has_time)) && copied + live <= aims.room_bytes;
        if is_chosen {
            (copied, bytes, dead) = (copied + live, bytes - segment.dead_bytes(), dead - segment.dead_bytes());
        }
        is_chosen
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const USUAL: Aims = Aims { target_bytes: 32 * MIB, room_bytes: u64::MAX, is_disk_short: false, erases: false };

    /// Takes each segment's size and live part in MiB, and returns the positions of the victims.
    fn victims(sizes: &[(u64, u64)], aims: Aims) -> Vec<u64> {
        let listed = |(&(mib, live), id)| Listed { id, bytes: mib * MIB, live_bytes: live * MIB, is_index: id == 0 };
        choose(sizes.iter().zip(0..).map(listed).collect(), aims).iter().map(|victim| victim.id).collect()
    }

    #[test]
    fn the_emptiest_segments_go_until_no_more_than_a_quarter_is_dead() {
        assert_eq!(victims(&[(32, 32), (32, 8), (32, 32)], USUAL), [0; 0]);
        assert_eq!(victims(&[(32, 32), (32, 20), (32, 8), (32, 30)], USUAL), [2]);
        assert_eq!(victims(&[(32, 16); 20], USUAL), [0, 1, 2, 3], "the rest wait for the next snapshot");
        assert_eq!(victims(&[(32, 16); 20], Aims { room_bytes: 20 * MIB, ..USUAL }), [0]);
    }

    #[test]
    fn a_short_disk_and_forgotten_names_make_small_gains_worth_having() {
        let sizes = [(32, 31), (32, 30), (32, 32)];
        assert_eq!(victims(&sizes, Aims { is_disk_short: true, ..USUAL }), [1]);
        assert_eq!(victims(&sizes, Aims { erases: true, ..USUAL }), [0]);
    }

    #[test]
    fn small_segments_are_merged_once_there_are_many() {
        assert_eq!([15, 16].map(|count| victims(&vec![(1, 1); count], USUAL).len()), [0, 16]);
    }
}
