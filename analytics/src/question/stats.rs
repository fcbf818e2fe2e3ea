//! `bitshard number stats`.

use anyhow::Result;
use bitshard_client::{
    Client,
    v1::{NumberStatsRequest, NumberStatsResponse},
};
use serde_json::json;

use super::{Filter, Question, groups::Groups};
use crate::{
    Findings,
    chart::{Bar, Chart},
    figures::{grouped, grouped_number},
    row,
    table::{Cell, Table},
};

#[derive(clap::Args)]
pub struct Stats {
    /// The key of numbers
    key: String,
    /// Also find these percentiles, by nearest rank, such as 50,90,99
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    percentiles: Vec<f64>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    groups: Groups,
}

impl Question for Stats {
    async fn ask(self, client: &Client) -> Result<Findings> {
        let request = NumberStatsRequest {
            key: self.key.clone(),
            filter: self.filter.text(),
            percentiles: self.percentiles.clone(),
            by: self.groups.breakdown(),
            ..Default::default()
        };
        let response = client.call(request).await?;
        Ok(self.groups.findings(response, |stats| self.show(stats)))
    }
}

impl Stats {
    fn show(&self, stats: NumberStatsResponse) -> Findings {
        let mean = stats.mean.map(|mean| format!("{mean:.places$}", places = stats.scale.max(2) as usize));
        let of_all = [("Min", stats.min.clone()), ("Max", stats.max.clone()), ("Mean", mean)]
            .map(|(name, it)| (name.to_owned(), it));
        let percentiles =
            self.percentiles.iter().enumerate().map(|(at, it)| (format!("p{it}"), stats.percentiles.get(at).cloned()));
        let (names, values): (Vec<String>, Vec<Option<String>>) = of_all.into_iter().chain(percentiles).unzip();

        let figures = values.iter().map(|value| value.as_deref().map_or("-".into(), grouped_number));
        let cells = [grouped(stats.count), grouped_number(&stats.sum)].into_iter().chain(figures).map(Cell::Figure);
        let mut fields = Vec::from_iter(values.iter().map(|value| value.clone().unwrap_or_default()));
        fields[2] = stats.mean.map_or(String::new(), |mean| mean.to_string());
        let bars = match self.groups.by {
            Some(_) => {
                vec![Bar { remark: format!("the sum of {} values", grouped(stats.count)), ..bar("Sum", &stats.sum) }]
            }
            None => names.iter().zip(&values).filter_map(|(name, value)| Some(bar(name, value.as_ref()?))).collect(),
        };
        Findings {
            title: "Statistics".into(),
            subtitle: format!("{}{}", self.key, self.filter.clause()),
            table: Table { headings: [row!["Count", "Sum"], names.clone()].concat(), rows: vec![cells.collect()] },
            note: self.groups.by.as_ref().map(|_| {
                format!("Of everybody: {} values, with a sum of {}.", grouped(stats.count), grouped_number(&stats.sum))
            }),
            chart: Chart::Bars(bars),
            rows: vec![
                [row!["count", "sum"], names.iter().map(|name| name.to_lowercase()).collect()].concat(),
                [row![stats.count, stats.sum], fields].concat(),
            ],
            json: json!({
                "count": stats.count, "sum": stats.sum, "min": stats.min, "max": stats.max, "mean": stats.mean,
                "percentiles": stats.percentiles,
            }),
            missing: stats.missing.unwrap_or_default(),
            mixed: stats.mixed_dictionaries,
            warnings: Vec::new(),
        }
    }
}

pub fn bar(label: &str, spelled: &str) -> Bar {
    Bar {
        value: spelled.parse().unwrap_or_default(),
        text: grouped_number(spelled),
        ..Bar::of_count(label.to_owned(), 0)
    }
}
