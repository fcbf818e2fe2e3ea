//! The blocks in which a value's bytes travel from a node to a client.
//!
//! A few stored bytes can stand for 512 MiB. So a block that compresses well stays compressed in the router, and is
//! expanded only when the client is ready for it.

use std::ops::Range;

use bitshard_bitmap::{Bitmap, CHUNK_BITS, Piece};
use bitshard_proto::internal as pb;
use bytes::Bytes;

use crate::{Malformed, Wire, limits::PIECE_BYTES, wire::check};

const CHUNK_BYTES: u64 = CHUNK_BITS / 8;

/// At most about a megabyte of a value.
#[derive(Clone, Debug)]
pub enum Block {
    Raw(Bytes),
    /// These bytes of the value that the piece is cut from. The piece has been checked.
    Compressed {
        piece: Bytes,
        bytes: Range<u64>,
    },
}

impl Block {
    /// Returns some bytes of a value, compressed if that is allowed and at least halves them.
    pub fn of(value: &Bitmap, bytes: Range<u64>, may_compress: bool) -> Self {
        match Self::compressed_size(value, &bytes).filter(|_| may_compress) {
            Some(_) => Self::Compressed { piece: value.window(chunks_of(&bytes)).into_bytes(), bytes },
            None => Self::Raw(value.to_bytes(bytes).into()),
        }
    }

    /// Returns the size of the piece for these bytes, unless they are better sent as they are.
    pub fn compressed_size(value: &Bitmap, bytes: &Range<u64>) -> Option<u64> {
        Some(value.encoded_size(chunks_of(bytes)) as u64).filter(|&size| size <= (bytes.end - bytes.start) / 2)
    }

    /// Returns how many of the value's bytes the block stands for.
    pub fn len(&self) -> usize {
        match self {
            Self::Raw(bytes) => bytes.len(),
            Self::Compressed { bytes, .. } => (bytes.end - bytes.start) as usize,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the bytes that the block holds in memory.
    pub fn held_mut(&mut self) -> &mut Bytes {
        let (Self::Raw(held) | Self::Compressed { piece: held, .. }) = self;
        held
    }

    pub fn expand(&self) -> Bytes {
        match self {
            Self::Raw(bytes) => bytes.clone(),
            Self::Compressed { piece, bytes } => {
                let mut value = Bitmap::new();
                value.apply(&Piece::decode(piece.clone()).expect("the piece was checked when it arrived"));
                value.to_bytes(bytes.clone()).into()
            }
        }
    }
}

/// Blocks are equal if their bytes are.
impl PartialEq for Block {
    fn eq(&self, other: &Self) -> bool {
        self.expand() == other.expand()
    }
}

fn chunks_of(bytes: &Range<u64>) -> Range<u32> {
    (bytes.start / CHUNK_BYTES) as u32..bytes.end.div_ceil(CHUNK_BYTES) as u32
}

/// One message of a large value's stream.
pub struct StreamedBlock {
    pub block: Block,
    /// The length of all the stream's blocks together: expanded, and as they are sent.
    pub total: u64,
    pub total_sent: u64,
}

impl Wire for StreamedBlock {
    type Message = pb::Block;

    fn from_message(pb::Block { data, total, compressed, total_sent }: pb::Block) -> Result<Self, Malformed> {
        let block = match compressed {
            None => Block::Raw(data),
            Some(pb::ByteRange { start, end }) => {
                // A copy, because a small piece would keep its whole receive buffer alive.
                let piece = Bytes::copy_from_slice(&data);
                let len = Piece::decode(piece.clone()).map_err(|_| Malformed::Invalid("a block's piece"))?.value_len();
                check(start < end && end <= len && end - start <= PIECE_BYTES as u64, "a block's range")?;
                Block::Compressed { piece, bytes: start..end }
            }
        };
        // A node of the first release compresses nothing, and says nothing of it.
        Ok(Self { block, total, total_sent: total_sent.unwrap_or(total) })
    }

    fn to_message(&self) -> pb::Block {
        let (data, compressed) = match &self.block {
            Block::Raw(bytes) => (bytes.clone(), None),
            Block::Compressed { piece, bytes } => {
                (piece.clone(), Some(pb::ByteRange { start: bytes.start, end: bytes.end }))
            }
        };
        pb::Block { data, total: self.total, compressed, total_sent: Some(self.total_sent) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through_a_message(block: Block) -> Result<Block, Malformed> {
        Ok(StreamedBlock::from_message(StreamedBlock { block, total: 0, total_sent: 0 }.to_message())?.block)
    }

    #[test]
    fn a_block_is_compressed_only_where_that_pays_and_expands_to_the_same_bytes() {
        let mut value = Bitmap::from_bytes(&[0x55; 100_000]).unwrap();
        [2_000_001, 4_000_000, u32::MAX].into_iter().for_each(|offset| _ = value.set(offset, true));
        let last = value.len() - 70_000..value.len();
        for (bytes, is_compressed) in [(3..90_000, false), (99_999..600_003, true), (last, true)] {
            let block = through_a_message(Block::of(&value, bytes.clone(), true)).unwrap();
            assert_eq!(matches!(block, Block::Compressed { .. }), is_compressed);
            assert!(block.expand() == value.to_bytes(bytes) && block.len() == block.expand().len());
        }
        assert!(matches!(Block::of(&value, 200_000..300_000, false), Block::Raw(_)));
    }

    #[test]
    fn a_block_that_would_expand_beyond_its_value_or_its_size_is_refused() {
        let mut value = Bitmap::new();
        value.set(80_000_000, true);
        let piece = value.window(0..1).into_bytes();
        for bytes in [0..2 << 20, value.len()..value.len() + 1, 5..5] {
            assert!(through_a_message(Block::Compressed { piece: piece.clone(), bytes }).is_err());
        }
        assert!(through_a_message(Block::Compressed { piece: "junk".into(), bytes: 0..1 }).is_err());
    }
}
