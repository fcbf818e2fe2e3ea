//! One signed 64-bit integer for each offset, kept as bitmaps that each have one bit of every value: its *slices*.
//!
//! Slice 0 has the offsets that hold a value, and slice 1 those whose value is negative. The others are the binary
//! *digits*, the lowest first, of a value itself or of a negative value's complement. So a value near zero needs few
//! slices, whatever its sign. No slice has a bit that slice 0 lacks, or is longer than it.
//!
//! This module serves bitshard's nodes, and its items are not an API.

mod measure;
mod unpacked;

use std::{collections::HashMap, ops::RangeInclusive};

pub use self::measure::{Histogram, Measure, Measured, Totals};
pub(crate) use self::{measure::Meter, unpacked::ChunkNumbers};
use crate::{Bitmap, Node};

/// The most slices: two, and 63 digits.
pub const SLICES: usize = 65;

/// A [`Node`], or a comparison of numbers.
#[derive(Clone, Debug)]
pub enum Term {
    Node(Node),
    /// The offsets whose value is in the range. The inputs are the slices, in order.
    Within(RangeInclusive<i64>, Vec<u32>),
}

/// Cloning shares the slices' chunks.
#[derive(Clone, Debug)]
pub struct Numbers {
    /// There is at least one.
    slices: Vec<Bitmap>,
}

impl Default for Numbers {
    fn default() -> Self {
        Self { slices: vec![Bitmap::new()] }
    }
}

impl Numbers {
    /// Returns the offsets that hold a value.
    pub fn holders(&self) -> &Bitmap {
        &self.slices[0]
    }

    pub fn slices(&self) -> &[Bitmap] {
        &self.slices
    }

    /// Returns a slice, and adds it if it is not there yet. `index` must be below [`SLICES`].
    pub fn slice_mut(&mut self, index: usize) -> &mut Bitmap {
        assert!(index < SLICES, "there is no slice {index}");
        if self.slices.len() <= index {
            self.slices.resize(index + 1, Bitmap::new());
        }
        &mut self.slices[index]
    }

    pub fn get(&self, offset: u32) -> Option<i64> {
        self.holders().get(offset).then(|| decode(self.slices[1..].iter().map(|slice| slice.get(offset))))
    }

    /// Gives each offset its value, or removes the value. Of an offset's changes the last counts. Returns how many offsets
    /// have gained or lost a value. Only the bits that differ are written.
    pub fn change(&mut self, changes: impl IntoIterator<Item = (u32, Option<i64>)>) -> u64 {
        let mut changes: Vec<(u32, Option<i64>)> = changes.into_iter().collect();
        changes.reverse();
        changes.sort_by_key(|&(offset, _)| offset);
        changes.dedup_by_key(|&mut (offset, _)| offset);
        let flips = changes.into_iter().map(|(offset, new)| (offset, encode(self.get(offset)), encode(new)));
        let flips: Vec<(u32, u128, u128)> = flips.filter(|(_, old, new)| old != new).collect();

        let (differing, before) =
            (flips.iter().fold(0, |all, (_, old, new)| all | (old ^ new)), self.holders().count());
        let mut offsets: [Vec<u32>; 2] = Default::default();
        for index in (0..SLICES).filter(|index| differing >> index & 1 == 1) {
            for &(offset, _, new) in flips.iter().filter(|(_, old, new)| (old ^ new) >> index & 1 == 1) {
                offsets[(new >> index & 1) as usize].push(offset);
            }
            for (offsets, bit) in offsets.iter_mut().zip([false, true]) {
                match offsets[..] {
                    [only] => _ = self.slice_mut(index).set(only, bit),
                    _ => _ = self.slice_mut(index).set_many(offsets, bit),
                }
                offsets.clear();
            }
        }
        self.holders().count().abs_diff(before)
    }

    /// Returns what each offset would hold after its addition, in which no value counts as 0. Returns `None` if any sum
    /// overflows.
    pub fn sums(&self, offsets: &[u32], amounts: &[i64]) -> Option<Vec<i64>> {
        if let ([offset], [amount]) = (offsets, amounts) {
            return Some(vec![self.get(*offset).unwrap_or(0).checked_add(*amount)?]);
        }
        let mut so_far = HashMap::with_capacity(offsets.len());
        let add = |(&offset, &amount): (&u32, &i64)| {
            let sum = so_far.entry(offset).or_insert_with(|| self.get(offset).unwrap_or(0));
            *sum = sum.checked_add(amount)?;
            Some(*sum)
        };
        offsets.iter().zip(amounts).map(add).collect()
    }
}

/// Returns a value's bit of each slice.
fn encode(value: Option<i64>) -> u128 {
    value.map_or(0, |value| 1 | u128::from(value < 0) << 1 | ((value ^ (value >> 63)) as u128) << 2)
}

/// Returns the value that has these bits of slice 1 and of the slices after it.
fn decode(mut bits: impl Iterator<Item = bool>) -> i64 {
    let is_negative = bits.next() == Some(true);
    let digits = bits.enumerate().fold(0, |digits, (place, bit)| digits | i64::from(bit) << place);
    if is_negative { !digits } else { digits }
}
