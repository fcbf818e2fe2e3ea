//! BITDICT: a key that gives each name a dense, stable offset.

use bitshard_core::{
    command::{AssignNames, FindNames, Inspect, ResolveOffsets},
    request::Request,
};

use super::{Context, Plan, Planned};
use crate::resp::args::{Args, ErrorReply};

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
    let (dictionary, mut clear) = (cx.key(args.bytes()?), None);
    loop {
        match (args.keyword()?.get(), args.len()) {
            (b"CLEAR", 3..) if clear.is_none() => clear = Some(args.bytes()?),
            (b"NAMES", 1..) => break,
            _ => return Err(ErrorReply::new("ERR syntax error, expected [CLEAR pattern] NAMES name [name ...]")),
        }
    }
    Plan::ask(Request::ForgetNames { dictionary, names: args.rest().collect(), clear })
}
