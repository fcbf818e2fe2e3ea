//! Commands on the bits of a value.

use bitshard_proto::{
    internal::{BitCount, BitPos, Claim, FillBits, GetBits, ListBits, SetBit, SetBits, Span, command::Op},
    limits::ITEMS,
};

use super::{Context, Plan, Planned};
use crate::{
    bit_op::BitOp,
    dispatch::{Query, Reply, Request},
    resp::{
        args::{Args, NOT_AN_INTEGER, Refusal, SYNTAX, parse_integer},
        value::Value,
    },
};

/// How many bits a value can hold.
const BITS: u64 = 1 << 32;

pub fn get_bit(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::GetBit(args.offset()?)))
}

pub fn set_bit(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::SetBit(SetBit { offset: args.offset()?, value: args.bit()? })))
}

pub fn count(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let span = match args.len() {
        0 => None,
        2 | 3 => Some(Span { start: args.integer()?, end: Some(args.integer()?), in_bits: in_bits(args)? }),
        _ => return Err(SYNTAX),
    };
    Plan::ask(cx.on(key, Op::BitCount(BitCount { span })))
}

pub fn position(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let bit = match args.integer()? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(Refusal::new("ERR The bit argument must be 1 or 0.")),
    };
    let span = match args.len() {
        0 => None,
        1 => Some(Span { start: args.integer()?, end: None, in_bits: false }),
        2 | 3 => {
            // Redis looks at the unit before the end.
            let (start, end, in_bits) = (args.integer()?, parse_integer(args.slice()?), in_bits(args)?);
            Some(Span { start, end: Some(end.ok_or(NOT_AN_INTEGER)?), in_bits })
        }
        _ => return Err(SYNTAX),
    };
    Plan::ask(cx.on(key, Op::BitPos(BitPos { bit, span })))
}

/// Reads a range's unit, if one is left.
fn in_bits(args: &mut Args) -> Result<bool, Refusal> {
    if args.is_empty() {
        return Ok(false);
    }
    match args.keyword()?.get() {
        b"BIT" => Ok(true),
        b"BYTE" => Ok(false),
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
    let query = Query::bit_op(cx.client.db, op, args.rest())?;
    Plan::ask(Request::Store { query, destination, expiry: None, reply_count: false })
}

pub fn get_bits(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::GetBits(GetBits { offsets: args.offsets()? })))
}

pub fn set_bits(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, value, offsets) = (args.bytes()?, args.bit()?, args.offsets()?);
    Plan::ask(cx.on(key, Op::SetBits(SetBits { offsets, value, existing_only: false })))
}

pub fn set_range(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, value, first, last) = (args.bytes()?, args.bit()?, args.offset()?, args.offset()?);
    if first > last {
        return Err(Refusal::new("ERR the first offset is greater than the last"));
    }
    Plan::ask(cx.on(key, Op::FillBits(FillBits { first, last, value })))
}

pub fn list(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let mut span = Span { start: args.integer()?, end: Some(args.integer()?), in_bits: false };
    let (mut bit, mut limit) = (true, None);
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"BYTE" => span.in_bits = false,
            b"BIT" => span.in_bits = true,
            b"LIMIT" => limit = Some(args.bounded("LIMIT", 0, i64::MAX as u64)?),
            b"ZEROS" => bit = false,
            _ => return Err(SYNTAX),
        }
    }
    Plan::ask(cx.on(key, Op::ListBits(ListBits { bit, span: Some(span), limit })))
}

pub fn claim(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let (mut capacity, mut count) = (BITS, None);
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"LIMIT" => capacity = args.bounded("LIMIT", 0, BITS)?,
            b"COUNT" => count = Some(args.bounded("COUNT", 1, ITEMS as u64)? as u32),
            _ => return Err(SYNTAX),
        }
    }
    let request = cx.on(key, Op::Claim(Claim { count: count.unwrap_or(1), capacity }));
    if count.is_some() {
        return Plan::ask(request);
    }
    Plan::shaped(request, |reply| match reply {
        Reply::Integers(offsets) if let [Some(offset)] = offsets[..] => Value::Integer(offset),
        other => other.into(),
    })
}
