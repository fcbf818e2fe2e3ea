//! The meaning of each command that goes through the log. `values` has those on a value's bytes, `numbers` those on
//! numbers, and `keys` those on keys of any kind.

use std::{ops::Range, sync::Arc};

use bitshard_bitmap::Bitmap;
use bitshard_core::{
    Deadline, Expiry, Fault, FeatureLevel, IdSpace, Incarnation, Key, Kind, Malformed, UnixMs,
    command::{BitField, Claim, Command, FieldOp, FillBits, Growth, Op, SetBit, SetBits, Store, WriteOp},
    fragment::LogPosition,
    shard_batch::ShardReply,
    spread::{self, stripes},
};
use bytes::Bytes;

use super::{LazyReply, Reader, receipts::decode_reply};
use crate::state::{
    budget::Budget,
    creations::Creations,
    dictionary::Dictionary,
    keyspace::{Keyspace, RecordKey},
    ownership::Ownership,
    stages::Stages,
    value::{Head, Value},
};

/// The keys, as one log entry sees and changes them.
pub struct Writer<'a> {
    pub keys: &'a mut Keyspace,
    pub stages: &'a Stages,
    pub(in crate::state) creations: &'a mut Creations,
    pub ownership: &'a Ownership,
    pub incarnation: Option<Incarnation>,
    pub level: FeatureLevel,
    pub clock: UnixMs,
    /// The entry's position, which becomes the version of each key that it changes.
    pub position: LogPosition,
    /// Whether the keys are a transaction's copies.
    pub is_tentative: bool,
}

impl Writer<'_> {
    pub fn reader(&self) -> Reader<'_> {
        Reader::new(self.keys, self.stages, self.creations, self.incarnation, self.clock, self.clock)
    }

    /// Runs any command, whatever room it takes.
    pub fn run(&mut self, command: &Command) -> Result<LazyReply, Fault> {
        let Op::Write(op) = &command.op else { return self.reader().run(command).map(LazyReply::narrowed) };
        let receipt_slot = command.required_slot();
        if let Some(recorded) = receipt_slot.and_then(|slot| self.reader().recall(slot, command)) {
            return Ok(recorded);
        }
        let result = self.write(command, op);
        if let (Err(fault), Some(slot)) = (&result, receipt_slot)
            && self.level >= FeatureLevel::TWO
        {
            self.leave_receipt(slot, command, &LazyReply::from(*fault));
        }
        result
    }

    /// Runs a write, and leaves its receipt if it succeeds.
    fn write(&mut self, command: &Command, op: &WriteOp) -> Result<LazyReply, Fault> {
        let key = RecordKey::from(&command.key);
        let reply = match op {
            WriteOp::SetBit(set) => LazyReply::integer(self.set_bit(key, set)?),
            WriteOp::SetBits(set) => LazyReply::integer(self.set_bits(key, set)?),
            WriteOp::FillBits(fill) => LazyReply::integer(self.fill_bits(&command.key, fill)?),
            WriteOp::BitField(fields) => self.bit_field(key, fields)?,
            WriteOp::Claim(claim) => self.claim(key, claim)?,
            WriteOp::Put(put) => self.put(key, put)?,
            WriteOp::WriteRange(write) => LazyReply::integer(self.write_range(key, write)?),
            WriteOp::IncrBy(add) => LazyReply::integer(self.incr_by(key, add)?),
            WriteOp::Increment(increment) => self.increment(key, increment)?,
            WriteOp::GetAndExpire(get) => self.get_and_expire(key, get)?,
            WriteOp::DeleteIf(delete) => LazyReply::integer(self.delete_if(key, delete)?),
            WriteOp::Delete(delete) => match self.delete(key, delete) {
                // This leaves no receipt, because a rename now copies its source again and retries under the same one.
                false if delete.if_version.is_some() => return Ok(LazyReply::integer(0)),
                removed => LazyReply::integer(removed),
            },
            WriteOp::Expire(expire) => LazyReply::integer(self.expire(key, expire)),
            WriteOp::Persist(_) => LazyReply::integer(self.persist(key)),
            WriteOp::CopyFrom(copy) => self.copy(&command.key, copy),
            WriteOp::Flush(flush) => self.flush(command, flush),
            WriteOp::SwapDatabases(swap) => self.swap_databases(command.key.db(), swap),
            WriteOp::Store(store) => self.store(key, store)?,
            WriteOp::AssignNames(assign) => self.assign(key, &assign.names)?,
            WriteOp::ForgetNames(forget) => LazyReply::integer(self.forget(key, &forget.names)?),
            WriteOp::ChangeIdSpace(change) => LazyReply::integer(self.change_ids(key, &change.remove, &change.add)),
            WriteOp::SkipOffsets(skip) => LazyReply::integer(self.skip_offsets(key, skip.to)?),
            WriteOp::SetNumbers(set) => self.set_numbers(key, &set.0)?,
            WriteOp::AddNumbers(add) => self.add_numbers(key, &add.0)?,
            WriteOp::DeleteNumbers(delete) => self.delete_numbers(key, &delete.offsets)?,
            WriteOp::CreateNumbers(create) => self.create_numbers(key, create.scale)?,
            WriteOp::PutHead(head) => {
                self.replace(
                    key,
                    Value::Head(Arc::new(Head { lanes: head.lanes, ids: head.ids.clone(), scale: head.scale })),
                    head.deadline,
                );
                LazyReply::OK
            }
            WriteOp::Remember(remember) => {
                let value = self.reader().source(&remember.source)?;
                let recorded = match remember.is_reply {
                    true => decode_reply(value.bitmap()?).ok_or(Malformed::Invalid("a recorded reply"))?,
                    false => LazyReply::whole(Some(value.bitmap()?)),
                };
                self.leave_receipt(key.slot, command, &recorded);
                return Ok(LazyReply::OK);
            }
        };
        command.required_slot().into_iter().for_each(|slot| self.leave_receipt(slot, command, &reply));
        Ok(reply)
    }

    /// Refuses a command that would add to a shard which has no room, unless its receipt shows that it has run before.
    pub fn check_room(&self, command: &Command, budget: &Budget) -> Result<(), Fault> {
        let Some(fault) = budget.shortage() else { return Ok(()) };
        let (reader, effects) = (self.reader(), command.op.effects());
        let exists = || reader.record((&command.key).into()).is_some();
        let adds_data = effects.growth.adds_data() || (effects.growth == Growth::MissingKey && !exists());
        // Whatever removes a key must always run, for it is the way to make room.
        let removes_keys = || match command.op {
            Op::Write(WriteOp::Delete(_) | WriteOp::DeleteIf(_)) => exists(),
            Op::Write(WriteOp::Flush(_)) => self.is_tentative || self.keys.keys() > 0,
            _ => false,
        };
        let adds_receipt = command.writes() && command.receipt.is_some();
        let needs_room = adds_data || (adds_receipt && !budget.has_spare_receipt() && !removes_keys());
        if needs_room && reader.recall(command.key.slot(), command).is_none() { Err(fault) } else { Ok(()) }
    }

    /// Edits a value in place, and creates it first if the key is missing. The key keeps its deadline.
    pub(super) fn edit<T>(
        &mut self,
        key: RecordKey,
        kind: Kind,
        edit: impl FnOnce(&mut Value) -> T,
    ) -> Result<T, Fault> {
        match self.reader().record(key).map(|record| record.value.kind()) {
            Some(found) if found == kind => Ok(self.keys.edit(key, self.position, edit).expect("the key was found")),
            Some(_) => Err(Fault::WrongType),
            None => {
                let mut value = Value::empty(kind, self.keys.hasher());
                let result = edit(&mut value);
                self.replace(key, value, None);
                Ok(result)
            }
        }
    }

    pub(super) fn edit_bits<T>(&mut self, key: RecordKey, edit: impl FnOnce(&mut Bitmap) -> T) -> Result<T, Fault> {
        self.edit(key, Kind::Bitmap, |value| value.bitmap_mut().map(edit))?
    }

    fn edit_names<T>(&mut self, key: RecordKey, edit: impl FnOnce(&mut Dictionary) -> T) -> Result<T, Fault> {
        self.edit(key, Kind::Dictionary, |value| match value {
            Value::Dictionary(names) => edit(Arc::make_mut(names)),
            _ => unreachable!("the kind was checked"),
        })
    }

    /// Gives a key a value and a deadline, or removes a whole key if that deadline has passed.
    pub(super) fn replace(&mut self, key: RecordKey, value: Value, deadline: Option<Deadline>) {
        let is_spread = value.is_head() || spread::lane_db(key.namespace).is_some();
        if !is_spread && deadline.is_some_and(|deadline| deadline.has_passed(self.clock)) {
            self.keys.remove(key);
            return;
        }
        if self.level >= FeatureLevel::TWO && self.reader().record(key).is_none() {
            self.creations.note(key, self.position);
        }
        self.keys.put(key, value, deadline, self.position);
    }

    /// Returns a key's value, if a write that would change nothing in it may be skipped. That leaves the key's version
    /// as it is, so WATCH ignores the write, as in Redis. At level 1 every write makes a version, and replicas must agree.
    fn skippable(&self, key: RecordKey) -> Option<&Value> {
        self.keys
            .get(key)
            .filter(|record| self.level >= FeatureLevel::TWO && !record.is_gone_at(self.clock))
            .map(|record| &record.value)
    }

    fn set_bit(&mut self, key: RecordKey, &SetBit { offset, value }: &SetBit) -> Result<bool, Fault> {
        let is_so = |bits: &Bitmap| bits.get(offset.0) == value && u64::from(offset.0) < bits.len() * 8;
        if self.skippable(key).is_some_and(|current| current.bitmap().is_ok_and(is_so)) {
            return Ok(value);
        }
        self.edit_bits(key, |bits| bits.set(offset.0, value))
    }

    /// Returns the deadline that an expiry gives a key now.
    pub(super) fn deadline(&self, key: RecordKey, expiry: Expiry) -> Option<Deadline> {
        expiry.deadline(self.clock, || self.reader().record(key)?.deadline)
    }

    fn set_bits(&mut self, key: RecordKey, set: &SetBits) -> Result<u64, Fault> {
        let existing: Vec<u32>;
        let mut offsets = &set.offsets.0;
        if set.existing_only {
            let end = self.reader().bits(key).map_or(0, |value| value.len() * 8);
            existing = offsets.iter().copied().filter(|&offset| u64::from(offset) < end).collect();
            offsets = &existing;
        }
        if offsets.is_empty() {
            return if set.existing_only { Ok(0) } else { self.reader().bits(key).map(|_| 0) };
        }
        let changed = self.edit_bits(key, |value| value.set_many(offsets, set.value))?;
        if !set.ids.is_raw() {
            self.change_ids(key, &IdSpace::RAW, &set.ids);
        }
        Ok(changed)
    }

    fn fill_bits(&mut self, key: &Key, fill: &FillBits) -> Result<u64, Fault> {
        let fill_range =
            |bits: &mut Bitmap, range: Range<u64>| bits.fill(range.start as u32, (range.end - 1) as u32, fill.value);
        self.edit_bits(key.into(), |bits| match key.lane() {
            None => fill_range(bits, fill.bits()),
            Some(own) => {
                stripes(fill.bits()).filter(|(lane, _)| *lane == own).map(|(_, part)| fill_range(bits, part)).sum()
            }
        })
    }

    /// Returns whether the key has an id space, and that has changed.
    pub(super) fn change_ids(&mut self, key: RecordKey, remove: &IdSpace, add: &IdSpace) -> bool {
        let Some(value) = self.reader().record(key).map(|record| &record.value) else { return false };
        let kept = value.ids().dictionaries().iter().filter(|dictionary| !remove.has(dictionary));
        let ids: IdSpace = kept.chain(add.dictionaries()).collect();
        value.kind() != Kind::Dictionary
            && ids != *value.ids()
            && self.keys.edit(key, self.position, |value| value.set_ids(ids)) == Some(true)
    }

    fn bit_field(&mut self, key: RecordKey, fields: &BitField) -> Result<LazyReply, Fault> {
        let version =
            self.reader().record(key).filter(|_| self.level >= FeatureLevel::TWO).map(|record| record.changed_at);
        let (results, has_changed) = self.edit_bits(key, |bits| {
            let (len, mut has_changed) = (bits.len(), false);
            let mut run = |op: &FieldOp| {
                let (before, result) = (bits.field(op.field()), op.run(bits));
                has_changed = has_changed || bits.field(op.field()) != before;
                result
            };
            let results = fields.ops.iter().map(&mut run).collect();
            (results, has_changed || bits.len() != len)
        })?;
        if let Some(version) = version.filter(|_| !has_changed) {
            self.keys.edit(key, version, |_| {});
        }
        Ok(ShardReply::Integers(results).into())
    }

    fn claim(&mut self, key: RecordKey, claim: &Claim) -> Result<LazyReply, Fault> {
        self.reader().bits(key)?;
        // This is the only way for a claim on a missing key to fail, and then it must not create the key.
        if u64::from(claim.count.get()) > claim.capacity {
            return Ok(LazyReply::NIL);
        }
        let offsets = self.edit_bits(key, |bits| bits.claim(claim.count.get(), claim.capacity))?;
        Ok(offsets.map_or(LazyReply::NIL, |offsets| LazyReply::integers(offsets.into_iter().map(u64::from))))
    }

    fn store(&mut self, key: RecordKey, Store { expression, goal }: &Store) -> Result<LazyReply, Fault> {
        let result = self.reader().evaluate(key, expression)?;
        let reply = LazyReply::integer(if goal.reply_count { result.count() } else { result.len() });
        if result.is_empty() {
            self.keys.remove(key);
        } else {
            let mut value = Value::Bitmap(result);
            value.set_ids(self.reader().ids_of_operands(key, expression)?);
            self.replace(key, value, self.deadline(key, goal.expiry));
        }
        Ok(reply)
    }

    fn assign(&mut self, key: RecordKey, names: &[Bytes]) -> Result<LazyReply, Fault> {
        if !self.reader().names(key)?.has_room_for(names) {
            return Err(Fault::DictionaryFull);
        }
        if names.is_empty() {
            return Ok(LazyReply::integers([]));
        }
        let known = self.skippable(key).and_then(|value| value.dictionary().ok());
        let known = known.and_then(|known| names.iter().map(|name| known.find(name)).collect::<Option<Vec<_>>>());
        if let Some(offsets) = known {
            return Ok(LazyReply::integers(offsets.into_iter().map(u64::from)));
        }
        self.edit_names(key, |dictionary| LazyReply::integers(names.iter().map(|name| dictionary.assign(name).into())))
    }

    fn forget(&mut self, key: RecordKey, names: &[Bytes]) -> Result<usize, Fault> {
        if self.reader().names(key)?.len() == 0 {
            return Ok(0);
        }
        self.edit_names(key, |dictionary| names.iter().filter(|name| dictionary.forget(name)).count())
    }

    fn skip_offsets(&mut self, key: RecordKey, to: u64) -> Result<u64, Fault> {
        let next = self.reader().names(key).map_or(0, Dictionary::offsets);
        if (1..to).contains(&next) {
            self.edit_names(key, |dictionary| dictionary.skip_to(to))?;
        }
        Ok(next)
    }
}
