//! Read-only access to one chunk. A chunk has the same bytes in a bitmap as in a piece, and needs no alignment, so one
//! borrowed view serves both.

use std::ops::Range;

use crate::kernel::{self, Block, Fold};
use crate::{CHUNK_BITS, CHUNK_BYTES};

/// The most offsets in a sparse chunk: as many as fit in a block.
pub const MAX_OFFSETS: usize = CHUNK_BYTES / 2;

/// A chunk's encoding. The numbers are part of the piece format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Sparse = 0,
    Runs = 1,
    Bytes = 2,
}

impl Form {
    /// The size in bytes of one payload item: an offset, a run or a byte.
    pub fn item_size(self) -> usize {
        match self {
            Self::Sparse => 2,
            Self::Runs => 4,
            Self::Bytes => 1,
        }
    }
}

/// The bits of one chunk. Numbers are little-endian u16s.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View<'a> {
    /// The offsets of the set bits, strictly ascending.
    Sparse(&'a [[u8; 2]]),
    /// The first and last offset of each run of set bits, ascending, with a clear bit between any two.
    Runs(&'a [[u8; 4]]),
    /// The chunk's leading bytes, uncompressed. The rest of the chunk is zero.
    Bytes(&'a [u8]),
}

#[inline]
pub fn offset(item: &[u8; 2]) -> usize {
    u16::from_le_bytes(*item).into()
}

#[inline]
pub fn run(&[a, b, c, d]: &[u8; 4]) -> Range<usize> {
    offset(&[a, b])..offset(&[c, d]) + 1
}

pub fn encode_run(bits: Range<usize>) -> [u8; 4] {
    (bits.start as u32 | (bits.end as u32 - 1) << 16).to_le_bytes()
}

impl<'a> View<'a> {
    pub const EMPTY: Self = Self::Sparse(&[]);
    pub const FULL: Self = Self::Runs(&[[0, 0, 0xff, 0xff]]);

    #[inline]
    pub fn new(form: Form, payload: &'a [u8]) -> Self {
        match form {
            Form::Sparse => Self::Sparse(payload.as_chunks().0),
            Form::Runs => Self::Runs(payload.as_chunks().0),
            Form::Bytes => Self::Bytes(payload),
        }
    }

    pub fn form(self) -> Form {
        match self {
            Self::Sparse(_) => Form::Sparse,
            Self::Runs(_) => Form::Runs,
            Self::Bytes(_) => Form::Bytes,
        }
    }

    #[inline]
    pub fn payload(self) -> &'a [u8] {
        match self {
            Self::Sparse(offsets) => offsets.as_flattened(),
            Self::Runs(runs) => runs.as_flattened(),
            Self::Bytes(bytes) => bytes,
        }
    }

    /// Returns the bits as a block, if the view is a whole uncompressed chunk.
    #[inline]
    pub fn as_block(self) -> Option<&'a Block> {
        match self {
            Self::Bytes(bytes) => bytes.try_into().ok(),
            _ => None,
        }
    }

    /// Whether the two views have the same form and payload. Two views of one shared chunk are compared by address
    /// only.
    pub fn is_copy_of(self, other: View) -> bool {
        self.form() == other.form() && (std::ptr::eq(self.payload(), other.payload()) || self == other)
    }

    /// Returns how many of the chunk's leading bytes the encoding covers. All later bytes are zero.
    pub fn extent(self) -> usize {
        match self {
            Self::Sparse(offsets) => offsets.last().map_or(0, |last| offset(last) / 8 + 1),
            Self::Runs(runs) => runs.last().map_or(0, |last| run(last).end.div_ceil(8)),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    #[inline]
    pub fn get(self, at: usize) -> bool {
        match self {
            Self::Sparse(offsets) => offsets.binary_search_by_key(&at, offset).is_ok(),
            Self::Runs(runs) => runs_from(runs, at).first().is_some_and(|next| run(next).start <= at),
            Self::Bytes(bytes) => kernel::get(bytes, at),
        }
    }

    pub fn count(self) -> u32 {
        self.count_in(0..CHUNK_BITS as usize)
    }

    pub fn count_in(self, bits: Range<usize>) -> u32 {
        match self {
            Self::Sparse(offsets) if bits.len() == CHUNK_BITS as usize => offsets.len() as u32,
            Self::Sparse(offsets) => {
                offsets_from(offsets, bits.start).partition_point(|item| offset(item) < bits.end) as u32
            }
            Self::Runs(runs) => runs_within(runs, bits).map(|run| run.len() as u32).sum(),
            Self::Bytes(bytes) => {
                let end = bits.end.min(bytes.len() * 8);
                if bits.start >= end {
                    return 0;
                }
                let touched = bits.start / 8..end.div_ceil(8);
                let outside = (touched.start * 8..bits.start).chain(end..touched.end * 8);
                kernel::count(&bytes[touched]) - outside.filter(|at| kernel::get(bytes, *at)).count() as u32
            }
        }
    }

    /// Returns the first offset at or after `from` that holds `bit`. Drops the offsets and runs before `from` from the
    /// view, so that a series of ascending calls takes linear time.
    #[inline]
    pub fn seek(&mut self, bit: bool, from: usize) -> Option<usize> {
        let found = match self {
            Self::Sparse(offsets) => {
                *offsets = offsets_from(offsets, from);
                if bit {
                    offset(offsets.first()?)
                } else {
                    from + offsets.iter().zip(from..).take_while(|(item, at)| offset(item) == *at).count()
                }
            }
            Self::Runs(runs) => {
                *runs = runs_from(runs, from);
                match runs.first().map(run) {
                    next if bit => next?.start.max(from),
                    Some(next) if next.start <= from => next.end,
                    _ => from,
                }
            }
            Self::Bytes(bytes) if bit => kernel::find(bytes, true, from)?,
            Self::Bytes(bytes) => kernel::find(bytes, false, from).unwrap_or(from.max(bytes.len() * 8)),
        };
        (found < CHUNK_BITS as usize).then_some(found)
    }

    /// Copies the bytes from `start` on into `zeroed`.
    pub fn read(self, start: usize, zeroed: &mut [u8]) {
        let bits = start * 8..(start + zeroed.len()) * 8;
        match self {
            Self::Sparse(offsets) => {
                for at in offsets_from(offsets, bits.start).iter().map(offset).take_while(|at| *at < bits.end) {
                    zeroed[at / 8 - start] |= kernel::mask(at);
                }
            }
            Self::Runs(runs) => {
                for run in runs_within(runs, bits.clone()) {
                    kernel::fold_run(Fold::Or, zeroed, run.start - bits.start..run.end - bits.start);
                }
            }
            Self::Bytes(bytes) => {
                let bytes = bytes.get(start..).unwrap_or_default();
                let shared = bytes.len().min(zeroed.len());
                zeroed[..shared].copy_from_slice(&bytes[..shared]);
            }
        }
    }

    /// Overwrites `target` with the chunk.
    pub fn unpack(self, target: &mut Block) {
        if let Some(block) = self.as_block() {
            return target.copy_from_slice(block);
        }
        target.fill(0);
        self.fold_into(Fold::Or, target);
    }

    /// Folds the chunk into `target`. `how` must not be `And`, because the chunk's clear bits may be skipped.
    #[inline]
    pub fn fold_into(self, how: Fold, target: &mut Block) {
        debug_assert_ne!(how, Fold::And);
        match self {
            Self::Sparse(offsets) => kernel::fold_offsets(how, target, offsets),
            Self::Runs(runs) => runs.iter().for_each(|item| kernel::fold_run(how, target, run(item))),
            Self::Bytes(bytes) => {
                target.iter_mut().zip(bytes).for_each(|(byte, input)| *byte = how.apply(*byte, *input))
            }
        }
    }
}

#[inline]
fn offsets_from(offsets: &[[u8; 2]], from: usize) -> &[[u8; 2]] {
    skip_while(offsets, |item| offset(item) < from)
}

#[inline]
fn runs_from(runs: &[[u8; 4]], from: usize) -> &[[u8; 4]] {
    skip_while(runs, |item| run(item).end <= from)
}

fn runs_within(runs: &[[u8; 4]], bits: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let overlapping = runs_from(runs, bits.start).iter().map(run).take_while(move |run| run.start < bits.end);
    overlapping.map(move |run| run.start.max(bits.start)..run.end.min(bits.end))
}

/// Skips the leading items for which `is_before` holds. Checks the first two items before the binary search, because an
/// iteration in order stops at one of them.
#[inline]
fn skip_while<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> &[T] {
    match items {
        [first, ..] if !is_before(first) => items,
        [_, second, ..] if !is_before(second) => &items[1..],
        _ => &items[items.partition_point(is_before)..],
    }
}
