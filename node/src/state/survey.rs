//! Counting and scanning keys.
//!
//! A scan goes by slot and then by a fixed hash of the name, so its cursor means the same on every shard, whatever is
//! added, removed or moved meanwhile.

use bitshard_proto::{
    internal::{ScanRequest, SurveyResponse},
    limits,
    slot::{END_POSITION, POSITION_HASH_BITS, Slot},
};
use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    glob,
    keyspace::{Keyspace, Record},
};

/// One step of a scan looks at no more keys than this, whatever it was asked.
const STEP_KEYS: usize = 100_000;
/// Finding a cursor's place reads its whole slot, so a crowded slot is given in at most this many steps.
const STEPS_PER_SLOT: usize = 64;

fn position(slot: Slot, record: &Record) -> u64 {
    slot.first_position() | xxh3_64(record.name.bytes()) >> (u64::BITS - POSITION_HASH_BITS)
}

impl Keyspace {
    /// The keys that are live at `time_ms`, from the cursor on.
    pub fn scan(self, db: u8, time_ms: u64, request: &ScanRequest) -> SurveyResponse {
        let mut response = SurveyResponse { reached: END_POSITION, ..SurveyResponse::default() };
        let (mut wanted, mut bytes, mut last) = ((request.count as usize).clamp(1, STEP_KEYS), 0, None);
        for (slot, table) in self.into_tables() {
            let live = table.records().filter(|record| record.name.db() == db && !record.is_expired_at(time_ms));
            let mut ahead: Vec<_> = live.map(|record| (position(slot, record), record)).collect();
            ahead.retain(|(position, _)| *position >= request.cursor);
            ahead.sort_unstable_by_key(|(position, _)| *position);
            if wanted > 0 {
                wanted = wanted.max(table.records().len() / STEPS_PER_SLOT);
            }
            for (position, record) in ahead {
                // A cursor cannot fall between two keys of one position.
                if (wanted == 0 || bytes > limits::PART_BYTES) && last != Some(position) {
                    return SurveyResponse { reached: position, ..response };
                }
                (wanted, last) = (wanted.saturating_sub(1), Some(position));
                let name = record.name.bytes();
                if request.kind.is_none_or(|kind| kind == record.value.kind() as i32)
                    && request.pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, name))
                {
                    bytes += name.len();
                    response.keys.push(Bytes::copy_from_slice(name));
                    response.positions.push(position);
                }
            }
        }
        response
    }
}
