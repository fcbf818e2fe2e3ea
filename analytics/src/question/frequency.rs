//! `bitshard frequency`.

use anyhow::Result;
use bitshard_client::{
    Client,
    v1::{FrequencyRequest, FrequencyResponse},
};
use jiff::civil::Date;
use serde_json::json;

use super::{
    Filter, Question,
    days::{DayRange, Zone},
    groups::Groups,
    partial::Partial,
};
use crate::{
    Findings,
    chart::{Chart, Colour, Columns, Series},
    figures::{grouped, marked, percent, share},
    row,
    table::{Cell, Table},
};

#[derive(clap::Args)]
pub struct Frequency {
    /// The daily keys, such as 'dau:%Y-%m-%d'
    pattern: String,
    #[command(flatten)]
    range: DayRange,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    groups: Groups,
    #[command(flatten)]
    zone: Zone,
}

impl Question for Frequency {
    async fn ask(self, client: &Client) -> Result<Findings> {
        let today = self.zone.today();
        let (from, to) = self.range.ends(today);
        let request = FrequencyRequest {
            pattern: self.pattern.clone(),
            from_date: from.to_string(),
            to_date: to.to_string(),
            filter: self.filter.text(),
            today: today.to_string(),
            by: self.groups.breakdown(),
            ..Default::default()
        };
        let response = client.call(request).await?;
        Ok(self.groups.findings(response, |response| self.show(response, from, to)))
    }
}

impl Frequency {
    fn show(&self, response: FrequencyResponse, from: Date, to: Date) -> Findings {
        let (users, total, partial) = (&response.users, response.total, Partial(&response.partial_from));
        let (by_days, most) = (|| (1..).zip(users.iter().copied()), users.iter().copied().max().unwrap_or(0));
        let cells = |(days, users): (u64, u64)| {
            let figures = [grouped(days), grouped(users), percent(share(users, total))].map(Cell::Figure);
            figures.into_iter().chain([Cell::Bar(share(users, most))]).collect()
        };
        let rows = by_days().map(|(days, users)| row![days, users, share(users, total)]);
        let mut rows = Vec::from_iter([row!["days", "users", "share"]].into_iter().chain(rows));
        partial.add_column(&mut rows, "partial", users.iter().map(|_| true));
        let series =
            Series { name: "Users", colour: Colour::Blue, values: users.iter().map(|&it| it as f64).collect() };
        let active = marked(grouped(total), partial.is_any());
        Findings {
            title: "Days active".into(),
            subtitle: format!("{}, {from} to {to}{}", self.pattern, self.filter.clause()),
            table: Table { headings: row!["Days", "Users", "Share"], rows: by_days().map(cells).collect() },
            note: Some(format!("Active on any of these days: {active}.{}", partial.footnote())),
            chart: Chart::Columns(Columns {
                labels: by_days().map(|(days, _)| days.to_string()).collect(),
                label_prefix: "Days active: ",
                series: vec![series],
            }),
            rows,
            json: json!({"users": users, "total": total, "partial_from": partial.to_json()}),
            missing: response.missing.unwrap_or_default(),
            mixed: response.mixed_dictionaries,
            warnings: Vec::new(),
        }
    }
}
