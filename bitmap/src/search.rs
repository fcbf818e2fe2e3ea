//! Counting and finding bits, and Redis's rules for the ranges that select them.

use std::ops::Range;

use crate::bitmap::Bitmap;
use crate::view::View;
use crate::{CHUNK_BITS, CHUNKS};

/// The unit of a [`Span`]'s `start` and `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    #[default]
    Byte,
    Bit,
}

/// A range as a Redis command gives it. Both bounds are inclusive, and a negative bound counts back from the end of the
/// value. The default is the whole value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: i64,
    /// `None` means the end of the value.
    pub end: Option<i64>,
    pub unit: Unit,
}

impl Span {
    /// Returns the bits that `BITPOS` searches in a value of `len` bytes. A negative bound that falls before the start
    /// of the value is clamped to 0.
    pub fn searched(self, len: u64) -> Range<u64> {
        let unit_bits = match self.unit {
            Unit::Byte => 8,
            Unit::Bit => 1,
        };
        let units = len * 8 / unit_bits;
        let resolve = |end: i64| u64::try_from(end).unwrap_or(units.saturating_add_signed(end));
        let (start, end) = (resolve(self.start), (resolve(self.end.unwrap_or(-1)) + 1).min(units));
        if start < end { start * unit_bits..end * unit_bits } else { 0..0 }
    }

    /// Returns the bits that `BITCOUNT` and `GETRANGE` select. Unlike `BITPOS`, these commands compare two negative
    /// bounds before clamping them, and select nothing if the bounds are reversed.
    pub fn selected(self, len: u64) -> Range<u64> {
        if self.start < 0 && self.end.is_some_and(|end| end < self.start) { 0..0 } else { self.searched(len) }
    }

    /// Returns what `BITPOS` answers if none of the searched bits holds `bit`: −1, or the offset just past the value for
    /// a clear bit and no `end`.
    pub fn position_of_none(self, bit: bool, len: u64) -> i64 {
        let bits = self.searched(len);
        if !bit && self.end.is_none() && !bits.is_empty() { bits.end as i64 } else { -1 }
    }
}

impl Bitmap {
    /// `BITCOUNT` with a range.
    ///
    /// ```
    /// use bitshard_bitmap::{Bitmap, Span, Unit};
    ///
    /// let value = Bitmap::from_bytes(&[0xff, 0x01, 0x03])?;
    /// assert_eq!(value.count_in(Span { start: -2, end: Some(-1), unit: Unit::Byte }), 3);
    /// assert_eq!(value.count_in(Span { start: 6, end: Some(15), unit: Unit::Bit }), 3);
    /// # Ok::<(), bitshard_bitmap::Error>(())
    /// ```
    pub fn count_in(&self, span: Span) -> u64 {
        self.count_bits(span.selected(self.len()))
    }

    /// `BITPOS` on a key that exists: returns the first offset that holds `bit`, or [`Span::position_of_none`].
    pub fn position(&self, bit: bool, span: Option<Span>) -> i64 {
        let span = span.unwrap_or_default();
        let found = self.matching(bit, span.searched(self.len())).next();
        found.map_or_else(|| span.position_of_none(bit, self.len()), |offset| offset as i64)
    }

    /// The first `limit` offsets that hold `bit`, ascending, within the range that `BITCOUNT` would count.
    pub fn offsets_in(&self, bit: bool, span: Span, limit: usize) -> Vec<u64> {
        self.matching(bit, span.selected(self.len())).take(limit).collect()
    }

    /// The offsets of the set bits from `start` on, ascending.
    pub fn ones_from(&self, start: u64) -> impl Iterator<Item = u64> {
        self.matching(true, start..self.len() * 8)
    }

    /// Returns the offset of the last set bit, if any bit is set.
    pub fn last_one(&self) -> Option<u64> {
        let last_chunk = self.chunks(0..CHUNKS).last_index().unwrap_or(0);
        self.ones_from(u64::from(last_chunk) * CHUNK_BITS).last()
    }

    pub(crate) fn count_bits(&self, bits: Range<u64>) -> u64 {
        if bits.start == 0 && bits.end >= self.len() * 8 {
            return self.count();
        }
        let count_part = |index: u32, view: View| {
            let base = u64::from(index) * CHUNK_BITS;
            view.count_in(bits.start.saturating_sub(base) as usize..(bits.end - base).min(CHUNK_BITS) as usize)
        };
        let whole = bits.start.div_ceil(CHUNK_BITS) as u32..(bits.end / CHUNK_BITS) as u32;
        let counts = self
            .chunks(chunks_of(&bits))
            .map(|(index, chunk)| if whole.contains(&index) { chunk.count() } else { count_part(index, chunk.view()) });
        counts.map(u64::from).sum()
    }

    /// Yields the offsets within `bits` that hold `bit`, ascending. Bits past the value's end count as clear.
    pub(crate) fn matching(&self, bit: bool, bits: Range<u64>) -> impl Iterator<Item = u64> {
        let mut views = self.views(chunks_of(&bits)).map(|(index, view)| (u64::from(index) * CHUNK_BITS, view));
        let mut current = views.next();
        let mut next = bits.start;
        std::iter::from_fn(move || {
            let found = loop {
                let Some((base, view)) = &mut current else { break (!bit).then_some(next)? };
                if !bit && next < *base {
                    break next;
                }
                if let Some(at) = view.seek(bit, next.saturating_sub(*base) as usize) {
                    break *base + at as u64;
                }
                next = *base + CHUNK_BITS;
                current = views.next();
            };
            (found < bits.end).then(|| {
                next = found + 1;
                found
            })
        })
    }
}

/// Returns the range of chunks that covers `bits`.
fn chunks_of(bits: &Range<u64>) -> Range<u32> {
    let clamp = |index: u64| index.min(CHUNKS.into()) as u32;
    clamp(bits.start / CHUNK_BITS)..clamp(bits.end.div_ceil(CHUNK_BITS))
}
