//! The value as a string of bytes.

use std::ops::Range;

use crate::bitmap::{Bitmap, Writable};
use crate::kernel::Scratch;
use crate::pack::Packer;
use crate::search::{Span, Unit};
use crate::{CHUNK_BYTES, Error, MAX_LEN, chunks_in, split};

const CHUNK_LEN: u64 = CHUNK_BYTES as u64;

impl Bitmap {
    /// Creates a value from at most [`MAX_LEN`] bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut bitmap = Self::new();
        bitmap.write(0, bytes)?;
        Ok(bitmap)
    }

    /// The bytes that `GETRANGE` selects.
    pub fn byte_range(&self, start: i64, end: i64) -> Range<u64> {
        let bits = Span { start, end: Some(end), unit: Unit::Byte }.selected(self.len());
        bits.start / 8..bits.end / 8
    }

    /// The bytes of the value that lie within `range`.
    pub fn to_bytes(&self, range: Range<u64>) -> Vec<u8> {
        let range = range.start..range.end.min(self.len());
        let mut bytes = Vec::with_capacity(range.end.saturating_sub(range.start) as usize);
        // Zero one chunk at a time, so that the zeros are still in the CPU's cache when they are overwritten.
        for (index, part) in split(range, CHUNK_LEN) {
            let done = bytes.len();
            bytes.resize(done + part.len(), 0);
            self.view(index).read(part.start, &mut bytes[done..]);
        }
        bytes
    }

    /// `SETRANGE`: overwrites the bytes from `at` on. A value shorter than `at` is first padded with zeros. Writing no
    /// bytes changes nothing.
    ///
    /// ```
    /// let mut value = bitshard_bitmap::Bitmap::from_bytes(b"bit")?;
    /// value.write(4, b"shard")?;
    /// assert_eq!(value.to_bytes(value.byte_range(1, -3)), b"it\0sha");
    /// # Ok::<(), bitshard_bitmap::Error>(())
    /// ```
    pub fn write(&mut self, at: u64, bytes: &[u8]) -> Result<(), Error> {
        if !bytes.is_empty() {
            checked_end(at, bytes.len() as u64)?;
            self.overwrite(at, bytes);
        }
        Ok(())
    }

    /// Like [`write`](Self::write), but takes the bytes from `source`. Chunks that line up are shared, not copied.
    pub fn splice(&mut self, at: u64, source: &Bitmap) -> Result<(), Error> {
        if source.is_empty() {
            return Ok(());
        }
        let end = checked_end(at, source.len())?;
        let list = match self.writable(end) {
            Writable::Chunked(list) => list,
            Writable::Inline(bytes) => {
                bytes[at as usize..end as usize].copy_from_slice(&source.to_bytes(0..source.len()));
                return Ok(());
            }
        };
        let (mut scratch, mut packer, mut done) = (Scratch::new(), Packer::default(), 0);
        list.edit(split(at..end, CHUNK_LEN), |chunk, part| {
            let taken = done..done + part.len() as u64;
            done = taken.end;
            let replaces_chunk = at.is_multiple_of(CHUNK_LEN) && chunk.view().extent() <= part.len();
            let mut covered = source.chunks((taken.start / CHUNK_LEN) as u32..chunks_in(taken.end));
            match (covered.next(), covered.next()) {
                (None, _) => chunk.fill(part.start * 8..part.end * 8, false),
                (Some((_, only)), None) if replaces_chunk => *chunk = only.to_chunk(),
                _ => {
                    let bytes = &mut scratch.0[..part.len()];
                    bytes.fill(0);
                    source.read(taken.start, bytes);
                    chunk.write(part.start, bytes, &mut packer);
                }
            }
        });
        Ok(())
    }

    /// Copies the bytes from `at` on into `zeroed`.
    pub(crate) fn read(&self, at: u64, zeroed: &mut [u8]) {
        let mut done = 0;
        for (index, part) in split(at..at + zeroed.len() as u64, CHUNK_LEN) {
            self.view(index).read(part.start, &mut zeroed[done..done + part.len()]);
            done += part.len();
        }
    }

    /// Like `write`, but without the `MAX_LEN` check, because a field may reach past that limit.
    pub(crate) fn overwrite(&mut self, at: u64, bytes: &[u8]) {
        let end = at + bytes.len() as u64;
        match self.writable(end) {
            Writable::Inline(inline) => inline[at as usize..end as usize].copy_from_slice(bytes),
            Writable::Chunked(list) => {
                let (mut packer, mut done) = (Packer::default(), 0);
                list.edit(split(at..end, CHUNK_LEN), |chunk, part| {
                    chunk.write(part.start, &bytes[done..done + part.len()], &mut packer);
                    done += part.len();
                });
            }
        }
    }
}

fn checked_end(at: u64, len: u64) -> Result<u64, Error> {
    at.checked_add(len).filter(|end| *end <= MAX_LEN).ok_or(Error::TooLong)
}
