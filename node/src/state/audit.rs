//! A summary of the state, by which a test tells that replicas are equal and that nothing is left over.

use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::State;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Audit {
    pub applied_index: u64,
    /// Of all that a snapshot would hold.
    pub digest: u64,
    /// The transactions that hold locks, and the commits that other shards have yet to confirm.
    pub transactions: usize,
    pub has_stages: bool,
}

impl State {
    pub fn audit(&self) -> Audit {
        // Each replica has a slot's keys in an order of its own, so their hashes are added up.
        let mut digest = xxh3_64(&self.header().encode_to_vec());
        for mut record in self.clone().into_records() {
            let fragments = record.fragments.take().unwrap_or_default().fragments;
            let parts = fragments.iter().map(Message::encode_to_vec).chain([record.encode_to_vec()]);
            digest = parts.map(|part| xxh3_64(&part)).fold(digest, u64::wrapping_add);
        }
        Audit {
            applied_index: self.applied.map_or(0, |applied| applied.index),
            digest,
            transactions: self.transactions.workspaces().len() + self.transactions.commits().len(),
            has_stages: !self.stages.is_empty(),
        }
    }
}
