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
        // All text is quoted, since some locales would otherwise start a new cell at a semicolon.
        let writer = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_path(path);
        Ok(Self { writer: writer.with_context(|| failure(path))?, path })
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

fn inert(field: &str) -> String {
    let field = printable(field);
    if field.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{field}") } else { field }
}
