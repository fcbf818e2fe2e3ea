//! The crate's error type. A call that returns an error has changed nothing.

use crate::{MAX_LEN, MAX_NODES, MAX_REGISTERS};

/// Why a value, field, piece or program was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A write would end past [`MAX_LEN`].
    #[error("the value would be longer than {MAX_LEN} bytes")]
    TooLong,
    /// A program exceeds [`MAX_NODES`] or [`MAX_REGISTERS`].
    #[error(
        "the expression has more than {MAX_NODES} terms, or needs more than {MAX_REGISTERS} partial results at once"
    )]
    TooComplex,
    /// A field's width is out of range: signed fields have 1 to 64 bits, and unsigned fields 1 to 63.
    #[error("{}{bits} is not a field type: use i1 to i64, or u1 to u63", if *signed { 'i' } else { 'u' })]
    BadField { signed: bool, bits: u32 },
    /// Bytes are not a valid piece.
    #[error("malformed bitmap piece: {0}")]
    MalformedPiece(&'static str),
    /// Nodes and outputs do not form a program.
    #[error("bad program: {0}")]
    BadProgram(&'static str),
}
