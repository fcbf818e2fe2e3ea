//! Reads ids that are printed as an array, as SQL, JSON and programming languages do: `[1, 2]`, `{ann,"b c"}`,
//! `('a', 'b')`. The whole array may be in quotes, as one cell of a CSV file is. It may be of any length.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};

use super::{
    id, json,
    lines::{self, Bytes},
    list_header::Start,
    loader::{Loader, Passed, Row},
    margins,
};
use crate::transfer::quoted;

/// Enough for quotes around an array of rows.
const DEPTH: usize = 4;
/// As SQL and NumPy write it.
const PREFIXES: [&[u8]; 2] = [b"ARRAY", b"array"];

fn closer(opener: u8) -> Option<u8> {
    b"[{(".iter().position(|&known| known == opener).map(|index| b"]})"[index])
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// Whether a text starts with an array. Among names, `[deleted]`, `{tag}:7` and a GUID in braces are not arrays.
pub fn begins(text: &[u8], named: bool) -> bool {
    let line = lines::split_first(text).0.trim_ascii();
    let is_wrapped = line.first().copied().is_some_and(is_quote);
    let inner = &line[usize::from(is_wrapped)..];
    let inner = PREFIXES.iter().find_map(|prefix| inner.strip_prefix(*prefix)).unwrap_or(inner);
    let Some((end, items)) = inner.split_first().and_then(|(&first, items)| Some((closer(first)?, items))) else {
        return is_wrapped && is_numbers(inner.strip_suffix(&line[..1]).unwrap_or(inner));
    };
    let items = items.trim_ascii();
    let nested = items.iter().take_while(|&&byte| closer(byte).is_some()).count();
    match items.get(nested) {
        _ if json::begins_object(inner) => return false,
        None => return true,
        Some(&first) if is_quote(first) || (nested > 0 && first.is_ascii_digit()) => return true,
        // An accountant's `(5)` is a negative number.
        Some(_) if !named && end != b')' => return true,
        Some(_) => {}
    }
    let mut parts = items.splitn(2, |&byte| byte == end);
    let (items, after) = (parts.next().unwrap_or_default(), parts.next());
    let is_plain = items.iter().all(|byte| matches!(byte, b'0'..=b'9' | b' ')) || items.contains(&b'@');
    after.is_none_or(|after| after.iter().all(|byte| b"\"';".contains(byte)))
        && (items.contains(&b',') || (is_plain && end != b')'))
}

/// Whether a text is numbers with commas between them, and cannot be one number with thousands separators.
fn is_numbers(text: &[u8]) -> bool {
    let groups = || text.split(|&byte| byte == b',');
    let is_grouped = groups().take(1).all(|first| first.len() <= 3) && groups().skip(1).all(|group| group.len() == 3);
    text.contains(&b',') && !is_grouped && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b',' | b' '))
}

/// `declared` is whether `--format` says that every value is an id.
pub fn read(text: impl BufRead, start: Start, declared: bool, loader: &mut Loader) -> Result<()> {
    let mut scanner = Scanner::new(text, start.head, start.line);
    while let Some((line, piece)) = scanner.next()? {
        let row = Row { line, text: &scanner.text };
        ensure!(
            declared || !scanner.may_be_table(),
            "line {line}: there are several arrays, and several values in one, so they may be the rows of a table; \
             give --format ids if every value is an id"
        );
        match piece {
            Piece::Item => loader.add_id(row, row.text)?,
            Piece::Bad(cause) => loader.reject(row, &format!("{} {cause}", quoted(row.text)))?,
            Piece::Outside if margins::is_filler(row.text) => loader.pass_over(Passed::Frame, row.text),
            Piece::Outside => loader.reject(row, &format!("{} is outside the array", quoted(row.text)))?,
        }
    }
    Ok(())
}

/// Returns the ids in a cell of a table, or `None` if the cell is not an array.
#[inline]
pub fn in_cell(cell: &[u8], named: bool) -> Option<Result<Vec<Vec<u8>>>> {
    // In a cell, `(7,eu)` is likelier to be one id of two parts.
    (matches!(cell.first(), Some(b'[' | b'{')) && begins(cell, named)).then(|| {
        let (mut scanner, mut ids) = (Scanner::new(cell, cell, 1), Vec::new());
        while let Some((_, piece)) = scanner.next()? {
            ensure!(matches!(piece, Piece::Item) && !scanner.may_be_table());
            ids.push(scanner.text.clone());
        }
        Ok(ids)
    })
}

/// What the scanner has read into its `text`.
enum Piece {
    Item,
    Bad(&'static str),
    /// The rest of a line, outside any array.
    Outside,
}

struct Scanner<R> {
    bytes: Bytes<R>,
    text: Vec<u8>,
    /// The byte that the first array starts with. Only the same byte starts another, so `(1 row)` does not.
    opener: Option<u8>,
    /// The bytes that will close what is open, outermost first.
    closers: Vec<u8>,
    /// Whether spaces separate items, as NumPy prints them.
    spaced: bool,
    items_in_array: u64,
    filled_arrays: u64,
    has_wide_array: bool,
}

impl<R: BufRead> Scanner<R> {
    fn new(text: R, head: &[u8], line: u64) -> Self {
        Self {
            bytes: Bytes::new(text, line),
            text: Vec::new(),
            opener: head.trim_ascii().first().copied(),
            closers: Vec::new(),
            spaced: !head.contains(&b','),
            items_in_array: 0,
            filled_arrays: 0,
            has_wide_array: false,
        }
    }

    fn may_be_table(&self) -> bool {
        self.filled_arrays > 1 && self.has_wide_array
    }

    /// Reads the next piece, and returns it with the number of its line.
    fn next(&mut self) -> Result<Option<(u64, Piece)>> {
        loop {
            while self.bytes.take_if(|byte| byte.is_ascii_whitespace() || b",;".contains(&byte))?.is_some() {}
            let line = self.bytes.line();
            let (byte, end) = match (self.bytes.peek()?, self.closers.last()) {
                (None, None) => return Ok(None),
                (None, Some(_)) => bail!("line {line}: the array is not closed, so the file may be cut off"),
                (Some(byte), end) => (byte, end.copied()),
            };
            match end {
                None if Some(byte) != self.opener => {
                    self.bytes.take_until(&mut self.text, |_| false)?;
                    return Ok(Some((line, Piece::Outside)));
                }
                None => self.open()?,
                Some(end) if byte == end => {
                    self.bytes.take()?;
                    self.closers.pop();
                }
                Some(end) if closer(byte).is_some() || (is_quote(end) && byte.eq_ignore_ascii_case(&b'a')) => {
                    self.open()?
                }
                Some(end) => {
                    self.items_in_array += 1;
                    self.filled_arrays += u64::from(self.items_in_array == 1);
                    self.has_wide_array |= self.items_in_array > 1;
                    let piece = if is_quote(byte) { self.quoted_item(byte)? } else { self.bare_item(end)? };
                    return Ok(Some((line, piece)));
                }
            }
        }
    }

    fn open(&mut self) -> Result<()> {
        let line = self.bytes.line();
        while self.bytes.take_if(|byte| PREFIXES[0].contains(&byte.to_ascii_uppercase()))?.is_some() {}
        let end = self.bytes.take()?.and_then(|byte| if is_quote(byte) { Some(byte) } else { closer(byte) });
        self.closers.push(end.with_context(|| format!("line {line}: there is text outside the array"))?);
        ensure!(self.closers.len() <= DEPTH, "line {line}: arrays are nested more than {DEPTH} deep");
        self.items_in_array = 0;
        Ok(())
    }

    fn bare_item(&mut self, end: u8) -> Result<Piece> {
        let spaced = self.spaced;
        self.bytes.take_until(&mut self.text, |byte| byte == b',' || byte == end || (spaced && byte == b' '))?;
        Ok(match id::unquoted(&self.text) {
            b"..." => Piece::Bad("stands for ids that were left out when the array was printed"),
            item if item.iter().any(|byte| b"\"[]{}".contains(byte)) => Piece::Bad("has a stray quote or bracket"),
            _ => Piece::Item,
        })
    }

    /// Reads an item in quotes. It may double a quote, as SQL does, or have JSON's escapes.
    fn quoted_item(&mut self, quote: u8) -> Result<Piece> {
        let line = self.bytes.line();
        let unclosed = || format!("line {line}: a quote is opened and not closed");
        let mut literal = vec![b'"'];
        self.take_unwrapped()?;
        loop {
            match self.take_unwrapped()?.filter(|byte| !b"\n\r".contains(byte)).with_context(unclosed)? {
                b'\\' => match self.take_unwrapped()?.with_context(unclosed)? {
                    b'\'' => literal.push(b'\''),
                    escaped => literal.extend([b'\\', escaped]),
                },
                byte if byte == quote && self.bytes.peek()? != Some(quote) => break,
                byte => {
                    if byte == quote {
                        self.take_unwrapped()?;
                    }
                    literal.extend((byte == b'"').then_some(b'\\').into_iter().chain([byte]));
                }
            }
            self.bytes.check_length(&literal)?;
        }
        literal.push(b'"');
        let is_apart = |next: u8| next.is_ascii_whitespace() || next == b',' || self.closers.last() == Some(&next);
        ensure!(self.bytes.peek()?.is_none_or(is_apart), "line {line}: text follows a closing quote in the array");
        let decoded = serde_json::from_slice::<String>(&literal);
        let piece = if decoded.is_ok() { Piece::Item } else { Piece::Bad("has an unknown escape, or is not UTF-8") };
        self.text = decoded.map_or(literal, String::into_bytes);
        Ok(piece)
    }

    /// Takes one byte of an item. Where the whole array is in quotes, each such quote inside it is written twice.
    fn take_unwrapped(&mut self) -> Result<Option<u8>> {
        let byte = self.bytes.take()?;
        if byte.is_some_and(is_quote) && byte == self.closers.first().copied() {
            self.bytes.take_if(|next| Some(next) == byte)?;
        }
        Ok(byte)
    }
}
