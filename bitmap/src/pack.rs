//! Choosing a chunk's form. The smallest form wins, except that runs are the slowest to read, and so are used only if
//! they take at most half the space of the next best form. Nor is a list of offsets made if it would save no memory.

use crate::chunk::ARC_HEADER;
use crate::kernel::{self, Block};
use crate::view::{self, View};
use crate::{CHUNK_BITS, CHUNK_BYTES};

/// The most uncompressed bytes that are stored without the chunk's trailing zeros. A chunk that needs more is stored as
/// a whole block, which is faster to process.
pub const MAX_PREFIX: usize = CHUNK_BYTES / 2;

/// The allocator rounds a longer payload up to the size of a block.
const MAX_SAVING_PAYLOAD: usize = CHUNK_BYTES * 7 / 8 - ARC_HEADER;

/// Returns the uncompressed size of a chunk whose set bits all lie in its first `extent` bytes.
pub fn plain_size(extent: usize) -> usize {
    if extent <= MAX_PREFIX { extent } else { CHUNK_BYTES }
}

/// Compresses blocks, reusing its buffers.
#[derive(Default)]
pub struct Packer {
    offsets: Vec<[u8; 2]>,
    runs: Vec<[u8; 4]>,
}

impl Packer {
    /// Returns the block in its best form, and the number of set bits.
    pub fn pack<'a>(&'a mut self, block: &'a Block) -> (View<'a>, u32) {
        let count = kernel::count(block);
        if count == 0 {
            return (View::EMPTY, 0);
        }
        let (plain_size, sparse_size) = (plain_size(kernel::trim(block).len()), 2 * count as usize);
        let view = if u64::from(count) == CHUNK_BITS {
            View::FULL
        } else if kernel::has_few_runs(block, plain_size.min(sparse_size) as u32 / 8) {
            View::Runs(self.list_runs(block))
        } else if sparse_size < plain_size && sparse_size <= MAX_SAVING_PAYLOAD {
            View::Sparse(kernel::list_ones(block, count as usize, &mut self.offsets))
        } else {
            View::Bytes(&block[..plain_size])
        };
        (view, count)
    }

    fn list_runs(&mut self, block: &Block) -> &[[u8; 4]] {
        self.runs.clear();
        let mut end = 0;
        while let Some(start) = kernel::find(block, true, end) {
            end = kernel::find(block, false, start).unwrap_or(CHUNK_BITS as usize);
            self.runs.push(view::encode_run(start..end));
        }
        &self.runs
    }
}
