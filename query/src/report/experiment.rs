//! How often the users of each variant converted, and how far that is from the control's rate.

use bitshard_core::{
    Error,
    request::Counts,
    v1::{Difference, ExperimentRequest, ExperimentResponse, Variant},
};

use super::{
    Filter, Report, about, check_set_count, ratio,
    statistics::{Proportion, difference_interval, equal_rates_p_value, split_p_value},
    unpack,
};
use crate::{Builder, Set, StepId};

const USUAL_CONFIDENCE: f64 = 0.95;
/// A split is called uneven if chance would make one as uneven less often than this.
const UNEVEN_BELOW: f64 = 0.001;

#[derive(Clone)]
pub struct Experiment {
    variants: Vec<String>,
    weights: Vec<f64>,
    confidence: f64,
}

impl Report for Experiment {
    type Request = ExperimentRequest;
    type Response = ExperimentResponse;

    fn build(request: &ExperimentRequest, builder: &mut Builder) -> Result<(Self, Vec<StepId>), Error> {
        let variants = request.variants.clone();
        check_set_count(variants.len(), "an experiment", "variants")?;
        let confidence = if request.confidence == 0.0 { USUAL_CONFIDENCE } else { request.confidence };
        if !(0.5..1.0).contains(&confidence) {
            return Err(Error::invalid("the confidence must be at least 0.5 and below 1, such as 0.95"));
        }
        let weights = if request.weights.is_empty() { vec![1.0; variants.len()] } else { request.weights.clone() };
        if weights.len() != variants.len() || !weights.iter().all(|weight| (1e-9..=1e9).contains(weight)) {
            return Err(Error::invalid("each variant needs one weight, from 0.000000001 to 1000000000"));
        }

        let filter = Filter::parse(builder, request.filter.as_bytes())?;
        let converted = Set::parse(builder, request.conversion.as_bytes()).map_err(about("conversion"))?;
        let (mut sets, mut outputs) = (Vec::new(), Vec::new());
        for (text, number) in variants.iter().zip(1..) {
            let set = Set::parse(builder, text.as_bytes()).and_then(Set::bounded);
            let users = filter.apply(builder, set.map_err(about(format_args!("variant {number}")))?)?;
            outputs.extend([users, converted.restrict(builder, users)?]);
            sets.push(users);
        }
        outputs.push(builder.in_several(sets)?);
        Ok((Self { variants, weights, confidence }, outputs))
    }

    fn finish(self, counts: Counts) -> ExperimentResponse {
        let (mut next, missing, mixed_dictionaries) = unpack(counts);
        let outcomes = Vec::from_iter(self.variants.iter().map(|_| Proportion { trials: next(), successes: next() }));
        let (control, overlapping_users) = (outcomes[0], next());
        let variant = |(index, (expression, own)): (usize, (String, &Proportion))| {
            let difference = (index > 0 && own.trials > 0 && control.trials > 0).then(|| {
                let [low, high] = difference_interval(*own, control, self.confidence);
                Difference {
                    value: own.rate() - control.rate(),
                    low,
                    high,
                    p_value: equal_rates_p_value(*own, control),
                }
            });
            Variant {
                expression,
                users: own.trials,
                conversions: own.successes,
                rate: ratio(own.successes, own.trials),
                difference,
            }
        };
        let split_p_value = split_p_value(&Vec::from_iter(outcomes.iter().map(|it| it.trials)), &self.weights);
        let mut warnings = Vec::new();
        if overlapping_users > 0 {
            let users =
                if overlapping_users == 1 { "1 user is".into() } else { format!("{overlapping_users} users are") };
            warnings.push(format!("the variants overlap: {users} in more than one, and counted in each"));
        }
        if split_p_value < UNEVEN_BELOW {
            let meant = if self.weights.iter().all(|&it| it == self.weights[0]) { "evenly" } else { "by the weights" };
            warnings.push(format!(
                "the users are not split {meant} (p = {split_p_value:.1e}): check how they were assigned"
            ));
        }
        ExperimentResponse {
            variants: self.variants.into_iter().zip(&outcomes).enumerate().map(variant).collect(),
            confidence: self.confidence,
            overlapping_users,
            split_p_value,
            warnings,
            missing,
            mixed_dictionaries,
            ..Default::default()
        }
    }
}
