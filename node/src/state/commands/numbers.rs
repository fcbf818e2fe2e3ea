//! The meaning of each command on a key of numbers. A missing key holds no value, and has whole numbers.

use bitshard_bitmap::numbers::Numbers;
use bitshard_core::{
    Fault, IdSpace, Kind, Offsets, Scale,
    command::{NumberList, NumbersRead},
    shard_batch::ShardReply,
};

use super::{LazyReply, Reader, Writer};
use crate::state::{keyspace::RecordKey, value::Value};

fn reply_with(scale: Scale, units: impl Iterator<Item = Option<i64>>) -> LazyReply {
    ShardReply::Integers(NumbersRead { scale, units: units.collect() }.into_integers()).into()
}

impl<'a> Reader<'a> {
    /// Returns `None` if the key is missing.
    fn numbers(&self, key: RecordKey) -> Result<Option<(Scale, &'a Numbers)>, Fault> {
        self.record(key).map(|record| record.value.numbers().ok_or(Fault::WrongType)).transpose()
    }

    pub(super) fn get_numbers(&self, key: RecordKey, offsets: &Offsets) -> Result<LazyReply, Fault> {
        let (scale, numbers) = self.numbers(key)?.unzip();
        Ok(reply_with(scale.unwrap_or_default(), offsets.0.iter().map(|&offset| numbers?.get(offset))))
    }
}

impl Writer<'_> {
    pub(super) fn create_numbers(&mut self, key: RecordKey, scale: Scale) -> Result<LazyReply, Fault> {
        match self.reader().numbers(key)? {
            None => self.replace(key, Value::no_numbers(scale), None),
            Some((found, _)) if found != scale => return Err(Fault::OtherScale),
            Some(_) => {}
        }
        Ok(LazyReply::OK)
    }

    pub(super) fn set_numbers(&mut self, key: RecordKey, list: &NumberList) -> Result<LazyReply, Fault> {
        let scale = self.reader().numbers(key)?.map_or(Scale::WHOLE, |(scale, _)| scale);
        self.put_numbers(key, list, &list.units_at(scale)?).map(LazyReply::integer)
    }

    pub(super) fn add_numbers(&mut self, key: RecordKey, list: &NumberList) -> Result<LazyReply, Fault> {
        let sums_in = |scale, numbers: &Numbers| {
            let sums = numbers.sums(&list.offsets.0, &list.units_at(scale)?);
            sums.map(|sums| (scale, sums)).ok_or(Fault::Overflow)
        };
        let (scale, sums) = match self.reader().numbers(key)? {
            Some((scale, numbers)) => sums_in(scale, numbers)?,
            None => sums_in(Scale::WHOLE, &Numbers::default())?,
        };
        self.put_numbers(key, list, &sums)?;
        Ok(reply_with(scale, sums.into_iter().map(Some)))
    }

    pub(super) fn delete_numbers(&mut self, key: RecordKey, Offsets(offsets): &Offsets) -> Result<LazyReply, Fault> {
        let has_any = |(_, numbers): (_, &Numbers)| offsets.iter().any(|&offset| numbers.holders().get(offset));
        if !self.reader().numbers(key)?.is_some_and(has_any) {
            return Ok(LazyReply::integer(0));
        }
        self.change_numbers(key, offsets.iter().map(|&offset| (offset, None))).map(LazyReply::integer)
    }

    /// Gives the list's offsets these values, and returns how many of the offsets had none.
    fn put_numbers(&mut self, key: RecordKey, list: &NumberList, units: &[i64]) -> Result<u64, Fault> {
        if units.is_empty() {
            return Ok(0);
        }
        let added = self.change_numbers(key, list.offsets.0.iter().copied().zip(units.iter().copied().map(Some)))?;
        if !list.ids.is_raw() {
            self.change_ids(key, &IdSpace::RAW, &list.ids);
        }
        Ok(added)
    }

    fn change_numbers(
        &mut self,
        key: RecordKey,
        changes: impl Iterator<Item = (u32, Option<i64>)>,
    ) -> Result<u64, Fault> {
        self.edit(key, Kind::Numbers, |value| value.numbers_mut().map(|numbers| numbers.change(changes)))?
    }
}
