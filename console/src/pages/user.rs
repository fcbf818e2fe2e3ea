//! One user: their days in each daily family, their properties and their numbers.

use anyhow::{Context, Result};
use axum::response::Response;
use bitshard_analytics::{
    figures::{grouped_number, plural},
    id_spaces,
};
use bitshard_client::{Client, Code};
use bitshard_query::quote;
use jiff::{ToSpan, civil::Date};
use maud::{Markup, html};

use super::keys::tabs;
use crate::{
    catalog::{Catalog, Daily},
    frame::Section,
    visit::Visit,
    widgets::{empty, facts, key_link, key_text, select, text},
};

/// The most daily families that are read, the most days of each, and the most other keys.
const FAMILIES: usize = 100;
const DAYS: i32 = 366;
const KEYS: usize = 10_000;

struct User {
    offset: u64,
    /// The dictionary of the keys in which the offset stands for this user, written as in an expression. `None`: any key.
    dictionary: Option<String>,
    /// Whether keys that remember no dictionary count too.
    takes_raw_keys: bool,
}

pub async fn page(visit: &Visit<'_>) -> Response {
    let (params, catalog) = (&visit.params, visit.catalog().await);
    let dictionaries = catalog.as_ref().map_or(Vec::new(), |catalog| catalog.dictionaries.clone());
    let dictionary = match params.bytes("dictionary") {
        Some(_) => params.text("dictionary"),
        None => dictionaries.first().map_or("", String::as_str),
    };
    let options = dictionaries.iter().map(|name| (name.as_str(), name.as_str())).chain([("", "none")]);
    let top = html! {
        (tabs(visit, "/keys/user"))
        h1 { "What did this user do?" }
        form.card.fields method="get" action="/keys/user" {
            (visit.database_field())
            label {
                span { @if dictionaries.is_empty() { "Offset" } @else { "User" } }
                input type="text" name="user" value=(params.text("user"))
                    autocomplete="off" autocapitalize="off" spellcheck="false";
            }
            @if !dictionaries.is_empty() {
                label.short {
                    span { "Which is" } (select("is", params.text("is"), [("name", "a name"), ("offset", "an offset")]))
                }
                label { span { "In the dictionary" } (select("dictionary", dictionary, options)) }
            }
            div.actions { button { "Look up" } }
        }
    };
    let outcome = async { look_up(visit, &*catalog?, dictionary).await };
    visit.page(Section::Keys, "Look up a user", top, outcome.await)
}

async fn look_up(visit: &Visit<'_>, catalog: &Catalog, dictionary: &str) -> Result<Markup> {
    let (client, typed) = (&visit.client, visit.params.text("user"));
    if typed.is_empty() {
        return Ok(empty(
            "Name a user",
            html! { p { "You get their active days, their properties and their numbers." } },
        ));
    }
    let offset = if dictionary.is_empty() || visit.params.text("is") == "offset" {
        typed
            .parse::<u32>()
            .ok()
            .with_context(|| format!("{typed:?} is no offset, which is a number below 2^32"))?
            .into()
    } else {
        let Some(offset) = client.find_names(dictionary, [typed]).await?.pop().flatten() else {
            return Ok(empty(
                "The dictionary has no such name",
                html! { p { "A name must be exact, in letter case too." } },
            ));
        };
        offset
    };
    let mut about = vec![("Offset", text(offset))];
    if !dictionary.is_empty() {
        let name = client.resolve_offsets(dictionary, [offset]).await?.pop().flatten();
        about.insert(0, ("Name", text(name.map_or("none".into(), |name| key_text(&name)))));
    }
    let dictionary = (!dictionary.is_empty()).then(|| quote(dictionary.as_bytes()));
    let user = User { offset, takes_raw_keys: !is_remembered(client, catalog, dictionary.as_ref()).await, dictionary };

    let numbers = user.own(client, catalog.numbers.clone()).await;
    let values = client.each(Vec::from_iter(numbers.iter().map(|key| client.get_numbers(key, [offset])))).await?;
    about.extend(
        numbers.iter().zip(values).filter_map(|(key, mut value)| Some((&**key, text(grouped_number(&value.pop()??))))),
    );
    let undated = Vec::from_iter(catalog.properties().flat_map(|group| &group.keys).chain(&catalog.others).cloned());
    let is_cut_short = catalog.is_partial || undated.len() > KEYS || catalog.daily.len() > FAMILIES;
    let properties = user.is_in(client, undated.into_iter().take(KEYS).collect()).await?;
    let mut calendars = Vec::new();
    for family in catalog.daily.iter().take(FAMILIES) {
        calendars.extend(calendar(client, &user, family).await?);
    }
    Ok(html! {
        section.card #result { (facts(about)) }
        section.card #properties {
            h2 { "Properties" }
            p.chips { @for key in &properties { (key_link(visit, key)) } @if properties.is_empty() { "None." } }
        }
        section.card #days {
            h2 { "Days" }
            @if calendars.is_empty() { p { "No daily key has this user in its last year." } }
            @for calendar in calendars { (calendar) }
        }
        @if user.dictionary.is_some() && user.takes_raw_keys {
            p.hint {
                "No key seems to remember this dictionary, so the keys that remember none were taken to be its own."
            }
        }
        @if is_cut_short { p.hint { "The database has too many families of keys to look into them all." } }
    })
}

/// Keys that were filled below feature level 2 remember no dictionary, though their offsets may be its own.
async fn is_remembered(client: &Client, catalog: &Catalog, dictionary: Option<&String>) -> bool {
    let first_days =
        catalog.daily.iter().take(FAMILIES).map(|family| family.first.strftime(&family.pattern).to_string());
    let others =
        catalog.groups.iter().filter_map(|group| group.keys.first()).chain(&catalog.others).chain(&catalog.numbers);
    let samples = Vec::from_iter(first_days.chain(others.take(FAMILIES).cloned()));
    id_spaces(client, &samples).await.iter().flatten().flatten().any(|name| Some(name) == dictionary)
}

impl User {
    /// Returns the keys that have the user's bit.
    async fn is_in(&self, client: &Client, keys: Vec<String>) -> Result<Vec<String>> {
        let mut batch = client.pipeline();
        let tickets = Vec::from_iter(keys.iter().map(|key| batch.add(client.get_bit(key, self.offset))));
        let (mut replies, mut found) = (batch.run().await?, Vec::new());
        for (key, ticket) in keys.into_iter().zip(tickets) {
            match replies.take(ticket) {
                // It is no bitmap.
                Err(error) if error.code() == Code::FailedPrecondition => {}
                is_set => found.extend(is_set?.then_some(key)),
            }
        }
        Ok(self.own(client, found).await)
    }

    /// Leaves out the keys in which the offset stands for somebody else.
    async fn own(&self, client: &Client, keys: Vec<String>) -> Vec<String> {
        let Some(dictionary) = &self.dictionary else { return keys };
        let spaces = id_spaces(client, &keys).await;
        let is_own = |ids: Vec<String>| ids.contains(dictionary) || (ids.is_empty() && self.takes_raw_keys);
        keys.into_iter().zip(spaces).filter_map(|(key, ids)| is_own(ids.unwrap_or_default()).then_some(key)).collect()
    }
}

/// Returns `None` if the user has no day in the family.
async fn calendar(client: &Client, user: &User, family: &Daily) -> Result<Option<Markup>> {
    let first = family.first.max(family.last - (DAYS - 1).days());
    let key_of = |day: &Date| day.strftime(&family.pattern).to_string();
    let keys = user.is_in(client, family.days.range(first..).map(key_of).collect()).await?;
    let active = Vec::from_iter(family.days.range(first..).filter(|day| keys.contains(&key_of(day))));
    Ok((!active.is_empty()).then(|| {
        html! {
            details.calendar {
                summary {
                    span.key { (key_text(family.pattern.as_bytes())) }
                    span.hint { " " (plural(active.len() as u64, "day")) " between " (first) " and " (family.last) }
                    span.days aria-hidden="true" {
                        @for day in first.series(1.day()).take_while(|day| *day <= family.last) {
                            i.on[active.contains(&&day)] title=(day) {}
                        }
                    }
                }
                p.chips { @for day in active { time { (day) } } }
            }
        }
    }))
}
