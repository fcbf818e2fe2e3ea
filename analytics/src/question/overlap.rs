//! `bitshard overlap`.

use anyhow::Result;
use bitshard_client::{
    Client,
    v1::{OverlapPair, OverlapRequest, OverlapResponse},
};
use serde_json::json;

use super::{Filter, Question, groups::Groups};
use crate::{
    Findings,
    chart::{Chart, HeatMap, HeatRow, Tile},
    figures::{grouped, percent, share},
    row,
    table::{Cell, Table},
};

#[derive(clap::Args)]
pub struct Overlap {
    /// Two or more keys or expressions
    #[arg(value_name = "EXPRESSION", required = true, num_args = 2..)]
    expressions: Vec<String>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    groups: Groups,
}

impl Question for Overlap {
    async fn ask(self, client: &Client) -> Result<Findings> {
        let request = OverlapRequest {
            expressions: self.expressions.clone(),
            filter: self.filter.text(),
            by: self.groups.breakdown(),
            ..Default::default()
        };
        let response = client.call(request).await?;
        Ok(self.groups.findings(response, |response| self.show(response)))
    }
}

impl Overlap {
    fn show(&self, response: OverlapResponse) -> Findings {
        let OverlapResponse { sizes, pairs, in_all, in_any, jaccard, .. } = &response;
        let sets: Vec<_> = self.expressions.iter().map(String::as_str).zip(sizes.iter().copied()).collect();
        let json_pairs = pairs.iter().map(|OverlapPair { first, second, in_both, in_either, jaccard }| {
            json!({"first": first, "second": second, "in_both": in_both, "in_either": in_either, "jaccard": jaccard})
        });
        let map = heat_map(&sets, pairs);
        Findings {
            title: "Overlap".into(),
            subtitle: format!("Jaccard index, the users in both sets over those in either{}", self.filter.clause()),
            table: table(&map, pairs),
            note: Some(format!("In all: {}. In any: {}.", grouped(*in_all), grouped(*in_any))),
            chart: Chart::Heat(map),
            rows: rows(&sets, pairs),
            json: json!({
                "expressions": self.expressions, "sizes": sizes, "pairs": Vec::from_iter(json_pairs),
                "in_all": in_all, "in_any": in_any, "jaccard": jaccard,
            }),
            missing: response.missing.unwrap_or_default(),
            mixed: response.mixed_dictionaries,
            warnings: Vec::new(),
        }
    }
}

/// Builds a triangular heat map. Each row compares one set with the sets above it, and then with itself.
fn heat_map(sets: &[(&str, u64)], pairs: &[OverlapPair]) -> HeatMap {
    let row = |(&(expression, size), index): (&(&str, u64), u32)| {
        let tile = |other: u32, both: u64, either: u64| Tile {
            share: (either > 0).then(|| share(both, either)),
            partial: false,
            detail: format!(
                "and set {}: {} in both, {} in either",
                u64::from(other) + 1,
                grouped(both),
                grouped(either)
            ),
        };
        let above = pairs.iter().filter(|pair| pair.second == index).map(|it| tile(it.first, it.in_both, it.in_either));
        let tiles = above.chain([tile(index, size, size)]).collect();
        HeatRow { label: format!("{}. {expression}", index + 1), size, tiles }
    };
    let headings = row!["Set", "Users"].into_iter().chain((1..=sets.len()).map(|number| number.to_string()));
    HeatMap { headings: headings.collect(), rows: sets.iter().zip(0..).map(row).collect() }
}

/// Builds a table with a row for each set, followed by a row for each pair.
fn table(map: &HeatMap, pairs: &[OverlapPair]) -> Table {
    let sets = map.rows.iter().map(|set| vec![Cell::Text(set.label.clone()), Cell::Figure(grouped(set.size))]);
    let pairs = pairs.iter().map(|pair| {
        let label = Cell::Text(format!("{} and {}", u64::from(pair.first) + 1, u64::from(pair.second) + 1));
        let figures = [grouped(pair.in_both), grouped(pair.in_either), percent(pair.jaccard)].map(Cell::Figure);
        [label].into_iter().chain(figures).chain([Cell::Bar(pair.jaccard)]).collect()
    });
    Table { headings: row!["Set", "Users", "In either", "Jaccard"], rows: sets.chain(pairs).collect() }
}

fn rows(sets: &[(&str, u64)], pairs: &[OverlapPair]) -> Vec<Vec<String>> {
    let headings = row!["first", "second", "first_size", "second_size", "in_both", "in_either", "jaccard"];
    let row = |pair: &OverlapPair| {
        let (first, second) = (sets.get(pair.first as usize)?, sets.get(pair.second as usize)?);
        Some(row![first.0, second.0, first.1, second.1, pair.in_both, pair.in_either, pair.jaccard])
    };
    [headings].into_iter().chain(pairs.iter().filter_map(row)).collect()
}
