//! What each command means. `core/src/command` has each one's arguments and its statement.
//!
//! Everything here is deterministic: given the same keys, clock and command, every replica reaches the same state and
//! the same reply. A command that fails has changed no key, though it may leave a receipt.

mod expressions;
mod keys;
mod numbers;
mod read;
mod reader;
mod receipts;
mod values;
mod write;

use std::ops::Range;

use bitshard_bitmap::Bitmap;
use bitshard_core::{
    Fault,
    command::Command,
    limits::PIECE_BYTES,
    shard_batch::{ShardReply, names_to_message},
};
use prost::Message;

use self::receipts::receipt_keys;
pub use self::{reader::Reader, receipts::reply_receipt_key, write::Writer};
use super::{keyspace::RecordKey, sizes::Sizes};

/// Returns every key that a command within one slot can read or change.
pub fn keys_of(command: &Command) -> impl Iterator<Item = RecordKey<'_>> {
    let slot = command.key.slot();
    let receipts = command.receipt.iter().flat_map(move |receipt| receipt_keys(slot, receipt));
    other_keys_of(command).chain(receipts).chain([(&command.key).into()])
}

/// Returns the keys that a command names besides its own.
pub fn other_keys_of(command: &Command) -> impl Iterator<Item = RecordKey<'_>> {
    let own = &command.key;
    command.other_keys().map(move |(db, name)| RecordKey { slot: own.slot(), namespace: own.namespace_in(db), name })
}

/// A command's reply, as the state machine gives and keeps it. A value in it has not been expanded to bytes yet.
#[derive(Clone, Debug, PartialEq)]
pub enum LazyReply {
    Reply(ShardReply),
    /// Some bytes of a value. The value stays compressed until it is sent, since 512 MB may take only a few bytes here.
    Value(Bitmap, Range<u64>),
}

impl LazyReply {
    const NIL: Self = Self::Reply(ShardReply::Nil);
    pub const OK: Self = Self::Reply(ShardReply::Ok);

    fn integer(integer: impl TryInto<i64>) -> Self {
        ShardReply::Integer(integer.try_into().unwrap_or(i64::MAX)).into()
    }

    fn integers(values: impl IntoIterator<Item = u64>) -> Self {
        ShardReply::Integers(values.into_iter().map(|value| Some(value as i64)).collect()).into()
    }

    /// Returns all of a value, or nil if there is none.
    fn whole(value: Option<&Bitmap>) -> Self {
        value.map_or(Self::NIL, |value| Self::Value(value.clone(), 0..value.len()))
    }

    /// Lets go of a value of which the reply has only a small part, so that keeping the reply keeps little.
    fn narrowed(self) -> Self {
        match self {
            Self::Value(value, bytes) if bytes.end - bytes.start < value.len().min(PIECE_BYTES as u64) => {
                let part = Bitmap::from_bytes(&value.to_bytes(bytes)).expect("a part of a value is not too long");
                Self::whole(Some(&part))
            }
            reply => reply,
        }
    }

    /// Returns about what keeping the reply takes. Every replica counts it alike. A value counts in full as data, though
    /// its key may still share it, but hardly as memory: it is its key's, or is about to be sent and dropped.
    pub fn sizes(&self) -> Sizes {
        const REPLY_BYTES: u64 = 48;
        // An item takes about twice as much in memory as in an answer.
        let own_bytes = REPLY_BYTES + 2 * self.list_bytes() as u64;
        let value = if let Self::Value(value, _) = self { Sizes::of_bitmap(value) } else { Sizes::default() };
        let (nominal, fixed) = (own_bytes + value.nominal, own_bytes + value.nominal_fixed);
        Sizes { data: nominal, nominal, ..Sizes::of_fixed(fixed as usize, fixed) }
    }

    /// Returns a list's size in an answer. Other replies are too small to matter, or travel apart. This size decides
    /// whether a batch's later commands run, so every release must count it alike.
    pub fn list_bytes(&self) -> usize {
        match self {
            Self::Reply(ShardReply::Integers(integers)) => size_of::<i64>() * integers.len(),
            Self::Reply(ShardReply::Names(names)) => names_to_message(names.iter().cloned()).encoded_len(),
            _ => 0,
        }
    }
}

impl From<ShardReply> for LazyReply {
    fn from(reply: ShardReply) -> Self {
        Self::Reply(reply)
    }
}

impl From<Fault> for LazyReply {
    fn from(fault: Fault) -> Self {
        ShardReply::Fault(fault).into()
    }
}
