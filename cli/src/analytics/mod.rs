//! The analyst's commands: queries, reports and the demo, all over gRPC.
//!
//! Each report is a [`Question`] whose answer is a [`Findings`], which `output` can show in every output format.

mod actives;
mod chart;
mod days;
mod demo;
mod experiment;
mod frequency;
mod funnel;
mod groups;
mod lifecycle;
mod mistakes;
mod number;
mod output;
mod overlap;
mod query;
mod retention;

use std::io;

use anyhow::Result;
use bitshard_proto::v1::bitmaps_client::BitmapsClient;

use self::output::{Findings, OutputArgs};
pub use self::{
    mistakes::Mistakes,
    output::{Cell, Style, Table, csv_writer, grouped, inert},
};
use crate::client::{ClientArgs, Connection};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count, list or store the members of a set expression
    #[command(subcommand)]
    Query(query::Command),
    /// Count daily, weekly and monthly active users
    Actives(Ask<actives::Actives>),
    /// Count how many of each cohort came back
    Retention(Ask<retention::Retention>),
    /// Count the users who took steps in order
    Funnel(Ask<funnel::Funnel>),
    /// Count what sets have in common
    Overlap(Ask<overlap::Overlap>),
    /// Count the new, returning, resurrected and dormant users of each period
    Lifecycle(Ask<lifecycle::Lifecycle>),
    /// Count the users who were active on exactly 1, 2, ... days
    Frequency(Ask<frequency::Frequency>),
    /// Compare the conversion rates of an experiment's variants
    Experiment(Ask<experiment::Experiment>),
    /// Sum up, rank, read or write a key that holds a number for each user
    #[command(subcommand)]
    Number(number::Command),
    /// Fill a running cluster with synthetic activity, and show the reports on it
    Demo(demo::Demo),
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

/// A connection to one database.
#[derive(Clone)]
pub struct Client {
    pub api: BitmapsClient<Connection>,
    pub database: u32,
}

impl Client {
    pub async fn connect(args: &ClientArgs) -> Result<Self> {
        Ok(Self { api: BitmapsClient::new(args.connect().await?), database: args.db })
    }
}

/// The command-line arguments of one report, which say what to count.
pub trait Question: clap::Args {
    async fn ask(self, client: &mut Client) -> Result<Findings>;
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
        let findings = self.question.ask(&mut Client::connect(&self.client).await?).await?;
        self.output.show(&findings, self.client.json)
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
