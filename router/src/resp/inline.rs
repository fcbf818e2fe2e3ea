//! Splits an inline command into words, with Redis's quoting.
//!
//! Double quotes take `\xHH` and C's escapes; single quotes take only `\'`. A quote may open in the middle of a word,
//! and its closing quote must end the word.

use std::ops::Range;

/// Unescapes `line` in place, which only ever shortens it, and notes where its words lie. `None`: unbalanced quotes.
pub fn split(line: &mut [u8], spans: &mut Vec<Range<u32>>) -> Option<()> {
    let mut read = 0;
    while let Some(blanks) = line[read..].iter().position(|&byte| !is_space(byte)) {
        read += blanks;
        let start = read;
        read += line[read..].iter().take_while(|byte| !b" \t\r\"'".contains(byte)).count();
        let mut written = read;
        if let Some(&quote @ (b'"' | b'\'')) = line.get(read) {
            read += 1;
            while *line.get(read)? != quote {
                let (byte, width) = unescape(&line[read..], quote);
                line[written] = byte;
                written += 1;
                read += width;
            }
            read += 1;
            if line.get(read).is_some_and(|&byte| !is_space(byte)) {
                return None;
            }
        }
        spans.push(start as u32..written as u32);
    }
    Some(())
}

/// The first byte that quoted text stands for, and how many bytes spell it.
fn unescape(text: &[u8], quote: u8) -> (u8, usize) {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    match (quote, text) {
        (b'"', &[b'\\', b'x', high, low, ..]) if let (Some(high), Some(low)) = (digit(high), digit(low)) => {
            ((high * 16 + low) as u8, 4)
        }
        (b'"', [b'\\', b'n', ..]) => (b'\n', 2),
        (b'"', [b'\\', b'r', ..]) => (b'\r', 2),
        (b'"', [b'\\', b't', ..]) => (b'\t', 2),
        (b'"', [b'\\', b'b', ..]) => (0x08, 2),
        (b'"', [b'\\', b'a', ..]) => (0x07, 2),
        (b'"', &[b'\\', other, ..]) => (other, 2),
        (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
        _ => (text[0], 1),
    }
}

/// C's `isspace`, which unlike Rust's includes the vertical tab.
fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}
