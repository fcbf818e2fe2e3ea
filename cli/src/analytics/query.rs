//! `bitshard query`.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use bitshard_proto::v1::{
    Breakdown, Expiry, Explanation, MissingKeys, Name, QueryCountRequest, QueryCountResponse, QueryListRequest,
    QueryListResponse, QueryStoreRequest, ShardRead, expiry::When, name::Form,
};
use bitshard_query::{printable, quote};
use futures_util::TryStreamExt;
use jiff::{Span, SpanRelativeTo};
use serde_json::{Value, json};

use super::{
    Ask, Client, Question,
    chart::{Bar, Chart},
    groups::Groups,
    mistakes::Mistakes,
    output::{Cell, Findings, Sheet, Style, Table, grouped, percent, row, share, warn_of, warn_of_mixed},
};
use crate::client::{ClientArgs, progress_bar, refused};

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
            Self::Count(ask)
                if ask.question.expressions.len() > 1 || ask.question.groups.by.is_some() || ask.client.json =>
            {
                ask.run().await
            }
            // A single count is printed as a bare number, for scripts to use.
            Self::Count(Ask { question, output, client }) => {
                let findings = question.ask(&mut Client::connect(&client).await?).await?;
                output.write_files(&findings)?;
                warn_of(&findings.missing);
                Ok(writeln!(io::stdout(), "{}", findings.json["counts"][0]["count"])?)
            }
            Self::List(list) => list.run().await,
            Self::Store(store) => store.run().await,
            Self::Explain(explain) => explain.run().await,
        }
    }
}

async fn count(client: &mut Client, expression: &str) -> Result<(u64, Explanation)> {
    count_by(client, expression, None).await.map(|response| (response.count, response.explanation.unwrap_or_default()))
}

async fn count_by(client: &mut Client, expression: &str, by: Option<Breakdown>) -> Result<QueryCountResponse> {
    let (expression, database) = (expression.to_owned(), client.database);
    let request = QueryCountRequest { expression, explain: true, by, database, ..Default::default() };
    let response = client.api.query_count(request).await.map_err(refused)?.into_inner();
    warn_of_mixed(&response.mixed_dictionaries);
    Ok(response)
}

fn missing_keys(explanation: &Explanation) -> impl Iterator<Item = String> {
    let text = explanation.missing_keys.iter().map(String::as_bytes);
    text.chain(explanation.missing_binary_keys.iter().map(AsRef::as_ref)).map(quote)
}

#[derive(clap::Args)]
pub struct Count {
    #[arg(value_name = "EXPRESSION", required = true)]
    expressions: Vec<String>,
    #[command(flatten)]
    groups: Groups,
}

impl Question for Count {
    async fn ask(self, client: &mut Client) -> Result<Findings> {
        if let Some(by) = self.groups.breakdown() {
            let [expression] = &self.expressions[..] else { bail!("--by takes one expression") };
            let response = count_by(client, expression, Some(by)).await?;
            let (missing, total) = (Vec::from_iter(response.explanation.iter().flat_map(missing_keys)), response.count);
            let largest = response.groups.iter().map(|group| group.count).max().unwrap_or(0);
            let show = |QueryCountResponse { count, .. }| {
                let cells = vec![
                    Cell::Figure(grouped(count)),
                    Cell::Figure(percent(share(count, total))),
                    Cell::Bar(share(count, largest)),
                ];
                Findings {
                    subtitle: expression.clone(),
                    table: Table { headings: row!["Count", "Share"], rows: vec![cells] },
                    note: Some(format!("Of everybody: {}.", grouped(count))),
                    rows: vec![row!["count"], row![count]],
                    json: json!({"count": count}),
                    ..findings(&[(expression, count)], missing.clone())
                }
            };
            return Ok(self.groups.findings(response, show));
        }
        let (mut counts, mut missing) = (Vec::new(), Vec::new());
        for expression in &self.expressions {
            let (count, explanation) = count(client, expression).await?;
            counts.push((expression, count));
            missing.extend(missing_keys(&explanation));
        }
        Ok(findings(&counts, missing))
    }
}

fn findings(counts: &[(&String, u64)], mut missing: Vec<String>) -> Findings {
    missing.sort();
    missing.dedup();
    let most = counts.iter().map(|&(_, count)| count).max().unwrap_or_default();
    let cells = counts.iter().map(|&(expression, count)| {
        vec![Cell::Text(expression.clone()), Cell::Figure(grouped(count)), Cell::Bar(share(count, most))]
    });
    let rows = counts.iter().map(|(expression, count)| row![expression, count]);
    let json = counts.iter().map(|(expression, count)| json!({"expression": expression, "count": count}));
    Findings {
        title: "Counts".into(),
        subtitle: "the members of each expression".into(),
        table: Table { headings: row!["Expression", "Count"], rows: cells.collect() },
        note: None,
        chart: Chart::Bars(counts.iter().map(|&(label, count)| Bar::of_count(label.clone(), count)).collect()),
        rows: [row!["expression", "count"]].into_iter().chain(rows).collect(),
        json: json!({"counts": Vec::from_iter(json)}),
        missing: MissingKeys { count: missing.len() as u32, keys: missing },
        // Each expression has had its own warning.
        mixed: Vec::new(),
        warnings: Vec::new(),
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
        let (count, explanation) = count(&mut Client::connect(&self.client).await?, &self.expression).await?;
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
        let mut client = Client::connect(&self.client).await?;
        // Look first, because the destination may be one of the keys.
        let mistakes = Mistakes::find(&mut client, &self.expression, None).await?;
        let request = QueryStoreRequest {
            destination: self.destination.clone(),
            expression: self.expression,
            expiry: self.ttl.map(|ms| Expiry { when: Some(When::TtlMs(ms)) }),
            database: client.database,
            ..Default::default()
        };
        let count = client.api.query_store(request).await.map_err(refused)?.into_inner().count;
        mistakes.warn();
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
        let mut client = Client::connect(&self.client).await?;
        let mistakes = Mistakes::find(&mut client, &self.expression, self.dictionary.as_deref()).await?;
        let request = QueryListRequest {
            expression: self.expression,
            start: self.start,
            limit: self.limit,
            dictionary: self.dictionary.clone(),
            database: client.database,
            ..Default::default()
        };
        let mut pages = client.api.query_list(request).await.map_err(refused)?.into_inner().map_err(refused);
        // Fetch the first page now, so that a query that fails at once prints nothing and touches no file.
        let mut page = pages.try_next().await?;
        // Warn before the members, because a reader such as `head` may end the list early.
        mistakes.warn();
        let (mut out, mut listed) = (BufWriter::new(io::stdout()), 0);

        if let Some(path) = &self.csv {
            let (mut sheet, progress) = (Sheet::create(path)?, progress_bar("Listing", None, "members"));
            sheet.write(&if self.dictionary.is_some() { row!["offset", "name"] } else { row!["offset"] })?;
            while let Some(current) = page {
                members(&current).try_for_each(|(offset, name)| sheet.write(&fields(offset, name)))?;
                progress.inc(current.offsets.len() as u64);
                listed += current.offsets.len();
                page = pages.try_next().await.with_context(|| format!("{} is incomplete", path.display()))?;
            }
            sheet.finish()?;
            writeln!(out, "{}", if self.client.json { json!({"count": listed}) } else { listed.into() })?;
        } else {
            let (opening, closing) = if self.client.json { ("{\"members\":[", "]}\n") } else { ("", "") };
            write!(out, "{opening}")?;
            while let Some(current) = page {
                for (offset, name) in members(&current) {
                    match self.client.json {
                        true => write!(out, "{}{}", if listed > 0 { "," } else { "" }, member_json(offset, name))?,
                        false => writeln!(out, "{}", fields(offset, name).join("\t"))?,
                    }
                    listed += 1;
                }
                page = pages.try_next().await.context("the list is incomplete")?;
            }
            write!(out, "{closing}")?;
        }
        Ok(out.flush()?)
    }
}

/// Yields each offset of the page, with its name if a dictionary was given.
fn members(page: &QueryListResponse) -> impl Iterator<Item = (u64, Option<&Name>)> {
    page.offsets.iter().enumerate().map(|(index, &offset)| (offset, page.names.get(index)))
}

pub fn fields(offset: u64, name: Option<&Name>) -> Vec<String> {
    match name.map(|name| &name.form) {
        None => row![offset],
        Some(None) => row![offset, ""],
        Some(Some(Form::Text(text))) => row![offset, printable(text)],
        Some(Some(Form::Binary(bytes))) => row![offset, quote(bytes)],
    }
}

pub fn member_json(offset: u64, name: Option<&Name>) -> Value {
    match name.map(|name| &name.form) {
        None => json!({"offset": offset}),
        Some(None) => json!({"offset": offset, "name": null}),
        Some(Some(Form::Text(text))) => json!({"offset": offset, "name": text}),
        Some(Some(Form::Binary(bytes))) => json!({"offset": offset, "name_bytes": &bytes[..]}),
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
