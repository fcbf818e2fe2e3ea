//! Keys, the kinds of value that they hold, their versions, and the addresses of their bits.

use std::fmt;

use bitshard_proto::internal as pb;
use bytes::Bytes;

use crate::{
    Error, Incarnation, Malformed, Scale, Wire, limits,
    slot::Slot,
    spread::{self, Lane},
    wire::wire_enum,
    within,
};

/// A database's number, always below [`limits::DATABASES`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Db(u8);

impl Db {
    pub fn new(number: u32) -> Option<Self> {
        (number < limits::DATABASES).then_some(Self(number as u8))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..limits::DATABASES as u8).map(Self)
    }

    pub fn number(self) -> u32 {
        self.0.into()
    }
}

impl From<Db> for u8 {
    fn from(db: Db) -> Self {
        db.0
    }
}

impl fmt::Display for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Wire for Db {
    type Message = u32;

    fn from_message(number: u32) -> Result<Self, Malformed> {
        Self::new(number).ok_or(Malformed::Invalid("a database's number"))
    }

    fn to_message(&self) -> u32 {
        self.number()
    }
}

/// A set of databases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DbSet(u16);

const _: () = assert!(limits::DATABASES == u16::BITS);

impl DbSet {
    pub const ALL: Self = Self(u16::MAX);

    /// Returns the set of one database, or of all for `None`.
    pub fn of(db: Option<Db>) -> Self {
        db.map_or(Self::ALL, |db| Self(1 << db.0))
    }

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, db: Db) -> bool {
        self.overlaps(Self::of(Some(db)))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl Wire for DbSet {
    type Message = u32;

    fn from_message(bits: u32) -> Result<Self, Malformed> {
        bits.try_into().map(Self).map_err(|_| Malformed::Invalid("a set of databases"))
    }

    fn to_message(&self) -> u32 {
        self.0.into()
    }
}

/// A user's key, or a lane of one. It carries its slot, so that the name is hashed only once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    db: Db,
    slot: Slot,
    name: Bytes,
    lane: Option<Lane>,
}

impl Key {
    #[inline]
    pub fn new(db: Db, name: Bytes) -> Self {
        Self { db, slot: Slot::of(&name), name, lane: None }
    }

    #[inline]
    pub fn in_lane(&self, lane: Lane) -> Self {
        Self { db: self.db, slot: spread::slot_of(lane), name: self.name.clone(), lane: Some(lane) }
    }

    /// Returns a key, or its lane if one is given.
    #[inline]
    pub fn or_lane(db: Db, name: Bytes, lane: Option<Lane>) -> Self {
        Self { db, slot: lane.map_or_else(|| Slot::of(&name), spread::slot_of), name, lane }
    }

    pub fn lane(&self) -> Option<Lane> {
        self.lane
    }

    /// Returns the namespace in which a shard keeps a database's keys, or their lanes if this is a lane.
    #[inline]
    pub fn namespace_in(&self, db: Db) -> u8 {
        if self.lane.is_some() { spread::lane_namespace(db) } else { db.into() }
    }

    pub fn db(&self) -> Db {
        self.db
    }

    pub fn slot(&self) -> Slot {
        self.slot
    }

    pub fn name(&self) -> &Bytes {
        &self.name
    }

    /// Refuses a key, or a pattern for keys, that is over the limit.
    pub fn check_length(name: &[u8]) -> Result<(), Error> {
        within("a key's length", name.len(), limits::KEY_BYTES)
    }
}

impl Wire for Key {
    type Message = pb::KeyName;

    fn from_message(message: pb::KeyName) -> Result<Self, Malformed> {
        Ok(Self::new(Db::from_message(message.db)?, message.key))
    }

    fn to_message(&self) -> pb::KeyName {
        debug_assert!(self.lane.is_none(), "only a command names a lane");
        pb::KeyName { db: self.db.number(), key: self.name.clone() }
    }
}

/// The kind of value that a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What Redis calls a string.
    Bitmap,
    Dictionary,
    Numbers,
}
wire_enum!(Kind = pb::Kind { Bitmap, Dictionary, Numbers });

impl Kind {
    /// Returns the kind of a value that is no dictionary. Only numbers have a scale.
    pub fn of_scale(scale: Option<Scale>) -> Self {
        scale.map_or(Self::Bitmap, |_| Self::Numbers)
    }
}

/// The log entry that last changed a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub incarnation: Incarnation,
    pub term: u64,
    pub index: u64,
}
crate::wire_struct!(Version = pb::Version { incarnation, term, index });

impl Version {
    /// The version of every key that does not exist. That is enough for a cache, since all such keys have the same value.
    /// It hides a key that came and went, which [`GetVersion`](crate::command::GetVersion) does not.
    pub const ABSENT: Self = Self { incarnation: Incarnation(0), term: 0, index: 0 };
}

/// The address of one bit. Every `u32` is a valid address, so storage never checks it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub u32);

impl Offset {
    /// How many offsets there are.
    pub const COUNT: u64 = 1 << 32;

    /// Returns `None` if the number is negative, or 2^32 or more.
    pub fn new(number: impl TryInto<u32>) -> Option<Self> {
        number.try_into().ok().map(Self)
    }
}

impl Wire for Offset {
    type Message = u32;

    fn from_message(number: u32) -> Result<Self, Malformed> {
        Ok(Self(number))
    }

    fn to_message(&self) -> u32 {
        self.0
    }
}

/// A list of bit addresses, in the form that messages and bitmaps both use, so that converting it copies nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets(pub Vec<u32>);

impl FromIterator<Offset> for Offsets {
    fn from_iter<I: IntoIterator<Item = Offset>>(offsets: I) -> Self {
        Self(offsets.into_iter().map(|offset| offset.0).collect())
    }
}

impl Wire for Offsets {
    type Message = Vec<u32>;

    fn from_message(numbers: Vec<u32>) -> Result<Self, Malformed> {
        Ok(Self(numbers))
    }

    fn to_message(&self) -> Vec<u32> {
        self.0.clone()
    }
}
