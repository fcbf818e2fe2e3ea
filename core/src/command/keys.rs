//! Operations on keys, whatever they hold. Each struct's comment ends with its reply.

use bitshard_proto::internal as pb;
use bytes::Bytes;

use super::{Access, Command, Cost, Effects, Growth, Keys, Operation, Spec};
use crate::{
    Db, Deadline, Error, Expiry, FeatureLevel, Key, Version, limits, slot::SlotSet, wire::wire_enum, wire_struct,
};

/// Tells one fact about a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inspect {
    /// `Integer`: 1 or 0.
    Exists,
    /// `Kind`, or nil for a missing key.
    Kind,
    /// `Integer`: a bitmap's length in bytes, or 0 for a missing key.
    Length,
    /// `Integer`: the milliseconds that are left. -1 without a deadline, and -2 for a missing key.
    Ttl,
    /// `Integer`: the deadline in Unix milliseconds. -1 without one, and -2 for a missing key.
    Deadline,
    /// `Integer`: the bytes of memory that the key takes, or nil for a missing key.
    Memory,
    /// `Integer`: how many names a dictionary holds, or 0 for a missing key.
    Names,
    /// `Value`: the encoding that Redis's SET would choose for the value, or nil for a missing key.
    Encoding,
}
wire_enum!(Inspect = pb::Aspect { Exists, Kind, Length, Ttl, Deadline, Memory, Names, Encoding });

impl Operation for Inspect {
    const SPEC: Spec = Spec { name: "inspect", access: Access::Read, level: FeatureLevel::ONE };

    fn level(&self) -> FeatureLevel {
        if *self == Self::Encoding { FeatureLevel::TWO } else { FeatureLevel::ONE }
    }

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// Looks up the command's receipt in its key's slot. The reply that the receipt records, or nil.
#[derive(Clone, Debug, PartialEq)]
pub struct Recall;
wire_struct!(Recall = pb::Empty {});

impl Operation for Recall {
    const SPEC: Spec = Spec { name: "recall", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// DEL of one key. `Integer`: 1 if the key was removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Delete {
    /// If this is given, the key is removed only if it still has this version.
    pub if_version: Option<Version>,
}
wire_struct!(Delete = pb::Delete { if_version });

impl Operation for Delete {
    const SPEC: Spec = Spec { name: "delete", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// EXPIRE, with its conditions NX, XX, GT and LT. `Integer`: 1 if the deadline was set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expire {
    pub expiry: Expiry,
    pub if_none: bool,
    pub if_some: bool,
    pub if_later: bool,
    pub if_earlier: bool,
}
wire_struct!(Expire = pb::Expire { expiry, if_none, if_some, if_later, if_earlier });

impl Expire {
    /// Returns whether the conditions let a key's deadline change from `old` to `new`.
    pub fn allows(&self, old: Option<Deadline>, new: Option<Deadline>) -> bool {
        let is_refused = (self.if_none && old.is_some())
            || (self.if_some && old.is_none())
            || (self.if_later && (old.is_none() || new <= old))
            || (self.if_earlier && old.is_some() && new >= old);
        !is_refused
    }
}

impl Operation for Expire {
    const SPEC: Spec = Spec { name: "expire", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// PERSIST. `Integer`: 1 if a deadline was removed.
#[derive(Clone, Debug, PartialEq)]
pub struct Persist;
wire_struct!(Persist = pb::Empty {});

impl Operation for Persist {
    const SPEC: Spec = Spec { name: "persist", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// COPY or RENAME within one slot: copies a key, with its deadline, to the command's key. `Integer`: 1, or 0 if the
/// command's key exists and `replace` is off. Nil if the source is missing.
#[derive(Clone, Debug, PartialEq)]
pub struct CopyFrom {
    pub from_db: Db,
    pub from_key: Bytes,
    pub replace: bool,
    /// Makes the copy a rename.
    pub remove_source: bool,
}
wire_struct!(CopyFrom = pb::Copy { from_db, from_key, replace, remove_source });

impl CopyFrom {
    /// Returns the command for MOVE.
    pub fn moving(key: Key, to: Db) -> Result<Command, Error> {
        if key.db() == to {
            return Err(Error::invalid("source and destination objects are the same"));
        }
        let copy = Self { from_db: key.db(), from_key: key.name().clone(), replace: false, remove_source: true };
        Ok(Command::new(Key::new(to, key.name().clone()), copy))
    }
}

impl Operation for CopyFrom {
    const SPEC: Spec = Spec { name: "copy", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let growth = if self.remove_source { Growth::Nothing } else { Growth::Value };
        Effects { keys: Keys::OwnAnd(self.from_db, &self.from_key), growth, cost: Cost::SMALL }
    }
}

/// One shard's part of FLUSHDB or FLUSHALL. `Slots`: those of the listed slots that the shard serves, and has emptied.
#[derive(Clone, Debug, PartialEq)]
pub struct Flush {
    pub all_databases: bool,
    pub slots: SlotSet,
}
wire_struct!(Flush = pb::Flush { all_databases, slots });

impl Operation for Flush {
    const SPEC: Spec = Spec { name: "flush", access: Access::Wipe, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        // A shard may have any number of keys, so this counts as the longest list.
        let keys = Keys::WholeSlots { slots: &self.slots, all_databases: self.all_databases };
        Effects { keys, growth: Growth::Nothing, cost: Cost::of_items(limits::ITEMS) }
    }
}

/// One shard's part of SWAPDB: exchanges the keys of the command's database and another. It takes effect when its
/// transaction commits, so it must be that transaction's last command on any key. `Ok`.
#[derive(Clone, Debug, PartialEq)]
pub struct SwapDatabases {
    pub other: Db,
    pub slots: SlotSet,
}
wire_struct!(SwapDatabases = pb::SwapDatabases { other, slots });

impl Operation for SwapDatabases {
    const SPEC: Spec = Spec { name: "swap_databases", access: Access::Wipe, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        let keys = Keys::WholeSlots { slots: &self.slots, all_databases: true };
        Effects { keys, growth: Growth::Nothing, cost: Cost::of_items(limits::ITEMS) }
    }
}
