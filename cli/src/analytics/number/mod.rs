//! `bitshard number`. In JSON a value is a string, since most readers would round a long or decimal number.

mod stats;
mod top;
mod values;

use anyhow::Result;

pub use self::stats::Stats;
use super::Ask;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the count, sum, least, greatest, mean and percentiles of a key's values
    Stats(Ask<Stats>),
    /// Print the users with the greatest values
    Top(Ask<top::Top>),
    #[command(flatten)]
    Values(values::Command),
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Stats(ask) => ask.run().await,
            Self::Top(ask) => ask.run().await,
            Self::Values(command) => command.run().await,
        }
    }
}

/// Puts commas between the thousands of a number that the router has spelled.
fn grouped_number(spelled: &str) -> String {
    let start = usize::from(spelled.starts_with('-'));
    let (mut grouped, end) = (spelled.to_owned(), spelled.find('.').unwrap_or(spelled.len()));
    (start + 1..end).rev().skip(2).step_by(3).for_each(|at| grouped.insert(at, ','));
    grouped
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_grouped_before_the_point_only() {
        let grouped = ["-123", "1234", "-1234567.89012", "0.5"].map(super::grouped_number);
        assert_eq!(grouped, ["-123", "1,234", "-1,234,567.89012", "0.5"]);
    }
}
