//! A node's limits on memory and data, and how the memory is shared out.
//!
//! What cannot leave the heap comes first, and may take all of `--max-memory`. Of what it leaves, a quarter is for dirty
//! chunks and a quarter for the cache. The rest is for transfers, the older chunks that their clones hold, and the allocator.

use bitshard_core::Fault;

use crate::state::sizes::Sizes;

/// However little memory is left, a spill waits for half of this.
const LEAST_DIRTY_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub max_memory_bytes: Option<u64>,
    pub max_data_bytes: Option<u64>,
    /// The most that the cache takes, if there is memory for it.
    pub cache_bytes: u64,
}

impl Limits {
    /// Returns how much more a state may add that cannot leave the heap.
    pub(crate) fn spare_memory(self, sizes: Sizes) -> Option<u64> {
        Some(self.max_memory_bytes?.saturating_sub(sizes.fixed()))
    }

    pub(crate) fn spare_data(self, sizes: Sizes) -> Option<u64> {
        Some(self.max_data_bytes?.saturating_sub(sizes.data))
    }

    /// Returns the amount of dirty chunks at which writes wait. A spill begins at half of it.
    pub(crate) fn most_dirty(self, sizes: Sizes) -> Option<u64> {
        Some((self.spare_memory(sizes)? / 4).max(LEAST_DIRTY_BYTES))
    }

    pub(crate) fn most_cached(self, sizes: Sizes) -> u64 {
        self.spare_memory(sizes).map_or(self.cache_bytes, |spare| self.cache_bytes.min(spare / 4))
    }

    /// Returns which limit a state has reached, if any.
    pub(crate) fn reached(self, sizes: Sizes) -> Option<Fault> {
        match (self.spare_data(sizes), self.spare_memory(sizes)) {
            (Some(0), _) => Some(Fault::TooMuchData),
            (_, Some(0)) => Some(Fault::OutOfMemory),
            _ => None,
        }
    }

    pub(crate) fn lowest(self) -> Option<u64> {
        self.max_memory_bytes.into_iter().chain(self.max_data_bytes).min()
    }
}
