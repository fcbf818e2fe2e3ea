//! The values that are made of bitmaps: a bitmap itself, and numbers with their slices.
//!
//! A piece of numbers is the scale and the slice's index, a byte each, and then a piece of that slice.

use bitshard_bitmap::{
    Bitmap, Piece,
    numbers::{Numbers, SLICES},
};
use bytes::Bytes;

use crate::{
    IdSpace, Kind, Malformed, Scale,
    limits::PIECE_BYTES,
    source::{Encoded, decode_piece},
    spread::{Lane, LaneSet},
    wire::check,
};

/// A whole value, or one lane of a spread key.
#[derive(Clone, Debug, Default)]
pub struct Sliced {
    /// `None` for a bitmap, which is the only slice.
    pub scale: Option<Scale>,
    pub numbers: Numbers,
}

impl From<Bitmap> for Sliced {
    fn from(bits: Bitmap) -> Self {
        let mut value = Self::default();
        *value.numbers.slice_mut(0) = bits;
        value
    }
}

impl Sliced {
    pub fn decode(kind: Kind, pieces: impl IntoIterator<Item = Bytes>) -> Result<Self, Malformed> {
        let mut value = Self::default();
        pieces.into_iter().try_for_each(|piece| value.apply(kind, piece)).map(|()| value)
    }

    /// `kind` is not that of a dictionary.
    pub fn apply(&mut self, kind: Kind, mut piece: Bytes) -> Result<(), Malformed> {
        let label = (kind == Kind::Numbers).then(|| SliceLabel::take(&mut piece)).transpose()?;
        self.numbers.slice_mut(label.map_or(0, |label| label.index)).apply(&decode_piece(piece)?);
        self.scale = label.map(|label| label.scale);
        Ok(())
    }

    pub fn kind(&self) -> Kind {
        Kind::of_scale(self.scale)
    }

    /// Returns the length in bytes of the bitmap, or of the numbers' first slice.
    pub fn bitmap_len(&self) -> u64 {
        self.numbers.holders().len()
    }

    pub fn heap_bytes(&self) -> usize {
        self.numbers.slices().iter().map(Bitmap::heap_bytes).sum()
    }

    pub fn pieces(&self) -> impl Iterator<Item = Bytes> + Send + use<> {
        let scale = self.scale;
        self.numbers.slices().to_vec().into_iter().enumerate().flat_map(move |(index, slice)| {
            let label = scale.map(|scale| SliceLabel { scale, index });
            let pieces = slice.pieces(PIECE_BYTES).map(Piece::into_bytes);
            pieces.map(move |piece| if let Some(label) = label { label.put_before(&piece) } else { piece })
        })
    }

    pub fn encode(&self, ids: IdSpace) -> Encoded {
        Encoded { kind: self.kind(), pieces: self.pieces().collect(), ids }
    }

    /// Returns the lanes that the first slice has.
    pub fn split(&self) -> Vec<(Lane, Self)> {
        let lanes: LaneSet = self.numbers.holders().split().into_iter().map(|(lane, _)| lane).collect();
        let mut parts = Vec::from_iter(lanes.iter().map(|lane| (lane, Self { scale: self.scale, ..Self::default() })));
        for (index, slice) in self.numbers.slices().iter().enumerate() {
            for (lane, bits) in slice.split() {
                if let Ok(place) = parts.binary_search_by_key(&lane, |(lane, _)| *lane) {
                    *parts[place].1.numbers.slice_mut(index) = bits;
                }
            }
        }
        parts
    }

    pub fn join(scale: Option<Scale>, lanes: &[Self]) -> Self {
        let mut whole = Self { scale, ..Self::default() };
        for index in 0..lanes.iter().map(|lane| lane.numbers.slices().len()).max().unwrap_or(0) {
            let parts = Vec::from_iter(lanes.iter().filter_map(|lane| lane.numbers.slices().get(index)).cloned());
            *whole.numbers.slice_mut(index) = Bitmap::join(&parts);
        }
        whole
    }
}

/// The start of a piece of numbers.
#[derive(Clone, Copy)]
pub struct SliceLabel {
    pub scale: Scale,
    /// Below [`SLICES`].
    pub index: usize,
}

impl SliceLabel {
    pub fn put_before(self, rest: &[u8]) -> Bytes {
        [&[self.scale.digits() as u8, self.index as u8], rest].concat().into()
    }

    pub fn take(piece: &mut Bytes) -> Result<Self, Malformed> {
        const WHAT: &str = "a piece of numbers";
        let &[scale, index, ..] = &piece[..] else { return Err(Malformed::Invalid(WHAT)) };
        check(usize::from(index) < SLICES, WHAT)?;
        *piece = piece.slice(2..);
        Ok(Self { scale: Scale::new(scale).ok_or(Malformed::Invalid(WHAT))?, index: index.into() })
    }
}
