//! Writing many bits in one call. Each chunk is visited once, however the offsets are ordered.

use std::borrow::Cow;

use crate::bitmap::{Bitmap, Writable};
use crate::kernel::{self, Fold};
use crate::{CHUNK_BITS, split};

/// Below this number of offsets, a comparison sort is cheaper than a counting sort by chunk.
const MIN_OFFSETS_TO_BUCKET: usize = 2048;

impl Bitmap {
    /// Writes `bit` at every offset, and returns how many bits changed. Offsets may repeat and come in any order. The
    /// value grows to hold them all.
    pub fn set_many(&mut self, offsets: &[u32], bit: bool) -> u64 {
        let Some(highest) = offsets.iter().copied().max() else { return 0 };
        let before = self.count();
        match self.writable(u64::from(highest / 8) + 1) {
            Writable::Inline(bytes) => offsets.iter().for_each(|offset| _ = kernel::set(bytes, *offset as usize, bit)),
            Writable::Chunked(list) => {
                let grouped = group_by_chunk(offsets, highest);
                let groups = grouped.chunk_by(|a, b| chunk_of(a) == chunk_of(b));
                list.edit(groups.map(|group| (chunk_of(&group[0]) as u32, group)), |chunk, group| {
                    chunk.set_many(group, bit)
                });
            }
        }
        self.count().abs_diff(before)
    }

    /// Writes `bit` at the offsets from `first` to `last` inclusive, and returns how many bits changed. The value grows
    /// to hold the range. If `first` is greater than `last`, nothing changes.
    pub fn fill(&mut self, first: u32, last: u32, bit: bool) -> u64 {
        if first > last {
            return 0;
        }
        let before = self.count();
        match self.writable(u64::from(last / 8) + 1) {
            Writable::Inline(bytes) => kernel::fold_run(Fold::setting(bit), bytes, first as usize..last as usize + 1),
            Writable::Chunked(list) => {
                list.edit(split(first.into()..u64::from(last) + 1, CHUNK_BITS), |chunk, bits| chunk.fill(bits, bit));
            }
        }
        self.count().abs_diff(before)
    }

    /// Sets the first `n` clear bits below `capacity`, and returns their offsets. If fewer than `n` bits are clear,
    /// changes nothing and returns `None`.
    ///
    /// ```
    /// let mut seats = bitshard_bitmap::Bitmap::new();
    /// seats.set(1, true);
    /// assert_eq!(seats.claim(2, 4), Some(vec![0, 2]));
    /// assert_eq!(seats.claim(2, 4), None);
    /// assert_eq!(seats.claim(1, 4), Some(vec![3]));
    /// ```
    pub fn claim(&mut self, n: u32, capacity: u64) -> Option<Vec<u32>> {
        let capacity = capacity.min(1 << 32);
        if capacity - self.count_bits(0..capacity) < u64::from(n) {
            return None;
        }
        let offsets: Vec<u32> =
            self.matching(false, 0..capacity).take(n as usize).map(|offset| offset as u32).collect();
        self.set_many(&offsets, true);
        Some(offsets)
    }
}

fn chunk_of(offset: &u32) -> usize {
    *offset as usize / CHUNK_BITS as usize
}

/// Sorts the offsets by chunk. Their order within a chunk is unspecified.
fn group_by_chunk(offsets: &[u32], highest: u32) -> Cow<'_, [u32]> {
    if offsets.is_sorted_by_key(chunk_of) {
        return offsets.into();
    }
    let mut grouped = offsets.to_vec();
    if offsets.len() < MIN_OFFSETS_TO_BUCKET {
        grouped.sort_unstable();
        return grouped.into();
    }
    let mut next = vec![0; chunk_of(&highest) + 1];
    offsets.iter().for_each(|offset| next[chunk_of(offset)] += 1);
    next.iter_mut().fold(0, |start, slot| start + std::mem::replace(slot, start));
    for offset in offsets {
        let slot = &mut next[chunk_of(offset)];
        grouped[*slot] = *offset;
        *slot += 1;
    }
    grouped.into()
}
