//! The meaning of each command that changes nothing.

use std::{cell::Cell, sync::LazyLock};

use bitshard_bitmap::Bitmap;
use bitshard_core::{
    Fault, IdSpace, Offsets, UnixMs,
    command::{Command, Inspect, ListBits, Op, ReadOp},
    limits,
    shard_batch::ShardReply,
    source::Source,
};
use bytes::Bytes;

use super::LazyReply;
use crate::state::{
    dictionary::Dictionary,
    keyspace::{Keyspace, Record, RecordKey},
    name::NameHasher,
    stages::Stages,
    value::Value,
};

static NO_BITS: LazyLock<Bitmap> = LazyLock::new(Bitmap::new);
static NO_NAMES: LazyLock<Dictionary> = LazyLock::new(|| Dictionary::new(NameHasher::from(0)));

/// A view of the keys as of the shard's clock.
pub struct Reader<'a> {
    keys: &'a Keyspace,
    stages: &'a Stages,
    clock: UnixMs,
    /// The node's own time, which may be ahead of the shard's clock.
    now: UnixMs,
    saw_due_key: Cell<bool>,
}

impl<'a> Reader<'a> {
    pub fn new(keys: &'a Keyspace, stages: &'a Stages, clock: UnixMs, now: UnixMs) -> Self {
        Self { keys, stages, clock, now: now.max(clock), saw_due_key: Cell::new(false) }
    }

    /// Returns whether it has read a key whose deadline has passed by the node's time, but not yet by the shard's
    /// clock. Only a log entry may expire that key, or a later leader with a slower clock would bring it back. So the
    /// caller must log a tick and read again.
    pub fn saw_due_key(&self) -> bool {
        self.saw_due_key.get()
    }

    pub fn hasher(&self) -> NameHasher {
        self.keys.hasher()
    }

    /// Returns all the keys. Those that have expired by the shard's clock are still among them.
    pub fn keyspace(&self) -> &'a Keyspace {
        if self.clock < self.now && self.keys.earliest_deadline() <= self.now {
            self.saw_due_key.set(true);
        }
        self.keys
    }

    /// Returns a key's record, unless the key is missing or has expired.
    pub fn record(&self, key: RecordKey) -> Option<&'a Record> {
        let record = self.keys.get(key).filter(|record| !record.is_expired_at(self.clock))?;
        if record.is_expired_at(self.now) {
            self.saw_due_key.set(true);
        }
        Some(record)
    }

    /// Returns a key's bitmap, or `None` if the key is missing.
    pub fn bitmap(&self, key: RecordKey) -> Result<Option<&'a Bitmap>, Fault> {
        self.record(key).map(|record| record.value.bitmap()).transpose()
    }

    /// Returns a key's bitmap, or an empty one if the key is missing.
    pub fn bits(&self, key: RecordKey) -> Result<&'a Bitmap, Fault> {
        Ok(self.bitmap(key)?.unwrap_or(&NO_BITS))
    }

    /// Returns the dictionaries that a key remembers.
    pub fn ids(&self, key: RecordKey) -> IdSpace {
        self.record(key).map_or(IdSpace::RAW, |record| record.value.ids().clone())
    }

    /// Returns a key's dictionary, or an empty one if the key is missing.
    pub fn names(&self, key: RecordKey) -> Result<&'a Dictionary, Fault> {
        self.record(key).map_or(Ok(&NO_NAMES), |record| record.value.dictionary())
    }

    /// Returns the value that a command brings.
    pub fn source(&self, source: &Source) -> Result<Value, Fault> {
        Ok(match source {
            Source::Raw(bytes) => Value::Bitmap(Bitmap::from_bytes(bytes)?),
            Source::Encoded(encoded) => Value::decode(encoded, self.hasher())?,
            Source::Staged(staged) => self.stages.value(staged).expect("`admit` has found every stage").clone(),
        })
    }

    /// Runs a command that does not write.
    pub fn run(&self, command: &Command) -> Result<LazyReply, Fault> {
        let key = RecordKey::from(&command.key);
        let op = match &command.op {
            Op::Read(op) => op,
            Op::Unreadable(malformed) => return Err((*malformed).into()),
            Op::Write(_) => unreachable!("a batch that writes has a session, and so goes through the log"),
        };
        Ok(match op {
            ReadOp::GetBit(get) => LazyReply::integer(self.bits(key)?.get(get.0.0)),
            ReadOp::GetBits(get) => {
                let bits = self.bits(key)?;
                LazyReply::integers(get.offsets.0.iter().map(|&offset| bits.get(offset).into()))
            }
            ReadOp::GetFields(get) => {
                let bits = self.bits(key)?;
                ShardReply::Integers(get.fields().map(|field| Some(bits.field(field))).collect()).into()
            }
            ReadOp::BitCount(count) => {
                let bits = self.bits(key)?;
                LazyReply::integer(count.span.map_or_else(|| bits.count(), |span| bits.count_in(span)))
            }
            ReadOp::BitPos(search) => LazyReply::integer(match self.bitmap(key)? {
                Some(bits) => bits.position(search.bit, search.span),
                None => -i64::from(search.bit),
            }),
            ReadOp::ListBits(list) => list_bits(self.bits(key)?, list)?,
            ReadOp::Get(_) => LazyReply::whole(self.bitmap(key)?),
            ReadOp::GetRange(range) => {
                let bits = self.bits(key)?;
                LazyReply::Value(bits.clone(), bits.byte_range(range.start, range.end))
            }
            ReadOp::Inspect(fact) => self.inspect(key, *fact)?,
            ReadOp::Recall(_) => self.recall(key.slot, command).unwrap_or(LazyReply::NIL),
            ReadOp::Count(count) => self.count(key, &count.expression)?,
            ReadOp::List(list) => self.list(key, list)?,
            ReadOp::FindNames(find) => {
                let names = self.names(key)?;
                ShardReply::Integers(find.names.iter().map(|name| names.find(name).map(i64::from)).collect()).into()
            }
            ReadOp::ResolveOffsets(list) => resolve(self.names(key)?, &list.offsets)?,
            ReadOp::GetIdSpace(_) => match self.ids(key) {
                ids if ids.is_raw() && self.bits(key).map_or(0, Bitmap::count) == 0 => LazyReply::NIL,
                ids => ShardReply::Names(ids.dictionaries().iter().cloned().map(Some).collect()).into(),
            },
            ReadOp::LastBit(_) => {
                self.bits(key).ok().and_then(Bitmap::last_one).map_or(LazyReply::NIL, LazyReply::integer)
            }
        })
    }

    fn inspect(&self, key: RecordKey, fact: Inspect) -> Result<LazyReply, Fault> {
        let record = self.record(key);
        let deadline_since = |start: UnixMs| match record.map(|record| record.deadline) {
            None => LazyReply::integer(-2),
            Some(None) => LazyReply::integer(-1),
            Some(Some(deadline)) => LazyReply::integer(deadline.time().0.saturating_sub(start.0)),
        };
        Ok(match fact {
            Inspect::Exists => LazyReply::integer(record.is_some()),
            Inspect::Kind => record.map_or(LazyReply::NIL, |record| ShardReply::Kind(record.value.kind()).into()),
            Inspect::Length => LazyReply::integer(self.bits(key)?.len()),
            Inspect::Ttl => deadline_since(self.now),
            Inspect::Deadline => deadline_since(UnixMs(0)),
            Inspect::Memory => record.map_or(LazyReply::NIL, |record| LazyReply::integer(record.memory_bytes())),
            Inspect::Names => LazyReply::integer(self.names(key)?.len()),
        })
    }
}

fn list_bits(bits: &Bitmap, list: &ListBits) -> Result<LazyReply, Fault> {
    let limit = list.limit.unwrap_or(u64::MAX).min(limits::ITEMS as u64 + 1) as usize;
    let offsets = bits.offsets_in(list.bit, list.span.unwrap_or_default(), limit);
    if offsets.len() > limits::ITEMS { Err(Fault::ReplyTooLarge) } else { Ok(LazyReply::integers(offsets)) }
}

fn resolve(dictionary: &Dictionary, offsets: &Offsets) -> Result<LazyReply, Fault> {
    let names = offsets.0.iter().map(|&offset| dictionary.name(offset));
    if names.clone().flatten().map(<[u8]>::len).sum::<usize>() > limits::SHARD_BATCH_BYTES {
        return Err(Fault::ReplyTooLarge);
    }
    Ok(ShardReply::Names(names.map(|name| name.map(Bytes::copy_from_slice)).collect()).into())
}
