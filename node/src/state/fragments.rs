//! Keys as a stream of fragments, which is how they reach a snapshot, a stage, a backup or another shard.

use std::sync::Arc;

use bitshard_proto::{
    internal::{Batch, Change, Fault, Fragment, Kind},
    limits::PIECE_BYTES,
    slot::{Slot, SlotSet},
};
use bytes::Bytes;

use super::{
    keyspace::{Key, Keyspace, Record, Stamp},
    value::{Pieces, Value},
};

/// What a fragment counts for beyond its bytes, so that a batch of tiny keys takes no longer than one of bitmaps.
const FRAGMENT_OVERHEAD: usize = 128;

/// Packs fragments into batches of about [`PIECE_BYTES`].
pub fn batches(mut fragments: impl Iterator<Item = Fragment>) -> impl Iterator<Item = Batch> {
    std::iter::from_fn(move || {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while bytes < PIECE_BYTES * 3 / 4
            && let Some(fragment) = fragments.next()
        {
            bytes += FRAGMENT_OVERHEAD + fragment.key.len() + fragment.piece.len();
            batch.fragments.push(fragment);
        }
        (bytes > 0).then_some(batch)
    })
}

/// Gives each piece the heading. The first has the heading's kind of change, and the rest continue it.
pub fn of_pieces(heading: Fragment, pieces: Pieces) -> impl Iterator<Item = Fragment> + Send {
    pieces.enumerate().map(move |(place, piece)| {
        let change = if place == 0 { heading.change } else { Change::Patch.into() };
        Fragment { change, piece, ..heading.clone() }
    })
}

pub fn of_record(slot: Slot, record: &Record) -> impl Iterator<Item = Fragment> + Send + use<> {
    of_pieces(heading(slot, record, Change::Replace), record.value.pieces())
}

fn heading(slot: Slot, record: &Record, change: Change) -> Fragment {
    Fragment {
        slot: slot.number(),
        db: record.name.db().into(),
        key: Bytes::copy_from_slice(record.name.bytes()),
        kind: record.value.kind().into(),
        deadline_ms: record.deadline_ms,
        term: record.stamp.term,
        index: record.stamp.index,
        change: change.into(),
        piece: Bytes::new(),
    }
}

impl Keyspace {
    /// The records that `wanted` chooses.
    pub fn into_fragments(self, wanted: impl Fn(&Record) -> bool + Send) -> impl Iterator<Item = Fragment> + Send {
        self.into_tables().flat_map(move |(slot, table)| {
            let records: Vec<Record> = table.records().filter(|record| wanted(record)).cloned().collect();
            records.into_iter().flat_map(move |record| of_record(slot, &record))
        })
    }

    /// What turns these slots of `old`, an earlier clone, into what they are now.
    pub fn changes_since(&self, old: &Self, slots: &SlotSet) -> Vec<Fragment> {
        let (mut changes, empty) = (Vec::new(), Arc::default());
        for slot in slots.iter() {
            let (new, old) = (self.table(slot).unwrap_or(&empty), old.table(slot).unwrap_or(&empty));
            if Arc::ptr_eq(new, old) {
                continue;
            }
            let removed = old.records().filter(|record| new.get(record.key(slot)).is_none());
            changes.extend(removed.map(|record| heading(slot, record, Change::Remove)));
            for record in new.records() {
                let before = old.get(record.key(slot));
                if before.is_some_and(|before| before.stamp == record.stamp) {
                    continue;
                }
                match before.and_then(|before| record.value.pieces_since(&before.value)) {
                    Some(patch) => changes.extend(of_pieces(heading(slot, record, Change::Patch), patch)),
                    None => changes.extend(of_record(slot, record)),
                }
            }
        }
        changes
    }

    /// Applies a fragment. Without a `stamp`, the record keeps the fragment's.
    pub fn absorb(&mut self, fragment: Fragment, stamp: Option<Stamp>) -> Result<(), Fault> {
        let (Some(slot), Ok(db), Ok(kind), Ok(change)) = (
            Slot::new(fragment.slot),
            u8::try_from(fragment.db),
            Kind::try_from(fragment.kind),
            Change::try_from(fragment.change),
        ) else {
            return Err(Fault::Malformed);
        };
        let key = Key { slot, db, name: &fragment.key };
        let mut value = match (change, self.remove(key)) {
            (Change::Remove, _) => return Ok(()),
            (Change::Replace, _) => Value::empty(kind),
            (Change::Patch, Some(record)) if record.value.kind() == kind => record.value,
            (Change::Patch, _) => return Err(Fault::Malformed),
        };
        value.apply(fragment.piece)?;
        let stamp = stamp.unwrap_or(Stamp { term: fragment.term, index: fragment.index });
        self.put(key, value, fragment.deadline_ms, stamp);
        Ok(())
    }
}
