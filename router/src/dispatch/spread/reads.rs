//! What each read of a spread key becomes.

use std::{collections::BTreeMap, ops::Range};

use bitshard_bitmap::Bitmap;
use bitshard_core::{
    Error, Fault, Key, Offsets,
    command::{BitCount, Command, Digest, GetBits, GetVersion, Inspect, LastBit, Op, ReadOp, Span, Unit},
    evaluation::ListGoal,
    limits,
    program::Operator,
    request::{Blocks, Reply},
    spread::{LANES, Lane, LaneSet},
};
use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3;

use super::{
    receipts::own_error,
    shares::Question,
    translator::{Pending, Translator},
};
use crate::dispatch::{scope::Scope, transaction::Halt};

impl Translator<'_, '_> {
    pub(super) async fn read(&mut self, key: &Key, op: &ReadOp) -> Result<Pending, Halt> {
        let lanes = self.layout(key).lanes;
        Ok(match op {
            ReadOp::GetBit(get) => {
                let lane = LaneSet::from_iter([Lane::of(get.0.0.into())]);
                Pending::sum(self.push_on_lanes(key, lanes & lane, get.clone()))
            }
            ReadOp::GetBits(get) => self.get_bits(key, get),
            ReadOp::GetNumbers(get) => self.get_numbers(key, &get.offsets),
            ReadOp::GetFields(get) => match Op::from(get.clone()).only_lane().filter(|&lane| lanes.contains(lane)) {
                Some(lane) => Pending::Same(self.push(Command::new(key.in_lane(lane), get.clone()))),
                None => self.run_fields(key, get.ops()).await?,
            },
            ReadOp::BitCount(BitCount { span: None }) => {
                Pending::sum(self.push_on_lanes(key, lanes, BitCount { span: None }))
            }
            ReadOp::BitCount(BitCount { span: Some(span) }) => {
                let bits = span.selected(self.len(key).await?);
                let span = Some(Span { start: bits.start as i64, end: Some(bits.end as i64 - 1), unit: Unit::Bit });
                Pending::sum(self.push_on_lanes(key, lanes & LaneSet::covering(bits), BitCount { span }))
            }
            ReadOp::BitPos(search) => {
                let (span, len) = (search.span.unwrap_or_default(), self.len(key).await?);
                match self.find(key, search.bit, span.searched(len), 1).await?[..] {
                    [offset] => Pending::integer(offset),
                    _ => Pending::integer(span.position_of_none(search.bit, len)),
                }
            }
            ReadOp::ListBits(list) => {
                let bits = list.span.unwrap_or_default().selected(self.len(key).await?);
                let offsets = self.find(key, list.bit, bits, list.most_offsets()).await?;
                if offsets.len() > limits::ITEMS {
                    return Err(own_error(Fault::ReplyTooLarge).into());
                }
                integers(offsets)
            }
            ReadOp::Get(_) => self.get_range(key, Span::default()).await?,
            ReadOp::GetRange(range) => {
                self.get_range(key, Span { start: range.start, end: Some(range.end), unit: Unit::Byte }).await?
            }
            ReadOp::Digest(_) => Pending::Known(Ok(Reply::value(self.compute_from(key, Digest::of).await?))),
            ReadOp::Inspect(Inspect::Length) => Pending::integer(self.len(key).await?),
            ReadOp::Inspect(Inspect::Memory) => Pending::integer(self.memory_bytes(key).await?),
            ReadOp::LastBit(_) => {
                Pending::folding(self.push_on_lanes(key, lanes, LastBit), |lasts: Vec<Option<i64>>| {
                    lasts.into_iter().flatten().max().map_or(Reply::Nil, Reply::Integer)
                })
            }
            ReadOp::GetVersion(_) => Pending::Known(Ok(Reply::value(self.version(key).await?))),
            ReadOp::Expect(expect) if self.version(key).await? == expect.version => Pending::Known(Ok(Reply::Ok)),
            ReadOp::Expect(_) => return Err(Halt::Fatal(Error::KeyChanged)),
            ReadOp::Count(count) => integers(self.count(count.expression.to_query(key.db()), None).await?.counts),
            ReadOp::List(list) => {
                let bits = self.list(list.expression.to_query(key.db()), list.goal).await?;
                integers(bits.ones_from(list.goal.from).take(list.goal.limit as usize))
            }
            ReadOp::Inspect(_)
            | ReadOp::Recall(_)
            | ReadOp::FindNames(_)
            | ReadOp::ResolveOffsets(_)
            | ReadOp::GetIdSpace(_)
            | ReadOp::LockDatabase(_)
            | ReadOp::GetLayout(_) => unreachable!("a head runs these itself"),
        })
    }

    /// Returns the value of a key that is a bitmap, whole or spread. It has at least the bits of the range.
    pub(super) async fn value(&mut self, key: &Key, bits: Range<u64>) -> Result<Bitmap, Halt> {
        let goal = ListGoal { from: bits.start, limit: u64::MAX };
        self.bits(Question { end: bits.end, ..Question::about(key, Operator::Or, goal) }).await
    }

    /// Returns what `work` makes of a key's whole value.
    pub(super) async fn compute_from<T: Send + 'static>(
        &mut self,
        key: &Key,
        work: impl FnOnce(&Bitmap) -> T + Send + 'static,
    ) -> Result<T, Halt> {
        let value = self.value(key, 0..u64::MAX).await?;
        Ok(self.scope.dispatcher().environment().threads.compute(true, move || work(&value)).await)
    }

    /// Returns the first offsets of a range that hold `bit`. Bits past the value's end count as clear.
    pub(super) async fn find(
        &mut self,
        key: &Key,
        bit: bool,
        bits: Range<u64>,
        limit: usize,
    ) -> Result<Vec<u64>, Halt> {
        let goal = ListGoal { from: bits.start, limit: limit as u64 };
        let question = Question::about(key, if bit { Operator::Or } else { Operator::Not }, goal);
        let found = self.bits(Question { end: bits.end, min_len: bits.end.div_ceil(8), ..question }).await?;
        Ok(found.ones_from(bits.start).take_while(|&offset| offset < bits.end).take(limit).collect())
    }

    fn get_bits(&mut self, key: &Key, get: &GetBits) -> Pending {
        let (lanes, offsets) = (self.layout(key).lanes, get.offsets.0.clone());
        let asked: Vec<(Lane, Offsets)> = by_lane(&offsets).filter(|(lane, _)| lanes.contains(*lane)).collect();
        let asked_lanes: Vec<Lane> = asked.iter().map(|(lane, _)| *lane).collect();
        let commands = asked.into_iter().map(|(lane, offsets)| Command::new(key.in_lane(lane), GetBits { offsets }));
        Pending::folding(self.push_all(commands), move |replies: Vec<Vec<Option<i64>>>| {
            let mut bits: BTreeMap<Lane, _> =
                asked_lanes.into_iter().zip(replies.into_iter().map(Vec::into_iter)).collect();
            let bit_at =
                |offset: u32| bits.get_mut(&Lane::of(offset.into())).and_then(Iterator::next).unwrap_or(Some(0));
            Reply::Integers(offsets.into_iter().map(bit_at).collect())
        })
    }

    pub(super) async fn get_range(&mut self, key: &Key, span: Span) -> Result<Pending, Halt> {
        let bits = span.selected(self.len(key).await?);
        let (bytes, mut room) = (bits.start / 8..bits.end / 8, None);
        if bytes.end - bytes.start > limits::INLINE_VALUE_BYTES as u64 {
            let size = self.memory_bytes(key).await?.min(bytes.end - bytes.start);
            match self.scope.dispatcher().0.value_budget.reserve(size, matches!(self.scope, Scope::Within(_))).await {
                Ok(permits) => room = Some(permits),
                Err(error) => return Ok(Pending::Known(Err(error))),
            }
        }
        let mut value = self.value(key, bits).await?;
        // The lanes of the range may all be missing, or shorter than the key.
        value.lengthen(bytes.end);
        Ok(Pending::Known(Ok(self.scope.dispatcher().reply_with(value, bytes, room).await)))
    }

    async fn memory_bytes(&mut self, key: &Key) -> Result<u64, Halt> {
        let parts = self.parts(key).map(|part| Command::new(part, Inspect::Memory));
        let places = self.push_all(parts);
        Ok(self.replies::<Option<u64>>(places).await?.into_iter().flatten().sum())
    }

    /// A write within one lane changes only that lane's version.
    async fn version(&mut self, key: &Key) -> Result<Bytes, Halt> {
        let parts = self.parts(key).map(|part| Command::new(part, GetVersion));
        let (places, mut hasher) = (self.push_all(parts), Xxh3::new());
        self.replies::<Blocks>(places).await?.iter().for_each(|version| hasher.update(&version.join()));
        Ok(Bytes::copy_from_slice(&hasher.digest128().to_le_bytes()))
    }

    /// Returns a key's head and its lanes.
    pub(super) fn parts(&self, key: &Key) -> impl Iterator<Item = Key> + use<> {
        let (head, key) = (key.clone(), key.clone());
        self.layout(&key).lanes.iter().map(move |lane| key.in_lane(lane)).chain([head])
    }
}

/// Yields each lane that has any of the offsets, with those offsets in their order.
pub(super) fn by_lane(offsets: &[u32]) -> impl Iterator<Item = (Lane, Offsets)> + use<> {
    let mut lists: [Offsets; LANES] = std::array::from_fn(|_| Offsets::default());
    offsets.iter().for_each(|&offset| lists[Lane::of(offset.into()).index()].0.push(offset));
    LaneSet::ALL.iter().zip(lists).filter(|(_, offsets)| !offsets.0.is_empty())
}

pub(super) fn integers(values: impl IntoIterator<Item = u64>) -> Pending {
    Pending::Known(Ok(Reply::Integers(values.into_iter().map(|value| Some(value as i64)).collect())))
}
