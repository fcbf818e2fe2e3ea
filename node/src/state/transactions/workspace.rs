//! One transaction's keys at one shard, as that transaction sees them.
//!
//! The shard's own keys do not change until the transaction commits. Time stands still for it, as in Redis: a key that it
//! has locked does not expire for it.

use std::{collections::BTreeMap, sync::Arc};

use bitshard_core::{DbSet, UnixMs, command::Command, fragment::LogPosition};

use super::claim::{Address, Claim};
use crate::state::{
    keyspace::{Keyspace, Record, RecordKey},
    sizes::Sizes,
    stored::Exchange,
};

#[derive(Clone)]
pub struct Workspace {
    pub age: u64,
    /// The shard's clock at the transaction's first part.
    pub clock: UnixMs,
    pub(super) keys: BTreeMap<Address, Holding>,
    /// The databases that are locked whole.
    pub(super) databases: DbSet,
    /// The transaction's FLUSH and SWAPDB commands, which run when it commits.
    pub(super) flushes: Vec<Command>,
    /// The sizes of what it has added. A snapshot keeps only the nominal one.
    pub(super) added: Sizes,
}

/// What a transaction has of a key that it has locked.
#[derive(Clone)]
pub enum Holding {
    /// The shard's own record, or its lack of one, still holds.
    AsItWas,
    /// An unchanged record with a deadline. The shard may sweep its own meanwhile.
    Pinned(Record),
    /// `None` if the transaction has removed the key.
    Written(Option<Record>),
}

impl Workspace {
    pub(super) fn new(age: u64, clock: UnixMs) -> Self {
        Self {
            age,
            clock,
            keys: BTreeMap::new(),
            databases: DbSet::default(),
            flushes: Vec::new(),
            added: Sizes::default(),
        }
    }

    /// Returns the transaction's own record of a key, or `None` if the shard's record holds.
    pub fn own_record(&self, key: RecordKey) -> Option<Option<&Record>> {
        let address = Address::from(key);
        match self.keys.get(&address) {
            Some(Holding::Pinned(record)) => Some(Some(record)),
            Some(Holding::Written(record)) => Some(record.as_ref()),
            Some(Holding::AsItWas) | None => address.is_in(self.flushed()).then_some(None),
        }
    }

    /// Returns the databases that the transaction has emptied.
    pub(super) fn flushed(&self) -> DbSet {
        let mut all = DbSet::default();
        self.flushes.iter().filter_map(Command::whole_slots).for_each(|(databases, _)| all.add(databases));
        all
    }

    pub(super) fn written(&self) -> impl Iterator<Item = (&Address, &Option<Record>)> {
        self.keys.iter().filter_map(|(key, holding)| match holding {
            Holding::Written(record) => Some((key, record)),
            Holding::AsItWas | Holding::Pinned(_) => None,
        })
    }

    /// Takes in what a part has done. It ran at `position` on `after`, which began as `before`: the claim's keys alone.
    pub(super) fn absorb(
        &mut self,
        commands: &[Command],
        claim: &Claim,
        [before, after]: [&Keyspace; 2],
        position: LogPosition,
    ) {
        self.databases.add(claim.databases);
        self.added += after.sizes().growth_since(before.sizes());
        for flush in commands.iter().filter(|command| command.writes() && command.whole_slots().is_some()) {
            let databases = flush.whole_slots().map(|(databases, _)| databases).unwrap_or_default();
            let emptied = self.keys.iter_mut().filter(|(key, _)| key.is_in(databases));
            emptied.for_each(|(_, holding)| *holding = Holding::AsItWas);
            self.flushes.push(flush.clone());
        }
        for key in &claim.keys {
            let holding = self.keys.entry(key.clone()).or_insert(Holding::AsItWas);
            match (before.get(key.key()), after.get(key.key())) {
                (Some(_), None) => *holding = Holding::Written(None),
                (_, Some(record)) if record.changed_at == position => *holding = Holding::Written(Some(record.clone())),
                (_, Some(record)) if record.deadline.is_some() && matches!(holding, Holding::AsItWas) => {
                    *holding = Holding::Pinned(record.clone());
                }
                _ => {}
            }
        }
    }

    /// Each of a transaction's records is dirty only until the next spill.
    pub(super) fn exchange_bitmaps(this: &mut Arc<Self>, exchange: Exchange) {
        let exchanged = this.keys.iter().filter_map(|(key, holding)| {
            let mut exchanged =
                |record: &Record| Some(Record { value: record.value.exchanged(exchange)?, ..record.clone() });
            let holding = match holding {
                Holding::Pinned(record) => Holding::Pinned(exchanged(record)?),
                Holding::Written(Some(record)) => Holding::Written(Some(exchanged(record)?)),
                Holding::AsItWas | Holding::Written(None) => return None,
            };
            Some((key.clone(), holding))
        });
        let exchanged: Vec<_> = exchanged.collect();
        if !exchanged.is_empty() {
            let Self { keys, added, .. } = Arc::make_mut(this);
            keys.extend(exchanged);
            *added = Sizes { heap: added.fixed(), dirty: 0, ..*added };
        }
    }

    /// Returns all of a shard's keys as the transaction sees them, if `keys` are the shard's own.
    pub(in crate::state) fn overlaid_on(&self, mut keys: Keyspace) -> Keyspace {
        keys.remove_databases(self.flushed());
        for (key, holding) in &self.keys {
            match holding {
                Holding::AsItWas => {}
                Holding::Pinned(record) | Holding::Written(Some(record)) => {
                    keys.put(key.key(), record.value.clone(), record.deadline, record.changed_at);
                }
                Holding::Written(None) => _ = keys.remove(key.key()),
            }
        }
        keys
    }
}
