//! Operations that transactions and WATCH are built from. Each struct's comment ends with its reply.

use bitshard_proto::internal as pb;
use bytes::Bytes;

use super::{Access, Cost, Effects, Growth, Keys, Operation, Spec};
use crate::{Error, FeatureLevel, limits, slot::SlotSet, source::Source, wire_struct, within};

/// Tells a key's version. That differs after any change, even if the key was missing before and is missing again. It may
/// also differ without a change, as after the key's slot has moved. `Value`: opaque bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct GetVersion;
wire_struct!(GetVersion = pb::Empty {});

impl Operation for GetVersion {
    const SPEC: Spec = Spec { name: "get_version", access: Access::Read, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// Has the whole shard batch refused, unless the key has this version when the batch begins. `Ok`.
#[derive(Clone, Debug, PartialEq)]
pub struct Expect {
    pub version: Bytes,
}
wire_struct!(Expect = pb::Expect { version });

impl Operation for Expect {
    const SPEC: Spec = Spec { name: "expect", access: Access::Read, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }

    fn check_limits(&self) -> Result<(), Error> {
        within("a version's length", self.version.len(), limits::VERSION_BYTES)
    }
}

/// In a transaction, locks every key of a database, or of all, those to come included. `Ok`.
#[derive(Clone, Debug, PartialEq)]
pub struct LockDatabase {
    pub all_databases: bool,
    /// The slots that the shard must serve.
    pub slots: SlotSet,
}
wire_struct!(LockDatabase = pb::LockDatabase { all_databases, slots });

impl Operation for LockDatabase {
    const SPEC: Spec = Spec { name: "lock_database", access: Access::Read, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        let keys = Keys::WholeSlots { slots: &self.slots, all_databases: self.all_databases };
        Effects { keys, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// Records a value as the command's receipt, which [`Recall`](super::Recall) then finds. `Ok`.
#[derive(Clone, Debug, PartialEq)]
pub struct Remember {
    pub source: Source,
    /// Whether the value is an encoded reply, which the receipt then gives in place of the value.
    pub is_reply: bool,
}
wire_struct!(Remember = pb::Remember { is_reply; source });

impl Remember {
    /// Up to this size the value counts as any other receipt, for which a full shard keeps some room.
    const SMALL_BYTES: usize = 4096;
}

impl Operation for Remember {
    const SPEC: Spec = Spec { name: "remember", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        let is_small = matches!(&self.source, Source::Raw(bytes) if bytes.len() <= Self::SMALL_BYTES);
        Effects { keys: Keys::Own, growth: if is_small { Growth::Nothing } else { Growth::Data }, cost: Cost::SMALL }
    }

    fn sources(&self) -> [Option<&Source>; 2] {
        [Some(&self.source), None]
    }

    fn sources_mut(&mut self) -> [Option<&mut Source>; 2] {
        [Some(&mut self.source), None]
    }
}
