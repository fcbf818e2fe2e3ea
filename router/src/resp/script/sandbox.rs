//! The Lua state of one run: what a script can reach, and what becomes of its errors.
//!
//! A script gets a new state, with no way to a file, to bytecode or to another script. `sandbox.lua` removes what is left
//! of those, and replaces each function of Lua's own that could run for long without passing the guard. No function
//! written in Rust calls back into Lua.

use std::{
    cell::Cell,
    fmt,
    rc::Rc,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use mlua::{
    BString, Error, FromLuaMulti, Function, HookTriggers, IntoLuaMulti, Lua, LuaOptions, Result, StdLib, Table,
    VmState, chunk::ChunkMode,
};

use super::{
    Script, bits, json, packing, patterns, redis,
    runner::{Cause, Event, Guard, Line},
    values,
};
use crate::resp::{args::ErrorReply, output::Protocol, value::Value};

/// One instruction can copy or compare the longest string, so the guard looks in often.
const INSTRUCTIONS_BETWEEN_CHECKS: u32 = 200;
/// What Lua calls the script in its messages.
const SOURCE: &str = "@user_script";
/// How far up the stack an error's line is looked for.
const SEARCHED_FRAMES: usize = 16;
/// The most of an error's text that is kept.
const ERROR_BYTES: usize = 64 << 10;

pub struct Job {
    pub keys: Vec<Bytes>,
    pub arguments: Vec<Bytes>,
    /// For `math.random`.
    pub seed: u64,
}

/// An error reply that a script has met or made.
#[derive(Debug)]
pub struct Raised(pub BString);

impl fmt::Display for Raised {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for Raised {}

/// A table that is being filled with functions.
pub struct Library<'a> {
    lua: &'a Lua,
    guard: &'a Arc<Guard>,
    pub table: Table,
}

impl Library<'_> {
    /// Adds a function. Its errors get the script's line, as those of Lua's own functions do.
    pub fn add<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &str,
        function: impl Fn(&Lua, &Guard, A) -> Result<R> + 'static,
    ) -> Result<()> {
        let guard = self.guard.clone();
        let placed = move |lua: &Lua, arguments| match function(lua, &guard, arguments) {
            Err(Error::RuntimeError(text)) if let Some(line) = script_line(lua) => {
                Err(Error::runtime(format!("{}:{line}: {text}", &SOURCE[1..])))
            }
            result => result,
        };
        self.table.raw_set(name, self.lua.create_function(placed)?)
    }
}

/// Compiles a script, and runs it if there is a job. Calls `finish` before it frees the state, unless the script is stopped.
pub fn run(script: &Script, job: Option<Job>, line: Line, guard: &Arc<Guard>, finish: impl FnOnce(Event)) {
    let Ok(lua) = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::new()) else { return };
    match compile_and_run(&lua, script, job, line, guard) {
        Ok(event) => finish(event),
        Err(error) if is_out_of_memory(&error) => _ = guard.stop(Cause::Memory),
        Err(error) => tracing::debug!(%error, "a script has ended without a result"),
    }
}

fn compile_and_run(lua: &Lua, script: &Script, job: Option<Job>, line: Line, guard: &Arc<Guard>) -> Result<Event> {
    lua.set_memory_limit(guard.memory_bytes())?;
    // Lua 5.1.5's parser can use a name after the collector has freed it (CVE-2025-49844).
    lua.gc_stop();
    let main = match lua.load(&script.code).set_name(SOURCE).set_mode(ChunkMode::Text).into_function() {
        Err(Error::SyntaxError { message, .. }) => {
            return Ok(Event::DoesNotCompile(format!("ERR Error compiling script (new function): {message}").into()));
        }
        compiled => compiled?,
    };
    let Some(job) = job else { return Ok(Event::Returns(Value::OK)) };
    let (protocol, failed_line) = (Rc::new(Cell::new(Protocol::Resp2)), Rc::new(Cell::new(None)));
    let protected_call = furnish(lua, job, line, guard, &protocol, &failed_line)?;
    lua.gc_restart();
    let watcher = guard.clone();
    let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_BETWEEN_CHECKS);
    lua.set_global_hook(triggers, move |_, _| watcher.check().map(|()| VmState::Continue))?;

    let (has_succeeded, result): (bool, mlua::Value) = protected_call.call(main)?;
    if has_succeeded {
        return Ok(Event::Returns(values::to_reply(&result, protocol.get(), guard)?));
    }
    let mut text = error_reply(lua, guard, result)?;
    text.truncate(ERROR_BYTES);
    text.extend(format!(" script: {}", script.digest).bytes());
    text.extend(failed_line.get().map(|line| format!(", on {SOURCE}:{line}.")).unwrap_or_default().bytes());
    Ok(Event::Returns(Value::Error(ErrorReply(text.into()))))
}

/// Sets the globals. Returns the function that calls a script, and gives whether that succeeded and its result.
fn furnish(
    lua: &Lua,
    Job { keys, arguments, seed }: Job,
    line: Line,
    guard: &Arc<Guard>,
    protocol: &Rc<Cell<Protocol>>,
    failed_line: &Rc<Cell<Option<usize>>>,
) -> Result<Function> {
    let globals = lua.globals();
    for (name, words) in [("KEYS", keys), ("ARGV", arguments)] {
        let list = lua.create_table()?;
        words.iter().try_for_each(|word| list.raw_push(lua.create_string(word)?))?;
        globals.raw_set(name, list)?;
    }
    let library = |name: &str| {
        let table = globals.raw_get::<Option<Table>>(name)?.map_or_else(|| lua.create_table(), Ok)?;
        globals.raw_set(name, &table).map(|()| Library { lua, guard, table })
    };
    redis::add_to(&library("redis")?, line, protocol)?;
    bits::add_to(&library("bit")?)?;
    json::add_to(&library("cjson")?)?;
    packing::add_to(&library("struct")?)?;
    add_random_numbers(&library("math")?, seed)?;

    let (helpers, failed_line) = (Library { lua, guard, table: lua.create_table()? }, failed_line.clone());
    patterns::add_to(&library("string")?, &helpers)?;
    helpers.add("caught", caught)?;
    helpers.add("note_line", move |lua, _, ()| {
        failed_line.set(script_line(lua));
        Ok(())
    })?;
    prelude(lua)?.call(helpers.table)
}

/// Compiles `sandbox.lua` only once, since that takes longer than most scripts do.
fn prelude(lua: &Lua) -> Result<Function> {
    static COMPILED: OnceLock<Vec<u8>> = OnceLock::new();
    if let Some(compiled) = COMPILED.get() {
        return lua.load(compiled).set_mode(ChunkMode::Binary).into_function();
    }
    let prelude = lua.load(include_str!("sandbox.lua")).set_name("=sandbox").into_function()?;
    COMPILED.get_or_init(|| prelude.dump(false));
    Ok(prelude)
}

/// Lua's own generator is the C library's, which all scripts would share. This one is `rand48`, as in Redis.
fn add_random_numbers(math: &Library, seed: u64) -> Result<()> {
    const MOST: u64 = i32::MAX as u64;
    let state = Rc::new(Cell::new(seed));
    let seeded = state.clone();
    math.add("randomseed", move |_, _, seed: f64| {
        seeded.set(u64::from(seed as i64 as u32) << 16 | 0x330e);
        Ok(())
    })?;
    math.add("random", move |_, _, (first, second): (Option<f64>, Option<f64>)| {
        state.set(state.get().wrapping_mul(0x5_deec_e66d).wrapping_add(11) & ((1 << 48) - 1));
        let fraction = ((state.get() >> 17) % MOST) as f64 / MOST as f64;
        let Some(first) = first.map(f64::trunc) else { return Ok(fraction) };
        match second.map_or((1.0, first), |second| (first, second.trunc())) {
            (least, most) if least <= most => Ok((fraction * (most - least + 1.0)).floor() + least),
            _ => Err(Error::runtime("bad argument to 'random' (interval is empty)")),
        }
    })
}

fn script_line(lua: &Lua) -> Option<usize> {
    let line_at = |level| {
        lua.inspect_stack(level, |frame| {
            frame.current_line().filter(|_| frame.source().source.as_deref() == Some(SOURCE))
        })
    };
    (1..SEARCHED_FRAMES).map_while(line_at).flatten().next()
}

/// Returns an error as Redis would show it to the script: an error reply as a table, and any other as it is. Fails if the
/// error must not be caught.
fn caught(lua: &Lua, guard: &Guard, error: mlua::Value) -> Result<mlua::Value> {
    guard.check()?;
    match &error {
        mlua::Value::String(text) if *text == "not enough memory" => Err(guard.halt(Cause::Memory)),
        mlua::Value::Error(error) if is_out_of_memory(error) => Err(guard.halt(Cause::Memory)),
        mlua::Value::Error(error) => match cause_of(error) {
            error if let Some(Raised(text)) = error.downcast_ref() => values::field(lua, "err", text.clone()),
            Error::RuntimeError(text) => lua.pack(text.as_str()),
            other => lua.pack(other.to_string()),
        },
        _ => Ok(error),
    }
}

/// Returns the text of the reply to a script that has failed.
fn error_reply(lua: &Lua, guard: &Guard, error: mlua::Value) -> Result<Vec<u8>> {
    Ok(match caught(lua, guard, error)? {
        mlua::Value::Table(table) => match table.raw_get("err")? {
            mlua::Value::String(text) => text.as_bytes().to_vec(),
            _ => "ERR unknown error".into(),
        },
        other => {
            let kind = other.type_name();
            [b"ERR ", lua.coerce_string(other)?.map(|text| text.as_bytes()).as_deref().unwrap_or(kind.as_bytes())]
                .concat()
        }
    })
}

fn cause_of(error: &Error) -> &Error {
    if let Error::CallbackError { cause, .. } = error { cause_of(cause) } else { error }
}

fn is_out_of_memory(error: &Error) -> bool {
    match cause_of(error) {
        Error::BadArgument { cause, .. } => is_out_of_memory(cause),
        cause => matches!(cause, Error::MemoryError(_)),
    }
}
