//! `bitshard lifecycle`.

use anyhow::Result;
use bitshard_client::{
    Client,
    v1::{LifecyclePeriod, LifecycleRequest, LifecycleResponse},
};
use jiff::civil::Date;
use serde_json::json;

use super::{
    Filter, Question,
    days::{Period, PeriodRange, Zone, date},
    groups::Groups,
    partial::Partial,
};
use crate::{
    Findings,
    chart::{Chart, Colour, Columns, Series},
    figures::{grouped, marked},
    row,
    table::{Cell, Table},
};

#[derive(clap::Args)]
pub struct Lifecycle {
    /// The daily keys of activity, such as 'dau:%Y-%m-%d'
    pattern: String,
    #[command(flatten)]
    range: PeriodRange,
    /// How long each period is
    #[arg(long, default_value = "day")]
    period: Period,
    /// The first day that is read to tell who is new [default: 365 days before --from]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = date)]
    since: Option<Date>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    groups: Groups,
    #[command(flatten)]
    zone: Zone,
}

impl Question for Lifecycle {
    async fn ask(self, client: &Client) -> Result<Findings> {
        let (today, (period, ..)) = (self.zone.today(), self.period.names());
        let (from, to) = self.range.ends(self.period, today);
        let request = LifecycleRequest {
            pattern: self.pattern.clone(),
            from_date: from.to_string(),
            to_date: to.to_string(),
            filter: self.filter.text(),
            period: period.into(),
            since: self.since.map_or(String::new(), |since| since.to_string()),
            today: today.to_string(),
            by: self.groups.breakdown(),
            ..Default::default()
        };
        let response = client.call(request).await?;
        Ok(self.groups.findings(response, |response| self.show(response, from, to)))
    }
}

impl Lifecycle {
    fn show(&self, response: LifecycleResponse, from: Date, to: Date) -> Findings {
        let (_, unit, adjective) = self.period.names();
        let (periods, partial) = (&response.periods, Partial(&response.partial_from));
        let footnote = partial.footnote_of_periods(periods.iter().any(|period| period.is_partial));
        let headings = row!["from_date", "to_date", "new", "returning", "resurrected", "dormant", "is_partial"];
        let rows = periods
            .iter()
            .map(|it| row![it.from_date, it.to_date, it.new, it.returning, it.resurrected, it.dormant, it.is_partial]);
        let json = periods.iter().map(|it| {
            json!({
                "from_date": it.from_date, "to_date": it.to_date, "new": it.new, "returning": it.returning,
                "resurrected": it.resurrected, "dormant": it.dormant, "is_partial": it.is_partial,
            })
        });
        Findings {
            title: format!("{adjective} lifecycle"),
            subtitle: format!("{}, {from} to {to}{}", self.pattern, self.filter.clause()),
            table: table(periods),
            note: Some(format!(
                "New: first seen since {}. Dormant: active only in the {unit} before.{footnote}",
                response.since
            )),
            chart: chart(periods),
            rows: [headings].into_iter().chain(rows).collect(),
            json: json!({
                "period": unit, "periods": Vec::from_iter(json), "since": response.since,
                "partial_from": partial.to_json(),
            }),
            missing: response.missing.unwrap_or_default(),
            mixed: response.mixed_dictionaries,
            warnings: Vec::new(),
        }
    }
}

fn label(period: &LifecyclePeriod) -> String {
    marked(period.from_date.clone(), period.is_partial)
}

fn table(periods: &[LifecyclePeriod]) -> Table {
    let cells = |it: &LifecyclePeriod| {
        let figures = [it.new, it.returning, it.resurrected, it.dormant].map(grouped).map(Cell::Figure);
        [Cell::Text(label(it))].into_iter().chain(figures).collect()
    };
    Table {
        headings: row!["Period", "New", "Returning", "Resurrected", "Dormant"],
        rows: periods.iter().map(cells).collect(),
    }
}

fn chart(periods: &[LifecyclePeriod]) -> Chart {
    let series = |name, colour, value: fn(&LifecyclePeriod) -> f64| Series {
        name,
        colour,
        values: periods.iter().map(value).collect(),
    };
    let series = vec![
        series("Returning", Colour::Blue, |it| it.returning as f64),
        series("Resurrected", Colour::Purple, |it| it.resurrected as f64),
        series("New", Colour::Teal, |it| it.new as f64),
        series("Dormant", Colour::Orange, |it| -(it.dormant as f64)),
    ];
    Chart::Columns(Columns { labels: periods.iter().map(label).collect(), label_prefix: "From ", series })
}
