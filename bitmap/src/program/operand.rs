//! Reading an operand's chunks in order, in place, whether it is a bitmap, a piece or some lanes.

use std::num::NonZeroU16;
use std::ops::Range;

use crate::chunk::Chunk;
use crate::chunks::{ChunkRef, Chunks};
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
            Self::Whole(Operand::Bitmap(bitmap)) => Cursor::One(bitmap.chunks(chunks)),
            Self::Whole(Operand::Piece(piece)) => Cursor::One(Chunks::Records(piece.records(chunks), piece.bytes())),
            Self::Striped(striped) => {
                let mut lanes = Box::new([Chunks::NONE; LANES]);
                for (lane, bits) in striped.lanes_within(chunks.clone()) {
                    lanes[lane.index()] = bits.chunks(chunks.clone());
                }
                Cursor::Lanes(lanes)
            }
        }
    }
}

/// One chunk of an operand.
#[derive(Clone, Copy)]
pub struct Taken<'a> {
    pub view: View<'a>,
    /// The owned chunk, if the operand has one. A result can share it.
    pub chunk: Option<&'a Chunk>,
    /// The number of set bits, if a stored value's list gives it.
    listed_count: Option<NonZeroU16>,
}

impl<'a> Taken<'a> {
    #[inline]
    fn new(chunk: ChunkRef<'a>) -> Self {
        let plain = Self { view: chunk.view(), chunk: None, listed_count: None };
        match chunk {
            ChunkRef::Plain(_) => plain,
            ChunkRef::Owned(chunk) => Self { chunk: Some(chunk), ..plain },
            ChunkRef::Stored(_, place) => Self { listed_count: NonZeroU16::new(place.count), ..plain },
        }
    }

    pub fn count(self) -> u32 {
        let known = self.chunk.map(Chunk::count).or(self.listed_count.map(|count| count.get().into()));
        known.unwrap_or_else(|| self.view.count())
    }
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
    pub fn take(&mut self, index: u32) -> Option<Taken<'a>> {
        let chunks = match self {
            Self::One(chunks) => chunks,
            Self::Lanes(lanes) => &mut lanes[Lane::of_chunk(index).index()],
        };
        while chunks.first_index()? < index {
            chunks.next();
        }
        if chunks.first_index()? == index { chunks.next().map(|(_, chunk)| Taken::new(chunk)) } else { None }
    }

    /// Returns the lists that together have all the chunks.
    pub fn lists(&self) -> &[Chunks<'a>] {
        match self {
            Self::One(chunks) => std::slice::from_ref(chunks),
            Self::Lanes(lanes) => &lanes[..],
        }
    }
}
