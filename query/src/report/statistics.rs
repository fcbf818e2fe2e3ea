//! The statistics of an experiment. `tests/checks/analytics-manual` holds them against scipy's.

use std::f64::consts::SQRT_2;

#[derive(Clone, Copy)]
pub struct Proportion {
    pub trials: u64,
    pub successes: u64,
}

impl Proportion {
    pub fn rate(self) -> f64 {
        self.successes as f64 / self.trials as f64
    }

    /// Returns how far Wilson's score interval reaches below the rate, and above it.
    fn margins(self, z: f64) -> [f64; 2] {
        let (rate, trials) = (self.rate(), self.trials as f64);
        let centre = (rate * trials + z * z / 2.0) / (trials + z * z);
        let radius = z * (rate * (1.0 - rate) * trials + z * z / 4.0).sqrt() / (trials + z * z);
        [rate - (centre - radius), centre + radius - rate]
    }
}

/// Newcombe's hybrid score interval for one rate less the other. Unlike Wald's, it holds for small counts and for rates
/// near 0 or 1. Both must have trials.
pub fn difference_interval(own: Proportion, other: Proportion, confidence: f64) -> [f64; 2] {
    let (z, difference) = (two_sided_quantile(confidence), own.rate() - other.rate());
    let ([own_below, own_above], [other_below, other_above]) = (own.margins(z), other.margins(z));
    [difference - own_below.hypot(other_above), difference + own_above.hypot(other_below)]
}

/// The two-sided z-test with a pooled rate, which is Pearson's chi-squared test without a correction.
pub fn equal_rates_p_value(own: Proportion, other: Proportion) -> f64 {
    let pooled = Proportion { trials: own.trials + other.trials, successes: own.successes + other.successes }.rate();
    let variance = pooled * (1.0 - pooled) * (1.0 / own.trials as f64 + 1.0 / other.trials as f64);
    if variance > 0.0 { chi_squared_tail((own.rate() - other.rate()).powi(2) / variance, 1) } else { 1.0 }
}

/// Pearson's chi-squared test of whether the counts are in proportion to the weights.
pub fn split_p_value(counts: &[u64], weights: &[f64]) -> f64 {
    let per_weight = counts.iter().sum::<u64>() as f64 / weights.iter().sum::<f64>();
    let term = |(&count, weight): (&u64, &f64)| (count as f64 - weight * per_weight).powi(2) / (weight * per_weight);
    if per_weight > 0.0 { chi_squared_tail(counts.iter().zip(weights).map(term).sum(), counts.len() - 1) } else { 1.0 }
}

/// Returns the z within which, on both sides, this share of a standard normal distribution lies.
fn two_sided_quantile(share: f64) -> f64 {
    let (mut low, mut high) = (0.0, 10.0);
    for _ in 0..f64::MANTISSA_DIGITS {
        let middle = f64::midpoint(low, high);
        *(if libm::erfc(middle / SQRT_2) > 1.0 - share { &mut low } else { &mut high }) = middle;
    }
    low
}

/// The chance of a statistic above `x`. Each two degrees of freedom add one term to the tail for none or for one.
fn chi_squared_tail(x: f64, freedom: usize) -> f64 {
    let (half, first) = (x / 2.0, (freedom % 2) as f64 / 2.0);
    let term = |step: usize| {
        let order = first + step as f64;
        (-half).exp() * half.powf(order) / libm::tgamma(order + 1.0)
    };
    let odd_part = if freedom % 2 == 1 { libm::erfc(half.sqrt()) } else { 0.0 };
    // Far out, the exponential is 0 and the power may be infinite.
    (odd_part + (0..freedom / 2).map(term).filter(|term| term.is_finite()).sum::<f64>()).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counts and limits are those of method 10 in table II of Newcombe's paper, Statistics in Medicine 17 (1998).
    #[test]
    fn the_interval_is_newcombes() {
        for (own, other, limits) in [
            ((56, 70), (48, 80), [0.0524, 0.3339]),
            ((5, 56), (0, 29), [-0.0381, 0.1926]),
            ((0, 10), (0, 20), [-0.1611, 0.2775]),
            ((10, 10), (0, 10), [0.6075, 1.0]),
        ] {
            let [own, other] = [own, other].map(|(successes, trials)| Proportion { trials, successes });
            assert_eq!(difference_interval(own, other, 0.95).map(|limit| (limit * 1e4).round() / 1e4), limits);
        }
    }

    #[test]
    fn a_chi_squared_tail_is_a_twentieth_at_the_usual_critical_values() {
        for (x, freedom) in [(3.841459, 1), (5.991465, 2), (7.814728, 3), (18.307038, 10), (44.985343, 31)] {
            assert!((chi_squared_tail(x, freedom) - 0.05).abs() < 1e-7, "{freedom}");
        }
        assert_eq!([chi_squared_tail(0.0, 4), chi_squared_tail(1e30, 31)], [1.0, 0.0]);
    }
}
