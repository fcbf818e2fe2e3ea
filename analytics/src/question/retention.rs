//! `bitshard retention`.

use anyhow::Result;
use bitshard_client::{
    Client,
    v1::{Cohort, RetentionRequest, RetentionResponse},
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
    chart::{Chart, HeatMap, HeatRow, Tile},
    figures::{grouped, share},
    row,
};

#[derive(clap::Args)]
pub struct Retention {
    /// The daily keys of activity, such as 'dau:%Y-%m-%d'
    pattern: String,
    #[command(flatten)]
    range: PeriodRange,
    /// How long a cohort gathers, and how long each later period is
    #[arg(long, default_value = "day")]
    period: Period,
    /// The daily keys of who joins a cohort, such as 'signup:%Y-%m-%d' [default: those of activity]
    #[arg(long, value_name = "PATTERN")]
    cohort_pattern: Option<String>,
    /// Count a user only in their first cohort
    #[arg(long)]
    first_seen: bool,
    /// Likewise, and leave out the users who were seen between this earlier day and --from
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = date)]
    first_seen_since: Option<Date>,
    /// Show only the first so many cohorts
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_cohorts: Option<u32>,
    /// Follow each cohort for at most so many periods, its own included
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_periods: Option<u32>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    groups: Groups,
    #[command(flatten)]
    zone: Zone,
}

impl Question for Retention {
    async fn ask(self, client: &Client) -> Result<Findings> {
        let today = self.zone.today();
        let (period, ..) = self.period.names();
        let (from, to) = self.range.ends(self.period, today);
        let request = RetentionRequest {
            pattern: self.pattern.clone(),
            from_date: from.to_string(),
            to_date: to.to_string(),
            filter: self.filter.text(),
            period: period.into(),
            cohort_pattern: self.cohort_pattern.clone().unwrap_or_default(),
            first_seen: self.first_seen,
            first_seen_since: self.first_seen_since.map_or(String::new(), |since| since.to_string()),
            max_cohorts: self.max_cohorts.unwrap_or_default(),
            max_periods: self.max_periods.unwrap_or_default(),
            today: today.to_string(),
            by: self.groups.breakdown(),
            ..Default::default()
        };
        let response = client.call(request).await?;
        Ok(self.groups.findings(response, |response| self.show(response, from, to)))
    }
}

impl Retention {
    fn show(&self, response: RetentionResponse, from: Date, to: Date) -> Findings {
        let (_, unit, adjective) = self.period.names();
        let cohorts = &response.cohorts;
        let columns = cohorts.iter().map(|cohort| cohort.retained.len()).max().unwrap_or_default();
        let map = heat_map(cohorts, columns, unit);
        let partial = Partial(&response.partial_from);
        let footnote = partial.footnote_of_periods(cohorts.iter().any(|cohort| cohort.last_is_partial));
        let mut rows = rows(cohorts, columns, unit);
        partial.add_column(&mut rows, "partial_periods", cohorts.iter().map(partial_periods));
        let json = cohorts.iter().map(|cohort @ Cohort { from_date, to_date, size, retained, last_is_partial, .. }| {
            json!({
                "from_date": from_date, "to_date": to_date, "size": size,
                "retained": retained, "last_is_partial": last_is_partial, "partial_periods": partial_periods(cohort),
            })
        });
        Findings {
            title: format!("{adjective} retention"),
            subtitle: format!("{}, {from} to {to}{}", self.describe_cohorts(), self.filter.clause()),
            table: map.table(),
            note: Some(format!("The share of each cohort that was active so many {unit}s later.{footnote}")),
            chart: Chart::Heat(map),
            rows,
            json: json!({"period": unit, "cohorts": Vec::from_iter(json), "partial_from": partial.to_json()}),
            missing: response.missing.unwrap_or_default(),
            mixed: response.mixed_dictionaries,
            warnings: Vec::new(),
        }
    }

    fn describe_cohorts(&self) -> String {
        let first_seen = if self.first_seen || self.first_seen_since.is_some() { "first seen in " } else { "" };
        match &self.cohort_pattern {
            Some(cohorts) => format!("{first_seen}{cohorts}, then {}", self.pattern),
            None => format!("{first_seen}{}", self.pattern),
        }
    }
}

/// A router of release 0.1 sends only `last_is_partial`.
fn partial_periods(cohort: &Cohort) -> usize {
    cohort.partial_periods.max(cohort.last_is_partial.into()) as usize
}

fn heat_map(cohorts: &[Cohort], columns: usize, unit: &str) -> HeatMap {
    let row = |cohort: &Cohort| {
        let tile = |(index, &retained)| Tile {
            share: (cohort.size > 0).then(|| share(retained, cohort.size)),
            partial: index + partial_periods(cohort) >= cohort.retained.len(),
            detail: format!("{} of {} were active in {unit} {index}", grouped(retained), grouped(cohort.size)),
        };
        let tiles = cohort.retained.iter().enumerate().map(tile).collect();
        HeatRow { label: cohort.from_date.clone(), size: cohort.size, tiles }
    };
    let headings = row!["Cohort", "Users"].into_iter().chain((0..columns).map(|period| period.to_string()));
    HeatMap { headings: headings.collect(), rows: cohorts.iter().map(row).collect() }
}

/// Builds the CSV rows. A period after the date range gets an empty field, so that a spreadsheet does not count it as
/// 0.
fn rows(cohorts: &[Cohort], columns: usize, unit: &str) -> Vec<Vec<String>> {
    let mut headings = row!["from_date", "to_date", "size", "last_is_partial"];
    headings.extend((0..columns).map(|period| format!("{unit}_{period}")));
    let row = |cohort: &Cohort| {
        let mut row = row![cohort.from_date, cohort.to_date, cohort.size, cohort.last_is_partial];
        row.extend((0..columns).map(|period| cohort.retained.get(period).map_or(String::new(), u64::to_string)));
        row
    };
    [headings].into_iter().chain(cohorts.iter().map(row)).collect()
}
