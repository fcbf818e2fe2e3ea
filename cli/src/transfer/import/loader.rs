//! Receives the rows from the readers of all formats. Each row is added to its keys, reported as bad, or counted as
//! unwanted or as a line that holds no data; no row is silently dropped.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use bitshard_core::Scale;
use bitshard_proto::v1::{Expiry, IngestBatch, expiry::When};
use indicatif::ProgressBar;
use serde_json::json;

use super::{
    array,
    batch::{Batcher, Outlet},
    id, input,
    number::Number,
    options::{Format, Options},
    per_user::Facts,
    targets::{Effect, Targets},
    time::{Calendar, Unreadable},
    users::{Assign, Users},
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
    /// How many ids the rows had.
    pub rows: u64,
    /// How many rows went to each key.
    pub keys: BTreeMap<String, u64>,
    pub rejected: u64,
    /// How many rows `--where` has left out.
    pub unwanted: u64,
    /// How many rows each pattern, property or number has left out for an empty cell.
    pub empty: BTreeMap<String, u64>,
    pub passed: BTreeMap<Passed, PassedLines>,
    pub requests: u64,
    /// The keys that the facts about properties stand for.
    pub property_keys: Vec<String>,
    /// One for each key of numbers.
    pub scales: Vec<Scale>,
}

/// What an import needs of its cluster while it reads.
pub struct Cluster {
    pub outlet: Outlet,
    /// `None` in a dry run.
    pub assign: Option<Assign>,
    /// Those of the keys of numbers that exist.
    pub scales: BTreeMap<String, Scale>,
}

pub struct Loader<'a> {
    options: &'a Options,
    targets: Targets<'a>,
    users: Users,
    calendar: Calendar,
    /// What the current row does. The first `file_effects` of them are the same for every row of the file.
    effects: Vec<Effect>,
    file_effects: usize,
    file: String,
    /// What a row's number counts in this file.
    pub row_noun: &'static str,
    rejects: Option<Journal>,
    rows: u64,
    rejected: u64,
    unwanted: u64,
    passed: BTreeMap<Passed, PassedLines>,
    progress: ProgressBar,
}

impl<'a> Loader<'a> {
    pub fn new(options: &'a Options, cluster: Cluster, progress: ProgressBar) -> Result<Self> {
        let Cluster { outlet, assign, scales } = cluster;
        let template = IngestBatch {
            dictionary: options.dictionary.clone(),
            expiry: options.ttl_ms.map(|ttl_ms| Expiry { when: Some(When::TtlMs(ttl_ms)) }),
            offsets_are_from_dictionary: options.dictionary.is_some(),
            ..IngestBatch::default()
        };
        let (facts, assign) =
            ((!options.dry_run).then(Facts::default), assign.filter(|_| !options.has_one_key_for_a_row()));
        let input_zone = options.input_time_zone.clone();
        Ok(Self {
            options,
            targets: Targets::new(options, &scales),
            users: Users::new(Batcher::new(template, outlet), facts, assign),
            calendar: Calendar::new(options.time_format.clone(), options.time_zone.clone(), input_zone),
            effects: Vec::new(),
            file_effects: 0,
            file: String::new(),
            row_noun: "line",
            rejects: options.rejects.as_deref().map(Journal::create).transpose()?,
            rows: 0,
            rejected: 0,
            unwanted: 0,
            passed: BTreeMap::new(),
            progress,
        })
    }

    pub fn start_file(&mut self, path: &Path) -> Result<()> {
        (self.file, self.row_noun) = (input::name(path), "line");
        self.calendar.start_file();
        self.targets.numbers.iter_mut().for_each(|number| number.amounts.start_file());
        let own_key = |prefix| {
            let stem = stem(path).with_context(|| format!("{} has no name to make a key of; use --key", self.file));
            stem.map(|stem| format!("{prefix}{stem}"))
        };
        let key = self.options.key_prefix.as_ref().map(own_key).transpose()?.or(self.options.key.clone());
        self.effects = key.iter().map(|key| Effect::Bit(self.users.batcher.index_of(key))).collect();
        self.file_effects = self.effects.len();
        Ok(())
    }

    pub fn file(&self) -> &str {
        &self.file
    }

    #[inline]
    pub fn add_offset(&mut self, offset: u32) -> Result<()> {
        self.rows += 1;
        self.users.add_offset(offset, &self.effects)
    }

    /// Adds a row's id, or each id if the cell holds an array. `cells` has one for each of [`Options::columns`].
    pub fn add(&mut self, row: Row, cell: &[u8], time: Option<&[u8]>, cells: &[&[u8]]) -> Result<()> {
        if !self.wants(cells) {
            return Ok(());
        }
        let (noun, line) = (self.row_noun, row.line);
        let time = match time.map(|time| self.calendar.local(&String::from_utf8_lossy(time))).transpose() {
            Ok(time) => time,
            Err(Unreadable::Bad(cause)) => return self.reject(row, &cause),
            // Always fatal: skipping ambiguous dates would lose the first twelve days of each month.
            Err(Unreadable::Ambiguous(cause)) => bail!("{noun} {line}: {cause}"),
        };
        let (ids, only) = match array::in_cell(cell, self.takes_names()) {
            None => match self.read_id(cell) {
                Ok(id) => (Vec::new(), Some(id)),
                Err(cause) => return self.reject(row, &cause),
            },
            Some(Ok(ids)) => (ids, None),
            Some(Err(_)) => return self.reject(row, &format!("{} is not a whole array of ids", quoted(cell))),
        };
        self.effects.truncate(self.file_effects);
        let judged = self.targets.judge(cells, time.as_ref(), &mut self.users.batcher, &mut self.effects);
        if let Err(cause) = judged.with_context(|| format!("{noun} {line}"))? {
            return self.reject(row, &cause);
        }
        only.map_or(Ok(()), |id| self.add_user(id))?;
        ids.iter().try_for_each(|id| self.add_id(row, id))
    }

    /// Returns whether `--where` wants a row, and counts the row if it does not.
    pub fn wants(&mut self, cells: &[&[u8]]) -> bool {
        let is_wanted = self.targets.wants(cells);
        self.unwanted += u64::from(!is_wanted);
        is_wanted
    }

    /// Adds one id to the current row's keys.
    pub fn add_id(&mut self, row: Row, id: &[u8]) -> Result<()> {
        match self.read_id(id) {
            Ok(id) => self.add_user(id),
            Err(cause) => self.reject(row, &cause),
        }
    }

    fn read_id<'c>(&self, cell: &'c [u8]) -> Result<Id<'c>, String> {
        match (self.takes_names(), self.options.format) {
            (false, _) => id::offset(cell).map(Id::Offset),
            (true, Some(Format::Names)) => id::exact_name(cell).map(Id::Name),
            (true, _) => id::name(cell).map(Id::Name),
        }
    }

    fn add_user(&mut self, id: Id) -> Result<()> {
        self.rows += 1;
        match id {
            Id::Offset(offset) => self.users.add_offset(offset, &self.effects),
            Id::Name(name) => self.users.add_name(name, &self.effects),
        }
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
        let (noun, line) = (self.row_noun, row.line);
        if let Some(rejects) = &mut self.rejects {
            let text = String::from_utf8_lossy(row.text);
            rejects.add(&json!({ "file": self.file, "line": row.line, "cause": cause, "row": text }))
        } else if self.options.skip_bad_rows {
            Ok(self.progress.suspend(|| writeln!(io::stderr(), "{}: {noun} {line}: {cause}", self.file))?)
        } else {
            bail!("{noun} {line}: {cause} (to go on past bad rows, use --rejects FILE or --skip-bad-rows)")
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

    pub fn finish(mut self) -> Result<(Totals, Facts)> {
        self.rejects.as_mut().map(Journal::flush).transpose()?;
        for column in self.targets.unused_columns().filter(|_| self.rows + self.unwanted > 0) {
            self.progress.suspend(|| writeln!(io::stderr(), "warning: no row has a value for {}", quoted(column)))?;
        }
        let (batcher, facts) = self.users.finish()?;
        let (requests, mut keys) = batcher.finish()?;
        let Targets { numbers, property_keys, empty, .. } = self.targets;
        keys.extend(property_keys.iter().cloned());
        keys.extend(numbers.iter().filter(|it| it.rows > 0).map(|number| (number.given.key.clone(), number.rows)));
        let totals = Totals {
            rows: self.rows,
            keys,
            rejected: self.rejected,
            unwanted: self.unwanted,
            empty: empty.into_iter().map(|(target, rows)| (target.to_owned(), rows)).collect(),
            passed: self.passed,
            requests,
            property_keys: property_keys.into_iter().map(|(key, _)| key).collect(),
            scales: numbers.iter().map(Number::scale).collect(),
        };
        Ok((totals, facts))
    }
}

enum Id<'a> {
    Offset(u32),
    Name(&'a str),
}

/// Returns the file's name without its extension and without a final `.gz`.
fn stem(path: &Path) -> Option<&str> {
    let gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let unpacked = if gzipped { Path::new(path.file_stem()?) } else { path };
    unpacked.file_stem()?.to_str().filter(|_| !is_standard_stream(path))
}
