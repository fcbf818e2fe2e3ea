//! Reads lines of bounded length that end in LF, CRLF or CR.

use std::io::BufRead;

use anyhow::{Result, ensure};

/// The longest line or row of a table or of JSON Lines. Lists of ids have no such limit.
pub const ROW_BYTES: usize = 16 << 20;

pub struct Lines<R> {
    reader: R,
    number: u64,
    after_cr: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, number: 0, after_cr: false }
    }

    /// The number of the line that was read last, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Reads the next line into `line`, without the line ending. Returns false at the end of the input.
    pub fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        line.clear();
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                self.number += u64::from(!line.is_empty());
                return Ok(!line.is_empty());
            }
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let length = memchr::memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            line.extend_from_slice(&buffer[..length]);
            ensure!(line.len() <= ROW_BYTES, "line {} is over the limit of {} MiB", self.number + 1, ROW_BYTES >> 20);
            let ending = buffer.get(length).copied();
            self.reader.consume(length + usize::from(ending.is_some()));
            if let Some(ending) = ending {
                self.after_cr = ending == b'\r';
                self.number += 1;
                return Ok(true);
            }
        }
    }
}
