//! BITFIELD and BITFIELD_RO.

use bitshard_proto::internal::{BitField, FieldOp, Overflow, command::Op, field_op::Change};

use super::{Context, Plan, Planned};
use crate::resp::args::{Args, BAD_OFFSET, Refusal, SYNTAX, parse_integer, quotable};

const BAD_TYPE: Refusal =
    Refusal::new("ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.");

pub fn read_write(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::BitField(BitField { ops: operations(args)? })))
}

pub fn read_only(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, ops) = (args.bytes()?, operations(args)?);
    if ops.iter().any(|op| op.change.is_some()) {
        return Err(Refusal::new("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    Plan::ask(cx.on(key, Op::BitField(BitField { ops })))
}

fn operations(args: &mut Args) -> Result<Vec<FieldOp>, Refusal> {
    let mut ops = Vec::with_capacity(args.len() / 3);
    let mut overflow = Overflow::Wrap;
    while !args.is_empty() {
        let change: Option<fn(i64) -> Change> = match (args.keyword()?.get(), args.len()) {
            (b"GET", 2..) => None,
            (b"SET", 3..) => Some(Change::Set),
            (b"INCRBY", 3..) => Some(Change::Add),
            (b"OVERFLOW", 1..) => {
                overflow = match args.keyword()?.get() {
                    b"WRAP" => Overflow::Wrap,
                    b"SAT" => Overflow::Saturate,
                    b"FAIL" => Overflow::Fail,
                    _ => return Err(Refusal::new("ERR Invalid OVERFLOW type specified")),
                };
                continue;
            }
            _ => return Err(SYNTAX),
        };
        let (signed, bits) = field_type(args.slice()?).ok_or(BAD_TYPE)?;
        let offset = field_offset(args.slice()?, bits).ok_or(BAD_OFFSET)?;
        let change = change.map(|change| args.integer().map(change)).transpose()?;
        ops.push(FieldOp { signed, bits, offset, overflow: overflow.into(), change });
    }
    Ok(ops)
}

/// Whether the field is signed, and its width.
fn field_type(text: &[u8]) -> Option<(bool, u32)> {
    let (sign, width) = quotable(text, 4).split_first()?;
    match (sign, parse_integer(width)?) {
        (b'i', bits @ 1..=64) => Some((true, bits as u32)),
        (b'u', bits @ 1..=63) => Some((false, bits as u32)),
        _ => None,
    }
}

/// `#3` counts in fields.
fn field_offset(text: &[u8], bits: u32) -> Option<u32> {
    let (number, unit) = text.strip_prefix(b"#").map_or((text, 1), |number| (number, bits));
    u32::try_from(parse_integer(number)?).ok()?.checked_mul(unit)
}
