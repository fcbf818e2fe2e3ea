//! The analyst's commands: queries, reports and the demo, all over gRPC.
//!
//! Each report is a [`Question`] whose answer is a [`Findings`], which `output` can show in every output format.

mod actives;
mod chart;
mod demo;
mod funnel;
mod mistakes;
mod output;
mod overlap;
mod query;
mod retention;

use std::io;

use anyhow::Result;
use bitshard_proto::v1::bitmaps_client::BitmapsClient;
use bitshard_query::parse_date;
use jiff::{Timestamp, civil::Date, fmt::temporal::DateTimeParser, tz::TimeZone};

use self::output::{Findings, OutputArgs};
pub use self::{
    mistakes::Mistakes,
    output::{Cell, Style, Table, grouped},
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
        Command::Demo(demo) => demo.run().await,
    };
    // A broken pipe is not an error: a reader such as `head` has read all that it wanted.
    let unread = |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe);
    done.or_else(|error| if unread(&error) { Ok(()) } else { Err(error) })
}

/// A connection to one database.
pub struct Client {
    pub api: BitmapsClient<Connection>,
    pub database: u32,
}

impl Client {
    async fn connect(args: &ClientArgs) -> Result<Self> {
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

fn date(text: &str) -> Result<Date, &'static str> {
    parse_date(text).ok_or("expected a real date, as YYYY-MM-DD")
}

#[derive(clap::Args)]
struct Zone {
    /// Where the keys' days begin and end, such as Europe/Paris or +05:30. It decides which day is today
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true)]
    #[arg(value_parser = |text: &str| DateTimeParser::new().parse_time_zone(text))]
    time_zone: TimeZone,
}

impl Zone {
    fn today(&self) -> Date {
        self.time_zone.to_datetime(Timestamp::now()).date()
    }
}
