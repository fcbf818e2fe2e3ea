//! What a shard knows of spread keys. It stores heads and lanes, and routers do all that spans them.
//!
//! No tick removes a head or a lane, since each shard has a clock of its own. A shard instead refuses a command on one
//! that is past its deadline. The router then asks the head, and removes the whole key in a transaction.

use std::sync::Arc;

use bitshard_core::{
    Key, Refusal, UnixMs,
    command::{Command, Need},
    slot::Slot,
    spread::{Census, CensusRequest},
};
use bytes::Bytes;

use super::{
    State,
    commands::keys_of,
    keyspace::{Keyspace, Table},
};

/// The most keys that one census names for removal, and the most for conversion.
const CHORES: usize = 256;

impl State {
    /// Refuses commands from a router that takes a spread key for a whole one, or counts on a lane that is not there.
    pub fn check_layouts<'a>(
        &self,
        commands: impl IntoIterator<Item = &'a Command>,
        now: UnixMs,
    ) -> Result<(), Refusal> {
        let (now, has_spread_keys) = (now.max(self.clock), self.keys.has_spread_keys());
        let fits = |command: &Command| {
            if command.key.lane().is_some() {
                return self.keys.get((&command.key).into()).is_some_and(|lane| !lane.is_expired_at(now));
            }
            if !has_spread_keys {
                return true;
            }
            let records = keys_of(command).filter_map(|key| self.keys.get(key));
            let mut heads = records.filter(|record| record.value.is_head());
            match command.op.need() {
                // Flushing shard by shard would leave parts of keys.
                Need::Nothing => command.whole_slots().is_none(),
                Need::Head => heads.all(|head| !head.is_expired_at(now)),
                Need::Lanes => heads.next().is_none(),
            }
        };
        if commands.into_iter().all(fits) { Ok(()) } else { Err(Refusal::Spread) }
    }
}

impl Keyspace {
    /// Returns the tables that have a head, or a bitmap that is long enough to be spread.
    pub fn tables_for_census(&self) -> Vec<(Slot, Arc<Table>)> {
        let tables = Slot::all().filter_map(|slot| Some((slot, self.table(slot)?)));
        tables.filter(|(_, table)| table.has_heads_or_long_keys()).map(|(slot, table)| (slot, table.clone())).collect()
    }
}

pub fn take_census(mut tables: Vec<(Slot, Arc<Table>)>, request: &CensusRequest, now: UnixMs) -> Census {
    let counts = vec![0; request.prefixes.list().len()];
    let mut census = Census { spread: counts.clone(), to_spread: counts, ..Census::default() };
    let mut to_convert = Vec::new();
    let first = tables.partition_point(|(slot, _)| *slot < request.first_slot);
    tables.rotate_left(first);
    for (_, table) in tables {
        for (db, record) in table.records().filter_map(|record| Some((record.db()?, record))) {
            let (is_spread, name) = (record.value.is_head(), record.name.bytes());
            let add_to = |keys: &mut Vec<Key>| {
                keys.extend((keys.len() < CHORES).then(|| Key::new(db, Bytes::copy_from_slice(name))))
            };
            if record.is_expired_at(now) {
                if is_spread {
                    add_to(&mut census.chores);
                }
            } else if is_spread || record.is_long() {
                let counts = if is_spread { &mut census.spread } else { &mut census.to_spread };
                let is_wanted = request.prefixes.matching(db, name).map(|place| counts[place] += 1).count() > 0;
                census.to_make_whole += u64::from(is_spread && !is_wanted);
                if is_spread != is_wanted {
                    add_to(&mut to_convert);
                }
            }
        }
    }
    // Removals go first, since conversions may need the room.
    census.chores.extend(to_convert);
    census
}
