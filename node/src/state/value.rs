//! What a key holds, and its one encoding: a series of pieces, the same on a disk and on a wire.

use std::{slice, sync::Arc};

use bitshard_bitmap::{Bitmap, CHUNKS, Piece, numbers::Numbers, stored::Damage};
use bitshard_core::{
    Fault, IdSpace, Kind, Malformed, Scale,
    limits::PIECE_BYTES,
    sliced::SliceLabel,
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
    Numbers(Arc<NumberValue>),
    Head(Arc<Head>),
}

#[derive(Clone, Default)]
pub struct NumberValue {
    scale: Scale,
    numbers: Numbers,
    ids: IdSpace,
}

/// What a spread key's own slot has of it. It has no bits.
#[derive(Clone)]
pub struct Head {
    pub lanes: LaneSet,
    pub ids: IdSpace,
    /// Only numbers have one.
    pub scale: Option<Scale>,
}

/// Making a piece may wait for a segment.
pub type Pieces = Box<dyn Iterator<Item = Result<Bytes, Damage>> + Send>;

impl Value {
    pub fn empty(kind: Kind, hasher: NameHasher) -> Self {
        match kind {
            Kind::Bitmap => Self::Bitmap(Bitmap::new()),
            Kind::Dictionary => Self::Dictionary(Arc::new(Dictionary::new(hasher))),
            Kind::Numbers => Self::no_numbers(Scale::WHOLE),
        }
    }

    pub fn no_numbers(scale: Scale) -> Self {
        Self::Numbers(Arc::new(NumberValue { scale, ..NumberValue::default() }))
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
            Self::Numbers(value) => &value.ids,
            Self::Head(head) => &head.ids,
            Self::Bitmap(_) | Self::Dictionary(_) => &RAW,
        }
    }

    /// Returns the lanes that a head lists. Any other value has none.
    pub fn lanes(&self) -> LaneSet {
        if let Self::Head(head) = self { head.lanes } else { LaneSet::NONE }
    }

    #[inline]
    pub fn is_head(&self) -> bool {
        matches!(self, Self::Head(_))
    }

    /// Returns whether that has changed anything. A dictionary has no id space.
    pub fn set_ids(&mut self, ids: IdSpace) -> bool {
        if ids == *self.ids() {
            return false;
        }
        let with_ids = |bits: &Bitmap, ids: IdSpace| match ids.is_raw() {
            true => Self::Bitmap(bits.clone()),
            false => Self::Attached(Arc::new((bits.clone(), ids))),
        };
        match self {
            Self::Bitmap(bits) => *self = with_ids(bits, ids),
            Self::Attached(attached) => *self = with_ids(&attached.0, ids),
            Self::Numbers(value) => Arc::make_mut(value).ids = ids,
            Self::Head(head) => Arc::make_mut(head).ids = ids,
            Self::Dictionary(_) => return false,
        }
        true
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Dictionary(_) => Kind::Dictionary,
            _ => Kind::of_scale(self.scale()),
        }
    }

    /// Only numbers and their head have one.
    #[inline]
    pub fn scale(&self) -> Option<Scale> {
        match self {
            Self::Numbers(value) => Some(value.scale),
            Self::Head(head) => head.scale,
            Self::Bitmap(_) | Self::Attached(_) | Self::Dictionary(_) => None,
        }
    }

    /// Returns all the bitmaps that the value is made of: a bitmap itself, or the slices of numbers. The first has the
    /// key's members.
    #[inline]
    pub fn slices(&self) -> &[Bitmap] {
        match self {
            Self::Bitmap(bitmap) => slice::from_ref(bitmap),
            Self::Attached(attached) => slice::from_ref(&attached.0),
            Self::Numbers(value) => value.numbers.slices(),
            Self::Dictionary(_) | Self::Head(_) => &[],
        }
    }

    pub fn numbers(&self) -> Option<(Scale, &Numbers)> {
        if let Self::Numbers(value) = self { Some((value.scale, &value.numbers)) } else { None }
    }

    pub fn numbers_mut(&mut self) -> Result<&mut Numbers, Fault> {
        if let Self::Numbers(value) = self { Ok(&mut Arc::make_mut(value).numbers) } else { Err(Fault::WrongType) }
    }

    /// Returns the bitmap that a piece is for, and takes its label off the piece. Numbers take the label's scale.
    pub fn slice_for(&mut self, piece: &mut Bytes) -> Result<&mut Bitmap, Malformed> {
        match self {
            Self::Numbers(value) => {
                let (SliceLabel { scale, index }, value) = (SliceLabel::take(piece)?, Arc::make_mut(value));
                value.scale = scale;
                Ok(value.numbers.slice_mut(index))
            }
            other => other.bitmap_mut().map_err(|_| Malformed::Invalid("a piece for a value that has no bits")),
        }
    }

    pub fn bitmap(&self) -> Result<&Bitmap, Fault> {
        match self {
            Self::Bitmap(bitmap) => Ok(bitmap),
            Self::Attached(attached) => Ok(&attached.0),
            Self::Dictionary(_) | Self::Numbers(_) | Self::Head(_) => Err(Fault::WrongType),
        }
    }

    pub fn bitmap_mut(&mut self) -> Result<&mut Bitmap, Fault> {
        match self {
            Self::Bitmap(bitmap) => Ok(bitmap),
            Self::Attached(attached) => Ok(&mut Arc::make_mut(attached).0),
            Self::Dictionary(_) | Self::Numbers(_) | Self::Head(_) => Err(Fault::WrongType),
        }
    }

    pub fn dictionary(&self) -> Result<&Dictionary, Fault> {
        match self {
            Self::Dictionary(dictionary) => Ok(dictionary),
            Self::Bitmap(_) | Self::Attached(_) | Self::Numbers(_) | Self::Head(_) => Err(Fault::WrongType),
        }
    }

    #[inline]
    pub fn sizes(&self) -> Sizes {
        match self {
            Self::Bitmap(bitmap) => Sizes::of_bitmap(bitmap),
            Self::Attached(attached) => Sizes::of_bitmap(&attached.0) + sizes_of_ids(&attached.1),
            Self::Dictionary(dictionary) => Sizes::of_fixed(dictionary.heap_bytes(), dictionary.nominal_bytes()),
            Self::Numbers(value) => {
                let list_bytes = size_of_val(value.numbers.slices());
                let slices: Sizes = value.numbers.slices().iter().map(Sizes::of_bitmap).sum();
                slices + Sizes::of_fixed(list_bytes, list_bytes as u64) + sizes_of_ids(&value.ids)
            }
            Self::Head(head) => sizes_of_ids(&head.ids),
        }
    }

    /// Returns the value with its bitmaps exchanged, or `None` if they all stay.
    pub fn exchanged(&self, exchange: Exchange) -> Option<Self> {
        let mut value = None;
        for (index, bits) in self.slices().iter().enumerate().filter_map(|(at, bits)| Some((at, exchange(bits)?))) {
            match value.get_or_insert_with(|| self.clone()) {
                Self::Numbers(value) => *Arc::make_mut(value).numbers.slice_mut(index) = bits,
                other => *other.bitmap_mut().expect("only a bitmap and numbers have slices") = bits,
            }
        }
        value
    }

    /// Returns at least one piece. Applied in order to an empty value, they rebuild this one.
    pub fn pieces(&self) -> Pieces {
        match self {
            Self::Dictionary(dictionary) => Box::new(dictionary.pieces_since(None).map(Ok)),
            Self::Head(head) => head.scale.map_or(Self::Bitmap(Bitmap::new()), Self::no_numbers).pieces(),
            Self::Bitmap(_) | Self::Attached(_) => self.pieces_of_slice(0),
            Self::Numbers(_) => {
                let value = self.clone();
                Box::new((0..self.slices().len()).flat_map(move |index| value.pieces_of_slice(index)))
            }
        }
    }

    pub fn pieces_of_slice(&self, index: usize) -> Pieces {
        let label = self.labeller(index);
        Box::new(pieces_of(&self.slices()[index]).map(move |piece| piece.map(&label)))
    }

    /// Returns the function that turns a piece of one slice into a piece of the value.
    pub fn labeller(&self, index: usize) -> impl Fn(Bytes) -> Bytes + use<> {
        let label = self.scale().map(|scale| SliceLabel { scale, index });
        move |piece| if let Some(label) = label { label.put_before(&piece) } else { piece }
    }

    /// Returns one or more pieces that turn `old` into this value, or `None` if no pieces can.
    pub fn pieces_since(&self, old: &Self) -> Option<Pieces> {
        if let (Self::Dictionary(new), Self::Dictionary(old)) = (self, old) {
            return (new.offsets() >= old.offsets()).then(|| Box::new(new.pieces_since(Some(old)).map(Ok)) as _);
        }
        let (new_slices, old_slices, empty) = (self.slices(), old.slices(), Bitmap::new());
        let can_patch = self.kind() == old.kind() && (1..=new_slices.len()).contains(&old_slices.len());
        if !can_patch || new_slices.iter().chain(old_slices).any(|bits| bits.load(0..CHUNKS).is_err()) {
            return None;
        }
        let of_slice = |(index, new): (usize, &Bitmap)| {
            let pieces = new.pieces_since(old_slices.get(index).unwrap_or(&empty), PIECE_BYTES);
            pieces.into_iter().map(Piece::into_bytes).map(self.labeller(index)).map(Ok)
        };
        Some(Box::new(Vec::from_iter(new_slices.iter().enumerate().flat_map(of_slice)).into_iter()))
    }

    pub fn apply(&mut self, mut piece: Bytes) -> Result<(), Malformed> {
        match self {
            Self::Dictionary(dictionary) => Arc::make_mut(dictionary).apply(piece)?,
            other => other.slice_for(&mut piece)?.apply(&decode_piece(piece)?),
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
