//! Commands on a value as bytes.

use bitshard_proto::internal::{Aspect, Empty, Expiry, GetRange, Put, Source, WriteRange, command::Op, put::Condition};
use bytes::Bytes;

use super::{Context, Plan, Planned, expiry::Unit};
use crate::{
    dispatch::{Reply, Request},
    resp::{
        args::{Args, Refusal, SYNTAX},
        value::Value,
    },
};

pub fn get(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::Get(Empty {})))
}

pub fn set(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, value) = (args.bytes()?, args.bytes()?);
    let (mut condition, mut lifetime, mut keep, mut get) = (None, None, false, false);
    // An option may be repeated, and then the last one counts.
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"NX" => narrow(&mut condition, Condition::IfMissing(Empty {}))?,
            b"XX" => narrow(&mut condition, Condition::IfPresent(Empty {}))?,
            b"IFEQ" => narrow(&mut condition, Condition::IfEqual(Source::raw(args.bytes()?)))?,
            b"IFNE" => narrow(&mut condition, Condition::IfNotEqual(Source::raw(args.bytes()?)))?,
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
        Some((unit, amount)) => Some(unit.lifetime(cx, &amount)?),
        None => keep.then_some(Expiry::KEEP),
    };
    let condition = condition.map(|conditions: Conditions| conditions.in_force);
    Plan::ask(put(cx, key, value, Put { expiry, get, condition, source: None }))
}

struct Conditions {
    in_force: Condition,
    last_given: std::mem::Discriminant<Condition>,
}

/// Adds a condition to SET's. Two different ones conflict, unless the second is an NX or XX and one implies the other.
fn narrow(conditions: &mut Option<Conditions>, given: Condition) -> Result<(), Refusal> {
    use Condition::*;
    let last_given = std::mem::discriminant(&given);
    let in_force = match (conditions.take(), given) {
        (Some(Conditions { in_force: equal @ (IfEqual(_) | IfDigestEqual(_)), .. }), IfPresent(_)) => equal,
        (Some(Conditions { in_force: IfNotEqual(_) | IfDigestNotEqual(_), .. }), missing @ IfMissing(_)) => missing,
        (Some(earlier), _) if earlier.last_given != last_given => return Err(SYNTAX),
        (_, given) => given,
    };
    *conditions = Some(Conditions { in_force, last_given });
    Ok(())
}

/// The shard judges a digest, since a wrong one is an error only if the key exists. A byte too many is enough for that.
fn digest(args: &mut Args) -> Result<Bytes, Refusal> {
    let mut digest = args.bytes()?;
    digest.truncate(17);
    Ok(digest)
}

pub fn set_expiring(cx: &mut Context, args: &mut Args, unit: Unit) -> Planned {
    let (key, expiry) = (args.bytes()?, unit.lifetime(cx, args.slice()?)?);
    Plan::ask(put(cx, key, args.bytes()?, Put { expiry: Some(expiry), ..Put::default() }))
}

pub fn set_if_missing(cx: &mut Context, args: &mut Args) -> Planned {
    let options = Put { condition: Some(Condition::IfMissing(Empty {})), ..Put::default() };
    Plan::shaped(put(cx, args.bytes()?, args.bytes()?, options), |reply| Value::Integer((reply == Reply::Ok).into()))
}

pub fn get_and_set(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(put(cx, args.bytes()?, args.bytes()?, Put { get: true, ..Put::default() }))
}

fn put(cx: &Context, key: Bytes, value: Bytes, options: Put) -> Request {
    cx.on(key, Op::Put(Box::new(Put { source: Some(Source::raw(value)), ..options })))
}

pub fn get_range(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::GetRange(GetRange { start: args.integer()?, end: args.integer()? })))
}

pub fn set_range(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    let at_byte = args.integer()?.try_into().map_err(|_| Refusal::new("ERR offset is out of range"))?;
    write(cx, key, Some(at_byte), args.bytes()?)
}

pub fn append(cx: &mut Context, args: &mut Args) -> Planned {
    write(cx, args.bytes()?, None, args.bytes()?)
}

fn write(cx: &Context, key: Bytes, at_byte: Option<u64>, value: Bytes) -> Planned {
    Plan::ask(cx.on(key, Op::WriteRange(Box::new(WriteRange { at_byte, source: Some(Source::raw(value)) }))))
}

pub fn length(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.inspect(args.bytes()?, Aspect::Length))
}
