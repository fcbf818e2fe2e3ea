//! The reports. Each is parsed from the command line that its page shows, so the two cannot differ.

mod form;
mod kinds;

use anyhow::{Result, anyhow};
use axum::response::Response;
use bitshard_analytics::Findings;
use bitshard_query::{parse_date, printable};
use maud::{Markup, html};

use self::kinds::{Field, Input, REPORTS, Report};
use crate::{
    catalog::{Catalog, Daily},
    frame::{CSV, Section, download},
    params::Params,
    visit::Visit,
    widgets::{chart, command, empty, report_table, warnings},
};

/// The fields that mean the same in every report, and so go along to another.
const SHARED: [&str; 7] = ["pattern", "key", "from", "to", "filter", "by", "limit"];

/// A larger chart would take the router tens of megabytes, and nobody could read it.
const CHART_MARKS: usize = 20_000;
const TOO_LARGE: &str = "The chart is too large to draw. Take a shorter range, a longer period or fewer groups.";

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Page,
    Csv,
    Svg,
}

/// Takes what follows `/reports` in a path.
pub fn find(path: &str) -> Option<(&'static Report, Format)> {
    let (name, format) = match path.split_once('.') {
        None if path.is_empty() => return Some((&REPORTS[0], Format::Page)),
        None => (path, Format::Page),
        Some((name, "csv")) => (name, Format::Csv),
        Some((name, "svg")) => (name, Format::Svg),
        Some(_) => return None,
    };
    Some((REPORTS.iter().find(|report| Some(report.name) == name.strip_prefix('/'))?, format))
}

pub async fn respond(visit: &Visit<'_>, report: &Report, format: Format) -> Response {
    // The catalog needs every shard, and the report may not.
    let (catalog, trouble) =
        visit.catalog().await.map_or_else(|error| (Default::default(), Some(error)), |it| (it, None));
    let params = report.complete(&visit.params, &catalog);
    let words = report.words(&params);
    let outcome = match (report.lacking(&params), trouble) {
        (Some(_), Some(trouble)) => Err(trouble),
        (Some(field), None) if format != Format::Page => Err(anyhow!("the URL lacks the field {}", field.name)),
        (Some(field), None) => Ok(advice(visit, field, &catalog)),
        (None, _) => match (ask(visit, report, &words).await, format) {
            (Ok(findings), Format::Page) => Ok(result(visit, report, &params, &findings, &catalog)),
            (Ok(findings), Format::Svg) if findings.chart.marks() > CHART_MARKS => Err(anyhow!(TOO_LARGE)),
            (Ok(findings), Format::Svg) => {
                return download(&format!("{}.svg", report.name), "image/svg+xml", findings.to_svg());
            }
            (Ok(findings), Format::Csv) => match findings.to_csv() {
                Ok(csv) => return download(&format!("{}.csv", report.name), CSV, csv),
                Err(error) => Err(error.into()),
            },
            (Err(error), _) => Err(error),
        },
    };
    let top = html! {
        nav.tabs aria-label="Reports" { @for other in &REPORTS {
            a href=(visit.url(&format!("/reports/{}", other.name), visit.params.only(&SHARED)))
                aria-current=[(other.name == report.name).then_some("page")] { (other.title) }
        } }
        h1 { (report.purpose) }
        (report.form(visit, &params, &catalog))
    };
    visit.page(Section::Reports, report.title, top, outcome)
}

async fn ask(visit: &Visit<'_>, report: &Report, words: &[String]) -> Result<Findings> {
    let asked = (report.ask)(words, &visit.client).map_err(|error| report.explain(&error))?;
    asked.await
}

fn advice(visit: &Visit, field: &Field, catalog: &Catalog) -> Markup {
    let start =
        html! { a href=(visit.url("/", Params::default())) { "The start page" } " shows how to import a file." };
    match field.input {
        Input::Pattern if catalog.daily.is_empty() => empty(
            "There are no daily keys yet",
            html! { p { "This report reads a key for each day, such as " code { "active:2026-03-01" } ". " (start) } },
        ),
        Input::Numbers => empty(
            "There is no key of numbers yet",
            html! { p { "An import makes one with " code { "--sum" } " or " code { "--number" } ". " (start) } },
        ),
        _ if catalog.keys == 0 => empty("This database is empty", html! { p { (start) } }),
        _ => {
            let what = if field.is_list {
                format!("two {}s or more", field.label.to_lowercase())
            } else {
                format!("“{}”", field.label)
            };
            empty(&format!("Fill in {what}"), html! { p { "Keys are suggested as you type. Then press Run." } })
        }
    }
}

fn result(visit: &Visit, report: &Report, params: &Params, findings: &Findings, catalog: &Catalog) -> Markup {
    // The blanks are kept, or a download would get the defaults that the visitor has cleared.
    let params = params.clone().and("percentiles", "").and("dictionary", "");
    let file = |extension: &str| visit.url(&format!("/reports/{}.{extension}", report.name), params.clone());
    let family = report.family(&params, catalog);
    let is_early = family.is_some_and(|family| lacks_only_early_days(report, &params, findings, family));
    html! {
        (warnings(findings.missing_warning().filter(|_| !is_early).into_iter().chain(findings.other_warnings())))
        section.card #result {
            div.heading {
                div { h2 { (findings.title) } p.hint { (printable(&findings.subtitle)) } }
                div.actions {
                    a.button href=(file("csv")) download { "CSV" } a.button href=(file("svg")) download { "SVG" }
                }
            }
            @if findings.table.rows.is_empty() {
                p { "Nothing matches. Check the breakdown and the filter." }
            } @else if findings.chart.marks() > CHART_MARKS {
                p { (TOO_LARGE) }
            } @else {
                (chart(&findings.chart, &format!("{}. The table below has its figures.", findings.title)))
            }
            @if let Some(note) = &findings.note { p.hint { (printable(note)) } }
            @if let Some(Daily { first, last, .. }) = family { p.hint {
                "The keys run from " (first) " to " (last) "."
                @if is_early { " WAU and MAU count nobody from before that." }
            } }
        }
        @if !findings.table.rows.is_empty() {
            section.card #figures { h2 { "Figures" } (report_table(&findings.table)) }
        }
        section.card {
            h2 { "On the command line" } (command(&visit.command(report.subcommand, &report.words(&params))))
        }
    }
}

/// Actives read the 29 days before their range. Returns whether the only missing keys are those of such days from before the
/// data begins. Nothing is mistyped then, so a remark takes the place of the warning.
fn lacks_only_early_days(report: &Report, params: &Params, findings: &Findings, family: &Daily) -> bool {
    let early = parse_date(params.text("from")).map_or(0, |from| 29 - (from - family.first).get_days());
    report.name == "actives" && (1..=29).contains(&early) && findings.missing.count == early as u32
}
