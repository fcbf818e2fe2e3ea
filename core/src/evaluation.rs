//! What a router asks of the shard that evaluates a BITOP or a query, and what that shard answers.

use std::{collections::BTreeMap, fmt, iter, sync::Arc};

use bitshard_bitmap::Bitmap;
use bitshard_proto::internal as pb;
use bytes::Bytes;

use crate::{
    Db, DictionaryUse, Error, Expiry, FeatureLevel, Key, Malformed, Scale, ShardId, Wire,
    command::Store,
    limits,
    measure::{Figures, Measuring},
    program::Program,
    spread::LaneSet,
    transaction::Within,
    wire::check,
    wire_struct, within,
};

/// A program, and the key that each of its operands stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub db: Db,
    pub keys: Vec<Bytes>,
    pub program: Program,
    /// The keys of a breakdown. The program's outputs are then those for everybody, and the same again for each group.
    pub groups: Vec<Bytes>,
    /// If this is there, the rest is only what the query would be if no key matched. A shard never gets such a query.
    pub globs: Option<Arc<Globs>>,
    /// The globs that have matched no key.
    pub unmatched: Vec<Bytes>,
}

/// The keys that each glob matches, in ascending order.
pub type Matches = BTreeMap<Bytes, Vec<Bytes>>;

/// What a query needs to know before it can be evaluated.
pub struct Globs {
    pub globs: Vec<Bytes>,
    pub expand: Box<Expand>,
}

/// Makes the query for the keys that match.
type Expand = dyn Fn(&Matches) -> Result<Query, Error> + Send + Sync;

impl fmt::Debug for Globs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.globs.fmt(f)
    }
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.globs == other.globs
    }
}

impl Query {
    pub fn new(db: Db, keys: Vec<Bytes>, program: Program) -> Self {
        Self { db, keys, program, groups: Vec::new(), globs: None, unmatched: Vec::new() }
    }

    pub fn level(&self) -> FeatureLevel {
        if self.globs.is_some() { FeatureLevel::TWO } else { self.program.level() }
    }

    pub fn operands(&self) -> impl Iterator<Item = Key> {
        self.keys.iter().map(|name| Key::new(self.db, name.clone()))
    }

    pub fn check_limits(&self) -> Result<(), Error> {
        self.keys.iter().try_for_each(|name| Key::check_length(name))?;
        within("the number of operands", self.keys.len(), limits::OPERANDS)?;
        within("the operands' total length", self.keys.iter().map(Bytes::len).sum(), limits::SHARD_BATCH_BYTES)?;
        within("the number of steps", self.program.steps().len(), limits::PROGRAM_STEPS)
    }
}

/// What becomes of a program's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Counts the set bits of each output.
    Count,
    List(ListGoal),
    Store(StoreGoal),
}

/// Lists up to `limit` offsets of the first output, starting at `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListGoal {
    pub from: u64,
    pub limit: u64,
}
wire_struct!(ListGoal = pb::ListGoal { from, limit });

impl ListGoal {
    /// The most offsets in one message of a list.
    const PAGE_OFFSETS: u64 = 1 << 16;

    /// Yields the offsets that the goal wants of a result, in pages.
    pub fn pages_of(self, bits: Bitmap) -> impl Iterator<Item = Vec<u64>> + Send {
        let Self { mut from, mut limit } = self;
        iter::from_fn(move || {
            let offsets: Vec<u64> = bits.ones_from(from).take(limit.min(Self::PAGE_OFFSETS) as usize).collect();
            (from, limit) = (offsets.last()? + 1, limit - offsets.len() as u64);
            Some(offsets)
        })
    }
}

/// Replaces a key with the first output, or removes the key if that output has no length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreGoal {
    pub expiry: Expiry,
    /// Whether the reply is the number of set bits, rather than the length in bytes.
    pub reply_count: bool,
}
wire_struct!(StoreGoal = pb::StoreGoal { expiry, reply_count });

impl Wire for Goal {
    type Message = Option<pb::Goal>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        Ok(match message.and_then(|goal| goal.kind).ok_or(Malformed::Missing("the goal"))? {
            pb::goal::Kind::Count(_) => Self::Count,
            pb::goal::Kind::List(list) => Self::List(Wire::from_message(list)?),
            pb::goal::Kind::Store(store) => Self::Store(Wire::from_message(store)?),
        })
    }

    fn to_message(&self) -> Self::Message {
        let kind = match self {
            Self::Count => pb::goal::Kind::Count(pb::Empty {}),
            Self::List(list) => pb::goal::Kind::List(list.to_message()),
            Self::Store(store) => pb::goal::Kind::Store(store.to_message()),
        };
        Some(pb::Goal { kind: Some(kind) })
    }
}

/// Asks a shard to gather a query's operands and evaluate it. That changes no key, not even for a store.
#[derive(Clone, Debug)]
pub struct EvaluateRequest {
    pub query: Query,
    pub goal: Goal,
    /// A store's destination, in the query's database.
    pub destination: Bytes,
    /// Whether the shard refuses operands that were not all current at one instant. It needs feature level 2.
    pub at_one_instant: bool,
    pub within: Option<Within>,
    pub share: Option<Share>,
    /// What a count also learns of an operand's numbers.
    pub measuring: Option<Measuring>,
}

/// One shard's part of a query over spread keys. The shard evaluates only its lanes, and a list comes in pieces.
#[derive(Clone, Debug)]
pub struct Share {
    pub lanes: LaneSet,
    /// One for each of the query's keys.
    pub operands: Vec<OperandLayout>,
    /// A list needs no chunk from this one on.
    pub end_chunk: u32,
}
wire_struct!(Share = pb::Share { lanes, operands, end_chunk });

#[derive(Clone, Copy, Debug)]
pub struct OperandLayout {
    /// Whether the shard gathers the key from its owner, and ignores the other fields.
    pub is_gathered: bool,
    pub lanes: LaneSet,
    /// A length, in bytes, that the key has at least.
    pub len: u64,
    /// Only numbers have one.
    pub scale: Option<Scale>,
}
wire_struct!(OperandLayout = pb::OperandLayout { is_gathered, lanes, len, scale });

impl EvaluateRequest {
    pub fn new(query: Query, goal: Goal) -> Self {
        Self {
            query,
            goal,
            destination: Bytes::new(),
            at_one_instant: false,
            within: None,
            share: None,
            measuring: None,
        }
    }

    /// Returns the lanes that the shard evaluates.
    pub fn lanes(&self) -> LaneSet {
        self.share.as_ref().map_or(LaneSet::ALL, |share| share.lanes)
    }

    pub fn is_gathered(&self, operand: usize) -> bool {
        self.share.as_ref().is_none_or(|share| share.operands[operand].is_gathered)
    }
}

impl Wire for EvaluateRequest {
    type Message = pb::EvaluateRequest;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        let pb::EvaluateRequest { db, keys, program, goal, destination, at_one_instant, within, share, measuring } =
            message;
        check(keys.len() <= limits::OPERANDS, "the number of operands")?;
        let program = Program::from_message(program, keys.len())?;
        let measuring: Option<Measuring> = Wire::from_message(measuring)?;
        check(measuring.as_ref().is_none_or(|it| it.fits(keys.len(), program.outputs().len())), "the measure")?;
        let query = Query::new(Wire::from_message(db)?, keys, program);
        let (goal, within) = (Wire::from_message(goal)?, Wire::from_message(within)?);
        let share: Option<Share> = Wire::from_message(share)?;
        check(share.as_ref().is_none_or(|share| share.operands.len() == query.keys.len()), "a share's operands")?;
        Ok(Self { query, goal, destination, at_one_instant, within, share, measuring })
    }

    fn to_message(&self) -> Self::Message {
        let Query { db, keys, program, .. } = &self.query;
        pb::EvaluateRequest {
            db: db.to_message(),
            keys: keys.clone(),
            program: program.to_message(),
            goal: self.goal.to_message(),
            destination: self.destination.clone(),
            at_one_instant: self.at_one_instant,
            within: self.within.to_message(),
            share: self.share.to_message(),
            measuring: self.measuring.to_message(),
        }
    }
}

/// One message of an evaluation. The evaluation is whole only if it reaches its `End`.
#[derive(Debug)]
pub enum EvaluateResponse {
    /// A list's next offsets.
    Offsets(Vec<u64>),
    /// The next piece of a share's list.
    Piece(Bytes),
    End(Box<Evaluated>),
}

#[derive(Debug, Default)]
pub struct Evaluated {
    /// For a count: the set bits of each output.
    pub counts: Vec<u64>,
    /// For a store: the operation that installs the staged result in the destination.
    pub remainder: Option<Store>,
    pub gathered: Vec<Gathered>,
    /// The operands whose keys do not exist, as indexes into the query's keys.
    pub missing: Vec<u32>,
    /// The dictionaries that the operands remember.
    pub dictionaries: Vec<DictionaryUse>,
    /// For a count that measures.
    pub figures: Figures,
}
wire_struct!(Evaluated = pb::Evaluated { counts, remainder, gathered, missing, dictionaries, figures });

/// What one shard contributed to an evaluation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gathered {
    pub shard: ShardId,
    pub keys: u32,
    pub bytes: u64,
    /// Whether the shard confirmed that the evaluator's cached copy was current, and so sent nothing.
    pub cached: bool,
    /// About what the shard sends when nothing is cached.
    pub uncached_bytes: u64,
}
wire_struct!(Gathered = pb::Gathered { shard, keys, bytes, cached, uncached_bytes });

impl Wire for EvaluateResponse {
    type Message = pb::EvaluateResponse;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        let Some(end) = message.end else {
            return Ok(message.piece.map_or(Self::Offsets(message.offsets), Self::Piece));
        };
        check(message.offsets.is_empty(), "an evaluation's last message")?;
        Ok(Self::End(Evaluated::from_message(end)?.into()))
    }

    fn to_message(&self) -> Self::Message {
        match self {
            Self::Offsets(offsets) => pb::EvaluateResponse { offsets: offsets.clone(), ..Default::default() },
            Self::Piece(piece) => pb::EvaluateResponse { piece: Some(piece.clone()), ..Default::default() },
            Self::End(end) => pb::EvaluateResponse { end: Some(Evaluated::to_message(end)), ..Default::default() },
        }
    }
}
