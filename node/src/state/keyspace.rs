//! A shard's keys, in one table for each slot.
//!
//! A clone shares its tables, and is the snapshot that moves, backups and the disk work from. The keyspace knows
//! deadlines but not the time: an expired record stays until it is swept, and those who read must skip it.

use std::{collections::BTreeSet, sync::Arc};

use bitshard_proto::{
    internal::Fault,
    limits,
    slot::{Slot, SlotSet},
};
use hashbrown::HashTable;

use super::{
    name::{Name, hash},
    value::Value,
};

/// What a deadline takes in its table's B-tree, whose nodes are about two thirds full.
const DEADLINE_BYTES: usize = size_of::<(u64, Name)>() * 3 / 2;

/// Where a record is.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub slot: Slot,
    /// Numbers past the last database hold the shard's own records.
    pub db: u8,
    pub name: &'a [u8],
}

impl<'a> Key<'a> {
    /// A user's key.
    pub fn new(db: u32, name: &'a [u8]) -> Result<Self, Fault> {
        Ok(Self { slot: Slot::of(name), db: database(db)?, name })
    }

    fn names(self, record: &Record) -> bool {
        record.name.db() == self.db && record.name.bytes() == self.name
    }
}

pub fn database(db: u32) -> Result<u8, Fault> {
    if db < limits::DATABASES { Ok(db as u8) } else { Err(Fault::Malformed) }
}

/// The log entry that last changed a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub term: u64,
    pub index: u64,
}

#[derive(Clone)]
pub struct Record {
    pub name: Name,
    pub value: Value,
    /// In Unix milliseconds; zero for none.
    pub deadline_ms: u64,
    pub stamp: Stamp,
}

impl Record {
    pub fn is_expired_at(&self, time_ms: u64) -> bool {
        self.deadline_ms != 0 && self.deadline_ms <= time_ms
    }

    pub fn is_users(&self) -> bool {
        u32::from(self.name.db()) < limits::DATABASES
    }

    pub fn key(&self, slot: Slot) -> Key<'_> {
        Key { slot, db: self.name.db(), name: self.name.bytes() }
    }

    /// With its place in the table.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + 1 + self.heap_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.name.heap_bytes() + self.value.heap_bytes() + if self.deadline_ms == 0 { 0 } else { DEADLINE_BYTES }
    }
}

#[derive(Clone, Default)]
pub struct Table {
    records: HashTable<Record>,
    deadlines: BTreeSet<(u64, Name)>,
    /// By database.
    counts: [u32; limits::DATABASES as usize],
    heap_bytes: usize,
}

impl Table {
    pub fn records(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.records.iter()
    }

    pub fn get(&self, key: Key) -> Option<&Record> {
        self.records.find(hash(key.name), |record| key.names(record))
    }

    /// How many keys of a database are live at this time.
    pub fn count(&self, db: u8, time_ms: u64) -> u64 {
        let expired = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= time_ms);
        u64::from(self.counts[usize::from(db)]) - expired.filter(|(_, name)| name.db() == db).count() as u64
    }

    pub fn keys(&self) -> u64 {
        self.counts.iter().map(|&count| u64::from(count)).sum()
    }

    pub fn memory_bytes(&self) -> u64 {
        (size_of::<Self>() + self.records.allocation_size() + self.heap_bytes) as u64
    }

    fn first_deadline(&self) -> u64 {
        self.deadlines.first().map_or(u64::MAX, |(deadline, _)| *deadline)
    }

    fn insert(&mut self, record: Record) {
        if record.deadline_ms != 0 {
            self.deadlines.insert((record.deadline_ms, record.name.clone()));
        }
        self.counts.get_mut(usize::from(record.name.db())).into_iter().for_each(|count| *count += 1);
        self.heap_bytes += record.heap_bytes();
        self.records.insert_unique(hash(record.name.bytes()), record, rehash);
    }

    fn remove(&mut self, key: Key) -> Option<Record> {
        let (record, _) = self.records.find_entry(hash(key.name), |record| key.names(record)).ok()?.remove();
        if record.deadline_ms != 0 {
            self.deadlines.remove(&(record.deadline_ms, record.name.clone()));
        }
        self.counts.get_mut(usize::from(key.db)).into_iter().for_each(|count| *count -= 1);
        self.heap_bytes -= record.heap_bytes();
        if self.records.len() < self.records.capacity() / 8 {
            self.records.shrink_to(2 * self.records.len(), rehash);
        }
        Some(record)
    }
}

fn rehash(record: &Record) -> u64 {
    hash(record.name.bytes())
}

#[derive(Clone)]
pub struct Keyspace {
    /// By slot, as far as the highest that was used. No table is empty.
    tables: Vec<Option<Arc<Table>>>,
    keys: u64,
    memory_bytes: u64,
    earliest_deadline_ms: u64,
}

impl Default for Keyspace {
    fn default() -> Self {
        Self { tables: Vec::new(), keys: 0, memory_bytes: 0, earliest_deadline_ms: u64::MAX }
    }
}

impl Keyspace {
    /// How many keys users have, in all databases.
    pub fn keys(&self) -> u64 {
        self.keys
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    /// No record expires before this.
    pub fn earliest_deadline_ms(&self) -> u64 {
        self.earliest_deadline_ms
    }

    pub fn table(&self, slot: Slot) -> Option<&Arc<Table>> {
        self.tables.get(slot.index())?.as_ref()
    }

    pub fn get(&self, key: Key) -> Option<&Record> {
        self.table(key.slot)?.get(key)
    }

    pub fn put(&mut self, key: Key, value: Value, deadline_ms: u64, stamp: Stamp) {
        self.edit_table(key.slot, |table| {
            let name = table.remove(key).map_or_else(|| Name::new(key.db, key.name), |old| old.name);
            table.insert(Record { name, value, deadline_ms, stamp });
        });
        if deadline_ms != 0 {
            self.earliest_deadline_ms = self.earliest_deadline_ms.min(deadline_ms);
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<Record> {
        self.get(key)?;
        self.edit_table(key.slot, |table| table.remove(key))
    }

    /// Changes a value in place. `None` if there is no such record.
    pub fn edit<T>(&mut self, key: Key, stamp: Stamp, edit: impl FnOnce(&mut Value) -> T) -> Option<T> {
        let table = Arc::make_mut(self.tables.get_mut(key.slot.index())?.as_mut()?);
        let record = table.records.find_mut(hash(key.name), |record| key.names(record))?;
        let before = record.value.heap_bytes();
        let result = edit(&mut record.value);
        let after = record.value.heap_bytes();
        record.stamp = stamp;
        table.heap_bytes = table.heap_bytes + after - before;
        self.memory_bytes = self.memory_bytes + after as u64 - before as u64;
        Some(result)
    }

    pub fn retain(&mut self, slot: Slot, keep: impl Fn(&Record) -> bool) {
        let Some(table) = self.table(slot).filter(|table| !table.records().all(&keep)) else { return };
        let mut kept = Table::default();
        table.records().filter(|record| keep(record)).for_each(|record| kept.insert(record.clone()));
        self.set_table(slot, Some(Arc::new(kept)));
    }

    /// Replaces these slots with those of another keyspace.
    pub fn replace(&mut self, slots: &SlotSet, other: &Self) {
        slots.iter().for_each(|slot| self.set_table(slot, other.table(slot).cloned()));
        self.earliest_deadline_ms = self.earliest_deadline_ms.min(other.earliest_deadline_ms);
    }

    /// A clone of only these slots.
    pub fn share(&self, slots: &SlotSet) -> Self {
        let mut share = Self::default();
        share.replace(slots, self);
        share
    }

    /// Lets go of each table as it is reached.
    pub fn into_tables(self) -> impl Iterator<Item = (Slot, Arc<Table>)> + Send {
        Slot::all().zip(self.tables).filter_map(|(slot, table)| Some((slot, table?)))
    }

    /// Removes up to `budget` expired records.
    pub fn sweep(&mut self, time_ms: u64, mut budget: usize) {
        if self.earliest_deadline_ms > time_ms {
            return;
        }
        self.earliest_deadline_ms = u64::MAX;
        for slot in Slot::all().take(self.tables.len()) {
            while let Some((deadline, name)) = self.table(slot).and_then(|table| table.deadlines.first()) {
                if *deadline > time_ms || budget == 0 {
                    break;
                }
                let name = name.clone();
                self.remove(Key { slot, db: name.db(), name: name.bytes() });
                budget -= 1;
            }
            let first = self.table(slot).map_or(u64::MAX, |table| table.first_deadline());
            self.earliest_deadline_ms = self.earliest_deadline_ms.min(first);
        }
    }

    fn edit_table<T>(&mut self, slot: Slot, edit: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.take_table(slot).unwrap_or_default();
        let result = edit(Arc::make_mut(&mut table));
        self.set_table(slot, Some(table));
        result
    }

    fn take_table(&mut self, slot: Slot) -> Option<Arc<Table>> {
        let table = self.tables.get_mut(slot.index())?.take()?;
        self.keys -= table.keys();
        self.memory_bytes -= table.memory_bytes();
        Some(table)
    }

    fn set_table(&mut self, slot: Slot, table: Option<Arc<Table>>) {
        self.take_table(slot);
        let Some(table) = table.filter(|table| !table.records.is_empty()) else { return };
        self.keys += table.keys();
        self.memory_bytes += table.memory_bytes();
        if self.tables.len() <= slot.index() {
            self.tables.resize(slot.index() + 1, None);
        }
        self.tables[slot.index()] = Some(table);
    }
}
