//! Reads JSON Lines: one object per line.

use std::{borrow::Cow, io::BufRead};

use anyhow::Result;
use serde_json::{Map, Value};

use super::{
    lines::Lines,
    loader::{Loader, Row},
    options::Options,
    table,
};
use crate::transfer::quoted;

pub fn read(mut lines: Lines<impl BufRead>, id_field: &str, options: &Options, loader: &mut Loader) -> Result<()> {
    let mut text = Vec::new();
    while lines.read(&mut text)? {
        if text.trim_ascii().is_empty() {
            continue;
        }
        let row = Row { line: lines.number(), text: &text };
        let event = match serde_json::from_slice::<Map<String, Value>>(&text) {
            Ok(event) => event,
            Err(error) => {
                let cause = error.to_string().replace("at line 1 column", "at column");
                loader.reject(row, &format!("not one JSON object on one line: {cause}"))?;
                continue;
            }
        };
        let time = options.time_column.as_ref().map(|name| scalar(&event, name)).transpose();
        match (scalar(&event, id_field), time) {
            (Ok(id), Ok(time)) => loader.add(row, id.as_bytes(), time.as_deref().map(str::as_bytes))?,
            (Err(cause), _) | (_, Err(cause)) => loader.reject(row, &cause)?,
        }
    }
    Ok(())
}

/// Returns a string or number field as text, as it would appear in a CSV cell.
fn scalar<'a>(event: &'a Map<String, Value>, name: &str) -> Result<Cow<'a, str>, String> {
    match field(event, name) {
        Some(Value::String(text)) => Ok(text.into()),
        Some(Value::Number(number)) => Ok(number.to_string().into()),
        Some(other) => {
            Err(format!("the field {} is {}, not text or a number", quoted(name), quoted(other.to_string())))
        }
        None => Err(format!("there is no field {}", quoted(name))),
    }
}

/// Finds a field by the same rules as a table's column. A name such as `user.id` also matches `id` inside `user`.
fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let alike = |name| object.values().nth(table::find(object.keys().map(String::as_bytes), name).ok()??);
    let nested = || {
        let (outer, inner) = name.split_once('.')?;
        field(object.get(outer).or_else(|| alike(outer))?.as_object()?, inner)
    };
    object.get(name).or_else(nested).or_else(|| alike(name))
}
