//! Timing, medians, and printing them.

use std::time::{Duration, Instant};

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (work.await, start.elapsed())
}

/// The sample below which this share of them lie.
pub fn quantile<T: PartialOrd + Copy>(samples: &[T], share: f64) -> T {
    let mut sorted = samples.to_vec();
    sorted.sort_by(|a, b| a.partial_cmp(b).expect("no sample is NaN"));
    sorted[((sorted.len() as f64 * share) as usize).min(sorted.len() - 1)]
}

pub fn median<T: PartialOrd + Copy>(samples: &[T]) -> T {
    quantile(samples, 0.5)
}

/// To about three digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().take_while(|&bound| value.abs() < bound).count();
    format!("{value:.decimals$}")
}

pub fn ms(time: Duration) -> String {
    format!("{} ms", figure(time.as_secs_f64() * 1e3))
}

pub fn mb(bytes: u64) -> String {
    format!("{} MB", figure(bytes as f64 / 1e6))
}

pub fn per_second(rate: f64) -> String {
    format!("{}k/s", figure(rate / 1e3))
}

pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n{}|", columns.join(" | "), "|---".repeat(columns.len()));
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

pub fn comparison(title: &str) {
    heading(&[title, "bitshard", "Redis", "ratio"]);
}

/// A ratio above 1 is in bitshard's favour.
pub fn compare(work: &str, ours: String, theirs: String, ratio: f64) {
    row(&[work, &ours, &theirs, &format!("{}×", figure(ratio))]);
}

pub fn compare_times(work: &str, [ours, theirs]: [Duration; 2]) {
    compare(work, ms(ours), ms(theirs), theirs.div_duration_f64(ours));
}
