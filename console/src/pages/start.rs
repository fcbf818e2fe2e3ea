//! The first page: the families of keys, each with links to its reports.

use anyhow::Result;
use axum::response::Response;
use bitshard_analytics::{
    demo::Demo,
    figures::{grouped, plural},
};
use bitshard_query::quote;
use maud::{Markup, html};

use crate::{
    catalog::{Catalog, Daily, Group},
    frame::{Section, redirect},
    params::{Params, with},
    visit::Visit,
    widgets::{command, key_link, key_text, table},
};

/// The most families of each kind on the page, and the most keys of one.
const LISTED: usize = 200;
const EXAMPLES: usize = 6;
/// A group with more keys than this is hardly an experiment's.
const VARIANTS: usize = 8;
const IMPORT: &str = "events.csv --id-column user --time-column at --dictionary users --key-pattern active:%F \
                      --key-pattern ev:%{event}:%F --property country:%{country} --sum spend=amount";

pub async fn page(visit: &Visit<'_>) -> Response {
    let content = visit.catalog().await.map(|catalog| match catalog.keys {
        0 => welcome(visit),
        _ => families(visit, &catalog),
    });
    visit.page(Section::Start, "Start", html! {}, content)
}

pub async fn write_demo(visit: &Visit<'_>) -> Response {
    let (client, turn) = (visit.client.clone(), visit.console.demo.clone().lock_owned().await);
    // In a task of its own, so that a visitor who leaves does not leave half a demo.
    let written = tokio::spawn(async move {
        let _turn = turn;
        Demo::default().write(&client, || {}).await.map(drop)
    });
    match written.await.map_err(anyhow::Error::from).and_then(|written: Result<()>| written) {
        Ok(()) => redirect(&visit.url("/", Params::default())),
        Err(error) => visit.page(Section::Start, "Start", html! { h1 { "The demo was not written" } }, Err(error)),
    }
}

fn welcome(visit: &Visit) -> Markup {
    html! {
        h1 { "This database is empty" }
        p.lead { "Put some users in it, and their reports appear here." }
        div.columns {
            section.card {
                h2 { "Try the demo" }
                p {
                    "It makes up 90 days of a shop with a million users, with countries, spending and an experiment. "
                    "Its keys begin with " code { "demo:" } "."
                }
                @if visit.may_write() {
                    form method="post" action="/demo" { (visit.database_field()) button { "Load the demo" } }
                } @else {
                    p.hint { "Your token is read-only. Someone who may write can run this:" }
                    (command(&visit.command("demo", &[])))
                }
            }
            section.card { h2 { "Import your own file" } (importing(visit)) }
        }
    }
}

fn importing(visit: &Visit) -> Markup {
    let words = Vec::from_iter(IMPORT.split(' ').map(String::from));
    html! {
        p {
            "Take a CSV, JSON or Parquet file with a row for each event. "
            "Put your own columns' names in this command, run it, and load this page again."
        }
        (command(&visit.command("import", &words)))
    }
}

fn families(visit: &Visit, catalog: &Catalog) -> Markup {
    let Catalog { daily, groups, numbers, dictionaries, others, .. } = catalog;
    let report =
        |name: &str, path: &str, params| html! { a href=(visit.url(&format!("/reports/{path}"), params)) { (name) } };
    let daily_row = |Daily { pattern, first, last, days }: &Daily| {
        let of_family = |name, path| report(name, path, with("pattern", pattern));
        html! { tr {
            td {
                a.key href=(visit.url("/reports/actives", with("pattern", pattern))) { (key_text(pattern.as_bytes())) }
            }
            td.whole { (first) " to " (last) }
            td.figure { (grouped(days.len() as u64)) }
            td.links {
                (of_family("Actives", "actives")) (of_family("Retention", "retention"))
                (of_family("Lifecycle", "lifecycle")) (of_family("Frequency", "frequency"))
                (report("Funnel", "funnel", with("steps", pattern)))
            }
        } }
    };
    let group_row = |Group { glob, count, keys }: &Group| {
        let everybody = format!("any(keys({}))", quote(glob.as_bytes()));
        let variants = keys.iter().fold(Params::default(), |params, key| params.and("variants", quote(key.as_bytes())));
        let examples =
            keys.iter().take(EXAMPLES).map(|key| key_text(key.rsplit(':').next().unwrap_or_default().as_bytes()));
        html! { tr {
            td { a.key href=(visit.url("/keys", with("search", glob))) { (key_text(glob.as_bytes())) } }
            td { (Vec::from_iter(examples).join(", ")) @if *count > EXAMPLES as u64 { ", …" } }
            td.figure { (grouped(*count)) }
            td.links { @if keys.len() as u64 == *count {
                (report("Users of each", "count", with("expression", everybody).and("by", glob)))
                @if !daily.is_empty() { (report("Actives of each", "actives", with("by", glob))) }
                @if keys.len() <= VARIANTS { (report("Experiment", "experiment", variants)) }
            } }
        } }
    };
    let number_row = |key: &String| {
        html! { tr {
            td { (key_link(visit, key)) }
            td.links {
                (report("Statistics", "stats", with("key", key))) (report("Top users", "top", with("key", key)))
            }
        } }
    };
    let dictionary_row = |key: &String| {
        html! { tr {
            td { (key_link(visit, key)) }
            td.links { a href=(visit.url("/keys/user", with("dictionary", key))) { "Look up a user" } }
        } }
    };
    html! {
        h1 { "Your data" }
        p.lead {
            "This database has " (plural(catalog.keys, "key")) "."
            @if catalog.is_partial { " They are too many to sort them all into families, so some are missing here." }
        }
        (section("Daily keys", &["Pattern", "Range", "#Days", "Reports"], daily, daily_row))
        (section("Properties", &["Keys", "Values", "#Count", "Reports"], groups, group_row))
        div.columns {
            (section("Numbers", &["Key", "Reports"], numbers, number_row))
            (section("Dictionaries", &["Key", "Users"], dictionaries, dictionary_row))
            @if !others.is_empty() { section.card {
                h2 { "Other keys" }
                p.chips {
                    @for key in others.iter().take(5 * EXAMPLES) { (key_link(visit, key)) }
                    a href=(visit.url("/keys", Params::default())) { "See all keys" }
                }
            } }
        }
        details.card open[daily.is_empty()] { summary { "Import a file" } (importing(visit)) }
    }
}

fn section<T>(title: &str, headings: &[&str], families: &[T], row: impl Fn(&T) -> Markup) -> Markup {
    html! { @if !families.is_empty() { section.card {
        h2 { (title) }
        (table(title, headings, html! { @for family in families.iter().take(LISTED) { (row(family)) } }))
        @if families.len() > LISTED {
            p.hint { "These are the first " (LISTED) " of " (families.len()) ". The Keys page finds the rest." }
        }
    } } }
}
