//! The chunks of a value that is too long to be stored inline.
//!
//! Entries are sorted by index and never empty, no bit is set at or past byte `len`, and the totals are exact.

use std::ops::Range;

use crate::chunk::{ARC_HEADER, Chunk, allocated};
use crate::{CHUNK_BITS, CHUNK_BYTES, CHUNKS, chunks_in};

#[derive(Clone)]
pub struct Entry {
    pub index: u32,
    pub chunk: Chunk,
}

#[derive(Clone, Default)]
pub struct ChunkList {
    totals: Totals,
    entries: Vec<Entry>,
}

/// A value of 512 MiB fits 32 bits. Wider totals would put every list into the allocator's next size class.
#[derive(Clone, Default)]
struct Totals {
    count: u64,
    len: u32,
    heap_bytes: u32,
    stored_bytes: u32,
    nominal_bytes: u32,
}

impl Totals {
    fn add(&mut self, chunk: &Chunk) {
        self.count += u64::from(chunk.count());
        self.heap_bytes += chunk.heap_bytes() as u32;
        self.stored_bytes += chunk.stored_bytes() as u32;
        self.nominal_bytes += chunk.nominal_bytes() as u32;
    }

    fn remove(&mut self, chunk: &Chunk) {
        self.count -= u64::from(chunk.count());
        self.heap_bytes -= chunk.heap_bytes() as u32;
        self.stored_bytes -= chunk.stored_bytes() as u32;
        self.nominal_bytes -= chunk.nominal_bytes() as u32;
    }
}

impl ChunkList {
    pub fn len(&self) -> u64 {
        self.totals.len.into()
    }

    pub fn count(&self) -> u64 {
        self.totals.count
    }

    pub fn heap_bytes(&self) -> usize {
        let entries = allocated(self.entries.capacity() * size_of::<Entry>());
        allocated(ARC_HEADER + size_of::<Self>()) + entries + self.totals.heap_bytes as usize
    }

    pub fn stored_bytes(&self) -> usize {
        self.totals.stored_bytes as usize
    }

    pub fn nominal_bytes(&self) -> u64 {
        const LIST_BYTES: u64 = 96;
        // A short value has only a part of a chunk. A long one pays about a hundredth for its entries.
        LIST_BYTES + u64::from(self.totals.nominal_bytes).min(self.len() + self.len() / 128)
    }

    pub fn get(&self, index: u32) -> Option<&Chunk> {
        self.find(index).ok().map(|at| &self.entries[at].chunk)
    }

    pub fn within(&self, chunks: Range<u32>) -> &[Entry] {
        &self.entries[self.positions(chunks)]
    }

    /// Returns the chunk's position in `entries`, or as an error the position at which to insert it.
    fn find(&self, index: u32) -> Result<usize, usize> {
        // If no earlier chunk is missing, as in most large bitmaps, a chunk's position equals its index.
        match self.entries.get(index as usize) {
            Some(entry) if entry.index == index => Ok(index as usize),
            _ => self.entries.binary_search_by_key(&index, |entry| entry.index),
        }
    }

    fn positions(&self, chunks: Range<u32>) -> Range<usize> {
        let position = |index| self.find(index).unwrap_or_else(|gap| gap);
        position(chunks.start)..position(chunks.end.max(chunks.start))
    }

    /// Sets the length, and clears all bits past the new end.
    pub fn resize(&mut self, len: u64) {
        if len < self.len() {
            self.replace(chunks_in(len)..CHUNKS, Vec::new());
            let (last, kept) = (len / CHUNK_BYTES as u64, len as usize % CHUNK_BYTES);
            self.edit([(last as u32, kept * 8..CHUNK_BITS as usize)], |chunk, bits| chunk.fill(bits, false));
        }
        self.totals.len = len as u32;
    }

    /// Calls `change` on each chunk that `edits` names. The indexes must be strictly ascending, and an absent chunk
    /// starts out empty. Chunks are added and removed in bulk at the end, so the list is not shifted once per chunk.
    pub fn edit<T>(&mut self, edits: impl IntoIterator<Item = (u32, T)>, mut change: impl FnMut(&mut Chunk, T)) {
        let (mut added, mut emptied) = (Vec::new(), false);
        for (index, edit) in edits {
            if let Ok(at) = self.find(index) {
                let chunk = &mut self.entries[at].chunk;
                self.totals.remove(chunk);
                change(chunk, edit);
                self.totals.add(chunk);
                emptied |= chunk.count() == 0;
            } else {
                let mut chunk = Chunk::Empty;
                change(&mut chunk, edit);
                if chunk.count() > 0 {
                    self.totals.add(&chunk);
                    added.push(Entry { index, chunk });
                }
            }
        }
        if emptied {
            self.entries.retain(|entry| entry.chunk.count() > 0);
            self.release_slack();
        }
        if let (Some(first), Some(last)) = (added.first(), added.last()) {
            let among = self.positions(first.index..last.index);
            let merged = among.start..among.end + added.len();
            self.reserve(added.len());
            self.entries.splice(among.end..among.end, added);
            // The range holds two sorted sequences, which a stable sort merges in linear time.
            self.entries[merged].sort_by_key(|entry| entry.index);
        }
    }

    /// Replaces the range `chunks` with `entries`, which must be sorted, non-empty chunks within that range.
    pub fn replace(&mut self, chunks: Range<u32>, entries: Vec<Entry>) {
        let replaced = self.positions(chunks);
        self.reserve(entries.len().saturating_sub(replaced.len()));
        entries.iter().for_each(|entry| self.totals.add(&entry.chunk));
        self.entries.splice(replaced, entries).for_each(|entry| self.totals.remove(&entry.chunk));
        self.release_slack();
    }

    /// Grows the capacity by an eighth rather than doubling it, because the entries are a quarter of a sparse bitmap's
    /// memory.
    fn reserve(&mut self, additional: usize) {
        if self.entries.len() + additional > self.entries.capacity() {
            self.entries.reserve_exact(additional.max(self.entries.len() / 8));
        }
    }

    fn release_slack(&mut self) {
        if self.entries.len() < self.entries.capacity() / 2 {
            self.entries.shrink_to_fit();
        }
    }
}
