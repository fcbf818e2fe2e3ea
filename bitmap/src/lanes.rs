//! Cutting a value by offset, so that the same offsets of every value can be kept together.
//!
//! A *stripe* is [`STRIPE_BITS`] consecutive bits, and stripe n is in *lane* n mod 64. A lane of a value is a bitmap with
//! only that lane's stripes, at their own offsets. A value is as long as its longest lane.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not, Range};

use crate::chunk_list::Entry;
use crate::{Bitmap, CHUNK_BITS, CHUNKS};

/// The number of bits in a stripe. Stored data depends on it.
pub const STRIPE_BITS: u64 = 1 << 18;
/// The number of lanes. Stored data depends on it.
pub const LANES: usize = 64;
/// This stripe also has the bits from 2^32 on, which only a field that begins in it can reach.
const LAST_STRIPE: u64 = (1 << 32) / STRIPE_BITS - 1;

/// A lane's number, always below [`LANES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(u8);

impl Lane {
    pub fn new(number: u32) -> Option<Self> {
        (number < LANES as u32).then_some(Self(number as u8))
    }

    /// Returns the lane of the bit at `offset`.
    #[inline]
    pub fn of(offset: u64) -> Self {
        Self(((offset / STRIPE_BITS).min(LAST_STRIPE) % LANES as u64) as u8)
    }

    #[inline]
    pub(crate) fn of_chunk(index: u32) -> Self {
        Self::of(u64::from(index) * CHUNK_BITS)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Cuts a range of bits at the edges of stripes. Yields each part with its lane.
pub fn stripes(mut bits: Range<u64>) -> impl Iterator<Item = (Lane, Range<u64>)> {
    std::iter::from_fn(move || {
        let (start, stripe) = (bits.start, bits.start / STRIPE_BITS);
        bits.start = if stripe < LAST_STRIPE { bits.end.min((stripe + 1) * STRIPE_BITS) } else { bits.end };
        (start < bits.end).then(|| (Lane::of(start), start..bits.start))
    })
}

/// A set of lanes. Lane 0 is the lowest bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneSet(pub u64);

impl LaneSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    /// Returns the lanes that have any of these bits.
    pub fn covering(bits: Range<u64>) -> Self {
        stripes(bits).take(LANES).map(|(lane, _)| lane).collect()
    }

    #[inline]
    pub fn contains(self, lane: Lane) -> bool {
        self.0 >> lane.0 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Yields the lanes in ascending order.
    pub fn iter(self) -> impl Iterator<Item = Lane> + Clone {
        (0..LANES as u8).map(Lane).filter(move |&lane| self.contains(lane))
    }
}

impl FromIterator<Lane> for LaneSet {
    fn from_iter<I: IntoIterator<Item = Lane>>(lanes: I) -> Self {
        Self(lanes.into_iter().fold(0, |set, lane| set | 1 << lane.0))
    }
}

impl BitAnd for LaneSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for LaneSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for LaneSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Not for LaneSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// Some lanes of a value, which a program reads in place as one operand.
#[derive(Clone, Debug)]
pub struct Striped {
    len: u64,
    lanes: Vec<(Lane, Bitmap)>,
}

impl Striped {
    /// The value has at least `min_len` bytes, since its longest lane may be missing here. No lane may occur twice.
    pub fn new(min_len: u64, lanes: Vec<(Lane, Bitmap)>) -> Self {
        Self { len: lanes.iter().map(|(_, bits)| bits.len()).fold(min_len.min(crate::MAX_FIELD_LEN), u64::max), lanes }
    }

    pub fn value_len(&self) -> u64 {
        self.len
    }

    /// Yields the lanes that have any of these chunks.
    pub fn lanes_within(&self, chunks: Range<u32>) -> impl Iterator<Item = &(Lane, Bitmap)> {
        let wanted = LaneSet::covering(u64::from(chunks.start) * CHUNK_BITS..u64::from(chunks.end) * CHUNK_BITS);
        self.lanes.iter().filter(move |(lane, _)| wanted.contains(*lane))
    }
}

impl Bitmap {
    /// Returns the lanes that have a set bit or the last byte. Each is as long as the value, and shares its chunks.
    pub fn split(&self) -> Vec<(Lane, Bitmap)> {
        let Some(last) = self.len().checked_sub(1).map(|byte| Lane::of(byte * 8)) else { return Vec::new() };
        let mut entries: [Vec<Entry>; LANES] = std::array::from_fn(|_| Vec::new());
        self.entries().for_each(|entry| entries[Lane::of_chunk(entry.index).index()].push(entry));
        let used = LaneSet::ALL.iter().zip(entries).filter(|(lane, entries)| *lane == last || !entries.is_empty());
        used.map(|(lane, entries)| (lane, Self::of_entries(self.len(), entries))).collect()
    }

    /// Puts together values that have no chunk in common, such as the lanes of one value.
    pub fn join(parts: &[Bitmap]) -> Self {
        let mut entries: Vec<Entry> = parts.iter().flat_map(Self::entries).collect();
        entries.sort_by_key(|entry| entry.index);
        entries.dedup_by_key(|entry| entry.index);
        Self::of_entries(parts.iter().map(Self::len).max().unwrap_or(0), entries)
    }

    fn of_entries(len: u64, entries: Vec<Entry>) -> Self {
        let mut value = Self::new();
        value.replace(len, 0..CHUNKS, entries);
        value
    }
}
