//! When keys were last created, so that a missing key has a version too.
//!
//! A key that is missing twice may have existed in between, and WATCH must notice that. Remembering every name would
//! have no bound. So names are hashed into groups, and a missing key's version is the entry that last created any key
//! of its group. It may change for another key's sake, but never fails to change for its own.

use std::sync::Arc;

use bitshard_core::{Malformed, Wire, fragment::LogPosition, wire::check};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::keyspace::RecordKey;

/// The stored format depends on this, and on the hash.
const GROUPS: usize = 16_384;

/// The index of a log entry for each group. It is empty until the first is noted, which needs feature level 2.
#[derive(Clone, Default)]
pub struct Creations(Arc<Vec<u64>>);

impl Creations {
    pub fn last(&self, key: RecordKey) -> u64 {
        self.0.get(group_of(key)).copied().unwrap_or(0)
    }

    pub fn note(&mut self, key: RecordKey, position: LogPosition) {
        let groups = Arc::make_mut(&mut self.0);
        groups.resize(GROUPS, 0);
        groups[group_of(key)] = position.index;
    }

    /// For slots that arrive from another shard, where any key may have come and gone.
    pub fn note_all(&mut self, position: LogPosition) {
        self.0 = Arc::new(vec![position.index; GROUPS]);
    }
}

fn group_of(key: RecordKey) -> usize {
    xxh3_64_with_seed(key.name, key.namespace.into()) as usize % GROUPS
}

impl Wire for Creations {
    type Message = Vec<u64>;

    fn from_message(groups: Vec<u64>) -> Result<Self, Malformed> {
        check([0, GROUPS].contains(&groups.len()), "the creations of keys").map(|()| Self(Arc::new(groups)))
    }

    fn to_message(&self) -> Vec<u64> {
        self.0.to_vec()
    }
}
