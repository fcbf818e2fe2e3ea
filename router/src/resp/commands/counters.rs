//! Commands on a value that is a number.

use bitshard_core::{
    Expiry,
    command::{Beyond, IncrBy, Increment},
};
use bytes::Bytes;

use super::{Context, Plan, Planned, expiry::Unit};
use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    value::Value,
};

pub fn add(cx: &Context, key: Bytes, increment: i64) -> Planned {
    Plan::ask(cx.on(key, IncrBy { increment }))
}

pub fn subtract(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, decrement) = (args.bytes()?, args.integer()?);
    add(cx, key, decrement.checked_neg().ok_or(ErrorReply::new("ERR decrement would overflow"))?)
}

pub fn add_float(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::shaped(cx.on(args.bytes()?, Increment::float(number(args)?)), |[value, _]: [String; 2]| value.into())
}

/// INCREX. No option may be repeated.
pub fn add_within_bounds(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let mut op = Increment { is_float: false, beyond: Beyond::Skip, ..Increment::float("1".into()) };
    let (mut has_step, mut lifetime) = (false, None);
    while !args.is_empty() {
        let has_expiry = lifetime.is_some() || op.expiry == Expiry::Never;
        match args.keyword()?.get() {
            word @ (b"BYINT" | b"BYFLOAT") if !has_step => {
                (has_step, op.is_float, op.by) = (true, word == b"BYFLOAT", number(args)?);
                op.check_step()?;
            }
            b"LBOUND" if op.least.is_none() => op.least = Some(number(args)?),
            b"UBOUND" if op.most.is_none() => op.most = Some(number(args)?),
            b"SATURATE" if op.beyond == Beyond::Skip => op.beyond = Beyond::Saturate,
            b"ENX" if !op.keeps_deadline && op.expiry != Expiry::Never => op.keeps_deadline = true,
            b"PERSIST" if !has_expiry && !op.keeps_deadline => op.expiry = Expiry::Never,
            word => lifetime = Some((Unit::named(word).filter(|_| !has_expiry).ok_or(SYNTAX)?, args.bytes()?)),
        }
    }
    op.check_bounds()?;
    match lifetime {
        Some((unit, amount)) => op.expiry = unit.lifetime(cx, &amount)?,
        None if op.keeps_deadline => return Err(ErrorReply::new("ERR ENX flag requires an expiration")),
        None => {}
    }
    if op.is_float {
        return Plan::shaped(cx.on(key, op), |numbers: [String; 2]| Value::array(numbers.map(Value::Decimal)));
    }
    Plan::shaped(cx.on(key, op), |numbers: [i64; 2]| Value::array(numbers.map(Value::Integer)))
}

fn number(args: &mut Args) -> Result<Bytes, ErrorReply> {
    let mut text = args.bytes()?;
    text.truncate(Increment::TOO_LONG_BYTES);
    Ok(text)
}
