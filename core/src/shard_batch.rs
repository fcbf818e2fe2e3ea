//! Shard batches, which carry commands from a router to a shard, and the answers that come back.

use bitshard_proto::internal::{self as pb, reply};
use bytes::Bytes;

use crate::{
    Fault, FeatureLevel, Kind, Malformed, Refusal, SessionId, ValueHandle, Wire,
    command::Command,
    slot::SlotSet,
    transaction::{Part, Step, StepKind, TransactionId},
    wire::check,
};

/// One client's consecutive commands for one shard. They run in order, with nothing in between, or none of them runs.
#[derive(Clone, Debug, PartialEq)]
pub struct ShardBatch {
    /// `None` if the commands only read, or the batch is a step that is safe to apply twice.
    pub session: Option<SessionId>,
    /// Pairs the batch with its answer. A retry repeats the number, so that the shard applies a write only once.
    pub number: u64,
    /// The router needs no answer to any batch with a number below this one, so the shard may forget those.
    pub confirmed: u64,
    pub commands: Vec<Command>,
    /// Whether the whole batch is refused if the shard is too full for one of its commands.
    pub atomic: bool,
    /// Whether the leader may log only the first commands, if all of them would hold up other clients. The router then
    /// sends the rest again. A logged batch never has this.
    pub divisible: bool,
    /// Makes the batch a step of a transaction.
    pub step: Option<Box<Step>>,
}

impl ShardBatch {
    /// Returns the feature level that a shard needs for these commands.
    pub fn level(&self) -> FeatureLevel {
        let own = if self.step.is_some() { FeatureLevel::TWO } else { FeatureLevel::ONE };
        self.commands.iter().map(Command::level).fold(own, Ord::max)
    }

    /// Returns whether the batch goes through the log.
    pub fn is_logged(&self) -> bool {
        self.session.is_some() || self.step.is_some()
    }

    /// Returns the transaction that the batch's commands belong to, if they belong to one.
    pub fn part(&self) -> Option<(TransactionId, &Part)> {
        let Step { id, kind: StepKind::Part(part) } = self.step.as_deref()? else { return None };
        Some((*id, part))
    }
}

impl Wire for ShardBatch {
    type Message = pb::ShardBatch;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        let pb::ShardBatch { session, number, confirmed, commands, atomic, divisible, step } = message;
        let (session, commands): (_, Vec<Command>) = (SessionId::unless_zero(session), Wire::from_message(commands)?);
        check(session.is_some() || !commands.iter().any(Command::writes), "a write without a session")?;
        let batch = Self { session, number, confirmed, commands, atomic, divisible, step: Wire::from_message(step)? };
        let is_bare = session.is_none() && batch.commands.is_empty();
        let fits = if batch.part().is_some() { session.is_some() && !divisible } else { is_bare };
        check(batch.step.is_none() || fits, "a transaction's step").map(|()| batch)
    }

    fn to_message(&self) -> Self::Message {
        let Self { session, number, confirmed, ref commands, atomic, divisible, ref step } = *self;
        let (session, commands) = (SessionId::or_zero(session), commands.to_message());
        pb::ShardBatch { session, number, confirmed, commands, atomic, divisible, step: step.to_message() }
    }
}

/// A node's answer to the shard batch with this number.
#[derive(Debug, PartialEq)]
pub struct Answer {
    pub number: u64,
    pub result: BatchAnswer,
}

#[derive(Debug, PartialEq)]
pub enum BatchAnswer {
    /// One reply for each command, or for the first ones of a divisible batch. A transaction's part has one more, `Ok`,
    /// since it may have no commands.
    Replies(Vec<ShardReply>),
    /// A refusal that came out of the log is kept like a reply, and so holds for every attempt under this number. Any
    /// other refusal holds only for this attempt.
    Refused { refusal: Refusal, is_logged: bool },
    /// The node stopped leading while the batch was in its log, so the batch may yet be applied.
    Unknown,
}

impl Wire for Answer {
    type Message = pb::Answer;

    fn from_message(message: pb::Answer) -> Result<Self, Malformed> {
        let result = match message.refusal {
            Some(refusal) => BatchAnswer::Refused { refusal: Wire::from_message(refusal)?, is_logged: message.logged },
            None if message.replies.is_empty() => BatchAnswer::Unknown,
            None => BatchAnswer::Replies(Wire::from_message(message.replies)?),
        };
        Ok(Self { number: message.number, result })
    }

    fn to_message(&self) -> pb::Answer {
        let unknown = pb::Answer { number: self.number, ..pb::Answer::default() };
        match &self.result {
            BatchAnswer::Replies(replies) => pb::Answer { replies: replies.to_message(), ..unknown },
            BatchAnswer::Refused { refusal, is_logged } => {
                pb::Answer { refusal: Some(refusal.to_message()), logged: *is_logged, ..unknown }
            }
            BatchAnswer::Unknown => unknown,
        }
    }
}

/// A shard's reply to one command.
#[derive(Clone, Debug, PartialEq)]
pub enum ShardReply {
    Nil,
    Ok,
    Integer(i64),
    Integers(Vec<Option<i64>>),
    Value(Bytes),
    /// Stands for a value that is too large for a reply. The router fetches the value with a call of its own.
    Handle(ValueHandle),
    Names(Vec<Option<Bytes>>),
    Kind(Kind),
    Slots(SlotSet),
    Fault(Fault),
}

impl Wire for ShardReply {
    type Message = pb::Reply;

    #[inline]
    fn from_message(message: pb::Reply) -> Result<Self, Malformed> {
        Ok(match message.kind {
            None => Self::Nil,
            Some(reply::Kind::Ok(_)) => Self::Ok,
            Some(reply::Kind::Integer(integer)) => Self::Integer(integer),
            Some(reply::Kind::Integers(list)) => Self::Integers(restore_gaps(list.values, list.absent)),
            Some(reply::Kind::Value(bytes)) => Self::Value(bytes),
            Some(reply::Kind::Handle(handle)) => Self::Handle(ValueHandle(handle)),
            Some(reply::Kind::Names(names)) => Self::Names(names_from_message(names)),
            Some(reply::Kind::ValueKind(kind)) => Self::Kind(Wire::from_message(kind)?),
            Some(reply::Kind::Slots(slots)) => Self::Slots(Wire::from_message(slots)?),
            Some(reply::Kind::Fault(fault)) => Self::Fault(Wire::from_message(fault)?),
        })
    }

    #[inline]
    fn to_message(&self) -> pb::Reply {
        let kind = match self {
            Self::Nil => return pb::Reply { kind: None },
            Self::Ok => reply::Kind::Ok(pb::Empty {}),
            Self::Integer(integer) => reply::Kind::Integer(*integer),
            Self::Integers(integers) => {
                let (values, absent) = fill_gaps(integers.iter().copied());
                reply::Kind::Integers(pb::Integers { values, absent })
            }
            Self::Value(bytes) => reply::Kind::Value(bytes.clone()),
            Self::Handle(handle) => reply::Kind::Handle(handle.0),
            Self::Names(names) => reply::Kind::Names(names_to_message(names.iter().cloned())),
            Self::Kind(kind) => reply::Kind::ValueKind(kind.to_message()),
            Self::Slots(slots) => reply::Kind::Slots(slots.to_message()),
            Self::Fault(fault) => reply::Kind::Fault(fault.to_message()),
        };
        pb::Reply { kind: Some(kind) }
    }
}

/// Converts a list of names, of which some are missing. A dictionary's pieces use this message too.
pub fn names_to_message(names: impl Iterator<Item = Option<Bytes>>) -> pb::Names {
    let (names, absent) = fill_gaps(names);
    pb::Names { names, absent }
}

pub fn names_from_message(message: pb::Names) -> Vec<Option<Bytes>> {
    restore_gaps(message.names, message.absent)
}

/// Protobuf's lists have no nulls. So each gap holds a default value, and a second list has the gaps' indexes.
fn fill_gaps<T: Default>(items: impl Iterator<Item = Option<T>>) -> (Vec<T>, Vec<u32>) {
    let mut gaps = Vec::new();
    let mut fill = |index| {
        gaps.push(index);
        T::default()
    };
    let values = items.zip(0..).map(|(item, index)| item.unwrap_or_else(|| fill(index))).collect();
    (values, gaps)
}

fn restore_gaps<T>(values: Vec<T>, gaps: Vec<u32>) -> Vec<Option<T>> {
    let mut gaps = gaps.into_iter().peekable();
    values.into_iter().zip(0..).map(|(value, index)| gaps.next_if_eq(&index).is_none().then_some(value)).collect()
}
