//! BITFIELD and BITFIELD_RO.

use bitshard_core::{
    Offset,
    command::{FieldAction, FieldOp, FieldType, Overflow},
    parse_integer,
};

use super::{Context, Plan, Planned};
use crate::resp::args::{Args, BAD_OFFSET, ErrorReply, SYNTAX, quotable};

const BAD_TYPE: ErrorReply =
    ErrorReply::new("ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.");

pub fn read_write(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, operations(args)?))
}

pub fn read_only(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, ops) = (args.bytes()?, operations(args)?);
    if ops.iter().any(|op| op.action != FieldAction::Get) {
        return Err(ErrorReply::new("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    Plan::ask(cx.on(key, ops))
}

fn operations(args: &mut Args) -> Result<Vec<FieldOp>, ErrorReply> {
    let mut ops = Vec::with_capacity(args.len() / 3);
    let mut overflow = Overflow::Wrap;
    while !args.is_empty() {
        let change: Option<fn(i64) -> FieldAction> = match (args.keyword()?.get(), args.len()) {
            (b"GET", 2..) => None,
            (b"SET", 3..) => Some(FieldAction::Set),
            (b"INCRBY", 3..) => Some(FieldAction::Add),
            (b"OVERFLOW", 1..) => {
                overflow = match args.keyword()?.get() {
                    b"WRAP" => Overflow::Wrap,
                    b"SAT" => Overflow::Saturate,
                    b"FAIL" => Overflow::Fail,
                    _ => return Err(ErrorReply::new("ERR Invalid OVERFLOW type specified")),
                };
                continue;
            }
            _ => return Err(SYNTAX),
        };
        let kind = field_type(args.slice()?).ok_or(BAD_TYPE)?;
        let offset = field_offset(args.slice()?, kind.bits()).ok_or(BAD_OFFSET)?;
        let action = change.map_or(Ok(FieldAction::Get), |change| args.integer().map(change))?;
        ops.push(FieldOp { kind, offset, overflow, action });
    }
    Ok(ops)
}

/// Reads a type such as `i16` or `u8`.
fn field_type(text: &[u8]) -> Option<FieldType> {
    let (sign, width) = quotable(text, 4).split_first()?;
    FieldType::new(*sign == b'i', parse_integer(width)?.try_into().ok()?).filter(|_| matches!(sign, b'i' | b'u'))
}

/// Reads an offset. One such as `#3` counts in fields.
fn field_offset(text: &[u8], bits: u32) -> Option<Offset> {
    let (number, unit) = text.strip_prefix(b"#").map_or((text, 1), |number| (number, bits));
    u32::try_from(parse_integer(number)?).ok()?.checked_mul(unit).map(Offset)
}
