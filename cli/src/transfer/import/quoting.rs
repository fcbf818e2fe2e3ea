//! Decides what the quotes in a table's row mean.
//!
//! Tools double a quote inside quotes, put a backslash before it, or quote nothing at all, and a file does not say
//! which. So a row is read in each of these ways, and the first that gives the header's columns is taken. One case has
//! two such readings: between two stray quotes, whole rows look like one cell of many lines. There the custom of the
//! delimiter decides, and the user is warned.

use std::io::BufRead;

use anyhow::{Result, bail};

use super::{
    cells::{Cells, Dialect, End},
    id,
    lines::{Lines, ROW_BYTES},
    loader::Loader,
    options::{Options, Quoting},
    table::{self, Layout},
};

/// The most lines in one row.
const ROW_LINES: usize = 1 << 20;

/// What the table has shown so far about the tool that wrote it.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Unknown,
    Quotes,
    DoesNotQuote,
}

pub struct Splitter<'a> {
    layout: &'a Layout,
    /// The dialects to try, with the one that fitted last in front.
    dialects: Vec<Dialect>,
    writer: Writer,
    /// Whether a cell that looks like several rows is worth a warning. It is not after the first, or with `--quoting`.
    may_warn: bool,
}

/// Returns the dialect that the flags ask for, or else standard CSV.
pub fn likeliest(delimiter: u8, options: &Options) -> Dialect {
    // Some tools call a doubled quote an escape.
    let escape = options.escape.filter(|&escape| escape != b'"');
    Dialect { delimiter, quotes: options.quoting != Some(Quoting::None), escape, escapes_bare_cells: true }
}

impl<'a> Splitter<'a> {
    pub fn new(layout: &'a Layout, header: Option<&Vec<u8>>, options: &Options) -> Self {
        let first = likeliest(layout.delimiter, options);
        let mut dialects = vec![first];
        if first.quotes && options.escape != Some(b'"') {
            dialects.push(Dialect { escape: first.escape.or(Some(b'\\')), escapes_bare_cells: false, ..first });
        }
        let is_settled = options.quoting.is_some() || header.is_some_and(|header| header.starts_with(b"\""));
        Self {
            layout,
            dialects,
            writer: if is_settled { Writer::Quotes } else { Writer::Unknown },
            may_warn: options.quoting.is_none(),
        }
    }

    /// Splits the row whose first line is in `text`. If the row has more lines, appends them to `text`. Never returns
    /// `Open`. If no reading fits the header, leaves the likeliest one in `cells`.
    pub fn split(
        &mut self,
        lines: &mut Lines<impl BufRead>,
        text: &mut Vec<u8>,
        cells: &mut Cells,
        loader: &mut Loader,
    ) -> Result<End> {
        for index in 0..self.dialects.len() {
            let dialect = self.dialects[index];
            let end = cells.split(text, dialect);
            if end == End::Open && self.writer == Writer::DoesNotQuote && self.is_unquoted_row(text, loader) {
                break;
            }
            let (end, more_lines) = finish(end, lines, cells, dialect)?;
            if end != End::Complete || !self.layout.fits(cells) {
                continue;
            }
            if more_lines > 0 && self.hides_rows(text, lines, more_lines, loader)? {
                let are_rows = self.is_dump() && self.writer != Writer::Quotes;
                self.warn(lines.number(), more_lines, are_rows, loader)?;
                if are_rows {
                    break;
                }
            } else if cells.needed_quotes() {
                self.writer = Writer::Quotes;
            }
            self.dialects.swap(0, index);
            return append(lines, more_lines, text).map(|()| end);
        }
        if text.contains(&b'"') && self.is_unquoted_row(text, loader) {
            self.writer = Writer::DoesNotQuote;
            return Ok(cells.split(text, self.unquoted()));
        }

        match finish(cells.split(text, self.dialects[0]), lines, cells, self.dialects[0])? {
            (End::Complete, more_lines) => append(lines, more_lines, text).map(|()| End::Complete),
            (End::Malformed, 0) => Ok(End::Malformed),
            // The start of the next row is unknown, so this error cannot be skipped as one bad row.
            _ => bail!(
                "line {}: a quote is opened and not closed; if quotes are ordinary text here, use --quoting none",
                lines.number()
            ),
        }
    }

    /// Whether the delimiter is one that databases write between unquoted cells. Prose rarely holds one of those.
    fn is_dump(&self) -> bool {
        !b",; ".contains(&self.layout.delimiter)
    }

    fn unquoted(&self) -> Dialect {
        Dialect { delimiter: self.layout.delimiter, quotes: false, escape: None, escapes_bare_cells: false }
    }

    /// Returns a line's cells with quotes as ordinary text, if those cells fit the table.
    fn unquoted_cells(&self, line: &[u8]) -> Option<Cells> {
        let cells = table::split(line, self.unquoted());
        let (id, time) = self.layout.event(&cells);
        let is_quoted = id.contains(&b'"') || time.is_some_and(|time| time.contains(&b'"'));
        (self.layout.fits(&cells) && !is_quoted).then_some(cells)
    }

    fn is_unquoted_row(&self, line: &[u8], loader: &mut Loader) -> bool {
        let fitting = self.unquoted_cells(line).filter(|_| self.writer != Writer::Quotes);
        fitting.is_some_and(|cells| self.is_dump() || self.is_event(&cells, loader))
    }

    /// Whether cells are an event, and not just a line of prose that has the right number of commas.
    fn is_event(&self, cells: &Cells, loader: &mut Loader) -> bool {
        let (id, time) = self.layout.event(cells);
        loader.is_event(id, time) && (self.is_dump() || time.is_some() || id::has_id_form(id))
    }

    /// Whether a row's first line is a whole row by itself, and the lines that continue it have an event, or all fit.
    fn hides_rows(
        &self,
        first: &[u8],
        lines: &mut Lines<impl BufRead>,
        more_lines: usize,
        loader: &mut Loader,
    ) -> Result<bool> {
        if self.unquoted_cells(first).is_none() {
            return Ok(false);
        }
        let mut all_fit = true;
        for index in 0..more_lines {
            // The quote that seems to close the cell may touch an id or a time.
            let line: Vec<u8> =
                lines.peek(index)?.into_iter().flatten().copied().filter(|&byte| byte != b'"').collect();
            match self.unquoted_cells(&line) {
                Some(cells) if self.is_event(&cells, loader) => return Ok(true),
                cells => all_fit &= cells.is_some(),
            }
        }
        Ok(all_fit && !self.is_dump())
    }

    fn warn(&mut self, line: u64, more_lines: usize, are_rows: bool, loader: &Loader) -> Result<()> {
        if !std::mem::take(&mut self.may_warn) {
            return Ok(());
        }
        let reading = match are_rows {
            true => "they were read as rows; if they are one cell, use --quoting csv",
            false => "they were read as one cell; if they are rows, use --quoting none",
        };
        let last = line + more_lines as u64;
        loader.warn(line, &format!("quotes enclose the lines up to {last}, which look like rows, and {reading}"))
    }
}

/// Continues an open row with the lines that follow, without taking them. Returns how it ends, and how many it used.
fn finish(mut end: End, lines: &mut Lines<impl BufRead>, cells: &mut Cells, dialect: Dialect) -> Result<(End, usize)> {
    let (mut used, mut bytes) = (0, 0);
    while end == End::Open && bytes <= ROW_BYTES && used < ROW_LINES {
        let Some(line) = lines.peek(used)? else { break };
        (end, used, bytes) = (cells.resume(line, dialect), used + 1, bytes + line.len() + 1);
    }
    Ok((end, used))
}

fn append(lines: &mut Lines<impl BufRead>, count: usize, text: &mut Vec<u8>) -> Result<()> {
    let mut line = Vec::new();
    for _ in 0..count {
        lines.read(&mut line)?;
        text.push(b'\n');
        text.extend_from_slice(&line);
    }
    Ok(())
}
