//! Writing segments, one after the other.
//!
//! A segment is `bitshard`, the format version, and whatever is appended; then the CRC-32 of each block of all that.

use std::{
    io::{self, Write},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bitshard_bitmap::stored::{SegmentRef, Sink};
use bitshard_core::FeatureLevel;

use super::{
    SegmentFile, Segments,
    blocks::{BLOCK_BYTES, CHECKSUM_BYTES, begin_checksum},
};
use crate::disk::{DiskFile, frames};

/// The size of a segment's magic and version.
pub const HEADER_BYTES: u64 = 12;
/// Whole multiples of this are written, which lets the page cache use large pages.
const BUFFER_BYTES: usize = 32 * BLOCK_BYTES;

pub struct SegmentWriter<'a> {
    segments: &'a Segments,
    target_bytes: usize,
    current: Option<Unfinished>,
    /// What this writer has added to [`Segments::writing_bytes`].
    written_bytes: u64,
}

struct Unfinished {
    segment: SegmentRef,
    file: Arc<SegmentFile>,
    output: Box<dyn DiskFile>,
    /// What follows the bytes that are written.
    buffer: Vec<u8>,
    written_bytes: usize,
    checksums: Vec<[u8; CHECKSUM_BYTES]>,
}

impl<'a> SegmentWriter<'a> {
    pub(super) fn new(segments: &'a Segments) -> Self {
        Self { segments, target_bytes: segments.target_bytes() as usize, current: None, written_bytes: 0 }
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        let Some(last) = self.current.take() else { return Ok(()) };
        let Segments { disk, folder, .. } = self.segments;
        last.finish(self.segments)?;
        disk.sync_folder(folder)
    }

    fn begin(&self) -> io::Result<Unfinished> {
        let Segments { disk, folder, random, .. } = self.segments;
        if !disk.exists(folder)? {
            disk.create_folder(folder)?;
            folder.parent().map_or(Ok(()), |parent| disk.sync_folder(parent))?;
        }
        let (segment, file) = self.segments.add(random.id());
        let (output, buffer) = (disk.create(file.path())?, frames::header(FeatureLevel::TWO));
        Ok(Unfinished { segment, file, output, buffer, written_bytes: 0, checksums: Vec::new() })
    }
}

impl Sink for SegmentWriter<'_> {
    fn keeps(&self, segment: &SegmentRef) -> bool {
        self.segments.file(segment.id()).is_some_and(|file| !file.is_retired())
    }

    fn append(&mut self, bytes: &[u8], alignment: usize) -> io::Result<(SegmentRef, u32)> {
        if let Some(full) = self.current.take_if(|current| current.bytes() >= self.target_bytes) {
            full.finish(self.segments)?;
        }
        let current = match self.current.take() {
            Some(current) => self.current.insert(current),
            None => self.current.insert(self.begin()?),
        };
        let offset = current.bytes().next_multiple_of(alignment);
        u32::try_from(offset + bytes.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
        current.buffer.resize(offset - current.written_bytes, 0);
        current.buffer.extend_from_slice(bytes);
        if current.buffer.len() >= BUFFER_BYTES {
            current.write(current.buffer.len() / BUFFER_BYTES * BUFFER_BYTES)?;
        }
        self.written_bytes += bytes.len() as u64;
        self.segments.writing_bytes.fetch_add(bytes.len() as u64, Relaxed);
        Ok((current.segment.clone(), offset as u32))
    }
}

impl Drop for SegmentWriter<'_> {
    fn drop(&mut self) {
        self.segments.writing_bytes.fetch_sub(self.written_bytes, Relaxed);
    }
}

impl Unfinished {
    fn bytes(&self) -> usize {
        self.written_bytes + self.buffer.len()
    }

    /// Writes the start of the buffer, which is whole blocks unless it is the segment's end.
    fn write(&mut self, bytes: usize) -> io::Result<()> {
        for block in self.buffer[..bytes].chunks(BLOCK_BYTES) {
            let mut hasher = begin_checksum(self.segment.id(), self.checksums.len());
            hasher.update(block);
            self.checksums.push(hasher.finalize().to_le_bytes());
        }
        self.output.write_all(&self.buffer[..bytes])?;
        self.buffer.drain(..bytes);
        let syncs = |written_bytes: usize| written_bytes as u64 / frames::SYNC_EVERY_BYTES;
        self.written_bytes += bytes;
        if syncs(self.written_bytes) > syncs(self.written_bytes - bytes) { self.output.sync() } else { Ok(()) }
    }

    fn finish(mut self, segments: &Segments) -> io::Result<()> {
        self.write(self.buffer.len())?;
        self.output.write_all(self.checksums.as_flattened())?;
        self.output.sync()?;
        self.file.open(&*segments.disk, self.written_bytes)?;
        self.file.note_all_checked();
        self.file.damage().map_or(Ok(()), |damage| Err(io::Error::other(damage)))
    }
}
