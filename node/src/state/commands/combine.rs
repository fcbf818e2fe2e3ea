//! Set algebra over operands that are all at hand, in one step with the command.

use bitshard_bitmap::{Bitmap, CHUNKS, Node, Operand, Program};
use bitshard_proto::{
    internal::{self, Combine, Fault, Operator, goal},
    limits,
};

use super::{Outcome, Reader};
use crate::state::{
    keyspace::Key,
    value::{Value, fault},
};

/// Checks a program that may read this many operands.
pub fn compile(program: &internal::Program, operands: usize) -> Result<Program, Fault> {
    let nodes = program.steps.iter().map(|step| {
        let inputs = step.inputs.clone();
        Ok(match (Operator::try_from(step.operator), &step.inputs[..]) {
            (Ok(Operator::Operand), []) if (step.argument as usize) < operands => Node::Operand(step.argument),
            (Ok(Operator::And), _) => Node::And(inputs),
            (Ok(Operator::Or), _) => Node::Or(inputs),
            (Ok(Operator::Xor), _) => Node::Xor(inputs),
            (Ok(Operator::AndNot), _) => Node::AndNot(inputs),
            (Ok(Operator::One), _) => Node::One(inputs),
            (Ok(Operator::AtLeast), _) => Node::AtLeast(step.argument, inputs),
            (Ok(Operator::Not), [input]) => Node::Not(*input),
            _ => return Err(Fault::Malformed),
        })
    });
    Program::new(nodes.collect::<Result<_, _>>()?, program.outputs.clone()).map_err(fault)
}

impl Reader<'_> {
    /// A count or a list.
    pub(super) fn answer(&self, key: Key, combine: &Combine) -> Result<Outcome, Fault> {
        match combine.goal.and_then(|goal| goal.kind) {
            Some(goal::Kind::Count(_)) => self
                .with_operands(key, combine, |program, operands| Outcome::integers(program.count(operands, 0..CHUNKS))),
            // A page is asked for with one more than it shows.
            Some(goal::Kind::List(list)) if list.limit <= limits::ITEMS as u64 + 1 => {
                Ok(Outcome::integers(self.evaluate(key, combine)?.ones_from(list.from).take(list.limit as usize)))
            }
            _ => Err(Fault::Malformed),
        }
    }

    /// The first output.
    pub(super) fn evaluate(&self, key: Key, combine: &Combine) -> Result<Bitmap, Fault> {
        self.with_operands(key, combine, |program, operands| match operands {
            // This is how a result that was computed beforehand is installed.
            [Operand::Bitmap(result)] if combine.program.as_ref().is_some_and(is_identity) => (*result).clone(),
            _ => program.evaluate(operands),
        })
    }

    fn with_operands<T>(
        &self,
        key: Key,
        combine: &Combine,
        work: impl FnOnce(&Program, &[Operand]) -> T,
    ) -> Result<T, Fault> {
        let program = compile(combine.program.as_ref().ok_or(Fault::Malformed)?, combine.operands.len())?;
        let values = combine.operands.iter().map(|source| self.source(key, Some(source)));
        let values: Vec<Value> = values.collect::<Result<_, _>>()?;
        let operands = values.iter().map(|value| value.bitmap().map(Operand::Bitmap));
        Ok(work(&program, &operands.collect::<Result<Vec<_>, _>>()?))
    }
}

fn is_identity(program: &internal::Program) -> bool {
    matches!(&program.steps[..], [only] if only.operator() == Operator::Operand)
}
