//! CONFIG, and the flushes that test harnesses send.

use bitshard_cluster::socket::KEEPALIVE;
use bitshard_core::limits::{DATABASES, VALUE_BYTES};
use bytes::Bytes;

use super::{Context, Plan, Planned, introspect::matches_name, keys::is_flush_mode};
use crate::resp::{
    args::{Args, ErrorReply},
    limits::COMMAND_BYTES,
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

pub fn flush_scripts(_: &mut Context, args: &mut Args) -> Planned {
    if !is_flush_mode(args) {
        return Err(ErrorReply::new("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    Plan::answer(Value::OK)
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
