//! Bytes become commands: RESP arrays of bulk strings, and inline commands.
//!
//! A command stays in the input buffer until it is whole, and then leaves it without a copy. The parser remembers how
//! far it got, so its work is linear and its result is the same however the bytes were cut up. It allocates only for
//! bytes that have arrived, never for a declared length.

use std::ops::Range;

use bitshard_core::parse_integer;
use bytes::{Bytes, BytesMut};

use super::{
    args::Args,
    inline,
    limits::{COMMAND_BYTES, INLINE_BYTES, Limits},
};

/// A marker, a 64-bit integer and a carriage return fit in this.
const HEADER_BYTES: usize = 24;
/// Room for this many arguments is kept from one command to the next.
const KEPT_SPANS: usize = 1024;

/// The stream cannot be followed any further. Where Redis refuses the same bytes, this is Redis's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArrayLength,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("unauthenticated multibulk length")]
    StrangerArrayLength,
    #[error("unauthenticated bulk length")]
    StrangerBulkLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("a command may have at most {0} arguments")]
    TooManyArguments(usize),
    #[error("a command may take at most {COMMAND_BYTES} bytes")]
    CommandTooLong,
}

#[derive(Debug, Default)]
pub struct Parser {
    /// Where the arguments found so far lie.
    spans: Vec<Range<u32>>,
    /// How much of the command at the front of the input has been looked at.
    parsed: usize,
    /// How many arguments its array has yet to bring.
    awaited: usize,
}

impl Parser {
    /// Takes the command at the front of `input`, or returns `None` if more bytes are needed. Between calls, `input`
    /// may only be appended to. A blank line or an empty array is a command with no arguments.
    pub fn parse(&mut self, input: &mut BytesMut, limits: &Limits) -> Result<Option<Args<'_>>, ProtocolError> {
        if self.parsed == 0 {
            self.spans.clear();
            self.spans.shrink_to(KEPT_SPANS);
        }
        let bytes = match input.first() {
            None => None,
            Some(b'*') => self.array(input, limits)?,
            Some(_) => self.inline(input)?,
        };
        let Some(bytes) = bytes else { return Ok(None) };
        self.parsed = 0;
        Ok(Some(Args::new(bytes, &self.spans)))
    }

    fn array(&mut self, input: &mut BytesMut, limits: &Limits) -> Result<Option<Bytes>, ProtocolError> {
        if self.parsed == 0 {
            let Some((count, header_bytes)) = header(input, ProtocolError::ArrayLength)? else { return Ok(None) };
            self.awaited = match count.max(0) as usize {
                count if count <= limits.arguments => count,
                count if count > i32::MAX as usize => return Err(ProtocolError::ArrayLength),
                _ if limits.is_stranger => return Err(ProtocolError::StrangerArrayLength),
                _ => return Err(ProtocolError::TooManyArguments(limits.arguments)),
            };
            self.parsed = header_bytes;
        }
        while self.awaited > 0 {
            let rest = &input[self.parsed..];
            match rest.first() {
                None => return Ok(None),
                Some(b'$') => {}
                Some(&other) => return Err(ProtocolError::NotBulk(other)),
            }
            let Some((length, header_bytes)) = header(rest, ProtocolError::BulkLength)? else { return Ok(None) };
            let length = match usize::try_from(length) {
                Ok(length) if length <= limits.argument_bytes => length,
                Ok(length) if length <= Limits::AUTHENTICATED.argument_bytes => {
                    return Err(ProtocolError::StrangerBulkLength);
                }
                _ => return Err(ProtocolError::BulkLength),
            };
            let start = self.parsed + header_bytes;
            // Like Redis, this skips the two bytes after a string without looking at them.
            let next = start + length + 2;
            if next > COMMAND_BYTES {
                return Err(ProtocolError::CommandTooLong);
            }
            if next > input.len() {
                return Ok(None);
            }
            self.spans.push(start as u32..(start + length) as u32);
            self.parsed = next;
            self.awaited -= 1;
        }
        Ok(Some(input.split_to(self.parsed).freeze()))
    }

    fn inline(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, ProtocolError> {
        let allowed = &input[..input.len().min(INLINE_BYTES)];
        let Some(found) = allowed[self.parsed..].iter().position(|&byte| byte == b'\n') else {
            self.parsed = allowed.len();
            return if self.parsed == INLINE_BYTES { Err(ProtocolError::InlineTooLong) } else { Ok(None) };
        };
        let newline = self.parsed + found;
        let mut line = input.split_to(newline + 1);
        inline::split(&mut line[..newline], &mut self.spans).ok_or(ProtocolError::UnbalancedQuotes)?;
        Ok(Some(line.freeze()))
    }
}

/// The number in a line such as `$12\r\n`, and the line's length, once it has all arrived.
fn header(bytes: &[u8], malformed: ProtocolError) -> Result<Option<(i64, usize)>, ProtocolError> {
    match bytes.iter().take(HEADER_BYTES).position(|&byte| byte == b'\r') {
        Some(end) if end + 2 <= bytes.len() => Ok(Some((parse_integer(&bytes[1..end]).ok_or(malformed)?, end + 2))),
        None if bytes.len() >= HEADER_BYTES => Err(malformed),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    type Parsed = (Vec<Vec<Bytes>>, Option<ProtocolError>);

    fn parse_in_pieces(bytes: &[u8], piece_bytes: usize) -> Parsed {
        let (mut parser, mut input, mut commands) = (Parser::default(), BytesMut::new(), Vec::new());
        for piece in bytes.chunks(piece_bytes) {
            input.extend_from_slice(piece);
            loop {
                match parser.parse(&mut input, &Limits::AUTHENTICATED) {
                    Ok(Some(mut args)) => commands.push(args.rest().collect()),
                    Ok(None) => break,
                    Err(error) => return (commands, Some(error)),
                }
            }
        }
        (commands, None)
    }

    #[test]
    fn a_declared_length_reserves_nothing() {
        let (mut parser, mut input) = (Parser::default(), BytesMut::from("*2000000\r\n$536870912\r\nab"));
        let capacity = input.capacity();
        assert!(parser.parse(&mut input, &Limits::AUTHENTICATED).unwrap().is_none());
        assert_eq!((input.capacity(), parser.spans.capacity()), (capacity, 0));
    }

    #[test]
    fn a_command_is_refused_once_it_declares_too_much() {
        let mut parser = Parser { spans: Vec::new(), parsed: COMMAND_BYTES - 20, awaited: 1 };
        // Zeroed pages that are never touched cost nothing.
        let mut input = BytesMut::zeroed(COMMAND_BYTES);
        input[0] = b'*';
        input[parser.parsed..][..5].copy_from_slice(b"$14\r\n");
        assert_eq!(parser.parse(&mut input, &Limits::AUTHENTICATED).err(), Some(ProtocolError::CommandTooLong));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_arguments_survive_both_encodings(command in vec(vec(any::<u8>(), 0..40), 0..6), piece in 1..50usize) {
            let mut bytes = format!("*{}\r\n", command.len()).into_bytes();
            for argument in &command {
                bytes.extend([format!("${}\r\n", argument.len()).as_bytes(), argument, b"\r\n"].concat());
            }
            for argument in &command {
                bytes.extend(format!("\"{}\" ", argument.escape_ascii()).into_bytes());
            }
            bytes.push(b'\n');
            let command: Vec<Bytes> = command.into_iter().map(Bytes::from).collect();
            prop_assert_eq!(parse_in_pieces(&bytes, piece), (vec![command.clone(), command], None));
        }

        #[test]
        fn cutting_changes_nothing(
            words in vec(select(&["*1\r\n", "*2\r\n", "$1\r\n", "a\r\n", "*", "$", "-", "9", "\r", "\n", "\"", "'", "\\", "x4", " "][..]), 1..30),
            piece in 1..5usize,
        ) {
            let bytes = words.concat().into_bytes();
            prop_assert_eq!(parse_in_pieces(&bytes, piece), parse_in_pieces(&bytes, bytes.len()));
        }
    }
}
