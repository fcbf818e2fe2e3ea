//! Where a command finds the values that it writes or combines.

use bitshard_bitmap::{Bitmap, Piece};
use bitshard_proto::internal::{self as pb, source::From as Origin};
use bytes::Bytes;
use prost::Message;

use crate::{
    Error, Fault, FeatureLevel, IdSpace, Kind, Malformed, StageId, Wire, limits,
    sliced::{SliceLabel, Sliced},
    wire_struct,
};

/// A value that a command brings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The bytes as a Redis client sends them.
    Raw(Bytes),
    Encoded(Encoded),
    Staged(Staged),
}

/// A value in its stored encoding. The pieces may come from a user's backup, and are checked when they are decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    pub kind: Kind,
    pub pieces: Vec<Bytes>,
    pub ids: IdSpace,
}
wire_struct!(Encoded = pb::Encoded { kind, pieces, ids });

impl Encoded {
    pub fn of_bitmap(value: &Bitmap, ids: IdSpace) -> Self {
        Self { kind: Kind::Bitmap, pieces: value.pieces(limits::PIECE_BYTES).map(Piece::into_bytes).collect(), ids }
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

/// Returns the feature level that a node needs to read a piece. Numbers need level 2, as does a dictionary that has
/// skipped offsets.
pub fn piece_level(kind: Kind, piece: &Bytes) -> FeatureLevel {
    let has_gap = || pb::DictionaryGap::decode(piece.clone()).is_ok_and(|gap| gap.skipped_sections > 0);
    if kind == Kind::Numbers || (kind == Kind::Dictionary && has_gap()) { FeatureLevel::TWO } else { FeatureLevel::ONE }
}

/// Refers to a stage: large data that has entered the shard's log in several entries, and waits to be installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Staged {
    pub id: StageId,
    /// The stage is complete only if exactly this many entries have been applied.
    pub entries: u32,
    /// Which value is meant, where the stage holds several.
    pub index: u32,
}
wire_struct!(Staged = pb::Staged { id, entries, index });

/// An input of a program that a shard evaluates within one command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operand {
    /// The name of a key in the command's database and slot, which is read when the command runs.
    Key(Bytes),
    /// A result that was computed beforehand. It is always staged now, but format 1 also allows it in the command.
    Result(Source),
}

impl Source {
    /// Returns how many bytes of the value are in the command itself.
    pub fn inline_bytes(&self) -> usize {
        match self {
            Self::Raw(bytes) => bytes.len(),
            Self::Encoded(encoded) => encoded.pieces.iter().map(Bytes::len).sum(),
            Self::Staged(_) => 0,
        }
    }

    /// Returns the length of a bitmap, or of numbers' longest slice, that is in the command itself.
    pub fn bitmap_len(&self) -> Option<u64> {
        match self {
            Self::Raw(bytes) => Some(bytes.len() as u64),
            Self::Encoded(Encoded { kind: Kind::Bitmap, pieces, .. }) => Piece::peek_value_len(pieces.last()?),
            Self::Encoded(Encoded { kind: Kind::Numbers, pieces, .. }) => {
                let len = |mut piece| SliceLabel::take(&mut piece).ok().and_then(|_| Piece::peek_value_len(&piece));
                pieces.iter().cloned().filter_map(len).max()
            }
            Self::Encoded(_) | Self::Staged(_) => None,
        }
    }

    /// Returns a bitmap that is in the command itself.
    pub fn to_bitmap(&self) -> Result<Bitmap, Fault> {
        match self {
            Self::Raw(bytes) => Ok(Bitmap::from_bytes(bytes)?),
            Self::Encoded(Encoded { kind: Kind::Bitmap, pieces, .. }) => Ok(decode_bitmap(pieces.clone())?),
            Self::Encoded(_) | Self::Staged(_) => Err(Fault::WrongType),
        }
    }

    /// Returns a bitmap or numbers that are in the command itself.
    pub fn to_sliced(&self) -> Result<Sliced, Fault> {
        match self {
            Self::Encoded(Encoded { kind: Kind::Numbers, pieces, .. }) => {
                Ok(Sliced::decode(Kind::Numbers, pieces.clone())?)
            }
            _ => self.to_bitmap().map(Sliced::from),
        }
    }

    /// Returns the feature level that the value needs. A stage's was checked when it was logged.
    pub fn level(&self) -> FeatureLevel {
        let Self::Encoded(Encoded { kind, pieces, ids }) = self else { return FeatureLevel::ONE };
        pieces.iter().chain([&Bytes::new()]).map(|piece| piece_level(*kind, piece)).fold(ids.level(), Ord::max)
    }

    pub(crate) fn check_length(&self) -> Result<(), Error> {
        match self {
            Self::Raw(bytes) if bytes.len() > limits::VALUE_BYTES => Err(Error::TooLong),
            Self::Raw(_) | Self::Encoded(_) | Self::Staged(_) => Ok(()),
        }
    }
}

impl Wire for Source {
    type Message = pb::Source;

    fn from_message(message: pb::Source) -> Result<Self, Malformed> {
        Ok(match message.from.ok_or(Malformed::Missing("a value"))? {
            Origin::Raw(bytes) => Self::Raw(bytes),
            Origin::Encoded(encoded) => Self::Encoded(Wire::from_message(encoded)?),
            Origin::Staged(staged) => Self::Staged(Wire::from_message(staged)?),
            Origin::Key(_) => return Err(Malformed::Invalid("a key in place of a value")),
        })
    }

    fn to_message(&self) -> pb::Source {
        let from = match self {
            Self::Raw(bytes) => Origin::Raw(bytes.clone()),
            Self::Encoded(encoded) => Origin::Encoded(encoded.to_message()),
            Self::Staged(staged) => Origin::Staged(staged.to_message()),
        };
        pb::Source { from: Some(from) }
    }
}

impl Wire for Operand {
    type Message = pb::Source;

    fn from_message(message: pb::Source) -> Result<Self, Malformed> {
        match message.from {
            Some(Origin::Key(name)) => Ok(Self::Key(name)),
            from => Source::from_message(pb::Source { from }).map(Self::Result),
        }
    }

    fn to_message(&self) -> pb::Source {
        match self {
            Self::Key(name) => pb::Source { from: Some(Origin::Key(name.clone())) },
            Self::Result(source) => source.to_message(),
        }
    }
}
