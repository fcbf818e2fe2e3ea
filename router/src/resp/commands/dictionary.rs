//! BITDICT: a key that gives each name a dense, stable offset.

use bitshard_proto::internal::{Aspect, GetBits, NameList, command::Op};

use super::{Context, Plan, Planned};
use crate::{
    dispatch::Request,
    resp::args::{Args, Refusal},
};

pub fn assign(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::AssignNames(NameList { names: args.rest().collect() })))
}

pub fn look_up(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::FindNames(NameList { names: args.rest().collect() })))
}

pub fn resolve(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Op::ResolveOffsets(GetBits { offsets: args.offsets()? })))
}

pub fn size(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.inspect(args.bytes()?, Aspect::Names))
}

pub fn mark(cx: &mut Context, args: &mut Args) -> Planned {
    let (dictionary, key, value) = (args.bytes()?, args.bytes()?, args.bit()?);
    Plan::ask(Request::MarkNames { db: cx.client.db, dictionary, key, names: args.rest().collect(), value })
}

/// The word NAMES is required, so that a user who is called "clear" is never taken for the option.
pub fn forget(cx: &mut Context, args: &mut Args) -> Planned {
    let (dictionary, mut clear) = (args.bytes()?, None);
    loop {
        match (args.keyword()?.get(), args.len()) {
            (b"CLEAR", 3..) if clear.is_none() => clear = Some(args.bytes()?),
            (b"NAMES", 1..) => break,
            _ => return Err(Refusal::new("ERR syntax error, expected [CLEAR pattern] NAMES name [name ...]")),
        }
    }
    Plan::ask(Request::ForgetNames { db: cx.client.db, dictionary, names: args.rest().collect(), clear })
}
