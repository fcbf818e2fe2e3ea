//! `bitshard export` of a key of numbers. The values come from one dump of the key, and so from one instant.

use std::io::Write;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bitshard_core::{Decimal, Kind, sliced::Sliced};
use bitshard_proto::v1::{DumpRequest, ResolveOffsetsRequest, name::Form};
use bitshard_query::quote;
use serde_json::json;

use super::quoted;
use crate::{
    analytics::{Client, csv_writer, inert},
    client::{progress_bar, refused},
};

/// So many of the longest names fit a response.
const NAMES_AT_ONCE: usize = 3_000;

/// Writes a line for each user who has a value, and returns how many they are.
pub async fn write(
    client: &mut Client,
    key: &str,
    dictionary: Option<&str>,
    is_json: bool,
    output: &mut impl Write,
) -> Result<u64> {
    let (database, mut value) = (client.database, Sliced::default());
    let request = DumpRequest { key: key.to_owned(), database, ..Default::default() };
    let mut dump = client.api.dump(request).await.map_err(refused)?.into_inner();
    while let Some(message) = dump.message().await.map_err(refused)? {
        message.records.into_iter().try_for_each(|record| value.apply(Kind::Numbers, record.piece))?;
    }
    let scale = value.scale.with_context(|| format!("there is no key {}", quoted(key)))?;
    let (holders, mut lines) = (value.numbers.holders(), Vec::new());
    let (progress, mut offsets) = (progress_bar("exporting", Some(holders.count()), "values"), holders.ones_from(0));
    if !is_json {
        writeln!(output, "id,{}value", if dictionary.is_some() { "name," } else { "" })?;
    }
    while let page @ [_, ..] = &Vec::from_iter(offsets.by_ref().take(NAMES_AT_ONCE))[..] {
        let mut names = Vec::new();
        if let Some(dictionary) = dictionary.map(str::to_owned) {
            let request = ResolveOffsetsRequest { dictionary, offsets: page.to_vec(), database, ..Default::default() };
            names = client.api.resolve_offsets(request).await.map_err(refused)?.into_inner().names;
        }
        let mut sheet = csv_writer().from_writer(&mut lines);
        for (index, &offset) in page.iter().enumerate() {
            let number = Decimal::new(value.numbers.get(offset as u32).unwrap_or(0), scale).to_string();
            let name = names.get(index).map(|name| name.form.as_ref());
            if is_json {
                let line = match name {
                    None => json!({"id": offset, "value": number}),
                    Some(None) => json!({"id": offset, "name": null, "value": number}),
                    Some(Some(Form::Text(name))) => json!({"id": offset, "name": name, "value": number}),
                    Some(Some(Form::Binary(name))) => {
                        json!({"id": offset, "name_base64": BASE64_STANDARD.encode(name), "value": number})
                    }
                };
                writeln!(output, "{line}")?;
                continue;
            }
            let name = name.map(|form| match form {
                None => String::new(),
                Some(Form::Text(name)) => inert(name),
                Some(Form::Binary(name)) => quote(name),
            });
            sheet.write_record([Some(offset.to_string()), name, Some(number)].into_iter().flatten())?;
        }
        output.write_all(sheet.into_inner().ok().context("cannot write a line")?)?;
        lines.clear();
        progress.inc(page.len() as u64);
    }
    Ok(holders.count())
}
