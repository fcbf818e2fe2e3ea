//! Reading an operand's chunks in order, in place, whether it is a bitmap or a piece.

use std::ops::Range;

use crate::chunk::Chunk;
use crate::chunk_list::Entry;
use crate::piece::Record;
use crate::view::View;
use crate::{Bitmap, Piece};

/// A value for a [`Program`](super::Program) to read.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    Bitmap(&'a Bitmap),
    /// Read as a value of length `value_len` whose bits outside the piece's range of chunks are all clear.
    Piece(&'a Piece),
}

impl<'a> Operand<'a> {
    pub(super) fn len(self) -> u64 {
        match self {
            Self::Bitmap(bitmap) => bitmap.len(),
            Self::Piece(piece) => piece.value_len(),
        }
    }

    pub(super) fn cursor(self, chunks: Range<u32>) -> Cursor<'a> {
        match self {
            Self::Bitmap(bitmap) => match bitmap.stored(chunks) {
                (Some(view), _) => Cursor::Inline(view),
                (None, entries) => Cursor::Entries(entries),
            },
            Self::Piece(piece) => Cursor::Records(piece.records(chunks), piece.bytes()),
        }
    }
}

/// One chunk of an operand.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub view: View<'a>,
    /// The owned chunk, if the operand is a bitmap. A result can share this chunk, and its count is already known.
    pub chunk: Option<&'a Chunk>,
}

/// The chunks of an operand that are still to be read.
pub enum Cursor<'a> {
    Inline(View<'a>),
    Entries(&'a [Entry]),
    Records(&'a [Record], &'a [u8]),
}

impl<'a> Cursor<'a> {
    pub const END: Self = Self::Entries(&[]);

    #[inline]
    pub fn next_index(&self) -> Option<u32> {
        match self {
            Self::Inline(_) => Some(0),
            Self::Entries(entries) => entries.first().map(|entry| entry.index),
            Self::Records(records, _) => records.first().map(|record| record.index),
        }
    }

    /// Takes the next chunk if it has this index.
    #[inline]
    pub fn take(&mut self, index: u32) -> Option<Stored<'a>> {
        if self.next_index()? != index {
            return None;
        }
        Some(match self {
            Self::Inline(view) => {
                let view = *view;
                *self = Self::END;
                Stored { view, chunk: None }
            }
            Self::Entries(entries) => {
                let chunk = &entries.split_off_first()?.chunk;
                Stored { view: chunk.view(), chunk: Some(chunk) }
            }
            Self::Records(records, bytes) => Stored { view: records.split_off_first()?.view(bytes), chunk: None },
        })
    }
}
