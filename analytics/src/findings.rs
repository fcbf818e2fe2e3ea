//! A report's result, and the reasons to doubt it.

use std::io::{self, Write};

use bitshard_client::v1::{DictionaryUse, MissingKeys};
use bitshard_query::printable;
use serde_json::{Value, json};

use crate::{
    chart::Chart,
    sheet,
    table::{Style, Table},
};

/// The most missing keys that a warning lists by name.
const WARNED_KEYS: usize = 3;

/// A report's result, prepared for every output format.
pub struct Findings {
    pub title: String,
    pub subtitle: String,
    pub table: Table,
    /// A line below the table and the chart.
    pub note: Option<String>,
    pub chart: Chart,
    /// The CSV's rows, its header first.
    pub rows: Vec<Vec<String>>,
    /// Must be a JSON object, because `to_json` adds a field to it.
    pub json: Value,
    pub missing: MissingKeys,
    pub mixed: Vec<DictionaryUse>,
    /// Further reasons to doubt the figures.
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn to_json(&self) -> Value {
        let mut json = self.json.clone();
        json["missing"] = json!({"count": self.missing.count, "keys": self.missing.keys});
        json
    }

    pub fn print(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        writeln!(out, "{}: {}\n", style.bold(&printable(&self.title)), printable(&self.subtitle))?;
        self.table.print(out, style)?;
        self.note.iter().try_for_each(|note| writeln!(out, "\n{}", printable(note)))
    }

    pub fn to_svg(&self) -> String {
        let warnings = self.warnings.iter().map(|warning| format!("Warning: {warning}."));
        self.chart.draw(&self.title, &self.subtitle, self.note.iter().cloned().chain(warnings))
    }

    pub fn to_csv(&self) -> io::Result<Vec<u8>> {
        sheet::to_csv(&self.rows)
    }

    pub fn missing_warning(&self) -> Option<String> {
        missing_warning(&self.missing)
    }

    /// Yields every warning but that of missing keys, which JSON has as a field.
    pub fn other_warnings(&self) -> impl Iterator<Item = String> {
        mixed_warning(&self.mixed).into_iter().chain(self.warnings.iter().cloned())
    }
}

/// A mistyped key counts as an empty set, which would otherwise look like a real count of 0.
pub fn missing_warning(missing: &MissingKeys) -> Option<String> {
    let mut named: Vec<_> = missing.keys.iter().take(WARNED_KEYS).map(String::as_str).collect();
    if named.len() < missing.count as usize {
        named.push("...");
    }
    let subject = match missing.count {
        0 => return None,
        1 => "1 key is".to_owned(),
        count => format!("{count} keys are"),
    };
    let is_comparison = missing.keys.iter().any(|key| key.contains("=="));
    let hint = if is_comparison {
        " (= is a letter of keys; to compare a number, write == with a space before it)"
    } else {
        ""
    };
    Some(format!("{subject} missing, and counted as empty: {}{hint}", named.join(", ")))
}

pub fn mixed_warning(mixed: &[DictionaryUse]) -> Option<String> {
    let uses = Vec::from_iter(mixed.iter().map(|used| format!("{} has ids of {}", used.key, used.dictionary)));
    let cause = "keys of different dictionaries are combined, so unrelated users share offsets";
    (uses.len() > 1).then(|| format!("{cause}: {}", uses.join("; ")))
}
