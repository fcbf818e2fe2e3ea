//! Values whose chunks lie in *segments*: immutable runs of bytes that someone else keeps, such as mapped files.
//!
//! A *stored* value has only its [`Layout`] on the heap, and reads its list of chunks in place. A write brings that list
//! and the written chunks back to the heap, and [`Saved`] puts them into a segment again.
//!
//! No method of a bitmap can fail on a segment. So whoever reads or writes some chunks of a value must first have
//! [loaded](Bitmap::load) them, or have found them [ready](Bitmap::is_ready). A value's sizes, its length and its whole
//! count need neither.
//!
//! This module serves bitshard's nodes, and its items are not an API.

mod save;
mod table;

use std::{fmt, ops::Range, sync::Arc};

pub(crate) use self::table::{Place, Table};
pub use self::{
    save::{Saved, Sink},
    table::Layout,
};
use crate::{Bitmap, Piece, chunks_in};

/// Payloads that are no further apart than this are loaded as one range.
const ALIGNMENT: usize = 64;

/// Some of a segment's bytes cannot be read, or are not those that were written. The text names the segment.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

pub trait Segment: Send + Sync {
    fn id(&self) -> u64;
    /// Returns bytes that have been loaded before.
    fn bytes(&self, range: Range<usize>) -> &[u8];
    /// Returns whether the bytes are loaded, and can be read without waiting.
    fn is_ready(&self, range: Range<usize>) -> bool;
    /// Begins to bring the bytes into memory.
    fn prefetch(&self, range: Range<usize>);
    /// Waits until the bytes are in memory, and checks them.
    fn load(&self, range: Range<usize>) -> Result<(), Damage>;
}

/// A shared segment. The second `Arc` makes this one word wide, so that a stored chunk is no larger than any other.
#[derive(Clone)]
pub struct SegmentRef(Arc<Arc<dyn Segment>>);

impl SegmentRef {
    pub fn new(segment: Arc<dyn Segment>) -> Self {
        Self(Arc::new(segment))
    }

    /// Returns whether any other clone of this reference exists.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl std::ops::Deref for SegmentRef {
    type Target = dyn Segment;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &**self.0
    }
}

impl fmt::Debug for SegmentRef {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Segment({:x})", self.id())
    }
}

#[doc(hidden)]
impl Bitmap {
    /// Returns whether these chunks can be read and written without waiting.
    #[inline]
    pub fn is_ready(&self, chunks: Range<u32>) -> bool {
        self.try_each_range(chunks, |segment, range| segment.is_ready(range).then_some(()).ok_or(())).is_ok()
    }

    /// Begins to bring these chunks into memory. If the list of chunks is not ready, it fetches only that.
    pub fn prefetch(&self, chunks: Range<u32>) {
        let chunks = if self.is_ready(0..0) { chunks } else { 0..0 };
        let Ok(()) = self.try_each_range::<std::convert::Infallible>(chunks, |segment, range| {
            segment.prefetch(range);
            Ok(())
        });
    }

    /// Waits until these chunks are in memory, and checks them. Even an empty range loads the list of chunks.
    pub fn load(&self, chunks: Range<u32>) -> Result<(), Damage> {
        self.try_each_range(chunks, |segment, range| segment.load(range))
    }

    /// As [`Self::pieces`], but loads what each piece needs. Nothing follows an error.
    pub fn loaded_pieces(&self, max_bytes: usize) -> impl Iterator<Item = Result<Piece, Damage>> + Send + use<> {
        let (value, mut rest) = (self.clone(), Some(0..chunks_in(self.len())));
        std::iter::from_fn(move || {
            let chunks = rest.take()?;
            Some(value.load(0..0).and_then(|()| {
                let end = value.end_of_piece(chunks.clone(), max_bytes);
                if value.stored_bytes() > 0 {
                    value.prefetch(chunks.start..value.end_of_piece(chunks.clone(), 4 * max_bytes));
                }
                value.load(chunks.start..end)?;
                rest = (end < chunks.end).then_some(end..chunks.end);
                Ok(value.window(chunks.start..end))
            }))
        })
    }

    /// Visits the bytes of segments that these chunks take. The list of chunks comes first, and is read afterwards.
    #[inline]
    fn try_each_range<E>(
        &self,
        chunks: Range<u32>,
        mut visit: impl FnMut(&SegmentRef, Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        match self.layout() {
            Some(layout) => visit(layout.table_segment(), layout.table_range())?,
            None if self.stored_bytes() == 0 => return Ok(()),
            None => {}
        }
        if chunks.is_empty() {
            return Ok(());
        }
        let mut open: Option<(&SegmentRef, Range<usize>)> = None;
        for (segment, place) in self.chunks(chunks).filter_map(|(_, chunk)| chunk.place()) {
            let next = place.range();
            match &mut open {
                Some((last, range))
                    if last.address() == segment.address() && next.start.wrapping_sub(range.end) < ALIGNMENT =>
                {
                    range.end = next.end;
                }
                _ => open.replace((segment, next)).map_or(Ok(()), |(segment, range)| visit(segment, range))?,
            }
        }
        open.map_or(Ok(()), |(segment, range)| visit(segment, range))
    }
}
