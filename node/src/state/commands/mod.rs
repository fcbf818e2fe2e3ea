//! What each command means.
//!
//! Everything here is deterministic: given the same keys, clock and command, every replica reaches the same state and
//! the same reply. A command that fails has changed nothing.

mod combine;
mod read;
mod receipts;
mod write;

use std::ops::Range;

use bitshard_bitmap::{Bitmap, Field, Span, Unit};
use bitshard_proto::internal::{self, Command, Empty, Fault, FieldOp, Integers, command::Op, reply, source};
use bytes::Bytes;
use prost::Message;

pub use self::{
    combine::compile,
    read::Reader,
    receipts::{RECEIPT_DATABASES, receipt_key},
    write::Writer,
};
use super::value::fault;

/// A list longer than this makes its command heavy.
const LIGHT_ITEMS: usize = 4096;

/// A command's reply.
#[derive(Clone)]
pub enum Outcome {
    /// `None` is nil.
    Reply(Option<reply::Kind>),
    /// Some bytes of a value. It stays compressed until it is sent, since 512 MB may be a few bytes here.
    Value(Bitmap, Range<u64>),
}

impl Outcome {
    const NIL: Self = Self::Reply(None);
    const OK: Self = Self::Reply(Some(reply::Kind::Ok(Empty {})));

    fn integer(integer: impl TryInto<i64>) -> Self {
        reply::Kind::Integer(integer.try_into().unwrap_or(i64::MAX)).into()
    }

    fn integers(values: impl IntoIterator<Item = u64>) -> Self {
        let values = values.into_iter().map(|value| value as i64).collect();
        reply::Kind::Integers(Integers { values, absent: Vec::new() }).into()
    }

    fn whole(value: Option<&Bitmap>) -> Self {
        value.map_or(Self::NIL, |value| Self::Value(value.clone(), 0..value.len()))
    }

    /// Its size in an answer, if it is a list. The rest are too small to matter, or travel apart.
    pub fn list_bytes(&self) -> usize {
        match self {
            Self::Reply(Some(reply::Kind::Integers(integers))) => size_of_val(&integers.values[..]),
            Self::Reply(Some(reply::Kind::Names(names))) => names.encoded_len(),
            _ => 0,
        }
    }
}

impl From<reply::Kind> for Outcome {
    fn from(kind: reply::Kind) -> Self {
        Self::Reply(Some(kind))
    }
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        reply::Kind::Fault(fault.into()).into()
    }
}

/// The database and name of each key that a command uses besides its own.
pub fn other_keys(command: &Command) -> Vec<(u32, &Bytes)> {
    if let Some(Op::Copy(copy)) = &command.op {
        return vec![(copy.from_db, &copy.from_key)];
    }
    let names = command.sources().into_iter().filter_map(|source| match &source.from {
        Some(source::From::Key(name)) => Some((command.db, name)),
        _ => None,
    });
    names.collect()
}

/// Whether a command may take long enough to hold up the other tasks of its thread.
pub fn is_heavy(command: &Command) -> bool {
    match &command.op {
        Some(Op::Combine(_) | Op::Flush(_)) => true,
        Some(Op::BitField(fields)) => fields.ops.len() > LIGHT_ITEMS,
        Some(Op::GetBits(bits) | Op::ResolveOffsets(bits)) => bits.offsets.len() > LIGHT_ITEMS,
        Some(Op::SetBits(bits)) => bits.offsets.len() > LIGHT_ITEMS,
        Some(Op::FillBits(fill)) => fill.last.saturating_sub(fill.first) >> 16 > 64,
        Some(Op::ListBits(list)) => list.limit.is_none_or(|limit| limit > LIGHT_ITEMS as u64),
        Some(Op::Claim(claim)) => claim.count as usize > LIGHT_ITEMS,
        Some(Op::AssignNames(list) | Op::FindNames(list) | Op::ForgetNames(list)) => list.names.len() > LIGHT_ITEMS,
        Some(Op::Put(put)) => put.condition.as_ref().is_some_and(write::reads_whole_value),
        Some(Op::WriteRange(write)) => write.source.as_ref().is_some_and(|source| source.inline_bytes() == 0),
        _ => false,
    }
}

/// Whether a shard that is out of room refuses the command. What removes data, or only clears bits, still works.
pub fn adds_data(command: &Command) -> bool {
    match &command.op {
        Some(Op::Delete(_) | Op::Expire(_) | Op::Persist(_) | Op::ForgetNames(_) | Op::Flush(_)) => false,
        Some(Op::SetBit(bit)) => bit.value,
        Some(Op::SetBits(bits)) => bits.value,
        Some(Op::Copy(copy)) => !copy.remove_source,
        _ => command.writes(),
    }
}

fn span(span: internal::Span) -> Span {
    Span { start: span.start, end: span.end, unit: if span.in_bits { Unit::Bit } else { Unit::Byte } }
}

fn field(op: &FieldOp) -> Result<Field, Fault> {
    Field::new(op.signed, op.bits, op.offset).map_err(fault)
}
