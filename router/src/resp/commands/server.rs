//! Commands about the server: its settings, its time, its replicas and its slow log.

use bitshard_cluster::socket::KEEPALIVE;
use bitshard_core::limits::{DATABASES, VALUE_BYTES};
use bytes::Bytes;

use super::{Context, Plan, Planned, introspect::matches_name, keys::is_flush_mode};
use crate::resp::{
    args::{Args, ErrorReply},
    limits::{COMMAND_BYTES, SLOW_LOG_ENTRIES},
    value::Value,
};

/// Gives those of Redis's settings that have a true answer here.
pub fn config_get(cx: &mut Context, args: &mut Args) -> Planned {
    let mut settings = vec![
        ("appendonly", "yes".to_owned()),
        ("client-query-buffer-limit", COMMAND_BYTES.to_string()),
        ("cluster-enabled", "no".to_owned()),
        ("databases", DATABASES.to_string()),
        ("maxclients", cx.server.frontend.max_connections.to_string()),
        ("maxmemory-policy", "noeviction".to_owned()),
        ("notify-keyspace-events", String::new()),
        ("port", cx.server.port.to_string()),
        ("proto-max-bulk-len", VALUE_BYTES.to_string()),
        ("save", String::new()),
        ("slowlog-log-slower-than", cx.server.frontend.telemetry.slow_threshold().as_micros().to_string()),
        ("slowlog-max-len", SLOW_LOG_ENTRIES.to_string()),
        ("tcp-keepalive", KEEPALIVE.as_secs().to_string()),
        ("timeout", "0".to_owned()),
    ];
    let mut found = Vec::new();
    while let Ok(pattern) = args.slice() {
        for (name, value) in settings.extract_if(.., |(name, _)| matches_name(pattern, name)) {
            // A setting that was asked for by name comes back in the client's spelling.
            let spelling = if pattern.eq_ignore_ascii_case(name.as_bytes()) { pattern } else { name.as_bytes() };
            found.push((Bytes::copy_from_slice(spelling).into(), value.into()));
        }
    }
    Plan::answer(Value::Map(found))
}

pub fn reset_stats(_: &mut Context, _: &mut Args) -> Planned {
    Ok(Plan::InTurn(|server| {
        server.stats.reset();
        Value::OK
    }))
}

pub fn time(cx: &mut Context, _: &mut Args) -> Planned {
    let now = cx.server.frontend.dispatcher.environment().clock.now().0;
    Plan::answer(Value::array([now / 1000, now % 1000 * 1000].map(|part| part.to_string())))
}

/// No client can replicate from a router, so it has no offset and no replicas.
pub fn role(_: &mut Context, _: &mut Args) -> Planned {
    Plan::answer(Value::Array(vec!["master".into(), Value::Integer(0), Value::Array(Vec::new())]))
}

/// A write is acknowledged only once a majority has it, so there is nothing to wait for.
pub fn wait(_: &mut Context, args: &mut Args) -> Planned {
    args.integer()?;
    match args.integer().map_err(|_| ErrorReply::new("ERR timeout is not an integer or out of range"))? {
        ..0 => Err(ErrorReply::new("ERR timeout is negative")),
        _ => Ok(Plan::InTurn(|server| (server.frontend.dispatcher.confirming_replicas() as u64).into())),
    }
}

pub fn slow_log(cx: &mut Context, args: &mut Args) -> Planned {
    const USUAL_COUNT: usize = 10;
    let count = match args.len() {
        0 => USUAL_COUNT,
        1 => match args.integer() {
            Ok(count @ -1..) => count.try_into().unwrap_or(usize::MAX),
            _ => return Err(ErrorReply::new("ERR count should be greater than or equal to -1")),
        },
        _ => {
            return Err(ErrorReply::new(
                "ERR unknown subcommand or wrong number of arguments for 'get'. Try SLOWLOG HELP.",
            ));
        }
    };
    let server = cx.server.clone();
    Ok(Plan::Later(Box::pin(async move { server.slow_log.latest(count) })))
}

pub fn slow_log_len(_: &mut Context, _: &mut Args) -> Planned {
    Ok(Plan::InTurn(|server| (server.slow_log.len() as u64).into()))
}

pub fn reset_slow_log(cx: &mut Context, _: &mut Args) -> Planned {
    let server = cx.server.clone();
    Ok(Plan::Later(Box::pin(async move {
        server.slow_log.clear();
        Value::OK
    })))
}

pub fn flush_functions(_: &mut Context, args: &mut Args) -> Planned {
    if args.len() > 1 {
        return Err(ErrorReply::new(
            "ERR unknown subcommand or wrong number of arguments for 'FLUSH'. Try FUNCTION HELP.",
        ));
    }
    if !is_flush_mode(args) {
        return Err(ErrorReply::new("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    Plan::answer(Value::OK)
}
