//! The encoding of a range of chunks, as docs/formats.md specifies it. Logs, snapshots and backups store pieces, so the
//! encoding must never change.
//!
//! Every `Piece` is valid, because it was either encoded here or fully validated by `decode`. Code that reads a piece
//! does not validate it again.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::chunks::ChunkRef;
use crate::view::{self, Form, View};
use crate::{CHUNK_BYTES, CHUNKS, Error, MAX_FIELD_LEN, kernel};

/// The size of the longest header: five bytes for the value's length, and three each for the first chunk's index and
/// the number of chunks.
pub const MAX_HEADER_SIZE: usize = 11;

/// A value's length and a range of its chunks, encoded. Cloning shares the bytes.
///
/// ```
/// use bitshard_bitmap::{Bitmap, Piece};
///
/// let original = Bitmap::from_bytes(b"abcd")?;
/// let mut copy = Bitmap::new();
/// for piece in original.pieces(1 << 20) {
///     let sent = piece.into_bytes();
///     assert_eq!(sent.len(), 9);
///     copy.apply(&Piece::decode(sent)?);
/// }
/// assert_eq!(copy, original);
/// # Ok::<(), bitshard_bitmap::Error>(())
/// ```
#[derive(Clone)]
pub struct Piece {
    bytes: Bytes,
    value_len: u64,
    chunks: Range<u32>,
    records: Arc<[Record]>,
}

/// Where one chunk lies in a piece's bytes.
#[derive(Clone, Copy)]
pub struct Record {
    pub index: u32,
    form: Form,
    start: u32,
    size: u16,
}

impl Record {
    #[inline]
    pub fn view(self, piece: &[u8]) -> View<'_> {
        View::new(self.form, &piece[self.start as usize..][..self.size.into()])
    }
}

impl Piece {
    /// Validates all of `bytes` and wraps them as a piece, without copying.
    pub fn decode(bytes: Bytes) -> Result<Self, Error> {
        let piece = Self::parse(bytes)?;
        for record in piece.records.iter() {
            let view = record.view(&piece.bytes);
            require(is_ordered(view), "a chunk's offsets are out of order")?;
            // An uncompressed last chunk may include zero bytes past the value's end.
            let used = if let View::Bytes(bytes) = view { kernel::trim(bytes).len() } else { view.extent() };
            let end = u64::from(record.index) * CHUNK_BYTES as u64 + used as u64;
            require(end <= piece.value_len, "a chunk reaches past the value's length")?;
        }
        Ok(piece)
    }

    /// Returns the length that an encoded piece gives its value, without checking the rest of the piece.
    pub fn peek_value_len(mut bytes: &[u8]) -> Option<u64> {
        take_varint(&mut bytes).ok()
    }

    /// Parses the header and locates the chunks, without validating their contents.
    fn parse(bytes: Bytes) -> Result<Self, Error> {
        let mut rest = &bytes[..];
        let value_len = take_varint(&mut rest)?;
        require(value_len <= MAX_FIELD_LEN, "the value is too long")?;
        let first = take_varint(&mut rest)?;
        let end = first + take_varint(&mut rest)?;
        require(end <= CHUNKS.into(), "the range of chunks is past the last chunk")?;

        let (mut records, mut allowed) = (Vec::new(), first..end);
        while !rest.is_empty() {
            let index = take_varint(&mut rest)?;
            require(allowed.contains(&index), "a chunk is out of order or outside the range")?;
            allowed.start = index + 1;
            let descriptor = take_varint(&mut rest)?;
            let form = match descriptor % 4 {
                0 => Form::Sparse,
                1 => Form::Runs,
                2 => Form::Bytes,
                _ => return Err(Error::MalformedPiece("a chunk has an unknown form")),
            };
            let size = descriptor / 4 * form.item_size() as u64;
            require((1..=CHUNK_BYTES as u64).contains(&size), "a chunk's size is not 1 to 8,192 bytes")?;
            let start = (bytes.len() - rest.len()) as u32;
            rest = rest.get(size as usize..).ok_or(Error::MalformedPiece("it ends within a chunk"))?;
            records.push(Record { index: index as u32, form, start, size: size as u16 });
        }
        Ok(Self { bytes, value_len, chunks: first as u32..end as u32, records: records.into() })
    }

    /// The encoding.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The encoding.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// Returns the piece's size in memory: the encoded bytes plus the index of its chunks.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.len() + size_of_val(&*self.records)
    }

    /// The length in bytes of the whole value that the piece was taken from.
    pub fn value_len(&self) -> u64 {
        self.value_len
    }

    /// The range of chunks that the piece covers. A chunk in this range that the piece does not store is all zeros.
    pub fn chunks(&self) -> Range<u32> {
        self.chunks.clone()
    }

    pub(crate) fn records(&self, chunks: Range<u32>) -> &[Record] {
        let from_start = &self.records[self.records.partition_point(|record| record.index < chunks.start)..];
        &from_start[..from_start.partition_point(|record| record.index < chunks.end)]
    }

    /// Encodes a piece. `put_chunks` must append chunks of the range in ascending order, using [`put_chunk`]. `size` is
    /// an estimate of how many bytes it appends.
    pub(crate) fn encode(
        value_len: u64,
        chunks: Range<u32>,
        size: usize,
        put_chunks: impl FnOnce(&mut Vec<u8>),
    ) -> Self {
        let mut bytes = Vec::with_capacity(header_size(value_len, chunks.clone()) + size);
        header(value_len, chunks).into_iter().for_each(|number| put_varint(&mut bytes, number));
        put_chunks(&mut bytes);
        // Drop spare capacity: a piece may live for a long time, and `memory_bytes` counts only its length.
        bytes.shrink_to_fit();
        Self::parse(bytes.into()).expect("the encoder writes valid pieces")
    }
}

impl fmt::Debug for Piece {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Piece")
            .field("value_len", &self.value_len)
            .field("chunks", &self.chunks)
            .field("size", &self.bytes.len())
            .finish()
    }
}

/// Returns the header's three numbers. `chunks` may be reversed or reach past the last chunk, so it is clamped.
fn header(value_len: u64, chunks: Range<u32>) -> [u64; 3] {
    let (first, end) = (chunks.start.min(CHUNKS), chunks.end.min(CHUNKS));
    [value_len, first.into(), end.saturating_sub(first).into()]
}

pub fn header_size(value_len: u64, chunks: Range<u32>) -> usize {
    header(value_len, chunks).into_iter().map(varint_size).sum()
}

fn descriptor(form: Form, size: usize) -> u64 {
    (size / form.item_size() * 4) as u64 + form as u64
}

/// Appends a chunk, unless it is empty.
pub fn put_chunk(bytes: &mut Vec<u8>, index: u32, view: View) {
    if !view.payload().is_empty() {
        put_varint(bytes, index.into());
        put_varint(bytes, descriptor(view.form(), view.payload().len()));
        bytes.extend_from_slice(view.payload());
    }
}

/// How many bytes [`put_chunk`] appends.
pub fn chunk_size(index: u32, chunk: ChunkRef) -> usize {
    match chunk.size() {
        0 => 0,
        size => varint_size(index.into()) + varint_size(descriptor(chunk.form(), size)) + size,
    }
}

fn is_ordered(view: View) -> bool {
    // There is no early exit, so that the comparisons vectorise.
    match view {
        View::Sparse(offsets) => {
            let pairs = offsets.iter().zip(&offsets[1..]);
            pairs.fold(true, |ordered, (a, b)| ordered & (u16::from_le_bytes(*a) < u16::from_le_bytes(*b)))
        }
        View::Runs(runs) => {
            runs.iter().all(|run| !view::run(run).is_empty())
                && runs.is_sorted_by(|a, b| view::run(a).end < view::run(b).start)
        }
        View::Bytes(_) => true,
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::MalformedPiece(otherwise)) }
}

fn varint_size(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

fn put_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
fn take_varint(rest: &mut &[u8]) -> Result<u64, Error> {
    let mut number = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = rest.split_off_first().ok_or(Error::MalformedPiece("it ends within a number"))?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Err(Error::MalformedPiece("a number is longer than five bytes"))
}
