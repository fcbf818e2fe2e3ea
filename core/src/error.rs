//! Everything that a client can be told went wrong, mapped once for each protocol.
//!
//! Except where a variant says otherwise, a command that fails has changed nothing.

use std::borrow::Cow;

use tonic::{Code, Status};

use crate::{Fault, FeatureLevel, ShardId, limits};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A bad argument. Where Redis refuses the same one, this is Redis's text.
    #[error("{0}")]
    Invalid(Cow<'static, str>),
    #[error("Operation against a key holding the wrong kind of value")]
    WrongType,
    /// A query takes numbers for a bitmap, or the reverse. The text names the key.
    #[error("{0}")]
    WrongOperand(String),
    #[error("no such key")]
    NoSuchKey,
    #[error("string exceeds maximum allowed size (proto-max-bulk-len)")]
    TooLong,
    /// The request is over a stated limit, so repeating it would not help.
    #[error("{what} is over the limit of {limit}")]
    OverLimit { what: &'static str, limit: usize },
    #[error("the dictionary has given out all 2^32 offsets")]
    DictionaryFull,
    #[error("the keys of this transaction are not all in one slot, and this router refuses it")]
    CrossSlot,
    #[error("the source kept changing during the rename: both keys exist now")]
    RenameConflict,
    #[error("the transaction did not run, because a key that it depends on has changed")]
    KeyChanged,
    /// The first attempt at a request with this id failed in this way.
    #[error("{text}")]
    Recorded { code: Code, text: String },
    #[error("command not allowed when used memory > 'maxmemory' on shard {shard}")]
    OutOfMemory { shard: ShardId },
    #[error("command not allowed when the data of shard {shard} is at its --max-data")]
    TooMuchData { shard: ShardId },
    /// A node's file no longer has what was written to it. The text names the file.
    #[error("{0}")]
    Damaged(String),
    #[error("the disk of shard {shard} is full")]
    DiskFull { shard: ShardId },
    /// A limit on concurrent work is reached. The same request may succeed later.
    #[error("too many {0} at once; try again")]
    Busy(&'static str),
    /// The command belongs to a later release than some node runs. `remedy` names those nodes.
    #[error("this command needs feature level {level}, which the cluster has not reached: {remedy}")]
    NeedsUpgrade { level: FeatureLevel, remedy: String },
    #[error("no cluster yet: start the nodes and run `bitshard cluster apply`")]
    NoCluster,
    #[error("shard {shard} is unavailable: {cause}")]
    Unavailable { shard: ShardId, cause: String },
    /// The write may have been applied, or may still be.
    #[error("outcome unknown: shard {shard} did not confirm the write in time, and may have applied it")]
    OutcomeUnknown { shard: ShardId },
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

    /// Returns the gRPC code and the Redis prefix. There is no wildcard, so that a new variant must choose both.
    pub fn wire_codes(&self) -> (Code, &'static str) {
        match self {
            Self::Invalid(_) | Self::TooLong | Self::OverLimit { .. } => (Code::InvalidArgument, "ERR"),
            Self::WrongType | Self::WrongOperand(_) => (Code::FailedPrecondition, "WRONGTYPE"),
            Self::NeedsUpgrade { .. } => (Code::FailedPrecondition, "ERR"),
            Self::NoSuchKey => (Code::NotFound, "ERR"),
            Self::DictionaryFull | Self::Busy(_) => (Code::ResourceExhausted, "ERR"),
            Self::CrossSlot => (Code::FailedPrecondition, "CROSSSLOT"),
            Self::RenameConflict | Self::KeyChanged => (Code::Aborted, "ERR"),
            Self::Recorded { code, .. } => (*code, "ERR"),
            Self::OutOfMemory { .. } | Self::TooMuchData { .. } => (Code::ResourceExhausted, "OOM"),
            Self::Damaged(_) => (Code::DataLoss, "ERR"),
            Self::DiskFull { .. } => (Code::ResourceExhausted, "MISCONF"),
            Self::NoCluster | Self::Unavailable { .. } => (Code::Unavailable, "UNAVAILABLE"),
            Self::OutcomeUnknown { .. } => (Code::DeadlineExceeded, "TIMEOUT"),
            Self::Unauthenticated => (Code::Unauthenticated, "NOAUTH"),
            Self::Forbidden { .. } => (Code::PermissionDenied, "NOPERM"),
            Self::Internal(_) => (Code::Internal, "ERR"),
        }
    }

    /// Returns whether the error follows from a command's arguments and keys alone. In a transaction such an error is
    /// that command's reply, and the others run. Any other error fails the whole transaction.
    pub fn is_the_commands_own(&self) -> bool {
        use Error::*;
        matches!(
            self,
            Invalid(_) | WrongType | WrongOperand(_) | NoSuchKey | TooLong | OverLimit { .. } | DictionaryFull
        )
    }

    /// Returns what a fault of `shard` means to a client.
    pub fn from_fault(fault: Fault, shard: ShardId) -> Self {
        match fault {
            Fault::Malformed => Self::invalid("the command or its data is malformed"),
            Fault::WrongType => Self::WrongType,
            Fault::TooLong => Self::TooLong,
            Fault::ReplyTooLarge => {
                Self::invalid(format!("the reply is too large: ask for at most {} items at a time", limits::ITEMS))
            }
            Fault::DictionaryFull => Self::DictionaryFull,
            Fault::OutOfMemory => Self::OutOfMemory { shard },
            Fault::TooMuchData => Self::TooMuchData { shard },
            Fault::DiskFull => Self::DiskFull { shard },
            Fault::BadDigest => Self::invalid("must be exactly 16 hexadecimal characters"),
            Fault::TooComplex => Self::invalid("the expression is too complex to evaluate"),
            Fault::NotAnInteger => Self::invalid("value is not an integer or out of range"),
            Fault::Overflow => Self::invalid("increment or decrement would overflow"),
            Fault::NotAFloat => Self::invalid("value is not a valid float"),
            Fault::InfiniteSum => Self::invalid("increment would produce NaN or Infinity"),
            Fault::InfiniteValue => Self::invalid("value cannot be Infinity"),
            Fault::InfiniteStep => Self::invalid("applied increment would be Infinity"),
            Fault::StepOverflow => Self::invalid("applied increment would overflow"),
            Fault::TooManyDigits => Self::invalid(
                "a value has more decimal places than its key keeps (BITNUM CREATE sets those of a new key)",
            ),
            Fault::NumberOutOfRange => {
                Self::invalid("a value is out of range: its digits must fit a signed 64-bit integer")
            }
            Fault::OtherScale => Self::invalid("the key exists, and has another scale"),
        }
    }
}

/// Refuses a size that is over its limit. `what` completes the sentence "… is over the limit of N".
pub fn within(what: &'static str, size: usize, limit: usize) -> Result<(), Error> {
    if size > limit { Err(Error::OverLimit { what, limit }) } else { Ok(()) }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Status::new(error.wire_codes().0, error.to_string())
    }
}
