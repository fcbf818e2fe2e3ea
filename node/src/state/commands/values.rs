//! The meaning of each write to a value as bytes, or as a number.

use bitshard_bitmap::{Bitmap, MAX_LEN};
use bitshard_core::{
    Expiry, Fault,
    command::{DeleteIf, GetAndExpire, IncrBy, Increment, Put, Sum, WriteRange},
    parse_integer,
    shard_batch::ShardReply,
};

use super::{LazyReply, Writer};
use crate::state::{keyspace::RecordKey, value::Value};

/// The length of `-9223372036854775808`, the longest integer that INCR takes.
const INTEGER_BYTES: u64 = 20;

impl Writer<'_> {
    pub(super) fn put(&mut self, key: RecordKey, put: &Put) -> Result<LazyReply, Fault> {
        let reader = self.reader();
        let old = if put.get { Some(LazyReply::whole(reader.bitmap(key)?)) } else { None };
        let current = reader.record(key).map(|record| record.value.bitmap());
        let holds = put.condition.holds(current, |source| reader.source(source)?.bitmap().cloned())?;
        if holds {
            let value = reader.source(&put.source)?;
            self.replace(key, value, self.deadline(key, put.expiry));
        }
        Ok(old.unwrap_or(if holds { LazyReply::OK } else { LazyReply::NIL }))
    }

    pub(super) fn write_range(&mut self, key: RecordKey, write: &WriteRange) -> Result<u64, Fault> {
        let len = self.reader().bits(key)?.len();
        let source = self.reader().source(&write.source)?;
        let (source, at) = (source.bitmap()?, write.at_byte.unwrap_or(len));
        // Overwriting with nothing does not create a key, but appending nothing does.
        if source.is_empty() && write.at_byte.is_some() {
            return Ok(len);
        }
        if at.saturating_add(source.len()) > MAX_LEN {
            return Err(Fault::TooLong);
        }
        Ok(self.edit_bits(key, |bits| bits.splice(at, source).map(|()| bits.len()))??)
    }

    pub(super) fn incr_by(&mut self, key: RecordKey, add: &IncrBy) -> Result<i64, Fault> {
        let current = match self.reader().bitmap(key)? {
            None => Some(0),
            Some(value) if value.len() <= INTEGER_BYTES => parse_integer(&value.to_bytes(0..value.len())),
            Some(_) => None,
        };
        let sum = current.ok_or(Fault::NotAnInteger)?.checked_add(add.increment).ok_or(Fault::Overflow)?;
        let digits = Bitmap::from_bytes(sum.to_string().as_bytes())?;
        self.edit_bits(key, |value| *value = digits).map(|()| sum)
    }

    pub(super) fn increment(&mut self, key: RecordKey, increment: &Increment) -> Result<LazyReply, Fault> {
        let digits = |value: &Bitmap| value.to_bytes(0..value.len().min(Increment::TOO_LONG_BYTES as u64));
        let Sum { value, added, is_skipped } =
            increment.apply(&self.reader().bitmap(key)?.map_or(b"0".into(), digits))?;
        if !is_skipped {
            let kept = self.deadline(key, Expiry::Keep).filter(|_| increment.keeps_deadline);
            let (deadline, digits) =
                (kept.or(self.deadline(key, increment.expiry)), Bitmap::from_bytes(value.as_bytes())?);
            self.replace(key, Value::Bitmap(digits), deadline);
        }
        Ok(ShardReply::Names(vec![Some(value.into()), Some(added.into())]).into())
    }

    pub(super) fn get_and_expire(&mut self, key: RecordKey, get: &GetAndExpire) -> Result<LazyReply, Fault> {
        let reply = LazyReply::whole(self.reader().bitmap(key)?);
        self.expire(key, &get.expire());
        Ok(reply)
    }

    pub(super) fn delete_if(&mut self, key: RecordKey, delete: &DeleteIf) -> Result<bool, Fault> {
        let reader = self.reader();
        let Some(current) = reader.bitmap(key)? else { return Ok(false) };
        let holds = delete.holds(current, |source| reader.source(source)?.bitmap().cloned())?;
        Ok(holds && self.keys.remove(key).is_some())
    }
}
