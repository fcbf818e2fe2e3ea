//! A segment's blocks: their checksums, and sets of them that many threads use without a lock.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// The bytes that one checksum covers. The stored format depends on this.
pub const BLOCK_BYTES: usize = 32 << 10;
pub const CHECKSUM_BYTES: usize = 4;
/// A *region* is the blocks of one word of a [`BlockSet`].
pub const REGION_BLOCKS: usize = 64;

/// Begins a block's checksum. It covers the block's place too, so that no other block or file can pass for it.
pub fn begin_checksum(segment: u64, block: usize) -> crc32fast::Hasher {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update([segment, block as u64].map(u64::to_le_bytes).as_flattened());
    hasher
}

/// Returns the blocks that have any of these bytes.
#[inline]
pub fn blocks_of(bytes: &Range<usize>) -> Range<usize> {
    bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES)
}

/// Yields each region that has any of the blocks, with a mask of those.
#[inline]
pub fn regions_of(blocks: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let regions =
        if blocks.is_empty() { 0..0 } else { blocks.start / REGION_BLOCKS..blocks.end.div_ceil(REGION_BLOCKS) };
    regions.map(move |region| {
        let first = region * REGION_BLOCKS;
        let (before, after) = (blocks.start.saturating_sub(first), (first + REGION_BLOCKS).saturating_sub(blocks.end));
        (region, (u64::MAX << before) & (u64::MAX >> after))
    })
}

pub struct BlockSet(Box<[AtomicU64]>);

impl BlockSet {
    pub fn empty(blocks: usize) -> Self {
        Self((0..blocks.div_ceil(REGION_BLOCKS)).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    pub fn has(&self, region: usize, mask: u64) -> bool {
        self.region(region) & mask == mask
    }

    #[inline]
    pub fn has_all(&self, blocks: Range<usize>) -> bool {
        regions_of(blocks).all(|(region, mask)| self.has(region, mask))
    }

    #[inline]
    pub fn region(&self, region: usize) -> u64 {
        self.0[region].load(Relaxed)
    }

    pub fn set_region(&self, region: usize, mask: u64) {
        self.0[region].store(mask, Relaxed);
    }

    pub fn insert(&self, blocks: Range<usize>) {
        regions_of(blocks).for_each(|(region, mask)| _ = self.0[region].fetch_or(mask, Relaxed));
    }

    pub fn remove(&self, blocks: Range<usize>) {
        regions_of(blocks).for_each(|(region, mask)| _ = self.0[region].fetch_and(!mask, Relaxed));
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|word| word.store(0, Relaxed));
    }
}
