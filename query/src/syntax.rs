//! The grammar. A comparison binds tightest. The operators then bind as in C and Python: `~`, then `&`, `^` and `|`.
//!
//! ```text
//! expression = xor { "|" xor }        factor = { "~" } ( key [ comparison ] | "(" expression ")" | call )
//! xor        = and { "^" and }        call   = ( "any(" | "all(" | "one(" | "atleast(" n "," ) list ")"
//! and        = factor { "&" factor }         | "between(" key "," number "," number ")"
//! key        = bare | quoted          list   = item { "," item }
//!                                     item   = expression | "days(" key "," date "," date ")" | "keys(" key ")"
//! comparison = ( ">" | ">=" | "<" | "<=" | "==" | "!=" ) number
//! ```
//!
//! `=` is a letter of bare keys, so `a==1` is one key, and `==` needs a space before it.
//!
//! The parser recurses only into parentheses, so neither it nor a walk of its tree goes deeper than `DEPTH` allows.

use std::{
    borrow::Cow,
    ops::Bound::{Excluded, Included, Unbounded},
};

use bitshard_core::{Bounds, Decimal, Error, within};
use jiff::civil::Date;
use winnow::{
    Parser,
    ascii::{Caseless, dec_uint, multispace0},
    combinator::{alt, delimited, dispatch, empty, eof, fail, opt, preceded, repeat, separated, terminated},
    error::ParserError,
    stream::AsChar,
    token::{any, take_till, take_while},
};

use super::{
    DEPTH, TEXT_BYTES, parse_date,
    place::{Place, is_unprintable},
};

pub enum Expression {
    Key(Vec<u8>),
    /// The offsets at which a key of numbers has a value within the bounds.
    Within(Vec<u8>, Box<Bounds>),
    /// Those at which it has any other value.
    Outside(Vec<u8>, Box<Bounds>),
    Not(Box<Expression>),
    Apply(Function, Vec<Item>),
}

#[derive(Clone, Copy)]
pub enum Function {
    Any,
    All,
    /// What `^` does.
    Odd,
    One,
    AtLeast(u32),
}

pub enum Item {
    Expression(Expression),
    Days { pattern: Vec<u8>, from: Date, to: Date, place: Place },
    Keys { glob: Vec<u8>, place: Place },
}

pub fn parse(text: &[u8]) -> std::result::Result<Expression, Error> {
    within("the expression's length in bytes", text.len(), TEXT_BYTES)?;
    let end = expect("expected &, |, ^ or the end (a key with other signs or spaces needs double quotes)", eof);
    terminated(|input: &mut Input| expression(input, 0), end)
        .parse_next(&mut &*text)
        .map_err(|Mismatch { place, message }| place.error(text, &message.unwrap_or("syntax error".into())))
}

/// Writes a key so that an expression reads it back: bare if it can be, else quoted.
pub fn quote(key: &[u8]) -> String {
    if bare.parse(key).is_ok() {
        return String::from_utf8_lossy(key).into_owned();
    }
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    let mut quoted = String::from('"');
    for chunk in key.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => quoted.extend(['\\', character]),
                _ if is_unprintable(character) => quoted += &hex(character.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => quoted.push(character),
            }
        }
        quoted += &hex(chunk.invalid());
    }
    quoted + "\""
}

/// Returns the glob that matches only this text.
pub fn literal_glob(text: &str) -> String {
    text.chars().flat_map(|letter| r"*?[\".contains(letter).then_some('\\').into_iter().chain([letter])).collect()
}

type Input<'a> = &'a [u8];
type Result<T> = std::result::Result<T, Mismatch>;

/// Without a message, another branch of the grammar may still match. With one, parsing is over.
#[derive(Debug)]
struct Mismatch {
    place: Place,
    message: Option<Cow<'static, str>>,
}

impl ParserError<Input<'_>> for Mismatch {
    type Inner = Self;

    fn from_input(input: &Input) -> Self {
        Self { place: Place::of(input), message: None }
    }

    fn is_backtrack(&self) -> bool {
        self.message.is_none()
    }

    fn into_inner(self) -> Result<Self> {
        Ok(self)
    }
}

fn refuse(at: Input, message: impl Into<Cow<'static, str>>) -> Mismatch {
    Mismatch { place: Place::of(at), message: Some(message.into()) }
}

/// Skips spaces, after which `parser` must match.
fn expect<'a, T>(
    message: &'static str,
    mut parser: impl Parser<Input<'a>, T, Mismatch>,
) -> impl Parser<Input<'a>, T, Mismatch> {
    move |input: &mut Input<'a>| {
        let start = spaces(input)?;
        parser.parse_next(input).map_err(|error| if error.message.is_none() { refuse(start, message) } else { error })
    }
}

/// Skips spaces, and returns what follows them.
fn spaces<'a>(input: &mut Input<'a>) -> Result<Input<'a>> {
    multispace0.parse_next(input).map(|_| *input)
}

fn sign<'a>(sign: u8) -> impl Parser<Input<'a>, u8, Mismatch> {
    preceded(multispace0, sign)
}

fn expression(input: &mut Input, depth: usize) -> Result<Expression> {
    let and = |input: &mut Input| chain(input, b'&', Function::All, |input| factor(input, depth));
    let xor = |input: &mut Input| chain(input, b'^', Function::Odd, and);
    chain(input, b'|', Function::Any, xor)
}

fn chain(
    input: &mut Input,
    operator: u8,
    function: Function,
    operand: impl Fn(&mut Input) -> Result<Expression>,
) -> Result<Expression> {
    let operands: Vec<_> = separated(1.., |input: &mut Input| operand(input), sign(operator)).parse_next(input)?;
    Ok(match <[_; 1]>::try_from(operands) {
        Ok([only]) => only,
        Err(several) => Expression::Apply(function, several.into_iter().map(Item::Expression).collect()),
    })
}

fn factor(input: &mut Input, depth: usize) -> Result<Expression> {
    let complements: usize = repeat(0.., sign(b'~')).parse_next(input)?;
    let start = spaces(input)?;
    let inner = match opt(terminated(opt(bare), sign(b'('))).parse_next(input)? {
        None => {
            let key = expect("expected a key, a function, ~ or (", key).parse_next(input)?;
            compared(input, key)?
        }
        Some(_) if depth == DEPTH => return Err(refuse(start, format!("nesting is over the limit of {DEPTH}"))),
        Some(None) => {
            let close = expect("expected &, |, ^ or )", b')');
            terminated(|input: &mut Input| expression(input, depth + 1), close).parse_next(input)?
        }
        Some(Some(name)) => call(input, name, start, depth + 1)?,
    };
    Ok(if complements % 2 == 1 { Expression::Not(Box::new(inner)) } else { inner })
}

/// A key, with its comparison if one follows.
fn compared(input: &mut Input, key: Vec<u8>) -> Result<Expression> {
    let start = spaces(input)?;
    let Some(sign) = opt(alt((">=", "<=", "==", "!=", ">", "<", "="))).parse_next(input)? else {
        // As in `a== 1`.
        if key.ends_with(b"=") && start.first().is_some_and(|next| next.is_ascii_digit() || *next == b'-') {
            return Err(refuse(start, "= is a letter of keys: to compare, write == with a space before it"));
        }
        return Ok(Expression::Key(key));
    };
    if sign == b"=" {
        return Err(refuse(start, "to compare, write =="));
    }
    let number = number(input)?;
    let (min, max) = match sign {
        b">" => (Excluded(number), Unbounded),
        b">=" => (Included(number), Unbounded),
        b"<" => (Unbounded, Excluded(number)),
        b"<=" => (Unbounded, Included(number)),
        _ => (Included(number), Included(number)),
    };
    let bounds = Bounds { min, max }.into();
    Ok(if sign == b"!=" { Expression::Outside(key, bounds) } else { Expression::Within(key, bounds) })
}

/// Takes letters too, so that `1e3` is a bad number, and not 1 with something after it.
fn number(input: &mut Input) -> Result<Decimal> {
    let start = spaces(input)?;
    let word = take_while(0.., |byte: u8| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte)).parse_next(input)?;
    Decimal::parse(word).map_err(|error| refuse(start, error.to_string()))
}

fn between(input: &mut Input) -> Result<Expression> {
    let key = expect("expected a key of numbers", key).parse_next(input)?;
    let bound = || preceded(expect("expected a comma and a number", b','), number).map(Included);
    let (min, max, _) = (bound(), bound(), expect("expected )", b')')).parse_next(input)?;
    Ok(Expression::Within(key, Bounds { min, max }.into()))
}

/// What follows a function's opening parenthesis.
fn call(input: &mut Input, name: &[u8], start: Input, depth: usize) -> Result<Expression> {
    let function = match name.to_ascii_lowercase().as_slice() {
        b"any" => Function::Any,
        b"all" => Function::All,
        b"one" => Function::One,
        b"atleast" => {
            let threshold = expect("expected how many, from 1 up", dec_uint.verify(|&count: &u32| count > 0));
            Function::AtLeast(terminated(threshold, expect("expected a comma", b',')).parse_next(input)?)
        }
        b"days" => return Err(refuse(start, "days(...) is a list of keys: put it in any, all, one or atleast")),
        b"keys" => return Err(refuse(start, "keys(...) is a list of keys: put it in any, all, one or atleast")),
        b"between" => return between(input),
        _ => return Err(refuse(start, "unknown function: there are any, all, one, atleast, between, days and keys")),
    };
    let item = alt((days, keys, (|input: &mut Input| expression(input, depth)).map(Item::Expression)));
    let items = separated(1.., item, sign(b',')).parse_next(input)?;
    expect("expected a comma or )", b')').parse_next(input)?;
    Ok(Expression::Apply(function, items))
}

fn days(input: &mut Input) -> Result<Item> {
    let place = Place::of(spaces(input)?);
    (Caseless("days"), sign(b'(')).parse_next(input)?;
    let pattern = expect("expected a key pattern, such as \"dau:%Y-%m-%d\"", key).parse_next(input)?;
    let date = || {
        let date = key.verify_map(|text| parse_date(str::from_utf8(&text).ok()?));
        preceded(expect("expected a comma and a date", b','), expect("expected a real date, as YYYY-MM-DD", date))
    };
    let (from, to, _) = (date(), date(), expect("expected )", b')')).parse_next(input)?;
    Ok(Item::Days { pattern, from, to, place })
}

fn keys(input: &mut Input) -> Result<Item> {
    let place = Place::of(spaces(input)?);
    (Caseless("keys"), sign(b'(')).parse_next(input)?;
    let needs_quotes = "expected a glob in double quotes, such as \"country:*\"";
    let glob = terminated(expect(needs_quotes, key), expect(needs_quotes, b')')).parse_next(input)?;
    Ok(Item::Keys { glob, place })
}

fn key(input: &mut Input) -> Result<Vec<u8>> {
    alt((bare.map(<[u8]>::to_vec), quoted)).parse_next(input)
}

/// Signs such as `*`, `!` and `'` are left out: whoever writes one most likely expects it to do something, and would
/// get a missing key's count of 0.
fn bare<'a>(input: &mut Input<'a>) -> Result<&'a [u8]> {
    let start = *input;
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_-:.{}/@#=%$".contains(&byte);
    let word = take_while(1.., allowed).parse_next(input)?;
    let text = word.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let end = text.find(|character: char| !character.is_ascii() && !character.is_alphanumeric()).unwrap_or(text.len());
    if end < word.len() {
        return Err(refuse(&start[end..], "a key with this character needs plain double quotes"));
    }
    Ok(word)
}

fn quoted(input: &mut Input) -> Result<Vec<u8>> {
    let start = *input;
    let plain = take_till(1.., b"\"\\").map(Cow::Borrowed);
    let parts = repeat(0.., alt((plain, escape.map(|byte| Cow::Owned(vec![byte])))));
    let bytes = parts.fold(Vec::new, |mut bytes, part: Cow<[u8]>| {
        bytes.extend_from_slice(&part);
        bytes
    });
    let close =
        |input: &mut Input| b'"'.parse_next(input).map_err(|_: Mismatch| refuse(start, "this quote is never closed"));
    delimited(b'"', bytes, close).parse_next(input)
}

fn escape(input: &mut Input) -> Result<u8> {
    let start = *input;
    b'\\'.parse_next(input)?;
    let hex = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    dispatch! {any;
        byte @ (b'"' | b'\\') => empty.value(byte),
        b'n' => empty.value(b'\n'),
        b'r' => empty.value(b'\r'),
        b't' => empty.value(b'\t'),
        b'x' => take_while(2, AsChar::is_hex_digit).verify_map(hex),
        _ => fail,
    }
    .parse_next(input)
    .map_err(|_: Mismatch| refuse(start, r#"unknown escape: there are \", \\, \n, \r, \t and \xHH"#))
}
