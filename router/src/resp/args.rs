//! A command's arguments, taken one at a time, and read as strictly as Redis reads them.

use std::{borrow::Cow, ops::Range};

use bitshard_core::{Db, Error, Offset, Offsets, parse_integer};
use bytes::Bytes;

/// An error reply's code and text. It is bytes, since it may quote a client's bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorReply(pub Cow<'static, [u8]>);

pub const SYNTAX: ErrorReply = ErrorReply::new("ERR syntax error");
pub const NOT_AN_INTEGER: ErrorReply = ErrorReply::new("ERR value is not an integer or out of range");
pub const NOT_UTF8: ErrorReply = ErrorReply::new("ERR a report's arguments must be UTF-8");
pub const BAD_OFFSET: ErrorReply = ErrorReply::new("ERR bit offset is not an integer or out of range");
/// How much of a client's text an error quotes.
pub const QUOTED_BYTES: usize = 128;

impl ErrorReply {
    pub const fn new(text: &'static str) -> Self {
        Self(Cow::Borrowed(text.as_bytes()))
    }

    /// Returns an error with a client's text in the middle of it.
    pub fn quoting(before: &str, text: &[u8], after: &str) -> Self {
        Self([before.as_bytes(), quotable(text, QUOTED_BYTES), after.as_bytes()].concat().into())
    }

    pub fn wrong_arity(command: &str) -> Self {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }
}

impl From<String> for ErrorReply {
    fn from(text: String) -> Self {
        Self(text.into_bytes().into())
    }
}

impl From<Error> for ErrorReply {
    fn from(error: Error) -> Self {
        format!("{} {error}", error.wire_codes().1).into()
    }
}

/// Returns at most `limit` bytes of `text`, up to its first NUL. That is what Redis sees of an argument as a C string.
pub fn quotable(text: &[u8], limit: usize) -> &[u8] {
    &text[..text.iter().take(limit).take_while(|&&byte| byte != 0).count()]
}

/// An option's name in upper case, to match on. Its room exceeds any real name, so cutting makes no false match.
pub struct Keyword {
    letters: [u8; 16],
    length: usize,
}

impl Keyword {
    pub fn of(text: &[u8]) -> Self {
        let mut letters = [0; 16];
        let text = quotable(text, letters.len());
        letters[..text.len()].copy_from_slice(text);
        letters.make_ascii_uppercase();
        Self { letters, length: text.len() }
    }

    pub fn get(&self) -> &[u8] {
        &self.letters[..self.length]
    }
}

/// The arguments not yet taken. Taking one that is not there is a syntax error.
#[derive(Clone)]
pub struct Args<'a> {
    bytes: Bytes,
    spans: &'a [Range<u32>],
}

impl<'a> Args<'a> {
    pub(super) fn new(bytes: Bytes, spans: &'a [Range<u32>]) -> Self {
        Self { bytes, spans }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Returns how many bytes the whole command took to send.
    pub fn wire_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Looks at an argument without taking it.
    pub fn peek(&self, ahead: usize) -> Option<&[u8]> {
        self.spans.get(ahead).map(|span| &self.bytes[span.start as usize..span.end as usize])
    }

    fn take(&mut self) -> Result<Range<usize>, ErrorReply> {
        let span = self.spans.split_off_first().ok_or(SYNTAX)?;
        Ok(span.start as usize..span.end as usize)
    }

    pub fn slice(&mut self) -> Result<&[u8], ErrorReply> {
        self.take().map(|span| &self.bytes[span])
    }

    /// Shares the input buffer, so whatever outlives its command must be copied instead.
    pub fn bytes(&mut self) -> Result<Bytes, ErrorReply> {
        self.take().map(|span| self.bytes.slice(span))
    }

    pub fn rest(&mut self) -> impl Iterator<Item = Bytes> {
        (0..self.len()).map_while(|_| self.bytes().ok())
    }

    pub fn text(&mut self) -> Result<String, ErrorReply> {
        let text = str::from_utf8(self.slice()?);
        text.map(str::to_owned).map_err(|_| NOT_UTF8)
    }

    pub fn keyword(&mut self) -> Result<Keyword, ErrorReply> {
        self.slice().map(Keyword::of)
    }

    pub fn integer(&mut self) -> Result<i64, ErrorReply> {
        parse_integer(self.slice()?).ok_or(NOT_AN_INTEGER)
    }

    /// Takes an integer from `least` to `most`. The error calls it `what`.
    pub fn bounded(&mut self, what: &str, least: u64, most: u64) -> Result<u64, ErrorReply> {
        let number = u64::try_from(self.integer()?).ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("ERR {what} must be between {least} and {most}").into())
    }

    pub fn offset(&mut self) -> Result<Offset, ErrorReply> {
        parse_integer(self.slice()?).and_then(Offset::new).ok_or(BAD_OFFSET)
    }

    pub fn offsets(&mut self) -> Result<Offsets, ErrorReply> {
        (0..self.len()).map(|_| self.offset()).collect()
    }

    pub fn bit(&mut self) -> Result<bool, ErrorReply> {
        match self.slice()? {
            b"0" => Ok(false),
            b"1" => Ok(true),
            _ => Err(ErrorReply::new("ERR bit is not an integer or out of range")),
        }
    }

    pub fn database(&mut self) -> Result<Db, ErrorReply> {
        let too_wide = ErrorReply::new("ERR value is out of range, value must between -2147483648 and 2147483647");
        let index = i32::try_from(self.integer()?).map_err(|_| too_wide)?;
        u32::try_from(index).ok().and_then(Db::new).ok_or(ErrorReply::new("ERR DB index is out of range"))
    }

    /// Refuses any argument that is left over.
    pub fn end(&self) -> Result<(), ErrorReply> {
        if self.is_empty() { Ok(()) } else { Err(SYNTAX) }
    }
}
