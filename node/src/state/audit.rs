//! A copy of the state, by which a test tells that replicas are equal and that nothing is left over.

use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::{State, stored::Encoding};

pub struct Audit(pub(crate) State);

impl Audit {
    pub fn applied_index(&self) -> u64 {
        self.0.applied.map_or(0, |applied| applied.index)
    }

    /// Returns whether any transaction holds a lock, or has a commit that another shard has yet to confirm.
    pub fn has_transactions(&self) -> bool {
        self.0.transactions.has_locks() || !self.0.transactions.commits().is_empty()
    }

    /// Returns whether every value can be read.
    pub fn is_sound(&self) -> bool {
        self.0.clone().into_records(Encoding::Pieces).all(|record| record.is_ok())
    }

    pub fn has_stages(&self) -> bool {
        !self.0.stages.is_empty()
    }

    pub fn has_spread_keys(&self) -> bool {
        self.0.keys.has_spread_keys()
    }

    /// Returns a hash of all that a snapshot would hold.
    pub fn digest(self) -> u64 {
        // Each replica has a slot's keys in an order of its own, so their hashes are added up.
        let mut digest = xxh3_64(&self.0.header().encode_to_vec());
        for record in self.0.into_records(Encoding::Pieces) {
            let mut record = record.expect("a test audits only sound replicas");
            let fragments = record.fragments.take().unwrap_or_default().fragments;
            let parts = fragments.iter().map(Message::encode_to_vec).chain([record.encode_to_vec()]);
            digest = parts.map(|part| xxh3_64(&part)).fold(digest, u64::wrapping_add);
        }
        digest
    }
}
