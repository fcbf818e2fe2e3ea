//! Everything that a client can be told went wrong, mapped once for each protocol.
//!
//! Except where a variant says otherwise, a command that fails has changed nothing.

use std::borrow::Cow;

use tonic::{Code, Status};

use crate::{
    internal::{Fault, refusal::Reason},
    limits,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A bad argument. Where Redis refuses the same one, this is Redis's text.
    #[error("{0}")]
    Invalid(Cow<'static, str>),
    #[error("Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("no such key")]
    NoSuchKey,
    #[error("string exceeds maximum allowed size (proto-max-bulk-len)")]
    TooLong,
    /// A request that is larger than a stated limit, and would be again.
    #[error("{what} is over the limit of {limit}")]
    OverLimit { what: &'static str, limit: usize },
    #[error("the dictionary has given out all 2^32 offsets")]
    DictionaryFull,
    #[error("the keys of this transaction are not all in one slot, and this router refuses it")]
    CrossSlot,
    #[error("the source kept changing during the rename: both keys exist now")]
    RenameConflict,
    #[error("command not allowed when used memory > 'maxmemory' on shard {shard}")]
    OutOfMemory { shard: u32 },
    #[error("the disk of shard {shard} is full")]
    DiskFull { shard: u32 },
    /// Too much of something at once. The same request may succeed later.
    #[error("too many {0} at once; try again")]
    Busy(&'static str),
    #[error("no cluster yet: start the nodes and run `bitshard cluster apply`")]
    NoCluster,
    #[error("shard {shard} is unavailable: {cause}")]
    Unavailable { shard: u32, cause: String },
    /// The write may have been applied, or may still be.
    #[error("outcome unknown: shard {shard} did not confirm the write in time, and may have applied it")]
    OutcomeUnknown { shard: u32 },
    #[error("Authentication required.")]
    Unauthenticated,
    #[error("this needs the {needs} token")]
    Forbidden { needs: &'static str },
    /// A peer broke the internal protocol.
    #[error("internal error: {0}")]
    Internal(Cow<'static, str>),
}

impl Error {
    pub fn invalid(text: impl Into<Cow<'static, str>>) -> Self {
        Self::Invalid(text.into())
    }

    /// The gRPC code and the Redis prefix. No wildcard: a new variant must choose both.
    pub fn wire_codes(&self) -> (Code, &'static str) {
        match self {
            Self::Invalid(_) | Self::TooLong | Self::OverLimit { .. } => (Code::InvalidArgument, "ERR"),
            Self::WrongType => (Code::FailedPrecondition, "WRONGTYPE"),
            Self::NoSuchKey => (Code::NotFound, "ERR"),
            Self::DictionaryFull | Self::Busy(_) => (Code::ResourceExhausted, "ERR"),
            Self::CrossSlot => (Code::FailedPrecondition, "CROSSSLOT"),
            Self::RenameConflict => (Code::Aborted, "ERR"),
            Self::OutOfMemory { .. } => (Code::ResourceExhausted, "OOM"),
            Self::DiskFull { .. } => (Code::ResourceExhausted, "MISCONF"),
            Self::NoCluster | Self::Unavailable { .. } => (Code::Unavailable, "UNAVAILABLE"),
            Self::OutcomeUnknown { .. } => (Code::DeadlineExceeded, "TIMEOUT"),
            Self::Unauthenticated => (Code::Unauthenticated, "NOAUTH"),
            Self::Forbidden { .. } => (Code::PermissionDenied, "NOPERM"),
            Self::Internal(_) => (Code::Internal, "ERR"),
        }
    }

    /// What a refusal by `shard` means to a client, once there is no time left to try again.
    pub fn from_refusal(reason: Reason, shard: u32) -> Self {
        match reason {
            Reason::Fault(fault) => Self::from_fault(fault, shard),
            Reason::Busy(_) => Self::Busy("large operations"),
            Reason::Unreachable(other) => Self::Unavailable { shard: other.shard, cause: other.cause },
            reason => Self::Unavailable { shard, cause: reason.describe() },
        }
    }

    /// What a fault of `shard` means to a client.
    pub fn from_fault(fault: i32, shard: u32) -> Self {
        match Fault::try_from(fault).unwrap_or_default() {
            Fault::Malformed => Self::invalid("the command or its data is malformed"),
            Fault::WrongType => Self::WrongType,
            Fault::TooLong => Self::TooLong,
            Fault::ReplyTooLarge => {
                Self::invalid(format!("the reply is too large: ask for at most {} items at a time", limits::ITEMS))
            }
            Fault::DictionaryFull => Self::DictionaryFull,
            Fault::OutOfMemory => Self::OutOfMemory { shard },
            Fault::DiskFull => Self::DiskFull { shard },
            Fault::BadDigest => Self::invalid("must be exactly 16 hexadecimal characters"),
            Fault::TooComplex => Self::invalid("the expression is too complex to evaluate"),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Status::new(error.wire_codes().0, error.to_string())
    }
}
