//! Every command that the frontend knows. Adding one is a line here, and the function that translates it.
//!
//! A line gives the name (`family|member` for a subcommand), the arity as Redis counts it (the name included, and
//! negative for "at least"), the translation, and the syntax that COMMAND shows. A command that goes to the shards
//! names its main operation, whose statement gives the role that it needs. Any other command names that role itself.
//! A script may call those that go to the shards, and those that are marked `for_scripts`.
//! Lookup goes through the table in order, so the busiest commands come first.

use bitshard_core::{
    command::{self as op, Operation},
    request::Presence,
};

use super::{
    Action, Control, Definition, ErrorReply, Plan, Translate, Value, bits, cluster, connection, counters, dictionary,
    dump, expiry, fields, info, introspect, keys, lcs, numbers, queries, reports,
    scripts::{self, By},
    server, spread, strings,
};
use crate::auth::Role;

const ANYONE: Option<Role> = None;
const READ: Option<Role> = Some(Role::Read);
const ADMIN: Option<Role> = Some(Role::Admin);

#[rustfmt::skip]
pub static TABLE: &[Definition] = &[
    // What is counted when no other line matches. It has no name that a client could call.
    command("unknown", 0, ANYONE, |_, _| Err(ErrorReply::new("ERR unknown command")), ""),

    runs::<op::GetBit>("getbit", 3, bits::get_bit, "key offset"),
    runs::<op::SetBit>("setbit", 4, bits::set_bit, "key offset 0|1"),
    runs::<op::BitField>("bitfield", -2, fields::read_write, "key [GET type offset|SET type offset value|INCRBY type offset increment|OVERFLOW WRAP|SAT|FAIL ...]"),
    runs::<op::GetFields>("bitfield_ro", -2, fields::read_only, "key [GET type offset ...]"),
    runs::<op::BitCount>("bitcount", -2, bits::count, "key [start end [BYTE|BIT]]"),
    runs::<op::BitPos>("bitpos", -3, bits::position, "key 0|1 [start [end [BYTE|BIT]]]"),
    runs::<op::Store>("bitop", -4, bits::combine, "AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE destination key [key ...]"),
    runs::<op::GetBits>("getbits", -3, bits::get_bits, "key offset [offset ...]"),
    runs::<op::SetBits>("setbits", -4, bits::set_bits, "key 0|1 offset [offset ...]"),
    runs::<op::FillBits>("setbitrange", 5, bits::set_range, "key 0|1 first last"),
    runs::<op::ListBits>("bitrangeintarray", -4, bits::list, "key start end [BYTE|BIT] [LIMIT count] [ZEROS]"),
    runs::<op::Claim>("bitclaim", -2, bits::claim, "key [LIMIT capacity] [COUNT count]"),

    runs::<op::Get>("get", 2, strings::get, "key"),
    runs::<op::Put>("set", -3, strings::set, "key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] [EX seconds|PX milliseconds|EXAT time|PXAT time|KEEPTTL]"),
    runs::<op::Put>("setex", 4, |cx, args| strings::set_expiring(cx, args, expiry::SECONDS), "key seconds value"),
    runs::<op::Put>("psetex", 4, |cx, args| strings::set_expiring(cx, args, expiry::MILLISECONDS), "key milliseconds value"),
    runs::<op::Put>("setnx", 3, strings::set_if_missing, "key value"),
    runs::<op::Put>("getset", 3, strings::get_and_set, "key value"),
    runs::<op::Get>("mget", -2, strings::get_many, "key [key ...]"),
    runs::<op::Put>("mset", -3, |cx, args| strings::set_many(cx, args, None), "key value [key value ...]"),
    runs::<op::Put>("msetnx", -3, |cx, args| strings::set_many(cx, args, Some(Presence::Missing)), "key value [key value ...]"),
    runs::<op::GetRange>("getrange", 4, strings::get_range, "key start end"),
    runs::<op::WriteRange>("setrange", 4, strings::set_range, "key offset value"),
    runs::<op::WriteRange>("append", 3, strings::append, "key value"),
    runs::<op::Inspect>("strlen", 2, strings::length, "key"),
    runs::<op::IncrBy>("incr", 2, |cx, args| counters::add(cx, args.bytes()?, 1), "key"),
    runs::<op::IncrBy>("decr", 2, |cx, args| counters::add(cx, args.bytes()?, -1), "key"),
    runs::<op::IncrBy>("incrby", 3, |cx, args| counters::add(cx, args.bytes()?, args.integer()?), "key increment"),
    runs::<op::IncrBy>("decrby", 3, counters::subtract, "key decrement"),
    runs::<op::Increment>("incrbyfloat", 3, counters::add_float, "key increment"),
    runs::<op::Increment>("increx", -2, counters::add_within_bounds, "key [BYINT increment|BYFLOAT increment] [LBOUND least] [UBOUND most] [SATURATE] [EX seconds|PX milliseconds|EXAT time|PXAT time|PERSIST] [ENX]"),
    runs::<op::Put>("msetex", -4, strings::set_many_expiring, "numkeys key value [key value ...] [NX|XX] [EX seconds|PX milliseconds|EXAT time|PXAT time|KEEPTTL]"),
    runs::<op::GetAndExpire>("getdel", 2, strings::get_and_delete, "key"),
    runs::<op::GetAndExpire>("getex", -2, strings::get_and_expire, "key [EX seconds|PX milliseconds|EXAT time|PXAT time|PERSIST]"),
    runs::<op::DeleteIf>("delex", -2, strings::delete_if, "key [IFEQ value|IFNE value|IFDEQ digest|IFDNE digest]"),
    runs::<op::Digest>("digest", 2, strings::get_digest, "key"),
    runs::<op::GetRange>("substr", 4, strings::get_range, "key start end"),
    runs::<op::Get>("lcs", -3, lcs::lcs, "key key [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]"),

    command("evalsha", -3, READ, |cx, args| scripts::eval(cx, args, By::Digest, false), "sha1 numkeys [key ...] [argument ...]"),
    command("eval", -3, READ, |cx, args| scripts::eval(cx, args, By::Source, false), "script numkeys [key ...] [argument ...]"),
    command("evalsha_ro", -3, READ, |cx, args| scripts::eval(cx, args, By::Digest, true), "sha1 numkeys [key ...] [argument ...]"),
    command("eval_ro", -3, READ, |cx, args| scripts::eval(cx, args, By::Source, true), "script numkeys [key ...] [argument ...]"),
    command("script|load", 3, READ, scripts::load, "script"),
    command("script|exists", -3, READ, scripts::exists, "sha1 [sha1 ...]"),
    command("script|flush", -2, ADMIN, scripts::flush, "[ASYNC|SYNC]"),
    command("script|kill", 2, ADMIN, scripts::kill, ""),

    control("multi", 1, READ, Control::Multi),
    control("exec", 1, READ, Control::Exec),
    control("discard", 1, READ, Control::Discard),
    Definition { syntax: "key [key ...]", ..control("watch", -2, READ, Control::Watch) },
    control("unwatch", 1, READ, Control::Unwatch),

    runs::<op::Delete>("del", -2, keys::delete, "key [key ...]"),
    runs::<op::Delete>("unlink", -2, keys::delete, "key [key ...]"),
    runs::<op::Inspect>("exists", -2, keys::exists, "key [key ...]"),
    runs::<op::CopyFrom>("rename", 3, keys::rename, "key destination"),
    runs::<op::CopyFrom>("renamenx", 3, keys::rename_if_missing, "key destination"),
    runs::<op::CopyFrom>("copy", -3, keys::copy, "key destination [DB index] [REPLACE]"),
    runs::<op::Inspect>("type", 2, keys::kind, "key"),
    runs::<op::Inspect>("scan", -2, keys::scan, "cursor [MATCH pattern] [COUNT count] [TYPE type]"),
    runs::<op::Inspect>("keys", 2, keys::matching, "pattern"),
    runs::<op::Inspect>("dbsize", 1, keys::count, ""),
    runs::<op::Flush>("flushdb", -1, |cx, args| keys::flush(Some(cx.client.db), args), "[ASYNC|SYNC]"),
    runs::<op::Flush>("flushall", -1, |_, args| keys::flush(None, args), "[ASYNC|SYNC]"),
    runs::<op::Inspect>("memory|usage", -3, keys::memory, "key [SAMPLES count]"),
    runs::<op::Inspect>("touch", -2, keys::exists, "key [key ...]"),
    runs::<op::Inspect>("randomkey", 1, keys::random, ""),
    runs::<op::CopyFrom>("move", 3, keys::move_to, "key index"),
    Definition { is_for_scripts: false, ..runs::<op::SwapDatabases>("swapdb", 3, keys::swap, "index index") },
    runs::<op::Get>("dump", 2, dump::dump, "key"),
    runs::<op::Put>("restore", -4, dump::restore, "key milliseconds payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]"),
    runs::<op::Inspect>("object|encoding", 3, keys::encoding, "key"),
    runs::<op::Inspect>("object|refcount", 3, |cx, args| keys::if_exists(cx, args, Value::Integer(1)), "key"),
    runs::<op::Inspect>("object|idletime", 3, keys::idle_time, "key"),
    runs::<op::Inspect>("object|freq", 3, keys::frequency, "key"),

    runs::<op::Expire>("expire", -3, |cx, args| expiry::set(cx, args, expiry::SECONDS), "key seconds [NX|XX|GT|LT]"),
    runs::<op::Expire>("pexpire", -3, |cx, args| expiry::set(cx, args, expiry::MILLISECONDS), "key milliseconds [NX|XX|GT|LT]"),
    runs::<op::Expire>("expireat", -3, |cx, args| expiry::set(cx, args, expiry::UNIX_SECONDS), "key time [NX|XX|GT|LT]"),
    runs::<op::Expire>("pexpireat", -3, |cx, args| expiry::set(cx, args, expiry::UNIX_MILLISECONDS), "key time [NX|XX|GT|LT]"),
    runs::<op::Inspect>("ttl", 2, |cx, args| expiry::get(cx, args, expiry::SECONDS), "key"),
    runs::<op::Inspect>("pttl", 2, |cx, args| expiry::get(cx, args, expiry::MILLISECONDS), "key"),
    runs::<op::Inspect>("expiretime", 2, |cx, args| expiry::get(cx, args, expiry::UNIX_SECONDS), "key"),
    runs::<op::Inspect>("pexpiretime", 2, |cx, args| expiry::get(cx, args, expiry::UNIX_MILLISECONDS), "key"),
    runs::<op::Persist>("persist", 2, expiry::persist, "key"),

    runs::<op::Count>("bitquery|count", -3, queries::count, "expression [BY glob [LIMIT count]]"),
    runs::<op::List>("bitquery|list", -3, queries::list, "expression [START offset] [LIMIT count] [DICT dictionary]"),
    runs::<op::Store>("bitquery|store", -4, queries::store, "destination expression [EX seconds|PX milliseconds|EXAT time|PXAT time]"),
    runs::<op::Count>("bitquery|explain", 3, queries::explain, "expression"),
    runs::<op::Count>("bitreport|actives", -5, reports::actives, "pattern from to [FILTER expression] [BY glob [LIMIT count]]"),
    runs::<op::Count>("bitreport|retention", -5, reports::retention, "pattern from to [PERIOD DAY|WEEK|MONTH] [COHORT pattern] [FIRSTSEEN] [SINCE date] [MAXCOHORTS count] [MAXPERIODS count] [FILTER expression] [BY glob [LIMIT count]]"),
    runs::<op::Count>("bitreport|funnel", -6, reports::funnel, "count pattern [pattern ...] from to [WINDOW days] [DISTINCTDAYS] [FILTER expression] [BY glob [LIMIT count]]"),
    runs::<op::Count>("bitreport|overlap", -4, reports::overlap, "count expression [expression ...] [FILTER expression] [BY glob [LIMIT count]]"),
    runs::<op::Count>("bitreport|lifecycle", -5, reports::lifecycle, "pattern from to [PERIOD DAY|WEEK|MONTH] [SINCE date] [FILTER expression] [BY glob [LIMIT count]]"),
    runs::<op::Count>("bitreport|frequency", -5, reports::frequency, "pattern from to [FILTER expression] [BY glob [LIMIT count]]"),
    runs::<op::Count>("bitreport|experiment", -6, reports::experiment, "count control variant [variant ...] conversion [CONFIDENCE level] [WEIGHTS weight [weight ...]] [FILTER expression] [BY glob [LIMIT count]]"),
    runs::<op::SetNumbers>("bitnum|set", -5, numbers::set, "key offset value [offset value ...]"),
    runs::<op::AddNumbers>("bitnum|incrby", -5, numbers::add, "key offset amount [offset amount ...]"),
    runs::<op::GetNumbers>("bitnum|get", -4, numbers::get, "key offset [offset ...]"),
    runs::<op::DeleteNumbers>("bitnum|del", -4, numbers::delete, "key offset [offset ...]"),
    runs::<op::CreateNumbers>("bitnum|create", 5, numbers::create, "key SCALE digits"),
    runs::<op::Count>("bitnum|stats", -3, numbers::stats, "key [FILTER expression] [PERCENTILES percent [percent ...]] [BY glob [LIMIT count]]"),
    runs::<op::Count>("bitnum|top", -4, numbers::top, "key count [FILTER expression] [ASC] [DICT dictionary]"),
    runs::<op::AssignNames>("bitdict|assign", -4, dictionary::assign, "dictionary name [name ...]"),
    runs::<op::FindNames>("bitdict|lookup", -4, dictionary::look_up, "dictionary name [name ...]"),
    runs::<op::ResolveOffsets>("bitdict|resolve", -4, dictionary::resolve, "dictionary offset [offset ...]"),
    runs::<op::Inspect>("bitdict|size", 3, dictionary::size, "dictionary"),
    runs::<op::SetBits>("bitdict|mark", -6, dictionary::mark, "dictionary key 0|1 name [name ...]"),
    runs::<op::ForgetNames>("bitdict|forget", -4, dictionary::forget, "dictionary [CLEAR pattern|EVERYWHERE] [DRYRUN] NAMES name [name ...]"),
    runs::<op::ChangeIdSpace>("bitdict|attach", 4, dictionary::attach, "dictionary pattern"),
    runs::<op::ChangeIdSpace>("bitdict|detach", 4, dictionary::detach, "dictionary pattern"),
    runs::<op::GetIdSpace>("bitdict|of", 3, dictionary::of, "key"),
    command("bitspread|add", 3, ADMIN, |cx, args| spread::set(cx, args, true), "prefix"),
    command("bitspread|remove", 3, ADMIN, |cx, args| spread::set(cx, args, false), "prefix"),
    command("bitspread|list", 2, READ, spread::list, ""),

    for_scripts(command("ping", -1, READ, connection::ping, "[message]")),
    for_scripts(command("echo", 2, READ, connection::echo, "message")),
    for_scripts(command("select", 2, READ, connection::select, "index")),
    command("auth", -2, ANYONE, connection::auth, "[username] token"),
    command("hello", -1, ANYONE, connection::hello, "[2|3 [AUTH username token] [SETNAME name]]"),
    control("reset", 1, ANYONE, Control::Reset),
    control("quit", -1, ANYONE, Control::Quit),
    command("client|id", 2, READ, connection::id, ""),
    command("client|info", 2, READ, connection::describe, ""),
    command("client|getname", 2, READ, connection::get_name, ""),
    command("client|setname", 3, READ, connection::set_name, "name"),
    command("client|setinfo", 4, READ, connection::set_info, "LIB-NAME|LIB-VER value"),
    command("client|no-evict", 3, READ, connection::accept_switch, "ON|OFF"),
    command("client|no-touch", 3, READ, connection::accept_switch, "ON|OFF"),
    command("client|tracking", -3, READ, connection::tracking, "OFF"),
    command("client|getredir", 2, READ, |_, _| Plan::answer(Value::Integer(-1)), ""),
    command("client|reply", 3, READ, connection::reply_mode, "ON"),

    command("cluster|slots", 2, READ, cluster::slots, ""),
    command("cluster|shards", 2, READ, cluster::shards, ""),
    command("cluster|nodes", 2, READ, cluster::nodes, ""),
    command("cluster|info", 2, READ, cluster::info, ""),
    command("cluster|myid", 2, READ, cluster::my_id, ""),
    for_scripts(command("cluster|keyslot", 3, READ, cluster::key_slot, "name")),
    command("readonly", 1, READ, cluster::change_nothing, ""),
    command("readwrite", 1, READ, cluster::change_nothing, ""),
    command("asking", 1, READ, cluster::change_nothing, ""),

    for_scripts(command("info", -1, READ, info::info, "[section ...]")),
    command("config|get", -3, READ, server::config_get, "pattern [pattern ...]"),
    command("config|resetstat", 2, ADMIN, server::reset_stats, ""),
    for_scripts(command("time", 1, READ, server::time, "")),
    command("role", 1, READ, server::role, ""),
    for_scripts(command("wait", 3, READ, server::wait, "replicas milliseconds")),
    command("slowlog|get", -2, READ, server::slow_log, "[count]"),
    command("slowlog|len", 2, READ, server::slow_log_len, ""),
    command("slowlog|reset", 2, ADMIN, server::reset_slow_log, ""),
    command("function|flush", -2, ADMIN, server::flush_functions, "[ASYNC|SYNC]"),
    command("command", -1, READ, introspect::info, ""),
    command("command|count", 2, READ, introspect::count, ""),
    command("command|info", -2, READ, introspect::info, "[name ...]"),
    command("command|docs", -2, READ, introspect::docs, "[name ...]"),
    command("command|getkeys", -3, READ, introspect::keys, "command [argument ...]"),
    command("command|list", -2, READ, introspect::list, "[FILTERBY MODULE name|ACLCAT category|PATTERN pattern]"),

    // A family's own line answers `FAMILY HELP`.
    command("memory", -2, READ, introspect::help, ""),
    command("bitquery", -2, READ, introspect::help, ""),
    command("bitreport", -2, READ, introspect::help, ""),
    command("bitnum", -2, READ, introspect::help, ""),
    command("bitdict", -2, READ, introspect::help, ""),
    command("bitspread", -2, READ, introspect::help, ""),
    command("client", -2, READ, introspect::help, ""),
    command("config", -2, READ, introspect::help, ""),
    command("cluster", -2, READ, introspect::help, ""),
    command("object", -2, READ, introspect::help, ""),
    command("slowlog", -2, READ, introspect::help, ""),
    command("script", -2, READ, introspect::help, ""),
    command("function", -2, READ, introspect::help, ""),
    command("command|help", 2, READ, introspect::help, ""),
];

/// A command that the shards run, as the operation `O`.
const fn runs<O: Operation>(name: &'static str, arity: i32, run: Translate, syntax: &'static str) -> Definition {
    for_scripts(command(name, arity, Some(Role::needed_for(&O::SPEC)), run, syntax))
}

const fn for_scripts(definition: Definition) -> Definition {
    Definition { is_for_scripts: true, ..definition }
}

/// A command that the router answers itself.
const fn command(
    name: &'static str,
    arity: i32,
    role: Option<Role>,
    run: Translate,
    syntax: &'static str,
) -> Definition {
    Definition { name, arity, role, action: Action::Translate(run), is_for_scripts: false, syntax }
}

/// A command that steers the conversation, and so has no translation.
const fn control(name: &'static str, arity: i32, role: Option<Role>, control: Control) -> Definition {
    Definition { name, arity, role, action: Action::Control(control), is_for_scripts: false, syntax: "" }
}
