//! BITDICT: a key that gives each name a dense, stable offset.

use bitshard_core::{
    command::{AssignNames, FindNames, GetIdSpace, Inspect, ResolveOffsets},
    request::{Clear, Forgotten, Request},
};
use bytes::Bytes;

use super::{Context, Plan, Planned};
use crate::resp::{
    args::{Args, ErrorReply},
    value::Value,
};

pub fn assign(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, AssignNames { names: args.rest().collect() }))
}

pub fn look_up(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, FindNames { names: args.rest().collect() }))
}

pub fn resolve(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, ResolveOffsets { offsets: args.offsets()? }))
}

pub fn size(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Inspect::Names))
}

pub fn mark(cx: &mut Context, args: &mut Args) -> Planned {
    let (dictionary, key, value) = (cx.key(args.bytes()?), cx.key(args.bytes()?), args.bit()?);
    Plan::ask(Request::MarkNames { dictionary, key, names: args.rest().collect(), value })
}

/// The word NAMES is required, so that a user who is called "clear" is never taken for the option.
pub fn forget(cx: &mut Context, args: &mut Args) -> Planned {
    const SYNTAX: &str = "ERR syntax error, expected [CLEAR pattern | EVERYWHERE] [DRYRUN] NAMES name [name ...]";
    let (dictionary, mut clear, mut is_dry_run) = (cx.key(args.bytes()?), Clear::Nowhere, false);
    loop {
        match (args.keyword()?.get(), args.len()) {
            (b"CLEAR", 3..) if clear == Clear::Nowhere => clear = Clear::Matching(args.bytes()?),
            (b"EVERYWHERE", 2..) if clear == Clear::Nowhere => clear = Clear::Everywhere,
            (b"DRYRUN", 2..) if !is_dry_run => is_dry_run = true,
            (b"NAMES", 1..) => break,
            _ => return Err(ErrorReply::new(SYNTAX)),
        }
    }
    let tells_keys = is_dry_run || clear == Clear::Everywhere;
    let request = Request::ForgetNames { dictionary, names: args.rest().collect(), clear, is_dry_run };
    if tells_keys { Plan::ask(request) } else { Plan::shaped(request, |done: Forgotten| done.names.into()) }
}

pub fn attach(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(Request::Attach { dictionary: cx.key(args.bytes()?), pattern: args.bytes()?, detach: false })
}

pub fn detach(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(Request::Attach { dictionary: cx.key(args.bytes()?), pattern: args.bytes()?, detach: true })
}

pub fn of(cx: &mut Context, args: &mut Args) -> Planned {
    let list = |names: Option<Vec<Option<Bytes>>>| Value::array(names.unwrap_or_default());
    Plan::shaped(cx.on(args.bytes()?, GetIdSpace), list)
}
