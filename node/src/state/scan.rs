//! One shard's count of its keys, its step of a SCAN, its first keys in order, and its matches of a query's globs.
//! `core/src/scan.rs` explains the order of the keys.

use std::collections::BinaryHeap;

use bitshard_bitmap::{Bitmap, stored::Damage};
use bitshard_core::{
    Db, Kind, UnixMs, limits,
    scan::{Deadlines, END_POSITION, Scan, SlotScanResponse, position, within_sorted_bytes},
    spread::Lane,
};
use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{cold::chunks_of, glob, keyspace::Keyspace};

/// One step of a scan looks at no more keys than this, whatever it was asked.
const STEP_KEYS: usize = 100_000;
/// Finding a cursor's place reads its whole slot, so a crowded slot is given in at most this many steps.
const STEPS_PER_SLOT: usize = 64;

impl Keyspace {
    /// Counts the keys that have not expired at `time`.
    pub fn count(self, db: Db, time: UnixMs, with_deadlines: bool) -> SlotScanResponse {
        let tables: Vec<_> = self.into_tables().map(|(_, table)| table).collect();
        let deadlines = tables.iter().flat_map(|table| table.deadlines(db, time));
        let deadlines = deadlines.map(|deadline| Deadlines { count: 1, mean_ms: deadline.time().0 });
        let count = tables.iter().map(|table| table.count(db, time)).sum();
        SlotScanResponse {
            count,
            deadlines: with_deadlines.then(|| deadlines.collect()),
            ..SlotScanResponse::default()
        }
    }

    /// Lists the bitmaps that match each glob, leaving out those that have expired at `time`.
    pub fn matches(self, db: Db, time: UnixMs, globs: &[Bytes]) -> SlotScanResponse {
        let (tables, mut keys, mut room) = (Vec::from_iter(self.into_tables()), Vec::new(), limits::SHARD_BATCH_BYTES);
        for (glob, index) in globs.iter().zip(0..) {
            let records = tables.iter().flat_map(|(slot, table)| table.with_prefix(*slot, db, glob::prefix_of(glob)));
            let bitmaps = records.filter(|record| record.value.kind() == Kind::Bitmap && !record.is_expired_at(time));
            let names = bitmaps.map(|record| record.name.bytes()).filter(|name| glob::matches(glob, name));
            // A query with names of that size is refused in any case.
            let has_room = |name: &&[u8]| room.checked_sub(name.len()).map(|rest| room = rest).is_some();
            let names = names.take(limits::MATCHES + 1).take_while(has_room);
            keys.extend(names.map(|name| (index, Bytes::copy_from_slice(name))));
        }
        keys.sort_unstable();
        SlotScanResponse { keys, ..SlotScanResponse::default() }
    }

    /// Returns the first keys that pass from a name on, in order, and counts all of those. Only that many are held.
    pub fn sorted(self, db: Db, time: UnixMs, request: &Scan, from: &[u8]) -> SlotScanResponse {
        let (tables, wanted) = (Vec::from_iter(self.into_tables()), limits::SORTED_KEYS.min(request.count as usize));
        let (mut first, mut count) = (BinaryHeap::new(), 0);
        for record in tables.iter().flat_map(|(_, table)| table.records()) {
            let name = record.name.bytes();
            if record.db() == Some(db)
                && name >= from
                && request.pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, name))
                && request.kind.is_none_or(|kind| kind == record.value.kind())
                && !record.is_expired_at(time)
            {
                count += 1;
                if first.len() < wanted {
                    first.push(name);
                } else if let Some(mut last) = first.peek_mut().filter(|last| name < **last) {
                    *last = name;
                }
            }
        }
        // The router cuts the merged list at the same size, so it never reaches past a shard's last key.
        let keys = within_sorted_bytes(first.into_sorted_vec()).map(|name| (0, Bytes::copy_from_slice(name)));
        SlotScanResponse { keys: keys.collect(), count, ..SlotScanResponse::default() }
    }

    /// Returns the next keys from the cursor on, leaving out those that have expired at `time`.
    pub fn scan(self, db: Db, time: UnixMs, request: &Scan) -> Result<SlotScanResponse, Damage> {
        let mut response = SlotScanResponse { reached: END_POSITION, ..SlotScanResponse::default() };
        let (mut wanted, mut bytes, mut last) = ((request.count as usize).clamp(1, STEP_KEYS), 0, None);
        for (slot, table) in self.into_tables() {
            let live = table.records().filter(|record| record.db() == Some(db) && !record.is_expired_at(time));
            let mut ahead: Vec<_> = live.map(|record| (position(slot, xxh3_64(record.name.bytes())), record)).collect();
            ahead.retain(|(position, _)| *position >= request.cursor);
            ahead.sort_unstable_by_key(|(position, _)| *position);
            if wanted > 0 {
                wanted = wanted.max(table.records().len() / STEPS_PER_SLOT);
            }
            for (position, record) in ahead {
                // A cursor cannot fall between two keys of one position.
                if (wanted == 0 || bytes > limits::SHARD_BATCH_BYTES) && last != Some(position) {
                    return Ok(SlotScanResponse { reached: position, ..response });
                }
                (wanted, last) = (wanted.saturating_sub(1), Some(position));
                let name = record.name.bytes();
                let offsets = &request.having_any.0;
                let has_any = || match record.value.slices().first() {
                    Some(bits) => has_any_of(bits, offsets),
                    None => Ok(offsets.iter().any(|&offset| record.value.lanes().contains(Lane::of(offset.into())))),
                };
                let kind = record.value.kind();
                if (request.kind.is_none_or(|wanted| wanted == kind) || (request.with_numbers && kind == Kind::Numbers))
                    && request.pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, name))
                    && (offsets.is_empty() || has_any()?)
                {
                    bytes += name.len();
                    response.keys.push((position, Bytes::copy_from_slice(name)));
                }
            }
        }
        Ok(response)
    }
}

fn has_any_of(bits: &Bitmap, offsets: &[u32]) -> Result<bool, Damage> {
    for &offset in offsets {
        bits.load(chunks_of(offset.into()..u64::from(offset) + 1))?;
        if bits.get(offset) {
            return Ok(true);
        }
    }
    Ok(false)
}
