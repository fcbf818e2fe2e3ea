//! What a transaction locks. There is no I/O here.
//!
//! A transaction takes all its locks first, and keeps them to its end. Only a routine takes more as it goes.
//!
//! The operands of a lone BITOP or query are not kept. They are read at one instant after the locks are taken, and that
//! becomes the transaction's instant. So a month's BITOP does not keep writers from today's key while it works.

use std::collections::{BTreeMap, BTreeSet};

use bitshard_cluster::map::Owners;
use bitshard_core::{
    Db, Key, ShardId,
    command::{Command, Inspect, LockDatabase},
    request::{Clear, Request},
    slot::{Slot, SlotSet},
};
use bytes::Bytes;

#[derive(Default)]
pub struct Footprint {
    /// The keys that stay locked to the end.
    pub kept: Vec<Key>,
    /// The databases that are locked whole. `None` stands for all.
    pub databases: BTreeSet<Option<Db>>,
    /// The operands of the one evaluation, but for those that are kept.
    pub inputs: Vec<Key>,
    /// The shard that should decide, if it has any of the kept keys.
    pub home: Option<ShardId>,
}

impl Footprint {
    pub fn of_commands<'a>(commands: impl IntoIterator<Item = &'a Command>) -> Self {
        Self { kept: commands.into_iter().flat_map(keys_of).collect(), ..Self::default() }
    }

    /// Takes each request with whether it runs as plain commands, and any further keys.
    pub fn of_requests<'a>(requests: impl Iterator<Item = (&'a Request, bool)>, mut kept: BTreeSet<Key>) -> Self {
        let (mut databases, mut inputs, mut evaluations) = (BTreeSet::new(), BTreeSet::new(), 0);
        let mut has_routine = false;
        for (request, is_plain) in requests {
            if let Some(query) = request.query() {
                evaluations += usize::from(!is_plain);
                // A measure may evaluate several times.
                let stay_locked = is_plain || matches!(request, Request::Measure { .. });
                if stay_locked { &mut kept } else { &mut inputs }.extend(query.operands());
                databases.extend(request.has_globs().then_some(Some(query.db)));
            }
            match request {
                Request::Command(command) => kept.extend(keys_of(command)),
                Request::Delete(keys) | Request::Exists(keys) | Request::GetMany(keys) => kept.extend(keys.clone()),
                Request::SetMany { pairs, .. } => kept.extend(pairs.iter().map(|(key, _)| key.clone())),
                Request::Store { query, destination, .. } => kept.extend([Key::new(query.db, destination.clone())]),
                Request::List { .. } | Request::Measure { .. } => kept.extend(request.naming_dictionary()),
                Request::Rename { source, destination, .. } | Request::Copy { source, destination, .. } => {
                    kept.extend([source.clone(), destination.clone()]);
                }
                Request::MarkNames { dictionary, key, .. } => kept.extend([dictionary.clone(), key.clone()]),
                Request::ForgetNames { dictionary, clear: Clear::Nowhere, .. } => kept.extend([dictionary.clone()]),
                Request::ForgetNames { dictionary, .. } | Request::Attach { dictionary, .. } => {
                    databases.insert(Some(dictionary.db()));
                }
                Request::Flush(db) => _ = databases.insert(*db),
                Request::SwapDatabases(..) => _ = databases.insert(None),
                Request::Routine { keys, .. } => {
                    kept.extend(keys.clone());
                    has_routine = true;
                }
                Request::Count(_) => {}
                // These are not of one instant, even in a transaction.
                Request::Scan(..)
                | Request::Keys { .. }
                | Request::DbSize(_)
                | Request::DbStats(_)
                | Request::RandomKey(_) => {}
                Request::Identified { .. } => unreachable!("the dispatcher has taken every id off"),
            }
        }
        // A routine may write any key, and a command on a whole database any of its own.
        let may_be_written =
            |key: &Key| has_routine || databases.contains(&None) || databases.contains(&Some(key.db()));
        kept.extend(inputs.iter().filter(|key| evaluations > 1 || may_be_written(key)).cloned());
        let inputs = inputs.difference(&kept).cloned().collect();
        Self { kept: kept.into_iter().collect(), databases, inputs, home: None }
    }

    /// Returns the shards that hold a lock to the end.
    pub fn kept_shards(&self, owners: &Owners) -> BTreeSet<ShardId> {
        let all = Slot::all().take_while(|_| !self.databases.is_empty());
        self.kept.iter().map(Key::slot).chain(all).map(|slot| owners.of(slot)).collect()
    }

    /// Returns commands that do nothing but take the locks.
    pub fn locks(&self, owners: &Owners, locks_inputs: bool) -> Vec<Command> {
        let keys = self.kept.iter().chain(self.inputs.iter().filter(|_| locks_inputs));
        let mut locks: Vec<Command> = keys.map(|key| Command::new(key.clone(), Inspect::Exists)).collect();
        for &db in &self.databases {
            let lock = |slots| Command::new(key_of(db), LockDatabase { all_databases: db.is_none(), slots });
            locks.extend(slots_by_owner(owners, &SlotSet::full()).into_values().map(lock));
        }
        locks
    }
}

/// Returns the key of a command on a whole database, or on all.
pub fn key_of(db: Option<Db>) -> Key {
    Key::new(db.unwrap_or_default(), Bytes::new())
}

pub fn keys_of(command: &Command) -> impl Iterator<Item = Key> {
    let others = command.other_keys().map(|(db, name)| Key::new(db, Bytes::copy_from_slice(name)));
    others.chain([command.key.clone()])
}

pub fn slots_by_owner(owners: &Owners, slots: &SlotSet) -> BTreeMap<ShardId, SlotSet> {
    let mut by_owner = BTreeMap::<ShardId, SlotSet>::new();
    slots.iter().for_each(|slot| by_owner.entry(owners.of(slot)).or_default().insert(slot));
    by_owner
}

#[cfg(test)]
mod tests {
    use bitshard_query::BitOp;

    use super::*;

    #[test]
    fn an_operand_that_the_transaction_may_write_stays_locked_to_the_end() {
        let count = Request::Count(BitOp::Or.query(Db::default(), ["a".into(), "b".into()]).unwrap());
        let inputs = |other: Request| {
            Footprint::of_requests([(&other, false), (&count, false)].into_iter(), BTreeSet::new()).inputs.len()
        };
        let flush = |number| Request::Flush(Db::new(number));
        assert_eq!([flush(1), flush(0), Request::Flush(None), count.clone()].map(inputs), [2, 0, 0, 0]);
    }
}
