//! The parts that several pages share.

use std::time::Duration;

use bitshard_analytics::{
    chart::{Chart, clip},
    table::{Cell, Table},
};
use bitshard_client::v1::Kind;
use bitshard_query::{printable, quote};
use bytesize::ByteSize;
use maud::{Markup, PreEscaped, html};

use crate::{params::with, visit::Visit};

/// A browser is slow with more cells than this, and nobody reads them.
const TABLE_CELLS: usize = 20_000;
const KEY_LETTERS: usize = 200;

pub fn failure(error: &anyhow::Error) -> Markup {
    html! { p.notice.error role="alert" { b { "Error: " } (printable(&format!("{error:#}"))) } }
}

pub fn warnings(warnings: impl Iterator<Item = String>) -> Markup {
    html! { @for warning in warnings { p.notice.warning { b { "Warning: " } (printable(&warning)) } } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { section.card.empty { h2 { (title) } (advice) } }
}

pub fn command(line: &str) -> Markup {
    // Each word is kept whole, or a line would break after a flag's first dash.
    let words = html! { @for (index, word) in line.split(' ').enumerate() { @if index > 0 { " " } span { (word) } } };
    html! { div.command { pre { code { (words) } } } }
}

pub fn chart(chart: &Chart, description: &str) -> Markup {
    html! {
        div.chart role="img" aria-label=(printable(description)) tabindex="0" { (PreEscaped(chart.draw_inline())) }
    }
}

/// A table that scrolls by itself in a narrow window. A heading that begins with `#` is that of a column of figures.
pub fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll role="region" aria-label=(label) tabindex="0" {
            table {
                thead { tr { @for heading in headings {
                    th.figure[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

pub fn report_table(Table { headings, rows }: &Table) -> Markup {
    let is_text = |column: usize| matches!(rows.first().and_then(|row| row.get(column)), Some(Cell::Text(_)));
    let marked =
        headings.iter().enumerate().map(|(column, text)| format!("{}{text}", if is_text(column) { "" } else { "#" }));
    let (marked, shown) = (Vec::from_iter(marked), rows.len().min(TABLE_CELLS / headings.len().max(1)));
    let body = html! {
        @for row in &rows[..shown] { tr { @for column in 0..headings.len() { @match row.get(column) {
            Some(Cell::Text(text)) => td { (printable(text)) },
            Some(Cell::Figure(text) | Cell::Heat(text, _)) => td.figure { (text) },
            Some(Cell::Bar(_)) | None => td {},
        } } } }
    };
    html! {
        (table("The report's figures", &Vec::from_iter(marked.iter().map(String::as_str)), body))
        @if shown < rows.len() {
            p.hint { "These are the first " (shown) " of " (rows.len()) " rows. The CSV has all." }
        }
    }
}

/// Named figures, side by side.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

pub fn text(text: impl ToString) -> Markup {
    html! { (text.to_string()) }
}

/// Shows a key as it is, or as in an expression if that is the only way to see all of it.
pub fn key_text(key: &[u8]) -> String {
    let text =
        str::from_utf8(key).ok().filter(|text| !text.is_empty() && printable(text) == *text && text.trim() == *text);
    clip(&text.map_or_else(|| quote(key), str::to_owned), KEY_LETTERS)
}

pub fn key_link(visit: &Visit, key: impl AsRef<[u8]>) -> Markup {
    html! { a.key href=(visit.url("/keys/key", with("key", &key))) { (key_text(key.as_ref())) } }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Bitmap => "bitmap",
        Kind::Dictionary => "dictionary",
        Kind::Numbers => "numbers",
        Kind::Unspecified => "gone",
    }
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub fn expiry(left: Option<Duration>) -> String {
    match left.map(|left| left.as_secs()) {
        None => "never".into(),
        Some(seconds @ ..120) => format!("in {seconds} s"),
        Some(seconds @ ..7_200) => format!("in {} minutes", seconds / 60),
        Some(seconds @ ..172_800) => format!("in {} hours", seconds / 3_600),
        Some(seconds) => format!("in {} days", seconds / 86_400),
    }
}

/// Each option is a value and its label. A chosen value that is not among them is added, so that a form loses nothing.
pub fn select<'a>(name: &str, chosen: &str, options: impl IntoIterator<Item = (&'a str, &'a str)>) -> Markup {
    let options = Vec::from_iter(options);
    let is_unknown = !chosen.is_empty() && options.iter().all(|(value, _)| *value != chosen);
    html! {
        select name=(name) {
            @for (value, label) in options { option value=(value) selected[value == chosen] { (printable(label)) } }
            @if is_unknown { option value=(chosen) selected { (printable(chosen)) } }
        }
    }
}
