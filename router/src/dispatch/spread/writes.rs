//! What each write to some bits of a spread key becomes.

use std::ops::Range;

use bitshard_bitmap::MAX_LEN;
use bitshard_core::{
    Error, Fault, IdSpace, Key, Offset, Offsets,
    command::{Claim, Command, CreateNumbers, DeleteIf, Expire, Op, PutHead, SetBits, WriteOp, WriteRange},
    request::Reply,
    source::Source,
    spread::{Lane, LaneSet, Layout, STRIPE_BYTES, stripes},
};

use super::{
    all_lanes::DELETE,
    reads::{by_lane, integers},
    receipts::own_error,
    translator::{Pending, Translator},
};
use crate::dispatch::transaction::Halt;

impl Translator<'_, '_> {
    /// Returns whether a write makes a key long, which should then be spread at once. A key that is long already is left
    /// to the chores, so that no client waits for its conversion.
    pub(super) async fn should_spread(&mut self, command: &Command) -> Result<bool, Halt> {
        let key = &command.key;
        if !self.prefixes.cover(key) || command.op.least_len() <= STRIPE_BYTES {
            return Ok(false);
        }
        if let Op::Write(WriteOp::Put(_)) = command.op {
            return Ok(true);
        }
        let is_short = |layout: &Layout| {
            layout.kind.is_none_or(|kind| command.op.kind_of_key() == Some(kind)) && layout.whole_len <= STRIPE_BYTES
        };
        if !is_short(self.layout(key)) || !is_short(&self.current_layout(key).await?) {
            return Ok(false);
        }
        self.convert(key, true).await.map(|()| true)
    }

    /// The key may also be missing or empty, if the write is sure to give it a lane.
    pub(super) async fn write(&mut self, command: &Command, op: &WriteOp) -> Result<Pending, Halt> {
        let key = &command.key;
        self.current_layout(key).await?;
        let on_lanes = |lanes: LaneSet| lanes.iter().map(|lane| (lane, command.op.clone())).collect();
        Ok(match op {
            WriteOp::SetBit(_) => self.write_one_lane(command),
            WriteOp::BitField(_) if command.op.only_lane().is_some() => self.write_one_lane(command),
            WriteOp::SetBits(set) => Pending::sum(self.set_bits(key, set)),
            WriteOp::FillBits(fill) => {
                Pending::sum(self.write_lanes(key, on_lanes(LaneSet::covering(fill.bits())), &IdSpace::RAW))
            }
            WriteOp::BitField(fields) => self.run_fields(key, &fields.ops).await?,
            WriteOp::Claim(claim) => self.claim(key, claim).await?,
            WriteOp::WriteRange(write) => self.write_range(key, write).await?,
            // A spread key is far longer than any number.
            WriteOp::Increment(increment) if increment.is_float => return Err(own_error(Fault::NotAFloat).into()),
            WriteOp::IncrBy(_) | WriteOp::Increment(_) => return Err(own_error(Fault::NotAnInteger).into()),
            WriteOp::Put(put) => self.put(key, put).await?,
            WriteOp::Delete(_) => {
                self.remove(key);
                Pending::integer(1)
            }
            WriteOp::DeleteIf(delete) => self.delete_if(key, DeleteIf::clone(delete)).await?,
            WriteOp::GetAndExpire(get) => self.get_and_expire(key, get).await?,
            WriteOp::Expire(expire) => Pending::integer(self.expire(key, expire)),
            WriteOp::Persist(_) => Pending::integer(self.expire(key, &Expire { if_some: true, ..Expire::default() })),
            WriteOp::CopyFrom(copy) => self.copy(key, copy).await?,
            WriteOp::Store(store) => self.store(key, store).await?,
            WriteOp::SetNumbers(set) => self.set_numbers(key, &set.0)?,
            WriteOp::AddNumbers(add) => self.add_numbers(key, &add.0).await?,
            WriteOp::DeleteNumbers(delete) => self.delete_numbers(key, &delete.offsets),
            WriteOp::CreateNumbers(create) => self.create_numbers(key, create.scale),
            WriteOp::Flush(_)
            | WriteOp::SwapDatabases(_)
            | WriteOp::AssignNames(_)
            | WriteOp::ForgetNames(_)
            | WriteOp::ChangeIdSpace(_)
            | WriteOp::SkipOffsets(_)
            | WriteOp::Remember(_)
            | WriteOp::PutHead(_) => unreachable!("a head runs these itself"),
        })
    }

    fn write_one_lane(&mut self, Command { key, op, .. }: &Command) -> Pending {
        let lane = op.only_lane().expect("the command is within one lane");
        Pending::Same(self.write_lanes(key, vec![(lane, op.clone())], &IdSpace::RAW).start)
    }

    /// Runs operations that each create their lane if it is missing. The key then remembers `ids` too. Returns the
    /// operations' places.
    pub(super) fn write_lanes(&mut self, key: &Key, writes: Vec<(Lane, Op)>, ids: &IdSpace) -> Range<usize> {
        let before = self.layout(key).clone();
        let written: LaneSet = writes.iter().map(|(lane, _)| *lane).collect();
        let new = written & !before.lanes;
        // A head that was lost with its shard has left its lanes behind.
        self.push_on_lanes(key, new, DELETE);
        if let Some(scale) = before.scale {
            self.push_on_lanes(key, new, CreateNumbers { scale });
        }
        let places = self.push_all(writes.into_iter().map(|(lane, op)| Command::new(key.in_lane(lane), op)));
        if before.deadline.is_some() {
            self.push_on_lanes(key, new, Expire { expiry: before.deadline.into(), ..Expire::default() });
        }
        let ids: IdSpace = before.ids.dictionaries().iter().chain(ids.dictionaries()).collect();
        if !new.is_empty() || (ids != before.ids && !written.is_empty()) {
            self.put_head(key, PutHead { lanes: before.lanes | written, ids, ..before.head() });
        }
        self.layouts.note_write(key, written);
        places
    }

    /// `existing_only` is only ever used to clear bits, so each lane can go by its own length.
    fn set_bits(&mut self, key: &Key, set: &SetBits) -> Range<usize> {
        let lanes = if set.existing_only { self.layout(key).lanes } else { LaneSet::ALL };
        let on_lane = |offsets| SetBits { existing_only: set.existing_only, ..SetBits::new(offsets, set.value) }.into();
        let writes = by_lane(&set.offsets.0).filter(|(lane, _)| lanes.contains(*lane));
        self.write_lanes(key, writes.map(|(lane, offsets)| (lane, on_lane(offsets))).collect(), &set.ids)
    }

    async fn claim(&mut self, key: &Key, claim: &Claim) -> Result<Pending, Halt> {
        let count = claim.count.get() as usize;
        // All the bits past the end are clear, so the search need not go far beyond it.
        let end = claim.capacity.min(Offset::COUNT).min(self.len(key).await? * 8 + count as u64);
        let offsets = self.find(key, false, 0..end, count).await?;
        if offsets.len() < count {
            return Ok(Pending::Known(Ok(Reply::Nil)));
        }
        self.set_bits(key, &SetBits::new(Offsets(offsets.iter().map(|&offset| offset as u32).collect()), true));
        Ok(integers(offsets))
    }

    async fn write_range(&mut self, key: &Key, write: &WriteRange) -> Result<Pending, Halt> {
        let Source::Raw(bytes) = &write.source else { unreachable!("only a restore and a copy bring other sources") };
        let len = self.len(key).await?;
        if bytes.is_empty() && write.at_byte.is_some() {
            return Ok(Pending::integer(len));
        }
        let at = write.at_byte.unwrap_or(len);
        let end = at.checked_add(bytes.len() as u64).filter(|&end| end <= MAX_LEN).ok_or(Error::TooLong)?;
        let write_stripe = |(lane, bits): (Lane, Range<u64>)| {
            let part = bytes.slice((bits.start / 8 - at) as usize..(bits.end / 8 - at) as usize);
            (lane, WriteRange { at_byte: Some(bits.start / 8), source: Source::Raw(part) }.into())
        };
        self.write_lanes(key, stripes(at * 8..end * 8).map(write_stripe).collect(), &IdSpace::RAW);
        Ok(Pending::integer(len.max(end)))
    }
}
