//! `bitshard query count`.

use anyhow::{Result, bail};
use bitshard_client::{
    Client,
    v1::{Breakdown, Explanation, MissingKeys, QueryCountRequest, QueryCountResponse},
};
use bitshard_query::quote;
use serde_json::json;

use super::{Question, groups::Groups};
use crate::{
    Findings,
    chart::{Bar, Chart},
    figures::{grouped, percent, share},
    findings::mixed_warning,
    row,
    table::{Cell, Table},
};

/// Counts an expression, and has the router tell how.
pub async fn explain(client: &Client, expression: &str, by: Option<Breakdown>) -> Result<QueryCountResponse> {
    let request = QueryCountRequest { expression: expression.to_owned(), explain: true, by, ..Default::default() };
    Ok(client.call(request).await?)
}

/// Yields each key as it is written in an expression.
pub fn missing_keys(explanation: &Explanation) -> impl Iterator<Item = String> {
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

impl Count {
    pub fn is_one_number(&self) -> bool {
        self.expressions.len() == 1 && self.groups.by.is_none()
    }
}

impl Question for Count {
    async fn ask(self, client: &Client) -> Result<Findings> {
        if let Some(by) = self.groups.breakdown() {
            let [expression] = &self.expressions[..] else { bail!("--by takes one expression") };
            let response = explain(client, expression, Some(by)).await?;
            let (missing, total) = (Vec::from_iter(response.explanation.iter().flat_map(missing_keys)), response.count);
            let largest = response.groups.iter().map(|group| group.count).max().unwrap_or(0);
            let show = |QueryCountResponse { count, mixed_dictionaries: mixed, .. }| {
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
                    mixed,
                    ..findings(&[(expression, count)], missing.clone())
                }
            };
            return Ok(self.groups.findings(response, show));
        }
        let (mut counts, mut missing, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for expression in &self.expressions {
            let response = explain(client, expression, None).await?;
            counts.push((expression, response.count));
            missing.extend(response.explanation.iter().flat_map(missing_keys));
            // Dictionaries are mixed only within one expression.
            warnings.extend(mixed_warning(&response.mixed_dictionaries));
        }
        Ok(Findings { warnings, ..findings(&counts, missing) })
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
        mixed: Vec::new(),
        warnings: Vec::new(),
    }
}
