//! The two ways in which a shard says no. A [`Fault`] is the reply to one command, and a [`Refusal`] turns away a whole
//! call or shard batch. In both cases nothing has changed. [`Error`](crate::Error) has the texts that clients see.

use std::fmt;

use bitshard_bitmap::stored::Damage;
use bitshard_proto::internal::{self as pb, refusal::Reason};
use prost::Message;
use tonic::{Code, Status};

use crate::{Error, Malformed, NodeId, ShardId, Wire, slot::Slot, wire::wire_enum, wire_struct};

/// Why one command failed. Trying it again would give the same fault, unless the key or the shard's room changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A message, or the encoded value in it, could not be converted. Only a [`Malformed`] becomes this fault.
    Malformed,
    WrongType,
    TooLong,
    ReplyTooLarge,
    DictionaryFull,
    OutOfMemory,
    DiskFull,
    BadDigest,
    TooComplex,
    NotAnInteger,
    Overflow,
    /// The shard is at `--max-data`.
    TooMuchData,
    NotAFloat,
    InfiniteSum,
    InfiniteValue,
    /// The way from a value to the bound at which its sum stops is too long for a float, or for an integer.
    InfiniteStep,
    StepOverflow,
    /// A number has more decimal places than its key's scale.
    TooManyDigits,
    NumberOutOfRange,
    /// A key of numbers cannot be created, since it exists with another scale.
    OtherScale,
}

wire_enum!(
    Fault = pb::Fault {
        Malformed,
        WrongType,
        TooLong,
        ReplyTooLarge,
        DictionaryFull,
        OutOfMemory,
        DiskFull,
        BadDigest,
        TooComplex,
        NotAnInteger,
        Overflow,
        TooMuchData,
        NotAFloat,
        InfiniteSum,
        InfiniteValue,
        InfiniteStep,
        StepOverflow,
        TooManyDigits,
        NumberOutOfRange,
        OtherScale
    }
);

impl From<bitshard_bitmap::Error> for Fault {
    fn from(error: bitshard_bitmap::Error) -> Self {
        use bitshard_bitmap::Error::*;
        match error {
            TooLong => Self::TooLong,
            TooComplex => Self::TooComplex,
            BadField { .. } | MalformedPiece(_) | BadProgram(_) => Malformed::Invalid("a bitmap's input").into(),
        }
    }
}

/// Why a shard did nothing. Most of these pass, and a router then tries again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The node does not lead its shard. It names the leader if it knows it.
    NotLeader(Option<NodeId>),
    /// The node is not the replica that the call named.
    WrongNode,
    Moved(Moved),
    /// A slot is frozen for a move.
    Frozen,
    UnknownSession,
    /// A stage is incomplete or has expired.
    StageLost,
    /// The request cannot succeed as it stands.
    Fault(Fault),
    /// The node is already running as much of this kind of work as it may.
    Busy,
    /// A shard that the work needs did not answer.
    Unreachable(Unreachable),
    /// The request needs a higher feature level than the shard has reached, or than its leader allows.
    LevelTooLow,
    /// The move's source has called it off, and keeps its slots.
    CalledOff,
    /// A key stayed locked by a transaction for as long as this shard lets a request wait.
    Locked(Unreachable),
    /// A transaction of this age needs the same keys, so the caller's transaction must free its own and start again.
    Outranked(u64),
    /// The transaction can no longer commit.
    Aborted,
    /// A key no longer has the version that it was read or watched at.
    Changed,
    /// A key is spread, or a lane is missing or past its deadline. The router must ask the key's head.
    Spread,
    /// The work needs a part of a segment that is damaged. The text names the file.
    Damaged(String),
}

/// The shard does not own a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moved {
    pub slot: Slot,
    /// The shard that it gave the slot to, if it ever owned the slot.
    pub to: Option<ShardId>,
}
wire_struct!(Moved = pb::Moved { slot, to });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreachable {
    pub shard: ShardId,
    pub cause: String,
}
wire_struct!(Unreachable = pb::Unreachable { shard, cause });

impl Refusal {
    /// What a caller concludes when a shard is no longer on the map: its slots have moved, to shards unknown.
    pub const SHARD_GONE: Self = Self::Moved(Moved { slot: Slot::FIRST, to: None });

    /// Returns the refusal that a failed call carries, or `None` if the call failed for another reason.
    pub fn of(status: &Status) -> Option<Self> {
        Self::from_message(pb::Refusal::decode(status.details()).ok()?).ok()
    }

    pub(crate) fn status_saying(&self, text: String) -> Status {
        Status::with_details(Code::Aborted, text, self.to_message().encode_to_vec().into())
    }

    /// Returns what the refusal means to a client, once there is no time left to try `shard` again.
    pub fn into_error(self, shard: ShardId) -> Error {
        match self {
            Self::Fault(fault) => Error::from_fault(fault, shard),
            Self::Busy => Error::Busy("large operations"),
            Self::Unreachable(Unreachable { shard, cause }) | Self::Locked(Unreachable { shard, cause }) => {
                Error::Unavailable { shard, cause }
            }
            Self::Changed | Self::Spread => Error::KeyChanged,
            Self::Damaged(cause) => Error::Damaged(cause),
            other => Error::Unavailable { shard, cause: other.to_string() },
        }
    }
}

/// Completes the sentence "shard N is unavailable: …".
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLeader(_) => f.write_str("it has no leader; a majority of its nodes must be up and connected"),
            Self::WrongNode => f.write_str("the node at its address does not hold its data"),
            Self::Moved(moved) => write!(f, "it does not own slot {}", moved.slot.number()),
            Self::Frozen => f.write_str("a slot is frozen for a move that has not finished"),
            Self::UnknownSession => f.write_str("the router's session has expired"),
            Self::StageLost => f.write_str("a large value did not arrive whole"),
            Self::Fault(fault) => write!(f, "{fault:?}"),
            Self::Busy => f.write_str("it is overloaded"),
            Self::Unreachable(other) => write!(f, "shard {} is unavailable: {}", other.shard, other.cause),
            Self::LevelTooLow => f.write_str("its feature level is too low; see `bitshard cluster status`"),
            Self::CalledOff => f.write_str("it has called the move off"),
            Self::Locked(lock) => f.write_str(&lock.cause),
            Self::Outranked(_) => f.write_str("other transactions kept taking the same keys"),
            Self::Aborted => f.write_str("it gave the transaction up, because the router went quiet"),
            Self::Changed => f.write_str("a key changed while it was being read"),
            Self::Spread => f.write_str("a key is spread, which needs a router of a later release"),
            Self::Damaged(cause) => f.write_str(cause),
        }
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Damage> for Refusal {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage.0)
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        refusal.status_saying(refusal.to_string())
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        Refusal::from(fault).into()
    }
}

impl Wire for Refusal {
    type Message = pb::Refusal;

    fn from_message(message: pb::Refusal) -> Result<Self, Malformed> {
        Ok(match message.reason.ok_or(Malformed::Missing("a refusal's reason"))? {
            Reason::NotLeader(leader) => Self::NotLeader(NodeId::unless_zero(leader)),
            Reason::WrongNode(_) => Self::WrongNode,
            Reason::Moved(moved) => Self::Moved(Wire::from_message(moved)?),
            Reason::Frozen(_) => Self::Frozen,
            Reason::UnknownSession(_) => Self::UnknownSession,
            Reason::StageLost(_) => Self::StageLost,
            Reason::Fault(fault) => Self::Fault(Wire::from_message(fault)?),
            Reason::Busy(_) => Self::Busy,
            Reason::Unreachable(_) if message.spread => Self::Spread,
            Reason::Unreachable(other) if message.damaged => Self::Damaged(other.cause),
            Reason::Unreachable(other) if message.locked => Self::Locked(Wire::from_message(other)?),
            Reason::Unreachable(other) => Self::Unreachable(Wire::from_message(other)?),
            Reason::LevelTooLow(_) => Self::LevelTooLow,
            Reason::CalledOff(_) => Self::CalledOff,
            Reason::Outranked(age) => Self::Outranked(age),
            Reason::Aborted(_) => Self::Aborted,
            Reason::Changed(_) => Self::Changed,
        })
    }

    fn to_message(&self) -> pb::Refusal {
        let reason = match self {
            Self::NotLeader(leader) => Reason::NotLeader(NodeId::or_zero(*leader)),
            Self::WrongNode => Reason::WrongNode(pb::Empty {}),
            Self::Moved(moved) => Reason::Moved(moved.to_message()),
            Self::Frozen => Reason::Frozen(pb::Empty {}),
            Self::UnknownSession => Reason::UnknownSession(pb::Empty {}),
            Self::StageLost => Reason::StageLost(pb::Empty {}),
            Self::Fault(fault) => Reason::Fault(fault.to_message()),
            Self::Busy => Reason::Busy(pb::Empty {}),
            Self::Unreachable(other) | Self::Locked(other) => Reason::Unreachable(other.to_message()),
            Self::LevelTooLow => Reason::LevelTooLow(pb::Empty {}),
            Self::CalledOff => Reason::CalledOff(pb::Empty {}),
            Self::Outranked(age) => Reason::Outranked(*age),
            Self::Aborted => Reason::Aborted(pb::Empty {}),
            Self::Changed => Reason::Changed(pb::Empty {}),
            Self::Spread | Self::Damaged(_) => {
                Reason::Unreachable(pb::Unreachable { shard: 0, cause: self.to_string() })
            }
        };
        pb::Refusal {
            reason: Some(reason),
            locked: matches!(self, Self::Locked(_)),
            spread: *self == Self::Spread,
            damaged: matches!(self, Self::Damaged(_)),
        }
    }
}
