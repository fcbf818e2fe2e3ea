//! Keys that are spread over all shards by offset. `docs/spread-keys.md` explains them.
//!
//! A spread key is a *head* in the key's own slot, which lists its lanes, and one hidden bitmap for each of those. The
//! slot of a lane depends only on its number, so one shard has the same offsets of every key.

use std::sync::Arc;

pub use bitshard_bitmap::{LANES, Lane, LaneSet, STRIPE_BITS, stripes};
use bitshard_proto::internal as pb;
use bytes::Bytes;
use prost::Message;

use crate::{
    Db, Deadline, Error, IdSpace, Key, Kind, Malformed, Scale, UnixMs, Wire,
    command::PutHead,
    limits,
    request::{Blocks, FromReply, Reply},
    slot::{SLOTS, Slot},
    wire::check,
    wire_struct, within,
};

/// A value that is no longer than this stays whole, whatever its key.
pub const STRIPE_BYTES: u64 = STRIPE_BITS / 8;
/// A lane's namespace is this much above its database's number.
const LANE_NAMESPACES: u8 = 32;

pub fn slot_of(lane: Lane) -> Slot {
    Slot::new((lane.index() * (SLOTS / LANES)) as u32).expect("each lane has a slot")
}

pub fn lane_namespace(db: Db) -> u8 {
    LANE_NAMESPACES + u8::from(db)
}

/// Returns the database whose lanes are in a namespace, if any are.
pub fn lane_db(namespace: u8) -> Option<Db> {
    Db::new(namespace.checked_sub(LANE_NAMESPACES)?.into())
}

impl Wire for LaneSet {
    type Message = u64;

    fn from_message(lanes: u64) -> Result<Self, Malformed> {
        Ok(Self(lanes))
    }

    fn to_message(&self) -> u64 {
        self.0
    }
}

/// What a key's own slot knows of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// `None` if the key is missing.
    pub kind: Option<Kind>,
    /// Only a spread key has any.
    pub lanes: LaneSet,
    /// Only numbers have one.
    pub scale: Option<Scale>,
    /// The length of a whole bitmap, or of the first slice of whole numbers, in bytes.
    pub whole_len: u64,
    /// A spread key is still there after its deadline, until a transaction removes it.
    pub deadline: Option<Deadline>,
    pub ids: IdSpace,
    /// As [`GetVersion`](crate::command::GetVersion) gives it. A write within one lane leaves a head's version as it is.
    pub version: Bytes,
    /// The shard's time, by which the key expires.
    pub clock: UnixMs,
    /// Whether the slot has the receipt that the command named.
    pub has_receipt: bool,
}

impl Layout {
    pub fn is_spread(&self) -> bool {
        !self.lanes.is_empty()
    }

    /// Returns what would give the key a head like this layout.
    pub fn head(&self) -> PutHead {
        PutHead { lanes: self.lanes, deadline: self.deadline, ids: self.ids.clone(), scale: self.scale }
    }

    pub fn has_passed(&self, deadline: Option<Deadline>) -> bool {
        deadline.is_some_and(|deadline| deadline.has_passed(self.clock))
    }

    pub fn encode(self) -> Bytes {
        let Self { lanes, whole_len, version, has_receipt, .. } = self;
        let (kind, ids, deadline_ms) =
            (self.kind.to_message(), self.ids.to_message(), Deadline::or_zero(self.deadline));
        pb::KeyLayout {
            kind,
            lanes: lanes.0,
            scale: self.scale.to_message(),
            whole_len,
            deadline_ms,
            ids,
            version,
            clock_ms: self.clock.0,
            has_receipt,
        }
        .encode_to_vec()
        .into()
    }
}

impl FromReply for Layout {
    fn from_reply(reply: Reply) -> Option<Self> {
        let message = pb::KeyLayout::decode(Blocks::from_reply(reply)?.join()).ok()?;
        Some(Self {
            kind: Wire::from_message(message.kind).ok()?,
            lanes: LaneSet(message.lanes),
            scale: Wire::from_message(message.scale).ok()?,
            whole_len: message.whole_len,
            deadline: Deadline::unless_zero(message.deadline_ms),
            ids: Wire::from_message(message.ids).ok()?,
            version: message.version,
            clock: UnixMs(message.clock_ms),
            has_receipt: message.has_receipt,
        })
    }
}

/// The prefixes of the keys that should be spread, each with its database. Only a key's head says whether it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefixes {
    /// Rises with every change. While it is zero, no key has ever been spread.
    pub generation: u64,
    list: Arc<[Key]>,
}

impl Prefixes {
    /// Returns the prefixes, in the order of their databases and bytes.
    pub fn list(&self) -> &[Key] {
        &self.list
    }

    #[inline]
    pub fn cover(&self, key: &Key) -> bool {
        self.matching(key.db(), key.name()).next().is_some()
    }

    /// Yields the place of each prefix that a key has.
    #[inline]
    pub fn matching(&self, db: Db, name: &[u8]) -> impl Iterator<Item = usize> {
        let places = self.list.iter().enumerate();
        places.filter(move |(_, prefix)| prefix.db() == db && name.starts_with(prefix.name())).map(|(place, _)| place)
    }

    /// Returns the next generation, with or without a prefix, or `None` if that would change nothing.
    pub fn with(&self, prefix: &Key, is_listed: bool) -> Result<Option<Self>, Error> {
        if self.list.contains(prefix) == is_listed {
            return Ok(None);
        }
        let mut list: Vec<Key> = self.list.iter().filter(|&other| other != prefix).cloned().collect();
        list.extend(is_listed.then(|| Key::new(prefix.db(), Bytes::copy_from_slice(prefix.name()))));
        list.sort_by(|a, b| (a.db(), a.name()).cmp(&(b.db(), b.name())));
        check_limits(&list).map(|()| Some(Self { generation: self.generation + 1, list: list.into() }))
    }
}

fn check_limits(list: &[Key]) -> Result<(), Error> {
    within("the number of spread prefixes", list.len(), limits::SPREAD_PREFIXES)?;
    list.iter().try_for_each(|prefix| within("a prefix's length", prefix.name().len(), limits::PREFIX_BYTES))
}

impl Wire for Prefixes {
    type Message = Option<pb::SpreadPrefixes>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        let pb::SpreadPrefixes { generation, prefixes } = message.unwrap_or_default();
        let list: Vec<Key> = Wire::from_message(prefixes)?;
        check(check_limits(&list).is_ok(), "the spread prefixes").map(|()| Self { generation, list: list.into() })
    }

    fn to_message(&self) -> Self::Message {
        let prefixes = self.list.iter().map(Key::to_message).collect();
        (self.generation > 0).then_some(pb::SpreadPrefixes { generation: self.generation, prefixes })
    }
}

/// Asks a shard how far its keys agree with the prefixes.
#[derive(Clone, Debug)]
pub struct CensusRequest {
    pub prefixes: Prefixes,
    /// The slot at which the list of chores begins. Routers vary it, so that no key holds up the others.
    pub first_slot: Slot,
}
wire_struct!(CensusRequest = pb::CensusRequest { prefixes, first_slot });

#[derive(Clone, Debug, Default)]
pub struct Census {
    /// For each prefix: how many of its keys are spread, and how many are still whole though they are long enough.
    pub spread: Vec<u64>,
    pub to_spread: Vec<u64>,
    /// How many keys are spread and have no prefix.
    pub to_make_whole: u64,
    /// Some of the keys that must be converted, or that are spread and have expired.
    pub chores: Vec<Key>,
}
wire_struct!(Census = pb::Census { spread, to_spread, to_make_whole, chores });
