//! DUMP and RESTORE. `dump_format` has their payload.

use bitshard_bitmap::Bitmap;
use bitshard_cluster::environment::Threads;
use bitshard_core::{
    Expiry, IdSpace,
    command::{Condition, Get, Inspect, Put},
    request::Blocks,
    source::{Encoded, Source},
};
use bytes::Bytes;

use super::{Context, Plan, Planned};
use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    dump_format,
    value::Value,
};

const BUSY_KEY: ErrorReply = ErrorReply::new("BUSYKEY Target key name already exists.");

pub fn dump(cx: &mut Context, args: &mut Args) -> Planned {
    let threads = cx.threads().clone();
    Plan::shaped(cx.on(args.bytes()?, Get), move |value: Option<Blocks>| {
        let Some(value) = value else { return Value::Nil };
        Value::Blocks(threads.in_place(value.expanded_len() > Threads::LIGHT_BYTES, || dump_format::encode(value.0)))
    })
}

pub fn restore(cx: &mut Context, args: &mut Args) -> Planned {
    let (key, ttl, payload) = (args.bytes()?, args.integer(), args.bytes()?);
    let Options { replace, is_absolute } = options(args)?;
    let put = ttl.and_then(|ttl| {
        let expiry = match ttl {
            ..0 => return Err(ErrorReply::new("ERR Invalid TTL value, must be >= 0")),
            0 => Expiry::Never,
            _ if is_absolute => Expiry::AtUnixMs(ttl),
            _ => Expiry::AfterMs(ttl),
        };
        let is_heavy = dump_format::most_expanded(payload.len()) > Threads::LIGHT_BYTES;
        let condition = if replace { Condition::Always } else { Condition::IfMissing };
        Ok(Put { expiry, condition, ..Put::new(cx.threads().in_place(is_heavy, || source_of(payload))?) })
    });
    match put {
        Ok(put) => {
            Plan::shaped(cx.on(key, put), |done: Option<()>| done.map_or(Value::Error(BUSY_KEY), |()| Value::OK))
        }
        Err(error) if replace => Err(error),
        // Redis looks at the key before it looks at these arguments.
        Err(error) => {
            Plan::shaped(cx.on(key, Inspect::Exists), |exists| Value::Error(if exists { BUSY_KEY } else { error }))
        }
    }
}

/// A value that has grown is compressed again at once, so that a pipeline of sparse bitmaps stays small.
fn source_of(payload: Bytes) -> Result<Source, ErrorReply> {
    let (payload_len, value) = (payload.len(), dump_format::decode(payload)?);
    if value.len() <= payload_len {
        return Ok(Source::Raw(value));
    }
    let bits = Bitmap::from_bytes(&value).expect("no payload makes too long a value");
    Ok(Source::Encoded(Encoded::of_bitmap(&bits, IdSpace::RAW)))
}

#[derive(Default)]
struct Options {
    replace: bool,
    is_absolute: bool,
}

/// IDLETIME and FREQ steer Redis's eviction. No key is evicted here, so they are only checked.
fn options(args: &mut Args) -> Result<Options, ErrorReply> {
    let (mut options, mut has_idle_time, mut has_frequency) = (Options::default(), false, false);
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"REPLACE" => options.replace = true,
            b"ABSTTL" => options.is_absolute = true,
            b"IDLETIME" if !has_frequency => match args.integer()? {
                0.. => has_idle_time = true,
                _ => return Err(ErrorReply::new("ERR Invalid IDLETIME value, must be >= 0")),
            },
            b"FREQ" if !has_idle_time => match args.integer()? {
                0..=255 => has_frequency = true,
                _ => return Err(ErrorReply::new("ERR Invalid FREQ value, must be >= 0 and <= 255")),
            },
            _ => return Err(SYNTAX),
        }
    }
    Ok(options)
}
