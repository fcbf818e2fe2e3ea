//! A member of a set as a row: its offset, and its name if a dictionary was given.

use bitshard_client::v1::{Name, QueryListResponse, name::Form};
use bitshard_query::{printable, quote};
use serde_json::{Value, json};

use crate::row;

/// Yields each offset of the page, with its name if a dictionary was given.
pub fn of(page: &QueryListResponse) -> impl Iterator<Item = (u64, Option<&Name>)> {
    page.offsets.iter().enumerate().map(|(index, &offset)| (offset, page.names.get(index)))
}

pub fn headings(has_names: bool) -> Vec<String> {
    if has_names { row!["offset", "name"] } else { row!["offset"] }
}

pub fn fields(offset: u64, name: Option<&Name>) -> Vec<String> {
    match name.map(|name| &name.form) {
        None => row![offset],
        Some(None) => row![offset, ""],
        Some(Some(Form::Text(text))) => row![offset, printable(text)],
        Some(Some(Form::Binary(bytes))) => row![offset, quote(bytes)],
    }
}

pub fn to_json(offset: u64, name: Option<&Name>) -> Value {
    match name.map(|name| &name.form) {
        None => json!({"offset": offset}),
        Some(None) => json!({"offset": offset, "name": null}),
        Some(Some(Form::Text(text))) => json!({"offset": offset, "name": text}),
        Some(Some(Form::Binary(bytes))) => json!({"offset": offset, "name_bytes": &bytes[..]}),
    }
}
