//! The library `cjson`, with Redis's default settings. Its strings are bytes, which need not be UTF-8.

use std::io::Write;

use mlua::{BString, Error, Lua, LuaString, Result, Table, Value};

use super::{runner::Guard, sandbox::Library, values::number_of};

const DEPTH: usize = 1000;
/// The letters after a backslash, and the bytes that they stand for.
const ESCAPES: [(u8, u8); 8] =
    [(b'"', b'"'), (b'\\', b'\\'), (b'/', b'/'), (b'b', 8), (b'f', 12), (b'n', b'\n'), (b'r', b'\r'), (b't', b'\t')];

pub fn add_to(cjson: &Library) -> Result<()> {
    cjson.add("encode", |lua, guard, value: Value| {
        let mut encoder = Encoder { lua, guard, out: Vec::new() };
        encoder.value(&value, 0).map(|()| BString::from(encoder.out))
    })?;
    cjson.add("decode", |lua, guard, text: LuaString| {
        let mut decoder = Decoder { lua, guard, text: &text.as_bytes(), at: 0 };
        let value = decoder.value(0)?;
        if decoder.peek().is_some() { Err(decoder.expected("the end")) } else { Ok(value) }
    })?;
    cjson.table.raw_set("null", Value::NULL)
}

struct Encoder<'a> {
    lua: &'a Lua,
    guard: &'a Guard,
    out: Vec<u8>,
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.guard.check_room(self.out.len())?;
        match value {
            Value::Table(_) if depth == DEPTH => {
                Err(Error::runtime(format!("Cannot serialise, excessive nesting ({})", depth + 1)))
            }
            Value::Table(table) => self.table(table, depth + 1),
            Value::String(text) => self.string(&text.as_bytes()),
            Value::Boolean(flag) => Ok(write!(self.out, "{flag}")?),
            _ if value.is_nil() || value.is_null() => Ok(self.out.write_all(b"null")?),
            _ => {
                let digits = self.digits(value, "type not supported")?;
                Ok(self.out.write_all(&digits.as_bytes())?)
            }
        }
    }

    /// Lua writes numbers with 14 digits, as cjson does.
    fn digits(&self, value: &Value, otherwise: &str) -> Result<LuaString> {
        match number_of(value) {
            Some(number) if number.is_finite() => self.lua.convert(number),
            Some(_) => Err(Error::runtime("Cannot serialise number: must not be NaN or Inf")),
            None => Err(Error::runtime(format!("Cannot serialise {}: {otherwise}", value.type_name()))),
        }
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        let len = array_len(table)?;
        let (open, close) = if len == 0 { (b'{', b'}') } else { (b'[', b']') };
        self.out.push(open);
        for index in 1..=len {
            self.value(&table.raw_get(index)?, depth)?;
            self.out.push(b',');
        }
        for pair in table.pairs::<Value, Value>().take_while(|_| len == 0) {
            let (key, value) = pair?;
            let name = key
                .as_string()
                .cloned()
                .map_or_else(|| self.digits(&key, "table key must be a number or string"), Ok)?;
            self.string(&name.as_bytes())?;
            self.out.push(b':');
            self.value(&value, depth)?;
            self.out.push(b',');
        }
        self.out.pop_if(|last| *last == b',');
        self.out.push(close);
        Ok(())
    }

    fn string(&mut self, text: &[u8]) -> Result<()> {
        self.out.push(b'"');
        for &byte in text {
            self.guard.check_room(self.out.len())?;
            match ESCAPES.iter().find(|(_, meant)| *meant == byte) {
                Some(&(letter, _)) => self.out.extend([b'\\', letter]),
                None if byte.is_ascii_control() => write!(self.out, "\\u{byte:04x}")?,
                None => self.out.push(byte),
            }
        }
        self.out.push(b'"');
        Ok(())
    }
}

/// Returns a table's greatest key if all its keys are indexes, and otherwise zero.
fn array_len(table: &Table) -> Result<u64> {
    const ALWAYS_DENSE: u64 = 10;
    let (mut greatest, mut items) = (0, 0);
    for pair in table.pairs::<Value, Value>() {
        let Some(index) = number_of(&pair?.0).filter(|key| *key >= 1.0 && key.fract() == 0.0) else { return Ok(0) };
        (greatest, items) = (greatest.max(index as u64), items + 1);
    }
    if greatest > ALWAYS_DENSE.max(2 * items) {
        return Err(Error::runtime("Cannot serialise table: excessively sparse array"));
    }
    Ok(greatest)
}

struct Decoder<'a> {
    lua: &'a Lua,
    guard: &'a Guard,
    text: &'a [u8],
    at: usize,
}

impl Decoder<'_> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        self.guard.check()?;
        match self.peek() {
            Some(b'{' | b'[') if depth == DEPTH => Err(Error::runtime(format!(
                "Found too many nested data structures ({}) at character {}",
                depth + 1,
                self.at + 1
            ))),
            Some(b'{') => self.table(b'}', depth + 1),
            Some(b'[') => self.table(b']', depth + 1),
            Some(b'"') => self.string(),
            _ => self.word(),
        }
    }

    fn table(&mut self, close: u8, depth: usize) -> Result<Value> {
        let (table, is_array) = (self.lua.create_table()?, close == b']');
        self.at += 1;
        for index in 1.. {
            if self.take(close) {
                break;
            } else if index > 1 && !self.take(b',') {
                return Err(self.expected(if is_array { "comma or array end" } else { "comma or object end" }));
            }
            let key = if is_array { Value::Integer(index) } else { self.key()? };
            table.raw_set(key, self.value(depth)?)?;
        }
        Ok(Value::Table(table))
    }

    fn key(&mut self) -> Result<Value> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("object key string"));
        }
        let key = self.string()?;
        if self.take(b':') { Ok(key) } else { Err(self.expected("colon")) }
    }

    fn word(&mut self) -> Result<Value> {
        let rest = &self.text[self.at..];
        let word =
            &rest[..rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count()];
        let value = match word {
            b"true" | b"false" => Value::Boolean(word == b"true"),
            b"null" => Value::NULL,
            _ => Value::Number(String::from_utf8_lossy(word).parse().map_err(|_| self.expected("value"))?),
        };
        self.at += word.len();
        Ok(value)
    }

    fn string(&mut self) -> Result<Value> {
        let mut bytes = Vec::new();
        self.at += 1;
        loop {
            self.at += match &self.text[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'u', ..] => {
                    let letter = self.escaped_letter().ok_or_else(|| self.expected("a unicode escape"))?;
                    bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes());
                    6 * letter.len_utf16()
                }
                [b'\\', letter, ..] => {
                    bytes.push(
                        ESCAPES.iter().find(|(known, _)| known == letter).ok_or_else(|| self.expected("an escape"))?.1,
                    );
                    2
                }
                [byte, ..] => {
                    bytes.push(*byte);
                    1
                }
                [] => return Err(self.expected("the end of a string")),
            };
        }
        self.at += 1;
        self.lua.create_string(bytes).map(Value::String)
    }

    /// Reads `\uXXXX`, or two of those that make one letter.
    fn escaped_letter(&self) -> Option<char> {
        let unit = |escape: &[u8; 6]| {
            escape
                .strip_prefix(b"\\u")?
                .iter()
                .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
        };
        char::decode_utf16(self.text[self.at..].as_chunks().0.iter().map_while(unit)).next()?.ok()
    }

    /// Returns the next byte that is no space.
    fn peek(&mut self) -> Option<u8> {
        self.at = self.text.len() - self.text[self.at..].trim_ascii_start().len();
        self.text.get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn expected(&self, what: &str) -> Error {
        let found = if self.at < self.text.len() { "invalid token" } else { "T_END" };
        Error::runtime(format!("Expected {what} but found {found} at character {}", self.at + 1))
    }
}
