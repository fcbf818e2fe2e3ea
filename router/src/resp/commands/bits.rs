//! Commands on the bits of a value.

use std::num::NonZeroU32;

use bitshard_core::{
    Expiry, Offset,
    command::{BitCount, BitPos, Claim, FillBits, GetBit, GetBits, ListBits, SetBit, SetBits, Span, Unit},
    evaluation::StoreGoal,
    limits::ITEMS,
    parse_integer,
    request::Request,
};
use bitshard_query::BitOp;

use super::{Context, Plan, Planned};
use crate::resp::args::{Args, ErrorReply, NOT_AN_INTEGER, SYNTAX};

pub fn get_bit(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, GetBit(args.offset()?)))
}

pub fn set_bit(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, SetBit { offset: args.offset()?, value: args.bit()? }))
}

pub fn count(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let span = match args.len() {
        0 => None,
        2 | 3 => Some(Span { start: args.integer()?, end: Some(args.integer()?), unit: unit(args)? }),
        _ => return Err(SYNTAX),
    };
    Plan::ask(cx.on(key, BitCount { span }))
}

pub fn position(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let bit = match args.integer()? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(ErrorReply::new("ERR The bit argument must be 1 or 0.")),
    };
    let span = match args.len() {
        0 => None,
        1 => Some(Span { start: args.integer()?, end: None, unit: Unit::Byte }),
        2 | 3 => {
            // Redis looks at the unit before the end.
            let (start, end, unit) = (args.integer()?, parse_integer(args.slice()?), unit(args)?);
            Some(Span { start, end: Some(end.ok_or(NOT_AN_INTEGER)?), unit })
        }
        _ => return Err(SYNTAX),
    };
    Plan::ask(cx.on(key, BitPos { bit, span }))
}

/// Reads a range's unit, if one is left.
fn unit(args: &mut Args) -> Result<Unit, ErrorReply> {
    if args.is_empty() {
        return Ok(Unit::Byte);
    }
    match args.keyword()?.get() {
        b"BIT" => Ok(Unit::Bit),
        b"BYTE" => Ok(Unit::Byte),
        _ => Err(SYNTAX),
    }
}

pub fn combine(cx: &mut Context, args: &mut Args) -> Planned {
    let op = match args.keyword()?.get() {
        b"AND" => BitOp::And,
        b"OR" => BitOp::Or,
        b"XOR" => BitOp::Xor,
        b"NOT" => BitOp::Not,
        b"DIFF" => BitOp::Diff,
        b"DIFF1" => BitOp::Diff1,
        b"ANDOR" => BitOp::AndOr,
        b"ONE" => BitOp::One,
        _ => return Err(SYNTAX),
    };
    let destination = args.bytes()?;
    let query = op.query(cx.client.db, args.rest())?;
    Plan::ask(Request::Store { query, destination, goal: StoreGoal { expiry: Expiry::Never, reply_count: false } })
}

pub fn get_bits(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, GetBits { offsets: args.offsets()? }))
}

pub fn set_bits(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, value, offsets) = (args.bytes()?, args.bit()?, args.offsets()?);
    Plan::ask(cx.on(key, SetBits::new(offsets, value)))
}

pub fn set_range(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, value, first, last) = (args.bytes()?, args.bit()?, args.offset()?, args.offset()?);
    let backwards = ErrorReply::new("ERR the first offset is greater than the last");
    Plan::ask(cx.on(key, FillBits::new(first, last, value).ok_or(backwards)?))
}

pub fn list(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let mut span = Span { start: args.integer()?, end: Some(args.integer()?), unit: Unit::Byte };
    let (mut bit, mut limit) = (true, None);
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"BYTE" => span.unit = Unit::Byte,
            b"BIT" => span.unit = Unit::Bit,
            b"LIMIT" => limit = Some(args.bounded("LIMIT", 0, i64::MAX as u64)?),
            b"ZEROS" => bit = false,
            _ => return Err(SYNTAX),
        }
    }
    Plan::ask(cx.on(key, ListBits { bit, span: Some(span), limit }))
}

pub fn claim(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let (mut capacity, mut count) = (Offset::COUNT, None);
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"LIMIT" => capacity = args.bounded("LIMIT", 0, Offset::COUNT)?,
            b"COUNT" => count = NonZeroU32::new(args.bounded("COUNT", 1, ITEMS as u64)? as u32),
            _ => return Err(SYNTAX),
        }
    }
    let request = cx.on(key, Claim { count: count.unwrap_or(NonZeroU32::MIN), capacity });
    if count.is_some() {
        return Plan::ask(request);
    }
    Plan::shaped(request, |claimed: Option<Vec<u64>>| claimed.and_then(|mut offsets| offsets.pop()).into())
}
