//! The commands that change nothing.

use std::{cell::Cell, sync::LazyLock};

use bitshard_bitmap::Bitmap;
use bitshard_proto::{
    internal::{Aspect, Command, Fault, ListBits, Source, command::Op, reply, source},
    limits,
};
use bytes::Bytes;

use super::{Outcome, field, span};
use crate::state::{
    dictionary::Dictionary,
    keyspace::{Key, Keyspace, Record},
    stages::Stages,
    value::{Value, fault},
};

static NO_BITS: LazyLock<Bitmap> = LazyLock::new(Bitmap::new);
static NO_NAMES: LazyLock<Dictionary> = LazyLock::new(Dictionary::default);

/// The keys as of the shard's clock.
pub struct Reader<'a> {
    keys: &'a Keyspace,
    stages: &'a Stages,
    clock_ms: u64,
    /// The real time, which may be ahead of the shard's clock.
    now_ms: u64,
    saw_due: Cell<bool>,
}

impl<'a> Reader<'a> {
    pub fn new(keys: &'a Keyspace, stages: &'a Stages, clock_ms: u64, now_ms: u64) -> Self {
        Self { keys, stages, clock_ms, now_ms: now_ms.max(clock_ms), saw_due: Cell::new(false) }
    }

    /// Whether it has read a key that is due to expire. Only the log can expire it, lest a later leader with a slower
    /// clock bring it back; what was read must be read again after that.
    pub fn saw_due(&self) -> bool {
        self.saw_due.get()
    }

    /// All the keys. Those that have expired by the shard's clock are still among them.
    pub fn keyspace(&self) -> &'a Keyspace {
        if self.clock_ms < self.now_ms && self.keys.earliest_deadline_ms() <= self.now_ms {
            self.saw_due.set(true);
        }
        self.keys
    }

    pub fn record(&self, key: Key) -> Option<&'a Record> {
        let record = self.keys.get(key).filter(|record| !record.is_expired_at(self.clock_ms))?;
        if record.is_expired_at(self.now_ms) {
            self.saw_due.set(true);
        }
        Some(record)
    }

    pub fn bitmap(&self, key: Key) -> Result<Option<&'a Bitmap>, Fault> {
        self.record(key).map(|record| record.value.bitmap()).transpose()
    }

    pub fn bits(&self, key: Key) -> Result<&'a Bitmap, Fault> {
        Ok(self.bitmap(key)?.unwrap_or(&NO_BITS))
    }

    pub fn names(&self, key: Key) -> Result<&'a Dictionary, Fault> {
        self.record(key).map_or(Ok(&NO_NAMES), |record| record.value.dictionary())
    }

    /// The value that a command on `key` brings or refers to.
    pub fn source(&self, key: Key, source: Option<&Source>) -> Result<Value, Fault> {
        match source.and_then(|source| source.from.as_ref()).ok_or(Fault::Malformed)? {
            source::From::Raw(bytes) => Bitmap::from_bytes(bytes).map(Value::Bitmap).map_err(fault),
            source::From::Encoded(encoded) => Value::decode(encoded),
            source::From::Staged(staged) => self.stages.value(staged).cloned().ok_or(Fault::Malformed),
            source::From::Key(name) => Ok(Value::Bitmap(self.bits(Key { name, ..key })?.clone())),
        }
    }

    pub fn run(&self, key: Key, command: &Command) -> Result<Outcome, Fault> {
        Ok(match command.op.as_ref().ok_or(Fault::Malformed)? {
            Op::GetBit(offset) => Outcome::integer(self.bits(key)?.get(*offset)),
            Op::GetBits(list) => {
                let bits = self.bits(key)?;
                Outcome::integers(list.offsets.iter().map(|&offset| bits.get(offset).into()))
            }
            Op::BitField(fields) => {
                let bits = self.bits(key)?;
                let values = fields.ops.iter().map(|op| Ok(Some(bits.field(field(op)?))));
                reply::Kind::Integers(values.collect::<Result<_, Fault>>()?).into()
            }
            Op::BitCount(count) => {
                let bits = self.bits(key)?;
                Outcome::integer(count.span.map_or_else(|| bits.count(), |range| bits.count_in(span(range))))
            }
            Op::BitPos(search) => Outcome::integer(match self.bitmap(key)? {
                Some(bits) => bits.position(search.bit, search.span.map(span)),
                None => -i64::from(search.bit),
            }),
            Op::ListBits(list) => list_bits(self.bits(key)?, list)?,
            Op::Get(_) => Outcome::whole(self.bitmap(key)?),
            Op::GetRange(range) => {
                let bits = self.bits(key)?;
                Outcome::Value(bits.clone(), bits.byte_range(range.start, range.end))
            }
            Op::Inspect(aspect) => self.inspect(key, Aspect::try_from(*aspect).map_err(|_| Fault::Malformed)?)?,
            Op::FindNames(list) => {
                let names = self.names(key)?;
                reply::Kind::Integers(list.names.iter().map(|name| names.find(name).map(i64::from)).collect()).into()
            }
            Op::ResolveOffsets(list) => resolve(self.names(key)?, &list.offsets)?,
            Op::Combine(combine) => self.answer(key, combine)?,
            Op::Recall(_) => self.recall(key.slot, &command.receipt).unwrap_or(Outcome::NIL),
            _ => return Err(Fault::Malformed),
        })
    }

    fn inspect(&self, key: Key, aspect: Aspect) -> Result<Outcome, Fault> {
        let record = self.record(key);
        let deadline = |since_ms: u64| match record.map(|record| record.deadline_ms) {
            None => Outcome::integer(-2),
            Some(0) => Outcome::integer(-1),
            Some(deadline_ms) => Outcome::integer(deadline_ms.saturating_sub(since_ms)),
        };
        Ok(match aspect {
            Aspect::Exists => Outcome::integer(record.is_some()),
            Aspect::Kind => Outcome::Reply(record.map(|record| reply::Kind::ValueKind(record.value.kind().into()))),
            Aspect::Length => Outcome::integer(self.bits(key)?.len()),
            Aspect::Ttl => deadline(self.now_ms),
            Aspect::Deadline => deadline(0),
            Aspect::Memory => record.map_or(Outcome::NIL, |record| Outcome::integer(record.memory_bytes())),
            Aspect::Names => Outcome::integer(self.names(key)?.len()),
        })
    }
}

fn list_bits(bits: &Bitmap, list: &ListBits) -> Result<Outcome, Fault> {
    let limit = list.limit.unwrap_or(u64::MAX).min(limits::ITEMS as u64 + 1) as usize;
    let offsets = bits.offsets_in(list.bit, list.span.map(span).unwrap_or_default(), limit);
    if offsets.len() > limits::ITEMS { Err(Fault::ReplyTooLarge) } else { Ok(Outcome::integers(offsets)) }
}

fn resolve(dictionary: &Dictionary, offsets: &[u32]) -> Result<Outcome, Fault> {
    let names = offsets.iter().map(|&offset| dictionary.name(offset));
    if names.clone().flatten().map(<[u8]>::len).sum::<usize>() > limits::PART_BYTES {
        return Err(Fault::ReplyTooLarge);
    }
    Ok(reply::Kind::Names(names.map(|name| name.map(Bytes::copy_from_slice)).collect()).into())
}
