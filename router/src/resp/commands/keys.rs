//! Commands on keys, whatever they hold.

use bitshard_core::{
    Db, Key, Kind,
    command::{CopyFrom, Inspect},
    parse_integer,
    request::{KeyPage, Reply, Request},
    scan::Scan,
};

use super::{Context, Plan, Planned};
use crate::resp::{
    args::{Args, ErrorReply, Keyword, SYNTAX, quotable},
    value::{TYPES, Value},
};

const SCAN_COUNT: u32 = 10;

pub fn delete(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(Request::Delete(args.rest().map(|name| cx.key(name)).collect()))
}

pub fn exists(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(Request::Exists(args.rest().map(|name| cx.key(name)).collect()))
}

pub fn rename(cx: &mut Context, args: &mut Args) -> Planned {
    let (source, destination) = (cx.key(args.bytes()?), cx.key(args.bytes()?));
    Plan::shaped(Request::Rename { source, destination, replace: true }, |_: bool| Value::OK)
}

pub fn rename_if_missing(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(Request::Rename { source: cx.key(args.bytes()?), destination: cx.key(args.bytes()?), replace: false })
}

pub fn copy(cx: &mut Context, args: &mut Args) -> Planned {
    let (source, destination) = (cx.key(args.bytes()?), args.bytes()?);
    let (mut destination_db, mut replace) = (cx.client.db, false);
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"REPLACE" => replace = true,
            b"DB" => destination_db = args.database()?,
            _ => return Err(SYNTAX),
        }
    }
    let destination = Key::new(destination_db, destination);
    if source == destination {
        return Err(ErrorReply::new("ERR source and destination objects are the same"));
    }
    Plan::ask(Request::Copy { source, destination, replace })
}

pub fn move_to(cx: &mut Context, args: &mut Args) -> Planned {
    let command = CopyFrom::moving(cx.key(args.bytes()?), args.database()?)?;
    Plan::shaped(command.into(), |moved: Option<i64>| Value::Integer(moved.unwrap_or(0)))
}

pub fn swap(_: &mut Context, args: &mut Args) -> Planned {
    for (ahead, which) in ["first", "second"].into_iter().enumerate() {
        if args.peek(ahead).and_then(parse_integer).is_none_or(|index| i32::try_from(index).is_err()) {
            return Err(format!("ERR invalid {which} DB index").into());
        }
    }
    Plan::ask(Request::SwapDatabases(args.database()?, args.database()?))
}

pub fn random(cx: &mut Context, _: &mut Args) -> Planned {
    Plan::ask(Request::RandomKey(cx.client.db))
}

pub fn encoding(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(cx.on(args.bytes()?, Inspect::Encoding))
}

/// Gives the same answer for every key that exists.
pub fn if_exists(cx: &mut Context, args: &mut Args, answer: Value) -> Planned {
    Plan::shaped(cx.on(args.bytes()?, Inspect::Exists), |exists| if exists { answer } else { Value::Nil })
}

pub fn idle_time(cx: &mut Context, args: &mut Args) -> Planned {
    if_exists(cx, args, Value::Error(ErrorReply::new("ERR idle time is not tracked: bitshard evicts no key")))
}

pub fn frequency(cx: &mut Context, args: &mut Args) -> Planned {
    let error = ErrorReply::new("ERR An LFU maxmemory policy is not selected, access frequency not tracked.");
    if_exists(cx, args, Value::Error(error))
}

pub fn kind(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::shaped(cx.on(args.bytes()?, Inspect::Kind), |kind: Option<Kind>| {
        kind.map_or(Value::Status("none"), |kind| Reply::Kind(kind).into())
    })
}

pub fn scan(cx: &mut Context, args: &mut Args) -> Planned {
    let cursor = str::from_utf8(quotable(args.slice()?, usize::MAX).trim_ascii_start()).ok();
    let cursor = cursor.and_then(|text| text.parse().ok()).ok_or(ErrorReply::new("ERR invalid cursor"))?;
    let (mut count, mut pattern, mut type_name) = (SCAN_COUNT, None, None);
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"COUNT" => match args.integer()? {
                ..=0 => return Err(SYNTAX),
                asked => count = asked.try_into().unwrap_or(u32::MAX),
            },
            b"MATCH" => pattern = Some(args.bytes()?),
            b"TYPE" => type_name = Some(args.keyword()?),
            b"NOVALUES" => return Err(ErrorReply::new("ERR NOVALUES option can only be used in HSCAN")),
            _ => return Err(SYNTAX),
        }
    }
    let named = |name: Keyword| TYPES.iter().find(|(_, known)| name.get().eq_ignore_ascii_case(known.as_bytes()));
    let kind = match type_name.map(named) {
        Some(None) => return Plan::answer(page(KeyPage { cursor: 0, keys: Vec::new() })),
        found => found.flatten().map(|(kind, _)| *kind),
    };
    Plan::shaped(Request::Scan(cx.client.db, Scan { cursor, count, pattern, kind, ..Scan::default() }), page)
}

fn page(KeyPage { cursor, keys }: KeyPage) -> Value {
    Value::Array(vec![cursor.to_string().into(), Value::array(keys)])
}

pub fn matching(cx: &mut Context, args: &mut Args) -> Planned {
    Plan::ask(Request::Keys { db: cx.client.db, pattern: args.bytes()? })
}

pub fn count(cx: &mut Context, _: &mut Args) -> Planned {
    Plan::ask(Request::DbSize(cx.client.db))
}

pub fn flush(db: Option<Db>, args: &mut Args) -> Planned {
    if is_flush_mode(args) { Plan::ask(Request::Flush(db)) } else { Err(SYNTAX) }
}

/// Returns whether what is left is SYNC, ASYNC or nothing. They all mean the same here.
pub fn is_flush_mode(args: &mut Args) -> bool {
    args.keyword().map_or(true, |mode| matches!(mode.get(), b"SYNC" | b"ASYNC")) && args.is_empty()
}

pub fn memory(cx: &mut Context, args: &mut Args) -> Planned {
    let key = args.bytes()?;
    // The figure is exact, so the number of samples is only checked.
    while !args.is_empty() {
        if args.keyword()?.get() != b"SAMPLES" || args.integer()? < 0 {
            return Err(SYNTAX);
        }
    }
    Plan::ask(cx.on(key, Inspect::Memory))
}
