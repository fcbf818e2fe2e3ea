//! An owned chunk, and the writes to it. A chunk's count of set bits is always exact, and the chunk is `Empty` exactly
//! when that count is zero.
//!
//! A small write keeps the chunk's form (its encoding) until another form is clearly better, so that toggling one bit
//! never converts a chunk back and forth.

use std::ops::Range;
use std::sync::Arc;

use crate::kernel::{self, Block, Fold, Scratch};
use crate::pack::{self, MAX_PREFIX, Packer};
use crate::stored::{Place, SegmentRef};
use crate::view::{self, Form, MAX_OFFSETS, View};
use crate::{CHUNK_BITS, CHUNK_BYTES};

/// The size of an `Arc`'s two reference counts.
pub const ARC_HEADER: usize = 2 * size_of::<usize>();
/// The most bit changes that are cheaper to apply one by one than by unpacking the chunk.
const FEW_CHANGES: usize = 4;
/// The most offsets for which merging by sorting is cheaper than unpacking the chunk.
const FEW_OFFSETS: usize = 128;

/// Estimates the memory that an allocation of `size` bytes uses. Assumes an allocator with four size classes per power
/// of two, at least 16 bytes apart.
pub fn allocated(size: usize) -> usize {
    size.next_multiple_of((size.next_power_of_two() / 8).clamp(16, 4096))
}

/// 65,536 bits. Clones share the payload.
#[derive(Clone, Default)]
pub enum Chunk {
    #[default]
    Empty,
    Full,
    Packed {
        form: Form,
        count: u32,
        payload: Arc<[u8]>,
    },
    /// The block has its own allocation. Sharing one with the `Arc`'s reference counts would push the block into a size
    /// class that is 25% larger.
    #[expect(clippy::redundant_allocation)]
    Dense {
        count: u32,
        block: Arc<Box<Block>>,
    },
    /// A write copies the payload to the heap.
    Stored(SegmentRef, Place),
}

const _: () = assert!(size_of::<Chunk>() == 24);

fn packed_bytes(payload_bytes: usize) -> usize {
    allocated(ARC_HEADER + payload_bytes)
}

fn dense_bytes() -> usize {
    allocated(ARC_HEADER + size_of::<Box<Block>>()) + CHUNK_BYTES
}

impl Chunk {
    pub fn pack(block: &Block, packer: &mut Packer) -> Self {
        let (view, count) = packer.pack(block);
        Self::copy(view, count)
    }

    pub fn from_view(view: View) -> Self {
        match view {
            View::Bytes(bytes) if bytes.len() > MAX_PREFIX => match view.as_block() {
                Some(block) => Self::pack(block, &mut Packer::default()),
                None => Self::rewritten(view, |_| {}),
            },
            _ => Self::copy(view, view.count()),
        }
    }

    fn copy(view: View, count: u32) -> Self {
        match view.as_block() {
            _ if count == 0 => Self::Empty,
            _ if u64::from(count) == CHUNK_BITS => Self::Full,
            Some(block) => {
                // Through a slice, because `Box::new` would copy the block to the stack first.
                let block = Box::<[u8]>::from(block.as_slice()).try_into().expect("a block's length");
                Self::Dense { count, block: Arc::new(block) }
            }
            None => Self::Packed { form: view.form(), count, payload: view.payload().into() },
        }
    }

    fn rewritten(view: View, change: impl FnOnce(&mut Block)) -> Self {
        let mut scratch = Scratch::new();
        view.read(0, &mut scratch.0);
        change(&mut scratch.0);
        Self::pack(&scratch.0, &mut Packer::default())
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        match self {
            Self::Empty => View::EMPTY,
            Self::Full => View::FULL,
            Self::Packed { form, payload, .. } => View::new(*form, payload),
            Self::Dense { block, .. } => View::Bytes(block.as_slice()),
            Self::Stored(segment, place) => place.view(segment),
        }
    }

    #[inline]
    pub fn count(&self) -> u32 {
        match self {
            Self::Empty => 0,
            Self::Full => CHUNK_BITS as u32,
            Self::Packed { count, .. } | Self::Dense { count, .. } => *count,
            Self::Stored(_, place) => place.count.into(),
        }
    }

    /// Returns the size of the best form that a chunk with this many set bits is sure to have. It has no more runs than
    /// clear bits between them.
    pub fn nominal_bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 48;
        let (set, clear) = (self.count() as usize, CHUNK_BITS as usize - self.count() as usize);
        if set == 0 { 0 } else { ENTRY_BYTES + (2 * set).min(4 * (clear + 1)).min(CHUNK_BYTES) }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Empty | Self::Full | Self::Stored(..) => 0,
            Self::Packed { payload, .. } => packed_bytes(payload.len()),
            Self::Dense { .. } => dense_bytes(),
        }
    }

    /// Returns what the payload would take on the heap, if it is in a segment.
    pub fn stored_bytes(&self) -> usize {
        match self {
            Self::Stored(_, Place { form: Form::Bytes, size, .. }) if usize::from(*size) == CHUNK_BYTES => {
                dense_bytes()
            }
            Self::Stored(_, place) => packed_bytes(place.size.into()),
            _ => 0,
        }
    }

    /// Inverts one bit.
    pub fn flip(&mut self, at: usize) {
        if let Some((bytes, count)) = self.plain_mut(at / 8 + 1) {
            bytes[at / 8] ^= kernel::mask(at);
            *count = if kernel::get(bytes, at) { *count + 1 } else { *count - 1 };
            return self.tidy();
        }
        *self = match self.view() {
            View::Sparse(offsets) => Self::flip_sparse(offsets, at),
            View::Runs(runs) => Self::flip_runs(runs, at),
            prefix @ View::Bytes(_) => Self::rewritten(prefix, |block| block[at / 8] ^= kernel::mask(at)),
        };
    }

    fn flip_sparse(offsets: &[[u8; 2]], at: usize) -> Self {
        let edited = match offsets.binary_search_by_key(&at, view::offset) {
            Ok(found) => [&offsets[..found], &offsets[found + 1..]].concat(),
            Err(gap) => [&offsets[..gap], &[(at as u16).to_le_bytes()], &offsets[gap..]].concat(),
        };
        Self::keep_or_repack(View::Sparse(&edited))
    }

    fn flip_runs(runs: &[[u8; 4]], at: usize) -> Self {
        let start = runs.partition_point(|run| view::run(run).end < at);
        let end = runs.partition_point(|run| view::run(run).start <= at + 1);
        // An edge is the start or end of a run. Inverting a bit adds or removes an edge on each side of the bit.
        let mut edges: Vec<usize> =
            runs[start..end].iter().map(view::run).flat_map(|run| [run.start, run.end]).collect();
        for edge in [at, at + 1] {
            match edges.binary_search(&edge) {
                Ok(found) => drop(edges.remove(found)),
                Err(gap) => edges.insert(gap, edge),
            }
        }
        let middle: Vec<_> = edges.as_chunks().0.iter().map(|&[start, end]| view::encode_run(start..end)).collect();
        Self::keep_or_repack(View::Runs(&[&runs[..start], &middle, &runs[end..]].concat()))
    }

    fn keep_or_repack(view: View) -> Self {
        let (size, count) = (view.payload().len(), view.count());
        let best = pack::plain_size(view.extent()).min(2 * count as usize);
        if size >= CHUNK_BYTES || size > 2 * best { Self::rewritten(view, |_| {}) } else { Self::copy(view, count) }
    }

    /// Writes `bit` at each offset, using only the offset's low 16 bits. Offsets may repeat and come in any order.
    pub fn set_many(&mut self, offsets: &[u32], bit: bool) {
        let within = offsets.iter().map(|offset| usize::from(*offset as u16));
        if self.count() == if bit { CHUNK_BITS as u32 } else { 0 } {
            return;
        }
        if let Some((bytes, count)) = self.plain_mut(CHUNK_BYTES) {
            let changed = within.filter(|at| kernel::set(bytes, *at, bit) != bit).count() as u32;
            *count = if bit { *count + changed } else { *count - changed };
            return self.tidy();
        }
        match self.view() {
            View::Sparse(present) if bit && present.len() + offsets.len() <= FEW_OFFSETS => {
                let mut merged: Vec<_> =
                    present.iter().copied().chain(within.map(|at| (at as u16).to_le_bytes())).collect();
                merged.sort_unstable_by_key(|item| u16::from_le_bytes(*item));
                merged.dedup();
                *self = Self::keep_or_repack(View::Sparse(&merged));
            }
            _ if offsets.len() <= FEW_CHANGES => {
                for at in within {
                    if self.view().get(at) != bit {
                        self.flip(at);
                    }
                }
            }
            view => *self = Self::rewritten(view, |block| within.for_each(|at| _ = kernel::set(block, at, bit))),
        }
    }

    pub fn fill(&mut self, bits: Range<usize>, bit: bool) {
        if bits.len() == CHUNK_BITS as usize {
            *self = if bit { Self::Full } else { Self::Empty };
        } else if self.view().count_in(bits.clone()) as usize != if bit { bits.len() } else { 0 } {
            *self = Self::rewritten(self.view(), |block| kernel::fold_run(Fold::setting(bit), block, bits));
        }
    }

    /// Overwrites the bytes from `start` on.
    pub fn write(&mut self, start: usize, new: &[u8], packer: &mut Packer) {
        let range = start..start + new.len();
        if let Ok(block) = new.try_into() {
            *self = Self::pack(block, packer);
        } else if let Some((bytes, count)) = self.plain_mut(range.end) {
            *count = *count - kernel::count(&bytes[range.clone()]) + kernel::count(new);
            bytes[range].copy_from_slice(new);
            self.tidy();
        } else if let Some(changes) = self.few_changes(start, new) {
            changes.for_each(|at| self.flip(at));
        } else {
            *self = Self::rewritten(self.view(), |block| block[range].copy_from_slice(new));
        }
    }

    /// Returns the offsets of the bits that a write would invert, or `None` if the write is longer than 16 bytes or
    /// inverts more than `FEW_CHANGES` bits. This is the fast path for field writes, such as incrementing a counter.
    fn few_changes(&self, start: usize, new: &[u8]) -> Option<impl Iterator<Item = usize> + use<>> {
        let (mut before, mut after) = ([0; 16], [0; 16]);
        after.get_mut(..new.len())?.copy_from_slice(new);
        self.view().read(start, &mut before[..new.len()]);
        let mut changed = u128::from_be_bytes(before) ^ u128::from_be_bytes(after);
        let changes = changed.count_ones() as usize;
        (changes <= FEW_CHANGES).then_some((0..changes).map(move |_| {
            let at = start * 8 + 127 - changed.trailing_zeros() as usize;
            changed &= changed - 1;
            at
        }))
    }

    /// Returns the chunk's bytes and its count of set bits for editing in place, if at least `len` bytes are stored
    /// uncompressed. Call `tidy` after the edit.
    fn plain_mut(&mut self, len: usize) -> Option<(&mut [u8], &mut u32)> {
        if let Self::Stored(_, Place { form: Form::Bytes, .. }) = self {
            *self = Self::copy(self.view(), self.count());
        }
        match self {
            Self::Dense { count, block } => Some((Arc::make_mut(block).as_mut_slice(), count)),
            Self::Packed { form: Form::Bytes, count, payload } if len <= payload.len() => {
                Some((Arc::make_mut(payload), count))
            }
            _ => None,
        }
    }

    fn tidy(&mut self) {
        let count = self.count() as usize;
        match self {
            _ if count == 0 => *self = Self::Empty,
            _ if count == CHUNK_BITS as usize => *self = Self::Full,
            Self::Dense { block, .. } if count <= MAX_OFFSETS / 2 => *self = Self::pack(block, &mut Packer::default()),
            _ => {}
        }
    }
}
