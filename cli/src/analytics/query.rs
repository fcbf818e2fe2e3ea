//! `bitshard query`.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use bitshard_analytics::{
    Mistakes, Question,
    figures::grouped,
    members, mixed_warning,
    question::{Count, explain, missing_keys},
    row,
    sheet::Sheet,
    table::{Cell, Style, Table},
};
use bitshard_client::v1::{Expiry, QueryListRequest, ShardRead, expiry::When};
use jiff::{Span, SpanRelativeTo};
use serde_json::json;

use super::{Ask, warn};
use crate::client::{ClientArgs, progress_bar};

#[derive(clap::Subcommand)]
#[command(
    after_help = r#"An expression has keys, & | ^ ~, parentheses, any(), all(), one(), atleast(n, ), days(), keys(),
comparisons such as spend > 100, and between():
  bitshard query count 'any(days("dau:%Y-%m-%d", 2026-03-01, 2026-03-07)) & ~plan:pro'"#
)]
pub enum Command {
    /// Print how many members an expression has; for several, a table
    Count(Ask<Count>),
    /// Print an expression's members, one a line
    List(List),
    /// Replace a key with an expression's members, and print how many they are
    Store(Store),
    /// Count, and show the shards asked, the bytes moved and the keys that were missing
    Explain(Explain),
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Count(ask) if !ask.question.is_one_number() || ask.client.json => ask.run().await,
            // A single count is printed as a bare number, for scripts to use.
            Self::Count(Ask { question, output, client }) => {
                let findings = question.ask(&client.connect().await?).await?;
                output.write_files(&findings)?;
                warn(findings.other_warnings().chain(findings.missing_warning()));
                Ok(writeln!(io::stdout(), "{}", findings.json["counts"][0]["count"])?)
            }
            Self::List(list) => list.run().await,
            Self::Store(store) => store.run().await,
            Self::Explain(explain) => explain.run().await,
        }
    }
}

#[derive(clap::Args)]
pub struct Explain {
    expression: String,
    #[command(flatten)]
    client: ClientArgs,
}

impl Explain {
    async fn run(self) -> Result<()> {
        let response = explain(&self.client.connect().await?, &self.expression, None).await?;
        warn(mixed_warning(&response.mixed_dictionaries));
        let (count, explanation) = (response.count, response.explanation.unwrap_or_default());
        let (evaluator, missing) = (explanation.evaluator, Vec::from_iter(missing_keys(&explanation)));
        let out = &mut io::stdout().lock();
        if self.client.json {
            let shards = explanation.shards.iter().map(|ShardRead { shard, keys, moved_bytes, cached }| {
                json!({"shard": shard, "keys": keys, "moved_bytes": moved_bytes, "cached": cached})
            });
            let (shards, missing) = (Vec::from_iter(shards), json!({"count": missing.len(), "keys": missing}));
            let json = json!({
                "count": count,
                "evaluator": evaluator,
                "shards": shards,
                "missing": missing,
                "spread_keys": explanation.spread_keys,
                "spreading_would_help": explanation.spreading_would_help,
            });
            return Ok(writeln!(out, "{json}")?);
        }

        let cells = |read: &ShardRead| {
            let cached = if read.cached { "yes" } else { "no" };
            let figures = row![read.shard, grouped(read.keys.into()), grouped(read.moved_bytes), cached];
            figures.into_iter().map(Cell::Figure).collect()
        };
        match explanation.spread_keys {
            0 => writeln!(out, "Count: {}, evaluated on shard {evaluator}\n", grouped(count))?,
            keys => writeln!(
                out,
                "Count: {}, evaluated by each shard on its lanes of {keys} spread keys\n",
                grouped(count)
            )?,
        }
        let rows = explanation.shards.iter().map(cells).collect();
        Table { headings: row!["Shard", "Keys", "Bytes moved", "Cached"], rows }.print(out, Style::Plain)?;
        if explanation.spreading_would_help {
            writeln!(out, "\nLarge keys move between shards. `bitshard spread add PREFIX` would keep them in place.")?;
        }
        writeln!(out, "\nMissing keys: {}", missing.len())?;
        Ok(missing.iter().try_for_each(|key| writeln!(out, "  {key}"))?)
    }
}

#[derive(clap::Args)]
pub struct Store {
    /// The key to replace
    destination: String,
    expression: String,
    /// Remove the key after this long, such as 90s, 12h or 7d
    #[arg(long, value_name = "DURATION", value_parser = milliseconds)]
    ttl: Option<i64>,
    #[command(flatten)]
    client: ClientArgs,
}

impl Store {
    async fn run(self) -> Result<()> {
        let client = self.client.connect().await?;
        // Look first, because the destination may be one of the keys.
        let mistakes = Mistakes::find(&client, &self.expression, None).await?;
        let expiry = self.ttl.map(|ms| Expiry { when: Some(When::TtlMs(ms)) });
        let count = client.store(&self.destination, &self.expression).with(|request| request.expiry = expiry).await?;
        warn(mistakes.warnings());
        let answer =
            if self.client.json { json!({"destination": self.destination, "count": count}) } else { count.into() };
        Ok(writeln!(io::stdout(), "{answer}")?)
    }
}

fn milliseconds(text: &str) -> Result<i64, &'static str> {
    let duration = text.parse().and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let milliseconds = duration.ok().and_then(|duration| i64::try_from(duration.as_millis()).ok());
    milliseconds
        .filter(|&milliseconds| milliseconds > 0)
        .ok_or("expected a duration with a unit, such as 90s, 12h or 7d")
}

#[derive(clap::Args)]
pub struct List {
    expression: String,
    /// Also show each member's name in this dictionary
    #[arg(long, value_name = "KEY")]
    dictionary: Option<String>,
    /// Skip the offsets below this
    #[arg(long, value_name = "OFFSET", default_value_t = 0)]
    start: u64,
    /// List at most so many
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,
    /// Write the members to this CSV file, and print how many they are
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
}

impl List {
    /// Keeps only one page of members in memory at a time, whatever the output format.
    async fn run(self) -> Result<()> {
        let client = self.client.connect().await?;
        let mistakes = Mistakes::find(&client, &self.expression, self.dictionary.as_deref()).await?;
        let request = QueryListRequest {
            expression: self.expression,
            start: self.start,
            limit: self.limit,
            dictionary: self.dictionary.clone(),
            ..Default::default()
        };
        let mut pages = client.query_list(request).await?;
        // Fetch the first page now, so that a query that fails at once prints nothing and touches no file.
        let mut page = pages.message().await?;
        // Warn before the members, because a reader such as `head` may end the list early.
        warn(mistakes.warnings());
        let (mut out, mut listed) = (BufWriter::new(io::stdout()), 0);

        if let Some(path) = &self.csv {
            let unwritten = || format!("cannot write {}", path.display());
            let mut sheet = Sheet::new(File::create(path).with_context(unwritten)?);
            let progress = progress_bar("Listing", None, "members");
            sheet.write(&members::headings(self.dictionary.is_some())).with_context(unwritten)?;
            while let Some(current) = page {
                let mut rows = members::of(&current).map(|(offset, name)| members::fields(offset, name));
                rows.try_for_each(|row| sheet.write(&row)).with_context(unwritten)?;
                progress.inc(current.offsets.len() as u64);
                listed += current.offsets.len();
                page = pages.message().await.with_context(|| format!("{} is incomplete", path.display()))?;
            }
            sheet.finish().with_context(unwritten)?;
            writeln!(out, "{}", if self.client.json { json!({"count": listed}) } else { listed.into() })?;
        } else {
            let (opening, closing) = if self.client.json { ("{\"members\":[", "]}\n") } else { ("", "") };
            write!(out, "{opening}")?;
            while let Some(current) = page {
                for (offset, name) in members::of(&current) {
                    match self.client.json {
                        true => write!(out, "{}{}", if listed > 0 { "," } else { "" }, members::to_json(offset, name))?,
                        false => writeln!(out, "{}", members::fields(offset, name).join("\t"))?,
                    }
                    listed += 1;
                }
                page = pages.message().await.context("the list is incomplete")?;
            }
            write!(out, "{closing}")?;
        }
        Ok(out.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ttl_is_positive_and_has_a_unit() {
        assert_eq!(["250ms", "90s", "7d"].map(milliseconds), [Ok(250), Ok(90_000), Ok(604_800_000)]);
        assert!(["60", "0s", "-1h", "1 month", ""].iter().all(|text| milliseconds(text).is_err()));
    }
}
