//! The flags for heartbeats and elections, which `node` and `up` share.

use std::time::Duration;

use anyhow::Result;
use bitshard_node::Timings;

use crate::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Elections")]
pub struct TimingArgs {
    /// How often a leader calls its followers
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = units::duration)]
    heartbeat_interval: Duration,
    /// The shortest wait before an election, and how long the answer to a heartbeat or a vote may take
    #[arg(long, value_name = "TIME", default_value = "300ms", value_parser = units::duration)]
    election_timeout_min: Duration,
    /// The longest wait before an election; that wait begins once the leader has been silent for this long
    #[arg(long, value_name = "TIME", default_value = "570ms", value_parser = units::duration)]
    election_timeout_max: Duration,
}

impl TimingArgs {
    pub fn check(&self) -> Result<Timings> {
        Ok(Timings::new(self.heartbeat_interval, self.election_timeout_min, self.election_timeout_max)?)
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_flags_default_to_the_timings_that_are_tested() {
        let matches = TimingArgs::augment_args(Command::new("node")).get_matches_from(["node"]);
        assert_eq!(TimingArgs::from_arg_matches(&matches).unwrap().check().unwrap(), Timings::default());
    }
}
