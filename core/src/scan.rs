//! Counting or listing the keys of some slots, for DBSIZE, SCAN and KEYS.
//!
//! Keys are listed by *position*: their slot, followed by a fixed hash of their name. A position means the same on
//! every shard, whatever keys are added, removed or moved, so it serves as the cursor of a SCAN.

use bitshard_proto::internal as pb;
use bytes::Bytes;

use crate::{
    Db, Kind, Malformed, Offsets, Wire,
    limits::SORTED_KEY_BYTES,
    slot::{SLOTS, Slot, SlotSet},
    transaction::Within,
    wire::check,
    wire_struct,
};

/// With the slot's 14 bits, a position has 53 bits, which JavaScript's numbers hold exactly.
const HASH_BITS: u32 = 39;
/// The position after every key.
pub const END_POSITION: u64 = (SLOTS as u64) << HASH_BITS;

/// Returns the position of a key, given the hash of its name.
pub fn position(slot: Slot, name_hash: u64) -> u64 {
    u64::from(slot.number()) << HASH_BITS | name_hash >> (u64::BITS - HASH_BITS)
}

/// Returns the slots that may have keys at or after a position.
pub fn slots_from(position: u64) -> SlotSet {
    Slot::all().filter(|slot| u64::from(slot.number()) >= position >> HASH_BITS).collect()
}

/// Yields the first keys, up to the one with which they pass the size of a sorted list.
pub fn within_sorted_bytes<K: AsRef<[u8]>>(keys: Vec<K>) -> impl Iterator<Item = K> {
    let mut bytes = 0;
    keys.into_iter().take_while(move |key| {
        let has_room = bytes < SORTED_KEY_BYTES;
        bytes += key.as_ref().len();
        has_room
    })
}

/// One step of a SCAN.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    /// The position to start at.
    pub cursor: u64,
    /// About how many keys to look at.
    pub count: u32,
    pub pattern: Option<Bytes>,
    pub kind: Option<Kind>,
    /// If there are any, a shard may leave out the keys that have none of these bits.
    pub having_any: Offsets,
    /// Whether keys of numbers pass too, whatever `kind` is.
    pub with_numbers: bool,
    /// With this, the answer is no step. It has the first `count` keys from this name on, in the order of their bytes, and
    /// counts all that are from there on.
    pub sorted_from: Option<Bytes>,
}
wire_struct!(Scan = pb::ScanRequest { cursor, count, pattern, kind, having_any, with_numbers, sorted_from });

/// What a router asks of one shard.
#[derive(Clone, Debug)]
pub struct SlotScanRequest {
    pub db: Db,
    pub slots: SlotSet,
    /// Without a scan, the keys are only counted.
    pub scan: Option<Scan>,
    pub within: Option<Within>,
    /// Whether a count should come with [`Deadlines`].
    pub with_deadlines: bool,
    /// If there are any, the shard lists the bitmaps that match each, and gives a glob's index as their position. Past
    /// [`MATCHES`](crate::limits::MATCHES) keys for a glob it stops.
    pub globs: Vec<Bytes>,
}
wire_struct!(SlotScanRequest = pb::SlotScanRequest { db, slots, scan, within, with_deadlines, globs });

/// How many keys have a deadline, and the mean of those in Unix milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Deadlines {
    pub count: u64,
    pub mean_ms: u64,
}
wire_struct!(Deadlines = pb::Deadlines { count, mean_ms });

impl FromIterator<Self> for Deadlines {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let (mut count, mut sum) = (0_u64, 0_u128);
        for part in parts {
            count = count.saturating_add(part.count);
            sum = sum.saturating_add(u128::from(part.count) * u128::from(part.mean_ms));
        }
        Self { count, mean_ms: sum.checked_div(count.into()).unwrap_or(0) as u64 }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct SlotScanResponse {
    /// The requested slots that the shard serves, and so has answered for.
    pub slots: SlotSet,
    pub count: u64,
    /// The matching keys, each after its position.
    pub keys: Vec<(u64, Bytes)>,
    /// The shard has looked at every key before this position.
    pub reached: u64,
    /// A node of the first release gives none.
    pub deadlines: Option<Deadlines>,
    /// Differs once a key that may match any of the globs has been created.
    pub last_creation: u64,
}

impl Wire for SlotScanResponse {
    type Message = pb::SlotScanResponse;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        let pb::SlotScanResponse { slots, count, keys, positions, reached, deadlines, last_creation } = message;
        check(keys.len() == positions.len(), "the number of positions")?;
        let (slots, deadlines) = (Wire::from_message(slots)?, Wire::from_message(deadlines)?);
        Ok(Self { slots, count, keys: positions.into_iter().zip(keys).collect(), reached, deadlines, last_creation })
    }

    fn to_message(&self) -> Self::Message {
        let (positions, keys) = self.keys.iter().cloned().unzip();
        pb::SlotScanResponse {
            slots: self.slots.to_message(),
            count: self.count,
            keys,
            positions,
            reached: self.reached,
            deadlines: self.deadlines.to_message(),
            last_creation: self.last_creation,
        }
    }
}
