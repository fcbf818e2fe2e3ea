//! Shows findings as a table, JSON, CSV or a chart. Results go to stdout, and warnings to stderr.
//!
//! Keys, names and expressions come from users. Each output format escapes them itself, so that they are never
//! interpreted as markup, formulas or terminal commands.

mod partial;
mod sheet;
mod table;

use std::{
    env, fs,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use bitshard_proto::v1::{DictionaryUse, MissingKeys};
use bitshard_query::printable;
use clap::ColorChoice;
use serde_json::{Value, json};

pub use self::{
    partial::{Partial, marked},
    sheet::{Sheet, csv_writer, inert},
    table::{Cell, Style, Table},
};
use super::chart::Chart;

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

    pub fn write_svg(&self, path: &Path) -> Result<()> {
        let svg = self.chart.draw(
            &self.title,
            &self.subtitle,
            self.note.iter().cloned().chain(self.warnings.iter().map(|warning| format!("Warning: {warning}."))),
        );
        fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
    }
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// Also write the figures to this CSV file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also draw a chart in this SVG file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    color: ColorArgs,
}

impl OutputArgs {
    pub fn show(&self, findings: &Findings, json: bool) -> Result<()> {
        self.write_files(findings)?;
        if json {
            writeln!(io::stdout(), "{}", findings.to_json())?;
        } else {
            findings.print(&mut io::stdout().lock(), self.color.style())?;
            warn_of(&findings.missing);
        }
        warn_of_mixed(&findings.mixed);
        findings.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
        Ok(())
    }

    pub fn write_files(&self, findings: &Findings) -> Result<()> {
        if let Some(path) = &self.csv {
            let mut sheet = Sheet::create(path)?;
            findings.rows.iter().try_for_each(|row| sheet.write(row))?;
            sheet.finish()?;
        }
        self.svg.iter().try_for_each(|path| findings.write_svg(path))
    }
}

#[derive(clap::Args)]
pub struct ColorArgs {
    /// When to use colour; auto is in a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
}

impl ColorArgs {
    pub fn style(&self) -> Style {
        match self.color {
            ColorChoice::Always => Style::Colour,
            _ if !io::stdout().is_terminal() => Style::Plain,
            ColorChoice::Auto if env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) => Style::Colour,
            _ => Style::Monochrome,
        }
    }
}

/// Warns about missing keys. A mistyped key counts as an empty set, which would otherwise look like a real count of 0.
pub fn warn_of(missing: &MissingKeys) {
    let mut named: Vec<_> = missing.keys.iter().take(WARNED_KEYS).map(|key| printable(key)).collect();
    if named.len() < missing.count as usize {
        named.push("...".into());
    }
    match missing.count {
        0 => {}
        1 => eprintln!("warning: 1 key is missing, and counted as empty: {}", named.join(", ")),
        count => eprintln!("warning: {count} keys are missing, and counted as empty: {}", named.join(", ")),
    }
    if missing.keys.iter().any(|key| key.contains("==")) {
        eprintln!("note: = is a letter of keys; to compare a number, write == with a space before it");
    }
}

pub fn warn_of_mixed(mixed: &[DictionaryUse]) {
    if mixed.len() > 1 {
        let uses = Vec::from_iter(mixed.iter().map(|used| format!("{} has ids of {}", used.key, used.dictionary)));
        let uses = printable(&uses.join("; "));
        eprintln!("warning: keys of different dictionaries are combined, so unrelated users share offsets: {uses}");
    }
}

/// Formats a count with commas between thousands.
pub fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Formats a fraction as a percentage. Rounding never gives 0% or 100%: only exactly 0 and exactly 1 do.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        ..=0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        100.0.. => "100%".into(),
        percent => format!("{:.1}%", percent.min(99.9)),
    }
}

/// Returns `part / whole`, or 0 if `whole` is 0.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Builds a row of strings from values of any printable type.
macro_rules! row {
    ($($field:expr),* $(,)?) => { vec![$($field.to_string()),*] };
}
pub(super) use row;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_claims_all_or_none() {
        assert_eq!([0.0, 1e-9, 0.12345, 0.99999, 1.0].map(percent), ["0%", "<0.1%", "12.3%", "99.9%", "100%"]);
    }
}
