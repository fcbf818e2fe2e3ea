//! An expression's count and members, and downloading or storing them.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use axum::{body::Body, http::StatusCode, response::Response};
use bitshard_analytics::{
    Mistakes,
    figures::{grouped, plural},
    members,
    sheet::to_csv,
};
use bitshard_client::v1::{Expiry, Kind, QueryListRequest, expiry::When};
use bitshard_query::{printable, quote};
use futures_util::{StreamExt, stream};
use maud::{Markup, html};

use crate::{
    catalog::Catalog,
    frame::{self, CSV, Section},
    params::{Params, with},
    visit::Visit,
    widgets::{command, empty, failure, select, table, warnings},
};

const PAGE_MEMBERS: usize = 25;
/// In days.
const EXPIRIES: [(&str, &str); 4] = [("", "never"), ("1", "in a day"), ("7", "in a week"), ("30", "in 30 days")];

pub async fn page(visit: &Visit<'_>) -> Response {
    show(visit, None).await
}

/// `refusal` is why a download or a store has failed.
async fn show(visit: &Visit<'_>, refusal: Option<anyhow::Error>) -> Response {
    let (catalog, expression) = (visit.catalog().await.unwrap_or_default(), expression(visit));
    let outcome = if expression.is_empty() {
        Ok(examples(visit, &catalog))
    } else {
        answer(visit, &catalog, refusal.as_ref()).await
    };
    let place = outcome.as_ref().err().and_then(|error| place_of(&error.to_string(), &expression));
    let dictionaries = catalog.dictionaries.iter().map(|name| (name.as_str(), name.as_str()));
    let dictionaries = [("", "the keys' own dictionary")].into_iter().chain(dictionaries);
    let top = html! {
        h1 { "Who is in this set?" }
        form.card.fields method="get" action="/query" {
            (visit.database_field())
            label.full {
                span { "Expression" }
                textarea name="expression" rows="3" data-suggest autocapitalize="off" spellcheck="false"
                    autofocus[expression.is_empty() || place.is_some()] aria-invalid=[place.map(|_| "true")]
                    data-caret=[place.map(|at| expression[..at].encode_utf16().count())] { (expression) }
            }
            @if !catalog.dictionaries.is_empty() { label {
                span { "Names from" }
                (select("dictionary", visit.params.text("dictionary"), dictionaries))
            } }
            div.actions { button { "Run" } span.hint { "or Ctrl+Enter" } }
        }
        @if let Some((before, rest)) = place.map(|at| expression.split_at(at)) {
            @let (wrong, after) = rest.split_at(rest.ceil_char_boundary(1));
            pre.place { (before) mark { @if wrong.trim().is_empty() { " " } (wrong) } (after) }
        }
    };
    let mut response = visit.page(Section::Query, "Query", top, outcome);
    if refusal.is_some() {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    response
}

/// A browser sends a line break as two characters.
fn expression(visit: &Visit) -> String {
    visit.params.text("expression").replace("\r\n", "\n")
}

/// Returns the index of the byte that a syntax error points at. The API gives the line and the column only in its message.
fn place_of(error: &str, expression: &str) -> Option<usize> {
    let place = error.split_once("<HERE>")?.0.split(", at ").skip(1).find_map(|rest| {
        let (line, rest) = rest.strip_prefix("line ").map_or(Some(("1", rest)), |rest| rest.split_once(", "))?;
        let column = rest.strip_prefix("column ")?.split_once(':')?.0;
        line.parse::<usize>().ok()?.checked_sub(1).zip(column.parse::<usize>().ok()?.checked_sub(1))
    });
    let (lines_above, letters_before) = place?;
    let start: usize = expression.split_inclusive('\n').take(lines_above).map(str::len).sum();
    Some(start + expression[start..].chars().take(letters_before).map(char::len_utf8).sum::<usize>())
}

async fn answer(visit: &Visit<'_>, catalog: &Catalog, refusal: Option<&anyhow::Error>) -> Result<Markup> {
    let (client, expression, chosen) = (&visit.client, expression(visit), visit.params.text("dictionary"));
    let mistakes = Mistakes::find(client, &expression, Some(chosen).filter(|name| !name.is_empty())).await?;
    let own = catalog.dictionaries.iter().find(|name| Some(&*quote(name.as_bytes())) == mistakes.only_dictionary());
    let dictionary = if chosen.is_empty() { own.cloned() } else { Some(chosen.to_owned()) };
    let start = Some(visit.params.text("start")).filter(|start| !start.is_empty()).map_or(Ok(0), str::parse);
    let (start, limit) = (start.context("the page's start is no offset")?, Some(PAGE_MEMBERS as u64 + 1));
    let count = client.count(&expression).await?;
    let request = QueryListRequest {
        expression: expression.clone(),
        start,
        limit,
        dictionary: dictionary.clone(),
        ..Default::default()
    };
    let pages = client.query_list(request).await?.all().await?;
    let mut listed = Vec::from_iter(pages.iter().flat_map(members::of));
    let next = listed.get(PAGE_MEMBERS).map(|(offset, _)| offset.to_string());
    listed.truncate(PAGE_MEMBERS);

    let names = dictionary.as_deref().unwrap_or_default();
    let same = with("expression", &expression).and("dictionary", names);
    let rows = html! { @for (offset, name) in listed { tr {
        @let user = with("user", offset.to_string()).and("dictionary", names).and("is", "offset");
        td.figure.slim { a href=(visit.url("/keys/user", user)) { (offset) } }
        td { (members::fields(offset, name).get(1).map_or("", String::as_str)) }
    } } };
    let words =
        if expression.starts_with('-') { vec!["--".to_owned(), expression.clone()] } else { vec![expression.clone()] };
    Ok(html! {
        @if let Some(refusal) = refusal { (failure(refusal)) }
        (warnings(mistakes.warnings()))
        section.card #result {
            div.heading {
                h2 { span.big #count { (grouped(count)) } @if count == 1 { " member" } @else { " members" } }
                div.actions {
                    a.button href=(visit.url("/reports/count", with("expression", &expression))) { "Break down" }
                    a.button href=(visit.url("/query/members.csv", same.clone())) download { "CSV" }
                }
            }
            @if count == 0 {
                p { "Nobody is in this set. Take a condition away, or check the keys' names." }
            } @else {
                (table("Members", &["#Offset", if dictionary.is_some() { "Name" } else { "" }], rows))
            }
            nav.pager aria-label="Pages of members" {
                @if start > 0 { a.button href=(visit.url("/query", same.clone())) { "First page" } }
                @if let Some(next) = next {
                    a.button rel="next" href=(visit.url("/query", same.and("start", next))) { "Next page" }
                }
            }
        }
        @if visit.may_write() { (store_form(visit, &expression, count)) }
        section.card { h2 { "On the command line" } (command(&visit.command("query count", &words))) }
    })
}

fn store_form(visit: &Visit, expression: &str, count: u64) -> Markup {
    let params = &visit.params;
    html! {
        form.card.fields method="post" action=(visit.url("/query", params.only(&["expression", "dictionary"]))) {
            h2.full { "Store these " (plural(count, "member")) " in a key" }
            (visit.database_field())
            input type="hidden" name="expression" value=(expression);
            input type="hidden" name="dictionary" value=(params.text("dictionary"));
            label {
                span { "Key" }
                input type="text" name="destination" value=(params.text("destination")) required autocomplete="off";
            }
            label.short { span { "Expires" } (select("days", params.text("days"), EXPIRIES)) }
            label.switch {
                input type="checkbox" name="replace" checked[!params.text("replace").is_empty()];
                span { "Replace a bitmap of that name" }
            }
            div.actions { button { "Store" } }
        }
    }
}

pub async fn store(visit: &Visit<'_>) -> Response {
    let (client, params, destination) = (&visit.client, &visit.params, visit.params.text("destination"));
    let stored = async {
        ensure!(!destination.is_empty(), "name the key to store the members in");
        let days = Some(params.text("days")).filter(|days| !days.is_empty()).map(str::parse::<u16>).transpose();
        let when =
            days.context("the expiry is no number of days")?.map(|days| When::TtlMs(i64::from(days) * 86_400_000));
        let name = quote(destination.as_bytes());
        match client.kind(destination).await? {
            Kind::Unspecified => {}
            Kind::Bitmap => {
                ensure!(!params.text("replace").is_empty(), "{name} exists; choose another key, or allow replacing it")
            }
            Kind::Numbers => bail!("{name} holds numbers; choose another key"),
            Kind::Dictionary => bail!("{name} is a dictionary; choose another key"),
        }
        let expiry = when.map(|when| Expiry { when: Some(when) });
        Ok(client.store(destination, expression(visit)).with(|request| request.expiry = expiry).await.map(drop)?)
    };
    match stored.await {
        Ok(()) => frame::redirect(&visit.url("/keys/key", with("key", destination))),
        Err(error) => show(visit, Some(error)).await,
    }
}

/// Sends the members as they come. If the list breaks off, so does the response, and the browser says that it has failed.
pub async fn download(visit: &Visit<'_>) -> Response {
    let dictionary = Some(visit.params.text("dictionary").to_owned()).filter(|name| !name.is_empty());
    let headings = members::headings(dictionary.is_some());
    let pages = match visit
        .client
        .query_list(QueryListRequest { expression: expression(visit), dictionary, ..Default::default() })
        .await
    {
        Ok(pages) => pages,
        Err(error) => return show(visit, Some(error.into())).await,
    };
    let place = visit.place.clone();
    let rows = pages.map(move |page| {
        let _held = &place;
        to_csv(members::of(&page.map_err(io::Error::other)?).map(|(offset, name)| members::fields(offset, name)))
    });
    frame::download("members.csv", CSV, Body::from_stream(stream::iter([to_csv([headings])]).chain(rows)))
}

fn examples(visit: &Visit, catalog: &Catalog) -> Markup {
    let mut examples = Vec::new();
    if let Some(family) = catalog.activity() {
        let week = family.days.iter().rev().take(7).next_back().unwrap_or(&family.last);
        let days = format!("days({}, {week}, {})", quote(family.pattern.as_bytes()), family.last);
        examples.push(("Active in the last week", format!("any({days})")));
        examples.push(("Active on three of its days", format!("atleast(3, {days})")));
        if let Some(key) = catalog.properties().flat_map(|group| &group.keys).next() {
            examples.push(("Active in it, and not in a key", format!("any({days}) & ~{}", quote(key.as_bytes()))));
        }
    }
    examples.extend(
        catalog.numbers.first().map(|key| ("With a number above 100", format!("{} > 100", quote(key.as_bytes())))),
    );
    let advice = html! {
        p {
            "Combine keys with " code { "&" } " (and), " code { "|" } " (or), " code { "^" } " and "
            code { "~" } " (not), or with "
            code { "any()" } ", " code { "all()" } " and " code { "atleast()" } ". Keys are suggested as you type."
            @if catalog.keys == 0 {
                " There are none yet: " a href=(visit.url("/", Params::default())) { "the start page" }
                " shows how to import a file."
            }
        }
        ul.examples { @for (meaning, expression) in examples {
            li {
                span.hint { (meaning) }
                a.key href=(visit.url("/query", with("expression", &expression))) { (printable(&expression)) }
            }
        } }
    };
    empty("Write an expression", advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_syntax_error_is_found_at_its_place() {
        for (before, after) in
            [("a &", "& b"), ("é |\n b | ", "sum(b)"), ("(a | b", ""), ("\"x, at column 1: \" ", "c")]
        {
            let expression = format!("{before}{after}");
            let error = bitshard_query::compile(Default::default(), expression.as_bytes()).unwrap_err();
            assert_eq!(place_of(&error.to_string(), &expression), Some(before.len()), "{error}");
        }
        assert_eq!(place_of("shard 1 is down", "a"), None);
    }
}
