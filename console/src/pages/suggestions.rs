//! What may complete a word of an expression, as a JSON array for the script.

use axum::{
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use bitshard_query::{literal_glob, quote};

use crate::visit::Visit;

const SUGGESTIONS: usize = 12;

/// `function` is the one whose first argument the word is, if any.
pub async fn respond(visit: &Visit<'_>) -> Response {
    let (word, catalog) = (visit.params.text("word"), visit.catalog().await.unwrap_or_default());
    let families = catalog.daily.iter().filter(|family| family.pattern.contains(word));
    let ranges =
        families.map(|family| format!("{}, {}, {}", quote(family.pattern.as_bytes()), family.first, family.last));
    let mut found = match &*visit.params.text("function").to_lowercase() {
        "days" => Vec::from_iter(ranges),
        "keys" => {
            catalog.properties().filter(|it| it.glob.contains(word)).map(|it| quote(it.glob.as_bytes())).collect()
        }
        _ => {
            // These come first, since the keys of daily families would crowd them out.
            let undated =
                catalog.others.iter().chain(&catalog.numbers).chain(catalog.properties().flat_map(|it| &it.keys));
            let undated =
                undated.filter(|key| key.contains(word)).take(SUGGESTIONS / 2).map(|key| quote(key.as_bytes()));
            let mut found =
                Vec::from_iter(undated.chain(ranges.take(SUGGESTIONS / 3).map(|it| format!("any(days({it}))"))));
            let listed = visit.client.list_keys(format!("*{}*", literal_glob(word)), None, SUGGESTIONS as u32).await;
            for key in listed.unwrap_or_default().0.iter().map(|key| quote(key)) {
                found.extend((!found.contains(&key)).then_some(key));
            }
            found
        }
    };
    found.truncate(SUGGESTIONS);
    ([(CONTENT_TYPE, "application/json")], serde_json::json!(found).to_string()).into_response()
}
