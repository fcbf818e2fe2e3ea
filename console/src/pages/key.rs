//! One key: what it holds, and where its bits are dense.

use anyhow::Result;
use axum::response::Response;
use bitshard_analytics::{
    chart::{Chart, Colour, Columns, Series, round_step},
    figures::{grouped, grouped_number},
};
use bitshard_client::{
    Client, bytes_of,
    v1::{Kind, Range, Unit},
};
use bitshard_query::quote;
use maud::{Markup, html};

use crate::{
    frame::Section,
    params::{Params, with},
    visit::Visit,
    widgets::{chart, empty, expiry, facts, key_link, key_text, kind_name, size, text},
};

/// The most columns of the chart of density.
const COLUMNS: u64 = 64;

pub async fn page(visit: &Visit<'_>) -> Response {
    let key = visit.params.bytes("key").unwrap_or_default();
    let top = html! {
        p.back { a href=(visit.url("/keys", Params::default())) { "← All keys" } }
        h1.key { (key_text(key)) }
    };
    visit.page(Section::Keys, &key_text(key), top, describe(visit, key).await)
}

async fn describe(visit: &Visit<'_>, key: &[u8]) -> Result<Markup> {
    let client = &visit.client;
    let kind = client.kind(key).await?;
    let link = |name: &str, path: &str, params: Params| html! { a.button href=(visit.url(path, params)) { (name) } };
    let (mut all, mut density) = (vec![("Type", text(kind_name(kind)))], None);
    let links = match kind {
        Kind::Unspecified => {
            return Ok(empty(
                "There is no such key",
                html! { p { "It may have expired, or be in another database." } },
            ));
        }
        Kind::Bitmap => {
            let (count, length) = (client.bit_count(key).await?, client.str_len(key).await?);
            all.extend([("Set bits", text(grouped(count))), ("Length as a string", text(size(length)))]);
            if count > 0 {
                density = Some(density_of(client, key, length * 8).await?);
            }
            link("List its members", "/query", with("expression", quote(key)))
        }
        Kind::Numbers => {
            let stats = client.number_stats(key).await?;
            let figure = |number: Option<String>| text(number.as_deref().map_or("none".into(), grouped_number));
            all.extend([
                ("Values", text(grouped(stats.count))),
                ("Least", figure(stats.min)),
                ("Greatest", figure(stats.max)),
            ]);
            html! {
                (link("Statistics", "/reports/stats", with("key", key)))
                (link("Top users", "/reports/top", with("key", key)))
            }
        }
        Kind::Dictionary => {
            all.push(("Names", text(grouped(client.count_names(key).await?))));
            link("Look up a user", "/keys/user", with("dictionary", key))
        }
    };
    all.push(("Size", text(size(client.memory_usage(key).await?.unwrap_or_default()))));
    all.push(("Expires", text(expiry(client.ttl(key).await?))));
    if kind != Kind::Dictionary {
        let names = Vec::from_iter(client.key_dictionaries(key).await?.dictionaries.into_iter().filter_map(bytes_of));
        all.push((
            "Dictionary",
            html! { @if names.is_empty() { "none" } @for name in names { (key_link(visit, name)) " " } },
        ));
    }
    Ok(html! {
        section.card #result { (facts(all)) div.actions { (links) } }
        @if let Some((width, columns)) = density { section.card {
            h2 { "Where its bits are" }
            p.hint { "Each column has " (grouped(width)) " offsets." }
            (chart(&columns, "The number of set bits in each range of offsets"))
        } }
    })
}

/// Returns how many offsets each column has, which is a round number, and the chart.
async fn density_of(client: &Client, key: &[u8], offsets: u64) -> Result<(u64, Chart)> {
    let width = round_step(offsets.div_ceil(COLUMNS) as f64) as u64;
    let starts = Vec::from_iter((0..offsets).step_by(width as usize));
    let count = |&start: &u64| {
        let range = Range { start: start as i64, end: Some((start + width - 1) as i64), unit: Unit::Bit.into() };
        client.bit_count(key).with(|request| request.range = Some(range))
    };
    let counts = client.each(Vec::from_iter(starts.iter().map(count))).await?;
    let series = Series {
        name: "Set bits",
        colour: Colour::Blue,
        values: counts.into_iter().map(|count| count as f64).collect(),
    };
    let labels = starts.into_iter().map(grouped).collect();
    Ok((width, Chart::Columns(Columns { labels, label_prefix: "From offset ", series: vec![series] })))
}
