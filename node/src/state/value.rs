//! What a key holds, and its one encoding: a series of pieces, the same on a disk and on a wire.

use std::sync::Arc;

use bitshard_bitmap::{Bitmap, Piece};
use bitshard_core::{Fault, Kind, Malformed, limits::PIECE_BYTES, source::Encoded};
use bytes::Bytes;

use super::{dictionary::Dictionary, name::NameHasher};

/// How many of a value's bytes one chunk covers.
pub const CHUNK_BYTES: u64 = bitshard_bitmap::CHUNK_BITS / 8;

/// A clone takes constant time, and shares memory until one of the two is written.
#[derive(Clone)]
pub enum Value {
    Bitmap(Bitmap),
    Dictionary(Arc<Dictionary>),
}

pub type Pieces = Box<dyn Iterator<Item = Bytes> + Send>;

impl Value {
    pub fn empty(kind: Kind, hasher: NameHasher) -> Self {
        match kind {
            Kind::Bitmap => Self::Bitmap(Bitmap::new()),
            Kind::Dictionary => Self::Dictionary(Arc::new(Dictionary::new(hasher))),
        }
    }

    pub fn decode(encoded: &Encoded, hasher: NameHasher) -> Result<Self, Malformed> {
        let mut value = Self::empty(encoded.kind, hasher);
        encoded.pieces.iter().try_for_each(|piece| value.apply(piece.clone()))?;
        Ok(value)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Bitmap(_) => Kind::Bitmap,
            Self::Dictionary(_) => Kind::Dictionary,
        }
    }

    pub fn bitmap(&self) -> Result<&Bitmap, Fault> {
        match self {
            Self::Bitmap(bitmap) => Ok(bitmap),
            Self::Dictionary(_) => Err(Fault::WrongType),
        }
    }

    pub fn dictionary(&self) -> Result<&Dictionary, Fault> {
        match self {
            Self::Dictionary(dictionary) => Ok(dictionary),
            Self::Bitmap(_) => Err(Fault::WrongType),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Bitmap(bitmap) => bitmap.heap_bytes(),
            Self::Dictionary(dictionary) => dictionary.heap_bytes(),
        }
    }

    /// Returns an estimate of the value's memory that depends on the value alone.
    pub fn nominal_bytes(&self) -> u64 {
        match self {
            Self::Bitmap(bitmap) => bitmap.nominal_bytes(),
            Self::Dictionary(dictionary) => dictionary.nominal_bytes(),
        }
    }

    /// Returns at least one piece. Applied in order to an empty value, they rebuild this one.
    pub fn pieces(&self) -> Pieces {
        match self {
            Self::Bitmap(bitmap) => Box::new(bitmap.pieces(PIECE_BYTES).map(Piece::into_bytes)),
            Self::Dictionary(dictionary) => Box::new(dictionary.pieces_since(None)),
        }
    }

    /// Returns one or more pieces that turn `old` into this value, or `None` if no pieces can.
    pub fn pieces_since(&self, old: &Self) -> Option<Pieces> {
        match (self, old) {
            (Self::Bitmap(new), Self::Bitmap(old)) => {
                Some(Box::new(new.pieces_since(old, PIECE_BYTES).into_iter().map(Piece::into_bytes)))
            }
            (Self::Dictionary(new), Self::Dictionary(old)) if new.offsets() >= old.offsets() => {
                Some(Box::new(new.pieces_since(Some(old))))
            }
            _ => None,
        }
    }

    pub fn apply(&mut self, piece: Bytes) -> Result<(), Malformed> {
        match self {
            Self::Bitmap(bitmap) => bitmap.apply(&decode_piece(piece)?),
            Self::Dictionary(dictionary) => Arc::make_mut(dictionary).apply(piece)?,
        }
        Ok(())
    }
}

pub fn decode_piece(bytes: Bytes) -> Result<Piece, Malformed> {
    Piece::decode(bytes).map_err(|_| Malformed::Invalid("a bitmap's piece"))
}

pub fn decode_bitmap(pieces: Vec<Bytes>) -> Result<Bitmap, Malformed> {
    let mut bitmap = Bitmap::new();
    for piece in pieces {
        bitmap.apply(&decode_piece(piece)?);
    }
    Ok(bitmap)
}
