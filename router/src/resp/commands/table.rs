//! Every command that the door knows. Adding one is a line here, and the function that translates it.
//!
//! A line gives the name (`family|member` for a subcommand), the arity as Redis counts it (the name included, and
//! negative for "at least"), the weakest role that may call it, the translation, and the syntax that COMMAND shows.
//! Lookup goes through the table in order, so the busiest commands come first.

use super::{
    Action, Control, Refusal, Spec, Translate, bits, connection, dictionary, expiry, fields, info, introspect, keys,
    queries, reports, server, strings,
};
use crate::auth::Role;

const ANYONE: Option<Role> = None;
const READ: Option<Role> = Some(Role::Read);
const WRITE: Option<Role> = Some(Role::Write);
const ADMIN: Option<Role> = Some(Role::Admin);

#[rustfmt::skip]
pub static TABLE: &[Spec] = &[
    // What is counted when no other line matches. It has no name that a client could call.
    command("unknown", 0, ANYONE, |_, _| Err(Refusal::new("ERR unknown command")), ""),

    command("getbit", 3, READ, bits::get_bit, "key offset"),
    command("setbit", 4, WRITE, bits::set_bit, "key offset 0|1"),
    command("bitfield", -2, WRITE, fields::read_write, "key [GET type offset|SET type offset value|INCRBY type offset increment|OVERFLOW WRAP|SAT|FAIL ...]"),
    command("bitfield_ro", -2, READ, fields::read_only, "key [GET type offset ...]"),
    command("bitcount", -2, READ, bits::count, "key [start end [BYTE|BIT]]"),
    command("bitpos", -3, READ, bits::position, "key 0|1 [start [end [BYTE|BIT]]]"),
    command("bitop", -4, WRITE, bits::combine, "AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE destination key [key ...]"),
    command("getbits", -3, READ, bits::get_bits, "key offset [offset ...]"),
    command("setbits", -4, WRITE, bits::set_bits, "key 0|1 offset [offset ...]"),
    command("setbitrange", 5, WRITE, bits::set_range, "key 0|1 first last"),
    command("bitrangeintarray", -4, READ, bits::list, "key start end [BYTE|BIT] [LIMIT count] [ZEROS]"),
    command("bitclaim", -2, WRITE, bits::claim, "key [LIMIT capacity] [COUNT count]"),

    command("get", 2, READ, strings::get, "key"),
    command("set", -3, WRITE, strings::set, "key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] [EX seconds|PX milliseconds|EXAT time|PXAT time|KEEPTTL]"),
    command("setex", 4, WRITE, |cx, args| strings::set_expiring(cx, args, expiry::SECONDS), "key seconds value"),
    command("psetex", 4, WRITE, |cx, args| strings::set_expiring(cx, args, expiry::MILLISECONDS), "key milliseconds value"),
    command("setnx", 3, WRITE, strings::set_if_missing, "key value"),
    command("getset", 3, WRITE, strings::get_and_set, "key value"),
    command("getrange", 4, READ, strings::get_range, "key start end"),
    command("setrange", 4, WRITE, strings::set_range, "key offset value"),
    command("append", 3, WRITE, strings::append, "key value"),
    command("strlen", 2, READ, strings::length, "key"),

    control("multi", 1, READ, Control::Multi),
    control("exec", 1, READ, Control::Exec),
    control("discard", 1, READ, Control::Discard),

    command("del", -2, WRITE, keys::delete, "key [key ...]"),
    command("unlink", -2, WRITE, keys::delete, "key [key ...]"),
    command("exists", -2, READ, keys::exists, "key [key ...]"),
    command("rename", 3, WRITE, keys::rename, "key destination"),
    command("renamenx", 3, WRITE, keys::rename_if_missing, "key destination"),
    command("copy", -3, WRITE, keys::copy, "key destination [DB index] [REPLACE]"),
    command("type", 2, READ, keys::kind, "key"),
    command("scan", -2, READ, keys::scan, "cursor [MATCH pattern] [COUNT count] [TYPE type]"),
    command("keys", 2, READ, keys::matching, "pattern"),
    command("dbsize", 1, READ, keys::count, ""),
    command("flushdb", -1, ADMIN, |cx, args| keys::flush(Some(cx.client.db), args), "[ASYNC|SYNC]"),
    command("flushall", -1, ADMIN, |_, args| keys::flush(None, args), "[ASYNC|SYNC]"),
    command("memory|usage", -3, READ, keys::memory, "key [SAMPLES count]"),

    command("expire", -3, WRITE, |cx, args| expiry::set(cx, args, expiry::SECONDS), "key seconds [NX|XX|GT|LT]"),
    command("pexpire", -3, WRITE, |cx, args| expiry::set(cx, args, expiry::MILLISECONDS), "key milliseconds [NX|XX|GT|LT]"),
    command("expireat", -3, WRITE, |cx, args| expiry::set(cx, args, expiry::UNIX_SECONDS), "key time [NX|XX|GT|LT]"),
    command("pexpireat", -3, WRITE, |cx, args| expiry::set(cx, args, expiry::UNIX_MILLISECONDS), "key time [NX|XX|GT|LT]"),
    command("ttl", 2, READ, |cx, args| expiry::get(cx, args, expiry::SECONDS), "key"),
    command("pttl", 2, READ, |cx, args| expiry::get(cx, args, expiry::MILLISECONDS), "key"),
    command("expiretime", 2, READ, |cx, args| expiry::get(cx, args, expiry::UNIX_SECONDS), "key"),
    command("pexpiretime", 2, READ, |cx, args| expiry::get(cx, args, expiry::UNIX_MILLISECONDS), "key"),
    command("persist", 2, WRITE, expiry::persist, "key"),

    command("bitquery|count", 3, READ, queries::count, "expression"),
    command("bitquery|list", -3, READ, queries::list, "expression [START offset] [LIMIT count] [DICT dictionary]"),
    command("bitquery|store", -4, WRITE, queries::store, "destination expression [EX seconds|PX milliseconds|EXAT time|PXAT time]"),
    command("bitquery|explain", 3, READ, queries::explain, "expression"),
    command("bitreport|actives", -5, READ, reports::actives, "pattern from to [FILTER expression]"),
    command("bitreport|retention", -5, READ, reports::retention, "pattern from to [PERIOD DAY|WEEK|MONTH] [COHORT pattern] [FIRSTSEEN] [SINCE date] [MAXCOHORTS count] [MAXPERIODS count] [FILTER expression]"),
    command("bitreport|funnel", -6, READ, reports::funnel, "count pattern [pattern ...] from to [WINDOW days] [DISTINCTDAYS] [FILTER expression]"),
    command("bitreport|overlap", -4, READ, reports::overlap, "count expression [expression ...] [FILTER expression]"),
    command("bitdict|assign", -4, WRITE, dictionary::assign, "dictionary name [name ...]"),
    command("bitdict|lookup", -4, READ, dictionary::look_up, "dictionary name [name ...]"),
    command("bitdict|resolve", -4, READ, dictionary::resolve, "dictionary offset [offset ...]"),
    command("bitdict|size", 3, READ, dictionary::size, "dictionary"),
    command("bitdict|mark", -6, WRITE, dictionary::mark, "dictionary key 0|1 name [name ...]"),
    command("bitdict|forget", -4, WRITE, dictionary::forget, "dictionary [CLEAR pattern] NAMES name [name ...]"),

    command("ping", -1, READ, connection::ping, "[message]"),
    command("echo", 2, READ, connection::echo, "message"),
    command("select", 2, READ, connection::select, "index"),
    command("auth", -2, ANYONE, connection::auth, "[username] token"),
    command("hello", -1, ANYONE, connection::hello, "[2|3 [AUTH username token] [SETNAME name]]"),
    control("reset", 1, ANYONE, Control::Reset),
    control("quit", -1, ANYONE, Control::Quit),
    command("client|id", 2, READ, connection::id, ""),
    command("client|info", 2, READ, connection::describe, ""),
    command("client|getname", 2, READ, connection::get_name, ""),
    command("client|setname", 3, READ, connection::set_name, "name"),
    command("client|setinfo", 4, READ, connection::set_info, "LIB-NAME|LIB-VER value"),

    command("info", -1, READ, info::info, "[section ...]"),
    command("config|get", -3, READ, server::config_get, "pattern [pattern ...]"),
    command("config|resetstat", 2, ADMIN, server::reset_stats, ""),
    command("script|flush", -2, ADMIN, server::flush_scripts, "[ASYNC|SYNC]"),
    command("function|flush", -2, ADMIN, server::flush_functions, "[ASYNC|SYNC]"),
    command("command", -1, READ, introspect::info, ""),
    command("command|count", 2, READ, introspect::count, ""),
    command("command|info", -2, READ, introspect::info, "[name ...]"),
    command("command|docs", -2, READ, introspect::docs, "[name ...]"),
    command("command|list", -2, READ, introspect::list, "[FILTERBY MODULE name|ACLCAT category|PATTERN pattern]"),

    // A family's own line answers `FAMILY HELP`.
    command("memory", -2, READ, introspect::help, ""),
    command("bitquery", -2, READ, introspect::help, ""),
    command("bitreport", -2, READ, introspect::help, ""),
    command("bitdict", -2, READ, introspect::help, ""),
    command("client", -2, READ, introspect::help, ""),
    command("config", -2, READ, introspect::help, ""),
    command("script", -2, READ, introspect::help, ""),
    command("function", -2, READ, introspect::help, ""),
    command("command|help", 2, READ, introspect::help, ""),
];

const fn command(name: &'static str, arity: i32, role: Option<Role>, run: Translate, syntax: &'static str) -> Spec {
    Spec { name, arity, role, action: Action::Translate(run), syntax }
}

/// A command that steers the session, and so is not queued by MULTI.
const fn control(name: &'static str, arity: i32, role: Option<Role>, control: Control) -> Spec {
    Spec { name, arity, role, action: Action::Control(control), syntax: "" }
}
