//! Receives the rows from the readers of all formats. Each row is added to its key, reported as bad, or counted as a
//! line that holds no data; no row is silently dropped.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use bitshard_proto::v1::{Expiry, IngestBatch, expiry::When};
use indicatif::ProgressBar;
use jiff::civil::DateTime;
use serde_json::json;

use super::{
    array,
    batch::{Batcher, Outlet},
    id, input,
    options::{Format, Options},
    time::{Calendar, Unreadable},
};
use crate::transfer::{
    output::{Journal, is_standard_stream},
    quoted,
};

/// A row's original text and line number, for reporting a bad row.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: u64,
    pub text: &'a [u8],
}

/// A kind of line that holds no data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passed {
    Title,
    /// The header of a list, or a table's second line of headings.
    Header,
    /// A comment, a code fence, a rule or a count of rows.
    Frame,
    Total,
}

/// The lines of one kind that were passed over.
pub struct PassedLines {
    pub count: u64,
    /// The first of them, quoted.
    pub example: String,
}

pub struct Totals {
    /// How many rows went to each key.
    pub keys: BTreeMap<String, u64>,
    pub rejected: u64,
    pub passed: BTreeMap<Passed, PassedLines>,
    pub requests: u64,
}

impl Totals {
    pub fn rows(&self) -> u64 {
        self.keys.values().sum()
    }
}

pub struct Loader<'a> {
    options: &'a Options,
    batcher: Batcher,
    calendar: Calendar,
    /// The start of the day, hour or minute whose key the batcher has selected.
    selected: Option<DateTime>,
    file: String,
    rejects: Option<Journal>,
    rejected: u64,
    passed: BTreeMap<Passed, PassedLines>,
    progress: ProgressBar,
}

impl<'a> Loader<'a> {
    pub fn new(options: &'a Options, database: u32, progress: ProgressBar, outlet: Outlet) -> Result<Self> {
        let template = IngestBatch {
            dictionary: options.dictionary.clone(),
            expiry: options.ttl_ms.map(|ttl_ms| Expiry { when: Some(When::TtlMs(ttl_ms)) }),
            ..IngestBatch::default()
        };
        let input_zone = options.input_time_zone.clone();
        Ok(Self {
            options,
            batcher: Batcher::new(database, template, outlet),
            calendar: Calendar::new(options.time_format.clone(), options.time_zone.clone(), input_zone),
            selected: None,
            file: String::new(),
            rejects: options.rejects.as_deref().map(Journal::create).transpose()?,
            rejected: 0,
            passed: BTreeMap::new(),
            progress,
        })
    }

    pub fn start_file(&mut self, path: &Path) -> Result<()> {
        self.file = input::name(path);
        self.calendar.start_file();
        if let Some(key) = &self.options.key {
            self.batcher.select(key);
        } else if let Some(prefix) = &self.options.key_prefix {
            let stem = stem(path).with_context(|| format!("{} has no name to make a key of; use --key", self.file))?;
            self.batcher.select(&format!("{prefix}{stem}"));
        }
        Ok(())
    }

    #[inline]
    pub fn add_offset(&mut self, offset: u32) -> Result<()> {
        self.batcher.add_offset(offset)
    }

    /// Adds a row's id, or each id if the cell holds an array. With a key pattern, `time` decides the key.
    pub fn add(&mut self, row: Row, cell: &[u8], time: Option<&[u8]>) -> Result<()> {
        if let Some(time) = time
            && let Err(cause) = self.select(row, time)?
        {
            return self.reject(row, &cause);
        }
        match array::in_cell(cell, self.takes_names()) {
            None => self.add_id(row, cell),
            Some(Ok(ids)) => ids.iter().try_for_each(|id| self.add_id(row, id)),
            Some(Err(_)) => self.reject(row, &format!("{} is not a whole array of ids", quoted(cell))),
        }
    }

    /// Adds one id to the selected key.
    pub fn add_id(&mut self, row: Row, id: &[u8]) -> Result<()> {
        let added = match (self.takes_names(), self.options.format) {
            (false, _) => id::offset(id).map(|offset| self.batcher.add_offset(offset)),
            (true, Some(Format::Names)) => id::exact_name(id).map(|name| self.batcher.add_name(name)),
            (true, _) => id::name(id).map(|name| self.batcher.add_name(name)),
        };
        added.unwrap_or_else(|cause| self.reject(row, &cause))
    }

    /// Selects the key for a time. The inner error spoils one row, and the outer one ends the import.
    fn select(&mut self, row: Row, time: &[u8]) -> Result<Result<(), String>> {
        let Some(pattern) = &self.options.key_pattern else { return Ok(Ok(())) };
        let (date, clock) = match self.calendar.local(&String::from_utf8_lossy(time)) {
            Ok(local) => local,
            Err(Unreadable::Bad(cause)) => return Ok(Err(cause)),
            // Always fatal: skipping ambiguous dates would lose the first twelve days of each month.
            Err(Unreadable::Ambiguous(cause)) => bail!("line {}: {cause}", row.line),
        };
        let Some(start) = pattern.start(date, clock) else {
            return Ok(Err(format!("the time {} has no hour, which the key pattern needs", quoted(time))));
        };
        if self.selected != Some(start) {
            self.batcher.select(&pattern.key(start).with_context(|| format!("line {}", row.line))?);
            self.selected = Some(start);
        }
        Ok(Ok(()))
    }

    pub fn takes_names(&self) -> bool {
        self.options.dictionary.is_some()
    }

    /// Whether these cells read as an id and a time.
    pub fn is_event(&mut self, id: &[u8], time: Option<&[u8]>) -> bool {
        let mut is_time =
            |time| !matches!(self.calendar.local(&String::from_utf8_lossy(time)), Err(Unreadable::Bad(_)));
        time.is_none_or(&mut is_time) && if self.takes_names() { id::name(id).is_ok() } else { id::offset(id).is_ok() }
    }

    /// Reports a bad row. Returns an error unless the user chose to continue past bad rows.
    pub fn reject(&mut self, row: Row, cause: &str) -> Result<()> {
        self.rejected += 1;
        if let Some(rejects) = &mut self.rejects {
            let text = String::from_utf8_lossy(row.text);
            rejects.add(&json!({ "file": self.file, "line": row.line, "cause": cause, "row": text }))
        } else if self.options.skip_bad_rows {
            Ok(self.progress.suspend(|| writeln!(io::stderr(), "{}: line {}: {cause}", self.file, row.line))?)
        } else {
            bail!("line {}: {cause} (to go on past bad rows, use --rejects FILE or --skip-bad-rows)", row.line)
        }
    }

    pub fn pass_over(&mut self, kind: Passed, line: &[u8]) {
        let first = || PassedLines { count: 0, example: quoted(line.trim_ascii()) };
        self.passed.entry(kind).or_insert_with(first).count += 1;
    }

    /// Tells the user that a line was read in the likelier of two ways.
    pub fn warn(&self, line: u64, doubt: &str) -> Result<()> {
        Ok(self.progress.suspend(|| writeln!(io::stderr(), "warning: {}: line {line}: {doubt}", self.file))?)
    }

    pub fn finish(mut self) -> Result<Totals> {
        self.rejects.as_mut().map(Journal::flush).transpose()?;
        let (requests, keys) = self.batcher.finish()?;
        Ok(Totals { keys, rejected: self.rejected, passed: self.passed, requests })
    }
}

/// Returns the file's name without its extension and without a final `.gz`.
fn stem(path: &Path) -> Option<&str> {
    let gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let unpacked = if gzipped { Path::new(path.file_stem()?) } else { path };
    unpacked.file_stem()?.to_str().filter(|_| !is_standard_stream(path))
}
