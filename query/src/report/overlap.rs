//! What sets have in common: every two of them, and all together.

use bitshard_core::{
    Error,
    request::Counts,
    v1::{OverlapPair, OverlapRequest, OverlapResponse},
};

use super::{Filter, Report, about, check_set_count, ratio, unpack};
use crate::{Builder, Set, StepId};

#[derive(Clone)]
pub struct Overlap {
    set_count: usize,
}

impl Report for Overlap {
    type Request = OverlapRequest;
    type Response = OverlapResponse;

    fn build(request: &OverlapRequest, builder: &mut Builder) -> Result<(Self, Vec<StepId>), Error> {
        check_set_count(request.expressions.len(), "an overlap", "expressions")?;
        let filter = Filter::parse(builder, request.filter.as_bytes())?;
        let mut sets = Vec::new();
        for (text, number) in request.expressions.iter().zip(1..) {
            let set = Set::parse(builder, text.as_bytes()).and_then(Set::bounded);
            sets.push(filter.apply(builder, set.map_err(about(format_args!("expression {number}")))?)?);
        }

        let mut outputs = sets.clone();
        for (first, second) in pairs(sets.len()) {
            outputs.push(builder.and([sets[first], sets[second]])?);
        }
        outputs.extend([builder.and(&sets[..])?, builder.or(&sets[..])?]);
        Ok((Self { set_count: sets.len() }, outputs))
    }

    fn finish(self, counts: Counts) -> OverlapResponse {
        let (mut next, missing, mixed_dictionaries) = unpack(counts);
        let sizes: Vec<_> = (0..self.set_count).map(|_| next()).collect();
        let pair = |(first, second): (usize, usize)| {
            let in_both = next();
            let in_either = sizes[first].saturating_sub(in_both).saturating_add(sizes[second]);
            let jaccard = ratio(in_both, in_either);
            OverlapPair { first: first as u32, second: second as u32, in_both, in_either, jaccard }
        };
        let pairs = pairs(self.set_count).map(pair).collect();
        let (in_all, in_any) = (next(), next());
        OverlapResponse {
            sizes,
            pairs,
            in_all,
            in_any,
            jaccard: ratio(in_all, in_any),
            missing,
            mixed_dictionaries,
            ..Default::default()
        }
    }
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |first| (first + 1..count).map(move |second| (first, second)))
}
