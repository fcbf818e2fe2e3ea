//! A stored value's list of chunks, as docs/formats.md specifies it. It is read in place.

use std::ops::Range;

use super::SegmentRef;
use crate::chunk::{ARC_HEADER, Chunk, allocated};
use crate::chunks::ChunkRef;
use crate::view::{Form, View};

/// Where a stored value's list of chunks is, and what is known of the value without reading that list.
#[derive(Clone, Debug)]
pub struct Layout {
    pub len: u32,
    pub count: u64,
    pub nominal_bytes: u32,
    /// What the value would take on the heap.
    pub size_bytes: u32,
    /// The value's segments, each with how many of its bytes are the value's.
    pub segments: Box<[(SegmentRef, u32)]>,
    /// The list of chunks has `rows` rows, and begins at `table_offset` of the segment at this position.
    pub table_segment: u32,
    pub table_offset: u32,
    pub rows: u32,
}

impl Layout {
    pub(crate) fn heap_bytes(&self) -> usize {
        allocated(ARC_HEADER + size_of::<Self>()) + allocated(size_of_val(&*self.segments))
    }

    pub(super) fn table_segment(&self) -> &SegmentRef {
        &self.segments[self.table_segment as usize].0
    }

    pub(super) fn table_range(&self) -> Range<usize> {
        self.table_offset as usize..self.table_offset as usize + self.rows as usize * size_of::<Row>()
    }

    pub(crate) fn table(&self, chunks: Range<u32>) -> Table<'_> {
        let rows: &[Row] = self.table_segment().bytes(self.table_range()).as_chunks().0;
        // If no earlier chunk is missing, a chunk's position equals its index.
        let position = |index: u32| match rows.get(index as usize) {
            Some(row) if word(row, 0) == index => index as usize,
            _ => rows.partition_point(|row| word(row, 0) < index),
        };
        Table { rows: &rows[position(chunks.start)..position(chunks.end.max(chunks.start))], layout: self }
    }
}

/// Where a chunk's payload lies in a segment. A full chunk has no payload, and so no place.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u32,
    pub size: u16,
    pub count: u16,
    pub form: Form,
}

impl Place {
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.offset as usize..self.offset as usize + usize::from(self.size)
    }

    #[inline]
    pub fn view(self, segment: &SegmentRef) -> View<'_> {
        View::new(self.form, segment.bytes(self.range()))
    }
}

/// Four little-endian words: the chunk's index; 4 × its segment's position + its form; its offset; and its size in the
/// low half with its count in the high half. The last three are zero for a full chunk.
type Row = [u8; 16];

#[inline]
fn word(row: &Row, at: usize) -> u32 {
    u32::from_le_bytes(row.as_chunks().0[at])
}

pub(super) fn encode_row(index: u32, place: Option<(usize, Place)>) -> [[u8; 4]; 4] {
    let words = place.map_or([index, 0, 0, 0], |(segment, Place { offset, size, count, form })| {
        [index, 4 * segment as u32 + form as u32, offset, u32::from(size) | u32::from(count) << 16]
    });
    words.map(u32::to_le_bytes)
}

/// Consecutive rows of a list.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    rows: &'a [Row],
    layout: &'a Layout,
}

impl<'a> Table<'a> {
    #[inline]
    pub fn first_index(&self) -> Option<u32> {
        self.rows.first().map(|row| word(row, 0))
    }

    pub fn last_index(&self) -> Option<u32> {
        self.rows.last().map(|row| word(row, 0))
    }

    #[inline]
    pub fn take_first(&mut self) -> Option<(u32, ChunkRef<'a>)> {
        static FULL: Chunk = Chunk::Full;
        let row = self.rows.split_off_first()?;
        let (size, count) = (word(row, 3) as u16, (word(row, 3) >> 16) as u16);
        if size == 0 {
            return Some((word(row, 0), ChunkRef::Owned(&FULL)));
        }
        let form = [Form::Sparse, Form::Runs, Form::Bytes, Form::Bytes][word(row, 1) as usize % 4];
        let segment = &self.layout.segments[word(row, 1) as usize / 4].0;
        Some((word(row, 0), ChunkRef::Stored(segment, Place { offset: word(row, 2), size, count, form })))
    }
}
