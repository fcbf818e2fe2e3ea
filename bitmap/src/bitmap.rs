//! The [`Bitmap`] type, and access to single bits.
//!
//! A value of up to [`INLINE_LEN`] bytes is always stored inline, padded with zeros. A longer value has chunks.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::chunk::Chunk;
use crate::chunk_list::{ChunkList, Entry};
use crate::chunks::Chunks;
use crate::kernel::{self, Scratch};
use crate::stored::Layout;
use crate::view::View;
use crate::{CHUNK_BITS, CHUNKS, MAX_FIELD_LEN};

const INLINE_LEN: usize = 14;

/// A Redis string, compressed: a length in bytes, and the bits set within it.
///
/// Cloning takes constant time, and a clone is a snapshot: a later write copies only the list of chunks and the chunk
/// that it changes.
///
/// ```
/// use bitshard_bitmap::Bitmap;
///
/// let mut visitors = Bitmap::new();
/// visitors.set(u32::MAX, true);
/// let before = visitors.clone();
/// visitors.set(7, true);
///
/// assert_eq!((before.count(), visitors.count()), (1, 2));
/// assert_eq!(visitors.len(), 512 << 20);
/// assert!(visitors.heap_bytes() < 256);
/// ```
#[derive(Clone)]
pub struct Bitmap(Storage);

#[derive(Clone)]
enum Storage {
    Inline { len: u8, bytes: [u8; INLINE_LEN] },
    Chunked(Arc<ChunkList>),
    Stored(Arc<Layout>),
}

const _: () = assert!(size_of::<Bitmap>() == 16);

/// A value's storage, ready to be written.
pub(crate) enum Writable<'a> {
    Inline(&'a mut [u8]),
    Chunked(&'a mut ChunkList),
}

impl Bitmap {
    /// The empty string.
    pub const fn new() -> Self {
        Self(Storage::Inline { len: 0, bytes: [0; INLINE_LEN] })
    }

    /// The length in bytes, as `STRLEN` gives it.
    pub fn len(&self) -> u64 {
        match &self.0 {
            Storage::Inline { len, .. } => u64::from(*len),
            Storage::Chunked(list) => list.len(),
            Storage::Stored(layout) => layout.len.into(),
        }
    }

    /// Whether the length is zero. A value whose bytes are all zero is not empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many bits are set. Takes constant time.
    pub fn count(&self) -> u64 {
        match &self.0 {
            Storage::Inline { bytes, .. } => kernel::count(bytes).into(),
            Storage::Chunked(list) => list.count(),
            Storage::Stored(layout) => layout.count,
        }
    }

    /// Returns the value's heap memory, including the allocator's rounding but not the 16 bytes of the `Bitmap` itself.
    /// A shared chunk is counted in every value that holds it. Takes constant time.
    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Storage::Inline { .. } => 0,
            Storage::Chunked(list) => list.heap_bytes(),
            Storage::Stored(layout) => layout.heap_bytes(),
        }
    }

    /// Returns an estimate of [`Self::heap_bytes`] that depends on the value alone, and not on how it was built. It is
    /// too high for a value with long runs of both set and clear bits. Takes constant time.
    pub fn nominal_bytes(&self) -> u64 {
        match &self.0 {
            Storage::Inline { .. } => 0,
            Storage::Chunked(list) => list.nominal_bytes(),
            Storage::Stored(layout) => layout.nominal_bytes.into(),
        }
    }

    /// `GETBIT`. Bits past the end are clear.
    pub fn get(&self, offset: u32) -> bool {
        self.view(offset / CHUNK_BITS as u32).get(usize::from(offset as u16))
    }

    /// `SETBIT`: returns the bit's previous value. The bitmap grows to hold the offset, even if `bit` is false.
    pub fn set(&mut self, offset: u32, bit: bool) -> bool {
        let (previous, len) = (self.get(offset), u64::from(offset / 8) + 1);
        if previous == bit {
            self.lengthen(len);
            return previous;
        }
        match self.writable(len) {
            Writable::Inline(bytes) => _ = kernel::set(bytes, offset as usize, bit),
            Writable::Chunked(list) => {
                list.edit([(offset / CHUNK_BITS as u32, usize::from(offset as u16))], Chunk::flip)
            }
        }
        previous
    }

    /// Pads the value with zeros to `len` bytes, or to the greatest length that a value can have.
    pub fn lengthen(&mut self, len: u64) {
        if len > self.len() {
            self.writable(len.min(MAX_FIELD_LEN));
        }
    }

    /// Grows the value to at least `min_len` bytes, and stops sharing its list of chunks.
    pub(crate) fn writable(&mut self, min_len: u64) -> Writable<'_> {
        let new_len = self.len().max(min_len);
        match &self.0 {
            Storage::Inline { .. } if new_len > INLINE_LEN as u64 => {
                let mut list = ChunkList::default();
                list.edit([(0, self.view(0))], |chunk, view| *chunk = Chunk::from_view(view));
                self.0 = Storage::Chunked(Arc::new(list));
            }
            Storage::Stored(layout) => {
                let (mut list, mut entries) = (ChunkList::default(), Vec::with_capacity(layout.rows as usize));
                entries.extend(self.entries());
                list.replace(0..CHUNKS, entries);
                self.0 = Storage::Chunked(Arc::new(list));
            }
            Storage::Inline { .. } | Storage::Chunked(_) => {}
        }
        match &mut self.0 {
            Storage::Inline { len, bytes } => {
                *len = new_len as u8;
                Writable::Inline(&mut bytes[..new_len as usize])
            }
            Storage::Chunked(list) => {
                let list = Arc::make_mut(list);
                list.resize(new_len);
                Writable::Chunked(list)
            }
            Storage::Stored(_) => unreachable!("its list was brought to the heap above"),
        }
    }

    /// Sets the length to `len`, and replaces the range `chunks` with `entries`. Every entry must be non-empty, and lie
    /// within both `chunks` and `len`.
    pub(crate) fn replace(&mut self, len: u64, chunks: Range<u32>, entries: Vec<Entry>) {
        if len <= INLINE_LEN as u64 {
            let kept = if chunks.contains(&0) { View::EMPTY } else { self.view(0) };
            let mut bytes = [0; INLINE_LEN];
            entries.first().map_or(kept, |entry| entry.chunk.view()).read(0, &mut bytes[..len as usize]);
            self.0 = Storage::Inline { len: len as u8, bytes };
        } else if let Writable::Chunked(list) = self.writable(len) {
            list.resize(len);
            list.replace(chunks, entries);
        }
    }

    /// Returns the chunk at `index`, or an empty view if the value has no such chunk.
    pub(crate) fn view(&self, index: u32) -> View<'_> {
        match &self.0 {
            Storage::Inline { bytes, .. } if index == 0 => View::Bytes(kernel::trim(bytes)),
            Storage::Inline { .. } => View::EMPTY,
            Storage::Chunked(list) => list.get(index).map_or(View::EMPTY, Chunk::view),
            Storage::Stored(_) => self.views(index..index + 1).next().map_or(View::EMPTY, |(_, view)| view),
        }
    }

    /// Returns the non-empty chunks in the range.
    #[inline]
    pub(crate) fn chunks(&self, chunks: Range<u32>) -> Chunks<'_> {
        match &self.0 {
            Storage::Inline { .. } if chunks.contains(&0) && self.view(0).extent() > 0 => Chunks::Inline(self.view(0)),
            Storage::Inline { .. } => Chunks::NONE,
            Storage::Chunked(list) => Chunks::Entries(list.within(chunks)),
            Storage::Stored(layout) => Chunks::Table(layout.table(chunks)),
        }
    }

    /// Yields the non-empty chunks in the range with their indexes, in ascending order.
    pub(crate) fn views(&self, chunks: Range<u32>) -> impl Iterator<Item = (u32, View<'_>)> {
        self.chunks(chunks).map(|(index, chunk)| (index, chunk.view()))
    }

    /// Yields all the non-empty chunks, and shares their payloads.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.chunks(0..CHUNKS).map(|(index, chunk)| Entry { index, chunk: chunk.to_chunk() })
    }

    /// Returns an address that the value's clones share until one of them is written. An inline value has none.
    pub(crate) fn address(&self) -> Option<usize> {
        match &self.0 {
            Storage::Inline { .. } => None,
            Storage::Chunked(list) => Some(Arc::as_ptr(list).addr()),
            Storage::Stored(layout) => Some(Arc::as_ptr(layout).addr()),
        }
    }
}

/// These are for values in [segments](crate::stored).
#[doc(hidden)]
impl Bitmap {
    /// Returns `None` if no value can have this layout.
    pub fn from_layout(layout: Layout) -> Option<Self> {
        let has_table = (layout.table_segment as usize) < layout.segments.len() && layout.rows <= CHUNKS;
        let has_chunks = (INLINE_LEN as u64 + 1..=MAX_FIELD_LEN).contains(&layout.len.into());
        (has_table && has_chunks).then(|| Self(Storage::Stored(Arc::new(layout))))
    }

    /// Returns `None` unless the value is wholly in segments, with its list of chunks.
    #[inline]
    pub fn layout(&self) -> Option<&Layout> {
        if let Storage::Stored(layout) = &self.0 { Some(layout) } else { None }
    }

    /// Returns what [`Self::heap_bytes`] would be if nothing of the value were in a segment.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.layout().map_or_else(|| self.heap_bytes() + self.stored_bytes(), |layout| layout.size_bytes as usize)
    }

    /// Returns about how many bytes the value has in segments.
    #[inline]
    pub fn stored_bytes(&self) -> usize {
        match &self.0 {
            Storage::Inline { .. } => 0,
            Storage::Chunked(list) => list.stored_bytes(),
            Storage::Stored(layout) => layout.segments.iter().map(|&(_, bytes)| bytes as usize).sum(),
        }
    }
}

impl Default for Bitmap {
    fn default() -> Self {
        Self::new()
    }
}

/// Values are equal if their bytes are, however they are stored.
impl PartialEq for Bitmap {
    fn eq(&self, other: &Self) -> bool {
        let unpacked = |view: View| {
            let mut scratch = Scratch::new();
            view.read(0, &mut scratch.0);
            scratch.0
        };
        // If the counts are equal and all of `self`'s chunks match, `other` cannot have an extra chunk.
        (self.len(), self.count()) == (other.len(), other.count())
            && self.views(0..CHUNKS).all(|(index, ours)| {
                let theirs = other.view(index);
                ours.is_copy_of(theirs) || unpacked(ours) == unpacked(theirs)
            })
    }
}

impl Eq for Bitmap {}

impl fmt::Debug for Bitmap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Bitmap")
            .field("len", &self.len())
            .field("count", &self.count())
            .field("first_ones", &self.ones_from(0).take(16).collect::<Vec<_>>())
            .finish()
    }
}
