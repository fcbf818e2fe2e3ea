//! Compressed bitmaps with the semantics of Redis strings, and an evaluator for expressions over them.
//!
//! A [`Bitmap`] is a length in bytes and the bits that are set within that length. Bit 0 is the most significant bit of
//! byte 0. A bitmap is stored in chunks of 65,536 bits, and clones share each chunk until one of them writes to it. A
//! [`Piece`] is a range of chunks encoded for disk or network. A [`Program`] combines bitmaps and pieces, one chunk at
//! a time.
//!
//! ```
//! use bitshard_bitmap::{Bitmap, Node, Operand, Program};
//!
//! let (mut monday, mut tuesday) = (Bitmap::new(), Bitmap::new());
//! monday.set_many(&[7, 100, 4_000_000_000], true);
//! tuesday.set_many(&[100, 200], true);
//!
//! let both = Program::new(vec![Node::Operand(0), Node::Operand(1), Node::And(vec![0, 1])], vec![2])?;
//! let returning = both.evaluate(&[Operand::Bitmap(&monday), Operand::Bitmap(&tuesday)]);
//! assert!(returning.ones_from(0).eq([100]));
//! assert_eq!(returning.len(), monday.len());
//! # Ok::<(), bitshard_bitmap::Error>(())
//! ```

mod bitmap;
mod bulk;
mod chunk;
mod chunk_list;
mod chunks;
mod error;
mod field;
mod kernel;
mod lanes;
#[doc(hidden)]
pub mod numbers;
mod pack;
mod piece;
mod program;
mod search;
#[doc(hidden)]
pub mod stored;
mod string;
mod transfer;
mod view;

pub use bitmap::Bitmap;
pub use error::Error;
pub use field::{Field, Overflow};
pub use lanes::{LANES, Lane, LaneSet, STRIPE_BITS, Striped, stripes};
pub use piece::Piece;
pub use program::{Evaluation, Input, MAX_NODES, MAX_REGISTERS, Node, Operand, Program};
pub use search::{Span, Unit};

/// The greatest length, in bytes, that a byte write such as `SETRANGE` may give a value: Redis's 512 MB.
pub const MAX_LEN: u64 = 1 << 29;
/// The number of bits in a chunk.
pub const CHUNK_BITS: u64 = 65_536;
/// The number of chunks in the longest value. 2^32 bits fill 65,536 chunks, and one more is needed because a field may
/// reach 63 bits past offset 2^32 − 1.
pub const CHUNKS: u32 = 65_537;

const CHUNK_BYTES: usize = CHUNK_BITS as usize / 8;
/// The length of a value with a 64-bit field at the last offset.
const MAX_FIELD_LEN: u64 = MAX_LEN + 8;

/// How many chunks a value of `len` bytes spans.
fn chunks_in(len: u64) -> u32 {
    len.div_ceil(CHUNK_BYTES as u64) as u32
}

/// Splits `range` into chunks of `size` units. Yields each chunk's index, and the covered range within that chunk.
fn split(range: std::ops::Range<u64>, size: u64) -> impl Iterator<Item = (u32, std::ops::Range<usize>)> {
    let indexes = if range.is_empty() { 0..0 } else { range.start / size..range.end.div_ceil(size) };
    indexes.map(move |index| {
        let base = index * size;
        (index as u32, range.start.saturating_sub(base) as usize..(range.end - base).min(size) as usize)
    })
}
