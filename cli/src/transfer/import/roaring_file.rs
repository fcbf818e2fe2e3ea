//! Reads one Roaring bitmap in the portable format, of 32 or 64 bits. It may be bytes, or the hex or base64 in which a
//! database prints bytes. A bitmap is checked whole before any of it is imported.

use std::io::{BufRead, BufReader, Cursor, Read};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::{
    id, lines,
    loader::{Loader, Row},
    margins,
    options::Options,
};

pub const NO_COLUMNS: &str = "a Roaring file has no columns; leave out --id-column";
const NOT_WHOLE: &str = "not a whole portable Roaring bitmap";

/// The size limit for a bitmap, which is read into memory whole. A fully dense one takes a little over 512 MiB.
const ROARING_BYTES: u64 = 520 << 20;
/// Enough for such a bitmap as lines of hex.
const ENCODED_BYTES: u64 = ROARING_BYTES * 21 / 10;
/// The cookie of a bitmap without run containers.
const PLAIN_COOKIE: &[u8] = b"\x3a\x30\0\0";
/// The cookie of a bitmap with run containers. The number of its containers, less one, follows it.
const RUN_COOKIE: &[u8] = b"\x3b\x30";
/// A 64-bit bitmap is a count of 8 bytes, and so many 32-bit bitmaps, each after the 4 high bytes of its ids.
const WIDE_HEADER_BYTES: usize = 12;
const EMPTY_WIDE: [u8; 8] = [0; 8];

pub fn is_binary(head: &[u8]) -> bool {
    has_cookie(head) || is_wide(head) || head == EMPTY_WIDE
}

fn has_cookie(bytes: &[u8]) -> bool {
    bytes.starts_with(PLAIN_COOKIE) || bytes.starts_with(RUN_COOKIE)
}

fn is_wide(bytes: &[u8]) -> bool {
    bytes.get(WIDE_HEADER_BYTES..).is_some_and(has_cookie) && bytes[3..8] == [0; 5]
}

/// Whether a text starts with a bitmap in hex or base64. One hash in 65,536 starts with the short cookie, so that
/// cookie counts only if the keys of the containers follow it in order.
#[inline]
pub fn is_encoded(text: &[u8]) -> bool {
    const SURE_KEYS: usize = 16;
    if !may_be_encoded(text) {
        return false;
    }
    let mut digits = digits(text);
    digits.truncate(digits.len() / 4 * 4);
    let Some(bytes) = decode(&digits) else { return false };
    let &[0x3b, 0x30, low, high, ref rest @ ..] = &bytes[..] else { return has_cookie(&bytes) || is_wide(&bytes) };
    let count = usize::from(u16::from_le_bytes([low, high])) + 1;
    let descriptions = rest.get(count.div_ceil(8)..).unwrap_or_default().chunks_exact(4).take(count);
    let keys: Vec<_> = descriptions.map(|bytes| u16::from_le_bytes([bytes[0], bytes[1]])).collect();
    keys.len() >= count.min(SURE_KEYS) && keys.is_sorted_by(|key, next| key < next)
}

/// A quick test that nearly every id fails: it looks for a cookie, or for the zeros in a 64-bit bitmap's count.
#[inline]
fn may_be_encoded(text: &[u8]) -> bool {
    let text = text.trim_ascii_start();
    let text = without_prefix(text.strip_prefix(b"\"").or(text.strip_prefix(b"'")).unwrap_or(text));
    matches!(text, [b'3', b'a' | b'A' | b'b' | b'B', b'3', b'0', ..] | [b'O', b'j' | b'z', ..])
        || text.get(6..16).is_some_and(|zeros| zeros == b"0000000000")
        || text.get(4..10).is_some_and(|zeros| zeros == b"AAAAAA")
}

/// Removes the mark before hex: PostgreSQL's `\x`, which COPY writes as `\\x`, or MySQL's `0x`.
fn without_prefix(text: &[u8]) -> &[u8] {
    [&br"\x"[..], br"\\x", b"0x"].iter().find_map(|prefix| text.strip_prefix(*prefix)).unwrap_or(text)
}

/// Joins the lines of an encoded bitmap, without what surrounds them.
fn digits(text: &[u8]) -> Vec<u8> {
    let lines = lines::of(text).filter(|line| !margins::is_frame(line));
    let digits = lines.flat_map(|line| without_prefix(id::unquoted(line))).filter(|byte| !b" \"'=".contains(byte));
    // The URL alphabet of base64 differs from the standard one in two digits.
    let standard = |&digit| match digit {
        b'-' => b'+',
        b'_' => b'/',
        digit => digit,
    };
    digits.map(standard).collect()
}

fn decode(digits: &[u8]) -> Option<Vec<u8>> {
    // A bitmap's base64 is never all hex digits, because of its cookie.
    if !digits.iter().all(u8::is_ascii_hexdigit) {
        return BASE64_STANDARD_NO_PAD.decode(digits).ok();
    }
    let value = |digit: &u8| char::from(*digit).to_digit(16);
    digits.chunks(2).map(|pair| Some((value(&pair[0])? * 16 + value(pair.get(1)?)?) as u8)).collect()
}

pub fn read_encoded(text: impl Read, options: &Options, loader: &mut Loader) -> Result<()> {
    let mut encoded = Vec::new();
    text.take(ENCODED_BYTES).read_to_end(&mut encoded)?;
    encoded = digits(&encoded);
    let bytes = decode(&encoded).with_context(|| format!("{NOT_WHOLE}, as bytes, hex or base64"))?;
    drop(encoded);
    read_binary(&bytes[..], options, loader)
}

pub fn read_binary(mut bytes: impl Read, options: &Options, loader: &mut Loader) -> Result<()> {
    ensure!(options.id_column.is_none(), NO_COLUMNS);
    let mut head = Vec::new();
    bytes.by_ref().take((WIDE_HEADER_BYTES + PLAIN_COOKIE.len()) as u64).read_to_end(&mut head)?;
    let is_wide = !has_cookie(&head) && is_binary(&head);
    let mut bytes = BufReader::new(Cursor::new(head).chain(bytes).take(ROARING_BYTES));
    let bitmap = if is_wide {
        RoaringTreemap::deserialize_from(&mut bytes)
    } else {
        ensure!(!loader.takes_names(), "a 32-bit Roaring bitmap holds offsets, not names; leave out --dictionary");
        RoaringBitmap::deserialize_from(&mut bytes).map(|bitmap| RoaringTreemap::from_bitmaps([(0, bitmap)]))
    };
    let bitmap = bitmap.context(NOT_WHOLE)?;
    ensure!(bytes.fill_buf()?.is_empty(), "there are more bytes after the Roaring bitmap");

    if loader.takes_names() {
        let mut names = bitmap.iter().map(|id| id.to_string());
        return names.try_for_each(|name| loader.add_id(Row { line: 1, text: name.as_bytes() }, name.as_bytes()));
    }
    let largest = bitmap.max().unwrap_or_default();
    ensure!(
        largest <= u32::MAX.into(),
        "the 64-bit Roaring bitmap has the id {largest}, which is over the largest offset, 4294967295; use \
         --dictionary for such ids"
    );
    bitmap.bitmaps().flat_map(|(_, low)| low).try_for_each(|offset| loader.add_offset(offset))
}
