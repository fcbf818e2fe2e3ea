//! Operations on the bits of a value. Each struct's comment ends with its reply.

use std::ops::Range;

pub use bitshard_bitmap::{Span, Unit};
use bitshard_proto::internal as pb;

use super::{Access, Cost, Effects, Growth, Keys, Operation, ReplySize, Spec, Work, check_items};
use crate::{Error, FeatureLevel, IdSpace, Malformed, Offset, Offsets, Wire, limits, wire_struct};

/// GETBIT. `Integer`: the bit.
#[derive(Clone, Debug, PartialEq)]
pub struct GetBit(pub Offset);

impl Operation for GetBit {
    const SPEC: Spec = Spec { name: "get_bit", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

impl Wire for GetBit {
    type Message = u32;

    fn from_message(offset: u32) -> Result<Self, Malformed> {
        Wire::from_message(offset).map(Self)
    }

    fn to_message(&self) -> u32 {
        self.0.to_message()
    }
}

/// SETBIT. `Integer`: the previous bit.
#[derive(Clone, Debug, PartialEq)]
pub struct SetBit {
    pub offset: Offset,
    pub value: bool,
}
wire_struct!(SetBit = pb::SetBit { offset, value });

impl Operation for SetBit {
    const SPEC: Spec = Spec { name: "set_bit", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let growth = if self.value { Growth::Data } else { Growth::MissingKey };
        Effects { keys: Keys::Own, growth, cost: Cost::SMALL }
    }
}

/// GETBITS. `Integers`: the bit at each offset.
#[derive(Clone, Debug, PartialEq)]
pub struct GetBits {
    pub offsets: Offsets,
}
wire_struct!(GetBits = pb::GetBits { offsets });

impl Operation for GetBits {
    const SPEC: Spec = Spec { name: "get_bits", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::of_items(self.offsets.0.len()) }
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.offsets.0.len())
    }
}

/// SETBITS. `Integer`: how many bits changed.
#[derive(Clone, Debug, PartialEq)]
pub struct SetBits {
    pub offsets: Offsets,
    pub value: bool,
    /// Skips offsets past the end of the value, and a key that is missing or is not a bitmap.
    pub existing_only: bool,
    /// The dictionary that gave the offsets, which the key then remembers.
    pub ids: IdSpace,
}
wire_struct!(SetBits = pb::SetBits { offsets, value, existing_only, ids });

impl SetBits {
    /// Returns a plain SETBITS, to which options can be added.
    pub fn new(offsets: Offsets, value: bool) -> Self {
        Self { offsets, value, existing_only: false, ids: IdSpace::RAW }
    }
}

impl Operation for SetBits {
    const SPEC: Spec = Spec { name: "set_bits", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let growth = match (self.value, self.existing_only) {
            (true, _) => Growth::Data,
            (false, false) => Growth::MissingKey,
            (false, true) => Growth::Nothing,
        };
        Effects { keys: Keys::Own, growth, cost: Cost::of_items(self.offsets.0.len()) }
    }

    fn level(&self) -> FeatureLevel {
        self.ids.level()
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.offsets.0.len())
    }
}

/// SETBITRANGE: writes a run of at least one bit, or a lane's part of it. `Integer`: how many bits changed.
#[derive(Clone, Debug, PartialEq)]
pub struct FillBits {
    first: Offset,
    last: Offset,
    pub value: bool,
}

impl FillBits {
    /// Filling a chunk takes as long as setting this many bits.
    const ITEMS_PER_CHUNK: u64 = 64;

    /// Both ends are included. Returns `None` if the first is after the last.
    pub fn new(first: Offset, last: Offset, value: bool) -> Option<Self> {
        (first <= last).then_some(Self { first, last, value })
    }

    pub fn bits(&self) -> Range<u64> {
        self.first.0.into()..u64::from(self.last.0) + 1
    }
}

impl Operation for FillBits {
    const SPEC: Spec = Spec { name: "fill_bits", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let chunks = u64::from(self.last.0 - self.first.0) / bitshard_bitmap::CHUNK_BITS;
        let cost = Cost { work: Work::Items(chunks * Self::ITEMS_PER_CHUNK), reply: ReplySize::Small };
        Effects { keys: Keys::Own, growth: Growth::Value, cost }
    }
}

impl Wire for FillBits {
    type Message = pb::FillBits;

    fn from_message(pb::FillBits { first, last, value }: pb::FillBits) -> Result<Self, Malformed> {
        Self::new(Offset(first), Offset(last), value).ok_or(Malformed::Invalid("a range of bits"))
    }

    fn to_message(&self) -> pb::FillBits {
        pb::FillBits { first: self.first.0, last: self.last.0, value: self.value }
    }
}

/// BITCOUNT. `Integer`: how many bits are set.
#[derive(Clone, Debug, PartialEq)]
pub struct BitCount {
    /// `None` is the whole value.
    pub span: Option<Span>,
}
wire_struct!(BitCount = pb::BitCount { span });

impl Operation for BitCount {
    const SPEC: Spec = Spec { name: "bit_count", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// BITPOS. `Integer`: the offset of the first such bit, or -1.
#[derive(Clone, Debug, PartialEq)]
pub struct BitPos {
    pub bit: bool,
    /// `None` is the whole value.
    pub span: Option<Span>,
}
wire_struct!(BitPos = pb::BitPos { bit, span });

impl Operation for BitPos {
    const SPEC: Spec = Spec { name: "bit_pos", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}

/// BITRANGEINTARRAY. `Integers`: the offsets of the bits that equal `bit`, ascending.
#[derive(Clone, Debug, PartialEq)]
pub struct ListBits {
    pub bit: bool,
    /// `None` is the whole value.
    pub span: Option<Span>,
    /// `None` asks for all of the offsets, which fails if they do not fit one reply.
    pub limit: Option<u64>,
}
wire_struct!(ListBits = pb::ListBits { bit, span, limit });

impl ListBits {
    /// Returns how many offsets to find. If it is more than a reply may have, finding that many is an error.
    pub fn most_offsets(&self) -> usize {
        self.limit.unwrap_or(u64::MAX).min(limits::ITEMS as u64 + 1) as usize
    }
}

impl Operation for ListBits {
    const SPEC: Spec = Spec { name: "list_bits", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let work = Work::whole_value_if(self.limit.is_none_or(|limit| limit > Work::LIGHT_ITEMS));
        let cost = Cost { work, reply: ReplySize::Large };
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost }
    }
}

impl Wire for Span {
    type Message = pb::Span;

    fn from_message(pb::Span { start, end, in_bits }: pb::Span) -> Result<Self, Malformed> {
        Ok(Self { start, end, unit: if in_bits { Unit::Bit } else { Unit::Byte } })
    }

    fn to_message(&self) -> pb::Span {
        pb::Span { start: self.start, end: self.end, in_bits: self.unit == Unit::Bit }
    }
}

/// BITCLAIM: sets the first `count` clear bits below `capacity`. `Integers`: their offsets. Nil, and no change, if too
/// few are clear.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub count: std::num::NonZeroU32,
    pub capacity: u64,
}

impl Claim {
    /// A reply with more offsets than this is large.
    const SMALL_COUNT: u32 = 1000;
}

impl Operation for Claim {
    const SPEC: Spec = Spec { name: "claim", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        let count = self.count.get();
        let cost = Cost { work: Work::Items(count.into()), reply: ReplySize::large_if(count > Self::SMALL_COUNT) };
        Effects { keys: Keys::Own, growth: Growth::Data, cost }
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.count.get())
    }
}

impl Wire for Claim {
    type Message = pb::Claim;

    fn from_message(pb::Claim { count, capacity }: pb::Claim) -> Result<Self, Malformed> {
        Ok(Self { count: count.try_into().map_err(|_| Malformed::Invalid("a claim's count"))?, capacity })
    }

    fn to_message(&self) -> pb::Claim {
        pb::Claim { count: self.count.get(), capacity: self.capacity }
    }
}
