//! `bitshard demo`: writes synthetic activity, then runs reports on it. Each report is parsed from the same command
//! line that the demo prints for it.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use bitshard_analytics::{
    Findings, Question,
    demo::{DAYS, Demo, Written},
    figures::grouped,
    question::{Actives, Experiment, Frequency, Funnel, Lifecycle, Overlap, Retention, Stats},
};
use bitshard_client::Client;
use serde_json::{Value, json};

use super::output::{ColorArgs, write_file};
use crate::client::{ClientArgs, DEFAULT_SERVER, progress_bar};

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
pub struct Args {
    #[command(flatten)]
    demo: Demo,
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

impl Args {
    pub async fn run(self) -> Result<()> {
        let (client, prefix) = (self.client.connect().await?, &self.demo.prefix);
        if self.remove {
            let removed = self.demo.remove(&client).await?;
            return Ok(match self.client.json {
                true => writeln!(io::stdout(), "{}", json!({"prefix": prefix, "removed": removed})),
                false => writeln!(io::stdout(), "Removed {removed} keys under {prefix}"),
            }?);
        }
        let progress = progress_bar("Making up activity", Some(DAYS as u64), "days");
        let Written { keys, has_numbers } = self.demo.write(&client, move || progress.inc(1)).await?;

        let mut reports = vec![
            ("actives", ACTIVES, self.ask::<Actives>(&client, ACTIVES).await?),
            ("retention", RETENTION, self.ask::<Retention>(&client, RETENTION).await?),
            ("funnel", FUNNEL, self.ask::<Funnel>(&client, FUNNEL).await?),
            ("overlap", OVERLAP, self.ask::<Overlap>(&client, OVERLAP).await?),
        ];
        if has_numbers {
            reports.extend([
                ("lifecycle", LIFECYCLE, self.ask::<Lifecycle>(&client, LIFECYCLE).await?),
                ("frequency", FREQUENCY, self.ask::<Frequency>(&client, FREQUENCY).await?),
                ("experiment", EXPERIMENT, self.ask::<Experiment>(&client, EXPERIMENT).await?),
                ("spending", SPENDING, self.ask::<Stats>(&client, SPENDING).await?),
            ]);
        }
        if let Some(folder) = &self.charts {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
            reports.iter().try_for_each(|(name, _, findings)| {
                write_file(&folder.join(format!("{name}.svg")), findings.to_svg())
            })?;
        }

        let (out, style) = (&mut io::stdout().lock(), self.color.style());
        if self.client.json {
            let reports: Value = reports.iter().map(|(name, _, findings)| (*name, findings.to_json())).collect();
            let json = json!({"prefix": self.demo.prefix, "users": self.demo.users, "keys": keys, "reports": reports});
            return Ok(writeln!(out, "{json}")?);
        }
        let users = grouped(self.demo.users.into());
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

    async fn ask<Q: Question>(&self, client: &Client, command: &str) -> Result<Findings> {
        let command = command.trim_start_matches("number ").replace('\'', "").replace("PREFIX", &self.demo.prefix);
        let words = Vec::from_iter(command.split(' ').skip(1).map(String::from));
        let mut findings = Q::parse(&words)?.ask(client).await?;
        findings.title += " (synthetic data)";
        Ok(findings)
    }

    /// Formats a command as the user would type it, with the flags that select the same router and database.
    fn shell_line(&self, command: &str) -> String {
        let mut line = format!("bitshard {}", command.replace("PREFIX", &self.demo.prefix));
        if self.client.server != DEFAULT_SERVER {
            line += &format!(" --server '{}'", self.client.server.replace('\'', r"'\''"));
        }
        if self.client.db != 0 {
            line += &format!(" --db {}", self.client.db);
        }
        line
    }
}
