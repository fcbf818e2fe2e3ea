//! Set algebra as a list of steps, each of which reads an operand or combines earlier steps.
//!
//! Every step's inputs are earlier steps, and every output is a step, so code that follows the indexes cannot go out
//! of range. A program has at least one output.

use std::{
    collections::BTreeMap,
    ops::{Deref, Range},
};

use bitshard_bitmap::{Node, numbers::Term};
use bitshard_proto::internal::{self as pb, selection};

use crate::{
    Bounds, Fault, FeatureLevel, Kind, Malformed, Scale, Wire,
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
    /// Takes some offsets from the operand with this index, which holds numbers.
    Numbers(u32, Box<Selection>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selection {
    /// The offsets that are set in one slice.
    Slice(u32),
    /// The offsets whose value is within the bounds.
    Within(Bounds),
}

impl Selection {
    /// The offsets that hold a value.
    pub const HOLDERS: Self = Self::Slice(0);
}

/// The operands that have turned out to hold numbers, by their indexes. The evaluator gets the first slice of each as
/// that operand, and the other slices as further inputs, after all the operands.
pub type NumberOperands = BTreeMap<u32, MoreSlices>;

#[derive(Clone, Debug)]
pub struct MoreSlices {
    pub scale: Scale,
    /// Their positions among the evaluator's inputs.
    pub inputs: Range<u32>,
}

impl MoreSlices {
    /// Adds the slices after the first to the evaluator's inputs.
    pub fn append<T>(inputs: &mut Vec<T>, scale: Scale, slices: impl IntoIterator<Item = T>) -> Self {
        let start = inputs.len() as u32;
        inputs.extend(slices);
        Self { scale, inputs: start..inputs.len() as u32 }
    }
}

impl Step {
    pub fn inputs(&self) -> &[u32] {
        match self {
            Self::Operand(_) | Self::Numbers(..) => &[],
            Self::Apply(_, inputs) => inputs,
        }
    }

    fn is_valid_at(&self, index: usize) -> bool {
        let suits_operator = match self {
            Self::Apply(Operator::Not, inputs) => inputs.len() == 1,
            Self::Apply(Operator::AtLeast(threshold), _) => *threshold > 0,
            Self::Apply(..) | Self::Operand(_) | Self::Numbers(..) => true,
        };
        suits_operator && self.inputs().iter().all(|&input| (input as usize) < index)
    }

    /// Returns the index of the operand that the step reads, if it reads one.
    pub fn operand(&self) -> Option<u32> {
        match self {
            Self::Operand(operand) | Self::Numbers(operand, _) => Some(*operand),
            Self::Apply(..) => None,
        }
    }
}

impl Operator {
    fn to_node(self, inputs: Vec<u32>) -> Node {
        match self {
            Self::And => Node::And(inputs),
            Self::Or => Node::Or(inputs),
            Self::Xor => Node::Xor(inputs),
            Self::AndNot => Node::AndNot(inputs),
            Self::One => Node::One(inputs),
            Self::AtLeast(threshold) => Node::AtLeast(threshold, inputs),
            Self::Not => Node::Not(inputs[0]),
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

    /// Compiles what these outputs need for the evaluator, which refuses a program that is too complex. An operand that
    /// is read as numbers, and is not among `numbers`, counts as missing.
    pub fn compile(&self, outputs: &[u32], numbers: &NumberOperands) -> Result<bitshard_bitmap::Program, Fault> {
        // The nodes that read slices come first, so that all the steps move by the same distance.
        let (mut terms, mut slices_of) = (Vec::with_capacity(self.len()), BTreeMap::new());
        for (&operand, MoreSlices { scale, inputs }) in numbers {
            let first = terms.len() as u32;
            terms.extend([operand].into_iter().chain(inputs.clone()).map(|input| Term::Node(Node::Operand(input))));
            slices_of.insert(operand, (*scale, first..terms.len() as u32));
        }
        let distance = terms.len() as u32;
        let moved = |steps: &[u32]| steps.iter().map(|step| step + distance).collect();
        let select = |operand: &u32, selection: &Selection| {
            let (scale, mut slices) = slices_of.get(operand)?.clone();
            Some(match selection {
                Selection::Slice(index) => Term::Node(Node::Or(vec![slices.nth(*index as usize)?])),
                Selection::Within(bounds) => match bounds.range_at(scale) {
                    Some(range) => Term::Within(range, slices.collect()),
                    // This is as long as any other comparison of the key.
                    None => Term::Node(Node::AndNot(vec![slices.start; 2])),
                },
            })
        };
        terms.extend(self.iter().map(|step| match step {
            Step::Operand(operand) => Term::Node(Node::Operand(*operand)),
            Step::Apply(operator, inputs) => Term::Node(operator.to_node(moved(inputs))),
            Step::Numbers(operand, selection) => select(operand, selection).unwrap_or(Term::Node(Node::Or(Vec::new()))),
        }));
        Ok(bitshard_bitmap::Program::of_terms(terms, moved(outputs))?)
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

    pub fn level(&self) -> FeatureLevel {
        let reads_numbers = self.steps.iter().any(|step| matches!(step, Step::Numbers(..)));
        if reads_numbers { FeatureLevel::TWO } else { FeatureLevel::ONE }
    }

    /// Returns an operand that is read as what it does not hold. `kind_of` gives `None` for one that is missing.
    pub fn misread_operand(&self, kind_of: impl Fn(u32) -> Option<Kind>) -> Option<u32> {
        self.steps.iter().find_map(|step| {
            let read_as = if matches!(step, Step::Numbers(..)) { Kind::Numbers } else { Kind::Bitmap };
            step.operand().filter(|&operand| kind_of(operand).is_some_and(|kind| kind != read_as))
        })
    }

    pub fn compile(&self, numbers: &NumberOperands) -> Result<bitshard_bitmap::Program, Fault> {
        self.steps.compile(&self.outputs, numbers)
    }

    /// Converts the message of a program that comes with this many operands.
    pub(crate) fn from_message(message: Option<pb::Program>, operands: usize) -> Result<Self, Malformed> {
        let message = message.ok_or(Malformed::Missing("the program"))?;
        let steps = Steps(Wire::from_message(message.steps)?);
        check(steps.iter().enumerate().all(|(index, step)| step.is_valid_at(index)), "a program's step")?;
        let reads_too_far = |step: &Step| step.operand().is_some_and(|operand| operand as usize >= operands);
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

    fn from_message(pb::Step { operator, inputs, argument, selection }: pb::Step) -> Result<Self, Malformed> {
        let operator = match known(operator, "a step's operator")? {
            pb::Operator::Operand => return check(inputs.is_empty(), "a step").map(|()| Self::Operand(argument)),
            pb::Operator::Numbers => {
                let selection = match selection.and_then(|it| it.kind).ok_or(Malformed::Missing("a selection"))? {
                    selection::Kind::Slice(index) => Selection::Slice(index),
                    selection::Kind::Within(bounds) => Selection::Within(Wire::from_message(bounds)?),
                };
                return check(inputs.is_empty(), "a step").map(|()| Self::Numbers(argument, selection.into()));
            }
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
        let mut kind = None;
        let (operator, argument) = match *self {
            Self::Numbers(operand, ref selection) => {
                kind = Some(match **selection {
                    Selection::Slice(index) => selection::Kind::Slice(index),
                    Selection::Within(bounds) => selection::Kind::Within(bounds.to_message()),
                });
                (pb::Operator::Numbers, operand)
            }
            Self::Operand(operand) => (pb::Operator::Operand, operand),
            Self::Apply(Operator::And, _) => (pb::Operator::And, 0),
            Self::Apply(Operator::Or, _) => (pb::Operator::Or, 0),
            Self::Apply(Operator::Xor, _) => (pb::Operator::Xor, 0),
            Self::Apply(Operator::AndNot, _) => (pb::Operator::AndNot, 0),
            Self::Apply(Operator::One, _) => (pb::Operator::One, 0),
            Self::Apply(Operator::AtLeast(threshold), _) => (pb::Operator::AtLeast, threshold),
            Self::Apply(Operator::Not, _) => (pb::Operator::Not, 0),
        };
        let selection = kind.map(|kind| pb::Selection { kind: Some(kind) }.into());
        pb::Step { operator: operator.into(), inputs: self.inputs().to_vec(), argument, selection }
    }
}
