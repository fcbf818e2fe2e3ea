//! The commands that go through the log.

use std::sync::Arc;

use bitshard_bitmap::{Bitmap, MAX_LEN, Overflow};
use bitshard_proto::{
    internal::{
        self, BitField, Claim, Combine, Command, Copy, Delete, Expire, Expiry, Fault, Flush, Integers, Kind, Put,
        SetBits, WriteRange, command::Op, expiry::When, field_op::Change, goal, put::Condition, reply,
    },
    limits,
};
use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3;

use super::{Outcome, Reader, field};
use crate::state::{
    dictionary::Dictionary,
    keyspace::{Key, Keyspace, Stamp, database},
    ownership::Ownership,
    stages::Stages,
    value::{Value, fault},
    version,
};

/// The keys, as one log entry sees them.
pub struct Writer<'a> {
    pub keys: &'a mut Keyspace,
    pub stages: &'a Stages,
    pub ownership: &'a Ownership,
    pub incarnation: u64,
    pub clock_ms: u64,
    pub stamp: Stamp,
}

impl Writer<'_> {
    pub fn reader(&self) -> Reader<'_> {
        Reader::new(self.keys, self.stages, self.clock_ms, self.clock_ms)
    }

    /// Runs any command. If the shard is `full`, one that needs room fails so, unless it has been done before.
    pub fn run(&mut self, key: Key, command: &Command, full: Option<Fault>) -> Result<Outcome, Fault> {
        let op = match &command.op {
            Some(Op::Flush(flush)) => return self.flush(command, flush),
            Some(op) if command.writes() => op,
            _ => return self.reader().run(key, command),
        };
        if let Some(recorded) = self.reader().recall(key.slot, &command.receipt) {
            return Ok(recorded);
        }
        if let Some(fault) = full.filter(|_| self.needs_room(key, command)) {
            return Err(fault);
        }
        let outcome = match op {
            Op::SetBit(bit) => Outcome::integer(self.edit_bits(key, |bits| bits.set(bit.offset, bit.value))?),
            Op::SetBits(bits) => Outcome::integer(self.set_bits(key, bits)?),
            Op::FillBits(fill) if fill.first <= fill.last => {
                Outcome::integer(self.edit_bits(key, |bits| bits.fill(fill.first, fill.last, fill.value))?)
            }
            Op::BitField(fields) => self.bit_field(key, fields)?,
            Op::Claim(claim) => self.claim(key, claim)?,
            Op::Put(put) => self.put(key, put)?,
            Op::WriteRange(write) => Outcome::integer(self.write_range(key, write)?),
            Op::Delete(delete) => match self.delete(key, delete) {
                // A rename copies its source again and retries, under the same receipt.
                false if delete.if_version.is_some() => return Ok(Outcome::integer(0)),
                removed => Outcome::integer(removed),
            },
            Op::Expire(expire) => Outcome::integer(self.expire(key, expire)),
            Op::Persist(_) => Outcome::integer(self.persist(key)),
            Op::Copy(copy) => self.copy(key, copy)?,
            Op::Combine(combine) => self.store(key, combine)?,
            Op::AssignNames(list) => self.assign(key, &list.names)?,
            Op::ForgetNames(list) => Outcome::integer(self.forget(key, &list.names)?),
            _ => return Err(Fault::Malformed),
        };
        self.leave_receipt(key.slot, &command.receipt, &outcome);
        Ok(outcome)
    }

    /// Clearing bits needs none, unless it creates the key.
    pub fn needs_room(&self, key: Key, command: &Command) -> bool {
        match &command.op {
            _ if super::adds_data(command) => true,
            Some(Op::SetBit(_) | Op::SetBits(SetBits { existing_only: false, .. })) => {
                self.reader().record(key).is_none()
            }
            _ => false,
        }
    }

    /// Edits a value, which is created if it is missing.
    fn edit<T>(&mut self, key: Key, kind: Kind, edit: impl FnOnce(&mut Value) -> Option<T>) -> Result<T, Fault> {
        match self.reader().record(key).map(|record| record.value.kind()) {
            Some(found) if found == kind => self.keys.edit(key, self.stamp, edit).flatten(),
            Some(_) => None,
            None => {
                let mut value = Value::empty(kind);
                let result = edit(&mut value);
                self.keys.put(key, value, 0, self.stamp);
                result
            }
        }
        .ok_or(Fault::WrongType)
    }

    fn edit_bits<T>(&mut self, key: Key, edit: impl FnOnce(&mut Bitmap) -> T) -> Result<T, Fault> {
        self.edit(key, Kind::Bitmap, |value| if let Value::Bitmap(bits) = value { Some(edit(bits)) } else { None })
    }

    fn edit_names<T>(&mut self, key: Key, edit: impl FnOnce(&mut Dictionary) -> T) -> Result<T, Fault> {
        self.edit(key, Kind::Dictionary, |value| match value {
            Value::Dictionary(names) => Some(edit(Arc::make_mut(names))),
            Value::Bitmap(_) => None,
        })
    }

    /// Gives a key a value, or removes it if the deadline has passed.
    fn replace(&mut self, key: Key, value: Value, deadline_ms: u64) {
        if deadline_ms != 0 && deadline_ms <= self.clock_ms {
            self.keys.remove(key);
        } else {
            self.keys.put(key, value, deadline_ms, self.stamp);
        }
    }

    /// The deadline that an expiry gives a key. Zero is none, so any earlier time becomes 1.
    fn deadline_ms(&self, key: Key, expiry: Option<Expiry>) -> u64 {
        match expiry.and_then(|expiry| expiry.when) {
            None => 0,
            Some(When::Keep(_)) => self.reader().record(key).map_or(0, |record| record.deadline_ms),
            Some(When::AfterMs(delay)) => (self.clock_ms as i64).saturating_add(delay).max(1) as u64,
            Some(When::AtUnixMs(time)) => time.max(1) as u64,
        }
    }

    fn set_bits(&mut self, key: Key, bits: &SetBits) -> Result<u64, Fault> {
        let existing: Vec<u32>;
        let mut offsets = &bits.offsets;
        if bits.existing_only {
            let end = self.reader().bits(key).map_or(0, |value| value.len() * 8);
            existing = offsets.iter().copied().filter(|&offset| u64::from(offset) < end).collect();
            offsets = &existing;
        }
        if offsets.is_empty() {
            return if bits.existing_only { Ok(0) } else { self.reader().bits(key).map(|_| 0) };
        }
        self.edit_bits(key, |value| value.set_many(offsets, bits.value))
    }

    fn bit_field(&mut self, key: Key, fields: &BitField) -> Result<Outcome, Fault> {
        fields.ops.iter().try_for_each(|op| field(op).map(drop))?;
        let values: Integers = self.edit_bits(key, |bits| {
            let run = |op: &internal::FieldOp| {
                let field = field(op).ok()?;
                let overflow = match op.overflow() {
                    internal::Overflow::Wrap => Overflow::Wrap,
                    internal::Overflow::Saturate => Overflow::Saturate,
                    internal::Overflow::Fail => Overflow::Fail,
                };
                match op.change {
                    None => Some(bits.field(field)),
                    Some(Change::Set(number)) => bits.set_field(field, number, overflow),
                    Some(Change::Add(increment)) => bits.add_field(field, increment, overflow),
                }
            };
            fields.ops.iter().map(run).collect()
        })?;
        Ok(reply::Kind::Integers(values).into())
    }

    fn claim(&mut self, key: Key, claim: &Claim) -> Result<Outcome, Fault> {
        if claim.count == 0 || claim.count as usize > limits::ITEMS {
            return Err(Fault::Malformed);
        }
        self.reader().bits(key)?;
        // This is the only way for a claim on a missing key to fail, and it must not create the key.
        if u64::from(claim.count) > claim.capacity {
            return Ok(Outcome::NIL);
        }
        let offsets = self.edit_bits(key, |bits| bits.claim(claim.count, claim.capacity))?;
        Ok(offsets.map_or(Outcome::NIL, |offsets| Outcome::integers(offsets.into_iter().map(u64::from))))
    }

    fn put(&mut self, key: Key, put: &Put) -> Result<Outcome, Fault> {
        let reader = self.reader();
        let old = if put.get { Some(Outcome::whole(reader.bitmap(key)?)) } else { None };
        let equals = |source| -> Result<bool, Fault> {
            let Some(current) = reader.bitmap(key)? else { return Ok(false) };
            Ok(current == reader.source(key, Some(source))?.bitmap()?)
        };
        let digests_to = |digest| reader.bitmap(key)?.map_or(Ok(false), |current| has_digest(current, digest));
        let holds = match &put.condition {
            None => true,
            Some(Condition::IfMissing(_)) => reader.record(key).is_none(),
            Some(Condition::IfPresent(_)) => reader.record(key).is_some(),
            Some(Condition::IfEqual(source)) => equals(source)?,
            Some(Condition::IfNotEqual(source)) => !equals(source)?,
            Some(Condition::IfDigestEqual(digest)) => digests_to(digest)?,
            Some(Condition::IfDigestNotEqual(digest)) => !digests_to(digest)?,
        };
        if holds {
            let value = reader.source(key, put.source.as_ref())?;
            self.replace(key, value, self.deadline_ms(key, put.expiry));
        }
        Ok(old.unwrap_or(if holds { Outcome::OK } else { Outcome::NIL }))
    }

    fn write_range(&mut self, key: Key, write: &WriteRange) -> Result<u64, Fault> {
        let len = self.reader().bits(key)?.len();
        let source = self.reader().source(key, write.source.as_ref())?;
        let (source, at) = (source.bitmap()?, write.at_byte.unwrap_or(len));
        // Overwriting with nothing does not create a key, but appending nothing does.
        if source.is_empty() && write.at_byte.is_some() {
            return Ok(len);
        }
        if at.saturating_add(source.len()) > MAX_LEN {
            return Err(Fault::TooLong);
        }
        self.edit_bits(key, |bits| bits.splice(at, source).map(|()| bits.len()))?.map_err(fault)
    }

    fn delete(&mut self, key: Key, delete: &Delete) -> bool {
        let record = self.reader().record(key).map(|record| version(self.incarnation, Some(record)));
        record.is_some_and(|actual| delete.if_version.is_none_or(|expected| expected == actual))
            && self.keys.remove(key).is_some()
    }

    fn expire(&mut self, key: Key, expire: &Expire) -> bool {
        let Some(record) = self.reader().record(key).cloned() else { return false };
        let new = self.deadline_ms(key, expire.expiry);
        let old = (record.deadline_ms != 0).then_some(record.deadline_ms);
        let is_refused = (expire.if_none && old.is_some())
            || (expire.if_some && old.is_none())
            || (expire.if_later && old.is_none_or(|old| new <= old))
            || (expire.if_earlier && old.is_some_and(|old| new >= old));
        if !is_refused {
            self.replace(key, record.value, new);
        }
        !is_refused
    }

    fn persist(&mut self, key: Key) -> bool {
        let record = self.reader().record(key).filter(|record| record.deadline_ms != 0).cloned();
        record.map(|record| self.replace(key, record.value, 0)).is_some()
    }

    fn copy(&mut self, key: Key, copy: &Copy) -> Result<Outcome, Fault> {
        let from = Key { slot: key.slot, db: database(copy.from_db)?, name: &copy.from_key };
        let Some(record) = self.reader().record(from).cloned() else { return Ok(Outcome::NIL) };
        if !copy.replace && self.reader().record(key).is_some() {
            return Ok(Outcome::integer(0));
        }
        if copy.remove_source {
            self.keys.remove(from);
        }
        self.replace(key, record.value, record.deadline_ms);
        Ok(Outcome::integer(1))
    }

    fn store(&mut self, key: Key, combine: &Combine) -> Result<Outcome, Fault> {
        let Some(goal::Kind::Store(goal)) = combine.goal.and_then(|goal| goal.kind) else {
            return Err(Fault::Malformed);
        };
        let result = self.reader().evaluate(key, combine)?;
        let outcome = Outcome::integer(if goal.reply_count { result.count() } else { result.len() });
        if result.is_empty() {
            self.keys.remove(key);
        } else {
            self.replace(key, Value::Bitmap(result), self.deadline_ms(key, goal.expiry));
        }
        Ok(outcome)
    }

    fn assign(&mut self, key: Key, names: &[Bytes]) -> Result<Outcome, Fault> {
        if !self.reader().names(key)?.has_room_for(names) {
            return Err(Fault::DictionaryFull);
        }
        if names.iter().any(|name| name.len() > limits::NAME_BYTES) {
            return Err(Fault::Malformed);
        }
        if names.is_empty() {
            return Ok(Outcome::integers([]));
        }
        self.edit_names(key, |dictionary| Outcome::integers(names.iter().map(|name| dictionary.assign(name).into())))
    }

    fn forget(&mut self, key: Key, names: &[Bytes]) -> Result<usize, Fault> {
        if self.reader().names(key)?.len() == 0 {
            return Ok(0);
        }
        self.edit_names(key, |dictionary| names.iter().filter(|name| dictionary.forget(name)).count())
    }

    /// Each slot gets its own receipt, since the slots may be spread differently by the time of a retry.
    fn flush(&mut self, command: &Command, flush: &Flush) -> Result<Outcome, Fault> {
        let (db, slots) = (database(command.db)?, self.ownership.served_of(&flush.slots));
        for slot in slots.iter() {
            if self.reader().recall(slot, &command.receipt).is_none() {
                self.keys.retain(slot, |record| !record.is_users() || !(flush.all_databases || record.name.db() == db));
                self.leave_receipt(slot, &command.receipt, &Outcome::OK);
            }
        }
        Ok(reply::Kind::Slots(slots.to_bytes()).into())
    }
}

pub fn reads_whole_value(condition: &Condition) -> bool {
    !matches!(condition, Condition::IfMissing(_) | Condition::IfPresent(_))
}

fn has_digest(value: &Bitmap, digest: &Bytes) -> Result<bool, Fault> {
    if digest.len() != 16 {
        return Err(Fault::BadDigest);
    }
    let mut hasher = Xxh3::new();
    for start in (0..value.len()).step_by(limits::PIECE_BYTES) {
        hasher.update(&value.to_bytes(start..start + limits::PIECE_BYTES as u64));
    }
    Ok(digest.eq_ignore_ascii_case(format!("{:016x}", hasher.digest()).as_bytes()))
}
