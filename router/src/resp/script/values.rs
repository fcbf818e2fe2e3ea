//! Redis's conversions between replies and Lua's values.

use bitshard_core::request::Blocks;
use bytes::Bytes;
use mlua::{IntoLua, Lua, LuaString, Result, Table};

use super::runner::{Cause, Guard};
use crate::resp::{args::ErrorReply, limits::SCRIPT_REPLY_DEPTH, output::Protocol, value::Value};

/// Returns a table with one field.
pub fn field(lua: &Lua, name: &str, value: impl IntoLua) -> Result<mlua::Value> {
    lua.create_table_from([(name, value)]).map(mlua::Value::Table)
}

/// Lua 5.1 has one kind of number, which the library gives as an integer when it is whole.
pub fn number_of(value: &mlua::Value) -> Option<f64> {
    value.as_number().or(value.as_integer().map(|integer| integer as f64))
}

/// Writes a number as Redis does: with the fewest digits that give it back, and an exponent only if it is far from 1. The
/// bounds for that are those of fpconv, the library that Redis uses.
pub fn spell(number: f64) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific.to_ascii_lowercase() };
    let (exponent, digits) =
        (exponent.parse::<i32>().unwrap_or(0), mantissa.bytes().filter(u8::is_ascii_digit).count() as i32);
    let decimals = digits - 1 - exponent;
    if number.fract() == 0.0 && number.abs() <= (i64::MAX / 2) as f64 {
        (number as i64).to_string()
    } else if (decimals <= 0 && exponent < digits + 7) || (decimals > 0 && (decimals < 7 || exponent.abs() < 4)) {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

/// Returns a command's reply as a script sees it.
pub fn to_lua(lua: &Lua, guard: &Guard, reply: Value, protocol: Protocol) -> Result<mlua::Value> {
    let is_resp3 = protocol == Protocol::Resp3;
    let convert = |reply| to_lua(lua, guard, reply, protocol);
    let string = |bytes: &[u8]| lua.create_string(bytes).map(mlua::Value::String);
    let list = |items: &mut dyn Iterator<Item = Value>| {
        let table = lua.create_table()?;
        items.zip(1..).try_for_each(|(item, index)| table.raw_seti(index, convert(item)?))?;
        Ok(mlua::Value::Table(table))
    };
    let pairs = |name, pairs: &mut dyn Iterator<Item = (Value, Value)>| {
        let table = lua.create_table()?;
        for (key, value) in pairs {
            table.raw_set(convert(key)?, convert(value)?)?;
        }
        field(lua, name, table)
    };
    match reply {
        Value::Nil | Value::NilArray => Ok(if is_resp3 { mlua::Nil } else { mlua::Value::Boolean(false) }),
        Value::Status(text) => field(lua, "ok", text),
        Value::Line(text) => field(lua, "ok", string(&text)?),
        Value::Error(error) => field(lua, "err", string(&error.0)?),
        Value::Integer(integer) => Ok(mlua::Value::Number(integer as f64)),
        Value::Boolean(flag) if is_resp3 => Ok(mlua::Value::Boolean(flag)),
        Value::Boolean(flag) => convert(Value::Integer(flag.into())),
        Value::Double(double) => convert(Value::Decimal(double.to_string())),
        Value::Decimal(digits) if is_resp3 => field(lua, "double", digits.parse::<f64>().ok()),
        Value::Verbatim(text) if is_resp3 => {
            field(lua, "verbatim_string", lua.create_table_from([("format", "txt"), ("string", &text)])?)
        }
        Value::Decimal(text) | Value::Verbatim(text) => string(text.as_bytes()),
        Value::Bulk(bytes) => string(&bytes),
        Value::Budgeted(value, _) => convert(*value),
        Value::Blocks(blocks) => {
            let blocks = Blocks(blocks);
            guard.check_room(blocks.expanded_len())?;
            string(&blocks.join())
        }
        Value::Integers(integers) => {
            list(&mut integers.into_iter().map(|item| item.map_or(Value::Nil, Value::Integer)))
        }
        Value::Set(items) if is_resp3 => pairs("set", &mut items.into_iter().map(|item| (item, Value::Boolean(true)))),
        Value::Array(items) | Value::Set(items) => list(&mut items.into_iter()),
        Value::Map(fields) if is_resp3 => pairs("map", &mut fields.into_iter()),
        Value::Map(fields) => list(&mut fields.into_iter().flat_map(|(name, value)| [name, value])),
    }
}

/// Returns what a script has returned as its reply. `protocol` is the one that the script has chosen.
pub fn to_reply(value: &mlua::Value, protocol: Protocol, guard: &Guard) -> Result<Value> {
    ReplyMaker { protocol, guard, bytes: 0 }.make(value, 0)
}

/// A table may hold another many times, or itself. So the reply's size and depth are counted as it is made.
struct ReplyMaker<'a> {
    protocol: Protocol,
    guard: &'a Guard,
    bytes: usize,
}

impl ReplyMaker<'_> {
    fn make(&mut self, value: &mlua::Value, depth: usize) -> Result<Value> {
        self.count(size_of::<Value>())?;
        Ok(match value {
            mlua::Value::Table(_) if depth == SCRIPT_REPLY_DEPTH => return Err(self.guard.halt(Cause::Depth)),
            mlua::Value::Table(table) => self.of_table(table, depth + 1)?,
            mlua::Value::String(text) => Value::Bulk(self.copy(text)?),
            mlua::Value::Boolean(flag) if self.protocol == Protocol::Resp3 => Value::Boolean(*flag),
            mlua::Value::Boolean(true) => Value::Integer(1),
            other => number_of(other).map_or(Value::Nil, |number| Value::Integer(truncate(number))),
        })
    }

    fn of_table(&mut self, table: &Table, depth: usize) -> Result<Value> {
        let field = |name| table.raw_get::<mlua::Value>(name);
        if let Some(text) = field("err")?.as_string() {
            return Ok(Value::Error(ErrorReply(Vec::from(self.copy(text)?).into())));
        } else if let Some(text) = field("ok")?.as_string() {
            return Ok(Value::Line(self.copy(text)?));
        } else if let Some(number) = number_of(&field("double")?) {
            return Ok(Value::Decimal(spell(number)));
        } else if let Some(map) = field("map")?.as_table() {
            let pair = |pair: Result<_>| {
                pair.and_then(|(key, value)| Ok((self.make(&key, depth)?, self.make(&value, depth)?)))
            };
            return map.pairs().map(pair).collect::<Result<_>>().map(Value::Map);
        } else if let Some(set) = field("set")?.as_table() {
            let member = |pair: Result<(_, mlua::Value)>| self.make(&pair?.0, depth);
            return set.pairs().map(member).collect::<Result<_>>().map(Value::Set);
        }
        table.sequence_values().map(|item| self.make(&item?, depth)).collect::<Result<_>>().map(Value::Array)
    }

    fn copy(&mut self, text: &LuaString) -> Result<Bytes> {
        self.count(text.as_bytes().len()).map(|()| Bytes::copy_from_slice(&text.as_bytes()))
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        self.guard.check_room(self.bytes)
    }
}

/// Drops a number's fraction. One that does not fit becomes the least integer, as in C on x86-64.
pub fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}
