//! Commands on a value as bytes.

use bitshard_core::{
    Error, Expiry, Key, Kind,
    command::{Condition, DeleteIf, Digest, Get, GetAndExpire, GetRange, Inspect, Put, WriteRange},
    request::{Outcome, Presence, Request},
    source::Source,
};
use bytes::Bytes;

use super::{
    Context, Plan, Planned,
    expiry::{Lifetime, Unit},
    keys,
};
use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    value::Value,
};

pub fn get(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Get))
}

pub fn set(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, value) = (args.bytes()?, args.bytes()?);
    let (mut condition, mut lifetime, mut get) = (None, Lifetime::default(), false);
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
            b"KEEPTTL" => lifetime.choose(Expiry::Keep)?,
            word => lifetime.take(word, args)?,
        }
    }
    let expiry = lifetime.expiry(cx)?.unwrap_or(Expiry::Never);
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
    // The only error is that of a key which is no bitmap.
    let shape = |values: Vec<Outcome>| Value::array(values.into_iter().map(Result::ok));
    Plan::shaped(Request::GetMany(args.rest().map(|name| cx.key(name)).collect()), shape)
}

pub fn set_many(cx: &mut Context, args: &mut Args, only_if: Option<Presence>) -> Planned {
    if !args.len().is_multiple_of(2) {
        return Err(ErrorReply::wrong_arity(cx.definition.name));
    }
    let request = Request::SetMany { pairs: pairs(cx, args.len() / 2, args)?, expiry: Expiry::Never, only_if };
    if only_if.is_some() { Plan::ask(request) } else { Plan::shaped(request, |_: bool| Value::OK) }
}

pub fn set_many_expiring(cx: &mut Context, args: &mut Args) -> Planned {
    let count =
        args.bounded("", 1, i32::MAX as u64).map_err(|_| ErrorReply::new("ERR invalid numkeys value"))? as usize;
    if count > args.len() / 2 {
        return Err(ErrorReply::new("ERR wrong number of key-value pairs"));
    }
    let (pairs, mut only_if, mut lifetime) = (pairs(cx, count, args)?, None, Lifetime::default());
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"NX" if only_if != Some(Presence::Present) => only_if = Some(Presence::Missing),
            b"XX" if only_if != Some(Presence::Missing) => only_if = Some(Presence::Present),
            b"KEEPTTL" => lifetime.choose(Expiry::Keep)?,
            word => lifetime.take(word, args)?,
        }
    }
    Plan::ask(Request::SetMany { pairs, expiry: lifetime.expiry(cx)?.unwrap_or(Expiry::Never), only_if })
}

fn pairs(cx: &Context, count: usize, args: &mut Args) -> Result<Vec<(Key, Bytes)>, ErrorReply> {
    (0..count).map(|_| Ok((cx.key(args.bytes()?), args.bytes()?))).collect()
}

pub fn get_and_delete(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, GetAndExpire::DELETE))
}

pub fn get_and_expire(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, mut lifetime) = (args.bytes()?, Lifetime::default());
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"PERSIST" => lifetime.choose(Expiry::Never)?,
            word => lifetime.take(word, args)?,
        }
    }
    match lifetime.expiry(cx) {
        Ok(Some(expiry)) => Plan::ask(cx.on(key, GetAndExpire { expiry })),
        Ok(None) => Plan::ask(cx.on(key, Get)),
        Err(error) => fail_unless_missing(cx, key, error, Value::Nil),
    }
}

pub fn delete_if(cx: &mut Context, args: &mut Args) -> Planned {
    match args.len() {
        1 => return keys::delete(cx, args),
        3 => {}
        _ => return Err(ErrorReply::wrong_arity(cx.definition.name)),
    }
    let key = args.bytes()?;
    let delete = match args.keyword()?.get() {
        word @ (b"IFEQ" | b"IFNE") => DeleteIf::value(args.bytes()?, word == b"IFNE"),
        word @ (b"IFDEQ" | b"IFDNE") => DeleteIf::digest(digest(args)?, word == b"IFDNE"),
        _ => {
            let error = ErrorReply::new("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
            return fail_unless_missing(cx, key, error, Value::Integer(0));
        }
    };
    Plan::ask(cx.on(key, delete))
}

/// For a bad argument that Redis looks at only once it has found a string.
fn fail_unless_missing(cx: &Context, key: Bytes, error: ErrorReply, if_missing: Value) -> Planned {
    Plan::shaped(cx.on(key, Inspect::Kind), |kind| match kind {
        None => if_missing,
        Some(Kind::Bitmap) => Value::Error(error),
        Some(_) => Value::Error(Error::WrongType.into()),
    })
}

pub fn get_digest(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Digest))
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
