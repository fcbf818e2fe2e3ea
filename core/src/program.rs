//! Set algebra as a list of steps, each of which reads an operand or combines earlier steps.
//!
//! Every step's inputs are earlier steps, and every output is a step, so code that follows the indexes cannot go out
//! of range. A program has at least one output.

use std::ops::Deref;

use bitshard_bitmap::Node;
use bitshard_proto::internal as pb;

use crate::{
    Fault, Malformed, Wire,
    wire::{check, known},
};

/// How a step combines its inputs. The result is as long, in bytes, as the longest input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    And,
    /// With no inputs, this is the empty value.
    Or,
    Xor,
    /// The first input, less all the others.
    AndNot,
    /// The bits that are set in exactly one input.
    One,
    /// The bits that are set in this many inputs or more. The number is at least 1.
    AtLeast(u32),
    /// The complement of the only input, within its length.
    Not,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Reads the operand with this index.
    Operand(u32),
    /// Combines the earlier steps with these indexes.
    Apply(Operator, Vec<u32>),
}

impl Step {
    pub fn inputs(&self) -> &[u32] {
        match self {
            Self::Operand(_) => &[],
            Self::Apply(_, inputs) => inputs,
        }
    }

    fn is_valid_at(&self, index: usize) -> bool {
        let suits_operator = match self {
            Self::Apply(Operator::Not, inputs) => inputs.len() == 1,
            Self::Apply(Operator::AtLeast(threshold), _) => *threshold > 0,
            Self::Apply(..) | Self::Operand(_) => true,
        };
        suits_operator && self.inputs().iter().all(|&input| (input as usize) < index)
    }

    fn to_node(&self) -> Node {
        match self.clone() {
            Self::Operand(operand) => Node::Operand(operand),
            Self::Apply(Operator::And, inputs) => Node::And(inputs),
            Self::Apply(Operator::Or, inputs) => Node::Or(inputs),
            Self::Apply(Operator::Xor, inputs) => Node::Xor(inputs),
            Self::Apply(Operator::AndNot, inputs) => Node::AndNot(inputs),
            Self::Apply(Operator::One, inputs) => Node::One(inputs),
            Self::Apply(Operator::AtLeast(threshold), inputs) => Node::AtLeast(threshold, inputs),
            Self::Apply(Operator::Not, inputs) => Node::Not(inputs[0]),
        }
    }
}

/// The steps of a program that is being built.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Steps(Vec<Step>);

impl Steps {
    /// Adds a step, and returns its index.
    pub fn push(&mut self, step: Step) -> u32 {
        assert!(step.is_valid_at(self.0.len()), "{step:?} cannot be step {}", self.0.len());
        self.0.push(step);
        self.0.len() as u32 - 1
    }

    pub fn operand(&mut self, operand: u32) -> u32 {
        self.push(Step::Operand(operand))
    }

    pub fn apply(&mut self, operator: Operator, inputs: Vec<u32>) -> u32 {
        self.push(Step::Apply(operator, inputs))
    }

    /// Makes a program whose results are the steps with these indexes.
    pub fn finish(self, outputs: Vec<u32>) -> Program {
        assert!(self.can_output(&outputs), "a program's outputs must be some of its steps");
        Program { steps: self, outputs }
    }

    /// Compiles what these outputs need for the evaluator, which refuses a program that is too complex.
    pub fn compile(&self, outputs: Vec<u32>) -> Result<bitshard_bitmap::Program, Fault> {
        Ok(bitshard_bitmap::Program::new(self.iter().map(Step::to_node).collect(), outputs)?)
    }

    fn can_output(&self, outputs: &[u32]) -> bool {
        !outputs.is_empty() && outputs.iter().all(|&output| (output as usize) < self.len())
    }
}

impl Deref for Steps {
    type Target = [Step];

    fn deref(&self) -> &[Step] {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    steps: Steps,
    outputs: Vec<u32>,
}

impl Program {
    /// Returns the program that combines these operands with one operator.
    pub fn combining(operator: Operator, operands: impl IntoIterator<Item = usize>) -> Self {
        let mut steps = Steps::default();
        let inputs = operands.into_iter().map(|operand| steps.operand(operand as u32)).collect();
        let output = steps.apply(operator, inputs);
        steps.finish(vec![output])
    }

    pub fn steps(&self) -> &Steps {
        &self.steps
    }

    pub fn into_steps(self) -> Steps {
        self.steps
    }

    pub fn outputs(&self) -> &[u32] {
        &self.outputs
    }

    /// Returns whether any set bit of an output can depend on an operand's length.
    pub fn has_complement(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Apply(Operator::Not, _)))
    }

    pub fn compile(&self) -> Result<bitshard_bitmap::Program, Fault> {
        self.steps.compile(self.outputs.clone())
    }

    /// Converts the message of a program that comes with this many operands.
    pub(crate) fn from_message(message: Option<pb::Program>, operands: usize) -> Result<Self, Malformed> {
        let message = message.ok_or(Malformed::Missing("the program"))?;
        let steps = Steps(Wire::from_message(message.steps)?);
        check(steps.iter().enumerate().all(|(index, step)| step.is_valid_at(index)), "a program's step")?;
        let reads_too_far = |step: &Step| matches!(step, Step::Operand(operand) if *operand as usize >= operands);
        check(!steps.iter().any(reads_too_far), "a program's operand")?;
        check(steps.can_output(&message.outputs), "a program's output")?;
        Ok(Self { steps, outputs: message.outputs })
    }

    pub(crate) fn to_message(&self) -> Option<pb::Program> {
        Some(pb::Program { steps: self.steps.0.to_message(), outputs: self.outputs.clone() })
    }
}

impl Wire for Step {
    type Message = pb::Step;

    fn from_message(pb::Step { operator, inputs, argument }: pb::Step) -> Result<Self, Malformed> {
        let operator = match known(operator, "a step's operator")? {
            pb::Operator::Operand => return check(inputs.is_empty(), "a step").map(|()| Self::Operand(argument)),
            pb::Operator::And => Operator::And,
            pb::Operator::Or => Operator::Or,
            pb::Operator::Xor => Operator::Xor,
            pb::Operator::AndNot => Operator::AndNot,
            pb::Operator::One => Operator::One,
            pb::Operator::AtLeast => Operator::AtLeast(argument),
            pb::Operator::Not => Operator::Not,
        };
        Ok(Self::Apply(operator, inputs))
    }

    fn to_message(&self) -> pb::Step {
        let (operator, argument) = match *self {
            Self::Operand(operand) => (pb::Operator::Operand, operand),
            Self::Apply(Operator::And, _) => (pb::Operator::And, 0),
            Self::Apply(Operator::Or, _) => (pb::Operator::Or, 0),
            Self::Apply(Operator::Xor, _) => (pb::Operator::Xor, 0),
            Self::Apply(Operator::AndNot, _) => (pb::Operator::AndNot, 0),
            Self::Apply(Operator::One, _) => (pb::Operator::One, 0),
            Self::Apply(Operator::AtLeast(threshold), _) => (pb::Operator::AtLeast, threshold),
            Self::Apply(Operator::Not, _) => (pb::Operator::Not, 0),
        };
        pb::Step { operator: operator.into(), inputs: self.inputs().to_vec(), argument }
    }
}
