//! `bitshard export` of a key of numbers. The values come from one dump of the key, and so from one instant.

use std::io::Write;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bitshard_analytics::{members, sheet::Sheet};
use bitshard_client::{
    Client,
    v1::{ResolveOffsetsRequest, name::Form},
};
use bitshard_core::{Decimal, Kind, sliced::Sliced};
use serde_json::json;

use super::quoted;
use crate::client::progress_bar;

/// So many of the longest names fit a response.
const NAMES_AT_ONCE: usize = 3_000;

/// Writes a line for each user who has a value, and returns how many they are.
pub async fn write(
    client: &Client,
    key: &str,
    dictionary: Option<&str>,
    is_json: bool,
    output: &mut impl Write,
) -> Result<u64> {
    let (mut records, mut value) = (client.dump(key).await?, Sliced::default());
    while let Some(record) = records.message().await? {
        value.apply(Kind::Numbers, record.piece)?;
    }
    let scale = value.scale.with_context(|| format!("there is no key {}", quoted(key)))?;
    let holders = value.numbers.holders();
    let (progress, mut offsets) = (progress_bar("exporting", Some(holders.count()), "values"), holders.ones_from(0));
    if !is_json {
        writeln!(output, "id,{}value", if dictionary.is_some() { "name," } else { "" })?;
    }
    while let page @ [_, ..] = &Vec::from_iter(offsets.by_ref().take(NAMES_AT_ONCE))[..] {
        let mut names = Vec::new();
        if let Some(dictionary) = dictionary.map(str::to_owned) {
            let request = ResolveOffsetsRequest { dictionary, offsets: page.to_vec(), ..Default::default() };
            names = client.call(request).await?.names;
        }
        let mut sheet = Sheet::new(Vec::new());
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
            sheet.write(&[members::fields(offset, names.get(index)), vec![number]].concat())?;
        }
        output.write_all(&sheet.finish()?)?;
        progress.inc(page.len() as u64);
    }
    Ok(holders.count())
}
