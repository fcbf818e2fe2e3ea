//! Turning a keyspace into fragments, and fragments into a keyspace.

use std::sync::Arc;

use bitshard_core::{
    IdSpace, Malformed, UnixMs,
    fragment::{Change, Fragment, Fragments},
    limits::PIECE_BYTES,
    slot::{Slot, SlotSet},
};
use bytes::Bytes;

use super::{
    keyspace::{Keyspace, Record, RecordKey, Table},
    name::{Name, NameHasher},
    value::{Pieces, Value},
};

/// What a fragment counts for beyond its bytes, so that a group of tiny keys takes no longer than a group of bitmaps.
const FRAGMENT_OVERHEAD: usize = 128;

/// Collects fragments into groups of about [`PIECE_BYTES`], one for each message or log entry.
pub fn in_groups(mut fragments: impl Iterator<Item = Fragment>) -> impl Iterator<Item = Fragments> {
    std::iter::from_fn(move || {
        let (mut group, mut bytes) = (Fragments::default(), 0);
        while bytes < PIECE_BYTES * 3 / 4
            && let Some(fragment) = fragments.next()
        {
            bytes += FRAGMENT_OVERHEAD + fragment.name.len() + fragment.piece.len();
            bytes += fragment.ids.dictionaries().iter().map(Bytes::len).sum::<usize>();
            group.fragments.push(fragment);
        }
        (bytes > 0).then_some(group)
    })
}

/// Returns a fragment for each piece. The first one is like `first`, and the others continue it.
fn of_pieces(first: Fragment, pieces: Pieces) -> impl Iterator<Item = Fragment> + Send {
    pieces.enumerate().map(move |(place, piece)| {
        let change = if place == 0 { first.change } else { Change::Patch };
        Fragment { change, piece, ..first.clone() }
    })
}

pub(super) fn of_record(slot: Slot, record: &Record) -> impl Iterator<Item = Fragment> + Send + use<> {
    of_pieces(without_piece(slot, record, Change::Replace), record.value.pieces())
}

fn without_piece(slot: Slot, record: &Record, change: Change) -> Fragment {
    Fragment {
        slot,
        namespace: record.name.namespace(),
        name: Bytes::copy_from_slice(record.name.bytes()),
        kind: record.value.kind(),
        deadline: record.deadline,
        changed_at: record.changed_at,
        change,
        piece: Bytes::new(),
        ids: record.value.ids().clone(),
        lanes: record.value.lanes(),
    }
}

impl Keyspace {
    /// Returns the fragments of the records that `wanted` chooses.
    pub fn into_fragments(self, wanted: impl Fn(&Record) -> bool + Send) -> impl Iterator<Item = Fragment> + Send {
        self.into_tables().flat_map(move |(slot, table)| {
            let records: Vec<Record> = table.records().filter(|record| wanted(record)).cloned().collect();
            records.into_iter().flat_map(move |record| of_record(slot, &record))
        })
    }

    /// Returns the fragments of the heads and lanes, in the order of their databases and names. It leaves out the heads
    /// that have expired at `time`.
    pub fn into_spread_fragments(self, time: UnixMs) -> impl Iterator<Item = Fragment> + Send {
        // The work starts only when the first fragment is asked for.
        std::iter::once(self).flat_map(move |keys| {
            let is_wanted =
                |record: &&Record| record.is_lane() || (record.value.is_head() && !record.is_expired_at(time));
            let mut records = Vec::new();
            for (slot, table) in keys.into_tables().filter(|(_, table)| table.has_spread_keys()) {
                records.extend(table.records().filter(is_wanted).map(|record| (slot, record.clone())));
            }
            records.sort_by(|(_, a), (_, b)| (a.owning_db(), a.name.bytes()).cmp(&(b.owning_db(), b.name.bytes())));
            records.into_iter().flat_map(|(slot, record)| of_record(slot, &record))
        })
    }

    /// Returns the fragments that turn these slots of `old`, an earlier clone, into what they are now.
    pub fn changes_since(&self, old: &Self, slots: &SlotSet) -> Vec<Fragment> {
        let (mut changes, empty) = (Vec::new(), Arc::new(Table::new(self.hasher())));
        for slot in slots.iter() {
            let (new, old) = (self.table(slot).unwrap_or(&empty), old.table(slot).unwrap_or(&empty));
            if Arc::ptr_eq(new, old) {
                continue;
            }
            let removed = old.records().filter(|record| new.get(record.key(slot)).is_none());
            changes.extend(removed.map(|record| without_piece(slot, record, Change::Remove)));
            for record in new.records() {
                let before = old.get(record.key(slot));
                if before.is_some_and(|before| before.changed_at == record.changed_at) {
                    continue;
                }
                match before.and_then(|before| record.value.pieces_since(&before.value)) {
                    Some(patch) => changes.extend(of_pieces(without_piece(slot, record, Change::Patch), patch)),
                    None => changes.extend(of_record(slot, record)),
                }
            }
        }
        changes
    }

    /// Applies a fragment. After an error the keyspace lacks the fragment's key, and must be dropped.
    pub fn absorb(&mut self, fragment: Fragment) -> Result<(), Malformed> {
        let (slot, so_far) = (fragment.slot, self.remove((&fragment).into()));
        if let Some(Record { name, value, deadline, changed_at }) = record_with(so_far, fragment, self.hasher())? {
            self.put(RecordKey { slot, namespace: name.namespace(), name: name.bytes() }, value, deadline, changed_at);
        }
        Ok(())
    }
}

/// Returns what a fragment makes of its key's record so far.
pub(super) fn record_with(
    so_far: Option<Record>,
    fragment: Fragment,
    hasher: NameHasher,
) -> Result<Option<Record>, Malformed> {
    let mut value = match (fragment.change, so_far) {
        (Change::Remove, _) => return Ok(None),
        (Change::Replace, _) => Value::empty(fragment.kind, hasher),
        (Change::Patch, Some(record)) if record.value.kind() == fragment.kind => record.value,
        (Change::Patch, _) => return Err(Malformed::Missing("the value that a fragment continues")),
    };
    value.apply(fragment.piece)?;
    if !fragment.lanes.is_empty() {
        value = Value::Head(Arc::new((fragment.lanes, IdSpace::RAW)));
    }
    value.set_ids(fragment.ids);
    let (name, deadline, changed_at) =
        (Name::new(fragment.namespace, &fragment.name), fragment.deadline, fragment.changed_at);
    Ok(Some(Record { name, value, deadline, changed_at }))
}
