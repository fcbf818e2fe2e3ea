//! What a key holds, and its one encoding: a series of pieces, the same on a disk and on a wire.

use std::sync::Arc;

use bitshard_bitmap::{Bitmap, CHUNKS, Piece, stored::Damage};
use bitshard_core::{
    Fault, IdSpace, Kind, Malformed,
    limits::PIECE_BYTES,
    source::{Encoded, decode_piece},
    spread::LaneSet,
};
use bytes::Bytes;

use super::{dictionary::Dictionary, name::NameHasher, sizes::Sizes, stored::Exchange};

/// How many of a value's bytes one chunk covers.
pub const CHUNK_BYTES: u64 = bitshard_bitmap::CHUNK_BITS / 8;

/// A clone takes constant time, and shares memory until one of the two is written.
#[derive(Clone)]
pub enum Value {
    /// A bitmap of raw offsets.
    Bitmap(Bitmap),
    /// A bitmap that remembers a dictionary. It is out of line, so that other keys pay nothing for that.
    Attached(Arc<(Bitmap, IdSpace)>),
    Dictionary(Arc<Dictionary>),
    /// The head of a spread key, with the lanes in use. It has no bits.
    Head(Arc<(LaneSet, IdSpace)>),
}

/// Making a piece may wait for a segment.
pub type Pieces = Box<dyn Iterator<Item = Result<Bytes, Damage>> + Send>;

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
        value.set_ids(encoded.ids.clone());
        Ok(value)
    }

    pub fn ids(&self) -> &IdSpace {
        static RAW: IdSpace = IdSpace::RAW;
        match self {
            Self::Attached(attached) => &attached.1,
            Self::Head(head) => &head.1,
            Self::Bitmap(_) | Self::Dictionary(_) => &RAW,
        }
    }

    /// Returns the lanes that a head lists. Any other value has none.
    pub fn lanes(&self) -> LaneSet {
        if let Self::Head(head) = self { head.0 } else { LaneSet::NONE }
    }

    #[inline]
    pub fn is_head(&self) -> bool {
        matches!(self, Self::Head(_))
    }

    /// Returns whether that has changed anything. A dictionary has no id space.
    pub fn set_ids(&mut self, ids: IdSpace) -> bool {
        if let Self::Head(head) = self {
            return std::mem::replace(&mut Arc::make_mut(head).1, ids.clone()) != ids;
        }
        let Some(bits) = self.bitmap().ok().filter(|_| ids != *self.ids()).cloned() else { return false };
        *self = if ids.is_raw() { Self::Bitmap(bits) } else { Self::Attached(Arc::new((bits, ids))) };
        true
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Bitmap(_) | Self::Attached(_) | Self::Head(_) => Kind::Bitmap,
            Self::Dictionary(_) => Kind::Dictionary,
        }
    }

    pub fn bitmap(&self) -> Result<&Bitmap, Fault> {
        match self {
            Self::Bitmap(bitmap) => Ok(bitmap),
            Self::Attached(attached) => Ok(&attached.0),
            Self::Dictionary(_) | Self::Head(_) => Err(Fault::WrongType),
        }
    }

    pub fn bitmap_mut(&mut self) -> Result<&mut Bitmap, Fault> {
        match self {
            Self::Bitmap(bitmap) => Ok(bitmap),
            Self::Attached(attached) => Ok(&mut Arc::make_mut(attached).0),
            Self::Dictionary(_) | Self::Head(_) => Err(Fault::WrongType),
        }
    }

    pub fn dictionary(&self) -> Result<&Dictionary, Fault> {
        match self {
            Self::Dictionary(dictionary) => Ok(dictionary),
            Self::Bitmap(_) | Self::Attached(_) | Self::Head(_) => Err(Fault::WrongType),
        }
    }

    #[inline]
    pub fn sizes(&self) -> Sizes {
        match self {
            Self::Bitmap(bitmap) => Sizes::of_bitmap(bitmap),
            Self::Attached(attached) => Sizes::of_bitmap(&attached.0) + sizes_of_ids(&attached.1),
            Self::Dictionary(dictionary) => Sizes::of_fixed(dictionary.heap_bytes(), dictionary.nominal_bytes()),
            Self::Head(head) => sizes_of_ids(&head.1),
        }
    }

    /// Returns the value with its bitmap exchanged, or `None` if that stays.
    pub fn exchanged(&self, exchange: Exchange) -> Option<Self> {
        let mut value = Self::Bitmap(exchange(self.bitmap().ok()?)?);
        value.set_ids(self.ids().clone());
        Some(value)
    }

    /// Returns at least one piece. Applied in order to an empty value, they rebuild this one.
    pub fn pieces(&self) -> Pieces {
        match self {
            Self::Bitmap(bitmap) => pieces_of(bitmap),
            Self::Attached(attached) => pieces_of(&attached.0),
            Self::Dictionary(dictionary) => Box::new(dictionary.pieces_since(None).map(Ok)),
            Self::Head(_) => pieces_of(&Bitmap::new()),
        }
    }

    /// Returns one or more pieces that turn `old` into this value, or `None` if no pieces can.
    pub fn pieces_since(&self, old: &Self) -> Option<Pieces> {
        match (self, old) {
            (Self::Dictionary(new), Self::Dictionary(old)) if new.offsets() >= old.offsets() => {
                Some(Box::new(new.pieces_since(Some(old)).map(Ok)))
            }
            _ => {
                let [new, old] =
                    [self, old].map(|value| value.bitmap().ok().filter(|bits| bits.load(0..CHUNKS).is_ok()));
                Some(Box::new(new?.pieces_since(old?, PIECE_BYTES).into_iter().map(|piece| Ok(piece.into_bytes()))))
            }
        }
    }

    pub fn apply(&mut self, piece: Bytes) -> Result<(), Malformed> {
        match self {
            Self::Bitmap(bitmap) => bitmap.apply(&decode_piece(piece)?),
            Self::Attached(attached) => Arc::make_mut(attached).0.apply(&decode_piece(piece)?),
            Self::Dictionary(dictionary) => Arc::make_mut(dictionary).apply(piece)?,
            Self::Head(_) => return Err(Malformed::Invalid("a piece for a head")),
        }
        Ok(())
    }
}

const _: () = assert!(size_of::<Value>() == size_of::<Bitmap>());

pub fn pieces_of(bitmap: &Bitmap) -> Pieces {
    Box::new(bitmap.loaded_pieces(PIECE_BYTES).map(|piece| piece.map(Piece::into_bytes)))
}

fn sizes_of_ids(ids: &IdSpace) -> Sizes {
    const LIST_BYTES: usize = 192;
    let bytes = LIST_BYTES + ids.dictionaries().iter().map(Bytes::len).sum::<usize>();
    Sizes::of_fixed(bytes, bytes as u64)
}
