//! Turning a keyspace into fragments, and fragments into a keyspace.
//!
//! Making a fragment may wait for a segment, and fails if that is damaged. Whoever meets such an error must stop.

use std::{iter, sync::Arc};

use bitshard_bitmap::stored::Damage;
use bitshard_core::{
    IdSpace, Kind, Malformed, UnixMs,
    fragment::{Change, Fragment, Fragments, LogPosition},
    limits::PIECE_BYTES,
    slot::{Slot, SlotSet},
};
use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    keyspace::{Keyspace, Record, RecordKey, Table},
    name::{Name, NameHasher},
    stored::{Encoding, SegmentsById, decode_layout},
    value::{Head, Pieces, Value},
};

/// What a fragment counts for beyond its bytes, so that a group of tiny keys takes no longer than a group of bitmaps.
const FRAGMENT_OVERHEAD: usize = 128;

/// The usual size of a group in an index, which is the least that a snapshot writes for a key that has changed.
const INDEX_GROUP_BYTES: u64 = 32 << 10;

pub type RecordFragments = Box<dyn Iterator<Item = Result<Fragment, Damage>> + Send>;

/// Collects fragments into groups of about [`PIECE_BYTES`], one for each message or log entry.
pub fn in_groups<E>(
    fragments: impl Iterator<Item = Result<Fragment, E>>,
) -> impl Iterator<Item = Result<Fragments, E>> {
    in_groups_for(Encoding::Pieces, fragments)
}

/// In an index, a group also ends where a fragment's own hash says so. A change to one key then leaves all other groups
/// as they were.
pub(super) fn in_groups_for<E>(
    encoding: Encoding,
    mut fragments: impl Iterator<Item = Result<Fragment, E>>,
) -> impl Iterator<Item = Result<Fragments, E>> {
    let ends_group = move |Fragment { name, piece, .. }: &Fragment| {
        let hash = || xxh3_64_with_seed(name, xxh3_64(piece));
        encoding == Encoding::Index && hash() % INDEX_GROUP_BYTES < (name.len() + piece.len() + 16) as u64
    };
    iter::from_fn(move || {
        let (mut group, mut bytes) = (Fragments::default(), 0);
        while bytes < PIECE_BYTES * 3 / 4 && !group.fragments.last().is_some_and(ends_group) {
            let fragment = match fragments.next() {
                Some(Ok(fragment)) => fragment,
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            };
            bytes += FRAGMENT_OVERHEAD + fragment.name.len() + fragment.piece.len();
            bytes += fragment.ids.dictionaries().iter().map(Bytes::len).sum::<usize>();
            group.fragments.push(fragment);
        }
        (bytes > 0).then_some(Ok(group))
    })
}

/// Returns a fragment for each piece. The first one is like `first`, and the others continue it.
fn of_pieces(first: Fragment, pieces: Pieces) -> RecordFragments {
    Box::new(pieces.enumerate().map(move |(place, piece)| {
        let change = if place == 0 { first.change } else { Change::Patch };
        Ok(Fragment { change, piece: piece?, ..first.clone() })
    }))
}

pub(super) fn of_record(slot: Slot, record: &Record, encoding: Encoding) -> RecordFragments {
    if encoding == Encoding::Index && record.value.slices().iter().any(|bits| bits.layout().is_some()) {
        return of_stored_record(slot, record);
    }
    let fragments = of_pieces(without_piece(slot, record, Change::Replace), record.value.pieces());
    if encoding == Encoding::Pieces || record.value.kind() != Kind::Dictionary {
        return fragments;
    }
    // Only a key's last fragment gives it its version and deadline. Without those, the others seldom change.
    let mut fragments = fragments.peekable();
    Box::new(iter::from_fn(move || {
        let (fragment, is_last) = (fragments.next()?, fragments.peek().is_none());
        let bare = |fragment| Fragment { deadline: None, changed_at: LogPosition::default(), ..fragment };
        Some(if is_last { fragment } else { fragment.map(bare) })
    }))
}

/// Each slice is given by its layout if it has one, and otherwise by its pieces. The first slice begins the value.
fn of_stored_record(slot: Slot, record: &Record) -> RecordFragments {
    let of_slice = |(index, bits)| match Encoding::Index.layout_of(bits).map(record.value.labeller(index)) {
        Some(piece) => Box::new(iter::once(Ok(Fragment { piece, ..without_piece(slot, record, Change::Stored) }))),
        None => {
            let change = if index == 0 { Change::Replace } else { Change::Patch };
            of_pieces(without_piece(slot, record, change), record.value.pieces_of_slice(index))
        }
    };
    Box::new(Vec::from_iter(record.value.slices().iter().enumerate().map(of_slice)).into_iter().flatten())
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
    pub fn into_fragments(
        self,
        encoding: Encoding,
        wanted: impl Fn(&Record) -> bool + Send,
    ) -> impl Iterator<Item = Result<Fragment, Damage>> + Send {
        self.into_tables().flat_map(move |(slot, table)| {
            let mut records: Vec<Record> = table.records().filter(|record| wanted(record)).cloned().collect();
            if encoding == Encoding::Index {
                records.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            }
            records.into_iter().flat_map(move |record| of_record(slot, &record, encoding))
        })
    }

    /// Returns the fragments of the heads and lanes, in the order of their databases and names. It leaves out the heads
    /// that have expired at `time`.
    pub fn into_spread_fragments(self, time: UnixMs) -> impl Iterator<Item = Result<Fragment, Damage>> + Send {
        // The work starts only when the first fragment is asked for.
        iter::once(self).flat_map(move |keys| {
            let is_wanted =
                |record: &&Record| record.is_lane() || (record.value.is_head() && !record.is_expired_at(time));
            let mut records = Vec::new();
            for (slot, table) in keys.into_tables().filter(|(_, table)| table.has_spread_keys()) {
                records.extend(table.records().filter(is_wanted).map(|record| (slot, record.clone())));
            }
            records.sort_by(|(_, a), (_, b)| (a.owning_db(), a.name.bytes()).cmp(&(b.owning_db(), b.name.bytes())));
            records.into_iter().flat_map(|(slot, record)| of_record(slot, &record, Encoding::Pieces))
        })
    }

    /// Returns the fragments that turn these slots of `old`, an earlier clone, into what they are now.
    pub fn into_changes_since(
        self,
        old: Self,
        slots: SlotSet,
    ) -> impl Iterator<Item = Result<Fragment, Damage>> + Send {
        let empty = Arc::new(Table::new(self.hasher()));
        Slot::all().filter(move |&slot| slots.contains(slot)).flat_map(move |slot| {
            let (new, old) = (self.table(slot).unwrap_or(&empty), old.table(slot).unwrap_or(&empty));
            let (mut removed, mut changed) = (Vec::new(), Vec::new());
            if !Arc::ptr_eq(new, old) {
                let gone = old.records().filter(|record| new.get(record.key(slot)).is_none());
                removed.extend(gone.map(|record| Ok(without_piece(slot, record, Change::Remove))));
                for record in new.records() {
                    let before = old.get(record.key(slot));
                    if before.is_none_or(|before| before.changed_at != record.changed_at) {
                        changed.push((record.clone(), before.map(|before| before.value.clone())));
                    }
                }
            }
            removed.into_iter().chain(changed.into_iter().flat_map(move |(record, before)| {
                match before.and_then(|before| record.value.pieces_since(&before)) {
                    Some(patch) => of_pieces(without_piece(slot, &record, Change::Patch), patch),
                    None => of_record(slot, &record, Encoding::Pieces),
                }
            }))
        })
    }

    /// Applies a fragment. After an error the keyspace lacks the fragment's key, and must be dropped.
    pub fn absorb(&mut self, fragment: Fragment, segments: &SegmentsById) -> Result<(), Malformed> {
        let (slot, so_far) = (fragment.slot, self.remove((&fragment).into()));
        if let Some(Record { name, value, deadline, changed_at }) =
            record_with(so_far, fragment, self.hasher(), segments)?
        {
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
    segments: &SegmentsById,
) -> Result<Option<Record>, Malformed> {
    let with_piece = |mut value: Value| value.apply(fragment.piece.clone()).map(|()| value);
    let mut value = match (fragment.change, so_far) {
        (Change::Remove, _) => return Ok(None),
        (Change::Stored, so_far) => {
            // An index has each key once, so whatever is there are earlier slices.
            let mut value = so_far.map_or_else(|| Value::empty(fragment.kind, hasher), |record| record.value);
            let mut layout = fragment.piece.clone();
            let slice = value.slice_for(&mut layout)?;
            *slice = decode_layout(layout, segments)?;
            value
        }
        (Change::Replace, _) => with_piece(Value::empty(fragment.kind, hasher))?,
        (Change::Patch, Some(record)) if record.value.kind() == fragment.kind => with_piece(record.value)?,
        (Change::Patch, _) => return Err(Malformed::Missing("the value that a fragment continues")),
    };
    if !fragment.lanes.is_empty() {
        value = Value::Head(Arc::new(Head { lanes: fragment.lanes, ids: IdSpace::RAW, scale: value.scale() }));
    }
    value.set_ids(fragment.ids);
    let (name, deadline, changed_at) =
        (Name::new(fragment.namespace, &fragment.name), fragment.deadline, fragment.changed_at);
    Ok(Some(Record { name, value, deadline, changed_at }))
}
