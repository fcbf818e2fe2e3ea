//! Reads plain lists of ids. A list is scanned a block at a time, so its lines may be of any length.

use std::io::{BufRead, Read};

use anyhow::{Result, ensure};

use super::{
    id,
    lines::{self, Lines},
    list_header::Start,
    loader::{Loader, Passed, Row},
    margins::{self, Total},
};
use crate::transfer::quoted;

const BLOCK_BYTES: usize = 1 << 18;
/// The number of digits in the largest offset.
const OFFSET_DIGITS: usize = 10;
/// A line of up to this length is never divided between two blocks, so that it can be recognised as a comment.
const WHOLE_LINE_BYTES: usize = 4096;

/// `declared` is whether `--format` says that the input is a list.
pub fn read(mut text: impl Read, start: Start, declared: bool, loader: &mut Loader) -> Result<()> {
    let mut separators = [false; 256];
    for &byte in b"\n\r,;\t" {
        separators[usize::from(byte)] = true;
    }
    separators[usize::from(b' ')] = declared;
    separators[usize::from(b'|')] = start.boxed;
    let mut list = List {
        separators,
        declared,
        named: loader.takes_names(),
        has_words: loader.takes_names() && !start.has_only_ids(),
        header: start.header,
        line: start.line,
        after_cr: false,
        at_line_start: true,
        first_line: 0,
        last_line: 0,
        wide: false,
    };

    let mut block = Vec::with_capacity(2 * BLOCK_BYTES);
    while text.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? > 0 {
        let line_end = memchr::memrchr2(b'\n', b'\r', &block).filter(|end| block.len() - end <= WHOLE_LINE_BYTES);
        let last = line_end.or_else(|| block.iter().rposition(|&byte| list.separates(byte)));
        let whole = last.map_or(0, |last| last + 1);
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
            loader.add_id(Row { line: lines.number(), text: &name }, &name)?;
        }
    }
    Ok(())
}

struct List<'a> {
    separators: [bool; 256],
    /// Whether `--format` says that the input is a list. If so, the check for a table is skipped.
    declared: bool,
    named: bool,
    /// Whether an ordinary word, such as `total`, could be one of the ids.
    has_words: bool,
    /// The header's line, which files that were concatenated repeat.
    header: Option<&'a [u8]>,
    line: u64,
    after_cr: bool,
    at_line_start: bool,
    /// The numbers of the first and the last line that had an id. Both are zero until the first id.
    first_line: u64,
    last_line: u64,
    /// Whether any line had more than one id.
    wide: bool,
}

impl List<'_> {
    fn separates(&self, byte: u8) -> bool {
        self.separators[usize::from(byte)]
    }

    /// Adds the ids in `block`, which must end with a separator.
    fn scan(&mut self, mut block: &[u8], loader: &mut Loader) -> Result<()> {
        while !block.is_empty() {
            let (mut length, value) = leading_number(block);
            let offset =
                u32::try_from(value).ok().filter(|_| length > 0 && !self.named && self.separates(block[length]));
            // A number before a space may begin `3 rows in set`.
            if self.at_line_start
                && (offset.is_none() || block[length] == b' ')
                && let Some(kind) = self.passed(block)
            {
                let (line, _) = lines::split_first(block);
                loader.pass_over(kind, line);
                length = line.len();
            } else if let Some(offset) = offset {
                self.check_shape()?;
                loader.add_offset(offset)?;
            } else {
                length += block[length..].iter().take_while(|&&byte| !self.separates(byte)).count();
                self.add_irregular(&block[..length], loader)?;
            }
            let separator = block[length];
            let ends_crlf = separator == b'\n' && self.after_cr && length == 0;
            self.after_cr = separator == b'\r';
            self.at_line_start = matches!(separator, b'\n' | b'\r');
            self.line += u64::from(self.at_line_start && !ends_crlf);
            block = &block[length + 1..];
        }
        Ok(())
    }

    /// Returns the kind of the block's first line, if that line is whole and holds no id.
    fn passed(&self, block: &[u8]) -> Option<Passed> {
        let (line, rest) = lines::split_first(block);
        if line.len() == block.len() {
            return None;
        }
        if margins::is_frame(line) || margins::is_comment(line) {
            return Some(Passed::Frame);
        }
        if self.header == Some(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)) {
            return Some(Passed::Header);
        }
        let is_closing = || lines::of(rest).all(margins::is_filler);
        let total = Total::labelled(id::unquoted(line))?;
        (total == Total::Sure || (!self.has_words && is_closing())).then_some(Passed::Total)
    }

    /// The slow path: adds or rejects an item that is not a plain decimal offset.
    fn add_irregular(&mut self, text: &[u8], loader: &mut Loader) -> Result<()> {
        let row = Row { line: self.line, text };
        let id = id::unquoted(text);
        if id.is_empty() {
            return Ok(());
        }
        self.check_shape()?;
        if id.contains(&b'"') {
            return loader.reject(row, &format!("the id {} has a stray quote; a table needs --id-column", quoted(id)));
        }
        if !self.named && id.contains(&b' ') && id.iter().all(|byte| matches!(byte, b' ' | b'0'..=b'9')) {
            let cause = format!("{} may be one id or several; if spaces separate ids, use --format ids", quoted(id));
            return loader.reject(row, &cause);
        }
        loader.add_id(row, id)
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
