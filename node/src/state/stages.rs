//! Stages: large data that has entered the log in several entries, and waits for the one small entry that installs it.
//!
//! A stage holds either the keys of slots that are moving here, or numbered values. A stage that misses an entry is
//! dropped, so whatever can be installed is whole.

use std::{collections::BTreeMap, time::Duration};

use bitshard_core::{
    IdSpace, Kind, StageId, UnixMs,
    fragment::{Change, Fragment, LogPosition},
    slot::Slot,
    source::Staged,
};
use bitshard_proto::internal as pb;
use bytes::Bytes;

use super::{
    keyspace::{Keyspace, Record, RecordKey},
    name::NameHasher,
    proposal::StageEntry,
    sizes::Sizes,
    stored::{Exchange, HoldsBitmaps, SegmentsById},
    value::Value,
};

/// A stage that has not been added to for this long is dropped.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Stages {
    by_id: BTreeMap<StageId, Stage>,
    hasher: NameHasher,
}

#[derive(Clone)]
struct Stage {
    /// How many entries have been added.
    entries: u32,
    used_at: UnixMs,
    keys: Keyspace,
}

/// Returns a fragment of a stage's `index`-th value. A stage keeps each value as a key that is named after its index.
pub fn value_fragment(index: u32, kind: Kind, ids: &IdSpace, is_first: bool, piece: Bytes) -> Fragment {
    Fragment {
        slot: Slot::FIRST,
        namespace: 0,
        name: Bytes::copy_from_slice(&index.to_be_bytes()),
        kind,
        deadline: None,
        changed_at: LogPosition::default(),
        change: if is_first { Change::Replace } else { Change::Patch },
        piece,
        ids: ids.clone(),
        lanes: Default::default(),
    }
}

impl Stages {
    pub fn new(hasher: NameHasher) -> Self {
        Self { by_id: BTreeMap::new(), hasher }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn add(&mut self, StageEntry { id, sequence, fragments }: StageEntry, position: LogPosition, clock: UnixMs) {
        let (entries, mut keys) =
            self.by_id.remove(&id).map_or_else(|| (0, Keyspace::new(self.hasher)), |stage| (stage.entries, stage.keys));
        let absorb =
            |fragment| keys.absorb(Fragment { changed_at: position, ..fragment }, &SegmentsById::new()).is_ok();
        if sequence == entries && fragments.fragments.into_iter().all(absorb) {
            self.by_id.insert(id, Stage { entries: sequence.saturating_add(1), used_at: clock, keys });
        }
    }

    /// Returns a stage's keys, if the stage is whole.
    pub fn keys(&self, staged: &Staged) -> Option<&Keyspace> {
        self.by_id.get(&staged.id).filter(|stage| stage.entries == staged.entries).map(|stage| &stage.keys)
    }

    pub fn value(&self, staged: &Staged) -> Option<&Value> {
        let key = RecordKey { slot: Slot::FIRST, namespace: 0, name: &staged.index.to_be_bytes() };
        Some(&self.keys(staged)?.get(key)?.value)
    }

    /// Returns a record of a stage that may still be growing.
    pub fn record(&self, id: StageId, key: RecordKey) -> Option<&Record> {
        self.by_id.get(&id)?.keys.get(key)
    }

    pub fn discard(&mut self, id: StageId) {
        self.by_id.remove(&id);
    }

    pub fn expire(&mut self, clock: UnixMs) {
        self.by_id.retain(|_, stage| stage.used_at.after(LIFETIME) > clock);
    }

    pub fn earliest_expiry(&self) -> UnixMs {
        self.by_id.values().map(|stage| stage.used_at.after(LIFETIME)).min().unwrap_or(UnixMs::NEVER)
    }

    pub fn sizes(&self) -> Sizes {
        self.by_id.values().map(|stage| stage.keys.sizes()).sum()
    }

    /// Describes the stages for a snapshot's header. Their keys follow as records.
    pub(super) fn to_header(&self) -> Vec<pb::StageInfo> {
        let describe = |(id, stage): (&StageId, &Stage)| pb::StageInfo {
            id: id.0,
            entries: stage.entries,
            used_ms: stage.used_at.0,
        };
        self.by_id.iter().map(describe).collect()
    }

    pub(super) fn from_header(infos: Vec<pb::StageInfo>, hasher: NameHasher) -> Self {
        let stage = |pb::StageInfo { id, entries, used_ms }| {
            (StageId(id), Stage { entries, used_at: UnixMs(used_ms), keys: Keyspace::new(hasher) })
        };
        Self { by_id: infos.into_iter().map(stage).collect(), hasher }
    }

    pub(super) fn into_keys(self) -> impl Iterator<Item = (StageId, Keyspace)> {
        self.by_id.into_iter().map(|(id, stage)| (id, stage.keys))
    }

    pub(super) fn keys_mut(&mut self, id: StageId) -> Option<&mut Keyspace> {
        self.by_id.get_mut(&id).map(|stage| &mut stage.keys)
    }
}

impl HoldsBitmaps for Stages {
    fn exchange_bitmaps(&mut self, exchange: Exchange) {
        self.by_id.values_mut().for_each(|stage| stage.keys.exchange_bitmaps(exchange));
    }
}
