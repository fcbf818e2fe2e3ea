//! Finding keys as of the shard's clock, and as a transaction sees them.

use std::{cell::Cell, sync::LazyLock};

use bitshard_bitmap::Bitmap;
use bitshard_core::{
    Db, Fault, IdSpace, Incarnation, Scale, UnixMs, Version, command::Command, slot::SlotSet, source::Source,
    transaction::TransactionId,
};

use super::keys_of;
use crate::state::{
    creations::Creations,
    dictionary::Dictionary,
    keyspace::{Keyspace, Record, RecordKey},
    name::NameHasher,
    stages::Stages,
    transactions::Workspace,
    value::Value,
};

static NO_BITS: LazyLock<Bitmap> = LazyLock::new(Bitmap::new);
static NO_NAMES: LazyLock<Dictionary> = LazyLock::new(|| Dictionary::new(NameHasher::from(0)));

type NumberSlices<'a> = (Scale, &'a [Bitmap]);

/// A view of the keys as of the shard's clock.
pub struct Reader<'a> {
    keys: &'a Keyspace,
    stages: &'a Stages,
    creations: &'a Creations,
    incarnation: Option<Incarnation>,
    /// The transaction that reads, if it holds keys here.
    transaction: Option<(TransactionId, &'a Workspace)>,
    clock: UnixMs,
    /// The node's own time, which may be ahead of the shard's clock.
    now: UnixMs,
    saw_due_key: Cell<bool>,
}

/// A clone of all that some commands can read, so that they can run without the state's lock.
pub struct Detached {
    keys: Keyspace,
    stages: Stages,
    creations: Creations,
    incarnation: Option<Incarnation>,
    clock: UnixMs,
    now: UnixMs,
}

impl Detached {
    pub fn reader(&self) -> Reader<'_> {
        Reader::new(&self.keys, &self.stages, &self.creations, self.incarnation, self.clock, self.now)
    }
}

impl<'a> Reader<'a> {
    pub(in crate::state) fn new(
        keys: &'a Keyspace,
        stages: &'a Stages,
        creations: &'a Creations,
        incarnation: Option<Incarnation>,
        clock: UnixMs,
        now: UnixMs,
    ) -> Self {
        let (now, saw_due_key) = (now.max(clock), Cell::new(false));
        Self { keys, stages, creations, incarnation, transaction: None, clock, now, saw_due_key }
    }

    pub(in crate::state) fn within(self, transaction: Option<(TransactionId, &'a Workspace)>) -> Self {
        Self { transaction, ..self }
    }

    pub(super) fn now(&self) -> UnixMs {
        self.now
    }

    /// Returns whether it has read a key whose deadline has passed by the node's time, but not yet by the shard's
    /// clock. Only a log entry may expire that key, or a later leader with a slower clock would bring it back. So the
    /// caller must log a tick and read again.
    pub fn saw_due_key(&self) -> bool {
        self.saw_due_key.get()
    }

    pub fn hasher(&self) -> NameHasher {
        self.keys.hasher()
    }

    /// Returns a clone of the keys that these commands can read.
    pub fn extract(&self, commands: &[Command]) -> Keyspace {
        let mut extract = Keyspace::new(self.hasher());
        for key in commands.iter().flat_map(keys_of) {
            if let Some(record) = self.record(key) {
                extract.put(key, record.value.clone(), record.deadline, record.changed_at);
            }
        }
        extract
    }

    pub fn detach(&self, commands: &[Command]) -> Detached {
        let Self { stages, creations, incarnation, clock, now, .. } = *self;
        let (keys, stages, creations) = (self.extract(commands), stages.clone(), creations.clone());
        Detached { keys, stages, creations, incarnation, clock, now }
    }

    /// Returns a clone of these slots, and the time by which some of its keys may have expired.
    pub fn clone_slots(&self, slots: &SlotSet) -> (Keyspace, UnixMs) {
        if self.clock < self.now && self.keys.earliest_deadline() <= self.now {
            self.saw_due_key.set(true);
        }
        let Some((_, workspace)) = self.transaction else { return (self.keys.subset(slots), self.clock) };
        // The keys that a transaction has locked do not expire for it, whereas all others go by the shard's clock.
        let mut keys = self.keys.clone();
        keys.sweep(self.clock, usize::MAX);
        (workspace.overlaid_on(keys).subset(slots), workspace.clock)
    }

    /// Returns a key's record, unless the key is missing or has expired. A head or a lane outlasts its deadline.
    pub fn record(&self, key: RecordKey) -> Option<&'a Record> {
        if let Some(own) = self.transaction.and_then(|(_, workspace)| workspace.own_record(key)) {
            return own;
        }
        let record = self.keys.get(key).filter(|record| !record.is_gone_at(self.clock))?;
        if record.is_gone_at(self.now) {
            self.saw_due_key.set(true);
        }
        Some(record)
    }

    /// Returns the version of a key's value, by which other shards cache it.
    pub fn version(&self, key: RecordKey) -> Version {
        // A transaction may abort, so its own records must not pass for the shard's.
        let own = self.transaction.filter(|(_, workspace)| workspace.own_record(key).is_some());
        let incarnation = own.map(|(id, _)| Incarnation(id.session.0 ^ id.serial)).or(self.incarnation);
        let found = incarnation.zip(self.record(key));
        found.map_or(Version::ABSENT, |(incarnation, record)| record.changed_at.version_in(incarnation))
    }

    /// Returns a version that also differs once a missing key has come and gone.
    pub fn watched_version(&self, key: RecordKey) -> [u8; 24] {
        let numbers = match self.version(key) {
            // No entry has this term.
            Version::ABSENT => [Incarnation::or_zero(self.incarnation), u64::MAX, self.creations.last(key)],
            Version { incarnation, term, index } => [incarnation.0, term, index],
        };
        numbers.map(u64::to_be_bytes).as_flattened().try_into().expect("three numbers take 24 bytes")
    }

    /// Returns a key's bitmap, or `None` if the key is missing.
    pub fn bitmap(&self, key: RecordKey) -> Result<Option<&'a Bitmap>, Fault> {
        self.record(key).map(|record| record.value.bitmap()).transpose()
    }

    /// Returns a key's bitmap, or an empty one if the key is missing.
    pub fn bits(&self, key: RecordKey) -> Result<&'a Bitmap, Fault> {
        Ok(self.bitmap(key)?.unwrap_or(&NO_BITS))
    }

    /// Returns a key as a query reads it: its first slice, and if it holds numbers, their scale and their other slices.
    pub fn operand(&self, key: RecordKey) -> Result<(&'a Bitmap, Option<NumberSlices<'a>>), Fault> {
        let Some(Record { value, .. }) = self.record(key) else { return Ok((&NO_BITS, None)) };
        let (first, more) = value.slices().split_first().ok_or(Fault::WrongType)?;
        Ok((first, value.scale().map(|scale| (scale, more))))
    }

    /// Returns a number that rises whenever a key with this prefix is created.
    pub fn last_creation(&self, db: Db, prefix: &[u8]) -> u64 {
        self.creations.last_with_prefix(db, prefix)
    }

    /// Returns the dictionaries that a key remembers.
    pub fn ids(&self, key: RecordKey) -> IdSpace {
        self.record(key).map_or(IdSpace::RAW, |record| record.value.ids().clone())
    }

    /// Returns a key's dictionary, or an empty one if the key is missing.
    pub fn names(&self, key: RecordKey) -> Result<&'a Dictionary, Fault> {
        self.record(key).map_or(Ok(&NO_NAMES), |record| record.value.dictionary())
    }

    /// Returns the value that a command brings.
    pub fn source(&self, source: &Source) -> Result<Value, Fault> {
        Ok(match source {
            Source::Raw(bytes) => Value::Bitmap(Bitmap::from_bytes(bytes)?),
            Source::Encoded(encoded) => Value::decode(encoded, self.hasher())?,
            Source::Staged(staged) => self.stages.value(staged).expect("`admit` has found every stage").clone(),
        })
    }
}
