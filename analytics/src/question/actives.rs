//! `bitshard actives`.

use anyhow::Result;
use bitshard_client::{
    Client,
    v1::{ActivesDay, ActivesRequest, ActivesResponse},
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
    chart::{Chart, Colour, Line, Lines, Panel},
    figures::{grouped, marked, percent, share},
    row,
    table::{Cell, Table},
};

#[derive(clap::Args)]
pub struct Actives {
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

impl Question for Actives {
    async fn ask(self, client: &Client) -> Result<Findings> {
        let today = self.zone.today();
        let (from, to) = self.range.ends(today);
        let request = ActivesRequest {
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

impl Actives {
    fn show(&self, response: ActivesResponse, from: Date, to: Date) -> Findings {
        let (days, partial) = (&response.days, Partial(&response.partial_from));
        let headings = row!["date", "dau", "wau", "mau", "stickiness"];
        let rows = days.iter().map(|day| row![day.date, day.dau, day.wau, day.mau, day.stickiness]);
        let mut rows: Vec<_> = [headings].into_iter().chain(rows).collect();
        partial.add_column(&mut rows, "partial", days.iter().map(|day| partial.covers(&day.date)));
        let total = marked(grouped(response.total), partial.is_any());
        let json = days.iter().map(|ActivesDay { date, dau, wau, mau, stickiness }| {
            json!({"date": date, "dau": dau, "wau": wau, "mau": mau, "stickiness": stickiness})
        });
        Findings {
            title: "Active users".into(),
            subtitle: format!("{}, {from} to {to}{}", self.pattern, self.filter.clause()),
            table: table(days, partial),
            note: Some(format!("Active on any of these days: {total}. Stickiness is DAU / MAU.{}", partial.footnote())),
            chart: chart(days, partial),
            rows,
            json: json!({"days": Vec::from_iter(json), "total": response.total, "partial_from": partial.to_json()}),
            missing: response.missing.unwrap_or_default(),
            mixed: response.mixed_dictionaries,
            warnings: Vec::new(),
        }
    }
}

fn table(days: &[ActivesDay], partial: Partial) -> Table {
    let busiest = days.iter().map(|day| day.dau).max().unwrap_or_default();
    let cells = |day: &ActivesDay| {
        let figures = [grouped(day.dau), grouped(day.wau), grouped(day.mau), percent(day.stickiness)].map(Cell::Figure);
        let date = marked(day.date.clone(), partial.covers(&day.date));
        [Cell::Text(date)].into_iter().chain(figures).chain([Cell::Bar(share(day.dau, busiest))]).collect()
    };
    Table { headings: row!["Date", "DAU", "WAU", "MAU", "Stickiness"], rows: days.iter().map(cells).collect() }
}

fn chart(days: &[ActivesDay], partial: Partial) -> Chart {
    let users = |name, colour, count: fn(&ActivesDay) -> u64| Line {
        name,
        format: |count| grouped(count as u64),
        colour,
        values: days.iter().map(|day| count(day) as f64).collect(),
    };
    let users = vec![
        users("MAU", Colour::Purple, |day| day.mau),
        users("WAU", Colour::Teal, |day| day.wau),
        users("DAU", Colour::Blue, |day| day.dau),
    ];
    let stickiness = Line {
        name: "Stickiness",
        format: |value| percent(value / 100.0),
        colour: Colour::Orange,
        values: days.iter().map(|day| day.stickiness * 100.0).collect(),
    };
    let panels = vec![
        Panel { height: 280.0, unit: "", lines: users },
        Panel { height: 92.0, unit: "%", lines: vec![stickiness] },
    ];
    let whole_days = days.iter().take_while(|day| !partial.covers(&day.date)).count();
    Chart::Lines(Lines { dates: days.iter().map(|day| day.date.clone()).collect(), whole_days, panels })
}
