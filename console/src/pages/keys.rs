//! Searching the keys, and paging through them in order.

use anyhow::Result;
use axum::response::Response;
use bitshard_analytics::figures::{grouped, plural};
use bitshard_client::v1::Kind;
use maud::{Markup, html};

use crate::{
    frame::Section,
    params::Params,
    visit::Visit,
    widgets::{empty, expiry, key_link, kind_name, select, size, table},
};

const PAGE_KEYS: u32 = 50;
const TABS: [(&str, &str); 2] = [("/keys", "Search keys"), ("/keys/user", "Look up a user")];
const KINDS: [Kind; 3] = [Kind::Bitmap, Kind::Numbers, Kind::Dictionary];

pub async fn page(visit: &Visit<'_>) -> Response {
    let kinds = [("", "any")].into_iter().chain(KINDS.map(|kind| (kind_name(kind), kind_name(kind))));
    let top = html! {
        (tabs(visit, "/keys"))
        h1 { "Which keys are there?" }
        form.card.fields method="get" action="/keys" role="search" {
            (visit.database_field())
            label.wide {
                span { "A part of the name, or a glob" }
                input type="search" name="search" value=(visit.params.text("search")) placeholder="country:*"
                    autocomplete="off" autocapitalize="off" spellcheck="false";
            }
            label.short { span { "Type" } (select("type", visit.params.text("type"), kinds)) }
            div.actions { button { "Search" } }
        }
    };
    visit.page(Section::Keys, "Keys", top, list(visit).await)
}

pub fn tabs(visit: &Visit, current: &str) -> Markup {
    html! {
        nav.tabs aria-label="Keys" { @for (path, title) in TABS {
            a href=(visit.url(path, Params::default())) aria-current=[(path == current).then_some("page")] { (title) }
        } }
    }
}

async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let (client, search, after) = (&visit.client, visit.params.text("search"), visit.params.bytes("after"));
    let glob = if search.contains(['*', '?', '[', '\\']) { search.to_owned() } else { format!("*{search}*") };
    let kind = KINDS.into_iter().find(|&kind| kind_name(kind) == visit.params.text("type")).unwrap_or_default();
    let (keys, matching) = client.list_keys(glob, after, PAGE_KEYS).with(|request| request.kind = kind.into()).await?;
    if keys.is_empty() {
        let start = visit.url("/", Params::default());
        return Ok(match (search, kind, after) {
            ("", Kind::Unspecified, None) => empty(
                "This database is empty",
                html! { p { a href=(start) { "The start page" } " shows how to import a file." } },
            ),
            _ => empty(
                "No key matches",
                html! { p { "Letter case counts. Try a shorter part of the name, or another type." } },
            ),
        });
    }

    let mut batch = client.pipeline();
    let tickets = Vec::from_iter(keys.iter().map(|key| {
        // The count that does not fit the key's kind fails.
        let counts = (batch.add(client.bit_count(key)), batch.add(client.count_names(key)));
        (batch.add(client.kind(key)), counts, batch.add(client.memory_usage(key)), batch.add(client.ttl(key)))
    }));
    let mut replies = batch.run().await?;
    let rows = html! { @for (key, (kind, (bits, names), bytes, ttl)) in keys.iter().zip(tickets) { tr {
        td { (key_link(visit, key)) }
        td { (kind_name(replies.take(kind)?)) }
        td.figure { (replies.take(bits).or_else(|_| replies.take(names)).map_or(String::new(), grouped)) }
        td.figure { (replies.take(bytes)?.map_or(String::new(), size)) }
        td.whole { (expiry(replies.take(ttl)?)) }
    } } };
    let same = visit.params.only(&["search", "type"]);
    Ok(html! {
        section.card #result {
            h2 { (plural(matching, "key")) @if after.is_some() { " from here on" } }
            (table("Keys", &["Key", "Type", "#Count", "#Size", "Expires"], rows))
            nav.pager aria-label="Pages of keys" {
                @if after.is_some() { a.button href=(visit.url("/keys", same.clone())) { "First page" } }
                @if let Some(last) = keys.last().filter(|_| matching > keys.len() as u64) {
                    a.button rel="next" href=(visit.url("/keys", same.and("after", last))) { "Next page" }
                }
            }
        }
    })
}
