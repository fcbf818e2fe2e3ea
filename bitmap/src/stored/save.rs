//! Putting values into segments, and then finding the stored form of a value that may have changed meanwhile.
//!
//! Values and chunks are recognised by their addresses. [`Saved`] keeps a clone of each value that it was given, so
//! nothing changes or moves at those addresses.

use std::{collections::HashMap, io};

use super::{ALIGNMENT, Layout, Place, SegmentRef, table::encode_row};
use crate::bitmap::Writable;
use crate::chunk::Chunk;
use crate::chunks::ChunkRef;
use crate::{Bitmap, CHUNK_BITS, CHUNK_BYTES, CHUNKS};

/// Remembering a smaller chunk would take about as much memory as dropping it frees.
const MIN_REMEMBERED_BYTES: usize = 128;

/// Makes new segments.
pub trait Sink {
    /// Returns whether what lies in this segment may stay there.
    fn keeps(&self, segment: &SegmentRef) -> bool;
    /// Appends bytes at a multiple of `alignment`, and returns their segment and their offset.
    fn append(&mut self, bytes: &[u8], alignment: usize) -> io::Result<(SegmentRef, u32)>;
}

/// The stored forms of some values and their chunks. They may be read only once the sink has finished its segments.
#[derive(Default)]
pub struct Saved {
    /// Each value as it was given, and as it is stored.
    values: HashMap<usize, (Bitmap, Bitmap)>,
    chunks: HashMap<(usize, u32), (SegmentRef, Place)>,
}

fn address_of(chunk: ChunkRef) -> Option<(usize, u32)> {
    (chunk.size() >= MIN_REMEMBERED_BYTES).then(|| match chunk.place() {
        Some((segment, place)) => (segment.address(), place.offset),
        None => (chunk.view().payload().as_ptr().addr(), 0),
    })
}

impl Saved {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Writes the chunks that are on the heap or in a segment that the sink does not keep, and then the list of all the
    /// chunks. What is damaged stays where it is.
    pub fn save(&mut self, value: &Bitmap, sink: &mut impl Sink) -> io::Result<()> {
        let stays = |layout: &Layout| layout.segments.iter().all(|(segment, _)| sink.keeps(segment));
        if value.layout().is_some_and(stays) {
            return Ok(());
        }
        let is_new = |address: &usize| !self.values.contains_key(address);
        let Some(address) = value.address().filter(is_new).filter(|_| value.load(0..0).is_ok()) else { return Ok(()) };

        let (mut segments, mut rows) = (Shares::default(), Vec::new());
        for (index, chunk) in value.chunks(0..CHUNKS) {
            let place = match chunk.place() {
                _ if u64::from(chunk.count()) == CHUNK_BITS => None,
                Some((segment, place)) if sink.keeps(segment) || segment.load(place.range()).is_err() => {
                    Some((segments.add(segment, place.size.into()), place))
                }
                _ => {
                    let (segment, place) = self.save_chunk(chunk, sink)?;
                    Some((segments.add(&segment, place.size.into()), place))
                }
            };
            rows.push(encode_row(index, place));
        }
        let table = rows.as_flattened().as_flattened();
        let (segment, table_offset) = sink.append(table, 1)?;
        let layout = Layout {
            len: value.len() as u32,
            count: value.count(),
            nominal_bytes: value.nominal_bytes() as u32,
            size_bytes: value.size_bytes() as u32,
            table_segment: segments.add(&segment, table.len() as u32) as u32,
            table_offset,
            rows: rows.len() as u32,
            segments: segments.shares.into(),
        };
        let stored = Bitmap::from_layout(layout).expect("the layout is that of a value");
        self.values.insert(address, (value.clone(), stored));
        Ok(())
    }

    /// A chunk that several values share is written once.
    fn save_chunk(&mut self, chunk: ChunkRef, sink: &mut impl Sink) -> io::Result<(SegmentRef, Place)> {
        let (address, view) = (address_of(chunk), chunk.view());
        if let Some(saved) = address.and_then(|address| self.chunks.get(&address)) {
            return Ok(saved.clone());
        }
        // The evaluator reads an aligned block in place, and copies any other.
        let (segment, offset) = sink.append(view.payload(), if chunk.size() == CHUNK_BYTES { ALIGNMENT } else { 1 })?;
        let place = Place { offset, size: chunk.size() as u16, count: chunk.count() as u16, form: view.form() };
        self.chunks.extend(address.map(|address| (address, (segment.clone(), place))));
        Ok((segment, place))
    }

    /// Returns the same value with whatever of it was saved in its stored form, or `None` if nothing was.
    pub fn stored_form(&self, value: &Bitmap) -> Option<Bitmap> {
        if let Some((_, stored)) = self.values.get(&value.address()?) {
            return Some(stored.clone());
        }
        if value.layout().is_some() {
            return None;
        }
        let saved = value.chunks(0..CHUNKS).filter_map(|(at, chunk)| Some((at, self.chunks.get(&address_of(chunk)?)?)));
        let mut saved = saved.peekable();
        saved.peek()?;
        let mut value = value.clone();
        if let Writable::Chunked(list) = value.writable(0) {
            list.edit(saved, |chunk, (segment, place)| *chunk = Chunk::Stored(segment.clone(), *place));
        }
        Some(value)
    }
}

/// The segments of one value, each with the bytes that the value has in it.
#[derive(Default)]
struct Shares {
    shares: Vec<(SegmentRef, u32)>,
}

impl Shares {
    /// Returns the segment's position.
    fn add(&mut self, segment: &SegmentRef, bytes: u32) -> usize {
        let found = self.shares.iter().rposition(|(known, _)| known.address() == segment.address());
        let position = found.unwrap_or_else(|| {
            self.shares.push((segment.clone(), 0));
            self.shares.len() - 1
        });
        self.shares[position].1 += bytes;
        position
    }
}
