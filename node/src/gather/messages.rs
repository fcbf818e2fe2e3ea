//! What the evaluating shard asks of a shard that holds operands, and what that shard streams back.

use bitshard_bitmap::numbers::SLICES;
use bitshard_core::{
    Db, DictionaryUse, Malformed, Scale, Version, Wire, limits,
    program::Operator,
    spread::LaneSet,
    transaction::Within,
    wire::{check, known},
    wire_struct,
};
use bitshard_proto::internal as pb;
use bytes::Bytes;

/// An operator whose inputs may be combined in any order and grouping, so that each shard can combine its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combiner {
    And,
    Or,
    Xor,
}

impl From<Combiner> for Operator {
    fn from(combiner: Combiner) -> Self {
        match combiner {
            Combiner::And => Self::And,
            Combiner::Or => Self::Or,
            Combiner::Xor => Self::Xor,
        }
    }
}

pub struct FetchRequest {
    pub db: Db,
    pub groups: Vec<KeyGroup>,
    /// The chunks before this one are not needed.
    pub first_chunk: u32,
    /// The version of each key in the evaluator's cached copy, if it has one.
    pub known: Vec<Version>,
    pub within: Option<Within>,
    /// The chunks of these lanes are not needed either.
    pub skipped_lanes: LaneSet,
}
wire_struct!(FetchRequest = pb::FetchRequest { db, groups, first_chunk, known, within, skipped_lanes });

pub struct KeyGroup {
    /// The source may combine the keys with this before it sends them. Without it, each key is sent as it is.
    pub combiner: Option<Combiner>,
    pub keys: Vec<Bytes>,
}

impl Wire for KeyGroup {
    type Message = pb::KeyGroup;

    fn from_message(pb::KeyGroup { operator, keys }: pb::KeyGroup) -> Result<Self, Malformed> {
        check((1..=limits::OPERANDS).contains(&keys.len()), "the number of keys in a group")?;
        let combiner = match known(operator, "a group's operator")? {
            pb::Operator::Operand => None,
            pb::Operator::And => Some(Combiner::And),
            pb::Operator::Or => Some(Combiner::Or),
            pb::Operator::Xor => Some(Combiner::Xor),
            _ => return Err(Malformed::Invalid("a group's operator")),
        };
        Ok(Self { combiner, keys })
    }

    fn to_message(&self) -> pb::KeyGroup {
        let operator = match self.combiner {
            None => pb::Operator::Operand,
            Some(Combiner::And) => pb::Operator::And,
            Some(Combiner::Or) => pb::Operator::Or,
            Some(Combiner::Xor) => pb::Operator::Xor,
        };
        pb::KeyGroup { operator: operator.into(), keys: self.keys.clone() }
    }
}

/// A stream has one header, and then windows up to the last chunk. A stream that stops short of that was cut off.
pub enum FetchResponse {
    Header(FetchHeader),
    /// One encoded piece for each bitmap and each further slice. All cover the chunks from the previous window's end up to `end_chunk`.
    Window {
        end_chunk: u32,
        pieces: Vec<Bytes>,
    },
}

#[derive(Clone)]
pub struct FetchHeader {
    /// The version of each key.
    pub versions: Vec<Version>,
    /// The versions that the evaluator knew are current, and no window follows.
    pub unchanged: bool,
    /// How many bitmaps stand for each group: one if it was combined, and otherwise one for each key.
    pub bitmaps: Vec<u32>,
    /// About how many bytes follow.
    pub bytes: u64,
    /// The dictionaries that the keys remember.
    pub dictionaries: Vec<DictionaryUse>,
    /// Differs once any of the keys has changed, even from missing to missing.
    pub stamp: Bytes,
    /// The keys that hold numbers. In a window, their further slices follow the groups' bitmaps, in this order.
    pub numbers: Vec<FetchedNumbers>,
}
wire_struct!(FetchHeader = pb::FetchHeader { versions, unchanged, bitmaps, bytes, dictionaries, stamp, numbers });

#[derive(Clone, Copy)]
pub struct FetchedNumbers {
    /// The key's position among those of all the groups.
    pub key: u32,
    pub scale: Scale,
    /// How many slices it has besides the first, which is sent as any key's bitmap is.
    pub more_slices: u32,
}
wire_struct!(FetchedNumbers = pb::FetchedNumbers { key, scale, more_slices });

impl FetchHeader {
    /// Refuses a header that does not describe these groups.
    pub fn check_against(&self, groups: &[KeyGroup]) -> Result<(), Malformed> {
        let fits = |(group, &bitmaps): (&KeyGroup, &u32)| bitmaps == 1 || bitmaps as usize == group.keys.len();
        check(self.versions.len() == groups.iter().map(|group| group.keys.len()).sum(), "the number of versions")?;
        let is_sound =
            |it: &FetchedNumbers| (it.key as usize) < self.versions.len() && (it.more_slices as usize) < SLICES;
        check(self.numbers.iter().all(is_sound), "the slices of numbers")?;
        check(self.bitmaps.len() == groups.len() && groups.iter().zip(&self.bitmaps).all(fits), "the number of bitmaps")
    }
}

impl FetchResponse {
    pub fn into_header(self) -> Result<FetchHeader, Malformed> {
        let Self::Header(header) = self else { return Err(Malformed::Missing("the stream's header")) };
        Ok(header)
    }

    /// Returns where the window ends, and its pieces, of which there must be as many as the header says.
    pub fn into_window(self, header: &FetchHeader) -> Result<(u32, Vec<Bytes>), Malformed> {
        let Self::Window { end_chunk, pieces } = self else { return Err(Malformed::Invalid("a second header")) };
        let expected: u64 =
            header.bitmaps.iter().copied().chain(header.numbers.iter().map(|it| it.more_slices)).map(u64::from).sum();
        check(pieces.len() as u64 == expected, "the number of pieces").map(|()| (end_chunk, pieces))
    }
}

impl Wire for FetchResponse {
    type Message = pb::FetchResponse;

    fn from_message(pb::FetchResponse { header, end_chunk, pieces }: pb::FetchResponse) -> Result<Self, Malformed> {
        Ok(Option::from_message(header)?.map_or(Self::Window { end_chunk, pieces }, Self::Header))
    }

    fn to_message(&self) -> pb::FetchResponse {
        match self {
            Self::Header(header) => pb::FetchResponse { header: Some(header.to_message()), ..Default::default() },
            Self::Window { end_chunk, pieces } => {
                pb::FetchResponse { header: None, end_chunk: *end_chunk, pieces: pieces.clone() }
            }
        }
    }
}
