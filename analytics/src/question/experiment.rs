//! `bitshard experiment`.

use anyhow::{Result, ensure};
use bitshard_client::{
    Client,
    v1::{Difference, ExperimentRequest, ExperimentResponse, Variant},
};
use serde_json::{Value, json};

use super::{Filter, Question, groups::Groups};
use crate::{
    Findings,
    chart::{Chart, Interval},
    figures::grouped,
    row,
    table::{Cell, Table},
};

#[derive(clap::Args)]
pub struct Experiment {
    /// The users of each variant, as keys or expressions. The first is the control
    #[arg(value_name = "VARIANT", required = true, num_args = 2..)]
    variants: Vec<String>,
    /// The users who converted, as a key or an expression
    #[arg(long, value_name = "EXPRESSION")]
    conversion: String,
    /// The confidence of the intervals
    #[arg(long, value_name = "LEVEL", default_value_t = 0.95)]
    confidence: f64,
    /// The shares in which users were meant to be split, such as 90,10 [default: equal shares]
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    weights: Vec<f64>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    groups: Groups,
}

impl Question for Experiment {
    async fn ask(self, client: &Client) -> Result<Findings> {
        // The API would take 0 for its default.
        ensure!(self.confidence != 0.0, "the confidence must be at least 0.5, and below 1");
        let request = ExperimentRequest {
            variants: self.variants.clone(),
            conversion: self.conversion.clone(),
            confidence: self.confidence,
            weights: self.weights.clone(),
            filter: self.filter.text(),
            by: self.groups.breakdown(),
            ..Default::default()
        };
        let response = client.call(request).await?;
        Ok(self.groups.findings(response, |response| self.show(response)))
    }
}

impl Experiment {
    fn show(&self, response: ExperimentResponse) -> Findings {
        let (variants, level) = (&response.variants, format!("{}%", (response.confidence * 1e6).round() / 1e4));
        let headings = row!["variant", "users", "conversions", "rate", "difference", "low", "high", "p_value"];
        Findings {
            title: "Experiment".into(),
            subtitle: format!("converting to {}{}", self.conversion, self.filter.clause()),
            table: Table {
                headings: row!["Variant", "Users", "Converted", "Rate", "Difference", format!("{level} interval"), "p"],
                rows: variants.iter().map(cells).collect(),
            },
            note: Some(format!(
                "Differences from the first variant are in percentage points, with Newcombe's {level} interval."
            )),
            chart: Chart::Intervals(variants.iter().map(interval).collect()),
            rows: [headings].into_iter().chain(variants.iter().map(fields)).collect(),
            json: json!({
                "variants": Vec::from_iter(variants.iter().map(to_json)), "confidence": response.confidence,
                "overlapping_users": response.overlapping_users, "split_p_value": response.split_p_value,
                "warnings": response.warnings,
            }),
            missing: response.missing.unwrap_or_default(),
            mixed: response.mixed_dictionaries,
            warnings: response.warnings,
        }
    }
}

fn rate(variant: &Variant) -> String {
    if variant.users == 0 { "-".into() } else { format!("{:.2}%", variant.rate * 100.0) }
}

fn points(share: f64) -> String {
    format!("{:+.2}", share * 100.0)
}

fn cells(variant: &Variant) -> Vec<Cell> {
    let compared = variant.difference.map(|Difference { value, low, high, p_value }| {
        let p_value = if p_value < 0.001 { "<0.001".into() } else { format!("{p_value:.3}") };
        [points(value), format!("{} to {}", points(low), points(high)), p_value]
    });
    let figures = [grouped(variant.users), grouped(variant.conversions), rate(variant)];
    let figures = figures.into_iter().chain(compared.into_iter().flatten()).map(Cell::Figure);
    [Cell::Text(variant.expression.clone())].into_iter().chain(figures).collect()
}

fn interval(variant: &Variant) -> Interval {
    Interval {
        label: variant.expression.clone(),
        remark: format!("{} of {}", rate(variant), grouped(variant.users)),
        detail: format!("{} of {} converted", grouped(variant.conversions), grouped(variant.users)),
        range: variant.difference.map(|it| [it.low, it.value, it.high].map(|share| share * 100.0)),
    }
}

fn fields(variant: &Variant) -> Vec<String> {
    let compared = variant.difference.map_or(row!["", "", "", ""], |it| row![it.value, it.low, it.high, it.p_value]);
    [row![variant.expression, variant.users, variant.conversions, variant.rate], compared].concat()
}

fn to_json(Variant { expression, users, conversions, rate, difference }: &Variant) -> Value {
    let difference =
        difference.map(|it| json!({"value": it.value, "low": it.low, "high": it.high, "p_value": it.p_value}));
    json!({
        "expression": expression, "users": users, "conversions": conversions, "rate": rate, "difference": difference,
    })
}
