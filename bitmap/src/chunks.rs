//! Walking over the chunks of a bitmap or a piece, wherever they lie. Only [`ChunkRef::view`] reads a payload.

use crate::chunk::Chunk;
use crate::chunk_list::Entry;
use crate::piece::Record;
use crate::stored::{Place, SegmentRef, Table};
use crate::view::{Form, View};

/// A borrowed chunk that is not empty.
#[derive(Clone, Copy)]
pub enum ChunkRef<'a> {
    /// The bytes of an inline value, or a chunk of a piece.
    Plain(View<'a>),
    Owned(&'a Chunk),
    /// A row of a stored value's list.
    Stored(&'a SegmentRef, Place),
}

impl<'a> ChunkRef<'a> {
    #[inline]
    pub fn view(self) -> View<'a> {
        match self {
            Self::Plain(view) => view,
            Self::Owned(chunk) => chunk.view(),
            Self::Stored(segment, place) => place.view(segment),
        }
    }

    #[inline]
    pub fn count(self) -> u32 {
        match self {
            Self::Plain(view) => view.count(),
            Self::Owned(chunk) => chunk.count(),
            Self::Stored(_, place) => place.count.into(),
        }
    }

    /// Returns where the payload lies, if that is in a segment.
    #[inline]
    pub fn place(self) -> Option<(&'a SegmentRef, Place)> {
        match self {
            Self::Stored(segment, place) => Some((segment, place)),
            Self::Owned(Chunk::Stored(segment, place)) => Some((segment, *place)),
            Self::Plain(_) | Self::Owned(_) => None,
        }
    }

    /// Returns the payload's size in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.place().map_or_else(|| self.view().payload().len(), |(_, place)| place.size.into())
    }

    pub fn form(self) -> Form {
        self.place().map_or_else(|| self.view().form(), |(_, place)| place.form)
    }

    /// Shares the payload, unless it is plain.
    pub fn to_chunk(self) -> Chunk {
        match self {
            Self::Plain(view) => Chunk::from_view(view),
            Self::Owned(chunk) => chunk.clone(),
            Self::Stored(segment, place) => Chunk::Stored(segment.clone(), place),
        }
    }
}

/// Chunks with their indexes, in ascending order.
#[derive(Clone, Copy)]
pub enum Chunks<'a> {
    Inline(View<'a>),
    Entries(&'a [Entry]),
    Table(Table<'a>),
    Records(&'a [Record], &'a [u8]),
}

impl Chunks<'_> {
    pub const NONE: Self = Self::Entries(&[]);

    #[inline]
    pub fn first_index(&self) -> Option<u32> {
        match self {
            Self::Inline(_) => Some(0),
            Self::Entries(entries) => entries.first().map(|entry| entry.index),
            Self::Table(table) => table.first_index(),
            Self::Records(records, _) => records.first().map(|record| record.index),
        }
    }

    pub fn last_index(&self) -> Option<u32> {
        match self {
            Self::Inline(_) => Some(0),
            Self::Entries(entries) => entries.last().map(|entry| entry.index),
            Self::Table(table) => table.last_index(),
            Self::Records(records, _) => records.last().map(|record| record.index),
        }
    }
}

impl<'a> Iterator for Chunks<'a> {
    type Item = (u32, ChunkRef<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            &mut Self::Inline(view) => {
                *self = Self::NONE;
                Some((0, ChunkRef::Plain(view)))
            }
            Self::Entries(entries) => {
                entries.split_off_first().map(|entry| (entry.index, ChunkRef::Owned(&entry.chunk)))
            }
            Self::Table(table) => table.take_first(),
            Self::Records(records, bytes) => {
                records.split_off_first().map(|record| (record.index, ChunkRef::Plain(record.view(bytes))))
            }
        }
    }
}
