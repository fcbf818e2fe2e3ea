//! What routers and nodes must both know about commands, and shorthands for building messages.

use bytes::Bytes;
use prost::Message;
use tonic::{Code, Status};

use crate::internal::{
    Command, Empty, Expiry, Fault, Integers, Names, Operator, Program, Refusal, Source, Step, command::Op, expiry,
    goal, put::Condition, refusal::Reason, source,
};

impl Command {
    pub fn new(db: u32, key: Bytes, op: Op) -> Self {
        Self { db, key, receipt: Bytes::new(), op: Some(op) }
    }

    /// Whether the command must go through the log. One that changes no bit may still create or lengthen a key.
    pub fn writes(&self) -> bool {
        let Some(op) = &self.op else { return false };
        match op {
            Op::GetBit(_)
            | Op::BitCount(_)
            | Op::BitPos(_)
            | Op::GetBits(_)
            | Op::ListBits(_)
            | Op::Get(_)
            | Op::GetRange(_)
            | Op::Inspect(_)
            | Op::FindNames(_)
            | Op::ResolveOffsets(_)
            | Op::Recall(_) => false,
            Op::BitField(fields) => fields.ops.iter().any(|field| field.change.is_some()),
            Op::Combine(combine) => {
                matches!(combine.goal.as_ref().and_then(|goal| goal.kind.as_ref()), Some(goal::Kind::Store(_)))
            }
            Op::SetBit(_)
            | Op::SetBits(_)
            | Op::FillBits(_)
            | Op::Claim(_)
            | Op::Put(_)
            | Op::WriteRange(_)
            | Op::Delete(_)
            | Op::Expire(_)
            | Op::Persist(_)
            | Op::Copy(_)
            | Op::AssignNames(_)
            | Op::ForgetNames(_)
            | Op::Flush(_) => true,
        }
    }

    /// The values that the command brings or refers to.
    pub fn sources(&self) -> Vec<&Source> {
        match &self.op {
            Some(Op::Put(put)) => match &put.condition {
                Some(Condition::IfEqual(other) | Condition::IfNotEqual(other)) => {
                    put.source.iter().chain([other]).collect()
                }
                _ => put.source.iter().collect(),
            },
            Some(Op::WriteRange(write)) => write.source.iter().collect(),
            Some(Op::Combine(combine)) => combine.operands.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// As [`Self::sources`].
    pub fn sources_mut(&mut self) -> Vec<&mut Source> {
        match &mut self.op {
            Some(Op::Put(put)) => match &mut put.condition {
                Some(Condition::IfEqual(other) | Condition::IfNotEqual(other)) => {
                    put.source.iter_mut().chain([other]).collect()
                }
                _ => put.source.iter_mut().collect(),
            },
            Some(Op::WriteRange(write)) => write.source.iter_mut().collect(),
            Some(Op::Combine(combine)) => combine.operands.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

impl Source {
    pub fn raw(bytes: Bytes) -> Self {
        source::From::Raw(bytes).into()
    }

    /// How many bytes of value the source carries in itself.
    pub fn inline_bytes(&self) -> usize {
        match &self.from {
            Some(source::From::Raw(bytes)) => bytes.len(),
            Some(source::From::Encoded(encoded)) => encoded.pieces.iter().map(Bytes::len).sum(),
            _ => 0,
        }
    }
}

impl From<source::From> for Source {
    fn from(from: source::From) -> Self {
        Self { from: Some(from) }
    }
}

impl Expiry {
    pub const KEEP: Self = Self { when: Some(expiry::When::Keep(Empty {})) };

    pub fn after_ms(ms: i64) -> Self {
        Self { when: Some(expiry::When::AfterMs(ms)) }
    }

    pub fn at_unix_ms(ms: i64) -> Self {
        Self { when: Some(expiry::When::AtUnixMs(ms)) }
    }
}

impl Program {
    /// Adds a step that reads an operand, and returns the step's index.
    pub fn push_operand(&mut self, operand: u32) -> u32 {
        self.push_step(Step { operator: Operator::Operand.into(), inputs: Vec::new(), argument: operand })
    }

    /// Adds a step that combines earlier ones, and returns its index.
    pub fn push(&mut self, operator: Operator, inputs: Vec<u32>) -> u32 {
        self.push_step(Step { operator: operator.into(), inputs, argument: 0 })
    }

    pub fn push_step(&mut self, step: Step) -> u32 {
        self.steps.push(step);
        self.steps.len() as u32 - 1
    }
}

/// Splits a list with gaps into its dense form and the indexes of the gaps.
fn pack<T: Default>(items: impl IntoIterator<Item = Option<T>>) -> (Vec<T>, Vec<u32>) {
    let mut absent = Vec::new();
    let mut fill = |index| {
        absent.push(index);
        T::default()
    };
    let values = items.into_iter().zip(0..).map(|(item, index)| item.unwrap_or_else(|| fill(index))).collect();
    (values, absent)
}

fn unpack<T>(values: Vec<T>, absent: Vec<u32>) -> Vec<Option<T>> {
    let mut absent = absent.into_iter().peekable();
    values.into_iter().zip(0..).map(|(value, index)| absent.next_if_eq(&index).is_none().then_some(value)).collect()
}

impl FromIterator<Option<i64>> for Integers {
    fn from_iter<I: IntoIterator<Item = Option<i64>>>(items: I) -> Self {
        let (values, absent) = pack(items);
        Self { values, absent }
    }
}

impl Integers {
    pub fn unpack(self) -> Vec<Option<i64>> {
        unpack(self.values, self.absent)
    }
}

impl FromIterator<Option<Bytes>> for Names {
    fn from_iter<I: IntoIterator<Item = Option<Bytes>>>(items: I) -> Self {
        let (names, absent) = pack(items);
        Self { names, absent }
    }
}

impl Names {
    pub fn unpack(self) -> Vec<Option<Bytes>> {
        unpack(self.names, self.absent)
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason: Some(reason) }
    }
}

impl From<Fault> for Reason {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault.into())
    }
}

impl Reason {
    /// The refusal that a status carries, if it is one.
    pub fn of(status: &Status) -> Option<Self> {
        Refusal::decode(status.details()).ok()?.reason
    }

    /// For an operator's eyes.
    pub fn describe(&self) -> String {
        match self {
            Self::NotLeader(_) => "it has no leader; a majority of its nodes must be up and connected".into(),
            Self::WrongNode(_) => "the node at its address does not hold its data".into(),
            Self::Moved(moved) => format!("it does not own slot {}", moved.slot),
            Self::Frozen(_) => "a slot is frozen for a move that has not finished".into(),
            Self::UnknownSession(_) => "the router's session has expired".into(),
            Self::StageLost(_) => "a large value did not arrive whole".into(),
            Self::Fault(fault) => Fault::try_from(*fault).unwrap_or_default().as_str_name().into(),
            Self::Busy(_) => "it is overloaded".into(),
            Self::Unreachable(other) => format!("shard {} is unavailable: {}", other.shard, other.cause),
        }
    }
}

impl From<Reason> for Status {
    fn from(reason: Reason) -> Self {
        Status::with_details(Code::Aborted, reason.describe(), Refusal::from(reason).encode_to_vec().into())
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        Reason::from(fault).into()
    }
}
