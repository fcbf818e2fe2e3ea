//! Reads plain lists of ids. A list is scanned a block at a time, so its lines may be of any length.

use std::io::{BufRead, Read};

use anyhow::{Result, bail, ensure};

use super::{
    lines::Lines,
    loader::{Loader, Row},
    options::Options,
    table::plain_name,
};
use crate::transfer::quoted;

const BLOCK_BYTES: usize = 1 << 18;
/// The number of digits in the largest offset.
const OFFSET_DIGITS: usize = 10;
/// Words that, at the start of a list, are far more likely to be a header than a user id.
const HEADERS: [&str; 8] = ["id", "ids", "uid", "uuid", "user", "userid", "name", "email"];

pub fn read(mut text: impl Read, options: &Options, loader: &mut Loader) -> Result<()> {
    let declared = options.format.is_some();
    let mut separators = [false; 256];
    for &byte in b"\n\r,;\t" {
        separators[usize::from(byte)] = true;
    }
    separators[usize::from(b' ')] = declared;
    let named = options.dictionary.is_some();
    let mut list =
        List { separators, declared, named, line: 1, after_cr: false, first_line: 0, last_line: 0, wide: false };

    let mut block = Vec::with_capacity(2 * BLOCK_BYTES);
    while text.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? > 0 {
        let whole = block.iter().rposition(|&byte| list.separates(byte)).map_or(0, |last| last + 1);
        list.scan(&block[..whole], loader)?;
        block.drain(..whole);
        ensure!(
            block.len() < BLOCK_BYTES,
            "line {}: {} is not an id; if spaces separate ids, use --format ids",
            list.line,
            quoted(&block)
        );
    }
    block.push(b'\n');
    list.scan(&block, loader)
}

pub fn read_names(mut lines: Lines<impl BufRead>, loader: &mut Loader) -> Result<()> {
    let mut name = Vec::new();
    while lines.read(&mut name)? {
        if !name.is_empty() {
            loader.add(Row { line: lines.number(), text: &name }, &name, None)?;
        }
    }
    Ok(())
}

struct List {
    separators: [bool; 256],
    /// Whether `--format` says that the input is a list. If so, the checks for a header or a table are skipped.
    declared: bool,
    named: bool,
    line: u64,
    after_cr: bool,
    /// The numbers of the first and the last line that had an id. Both are zero until the first id.
    first_line: u64,
    last_line: u64,
    /// Whether any line had more than one id.
    wide: bool,
}

impl List {
    fn separates(&self, byte: u8) -> bool {
        self.separators[usize::from(byte)]
    }

    /// Adds the ids in `block`, which must end with a separator.
    fn scan(&mut self, mut block: &[u8], loader: &mut Loader) -> Result<()> {
        while !block.is_empty() {
            let (mut length, value) = leading_number(block);
            match u32::try_from(value) {
                Ok(offset) if length > 0 && !self.named && self.separates(block[length]) => {
                    self.check_shape()?;
                    loader.add_offset(offset)?;
                }
                _ => {
                    length += block[length..].iter().take_while(|&&byte| !self.separates(byte)).count();
                    self.add_irregular(&block[..length], loader)?;
                }
            }
            let separator = block[length];
            let ends_crlf = separator == b'\n' && self.after_cr && length == 0;
            self.after_cr = separator == b'\r';
            self.line += u64::from(matches!(separator, b'\n' | b'\r') && !ends_crlf);
            block = &block[length + 1..];
        }
        Ok(())
    }

    /// The slow path: adds or rejects an item that is not a plain decimal offset.
    fn add_irregular(&mut self, text: &[u8], loader: &mut Loader) -> Result<()> {
        let row = Row { line: self.line, text };
        let id = text.trim_ascii();
        let id = id.strip_prefix(b"\"").and_then(|id| id.strip_suffix(b"\"")).unwrap_or(id);
        if id.is_empty() {
            return Ok(());
        }
        if self.first_line == 0 && !self.declared && HEADERS.contains(&plain_name(id).as_str()) {
            bail!(
                "line {}: {} looks like a header; give --id-column {1}, or --format ids if it is an id",
                row.line,
                quoted(id)
            );
        }
        self.check_shape()?;
        if id.contains(&b'"') {
            return loader.reject(row, &format!("the id {} has a stray quote; a table needs --id-column", quoted(id)));
        }
        if !self.named && id.contains(&b' ') && id.iter().all(|byte| matches!(byte, b' ' | b'0'..=b'9')) {
            let cause = format!("{} may be one id or several; if spaces separate ids, use --format ids", quoted(id));
            return loader.reject(row, &cause);
        }
        loader.add(row, id, None)
    }

    /// Records that the current line has an id. Fails if an undeclared list has both several lines and several values
    /// on a line: the input may be a table or use thousands separators, and would then set the wrong bits.
    #[inline]
    fn check_shape(&mut self) -> Result<()> {
        self.wide |= self.last_line == self.line;
        self.last_line = self.line;
        if self.first_line == 0 {
            self.first_line = self.line;
        }
        ensure!(
            self.declared || !self.wide || self.first_line == self.line,
            "line {}: there are several lines, and several values on a line; give --id-column if this is a table, \
             --format ids if every value is an id, or --format names if every line is one name",
            self.line
        );
        Ok(())
    }
}

/// Returns the length and value of the number at the start of `text`, reading at most `OFFSET_DIGITS` digits.
#[inline]
fn leading_number(text: &[u8]) -> (usize, u64) {
    let digits = text.iter().take(OFFSET_DIGITS).map(|byte| byte.wrapping_sub(b'0')).take_while(|&digit| digit < 10);
    digits.fold((0, 0), |(length, value), digit| (length + 1, value * 10 + u64::from(digit)))
}
