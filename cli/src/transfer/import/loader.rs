//! Receives the rows from the readers of all formats. Each row is either added to its key or reported as bad; no row is
//! silently dropped.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use bitshard_proto::v1::{Expiry, IngestBatch, expiry::When};
use indicatif::ProgressBar;
use jiff::{civil::Date, fmt::strtime};
use serde_json::json;

use super::{
    batch::{Batcher, Outlet},
    id, input,
    options::{Format, Options},
    time::{Calendar, Unreadable},
};
use crate::transfer::output::{Journal, is_standard_stream};

/// A row's original text and line number, for reporting a bad row.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: u64,
    pub text: &'a [u8],
}

pub struct Totals {
    /// How many rows went to each key.
    pub keys: BTreeMap<String, u64>,
    pub rejected: u64,
    pub title_lines: u64,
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
    /// The date of the key that the batcher has selected.
    date: Option<Date>,
    file: String,
    rejects: Option<Journal>,
    rejected: u64,
    title_lines: u64,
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
            date: None,
            file: String::new(),
            rejects: options.rejects.as_deref().map(Journal::create).transpose()?,
            rejected: 0,
            title_lines: 0,
            progress,
        })
    }

    pub fn start_file(&mut self, path: &Path) -> Result<()> {
        self.file = input::name(path);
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

    /// Adds a row's id. With a key pattern, `time` decides which key gets the id.
    pub fn add(&mut self, row: Row, id: &[u8], time: Option<&[u8]>) -> Result<()> {
        if let (Some(time), Some(pattern)) = (time, &self.options.key_pattern) {
            match self.calendar.date(&String::from_utf8_lossy(time)) {
                Ok(date) if self.date == Some(date) => {}
                Ok(date) => {
                    self.batcher.select(&strtime::format(pattern, date)?);
                    self.date = Some(date);
                }
                Err(Unreadable::Bad(cause)) => return self.reject(row, &cause),
                // Always fatal: skipping ambiguous dates would lose the first twelve days of each month.
                Err(Unreadable::Ambiguous(cause)) => bail!("line {}: {cause}", row.line),
            }
        }
        let added = match (&self.options.dictionary, self.options.format) {
            (None, _) => id::offset(id).map(|offset| self.batcher.add_offset(offset)),
            (Some(_), Some(Format::Names)) => id::exact_name(id).map(|name| self.batcher.add_name(name)),
            (Some(_), _) => id::name(id).map(|name| self.batcher.add_name(name)),
        };
        added.unwrap_or_else(|cause| self.reject(row, &cause))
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

    pub fn count_title_line(&mut self) {
        self.title_lines += 1;
    }

    pub fn finish(mut self) -> Result<Totals> {
        self.rejects.as_mut().map(Journal::flush).transpose()?;
        let (requests, keys) = self.batcher.finish()?;
        Ok(Totals { keys, rejected: self.rejected, title_lines: self.title_lines, requests })
    }
}

/// Returns the file's name without its extension and without a final `.gz`.
fn stem(path: &Path) -> Option<&str> {
    let gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let unpacked = if gzipped { Path::new(path.file_stem()?) } else { path };
    unpacked.file_stem()?.to_str().filter(|_| !is_standard_stream(path))
}
