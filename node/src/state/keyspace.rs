//! A shard's keys, in one table for each slot.
//!
//! A clone shares its tables, and is the snapshot that moves, backups and the disk work from. The keyspace knows
//! deadlines but not the time: an expired record stays until it is swept, and a reader must skip it.
//! Heads and lanes are never swept.

use std::{collections::BTreeSet, sync::Arc};

use bitshard_core::{
    Db, DbSet, Deadline, Key, UnixMs,
    fragment::{Fragment, LogPosition},
    limits,
    slot::{Slot, SlotSet},
    spread::{self, STRIPE_BYTES},
};
use hashbrown::HashTable;

use super::{
    name::{Name, NameHasher},
    name_index::NameIndex,
    sizes::Sizes,
    stored::Exchange,
    value::Value,
};

/// What a deadline takes in its table's B-tree, whose nodes are about two thirds full.
const DEADLINE_BYTES: usize = size_of::<(Deadline, Name)>() * 3 / 2;

/// Looking at this many records takes no longer than a search of their index would.
const UNINDEXED_RECORDS: usize = 8;

/// Where a record is.
#[derive(Clone, Copy)]
pub struct RecordKey<'a> {
    pub slot: Slot,
    /// A database's number, or a higher number for lanes and for receipts.
    pub namespace: u8,
    pub name: &'a [u8],
}

impl<'a> From<&'a Key> for RecordKey<'a> {
    fn from(key: &'a Key) -> Self {
        Self { slot: key.slot(), namespace: key.namespace_in(key.db()), name: key.name() }
    }
}

impl<'a> From<&'a Fragment> for RecordKey<'a> {
    fn from(fragment: &'a Fragment) -> Self {
        Self { slot: fragment.slot, namespace: fragment.namespace, name: &fragment.name }
    }
}

impl RecordKey<'_> {
    fn names(self, record: &Record) -> bool {
        record.name.namespace() == self.namespace && record.name.bytes() == self.name
    }
}

#[derive(Clone)]
pub struct Record {
    pub name: Name,
    pub value: Value,
    pub deadline: Option<Deadline>,
    /// The log entry that last changed the record, which gives the key its version.
    pub changed_at: LogPosition,
}

impl Record {
    pub fn is_expired_at(&self, time: UnixMs) -> bool {
        self.deadline.is_some_and(|deadline| deadline.has_passed(time))
    }

    /// Returns whether the record counts as removed at this time. Only a transaction removes a spread key.
    #[inline]
    pub fn is_gone_at(&self, time: UnixMs) -> bool {
        self.is_expired_at(time) && !self.is_head_or_lane()
    }

    pub fn is_lane(&self) -> bool {
        spread::lane_db(self.name.namespace()).is_some()
    }

    pub fn is_head_or_lane(&self) -> bool {
        self.value.is_head() || self.is_lane()
    }

    /// Returns whether this is a whole key that is long enough to be spread.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.value.slices().first().is_some_and(|bits| bits.len() > STRIPE_BYTES) && self.db().is_some()
    }

    pub fn owning_db(&self) -> Option<Db> {
        self.name.owning_db()
    }

    /// Returns the key's database, or `None` for a lane or a receipt.
    pub fn db(&self) -> Option<Db> {
        Db::new(self.name.namespace().into())
    }

    pub fn key(&self, slot: Slot) -> RecordKey<'_> {
        RecordKey { slot, namespace: self.name.namespace(), name: self.name.bytes() }
    }

    /// Returns the record's size with its entry in the hash table, wherever its chunks are.
    pub fn data_bytes(&self) -> u64 {
        size_of::<Self>() as u64 + 1 + self.sizes().data
    }

    /// Leaves out the entry in the hash table, except in the nominal sizes.
    fn sizes(&self) -> Sizes {
        const RECORD_BYTES: u64 = 128;
        let own_bytes = self.name.heap_bytes() + self.deadline.map_or(0, |_| DEADLINE_BYTES);
        Sizes::of_fixed(own_bytes, RECORD_BYTES + self.name.bytes().len() as u64) + self.value.sizes()
    }
}

/// The records of one slot.
#[derive(Clone)]
pub struct Table {
    records: HashTable<Record>,
    index: NameIndex,
    /// Those of the records that are swept.
    deadlines: BTreeSet<(Deadline, Name)>,
    /// How many keys each database has.
    counts: [u32; limits::DATABASES as usize],
    heads: u32,
    lanes: u32,
    /// How many whole keys are long enough to be spread.
    long_keys: u32,
    record_sizes: Sizes,
    hasher: NameHasher,
}

impl Table {
    pub fn new(hasher: NameHasher) -> Self {
        Self {
            records: HashTable::new(),
            index: NameIndex::default(),
            deadlines: BTreeSet::new(),
            counts: Default::default(),
            heads: 0,
            lanes: 0,
            long_keys: 0,
            record_sizes: Sizes::default(),
            hasher,
        }
    }

    pub fn records(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.records.iter()
    }

    pub fn get(&self, key: RecordKey) -> Option<&Record> {
        self.records.find(self.hasher.hash(key.name), |record| key.names(record))
    }

    /// Returns the keys of a database that begin with `prefix`.
    pub fn with_prefix<'a>(&'a self, slot: Slot, db: Db, prefix: &'a [u8]) -> Vec<&'a Record> {
        if self.records.len() <= UNINDEXED_RECORDS || prefix.is_empty() {
            return self.records().filter(|it| it.db() == Some(db) && it.name.bytes().starts_with(prefix)).collect();
        }
        let names = self.index.with_prefix(self.records().map(|record| &record.name), db, prefix);
        names.filter_map(|name| self.get(RecordKey { slot, namespace: db.into(), name: name.bytes() })).collect()
    }

    /// Returns how many keys of a database have not expired at this time.
    pub fn count(&self, db: Db, time: UnixMs) -> u64 {
        let expired = self.deadlines.iter().take_while(|(deadline, _)| deadline.has_passed(time));
        let expired = expired.filter(|(_, name)| name.namespace() == u8::from(db)).count();
        let heads = self.records().take_while(|_| self.heads > 0).filter(|record| record.value.is_head());
        let expired_heads = heads.filter(|head| head.db() == Some(db) && head.is_expired_at(time)).count();
        u64::from(self.counts[db.number() as usize]) - (expired + expired_heads) as u64
    }

    /// Yields the deadlines of a database's keys that have not expired at this time.
    pub fn deadlines(&self, db: Db, time: UnixMs) -> impl Iterator<Item = Deadline> {
        let may_have_any = self.counts[db.number() as usize] > 0 && (self.heads > 0 || !self.deadlines.is_empty());
        let records = self.records().take_while(move |_| may_have_any);
        let deadlines = records.filter(move |record| record.db() == Some(db)).filter_map(|record| record.deadline);
        deadlines.filter(move |deadline| !deadline.has_passed(time))
    }

    pub fn has_spread_keys(&self) -> bool {
        self.heads + self.lanes > 0
    }

    /// Returns whether any key is spread, or is long enough for that.
    pub fn has_heads_or_long_keys(&self) -> bool {
        self.heads + self.long_keys > 0
    }

    pub fn keys(&self) -> u64 {
        self.counts.iter().map(|&count| u64::from(count)).sum()
    }

    pub fn sizes(&self) -> Sizes {
        Sizes::of_fixed(size_of::<Self>() + self.records.allocation_size(), 0) + self.record_sizes
    }

    fn first_deadline(&self) -> UnixMs {
        self.deadlines.first().map_or(UnixMs::NEVER, |(deadline, _)| deadline.time())
    }

    fn insert(&mut self, record: Record) {
        if let Some(deadline) = record.deadline.filter(|_| !record.is_head_or_lane()) {
            self.deadlines.insert((deadline, record.name.clone()));
        }
        self.heads += u32::from(record.value.is_head());
        self.lanes += u32::from(record.is_lane());
        self.long_keys += u32::from(record.is_long());
        self.counts.get_mut(usize::from(record.name.namespace())).into_iter().for_each(|count| *count += 1);
        self.record_sizes += record.sizes();
        self.index.insert(&record.name);
        let hash = |record: &Record| self.hasher.hash(record.name.bytes());
        self.records.insert_unique(hash(&record), record, hash);
    }

    fn remove(&mut self, key: RecordKey) -> Option<Record> {
        let hash = self.hasher.hash(key.name);
        let (record, _) = self.records.find_entry(hash, |record| key.names(record)).ok()?.remove();
        if let Some(deadline) = record.deadline {
            self.deadlines.remove(&(deadline, record.name.clone()));
        }
        self.heads -= u32::from(record.value.is_head());
        self.lanes -= u32::from(record.is_lane());
        self.long_keys -= u32::from(record.is_long());
        self.counts.get_mut(usize::from(key.namespace)).into_iter().for_each(|count| *count -= 1);
        self.record_sizes -= record.sizes();
        self.index.remove(&record.name);
        if self.records.len() < self.records.capacity() / 8 {
            self.records.shrink_to(2 * self.records.len(), |record| self.hasher.hash(record.name.bytes()));
        }
        Some(record)
    }
}

#[derive(Clone)]
pub struct Keyspace {
    /// The table of each slot, up to the highest slot that was ever used. No table is empty.
    tables: Vec<Option<Arc<Table>>>,
    keys: u64,
    records: u64,
    heads: u64,
    lanes: u64,
    sizes: Sizes,
    earliest_deadline: UnixMs,
    hasher: NameHasher,
}

impl Keyspace {
    pub fn new(hasher: NameHasher) -> Self {
        Self {
            tables: Vec::new(),
            keys: 0,
            records: 0,
            heads: 0,
            lanes: 0,
            sizes: Sizes::default(),
            earliest_deadline: UnixMs::NEVER,
            hasher,
        }
    }

    pub fn hasher(&self) -> NameHasher {
        self.hasher
    }

    /// Returns how many keys users have, in all databases.
    pub fn keys(&self) -> u64 {
        self.keys
    }

    #[inline]
    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub fn receipts(&self) -> u64 {
        self.records - self.keys - self.lanes
    }

    /// Returns whether there is any head or lane.
    #[inline]
    pub fn has_spread_keys(&self) -> bool {
        self.heads + self.lanes > 0
    }

    /// Returns a time before which no record expires.
    pub fn earliest_deadline(&self) -> UnixMs {
        self.earliest_deadline
    }

    pub fn table(&self, slot: Slot) -> Option<&Arc<Table>> {
        self.tables.get(slot.index())?.as_ref()
    }

    pub fn get(&self, key: RecordKey) -> Option<&Record> {
        self.table(key.slot)?.get(key)
    }

    pub fn put(&mut self, key: RecordKey, value: Value, deadline: Option<Deadline>, changed_at: LogPosition) {
        self.edit_table(key.slot, |table| {
            let name = table.remove(key).map_or_else(|| Name::new(key.namespace, key.name), |old| old.name);
            table.insert(Record { name, value, deadline, changed_at });
        });
        if let Some(deadline) = deadline {
            self.earliest_deadline = self.earliest_deadline.min(deadline.time());
        }
    }

    pub fn remove(&mut self, key: RecordKey) -> Option<Record> {
        self.get(key)?;
        self.edit_table(key.slot, |table| table.remove(key))
    }

    /// Changes a value in place. Returns `None` if there is no such record.
    pub fn edit<T>(
        &mut self,
        key: RecordKey,
        changed_at: LogPosition,
        edit: impl FnOnce(&mut Value) -> T,
    ) -> Option<T> {
        let table = Arc::make_mut(self.tables.get_mut(key.slot.index())?.as_mut()?);
        let record = table.records.find_mut(table.hasher.hash(key.name), |record| key.names(record))?;
        let (before, was_long) = (record.value.sizes(), record.is_long());
        let result = edit(&mut record.value);
        table.long_keys = table.long_keys + u32::from(record.is_long()) - u32::from(was_long);
        let after = record.value.sizes();
        record.changed_at = changed_at;
        table.record_sizes = table.record_sizes + after - before;
        self.sizes = self.sizes + after - before;
        Some(result)
    }

    /// Shows the bitmaps of one slot to `exchange`. No key's version changes.
    pub fn exchange_in(&mut self, slot: Slot, exchange: Exchange) {
        let records = self.table(slot).into_iter().flat_map(|table| table.records());
        let exchanged = records.filter_map(|record| Some((record.value.exchanged(exchange)?, record.clone())));
        for (value, record) in exchanged.collect::<Vec<_>>() {
            self.edit(record.key(slot), record.changed_at, |old| *old = value);
        }
    }

    pub fn retain(&mut self, slot: Slot, keep: impl Fn(&Record) -> bool) {
        let Some(table) = self.table(slot).filter(|table| !table.records().all(&keep)) else { return };
        let mut kept = Table::new(self.hasher);
        table.records().filter(|record| keep(record)).for_each(|record| kept.insert(record.clone()));
        self.set_table(slot, Some(Arc::new(kept)));
    }

    pub fn remove_databases(&mut self, databases: DbSet) {
        for slot in Slot::all().take(if databases.is_empty() { 0 } else { self.tables.len() }) {
            self.retain(slot, |record| !record.owning_db().is_some_and(|db| databases.contains(db)));
        }
    }

    /// Replaces these slots with those of another keyspace.
    pub fn replace(&mut self, slots: &SlotSet, other: &Self) {
        slots.iter().for_each(|slot| self.set_table(slot, other.table(slot).cloned()));
        self.earliest_deadline = self.earliest_deadline.min(other.earliest_deadline);
    }

    /// Removes every record of these slots.
    pub fn clear(&mut self, slots: &SlotSet) {
        slots.iter().for_each(|slot| self.set_table(slot, None));
    }

    /// Returns a clone of only these slots.
    pub fn subset(&self, slots: &SlotSet) -> Self {
        let mut subset = Self::new(self.hasher);
        subset.replace(slots, self);
        subset
    }

    /// Returns the tables one by one, so that each can be freed as soon as the caller is done with it.
    pub fn into_tables(self) -> impl Iterator<Item = (Slot, Arc<Table>)> + Send {
        Slot::all().zip(self.tables).filter_map(|(slot, table)| Some((slot, table?)))
    }

    /// Removes up to `budget` expired records.
    pub fn sweep(&mut self, time: UnixMs, mut budget: usize) {
        if self.earliest_deadline > time {
            return;
        }
        self.earliest_deadline = UnixMs::NEVER;
        for slot in Slot::all().take(self.tables.len()) {
            while let Some((deadline, name)) = self.table(slot).and_then(|table| table.deadlines.first()) {
                if !deadline.has_passed(time) || budget == 0 {
                    break;
                }
                let name = name.clone();
                self.remove(RecordKey { slot, namespace: name.namespace(), name: name.bytes() });
                budget -= 1;
            }
            let first = self.table(slot).map_or(UnixMs::NEVER, |table| table.first_deadline());
            self.earliest_deadline = self.earliest_deadline.min(first);
        }
    }

    fn edit_table<T>(&mut self, slot: Slot, edit: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.take_table(slot).unwrap_or_else(|| Arc::new(Table::new(self.hasher)));
        let result = edit(Arc::make_mut(&mut table));
        self.set_table(slot, Some(table));
        result
    }

    fn take_table(&mut self, slot: Slot) -> Option<Arc<Table>> {
        let table = self.tables.get_mut(slot.index())?.take()?;
        self.keys -= table.keys();
        self.records -= table.records.len() as u64;
        self.heads -= u64::from(table.heads);
        self.lanes -= u64::from(table.lanes);
        self.sizes -= table.sizes();
        Some(table)
    }

    fn set_table(&mut self, slot: Slot, table: Option<Arc<Table>>) {
        self.take_table(slot);
        let Some(table) = table.filter(|table| !table.records.is_empty()) else { return };
        self.keys += table.keys();
        self.records += table.records.len() as u64;
        self.heads += u64::from(table.heads);
        self.lanes += u64::from(table.lanes);
        self.sizes += table.sizes();
        if self.tables.len() <= slot.index() {
            self.tables.resize(slot.index() + 1, None);
        }
        self.tables[slot.index()] = Some(table);
    }
}
