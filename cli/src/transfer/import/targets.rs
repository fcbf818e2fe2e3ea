//! What a row is for: whether `--where` wants it, and the keys, properties and numbers that it gives its user.
//!
//! A row is judged whole before any of it is used, so a bad row leaves no trace.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem,
};

use anyhow::{Result, bail};
use bitshard_core::Scale;
use jiff::civil::DateTime;

use super::{
    amount::Amount,
    batch::Batcher,
    key_pattern::KeyPattern,
    number::Number,
    options::{NumberColumn, Options},
    per_user::Fact,
    template::{Template, fill},
    time::EventTime,
};
use crate::transfer::quoted;

/// The most keys of an import whose patterns have columns. The name of each stays in memory.
const ALL_KEYS: usize = 1_000_000;
/// The most days, hours or minutes whose spelling a pattern remembers.
const SPELLED_TIMES: usize = 4096;
/// The longest cell that goes into a key or is read as a number.
const CELL_BYTES: usize = 1024;
/// What dumps write for an empty cell. Other words, such as `NA` and `none`, may be a country or a plan.
const EMPTY: [&str; 3] = ["", "NULL", "\\N"];

/// One thing that a row does for its user.
#[derive(Clone, Copy)]
pub enum Effect {
    /// Sets their bit in the batcher's key with this index.
    Bit(usize),
    /// The fact's offset is not filled in yet.
    Fact(Fact),
}

/// The outer error ends the import, and the inner one spoils one row.
type Judged<T> = Result<Result<T, String>>;

pub struct Targets<'a> {
    options: &'a Options,
    /// The names of [`Options::columns`].
    columns: Vec<&'a str>,
    conditions: Vec<usize>,
    patterns: Vec<(Keys<'a>, HashMap<DateTime, Vec<String>>)>,
    properties: Vec<Keys<'a>>,
    pub numbers: Vec<Number<'a>>,
    number_columns: Vec<usize>,
    /// For each column: whether any row has had a cell in it.
    is_used: Vec<bool>,
    /// The keys of all the properties, each with how many rows had it. A fact about a property is an index into these.
    pub property_keys: Vec<(String, u64)>,
    property_key_indexes: HashMap<String, usize>,
    /// For each pattern, property or number: how many rows it has left out for an empty cell.
    pub empty: BTreeMap<&'a str, u64>,
    /// What the current row has for each number.
    amounts: Vec<Option<Amount>>,
    key: String,
}

/// The keys that one template makes.
struct Keys<'a> {
    template: &'a Template,
    columns: Vec<usize>,
    /// The combinations of cells that it has had.
    seen: HashSet<String>,
}

impl<'a> Targets<'a> {
    /// `scales` has those of the keys of numbers that exist.
    pub fn new(options: &'a Options, scales: &BTreeMap<String, Scale>) -> Self {
        let columns = options.columns();
        let place = |name: &String| columns.iter().position(|known| known == name).expect("`columns` has every column");
        let keys = |template: &'a Template| Keys {
            template,
            columns: template.columns.iter().map(place).collect(),
            seen: HashSet::new(),
        };
        let number = |(given, is_sum): (&'a NumberColumn, bool)| {
            Number::new(given, is_sum, scales.get(&given.key).copied().or(options.scale))
        };
        Self {
            conditions: options.conditions.iter().map(|condition| place(&condition.column)).collect(),
            patterns: options.key_pattern.iter().map(|pattern| (keys(&pattern.template), HashMap::new())).collect(),
            properties: options.property.iter().map(|family| keys(&family.template)).collect(),
            numbers: options.numbers().map(number).collect(),
            number_columns: options.numbers().map(|(given, _)| place(&given.column)).collect(),
            is_used: vec![false; columns.len()],
            options,
            columns,
            property_keys: Vec::new(),
            property_key_indexes: HashMap::new(),
            empty: BTreeMap::new(),
            amounts: Vec::new(),
            key: String::new(),
        }
    }

    /// Several values that one column must equal are alternatives. Otherwise every condition must hold.
    pub fn wants(&mut self, cells: &[&[u8]]) -> bool {
        self.is_used.iter_mut().zip(cells).for_each(|(is_used, cell)| *is_used |= !cell.is_empty());
        let all = || self.options.conditions.iter().zip(&self.conditions);
        let has =
            |column: usize| all().any(|(it, &at)| at == column && it.is_equal && cells[at] == it.value.as_bytes());
        all().all(|(it, &at)| if it.is_equal { has(at) } else { cells[at] != it.value.as_bytes() })
    }

    /// Yields the columns that were empty in every row. In JSON, that is how a misspelt field shows.
    pub fn unused_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().zip(&self.is_used).filter(|(_, is_used)| !**is_used).map(|(column, _)| *column)
    }

    /// Appends what a row does to `effects`.
    pub fn judge(
        &mut self,
        cells: &[&[u8]],
        time: Option<&EventTime>,
        batcher: &mut Batcher,
        effects: &mut Vec<Effect>,
    ) -> Judged<()> {
        let cells = match self.check(cells, time) {
            Ok(cells) => cells,
            Err(cause) => return Ok(Err(cause)),
        };
        let (most_keys, mut key) = (self.options.max_keys, mem::take(&mut self.key));
        let mut leave_out = |target| *self.empty.entry(target).or_default() += 1;
        for (pattern, (keys, spelled)) in self.options.key_pattern.iter().zip(&mut self.patterns) {
            if !keys.admit(&cells, most_keys, &mut key)? {
                leave_out(&keys.template.text);
                continue;
            }
            fill(&mut key, spelling(pattern, time, spelled)?, keys.cells(&cells));
            effects.push(Effect::Bit(batcher.index_of(&key)));
            if batcher.keys() > ALL_KEYS && !keys.columns.is_empty() {
                bail!("with {}, the import makes more keys than the limit of {ALL_KEYS}", keys.named_columns());
            }
        }
        let time = time.map_or(0, |time| time.micros);
        for ((family, keys), target) in self.options.property.iter().zip(&mut self.properties).zip(0..) {
            if !keys.admit(&cells, most_keys, &mut key)? {
                leave_out(&keys.template.text);
                continue;
            }
            fill(&mut key, &family.literals, keys.cells(&cells));
            let index = self.property_key_indexes.get(&key).copied().unwrap_or_else(|| {
                self.property_key_indexes.insert(key.clone(), self.property_keys.len());
                self.property_keys.push((key.clone(), 0));
                self.property_keys.len() - 1
            });
            self.property_keys[index].1 += 1;
            effects.push(Effect::Fact(Fact { target, offset: 0, time, value: index as i128 }));
        }
        for ((number, amount), target) in self.numbers.iter_mut().zip(&self.amounts).zip(self.properties.len() as u32..)
        {
            let Some(amount) = amount else {
                leave_out(&number.given.key);
                continue;
            };
            let value = number.take(*amount);
            effects.push(Effect::Fact(Fact {
                target,
                offset: 0,
                time: if number.is_sum { Fact::TERM } else { time },
                value,
            }));
        }
        self.key = key;
        Ok(Ok(()))
    }

    /// Reads the row's numbers, and returns its cells as text.
    fn check<'c>(&mut self, cells: &[&'c [u8]], time: Option<&EventTime>) -> Result<Vec<&'c str>, String> {
        let text = |(cell, column): (&&'c [u8], &&str)| match str::from_utf8(cell) {
            Ok(text) if text.len() <= CELL_BYTES => Ok(text),
            Ok(_) => Err(format!("the cell of {} is over the limit of {CELL_BYTES} bytes", quoted(column))),
            Err(_) => Err(format!("the cell of {} is not UTF-8; save the file as UTF-8", quoted(column))),
        };
        let cells: Vec<&str> = cells.iter().zip(&self.columns).map(text).collect::<Result<_, _>>()?;
        if let Some(time) = time
            && self.options.key_pattern.iter().any(|pattern| pattern.start(time.date, time.clock).is_none())
        {
            return Err(format!("the time \"{}\" has no hour, which the key pattern needs", time.date));
        }
        self.amounts.clear();
        for (number, &column) in self.numbers.iter_mut().zip(&self.number_columns) {
            self.amounts.push(number.read(cells[column])?);
        }
        Ok(cells)
    }
}

impl Keys<'_> {
    fn cells<'c>(&self, cells: &[&'c str]) -> impl Iterator<Item = &'c str> {
        self.columns.iter().map(|&column| cells[column])
    }

    /// Returns whether the row has all the cells. Fails if they make one key too many. `joined` is only a buffer.
    fn admit(&mut self, cells: &[&str], most_keys: usize, joined: &mut String) -> Result<bool> {
        if self.cells(cells).any(|cell| EMPTY.contains(&cell)) {
            return Ok(false);
        }
        joined.clear();
        self.cells(cells).for_each(|cell| joined.extend([cell, "\0"]));
        if !self.columns.is_empty()
            && !self.seen.contains(joined)
            && self.seen.insert(joined.clone())
            && self.seen.len() > most_keys
        {
            let (columns, template) = (self.named_columns(), &self.template.text);
            bail!("{columns} would give {template} more than {most_keys} keys; if that is meant, raise --max-keys");
        }
        Ok(true)
    }

    fn named_columns(&self) -> String {
        let names = Vec::from_iter(self.template.columns.iter().map(quoted));
        format!("the column{} {}", if names.len() > 1 { "s" } else { "" }, names.join(" and "))
    }
}

/// Returns the text around a pattern's columns at an event's time.
fn spelling<'s>(
    pattern: &KeyPattern,
    time: Option<&EventTime>,
    known: &'s mut HashMap<DateTime, Vec<String>>,
) -> Result<&'s [String]> {
    let start = time.and_then(|time| pattern.start(time.date, time.clock)).unwrap_or_default();
    if !known.contains_key(&start) {
        if known.len() == SPELLED_TIMES {
            known.clear();
        }
        known.insert(start, pattern.spelled(start)?);
    }
    Ok(&known[&start])
}
