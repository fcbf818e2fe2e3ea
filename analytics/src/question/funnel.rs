//! `bitshard funnel`.

use anyhow::Result;
use bitshard_client::{
    Client,
    v1::{FunnelRequest, FunnelResponse, FunnelStep},
};
use jiff::{ToSpan, civil::Date};
use serde_json::json;

use super::{
    Filter, Question,
    days::{Zone, date},
    groups::Groups,
    partial::Partial,
};
use crate::{
    Findings,
    chart::{Bar, Chart},
    figures::{grouped, marked, percent},
    row,
    table::{Cell, Table},
};

#[derive(clap::Args)]
pub struct Funnel {
    /// The daily keys of each step in order, such as 'visit:%F' 'cart:%F' 'buy:%F'
    #[arg(value_name = "PATTERN", required = true, num_args = 2..)]
    steps: Vec<String>,
    /// The first day on which users may enter [default: 29 days before the last]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = date)]
    from: Option<Date>,
    /// The last day on which users may enter [default: today]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = date)]
    to: Option<Date>,
    /// All of a user's steps fall within so many days, which may run past --to [default: within the range]
    #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u32).range(1..))]
    window_days: Option<u32>,
    /// Each step must be on a later day than the last; otherwise steps on one day count as in order
    #[arg(long)]
    distinct_days: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    groups: Groups,
    #[command(flatten)]
    zone: Zone,
}

impl Question for Funnel {
    async fn ask(self, client: &Client) -> Result<Findings> {
        let today = self.zone.today();
        let to = self.to.unwrap_or(today);
        let from = self.from.unwrap_or(to - 29.days());
        let request = FunnelRequest {
            steps: self.steps.clone(),
            from_date: from.to_string(),
            to_date: to.to_string(),
            filter: self.filter.text(),
            window_days: self.window_days.unwrap_or_default(),
            distinct_days: self.distinct_days,
            today: today.to_string(),
            by: self.groups.breakdown(),
            ..Default::default()
        };
        let response = client.call(request).await?;
        Ok(self.groups.findings(response, |response| self.show(response, from, to)))
    }
}

impl Funnel {
    fn show(&self, response: FunnelResponse, from: Date, to: Date) -> Findings {
        let (steps, partial) = (&response.steps, Partial(&response.partial_from));
        // Only the later steps can fall after the range.
        let is_partial = |step: usize| if step == 0 { partial.covers(&to.to_string()) } else { partial.is_any() };
        let labels: Vec<_> =
            steps.iter().zip(0..).map(|(step, index)| marked(step.pattern.clone(), is_partial(index))).collect();
        let window = self.window_days.map_or(String::new(), |days| format!(", in a {days}-day window"));
        let order = if self.distinct_days { ", each step on a later day" } else { "" };
        let headings = row!["pattern", "users", "of_previous", "of_first"];
        let rows = steps.iter().map(|step| row![step.pattern, step.users, step.of_previous, step.of_first]);
        let mut rows: Vec<_> = [headings].into_iter().chain(rows).collect();
        partial.add_column(&mut rows, "partial", (0..steps.len()).map(is_partial));
        let json = steps.iter().map(|FunnelStep { pattern, users, of_previous, of_first }| {
            json!({"pattern": pattern, "users": users, "of_previous": of_previous, "of_first": of_first})
        });
        Findings {
            title: "Funnel".into(),
            subtitle: format!("entered {from} to {to}{window}{order}{}", self.filter.clause()),
            table: table(steps, &labels),
            note: partial.is_any().then(|| partial.footnote().trim_start().to_owned()),
            chart: chart(steps, &labels),
            rows,
            json: json!({"steps": Vec::from_iter(json), "partial_from": partial.to_json()}),
            missing: response.missing.unwrap_or_default(),
            mixed: response.mixed_dictionaries,
            warnings: Vec::new(),
        }
    }
}

fn table(steps: &[FunnelStep], labels: &[String]) -> Table {
    let cells = |(step, label): (&FunnelStep, &String)| {
        let figures = [grouped(step.users), percent(step.of_previous), percent(step.of_first)].map(Cell::Figure);
        [Cell::Text(label.clone())].into_iter().chain(figures).chain([Cell::Bar(step.of_first)]).collect()
    };
    Table {
        headings: row!["Step", "Users", "Of previous", "Of first"],
        rows: steps.iter().zip(labels).map(cells).collect(),
    }
}

fn chart(steps: &[FunnelStep], labels: &[String]) -> Chart {
    let bar = |(index, step): (usize, &FunnelStep)| Bar {
        remark: match index {
            0 => String::new(),
            1 => format!("{} of step 1", percent(step.of_first)),
            _ => format!("{} of step {index}, {} of step 1", percent(step.of_previous), percent(step.of_first)),
        },
        out_of: steps[index.saturating_sub(1)].users as f64,
        ..Bar::of_count(format!("{}. {}", index + 1, labels[index]), step.users)
    };
    Chart::Bars(steps.iter().enumerate().map(bar).collect())
}
