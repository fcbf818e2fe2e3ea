//! What a piece of work needs to find unlocked.

use std::collections::BTreeSet;

use bitshard_core::{
    DbSet, Key,
    command::Command,
    slot::{Slot, SlotSet},
};

use crate::state::{commands::keys_of, keyspace::RecordKey, name::Name};

/// A [`RecordKey`] that owns its name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub slot: Slot,
    name: Name,
}

impl From<RecordKey<'_>> for Address {
    fn from(key: RecordKey<'_>) -> Self {
        Self { slot: key.slot, name: Name::new(key.namespace, key.name) }
    }
}

impl Address {
    pub fn key(&self) -> RecordKey<'_> {
        RecordKey { slot: self.slot, namespace: self.name.namespace(), name: self.name.bytes() }
    }

    /// A receipt is in no database.
    pub fn is_in(&self, databases: DbSet) -> bool {
        self.name.owning_db().is_some_and(|db| databases.contains(db))
    }
}

#[derive(Default)]
pub struct Claim {
    pub keys: BTreeSet<Address>,
    /// Every key of these databases.
    pub databases: DbSet,
    /// Every key of these slots, which a move claims.
    pub slots: Option<SlotSet>,
}

impl Claim {
    pub fn of_commands(commands: &[Command]) -> Self {
        let mut claim = Self::default();
        for command in commands {
            match command.whole_slots() {
                Some((databases, _)) => claim.databases.add(databases),
                None => claim.keys.extend(keys_of(command).map(Address::from)),
            }
        }
        claim
    }

    pub fn of_keys<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Self {
        Self { keys: keys.into_iter().map(|key| RecordKey::from(key).into()).collect(), ..Self::default() }
    }

    /// Returns whether the claim is of more than the keys that it names.
    pub fn is_wide(&self) -> bool {
        !self.databases.is_empty() || self.slots.is_some()
    }

    pub fn covers(&self, key: &Address) -> bool {
        key.is_in(self.databases)
            || self.slots.as_ref().is_some_and(|slots| slots.contains(key.slot))
            || self.keys.contains(key)
    }

    /// Returns whether the claim includes any key of these databases.
    pub fn reaches_into(&self, databases: DbSet) -> bool {
        !databases.is_empty()
            && (self.databases.overlaps(databases)
                || self.slots.is_some()
                || self.keys.iter().any(|key| key.is_in(databases)))
    }

    /// Returns whether a transaction that locks `other` would stand in this claim's way.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.reaches_into(other.databases)
            || if self.is_wide() {
                other.keys.iter().any(|key| self.covers(key))
            } else {
                !self.keys.is_disjoint(&other.keys)
            }
    }
}
