//! The meaning of each command that changes nothing.

use bitshard_bitmap::Bitmap;
use bitshard_core::{
    Fault, Offsets, UnixMs,
    command::{Command, Digest, Inspect, ListBits, Op, ReadOp},
    limits, parse_integer,
    shard_batch::ShardReply,
    spread::Layout,
};
use bytes::Bytes;

use super::{LazyReply, Reader};
use crate::state::{
    dictionary::Dictionary,
    keyspace::{Record, RecordKey},
    value::Value,
};

impl Reader<'_> {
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
                ShardReply::Integers(get.ops().iter().map(|op| Some(bits.field(op.field()))).collect()).into()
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
            ReadOp::Digest(_) => {
                self.bitmap(key)?.map_or(LazyReply::NIL, |bits| ShardReply::Value(Digest::of(bits)).into())
            }
            ReadOp::GetNumbers(get) => self.get_numbers(key, &get.offsets)?,
            // A router locks lanes by measuring them, whatever they hold.
            ReadOp::Inspect(Inspect::Length) if command.key.lane().is_some() => {
                LazyReply::integer(self.operand(key)?.0.len())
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
                ids if ids.is_raw() && !self.record(key).is_some_and(may_have_bits) => LazyReply::NIL,
                ids => ShardReply::Names(ids.dictionaries().iter().cloned().map(Some).collect()).into(),
            },
            ReadOp::LastBit(_) => {
                self.operand(key).ok().and_then(|(bits, _)| bits.last_one()).map_or(LazyReply::NIL, LazyReply::integer)
            }
            ReadOp::GetVersion(_) => ShardReply::Value(self.watched_version(key).to_vec().into()).into(),
            ReadOp::GetLayout(_) => ShardReply::Value(self.layout(key, command).encode()).into(),
            // These two act on their whole batch.
            ReadOp::Expect(_) | ReadOp::LockDatabase(_) => LazyReply::OK,
        })
    }

    fn layout(&self, key: RecordKey, command: &Command) -> Layout {
        let (record, value) = (self.record(key), self.record(key).map(|record| &record.value));
        Layout {
            kind: value.map(Value::kind),
            lanes: value.map(Value::lanes).unwrap_or_default(),
            scale: value.and_then(Value::scale),
            whole_len: self.operand(key).map_or(0, |(bits, _)| bits.len()),
            deadline: record.and_then(|record| record.deadline),
            ids: self.ids(key),
            version: self.watched_version(key).to_vec().into(),
            clock: self.now(),
            has_receipt: self.recall(key.slot, command).is_some(),
        }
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
            Inspect::Ttl => deadline_since(self.now()),
            Inspect::Deadline => deadline_since(UnixMs(0)),
            Inspect::Memory => record.map_or(LazyReply::NIL, |record| LazyReply::integer(record.data_bytes())),
            Inspect::Names => LazyReply::integer(self.names(key)?.len()),
            Inspect::Encoding => {
                record.map_or(LazyReply::NIL, |record| ShardReply::Value(encoding(&record.value).into()).into())
            }
        })
    }
}

fn encoding(value: &Value) -> &'static str {
    const EMBEDDED_BYTES: u64 = 44;
    match value.bitmap().ok().filter(|bits| bits.len() <= EMBEDDED_BYTES) {
        Some(bits) if parse_integer(&bits.to_bytes(0..bits.len())).is_some() => "int",
        Some(_) => "embstr",
        None => "raw",
    }
}

fn may_have_bits(record: &Record) -> bool {
    record.value.is_head() || record.value.slices().first().is_some_and(|bits| bits.count() > 0)
}

fn list_bits(bits: &Bitmap, list: &ListBits) -> Result<LazyReply, Fault> {
    let offsets = bits.offsets_in(list.bit, list.span.unwrap_or_default(), list.most_offsets());
    if offsets.len() > limits::ITEMS { Err(Fault::ReplyTooLarge) } else { Ok(LazyReply::integers(offsets)) }
}

fn resolve(dictionary: &Dictionary, offsets: &Offsets) -> Result<LazyReply, Fault> {
    let names = offsets.0.iter().map(|&offset| dictionary.name(offset));
    if names.clone().flatten().map(<[u8]>::len).sum::<usize>() > limits::SHARD_BATCH_BYTES {
        return Err(Fault::ReplyTooLarge);
    }
    Ok(ShardReply::Names(names.map(|name| name.map(Bytes::copy_from_slice)).collect()).into())
}
