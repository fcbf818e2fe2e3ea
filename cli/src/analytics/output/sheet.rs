//! CSV files that are safe to open in a spreadsheet: no field can be interpreted as a formula.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};
use bitshard_query::printable;
use csv::{QuoteStyle, Writer, WriterBuilder};

pub struct Sheet<'a> {
    writer: Writer<File>,
    path: &'a Path,
}

impl<'a> Sheet<'a> {
    pub fn create(path: &'a Path) -> Result<Self> {
        Ok(Self { writer: csv_writer().from_path(path).with_context(|| failure(path))?, path })
    }

    pub fn write(&mut self, row: &[String]) -> Result<()> {
        self.writer.write_record(row.iter().map(|field| inert(field))).with_context(|| failure(self.path))
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.flush().with_context(|| failure(self.path))
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// All text is quoted, since some locales would otherwise start a new cell at a semicolon.
pub fn csv_writer() -> WriterBuilder {
    let mut builder = WriterBuilder::new();
    builder.quote_style(QuoteStyle::NonNumeric);
    builder
}

/// A negative number is no formula, and stays a number.
pub fn inert(field: &str) -> String {
    let field = printable(field);
    let is_number =
        field.strip_prefix('-').is_some_and(|rest| rest.bytes().all(|it| it.is_ascii_digit() || it == b'.'));
    if field.trim_start().starts_with(['=', '+', '-', '@']) && !is_number { format!("'{field}") } else { field }
}
