//! Reading an operand's chunks in order, in place, whether it is a bitmap, a piece or some lanes.

use std::ops::Range;

use crate::chunk::Chunk;
use crate::chunk_list::Entry;
use crate::piece::Record;
use crate::view::View;
use crate::{Bitmap, LANES, Lane, Piece, Striped};

/// A value for a [`Program`](super::Program) to read.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    Bitmap(&'a Bitmap),
    /// Read as a value of length `value_len` whose bits outside the piece's range of chunks are all clear.
    Piece(&'a Piece),
}

impl Operand<'_> {
    /// The value's length in bytes.
    pub fn value_len(self) -> u64 {
        match self {
            Self::Bitmap(bitmap) => bitmap.len(),
            Self::Piece(piece) => piece.value_len(),
        }
    }
}

/// An [`Operand`], or any other value that [`Program::on`](super::Program::on) can read.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    Whole(Operand<'a>),
    /// The bits of its missing lanes are all clear.
    Striped(&'a Striped),
}

impl<'a> From<Operand<'a>> for Input<'a> {
    fn from(operand: Operand<'a>) -> Self {
        Self::Whole(operand)
    }
}

impl<'a> Input<'a> {
    /// The value's length in bytes.
    pub fn value_len(self) -> u64 {
        match self {
            Self::Whole(operand) => operand.value_len(),
            Self::Striped(striped) => striped.value_len(),
        }
    }

    pub(super) fn cursor(self, chunks: Range<u32>) -> Cursor<'a> {
        match self {
            Self::Whole(Operand::Bitmap(bitmap)) => Cursor::One(Chunks::of(bitmap, chunks)),
            Self::Whole(Operand::Piece(piece)) => Cursor::One(Chunks::Records(piece.records(chunks), piece.bytes())),
            Self::Striped(striped) => {
                let mut lanes = Box::new([Chunks::NONE; LANES]);
                striped.lanes.iter().for_each(|(lane, bits)| lanes[lane.index()] = Chunks::of(bits, chunks.clone()));
                Cursor::Lanes(lanes)
            }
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
    One(Chunks<'a>),
    Lanes(Box<[Chunks<'a>; LANES]>),
}

impl<'a> Cursor<'a> {
    pub const END: Self = Self::One(Chunks::NONE);

    /// Takes the chunk with this index, if the operand has it, and passes over the chunks before it.
    #[inline]
    pub fn take(&mut self, index: u32) -> Option<Stored<'a>> {
        let chunks = match self {
            Self::One(chunks) => chunks,
            Self::Lanes(lanes) => &mut lanes[Lane::of_chunk(index).index()],
        };
        while chunks.next_index()? < index {
            chunks.next();
        }
        if chunks.next_index()? == index { chunks.next().map(|(_, stored)| stored) } else { None }
    }

    /// Returns the lists that together have all the chunks.
    pub fn lists(&self) -> &[Chunks<'a>] {
        match self {
            Self::One(chunks) => std::slice::from_ref(chunks),
            Self::Lanes(lanes) => &lanes[..],
        }
    }
}

/// Chunks in ascending order.
#[derive(Clone, Copy)]
pub enum Chunks<'a> {
    Inline(View<'a>),
    Entries(&'a [Entry]),
    Records(&'a [Record], &'a [u8]),
}

impl<'a> Chunks<'a> {
    const NONE: Self = Self::Entries(&[]);

    fn of(bitmap: &'a Bitmap, chunks: Range<u32>) -> Self {
        match bitmap.stored(chunks) {
            (Some(view), _) => Self::Inline(view),
            (None, entries) => Self::Entries(entries),
        }
    }

    #[inline]
    fn next_index(&self) -> Option<u32> {
        match self {
            Self::Inline(_) => Some(0),
            Self::Entries(entries) => entries.first().map(|entry| entry.index),
            Self::Records(records, _) => records.first().map(|record| record.index),
        }
    }

    /// Takes the next chunk, and returns it with its index.
    #[inline]
    pub fn next(&mut self) -> Option<(u32, Stored<'a>)> {
        Some(match self {
            Self::Inline(view) => {
                let view = *view;
                *self = Self::NONE;
                (0, Stored { view, chunk: None })
            }
            Self::Entries(entries) => {
                let Entry { index, chunk } = entries.split_off_first()?;
                (*index, Stored { view: chunk.view(), chunk: Some(chunk) })
            }
            Self::Records(records, bytes) => {
                let record = records.split_off_first()?;
                (record.index, Stored { view: record.view(bytes), chunk: None })
            }
        })
    }
}
