//! `bitshard demo`: writes synthetic activity, then runs reports on it. Each report is parsed from the same command
//! line that the demo prints for it.
//!
//! The demo touches only its own keys and overwrites each one whole, so a second run leaves the same data as a first
//! run would. A marker key, written before the other keys, shows that they belong to the demo.

mod population;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use bitshard_proto::v1::{
    AddSpreadPrefixRequest, CreateNumbersRequest, DeleteRequest, ExistsRequest, GetRangeRequest,
    RemoveSpreadPrefixRequest, SetRequest, WriteNumbersRequest, admin_client::AdminClient,
};
use futures_util::future::try_join_all;
use jiff::{ToSpan, civil::Date};
use serde_json::{Value, json};
use tonic::Code;

use self::population::{DAYS, EVENTS, FIRST_DAY, Population, SEGMENTS};
use super::{
    Client, Question,
    actives::Actives,
    experiment::Experiment,
    frequency::Frequency,
    funnel::Funnel,
    lifecycle::Lifecycle,
    number::Stats,
    output::{ColorArgs, Findings, grouped},
    overlap::Overlap,
    retention::Retention,
};
use crate::client::{ClientArgs, progress_bar, refused};

const MARKER: &str = "about";
const SPEND: &str = "spend";
const VALUES_AT_ONCE: usize = 100_000;
const MARKER_TEXT: &str = "Synthetic data, written by `bitshard demo`.";

// Shell command lines, in which PREFIX stands for the demo's key prefix. The reports are split at spaces, so
// nothing in their quotes may have one.
const ACTIVES: &str = "actives PREFIXactive:%F --from 2026-03-18 --to 2026-03-31";
const RETENTION: &str =
    "retention PREFIXactive:%F --cohort-pattern PREFIXsignup:%F --period week --from 2026-01-19 --to 2026-03-29";
const FUNNEL: &str =
    "funnel PREFIXsignup:%F PREFIXcart:%F PREFIXpurchase:%F --window-days 7 --from 2026-03-01 --to 2026-03-25";
const OVERLAP: &str = "overlap PREFIXpro PREFIXmobile PREFIXactive:2026-03-31";
const LIFECYCLE: &str = "lifecycle PREFIXactive:%F --period week --from 2026-01-19 --to 2026-03-29";
const FREQUENCY: &str = "frequency PREFIXactive:%F --from 2026-03-25 --to 2026-03-31";
const EXPERIMENT: &str = "experiment PREFIXexp:control PREFIXexp:offer --conversion PREFIXupgraded";
const SPENDING: &str = "number stats PREFIXspend --percentiles 50,90 --by 'PREFIXcountry:*' --limit 6";
const NEXT: [&str; 6] = [
    "query count 'PREFIXspend > 100 & PREFIXmobile' --by 'PREFIXcountry:*'",
    "number top PREFIXspend 5 --filter 'any(days(PREFIXactive:%F, 2026-03-25, 2026-03-31))'",
    "query count 'any(days(PREFIXactive:%F, 2026-03-01, 2026-03-31)) & ~PREFIXpro'",
    "query list 'atleast(3, days(PREFIXpurchase:%F, 2026-03-25, 2026-03-31))' --limit 10",
    "query explain 'all(days(PREFIXactive:%F, 2026-03-25, 2026-03-31))'",
    "actives PREFIXactive:%F --from 2026-01-30 --to 2026-03-31 --filter PREFIXpro --svg actives.svg",
];

#[derive(clap::Args)]
pub struct Demo {
    /// What the demo's keys start with
    #[arg(long, default_value = "demo:", value_parser = prefix)]
    prefix: String,
    /// How many users to make up
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(100..=10_000_000))]
    users: u32,
    /// The same seed gives the same activity
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also draw each report as an SVG file in this folder
    #[arg(long, value_name = "DIR", conflicts_with = "remove")]
    charts: Option<PathBuf>,
    /// Remove the demo's keys instead
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    color: ColorArgs,
    #[command(flatten)]
    client: ClientArgs,
}

/// Accepts only plain prefixes, because a prefix is put unescaped into patterns, expressions and printed commands.
fn prefix(text: &str) -> Result<String, &'static str> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":_.-".contains(&byte));
    let fits = text.len() <= 64 && text.starts_with(|first: char| first.is_ascii_alphanumeric());
    (plain && fits).then(|| text.to_owned()).ok_or("expected a letter or digit, then up to 63 more or any of :_.-")
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let mut client = Client::connect(&self.client).await?;
        self.check_keys_are_ours(&mut client).await?;
        if self.remove {
            return self.remove(&mut client).await;
        }
        self.set_spread(true).await?;
        let spending = self.fill(&client).await?;
        let has_numbers = self.set_spending(&mut client, &spending).await?;

        let mut reports = vec![
            ("actives", ACTIVES, self.ask::<Actives>(&mut client, ACTIVES).await?),
            ("retention", RETENTION, self.ask::<Retention>(&mut client, RETENTION).await?),
            ("funnel", FUNNEL, self.ask::<Funnel>(&mut client, FUNNEL).await?),
            ("overlap", OVERLAP, self.ask::<Overlap>(&mut client, OVERLAP).await?),
        ];
        if has_numbers {
            reports.extend([
                ("lifecycle", LIFECYCLE, self.ask::<Lifecycle>(&mut client, LIFECYCLE).await?),
                ("frequency", FREQUENCY, self.ask::<Frequency>(&mut client, FREQUENCY).await?),
                ("experiment", EXPERIMENT, self.ask::<Experiment>(&mut client, EXPERIMENT).await?),
                ("spending", SPENDING, self.ask::<Stats>(&mut client, SPENDING).await?),
            ]);
        }
        if let Some(folder) = &self.charts {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
            reports
                .iter()
                .try_for_each(|(name, _, findings)| findings.write_svg(&folder.join(format!("{name}.svg"))))?;
        }

        let (out, style, keys) =
            (&mut io::stdout().lock(), self.color.style(), self.data_keys().len() + usize::from(has_numbers));
        if self.client.json {
            let reports: Value = reports.iter().map(|(name, _, findings)| (*name, findings.to_json())).collect();
            let json = json!({"prefix": self.prefix, "users": self.users, "keys": keys, "reports": reports});
            return Ok(writeln!(out, "{json}")?);
        }
        let (users, prefix) = (grouped(self.users.into()), &self.prefix);
        writeln!(
            out,
            "Wrote {DAYS} days of synthetic activity by {users} made-up users, in {keys} keys under {prefix}"
        )?;
        for (_, command, findings) in &reports {
            writeln!(out, "\n$ {}\n", self.shell_line(command))?;
            findings.print(out, style)?;
        }
        writeln!(out, "\n{}\n", style.bold("Try next:"))?;
        let remove = if prefix == "demo:" { "demo --remove" } else { "demo --remove --prefix PREFIX" };
        Ok(NEXT.iter().chain([&remove]).try_for_each(|command| writeln!(out, "  {}", self.shell_line(command)))?)
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn daily_keys(&self, date: Date) -> [String; 4] {
        EVENTS.map(|event| self.key(&format!("{event}:{date}")))
    }

    /// Returns all of the demo's keys except the marker.
    fn data_keys(&self) -> Vec<String> {
        dates()
            .flat_map(|date| self.daily_keys(date))
            .chain(SEGMENTS.iter().chain([&SPEND]).map(|name| self.key(name)))
            .collect()
    }

    async fn check_keys_are_ours(&self, client: &mut Client) -> Result<()> {
        let (key, database) = (self.key(MARKER), client.database);
        // Read one byte more than the marker's text, so that a longer value is not mistaken for the marker.
        let end = MARKER_TEXT.len() as i64;
        let marker = GetRangeRequest { key: key.clone(), end, database, ..Default::default() };
        if client.api.get_range(marker).await.map_err(refused)?.into_inner().value == MARKER_TEXT {
            return Ok(());
        }
        let request = ExistsRequest { keys: [self.data_keys(), vec![key]].concat(), database, ..Default::default() };
        let taken = client.api.exists(request).await.map_err(refused)?.into_inner().count;
        ensure!(taken == 0, "{} holds keys that the demo did not write: choose another --prefix", self.prefix);
        Ok(())
    }

    /// Adds or removes the demo's spread prefix. The demo works without one, so it goes on if it may not change them.
    async fn set_spread(&self, spreads: bool) -> Result<()> {
        let (mut admin, prefix, database) =
            (AdminClient::new(self.client.connect().await?), self.prefix.clone(), self.client.db);
        let changed = match spreads {
            true => admin
                .add_spread_prefix(AddSpreadPrefixRequest { prefix, database, ..Default::default() })
                .await
                .map(drop),
            false => admin
                .remove_spread_prefix(RemoveSpreadPrefixRequest { prefix, database, ..Default::default() })
                .await
                .map(drop),
        };
        changed.or_else(|status| match status.code() {
            Code::PermissionDenied | Code::FailedPrecondition | Code::Unimplemented => Ok(()),
            _ => Err(refused(status)),
        })
    }

    async fn remove(&self, client: &mut Client) -> Result<()> {
        let mut removed = 0;
        for keys in [self.data_keys(), vec![self.key(MARKER)]] {
            let request = DeleteRequest { keys, database: client.database, ..Default::default() };
            removed += client.api.delete(request).await.map_err(refused)?.into_inner().deleted;
        }
        self.set_spread(false).await?;
        Ok(match self.client.json {
            true => writeln!(io::stdout(), "{}", json!({"prefix": self.prefix, "removed": removed})),
            false => writeln!(io::stdout(), "Removed {removed} keys under {}", self.prefix),
        }?)
    }

    /// Writes the bitmaps, and returns what each buyer has spent.
    async fn fill(&self, client: &Client) -> Result<Vec<(u64, i64)>> {
        let set = async |(key, value): (String, Vec<u8>)| {
            let request = SetRequest { key, value: value.into(), database: client.database, ..Default::default() };
            client.api.clone().set(request).await.map_err(refused)
        };
        let progress = progress_bar("Making up activity", Some(DAYS as u64), "days");
        set((self.key(MARKER), MARKER_TEXT.into())).await?;
        let mut population = Population::new(self.users as usize, self.seed);
        for (day, date) in dates().enumerate() {
            try_join_all(self.daily_keys(date).into_iter().zip(population.live(day, date)).map(&set)).await?;
            progress.inc(1);
        }
        try_join_all(SEGMENTS.map(|name| self.key(name)).into_iter().zip(population.segments()).map(&set)).await?;
        Ok(population.spending())
    }

    /// Returns false if the cluster is too old for numbers. The demo then leaves out the reports that came with them.
    async fn set_spending(&self, client: &mut Client, spending: &[(u64, i64)]) -> Result<bool> {
        let (key, database) = (self.key(SPEND), client.database);
        client
            .api
            .delete(DeleteRequest { keys: vec![key.clone()], database, ..Default::default() })
            .await
            .map_err(refused)?;
        match client
            .api
            .create_numbers(CreateNumbersRequest { key: key.clone(), scale: 2, database, ..Default::default() })
            .await
        {
            Err(status) if matches!(status.code(), Code::FailedPrecondition | Code::Unimplemented) => return Ok(false),
            created => created.map_err(refused)?,
        };
        for (offsets, values) in spending.chunks(VALUES_AT_ONCE).map(|pairs| pairs.iter().copied().unzip()) {
            let request =
                WriteNumbersRequest { key: key.clone(), offsets, values, scale: 2, database, ..Default::default() };
            client.api.set_numbers(request).await.map_err(refused)?;
        }
        Ok(true)
    }

    async fn ask<Q: Question>(&self, client: &mut Client, command: &str) -> Result<Findings> {
        let command = command.trim_start_matches("number ").replace('\'', "").replace("PREFIX", &self.prefix);
        let matches = Q::augment_args(clap::Command::new("bitshard")).try_get_matches_from(command.split(' '))?;
        let mut findings = Q::from_arg_matches(&matches)?.ask(client).await?;
        findings.title += " (synthetic data)";
        Ok(findings)
    }

    /// Formats a command as the user would type it, with the flags that select the same router and database.
    fn shell_line(&self, command: &str) -> String {
        let mut line = format!("bitshard {}", command.replace("PREFIX", &self.prefix));
        if self.client.server != "127.0.0.1:50051" {
            line += &format!(" --server '{}'", self.client.server.replace('\'', r"'\''"));
        }
        if self.client.db != 0 {
            line += &format!(" --db {}", self.client.db);
        }
        line
    }
}

fn dates() -> impl Iterator<Item = Date> {
    FIRST_DAY.series(1.day()).take(DAYS)
}
