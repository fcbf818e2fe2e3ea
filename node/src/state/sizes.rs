//! How large a part of the state is, in each of the ways that a limit counts.

use std::{
    iter::Sum,
    ops::{Add, AddAssign, Sub, SubAssign},
};

use bitshard_bitmap::Bitmap;

/// A bitmap of a smaller nominal size stays on the heap, since its layout would take a good part of as much.
pub const MIN_STORED_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// What it would take if all of it were on the heap. `--max-data` counts this.
    pub data: u64,
    pub heap: u64,
    /// The part of `heap` that a spill would move to segments.
    pub dirty: u64,
    /// What is in segments.
    pub stored: u64,
    /// Estimates of `data` and of [`Self::fixed`] that are the same on every replica. See `budget`.
    pub nominal: u64,
    pub nominal_fixed: u64,
}

impl Sizes {
    /// Returns the sizes of something that cannot leave the heap.
    #[inline]
    pub fn of_fixed(heap_bytes: usize, nominal: u64) -> Self {
        let heap = heap_bytes as u64;
        Self { data: heap, heap, dirty: 0, stored: 0, nominal, nominal_fixed: nominal }
    }

    #[inline]
    pub fn of_bitmap(bits: &Bitmap) -> Self {
        let (heap, nominal) = (bits.heap_bytes() as u64, bits.nominal_bytes());
        Self {
            data: bits.size_bytes() as u64,
            heap,
            dirty: if nominal >= MIN_STORED_BYTES && bits.layout().is_none() { heap } else { 0 },
            stored: bits.stored_bytes() as u64,
            nominal,
            nominal_fixed: nominal.min(MIN_STORED_BYTES),
        }
    }

    /// Returns the part of `heap` that cannot leave it.
    pub fn fixed(self) -> u64 {
        self.heap.saturating_sub(self.dirty)
    }

    /// Returns about what a replica needs on its disk to hold this.
    pub fn on_disk(self) -> u64 {
        self.heap + self.stored
    }

    /// Returns by how much each size has grown.
    pub fn growth_since(self, before: Self) -> Self {
        self.combine(before, u64::saturating_sub)
    }

    #[inline]
    fn combine(self, other: Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            data: with(self.data, other.data),
            heap: with(self.heap, other.heap),
            dirty: with(self.dirty, other.dirty),
            stored: with(self.stored, other.stored),
            nominal: with(self.nominal, other.nominal),
            nominal_fixed: with(self.nominal_fixed, other.nominal_fixed),
        }
    }
}

impl Add for Sizes {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.combine(other, u64::add)
    }
}

impl Sub for Sizes {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::sub)
    }
}

impl AddAssign for Sizes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Sizes {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Sizes {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Self::add)
    }
}
