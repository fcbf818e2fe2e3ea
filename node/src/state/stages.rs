//! Large things that have entered the log in batches, and wait for the one small entry that installs them.
//!
//! A stage holds either the keys of slots that are moving here, or numbered values. One that misses a batch is dropped,
//! so whatever can be installed is whole.

use std::collections::BTreeMap;

use bitshard_proto::{
    internal::{Fragment, Kind, StageBatch, StageInfo, Staged},
    slot::Slot,
};
use bytes::Bytes;

use super::{
    keyspace::{Key, Keyspace, Stamp},
    value::Value,
};

const LIFETIME_MS: u64 = 60_000;

#[derive(Clone, Default)]
pub struct Stages(pub BTreeMap<u64, Stage>);

#[derive(Clone, Default)]
pub struct Stage {
    pub batches: u32,
    pub used_ms: u64,
    pub keys: Keyspace,
}

/// What the fragments of a stage's `index`-th value begin with.
pub fn heading(index: u32, kind: Kind) -> Fragment {
    Fragment { key: Bytes::copy_from_slice(&index.to_be_bytes()), kind: kind.into(), ..Fragment::default() }
}

impl Stages {
    pub fn add(&mut self, StageBatch { id, sequence, batch }: StageBatch, stamp: Stamp, clock_ms: u64) {
        let mut stage = self.0.remove(&id).unwrap_or_default();
        let mut fragments = batch.unwrap_or_default().fragments.into_iter();
        if sequence == stage.batches && fragments.all(|fragment| stage.keys.absorb(fragment, Some(stamp)).is_ok()) {
            self.0.insert(id, Stage { batches: sequence.saturating_add(1), used_ms: clock_ms, keys: stage.keys });
        }
    }

    /// A stage, if it is whole.
    pub fn keys(&self, staged: &Staged) -> Option<&Keyspace> {
        self.0.get(&staged.id).filter(|stage| stage.batches == staged.batches).map(|stage| &stage.keys)
    }

    pub fn value(&self, staged: &Staged) -> Option<&Value> {
        let key = Key { slot: Slot::default(), db: 0, name: &staged.index.to_be_bytes() };
        Some(&self.keys(staged)?.get(key)?.value)
    }

    pub fn discard(&mut self, staged: &Staged) {
        self.0.remove(&staged.id);
    }

    pub fn expire(&mut self, clock_ms: u64) {
        self.0.retain(|_, stage| stage.used_ms.saturating_add(LIFETIME_MS) > clock_ms);
    }

    pub fn earliest_expiry_ms(&self) -> u64 {
        self.0.values().map(|stage| stage.used_ms.saturating_add(LIFETIME_MS)).min().unwrap_or(u64::MAX)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.0.values().map(|stage| stage.keys.memory_bytes()).sum()
    }

    pub fn infos(&self) -> impl Iterator<Item = StageInfo> {
        self.0.iter().map(|(&id, stage)| StageInfo { id, batches: stage.batches, used_ms: stage.used_ms })
    }
}
