//! Reads lines of bounded length that end in LF, CRLF or CR.

use std::{collections::VecDeque, io::BufRead};

use anyhow::{Result, ensure};

/// The longest line or row of a table or of JSON Lines. Lists of ids have no such limit.
pub const ROW_BYTES: usize = 16 << 20;

pub struct Lines<R> {
    reader: R,
    number: u64,
    after_cr: bool,
    /// The lines that `peek` has seen, and `read` has not returned yet.
    ahead: VecDeque<Vec<u8>>,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, number: 0, after_cr: false, ahead: VecDeque::new() }
    }

    /// The number of the line that was read last, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Reads the next line into `line`, without the line ending. Returns false at the end of the input.
    pub fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        let found = match self.ahead.pop_front() {
            Some(next) => {
                *line = next;
                true
            }
            None => self.fetch(line)?,
        };
        self.number += u64::from(found);
        Ok(found)
    }

    /// Returns a later line, where 0 is the next. All the lines up to it stay in memory until they are read.
    pub fn peek(&mut self, index: usize) -> Result<Option<&[u8]>> {
        while self.ahead.len() <= index {
            let mut line = Vec::new();
            if !self.fetch(&mut line)? {
                return Ok(None);
            }
            self.ahead.push_back(line);
        }
        Ok(Some(&self.ahead[index]))
    }

    fn fetch(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        let number = self.number + self.ahead.len() as u64 + 1;
        line.clear();
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok(!line.is_empty());
            }
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let length = memchr::memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            line.extend_from_slice(&buffer[..length]);
            ensure!(line.len() <= ROW_BYTES, "line {number} is over the limit of {} MiB", ROW_BYTES >> 20);
            let ending = buffer.get(length).copied();
            self.reader.consume(length + usize::from(ending.is_some()));
            if let Some(ending) = ending {
                self.after_cr = ending == b'\r';
                return Ok(true);
            }
        }
    }
}

/// Splits off the first line of `text`. Returns it without its line ending, and the rest.
pub fn split_first(text: &[u8]) -> (&[u8], &[u8]) {
    let (line, rest) = text.split_at(memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()));
    (line, rest.strip_prefix(b"\r\n").unwrap_or(rest.get(1..).unwrap_or_default()))
}

/// Yields the lines of a text that is in memory.
pub fn of(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (line, rest) = (!text.is_empty()).then(|| split_first(text))?;
        text = rest;
        Some(line)
    })
}

/// Reads a text a byte at a time, for formats whose lines may be of any length.
pub struct Bytes<R> {
    reader: R,
    line: u64,
    after_cr: bool,
}

impl<R: BufRead> Bytes<R> {
    pub fn new(reader: R, line: u64) -> Self {
        Self { reader, line, after_cr: false }
    }

    /// The number of the line that the next byte is on.
    pub fn line(&self) -> u64 {
        self.line
    }

    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.reader.fill_buf()?.first().copied())
    }

    /// Takes the next byte, if there is one and it is wanted.
    #[inline]
    pub fn take_if(&mut self, wanted: impl FnOnce(u8) -> bool) -> Result<Option<u8>> {
        let Some(byte) = self.peek()?.filter(|&byte| wanted(byte)) else { return Ok(None) };
        self.reader.consume(1);
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_cr));
        self.after_cr = byte == b'\r';
        Ok(Some(byte))
    }

    pub fn take(&mut self) -> Result<Option<u8>> {
        self.take_if(|_| true)
    }

    /// Replaces `text` with the bytes up to the end of the line, or up to an earlier byte that `ends` it.
    pub fn take_until(&mut self, text: &mut Vec<u8>, ends: impl Fn(u8) -> bool) -> Result<()> {
        text.clear();
        while let Some(byte) = self.take_if(|byte| !matches!(byte, b'\n' | b'\r') && !ends(byte))? {
            text.push(byte);
            self.check_length(text)?;
        }
        Ok(())
    }

    /// Fails if a value that is being read has outgrown a row.
    pub fn check_length(&self, value: &[u8]) -> Result<()> {
        ensure!(value.len() <= ROW_BYTES, "line {}: a value is over the limit of {} MiB", self.line, ROW_BYTES >> 20);
        Ok(())
    }
}
