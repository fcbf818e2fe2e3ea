//! Statistics of a key of numbers, over the offsets that a query's outputs select.
//!
//! One evaluation gives the totals, or the top values. Percentiles take a few more: each counts the values in buckets, and
//! the next one looks into the bucket that holds the wanted rank. So the shards of a spread key send only counts.

use std::collections::BTreeMap;

pub use bitshard_bitmap::numbers::{Histogram, Measure, Measured, Totals};
use bitshard_proto::internal::{self as pb, measuring::Kind};
use bytes::Bytes;

use crate::{
    Decimal, Error, Malformed, Scale, Wire, limits,
    shard_batch::{names_from_message, names_to_message},
    wire::check,
    wire_struct,
};

/// The most buckets that one evaluation fills. Each histogram needs two, so very many histograms may exceed it.
const BUCKETS: usize = 1 << 16;
const BUCKETS_PER_HISTOGRAM: usize = 4096;

/// What a client wants to know of the numbers.
#[derive(Clone, Debug, PartialEq)]
pub enum Statistic {
    Totals { percentiles: Vec<Percentile> },
    Top { count: u32, is_ascending: bool, dictionary: Option<Bytes> },
}

/// A number from 0 to 100.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percentile(Decimal);

impl Percentile {
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        let number = Decimal::parse(text).ok().filter(|it| (0..=100 * it.scale.one()).contains(&it.units));
        number.map(Self).ok_or(Error::invalid("a percentile must be a number from 0 to 100"))
    }

    /// Returns the nearest rank among `count` values, from 1 up.
    fn rank(self, count: u64) -> u64 {
        let Decimal { units, scale } = self.0;
        ((units as u128).saturating_mul(count.into()).div_ceil(100 * scale.one() as u128) as u64).max(1)
    }
}

/// What one evaluation measures.
#[derive(Clone, Debug, PartialEq)]
pub struct Measuring {
    /// The index of the key of numbers among the query's keys. Every output has only offsets at which it holds a value.
    pub operand: u32,
    pub measure: Measure,
}

impl Measuring {
    pub(crate) fn fits(&self, operands: usize, outputs: usize) -> bool {
        let is_sound = |it: &Histogram| (it.output as usize) < outputs && it.min <= it.max && it.shift < i64::BITS;
        (self.operand as usize) < operands
            && match &self.measure {
                Measure::Totals => true,
                Measure::Top { count, .. } => *count as usize <= limits::TOP_VALUES,
                Measure::Histograms(all) => {
                    all.iter().all(|it| is_sound(it) && it.buckets() <= BUCKETS_PER_HISTOGRAM)
                        && all.iter().map(Histogram::buckets).sum::<usize>() <= BUCKETS.max(2 * all.len())
                }
            }
    }
}

/// What is known of the numbers. The values are in units of the scale.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub scale: Scale,
    pub measured: Measured,
    /// The first output's percentiles, then the second's, and so on. They mean nothing for an output without values.
    pub percentiles: Vec<i64>,
    /// One for each of the top offsets, if a dictionary was given.
    pub names: Vec<Option<Bytes>>,
}

/// Closes in on the value at each of some ranks.
pub struct PercentileSearch(Vec<Sought>);

/// The `rank`-th least of an output's values from `min` to `max`.
struct Sought {
    output: u32,
    rank: u64,
    min: i64,
    max: i64,
}

impl PercentileSearch {
    /// Takes each output's count and totals.
    pub fn new(counts: &[u64], totals: &[Totals], percentiles: &[Percentile]) -> Self {
        let of_output = |(output, (&count, totals)): (u32, (&u64, &Totals))| {
            let (min, max) = if count == 0 { (0, 0) } else { (totals.min, totals.max) };
            percentiles.iter().map(move |percentile| Sought { output, rank: percentile.rank(count), min, max })
        };
        Self((0..).zip(counts.iter().zip(totals)).flat_map(of_output).collect())
    }

    /// Returns what the next evaluation must count, or nothing once all the values are known.
    pub fn histograms(&self) -> Vec<Histogram> {
        let mut ranges =
            Vec::from_iter(self.0.iter().filter(|it| it.min < it.max).map(|it| (it.output, it.min, it.max)));
        ranges.sort_unstable();
        ranges.dedup();
        let bits = (BUCKETS / ranges.len().max(1)).clamp(2, BUCKETS_PER_HISTOGRAM).ilog2();
        let histogram = |(output, min, max): (u32, i64, i64)| Histogram {
            output,
            min,
            max,
            shift: (max.abs_diff(min).ilog2() + 1).saturating_sub(bits),
        };
        ranges.into_iter().map(histogram).collect()
    }

    /// Takes the counts for [`Self::histograms`]. Fails if they cannot be of the values that were counted before.
    pub fn narrow(&mut self, histograms: &[Histogram], mut buckets: &[u64]) -> Result<(), Error> {
        let mut counted = BTreeMap::new();
        for histogram @ &Histogram { output, min, max, shift } in histograms {
            counted.insert((output, min, max), (shift, buckets.split_off(..histogram.buckets()).unwrap_or_default()));
        }
        for sought in &mut self.0 {
            let Some(&(shift, buckets)) = counted.get(&(sought.output, sought.min, sought.max)) else { continue };
            let holds_rank = |&count: &u64| {
                let is_here = sought.rank <= count;
                sought.rank -= if is_here { 0 } else { count };
                is_here
            };
            let bucket = buckets.iter().position(holds_rank).ok_or(Error::KeyChanged)?;
            sought.min = sought.min.wrapping_add_unsigned((bucket as u64) << shift);
            sought.max = sought.max.min(sought.min.saturating_add_unsigned((1 << shift) - 1));
        }
        Ok(())
    }

    pub fn values(self) -> Vec<i64> {
        self.0.into_iter().map(|sought| sought.min).collect()
    }
}

wire_struct!(Histogram = pb::Histogram { output, min, max, shift });
wire_struct!(Totals = pb::Totals { sum, min, max });

impl Wire for Measuring {
    type Message = pb::Measuring;

    fn from_message(pb::Measuring { operand, kind }: pb::Measuring) -> Result<Self, Malformed> {
        let measure = match kind.ok_or(Malformed::Missing("the measure"))? {
            Kind::Totals(_) => Measure::Totals,
            Kind::Top(pb::Top { count, is_ascending }) => Measure::Top { count, is_ascending },
            Kind::Histograms(all) => Measure::Histograms(Wire::from_message(all.histograms)?),
        };
        Ok(Self { operand, measure })
    }

    fn to_message(&self) -> pb::Measuring {
        let kind = match &self.measure {
            Measure::Totals => Kind::Totals(pb::Empty {}),
            &Measure::Top { count, is_ascending } => Kind::Top(pb::Top { count, is_ascending }),
            Measure::Histograms(all) => Kind::Histograms(pb::Histograms { histograms: all.to_message() }),
        };
        pb::Measuring { operand: self.operand, kind: Some(kind) }
    }
}

impl Wire for Figures {
    type Message = Option<pb::Figures>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        let pb::Figures { scale, totals, top_offsets, top_values, buckets, percentiles, names } =
            message.unwrap_or_default();
        check(top_offsets.len() == top_values.len(), "the top values")?;
        let (totals, top) = (Wire::from_message(totals)?, top_offsets.into_iter().zip(top_values).collect());
        let (measured, names) = (Measured { totals, top, buckets }, names.map(names_from_message).unwrap_or_default());
        Ok(Self { scale: Wire::from_message(scale)?, measured, percentiles, names })
    }

    fn to_message(&self) -> Self::Message {
        let (top_offsets, top_values) = self.measured.top.iter().copied().unzip();
        (*self != Self::default()).then(|| pb::Figures {
            scale: self.scale.digits(),
            totals: self.measured.totals.to_message(),
            top_offsets,
            top_values,
            buckets: self.measured.buckets.clone(),
            percentiles: self.percentiles.clone(),
            names: Some(names_to_message(self.names.iter().cloned())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_at_each_nearest_rank() {
        let values = [i64::MIN, -7, -7, 0, 3, 4_097, 1 << 40, (1 << 40) + 1, i64::MAX - 1, i64::MAX];
        let percentiles = ["0", "10", "10.000000000000000001", "50", "60", "70", "80", "90", "100"];
        let percentiles = percentiles.map(|text| Percentile::parse(text.as_bytes()).unwrap());
        let totals = [Totals::default(), Totals { sum: 0, min: i64::MIN, max: i64::MAX }];
        let mut search = PercentileSearch::new(&[0, 10], &totals, &percentiles);
        while let histograms @ [_, ..] = &search.histograms()[..] {
            assert!(Measuring { operand: 0, measure: Measure::Histograms(histograms.to_vec()) }.fits(1, 2));
            let mut buckets = Vec::new();
            for &histogram @ Histogram { min, max, shift, .. } in histograms {
                let mut own = vec![0; histogram.buckets()];
                let within = values.iter().filter(|value| (min..=max).contains(value));
                within.for_each(|value| own[(value.abs_diff(min) >> shift) as usize] += 1);
                buckets.extend(own);
            }
            search.narrow(histograms, &buckets).unwrap();
        }
        assert_eq!(search.values()[percentiles.len()..], [0, 0, 1, 4, 5, 6, 7, 8, 9].map(|rank| values[rank]));
    }
}
