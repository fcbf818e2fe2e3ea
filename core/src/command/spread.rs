//! Operations on the head of a spread key, and what every other operation needs of such a key.

use std::ops::Range;

use bitshard_proto::internal as pb;

use super::{Access, Cost, Effects, FieldAction, FieldOp, Growth, Inspect, Keys, Op, Operation, ReadOp, Spec, WriteOp};
use crate::{
    Deadline, FeatureLevel, IdSpace, Kind, Malformed, Offsets, Scale, Wire, limits,
    spread::{Lane, LaneSet},
    wire::check,
    wire_struct,
};

/// Tells how a key is stored. `Value`: an encoded [`Layout`](crate::spread::Layout).
#[derive(Clone, Debug, PartialEq)]
pub struct GetLayout;
wire_struct!(GetLayout = pb::Empty {});

impl Operation for GetLayout {
    const SPEC: Spec = Spec { name: "get_layout", access: Access::Read, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// Replaces whatever a key's slot has of it by a head. `Ok`.
#[derive(Clone, Debug, PartialEq)]
pub struct PutHead {
    /// There is at least one.
    pub lanes: LaneSet,
    pub deadline: Option<Deadline>,
    pub ids: IdSpace,
    /// Only numbers have one.
    pub scale: Option<Scale>,
}

impl Operation for PutHead {
    const SPEC: Spec = Spec { name: "put_head", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::MissingKey, cost: Cost::SMALL }
    }
}

impl Wire for PutHead {
    type Message = pb::PutHead;

    fn from_message(pb::PutHead { lanes, deadline_ms, ids, scale }: pb::PutHead) -> Result<Self, Malformed> {
        check(lanes != 0, "a head's lanes")?;
        let (ids, scale) = (Wire::from_message(ids)?, Wire::from_message(scale)?);
        Ok(Self { lanes: LaneSet(lanes), deadline: Deadline::unless_zero(deadline_ms), ids, scale })
    }

    fn to_message(&self) -> pb::PutHead {
        let (ids, scale) = (self.ids.to_message(), self.scale.to_message());
        pb::PutHead { lanes: self.lanes.0, deadline_ms: Deadline::or_zero(self.deadline), ids, scale }
    }
}

/// What an operation needs of the keys that it names, if they are spread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It does not depend on what the key holds.
    Nothing,
    /// The head can run it, unless the key has expired.
    Head,
    /// A router must turn it into commands on the lanes.
    Lanes,
}

impl Op {
    #[inline]
    pub fn need(&self) -> Need {
        use {ReadOp as R, WriteOp as W};
        match self {
            Self::Read(op) => match op {
                R::Recall(_) | R::LockDatabase(_) | R::GetLayout(_) => Need::Nothing,
                R::Inspect(Inspect::Length | Inspect::Memory) => Need::Lanes,
                R::Inspect(_) | R::FindNames(_) | R::ResolveOffsets(_) | R::GetIdSpace(_) => Need::Head,
                R::GetBit(_) | R::GetBits(_) | R::GetFields(_) | R::BitCount(_) | R::BitPos(_) => Need::Lanes,
                R::ListBits(_) | R::Get(_) | R::GetRange(_) | R::Count(_) | R::List(_) | R::LastBit(_) => Need::Lanes,
                R::GetVersion(_) | R::Expect(_) | R::Digest(_) | R::GetNumbers(_) => Need::Lanes,
            },
            Self::Write(op) => match op {
                W::Remember(_) | W::Flush(_) | W::SwapDatabases(_) => Need::Nothing,
                W::AssignNames(_) | W::ForgetNames(_) | W::ChangeIdSpace(_) | W::SkipOffsets(_) => Need::Head,
                W::SetBit(_) | W::SetBits(_) | W::FillBits(_) | W::BitField(_) | W::Claim(_) | W::Put(_) => Need::Lanes,
                W::WriteRange(_) | W::IncrBy(_) | W::Delete(_) | W::Expire(_) | W::Persist(_) => Need::Lanes,
                W::CopyFrom(_) | W::Store(_) | W::PutHead(_) => Need::Lanes,
                W::Increment(_) | W::GetAndExpire(_) | W::DeleteIf(_) => Need::Lanes,
                W::SetNumbers(_) | W::AddNumbers(_) | W::DeleteNumbers(_) | W::CreateNumbers(_) => Need::Lanes,
            },
            Self::Unreadable(_) => Need::Nothing,
        }
    }

    /// Returns the kind that the command's key must have if it exists, for an operation that [needs lanes](Need::Lanes).
    pub fn kind_of_key(&self) -> Option<Kind> {
        use {ReadOp as R, WriteOp as W};
        match self {
            Self::Read(R::GetNumbers(_))
            | Self::Write(W::SetNumbers(_) | W::AddNumbers(_) | W::DeleteNumbers(_) | W::CreateNumbers(_)) => {
                Some(Kind::Numbers)
            }
            Self::Write(W::Put(put)) => (put.get || put.condition.reads_value()).then_some(Kind::Bitmap),
            Self::Read(R::Inspect(Inspect::Memory) | R::Count(_) | R::List(_) | R::LastBit(_))
            | Self::Read(R::GetVersion(_) | R::Expect(_))
            | Self::Write(W::Delete(_) | W::Expire(_) | W::Persist(_) | W::CopyFrom(_) | W::Store(_) | W::PutHead(_)) => {
                None
            }
            _ => Some(Kind::Bitmap),
        }
    }

    /// Returns the lane that can run the operation alone, with the same reply and effect as a whole key.
    #[inline]
    pub fn only_lane(&self) -> Option<Lane> {
        let of_offsets = |offsets: &Offsets| common_lane(offsets.0.iter().map(|&offset| offset.into()));
        let of_fields =
            |ops: &[FieldOp]| common_lane(ops.iter().map(FieldOp::bits).flat_map(|at| [at.start, at.end - 1]));
        match self {
            Self::Read(ReadOp::GetBit(get)) => Some(Lane::of(get.0.0.into())),
            Self::Read(ReadOp::GetBits(get)) => of_offsets(&get.offsets),
            Self::Read(ReadOp::GetFields(get)) => of_fields(get.ops()),
            Self::Write(WriteOp::SetBit(set)) => Some(Lane::of(set.offset.0.into())),
            Self::Write(WriteOp::SetBits(set)) if set.ids.is_raw() && !set.existing_only => of_offsets(&set.offsets),
            Self::Write(WriteOp::BitField(fields)) => of_fields(&fields.ops),
            Self::Read(ReadOp::GetNumbers(get)) => of_offsets(&get.offsets),
            Self::Write(WriteOp::SetNumbers(set)) if set.0.ids.is_raw() => of_offsets(&set.0.offsets),
            Self::Write(WriteOp::AddNumbers(add)) if add.0.ids.is_raw() => of_offsets(&add.0.offsets),
            Self::Write(WriteOp::DeleteNumbers(delete)) => of_offsets(&delete.offsets),
            Self::Write(WriteOp::FillBits(fill)) => {
                let lanes = LaneSet::covering(fill.bits());
                lanes.iter().next().filter(|_| lanes.len() == 1)
            }
            _ => None,
        }
    }

    /// Returns a length, in bytes, that a bitmap or a first slice is sure to have once the operation has written to it.
    #[inline]
    pub fn least_len(&self) -> u64 {
        let Self::Write(op) = self else { return 0 };
        let end_of = |bits: Range<u64>| bits.end.div_ceil(8);
        let holding = |offsets: &Offsets| offsets.0.iter().max().map_or(0, |&last| u64::from(last) / 8 + 1);
        match op {
            WriteOp::SetBit(set) => u64::from(set.offset.0) / 8 + 1,
            WriteOp::SetBits(set) if !set.existing_only => holding(&set.offsets),
            WriteOp::SetNumbers(set) => holding(&set.0.offsets),
            WriteOp::AddNumbers(add) => holding(&add.0.offsets),
            WriteOp::FillBits(fill) => end_of(fill.bits()),
            WriteOp::BitField(fields) => {
                let writes = fields.ops.iter().filter(|op| op.action != FieldAction::Get);
                writes.map(|op| end_of(op.bits())).max().unwrap_or(0)
            }
            WriteOp::Put(put) => put.source.bitmap_len().unwrap_or(0),
            WriteOp::WriteRange(write) => {
                let len = write.source.bitmap_len().filter(|&len| len > 0);
                let end = len.map(|len| len.saturating_add(write.at_byte.unwrap_or(0)));
                end.filter(|&end| end <= limits::VALUE_BYTES as u64).unwrap_or(0)
            }
            _ => 0,
        }
    }
}

fn common_lane(offsets: impl Iterator<Item = u64>) -> Option<Lane> {
    let mut lanes = offsets.map(Lane::of);
    lanes.next().filter(|&first| lanes.all(|lane| lane == first))
}
