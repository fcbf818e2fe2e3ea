//! Choosing a chunk's form: the smallest, except that runs, which are the slowest to read, must halve the size.

use crate::kernel::{self, Block};
use crate::view::{self, View};
use crate::{CHUNK_BITS, CHUNK_BYTES};

/// The longest prefix that is stored without the zeros after it. A longer one is worth a whole block, which is faster.
pub const MAX_PREFIX: usize = CHUNK_BYTES / 2;

/// What a chunk whose bits end within `extent` bytes takes uncompressed.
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
    /// The block in its best form, and its count.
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
        } else if sparse_size < plain_size {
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
