//! Commands on a value as bytes.

use bitshard_core::{
    Expiry,
    command::{Condition, Get, GetRange, IncrBy, Inspect, Put, WriteRange},
    request::Request,
    source::Source,
};
use bytes::Bytes;

use super::{Context, Plan, Planned, expiry::Unit};
use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    value::Value,
};

pub fn get(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Get))
}

pub fn set(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, value) = (args.bytes()?, args.bytes()?);
    let (mut condition, mut lifetime, mut keep, mut get) = (None, None, false, false);
    // An option may be repeated, and then the last one counts.
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"NX" => narrow(&mut condition, Condition::IfMissing)?,
            b"XX" => narrow(&mut condition, Condition::IfPresent)?,
            b"IFEQ" => narrow(&mut condition, Condition::IfEqual(Source::Raw(args.bytes()?)))?,
            b"IFNE" => narrow(&mut condition, Condition::IfNotEqual(Source::Raw(args.bytes()?)))?,
            b"IFDEQ" => narrow(&mut condition, Condition::IfDigestEqual(digest(args)?))?,
            b"IFDNE" => narrow(&mut condition, Condition::IfDigestNotEqual(digest(args)?))?,
            b"GET" => get = true,
            b"KEEPTTL" if lifetime.is_none() => keep = true,
            word => match Unit::named(word) {
                Some(unit) if !keep && lifetime.as_ref().is_none_or(|(earlier, _)| *earlier == unit) => {
                    lifetime = Some((unit, args.bytes()?));
                }
                _ => return Err(SYNTAX),
            },
        }
    }
    let expiry = match lifetime {
        Some((unit, amount)) => unit.lifetime(cx, &amount)?,
        None if keep => Expiry::Keep,
        None => Expiry::Never,
    };
    let condition = condition.map_or(Condition::Always, |conditions: Conditions| conditions.in_force);
    Plan::ask(cx.on(key, Put { source: Source::Raw(value), expiry, get, condition }))
}

struct Conditions {
    in_force: Condition,
    last_given: std::mem::Discriminant<Condition>,
}

/// Adds a condition to SET's. Two different ones conflict, unless the second is an NX or XX and one implies the other.
fn narrow(conditions: &mut Option<Conditions>, given: Condition) -> Result<(), ErrorReply> {
    use Condition::*;
    let last_given = std::mem::discriminant(&given);
    let in_force = match (conditions.take(), given) {
        (Some(Conditions { in_force: equal @ (IfEqual(_) | IfDigestEqual(_)), .. }), IfPresent) => equal,
        (Some(Conditions { in_force: IfNotEqual(_) | IfDigestNotEqual(_), .. }), IfMissing) => IfMissing,
        (Some(earlier), _) if earlier.last_given != last_given => return Err(SYNTAX),
        (_, given) => given,
    };
    *conditions = Some(Conditions { in_force, last_given });
    Ok(())
}

/// Takes a digest, cut to one byte more than a valid one has. The shard checks it, since it matters only if the key
/// exists.
fn digest(args: &mut Args) -> Result<Bytes, ErrorReply> {
    let mut digest = args.bytes()?;
    digest.truncate(17);
    Ok(digest)
}

pub fn set_expiring(cx: &mut Context, args: &mut Args, unit: Unit) -> Planned {
    let (key, expiry) = (args.bytes()?, unit.lifetime(cx, args.slice()?)?);
    Plan::ask(cx.on(key, Put { expiry, ..plain_put(args)? }))
}

pub fn set_if_missing(cx: &mut Context, args: &mut Args) -> Planned {
    let request = cx.on(args.bytes()?, Put { condition: Condition::IfMissing, ..plain_put(args)? });
    Plan::shaped(request, |written: Option<()>| Value::Integer(written.is_some().into()))
}

pub fn get_and_set(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Put { get: true, ..plain_put(args)? }))
}

/// Takes the value of a SET that has no options.
fn plain_put(args: &mut Args) -> Result<Put, ErrorReply> {
    Ok(Put::new(Source::Raw(args.bytes()?)))
}

pub fn get_many(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(Request::GetMany(args.rest().map(|name| cx.key(name)).collect()))
}

pub fn set_many(cx: &mut Context, args: &mut Args, if_all_missing: bool) -> Planned {
    if !args.len().is_multiple_of(2) {
        return Err(ErrorReply::wrong_arity(cx.definition.name));
    }
    let mut pairs = Vec::with_capacity(args.len() / 2);
    while !args.is_empty() {
        pairs.push((cx.key(args.bytes()?), args.bytes()?));
    }
    let request = Request::SetMany { pairs, if_all_missing };
    if if_all_missing { Plan::ask(request) } else { Plan::shaped(request, |_: bool| Value::OK) }
}

pub fn get_range(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, GetRange { start: args.integer()?, end: args.integer()? }))
}

pub fn set_range(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let at_byte = args.integer()?.try_into().map_err(|_| ErrorReply::new("ERR offset is out of range"))?;
    write(cx, key, Some(at_byte), args.bytes()?)
}

pub fn append(cx: &mut Context, args: &mut Args) -> Planned {
    write(cx, args.bytes()?, None, args.bytes()?)
}

fn write(cx: &Context, key: Bytes, at_byte: Option<u64>, value: Bytes) -> Planned {
    Plan::ask(cx.on(key, WriteRange { at_byte, source: Source::Raw(value) }))
}

pub fn length(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Inspect::Length))
}

pub fn add(cx: &Context, key: Bytes, increment: i64) -> Planned {
    Plan::ask(cx.on(key, IncrBy { increment }))
}

pub fn subtract(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, decrement) = (args.bytes()?, args.integer()?);
    add(cx, key, decrement.checked_neg().ok_or(ErrorReply::new("ERR decrement would overflow"))?)
}
