//! What can be learnt of the numbers at the offsets that a program's outputs select, in one pass.
//!
//! The results for separate ranges of chunks merge into the result for all of them, in any order.

use std::cmp::Ordering;

use super::ChunkNumbers;
use crate::CHUNK_BITS;
use crate::view::View;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The [`Totals`] of each output.
    Totals,
    /// The first output's greatest values, or its least. Of equal values, the lower offset comes first.
    Top {
        count: u32,
        is_ascending: bool,
    },
    Histograms(Vec<Histogram>),
}

/// Counts one output's values from `min` to `max`, in buckets that are 2^`shift` wide. `shift` is below 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Histogram {
    pub output: u32,
    pub min: i64,
    pub max: i64,
    pub shift: u32,
}

impl Histogram {
    pub fn buckets(&self) -> usize {
        self.bucket_of(self.max).saturating_add(1)
    }

    fn bucket_of(&self, value: i64) -> usize {
        (value.abs_diff(self.min) >> self.shift) as usize
    }
}

/// Without any value, `min` is above `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Totals {
    pub sum: i128,
    pub min: i64,
    pub max: i64,
}

impl Default for Totals {
    fn default() -> Self {
        Self { sum: 0, min: i64::MAX, max: i64::MIN }
    }
}

impl Totals {
    pub(super) fn add(&mut self, value: i64) {
        self.merge(Self { sum: value.into(), min: value, max: value });
    }

    pub(super) fn merge(&mut self, other: Self) {
        *self =
            Self { sum: self.sum.wrapping_add(other.sum), min: self.min.min(other.min), max: self.max.max(other.max) };
    }
}

/// Only the field of the measure that was taken has any items.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Measured {
    pub totals: Vec<Totals>,
    /// Offsets with their values, in order.
    pub top: Vec<(u32, i64)>,
    /// The counts of one histogram after the other.
    pub buckets: Vec<u64>,
}

impl Measure {
    /// Returns the result for a program whose outputs select nothing.
    pub fn of_nothing(&self, outputs: usize) -> Measured {
        match self {
            Self::Totals => Measured { totals: vec![Totals::default(); outputs], ..Measured::default() },
            Self::Top { .. } => Measured::default(),
            Self::Histograms(all) => {
                Measured { buckets: vec![0; all.iter().map(Histogram::buckets).sum()], ..Measured::default() }
            }
        }
    }

    pub fn merge(&self, all: &mut Measured, part: Measured) {
        all.totals.iter_mut().zip(part.totals).for_each(|(all, part)| all.merge(part));
        all.buckets.iter_mut().zip(part.buckets).for_each(|(all, part)| *all = all.wrapping_add(part));
        if let &Self::Top { count, is_ascending } = self {
            all.top.extend(part.top);
            all.top.sort_unstable_by(order(is_ascending));
            all.top.truncate(count as usize);
        }
    }
}

fn order(is_ascending: bool) -> impl Fn(&(u32, i64), &(u32, i64)) -> Ordering {
    move |a, b| if is_ascending { a.1.cmp(&b.1) } else { b.1.cmp(&a.1) }.then(a.0.cmp(&b.0))
}

/// Takes a measure over ascending chunks.
pub struct Meter<'a> {
    measure: &'a Measure,
    /// For each output: its histograms, each with its first bucket.
    histograms: Vec<Vec<(Histogram, usize)>>,
    /// No value beyond this one can still reach the top.
    threshold: Option<i64>,
    /// Its top is not in order, and may be too long.
    pub measured: Measured,
}

impl<'a> Meter<'a> {
    pub fn new(measure: &'a Measure, outputs: usize) -> Self {
        let (mut histograms, mut first_bucket) = (vec![Vec::new(); outputs], 0);
        for histogram in if let Measure::Histograms(all) = measure { &all[..] } else { &[] } {
            histograms[histogram.output as usize].push((*histogram, first_bucket));
            first_bucket += histogram.buckets();
        }
        Self { measure, histograms, threshold: None, measured: measure.of_nothing(outputs) }
    }

    /// Adds the `selected` offsets that an output has in one chunk.
    pub fn add(&mut self, chunk: u32, output: usize, selection: View, selected: u32, numbers: &mut ChunkNumbers) {
        let Measured { totals, top, buckets } = &mut self.measured;
        match *self.measure {
            Measure::Totals => numbers.add_up(selection, selected, &mut totals[output]),
            Measure::Histograms(_) => {
                for (histogram, first_bucket) in &self.histograms[output] {
                    let count = |_, value| buckets[first_bucket + histogram.bucket_of(value)] += 1;
                    numbers.each_within(selection, &(histogram.min..=histogram.max), count);
                }
            }
            Measure::Top { count: count @ 1.., is_ascending } if output == 0 => {
                // A value that equals the threshold has a higher offset than the one that set it.
                let range = match (self.threshold, is_ascending) {
                    (None, _) => Some(i64::MIN..=i64::MAX),
                    (Some(threshold), true) => threshold.checked_sub(1).map(|max| i64::MIN..=max),
                    (Some(threshold), false) => threshold.checked_add(1).map(|min| min..=i64::MAX),
                };
                let Some(range) = range else { return };
                let start = u64::from(chunk) * CHUNK_BITS;
                numbers.each_within(selection, &range, |at, value| top.push(((start + at as u64) as u32, value)));
                if top.len() >= 2 * count as usize {
                    self.threshold = Some(top.select_nth_unstable_by(count as usize - 1, order(is_ascending)).1.1);
                    top.truncate(count as usize);
                }
            }
            Measure::Top { .. } => {}
        }
    }
}
