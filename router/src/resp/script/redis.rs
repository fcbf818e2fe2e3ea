//! The table `redis`, through which a script calls commands.

use std::{cell::Cell, rc::Rc};

use mlua::{BString, Error, Lua, LuaString, Result, Variadic};
use sha1_smol::Sha1;

use super::{
    runner::{Cause, Guard, Line, Words},
    sandbox::{Library, Raised},
    values::{self, field},
};
use crate::resp::{args::ErrorReply, commands::REDIS_VERSION, output::Protocol, value::Value};

/// The most of a script's message that reaches the router's log.
const LOGGED_BYTES: usize = 1024;
const REPLICATE_ALL: u8 = 3;

/// `protocol` is the one in which the script sees replies.
pub fn add_to(redis: &Library, line: Line, protocol: &Rc<Cell<Protocol>>) -> Result<()> {
    let line = Rc::new(line);
    for (name, raises) in [("call", true), ("pcall", false)] {
        let (line, protocol) = (line.clone(), protocol.clone());
        redis.add(name, move |lua, guard, arguments| {
            let reply = match words_of(guard, arguments)? {
                Ok(words) => line.call(words).ok_or_else(|| guard.halt(Cause::Unwanted))?,
                Err(error) => Value::Error(error),
            };
            match reply {
                Value::Error(error) if raises => Err(Error::external(Raised(error.0.into_owned().into()))),
                reply => values::to_lua(lua, guard, reply, protocol.get()),
            }
        })?;
    }
    let protocol = protocol.clone();
    redis.add("setresp", move |_, _, version: f64| {
        let known = [Protocol::Resp2, Protocol::Resp3].into_iter().find(|&known| f64::from(known as u8) == version);
        known.map(|known| protocol.set(known)).ok_or_else(|| raise("ERR RESP version must be 2 or 3."))
    })?;
    redis.add("error_reply", |lua, _, text| reply_table(lua, "err", text, with_error_code))?;
    redis.add("status_reply", |lua, _, text| reply_table(lua, "ok", text, <[u8]>::to_vec))?;
    redis.add("sha1hex", |_, _, text: Variadic<Option<LuaString>>| match &text[..] {
        [text] => {
            Ok(Sha1::from(text.as_ref().map(LuaString::as_bytes).as_deref().unwrap_or_default()).digest().to_string())
        }
        _ => Err(raise("ERR wrong number of arguments")),
    })?;
    redis.add("log", |_, _, (level, words): (u8, Variadic<Option<LuaString>>)| {
        let mut message = Vec::new();
        for word in words.iter().flatten().map(LuaString::as_bytes) {
            message.extend(word.iter().chain(b" ").take(LOGGED_BYTES - message.len()));
        }
        tracing::debug!(level, text = %message.trim_ascii_end().escape_ascii(), "a script's message");
        Ok(())
    })?;
    // A script's effects are always what is replicated, and all of them are.
    redis.add("replicate_commands", |_, _, ()| Ok(true))?;
    redis.add(
        "set_repl",
        |_, _, to: u8| if to == REPLICATE_ALL { Ok(()) } else { Err(raise("ERR every write is replicated")) },
    )?;
    let levels = ["LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"].into_iter().zip(0..);
    let targets = ["REPL_NONE", "REPL_AOF", "REPL_REPLICA", "REPL_ALL"].into_iter().zip(0..=REPLICATE_ALL);
    levels.chain(targets).try_for_each(|(name, number)| redis.table.raw_set(name, number))?;
    let number = REDIS_VERSION.split('.').flat_map(str::parse::<u32>).fold(0, |number, part| number << 8 | part);
    redis.table.raw_set("REDIS_VERSION_NUM", number)?;
    redis.table.raw_set("REDIS_VERSION", REDIS_VERSION)
}

fn raise(text: &str) -> Error {
    Error::external(Raised(text.into()))
}

/// The inner error is the call's reply.
fn words_of(guard: &Guard, arguments: Variadic<mlua::Value>) -> Result<std::result::Result<Words, ErrorReply>> {
    if arguments.is_empty() {
        return Ok(Err(ErrorReply::new("ERR Please specify at least one argument for this redis lib call")));
    }
    let mut words = Words::default();
    for argument in arguments {
        let start = words.bytes.len();
        match (&argument, values::number_of(&argument)) {
            (mlua::Value::String(text), _) => {
                guard.check_room(start + text.as_bytes().len())?;
                words.bytes.extend_from_slice(&text.as_bytes());
            }
            (_, Some(number)) => words.bytes.extend(values::spell(number).bytes()),
            _ => return Ok(Err(ErrorReply::new("ERR Lua redis lib command arguments must be strings or integers"))),
        }
        words.spans.push(start as u32..words.bytes.len() as u32);
    }
    Ok(Ok(words))
}

fn reply_table(
    lua: &Lua,
    name: &str,
    arguments: Variadic<mlua::Value>,
    spell: fn(&[u8]) -> Vec<u8>,
) -> Result<mlua::Value> {
    match &arguments[..] {
        [mlua::Value::String(text)] => field(lua, name, BString::from(spell(&text.as_bytes()))),
        _ => field(lua, "err", "ERR wrong number or type of arguments"),
    }
}

/// The first word of an error is its code. A lone word gets the usual one.
fn with_error_code(text: &[u8]) -> Vec<u8> {
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let line_ends = text.iter().rev().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    [if text.contains(&b' ') { &[][..] } else { b"ERR " }, &text[..text.len() - line_ends]].concat()
}
