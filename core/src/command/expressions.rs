//! Operations that evaluate a program within one command, over operands that are all in the command's slot or staged.
//! Each struct's comment ends with its reply.

use bitshard_proto::internal::{self as pb, goal};
use bytes::Bytes;

use super::{Access, Cost, Effects, Growth, Keys, Operation, ReplySize, Spec, Work, check_items};
use crate::{
    Db, Error, FeatureLevel, Malformed, Wire,
    evaluation::{Goal, ListGoal, Query, StoreGoal},
    program::Program,
    source::Operand,
};

/// A program, with one operand for each that it reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub program: Program,
    pub operands: Vec<Operand>,
}

impl From<Query> for Expression {
    fn from(query: Query) -> Self {
        Self { program: query.program, operands: query.keys.into_iter().map(Operand::Key).collect() }
    }
}

impl Expression {
    /// Returns the names of the operands that are keys.
    pub fn keys(&self) -> impl Iterator<Item = &Bytes> {
        self.operands.iter().filter_map(|operand| if let Operand::Key(name) = operand { Some(name) } else { None })
    }

    /// Every operand must be a key.
    pub fn to_query(&self, db: Db) -> Query {
        let keys: Vec<Bytes> = self.keys().cloned().collect();
        assert_eq!(keys.len(), self.operands.len(), "a query has no computed operand");
        Query::new(db, keys, self.program.clone())
    }

    fn effects(&self, growth: Growth, reply: ReplySize) -> Effects<'_> {
        let work = Work::Values { passes: self.program.steps().len() as u64 };
        Effects { keys: Keys::OwnAndOperands(&self.operands), growth, cost: Cost { work, reply } }
    }

    fn from_message(message: pb::Combine) -> Result<(Self, Goal), Malformed> {
        let program = Program::from_message(message.program, message.operands.len())?;
        Ok((Self { program, operands: Wire::from_message(message.operands)? }, Wire::from_message(message.goal)?))
    }

    fn to_message(&self, goal: Goal) -> pb::Combine {
        pb::Combine {
            program: self.program.to_message(),
            operands: self.operands.to_message(),
            goal: goal.to_message(),
        }
    }
}

const OTHER_GOAL: Malformed = Malformed::Invalid("the goal");

/// BITQUERY COUNT within a transaction. `Integers`: the set bits of each output.
#[derive(Clone, Debug, PartialEq)]
pub struct Count {
    pub expression: Expression,
}

impl Operation for Count {
    const SPEC: Spec = Spec { name: "combine", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        self.expression.effects(Growth::Nothing, ReplySize::Small)
    }

    fn level(&self) -> FeatureLevel {
        self.expression.program.level()
    }
}

pub(super) fn counts(message: &pb::Combine) -> bool {
    matches!(message.goal.and_then(|goal| goal.kind), Some(goal::Kind::Count(_)))
}

impl Wire for Count {
    type Message = pb::Combine;

    fn from_message(message: pb::Combine) -> Result<Self, Malformed> {
        let (expression, Goal::Count) = Expression::from_message(message)? else { return Err(OTHER_GOAL) };
        Ok(Self { expression })
    }

    fn to_message(&self) -> pb::Combine {
        self.expression.to_message(Goal::Count)
    }
}

/// BITQUERY LIST within a transaction. `Integers`: offsets of the first output.
#[derive(Clone, Debug, PartialEq)]
pub struct List {
    pub expression: Expression,
    pub goal: ListGoal,
}

impl Operation for List {
    const SPEC: Spec = Spec { name: "combine", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        self.expression.effects(Growth::Nothing, ReplySize::Large)
    }

    fn level(&self) -> FeatureLevel {
        self.expression.program.level()
    }

    fn check_limits(&self) -> Result<(), Error> {
        // A router asks for one offset more than a page shows, to learn where the next page starts.
        check_items(self.goal.limit.saturating_sub(1))
    }
}

pub(super) fn lists(message: &pb::Combine) -> bool {
    matches!(message.goal.and_then(|goal| goal.kind), Some(goal::Kind::List(_)))
}

impl Wire for List {
    type Message = pb::Combine;

    fn from_message(message: pb::Combine) -> Result<Self, Malformed> {
        let (expression, Goal::List(goal)) = Expression::from_message(message)? else { return Err(OTHER_GOAL) };
        Ok(Self { expression, goal })
    }

    fn to_message(&self) -> pb::Combine {
        self.expression.to_message(Goal::List(self.goal))
    }
}

/// BITOP or BITQUERY STORE: all of it if its keys share a slot, and otherwise the last step, which installs the staged
/// result. `Integer`: the result's length in bytes, or its set bits if the goal says so.
#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub expression: Expression,
    pub goal: StoreGoal,
}

impl Operation for Store {
    const SPEC: Spec = Spec { name: "combine", access: Access::Write, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        self.expression.effects(Growth::Value, ReplySize::Small)
    }

    fn level(&self) -> FeatureLevel {
        self.expression.program.level()
    }
}

impl Wire for Store {
    type Message = pb::Combine;

    fn from_message(message: pb::Combine) -> Result<Self, Malformed> {
        let (expression, Goal::Store(goal)) = Expression::from_message(message)? else { return Err(OTHER_GOAL) };
        Ok(Self { expression, goal })
    }

    fn to_message(&self) -> pb::Combine {
        self.expression.to_message(Goal::Store(self.goal))
    }
}
