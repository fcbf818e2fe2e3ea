//! The reports. Each has its command-line arguments, asks the cluster once, and prepares its [`Findings`].

mod actives;
mod count;
mod days;
mod experiment;
mod frequency;
mod funnel;
mod groups;
mod lifecycle;
mod overlap;
mod partial;
mod retention;
mod stats;
mod top;

use anyhow::Result;
use bitshard_client::Client;

pub use self::{
    actives::Actives,
    count::{Count, explain, missing_keys},
    experiment::Experiment,
    frequency::Frequency,
    funnel::Funnel,
    lifecycle::Lifecycle,
    overlap::Overlap,
    retention::Retention,
    stats::Stats,
    top::Top,
};
use crate::Findings;

/// The command-line arguments of one report, which say what to count.
pub trait Question: clap::Args + Send {
    fn ask(self, client: &Client) -> impl Future<Output = Result<Findings>> + Send;

    /// Reads the words that follow the report's name. Unlike the command line, this ignores the environment.
    fn parse(words: &[String]) -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("bitshard").no_binary_name(true));
        Self::from_arg_matches(&command.try_get_matches_from(words)?)
    }
}

#[derive(clap::Args)]
struct Filter {
    /// Count only the members of this expression, such as 'plan:pro' or '~bots'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
}

impl Filter {
    fn text(&self) -> String {
        self.filter.clone().unwrap_or_default()
    }

    /// Describes the filter for the end of a report's subtitle. Empty if there is no filter.
    fn clause(&self) -> String {
        self.filter.as_ref().map_or(String::new(), |filter| format!(", only {filter}"))
    }
}
