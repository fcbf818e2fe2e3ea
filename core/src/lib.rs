//! The vocabulary that routers and nodes share: ids, checked commands, programs, replies and errors. No I/O.
//!
//! A protobuf message is checked once, where it enters a process, by [`Wire::from_message`]. The result is a value of
//! this crate, which cannot be malformed, so the code behind that point checks nothing again.
//!
//! This crate is a part of the `bitshard` program. Its Rust items are not an API.
#![doc(hidden)]

pub mod block;
pub mod command;
pub mod evaluation;
pub mod fragment;
pub mod limits;
pub mod measure;
pub mod program;
pub mod request;
pub mod routine;
pub mod scan;
pub mod shard_batch;
pub mod sliced;
pub mod slot;
pub mod source;
pub mod spread;
pub mod transaction;
pub mod wire;

mod decimal;
mod error;
mod id_space;
mod ids;
mod integer;
mod key;
mod level;
mod long_double;
mod recorded;
mod refusal;
mod role;
mod time;

/// The public API's messages. A report is planned from its request, and answers with its response.
pub use bitshard_proto::v1;

pub use self::{
    decimal::{Bounds, Decimal, Scale},
    error::{Error, within},
    id_space::{DictionaryUse, IdSpace},
    ids::{ClusterId, Incarnation, NodeId, SessionId, ShardId, StageId, ValueHandle},
    integer::parse_integer,
    key::{Db, DbSet, Key, Kind, Offset, Offsets, Version},
    level::FeatureLevel,
    refusal::{Fault, Moved, Refusal, Unreachable},
    role::Role,
    time::{Deadline, Expiry, UnixMs},
    wire::{Malformed, Wire},
};
