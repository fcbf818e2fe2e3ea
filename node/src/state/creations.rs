//! When keys were last created, so that a missing key has a version too.
//!
//! A key that is missing twice may have existed in between, and WATCH must notice that. Remembering every name would
//! have no bound. So names are hashed into groups, and a missing key's version is the entry that last created any key
//! of its group. It may change for another key's sake, but never fails to change for its own.
//!
//! The first few bytes of names have groups too. By those, a query with a glob notices a key that it has not listed.

use std::sync::Arc;

use bitshard_core::{Db, Malformed, Wire, fragment::LogPosition, wire::check};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::keyspace::RecordKey;

// The stored format depends on these three constants, and on the hash.
const GROUPS: usize = 16_384;
/// The lengths of the prefixes that are noted. A glob goes by the longest that it begins with. Their groups follow those of
/// the names. Longer prefixes would mostly be unique, and so disturb every group.
const PREFIX_BYTES: [usize; 4] = [0, 2, 4, 8];
const ALL_GROUPS: usize = GROUPS + GROUPS / 4;

/// The index of a log entry for each group. It is empty until the first is noted, which needs feature level 2.
#[derive(Clone, Default)]
pub struct Creations(Arc<Vec<u64>>);

impl Creations {
    pub fn last(&self, key: RecordKey) -> u64 {
        self.0.get(group_of(key)).copied().unwrap_or(0)
    }

    pub fn note(&mut self, key: RecordKey, position: LogPosition) {
        let groups = Arc::make_mut(&mut self.0);
        groups.resize(ALL_GROUPS, 0);
        groups[group_of(key)] = position.index;
        if let Some(db) = Db::new(key.namespace.into()) {
            groups_of_prefixes(db, key.name).for_each(|group| groups[group] = position.index);
        }
    }

    /// Returns a number that rises whenever a key with this prefix is created.
    pub fn last_with_prefix(&self, db: Db, prefix: &[u8]) -> u64 {
        groups_of_prefixes(db, prefix).last().and_then(|group| self.0.get(group)).copied().unwrap_or(0)
    }

    /// For slots that arrive from another shard, where any key may have come and gone.
    pub fn note_all(&mut self, position: LogPosition) {
        self.0 = Arc::new(vec![position.index; ALL_GROUPS]);
    }
}

fn group_of(key: RecordKey) -> usize {
    xxh3_64_with_seed(key.name, key.namespace.into()) as usize % GROUPS
}

fn groups_of_prefixes(db: Db, name: &[u8]) -> impl Iterator<Item = usize> {
    let hashes =
        PREFIX_BYTES.iter().map_while(move |&len| Some(xxh3_64_with_seed(name.get(..len)?, db.number().into())));
    hashes.map(|hash| GROUPS + hash as usize % (ALL_GROUPS - GROUPS))
}

impl Wire for Creations {
    type Message = Vec<u64>;

    fn from_message(mut groups: Vec<u64>) -> Result<Self, Malformed> {
        // A snapshot may lack the prefixes' groups. Any of them may then have had the last creation.
        if groups.len() == GROUPS {
            groups.resize(ALL_GROUPS, groups.iter().copied().max().unwrap_or(0));
        }
        check([0, ALL_GROUPS].contains(&groups.len()), "the creations of keys").map(|()| Self(Arc::new(groups)))
    }

    fn to_message(&self) -> Vec<u64> {
        self.0.to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_groups_of_names_alone_open() {
        let creations = Creations::from_message((0..GROUPS as u64).collect()).unwrap();
        assert_eq!(creations.to_message()[..3], [0, 1, 2]);
        assert_eq!(creations.last_with_prefix(Db::default(), b"country:"), GROUPS as u64 - 1);
        assert!(Creations::from_message(vec![0; GROUPS + 1]).is_err());
    }
}
