//! The analyst's commands: queries, reports and the demo. `bitshard_analytics` has the reports themselves.

mod demo;
mod number;
mod output;
mod query;

use std::io;

use anyhow::Result;
use bitshard_analytics::{
    Question,
    question::{Actives, Experiment, Frequency, Funnel, Lifecycle, Overlap, Retention},
};

use self::output::OutputArgs;
pub use self::output::warn;
use crate::client::ClientArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count, list or store the members of a set expression
    #[command(subcommand)]
    Query(query::Command),
    /// Count daily, weekly and monthly active users
    Actives(Ask<Actives>),
    /// Count how many of each cohort came back
    Retention(Ask<Retention>),
    /// Count the users who took steps in order
    Funnel(Ask<Funnel>),
    /// Count what sets have in common
    Overlap(Ask<Overlap>),
    /// Count the new, returning, resurrected and dormant users of each period
    Lifecycle(Ask<Lifecycle>),
    /// Count the users who were active on exactly 1, 2, ... days
    Frequency(Ask<Frequency>),
    /// Compare the conversion rates of an experiment's variants
    Experiment(Ask<Experiment>),
    /// Sum up, rank, read or write a key that holds a number for each user
    #[command(subcommand)]
    Number(number::Command),
    /// Fill a running cluster with synthetic activity, and show the reports on it
    Demo(demo::Args),
}

pub async fn run(command: Command) -> Result<()> {
    let done = match command {
        Command::Query(command) => command.run().await,
        Command::Actives(ask) => ask.run().await,
        Command::Retention(ask) => ask.run().await,
        Command::Funnel(ask) => ask.run().await,
        Command::Overlap(ask) => ask.run().await,
        Command::Lifecycle(ask) => ask.run().await,
        Command::Frequency(ask) => ask.run().await,
        Command::Experiment(ask) => ask.run().await,
        Command::Number(command) => command.run().await,
        Command::Demo(demo) => demo.run().await,
    };
    // A broken pipe is not an error: a reader such as `head` has read all that it wanted.
    let unread = |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe);
    done.or_else(|error| if unread(&error) { Ok(()) } else { Err(error) })
}

#[derive(clap::Args)]
pub struct Ask<Q: Question> {
    #[command(flatten)]
    question: Q,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    client: ClientArgs,
}

impl<Q: Question> Ask<Q> {
    async fn run(self) -> Result<()> {
        let findings = self.question.ask(&self.client.connect().await?).await?;
        self.output.show(&findings, self.client.json)
    }
}
