//! CSV that is safe to open in a spreadsheet: no field can be interpreted as a formula.

use std::io::{self, Write};

use bitshard_query::printable;
use csv::{QuoteStyle, Writer, WriterBuilder};

pub struct Sheet<W: Write>(Writer<W>);

impl<W: Write> Sheet<W> {
    /// All text is quoted, since some locales would otherwise start a new cell at a semicolon.
    pub fn new(output: W) -> Self {
        Self(WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(output))
    }

    pub fn write(&mut self, row: &[String]) -> io::Result<()> {
        Ok(self.0.write_record(row.iter().map(|field| inert(field)))?)
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.into_inner().map_err(|error| error.into_error())
    }
}

pub fn to_csv(rows: impl IntoIterator<Item: AsRef<[String]>>) -> io::Result<Vec<u8>> {
    let mut sheet = Sheet::new(Vec::new());
    rows.into_iter().try_for_each(|row| sheet.write(row.as_ref()))?;
    sheet.finish()
}

/// A negative number is no formula, and stays a number.
fn inert(field: &str) -> String {
    let field = printable(field);
    let is_number =
        field.strip_prefix('-').is_some_and(|rest| rest.bytes().all(|it| it.is_ascii_digit() || it == b'.'));
    if field.trim_start().starts_with(['=', '+', '-', '@']) && !is_number { format!("'{field}") } else { field }
}
