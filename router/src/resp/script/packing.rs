//! The library `struct`: numbers and strings as the bytes of a C struct, as a format describes them.

use mlua::{BString, Error, Lua, LuaString, MultiValue, Result, Value, Variadic};

use super::{
    runner::Guard,
    sandbox::Library,
    values::{number_of, truncate},
};

const WIDEST_INTEGER: usize = 32;
/// As many values as a Lua function can return, less some room.
const MOST_VALUES: usize = 7000;

pub fn add_to(library: &Library) -> Result<()> {
    library.add("pack", pack)?;
    library.add("unpack", unpack)?;
    library.add("size", |_, _, format: LuaString| {
        let (format, mut size) = (format.as_bytes(), 0);
        for field in Format::new(&format) {
            match field? {
                Field { kind: Kind::Terminated, .. } | Field { kind: Kind::Bytes, size: 0, .. } => {
                    return Err(Error::runtime("bad argument #1 to 'size' (an option has no fixed size)"));
                }
                field => size = field.start_from(size) + field.size,
            }
        }
        Ok(size as f64)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of zero: all of a string when packing, and as many bytes as the value before says when unpacking.
    Bytes,
    /// A string that ends with a zero byte.
    Terminated,
}

struct Field {
    kind: Kind,
    size: usize,
    alignment: usize,
    is_big_endian: bool,
}

impl Field {
    fn start_from(&self, at: usize) -> usize {
        at + (at.wrapping_neg() & (self.alignment - 1))
    }

    /// Turns the field's bytes into little-endian ones, or back.
    fn ordered(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }

    fn encode(&self, number: f64) -> Vec<u8> {
        let bits = match self.kind {
            Kind::Float if self.size == 4 => (number as f32).to_bits().into(),
            Kind::Float => number.to_bits(),
            _ if number < 0.0 => truncate(number) as u64,
            _ => number as u64,
        };
        let mut bytes = bits.to_le_bytes().to_vec();
        bytes.resize(self.size, 0);
        self.ordered(bytes)
    }

    fn decode(&self, bytes: &[u8]) -> f64 {
        let bits = self.ordered(bytes.to_vec()).iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused = 64 - 8 * self.size.clamp(1, 8);
        match self.kind {
            Kind::Float if self.size == 4 => f32::from_bits(bits as u32).into(),
            Kind::Float => f64::from_bits(bits),
            Kind::Signed => ((bits << unused) as i64 >> unused) as f64,
            _ => bits as f64,
        }
    }
}

/// The fields of a format.
struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    most_alignment: usize,
}

impl<'a> Format<'a> {
    fn new(format: &'a [u8]) -> Self {
        Self { rest: format, is_big_endian: false, most_alignment: 1 }
    }

    /// Takes the number after an option, if there is one.
    fn number(&mut self, usual: usize) -> Result<usize> {
        let digits;
        (digits, self.rest) = self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let given =
            String::from_utf8_lossy(digits).parse::<i32>().map_err(|_| Error::runtime("integral size overflow"));
        if digits.is_empty() { Ok(usual) } else { Ok(given? as usize) }
    }

    /// Returns `None` for an option that only changes a setting.
    fn field(&mut self, option: u8) -> Result<Option<Field>> {
        let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
        let (kind, size) = match option {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' => match self.number(4)? {
                size @ ..=WIDEST_INTEGER => (integer, size),
                size => {
                    return Err(Error::runtime(format!(
                        "integral size {size} is larger than limit of {WIDEST_INTEGER}"
                    )));
                }
            },
            b'f' => (Kind::Float, 4),
            b'd' => (Kind::Float, 8),
            b'x' => (Kind::Padding, 1),
            b'c' => (Kind::Bytes, self.number(1)?),
            b's' => (Kind::Terminated, 0),
            _ => return self.change_setting(option).map(|()| None),
        };
        let alignment = if kind == Kind::Bytes { 1 } else { size.clamp(1, self.most_alignment) };
        Ok(Some(Field { kind, size, alignment, is_big_endian: self.is_big_endian }))
    }

    fn change_setting(&mut self, option: u8) -> Result<()> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.number(8)? {
                alignment if alignment.is_power_of_two() => self.most_alignment = alignment,
                alignment => return Err(Error::runtime(format!("alignment {alignment} is not a power of 2"))),
            },
            _ => return Err(Error::runtime(format!("invalid format option '{}'", option.escape_ascii()))),
        }
        Ok(())
    }
}

impl Iterator for Format<'_> {
    type Item = Result<Field>;

    fn next(&mut self) -> Option<Result<Field>> {
        loop {
            let option = *self.rest.split_off_first()?;
            if let field @ Some(_) = self.field(option).transpose() {
                return field;
            }
        }
    }
}

fn pack(lua: &Lua, guard: &Guard, (format, values): (LuaString, Variadic<Value>)) -> Result<BString> {
    let (format, mut out, mut values) = (format.as_bytes(), Vec::new(), values.into_iter());
    for field in Format::new(&format) {
        let (field, mut next) = (field?, || values.next().unwrap_or_default());
        guard.check_room(out.len())?;
        out.resize(field.start_from(out.len()), 0);
        match field.kind {
            Kind::Padding => out.push(0),
            Kind::Signed | Kind::Unsigned | Kind::Float => out.extend(field.encode(lua.unpack(next())?)),
            Kind::Bytes | Kind::Terminated => {
                let text = lua.unpack::<LuaString>(next())?.as_bytes();
                let size = if field.size == 0 { text.len() } else { field.size };
                out.extend(
                    text.get(..size).ok_or_else(|| Error::runtime("bad argument to 'pack' (string too short)"))?,
                );
                out.extend((field.kind == Kind::Terminated).then_some(0));
            }
        }
    }
    Ok(out.into())
}

/// Returns the values, and then the position after them.
fn unpack(
    lua: &Lua,
    guard: &Guard,
    (format, data, start): (LuaString, LuaString, Option<usize>),
) -> Result<MultiValue> {
    let too_short = || Error::runtime("bad argument #2 to 'unpack' (data string too short)");
    let (format, data, mut values) = (format.as_bytes(), data.as_bytes(), Vec::new());
    let mut at = start.unwrap_or(1).checked_sub(1).filter(|&at| at <= data.len()).ok_or_else(too_short)?;
    for field in Format::new(&format) {
        let field = field?;
        guard.check()?;
        if values.len() == MOST_VALUES {
            return Err(Error::runtime("too many results"));
        }
        at = field.start_from(at);
        let rest = data.get(at..).ok_or_else(too_short)?;
        let size = match field.kind {
            Kind::Terminated => memchr::memchr(0, rest).ok_or_else(|| Error::runtime("unfinished string in data"))?,
            Kind::Bytes if field.size == 0 => {
                let size = values.pop().as_ref().and_then(number_of);
                size.ok_or_else(|| Error::runtime("format 'c0' needs a previous size"))? as usize
            }
            _ => field.size,
        };
        let bytes = rest.get(..size).ok_or_else(too_short)?;
        match field.kind {
            Kind::Padding => {}
            Kind::Bytes | Kind::Terminated => values.push(Value::String(lua.create_string(bytes)?)),
            Kind::Signed | Kind::Unsigned | Kind::Float => values.push(Value::Number(field.decode(bytes))),
        }
        at += size + usize::from(field.kind == Kind::Terminated);
    }
    values.push(Value::Number((at + 1) as f64));
    Ok(values.into())
}
