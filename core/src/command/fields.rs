//! BITFIELD and BITFIELD_RO: integers of any width at any offset of a value.

use std::ops::Range;

pub use bitshard_bitmap::Overflow;
use bitshard_bitmap::{Bitmap, Field};
use bitshard_proto::internal::{self as pb, field_op::Change};

use super::{Access, Cost, Effects, Growth, Keys, Op, Operation, Spec, check_items};
use crate::{Error, FeatureLevel, Malformed, Offset, Wire, wire::wire_enum, wire_struct};

/// A BITFIELD that changes at least one field. `Integers`: one for each field, nil where it overflowed under FAIL.
#[derive(Clone, Debug, PartialEq)]
pub struct BitField {
    pub ops: Vec<FieldOp>,
}
wire_struct!(BitField = pb::BitField { ops });

impl Operation for BitField {
    const SPEC: Spec = Spec { name: "bit_field", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Data, cost: Cost::of_items(self.ops.len()) }
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.ops.len())
    }
}

/// A BITFIELD that only reads its fields. `Integers`: one for each field.
#[derive(Clone, Debug, PartialEq)]
pub struct GetFields {
    ops: Vec<FieldOp>,
}
wire_struct!(GetFields = pb::BitField { ops });

impl GetFields {
    pub fn ops(&self) -> &[FieldOp] {
        &self.ops
    }
}

impl Operation for GetFields {
    const SPEC: Spec = Spec { name: "bit_field", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::of_items(self.ops.len()) }
    }

    fn check_limits(&self) -> Result<(), Error> {
        check_items(self.ops.len())
    }
}

pub(super) fn only_reads(message: &pb::BitField) -> bool {
    message.ops.iter().all(|op| op.change.is_none())
}

/// Makes a [`BitField`], or a [`GetFields`] if no field changes.
impl From<Vec<FieldOp>> for Op {
    fn from(ops: Vec<FieldOp>) -> Self {
        if ops.iter().all(|op| op.action == FieldAction::Get) {
            GetFields { ops }.into()
        } else {
            BitField { ops }.into()
        }
    }
}

/// One GET, SET or INCRBY of a BITFIELD.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FieldOp {
    pub kind: FieldType,
    pub offset: Offset,
    pub overflow: Overflow,
    pub action: FieldAction,
}

/// A field's signedness and width: 1 to 64 bits if it is signed, and 1 to 63 if not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FieldType {
    signed: bool,
    bits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldAction {
    Get,
    Set(i64),
    Add(i64),
}

impl FieldType {
    #[inline]
    pub fn new(signed: bool, bits: u32) -> Option<Self> {
        Field::new(signed, bits, 0).is_ok().then_some(Self { signed, bits: bits as u8 })
    }

    pub fn bits(self) -> u32 {
        self.bits.into()
    }
}

impl FieldOp {
    #[inline]
    pub fn field(&self) -> Field {
        Field::new(self.kind.signed, self.kind.bits(), self.offset.0).expect("a field's type has been checked")
    }

    #[inline]
    pub fn bits(&self) -> Range<u64> {
        self.offset.0.into()..u64::from(self.offset.0) + u64::from(self.kind.bits)
    }

    /// Runs the operation, and returns its item of the reply.
    #[inline]
    pub fn run(&self, bits: &mut Bitmap) -> Option<i64> {
        match self.action {
            FieldAction::Get => Some(bits.field(self.field())),
            FieldAction::Set(number) => bits.set_field(self.field(), number, self.overflow),
            FieldAction::Add(increment) => bits.add_field(self.field(), increment, self.overflow),
        }
    }
}

wire_enum!(Overflow = pb::Overflow { Wrap, Saturate, Fail });

impl Wire for FieldOp {
    type Message = pb::FieldOp;

    #[inline]
    fn from_message(message: pb::FieldOp) -> Result<Self, Malformed> {
        Ok(Self {
            kind: FieldType::new(message.signed, message.bits).ok_or(Malformed::Invalid("a field's type"))?,
            offset: Offset(message.offset),
            overflow: Wire::from_message(message.overflow)?,
            action: match message.change {
                None => FieldAction::Get,
                Some(Change::Set(number)) => FieldAction::Set(number),
                Some(Change::Add(increment)) => FieldAction::Add(increment),
            },
        })
    }

    #[inline]
    fn to_message(&self) -> pb::FieldOp {
        pb::FieldOp {
            signed: self.kind.signed,
            bits: self.kind.bits(),
            offset: self.offset.0,
            overflow: self.overflow.to_message(),
            change: match self.action {
                FieldAction::Get => None,
                FieldAction::Set(number) => Some(Change::Set(number)),
                FieldAction::Add(increment) => Some(Change::Add(increment)),
            },
        }
    }
}
