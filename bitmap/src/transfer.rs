//! Cutting a bitmap into pieces, and putting it together again.

use std::ops::Range;

use crate::bitmap::Bitmap;
use crate::chunk::Chunk;
use crate::chunk_list::Entry;
use crate::piece::{self, MAX_HEADER_SIZE, Piece};
use crate::{CHUNKS, chunks_in};

impl Bitmap {
    /// Yields a snapshot of the value as one or more pieces, encoded on demand. Applying the pieces rebuilds the value.
    /// Each piece has at most `max_bytes` bytes, unless it holds a single chunk.
    pub fn pieces(&self, max_bytes: usize) -> impl Iterator<Item = Piece> + Send + use<> {
        let snapshot = self.clone();
        let mut rest = Some(0..chunks_in(self.len()));
        std::iter::from_fn(move || snapshot.take_piece(&mut rest, max_bytes))
    }

    /// Returns one or more pieces that turn `old` into this value. Chunks that the two values share are skipped without
    /// being read.
    ///
    /// ```
    /// let mut value = bitshard_bitmap::Bitmap::from_bytes(&[0x55; 1 << 20])?;
    /// let mut copy = value.clone();
    /// value.set(0, true);
    ///
    /// let changes = value.pieces_since(&copy, 1 << 20);
    /// assert_eq!(changes.iter().map(|piece| piece.chunks()).collect::<Vec<_>>(), vec![0..1; 1]);
    /// changes.iter().for_each(|piece| copy.apply(piece));
    /// assert_eq!(copy, value);
    /// # Ok::<(), bitshard_bitmap::Error>(())
    /// ```
    pub fn pieces_since(&self, old: &Bitmap, max_bytes: usize) -> Vec<Piece> {
        let unchanged = self.views(0..CHUNKS).filter(|(index, view)| view.is_copy_of(old.view(*index)));
        let (mut pieces, mut start) = (Vec::new(), 0);
        // Between two unchanged chunks, every chunk that either value stores has changed. Chunks of `old` past the new
        // length need no piece, because `apply` truncates the value.
        for end in unchanged.map(|(index, _)| index).chain([chunks_in(self.len())]) {
            if self.views(start..end).chain(old.views(start..end)).next().is_some() {
                let mut rest = Some(start..end);
                pieces.extend(std::iter::from_fn(|| self.take_piece(&mut rest, max_bytes)));
            }
            start = end + 1;
        }
        if pieces.is_empty() {
            pieces.push(self.window(0..0));
        }
        pieces
    }

    /// Encodes as many chunks of `rest` as fit in `max_bytes`, and sets `rest` to the remaining range or `None`.
    fn take_piece(&self, rest: &mut Option<Range<u32>>, max_bytes: usize) -> Option<Piece> {
        let chunks = rest.take()?;
        let end = self.end_of_piece(chunks.clone(), max_bytes);
        *rest = (end < chunks.end).then_some(end..chunks.end);
        Some(self.window(chunks.start..end))
    }

    /// Returns where a piece of at most `max_bytes`, or of one chunk, ends if it begins these chunks.
    pub(crate) fn end_of_piece(&self, chunks: Range<u32>, max_bytes: usize) -> u32 {
        let mut size = MAX_HEADER_SIZE;
        for (taken, (index, chunk)) in self.chunks(chunks.clone()).enumerate() {
            size += piece::chunk_size(index, chunk);
            if size > max_bytes && taken > 0 {
                return index;
            }
        }
        chunks.end
    }

    /// Encodes a range of chunks as one piece.
    pub fn window(&self, chunks: Range<u32>) -> Piece {
        Piece::encode(self.len(), chunks.clone(), self.chunks_size(chunks.clone()), |bytes| {
            self.views(chunks).for_each(|(index, view)| piece::put_chunk(bytes, index, view));
        })
    }

    /// Returns the exact size in bytes of the [`window`](Self::window) for `chunks`, without reading any chunk's bits.
    pub fn encoded_size(&self, chunks: Range<u32>) -> usize {
        piece::header_size(self.len(), chunks.clone()) + self.chunks_size(chunks)
    }

    fn chunks_size(&self, chunks: Range<u32>) -> usize {
        self.chunks(chunks).map(|(index, chunk)| piece::chunk_size(index, chunk)).sum()
    }

    /// Replaces the piece's range of chunks with the piece's contents, and sets the length to the piece's `value_len`.
    /// Bits past the new length are dropped. The value keeps no reference to the piece's buffer.
    pub fn apply(&mut self, piece: &Piece) {
        let records = piece.records(piece.chunks());
        let mut entries = Vec::with_capacity(records.len());
        for record in records {
            let chunk = Chunk::from_view(record.view(piece.bytes()));
            if chunk.count() > 0 {
                entries.push(Entry { index: record.index, chunk });
            }
        }
        self.replace(piece.value_len(), piece.chunks(), entries);
    }
}
