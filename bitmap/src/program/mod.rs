//! Expressions over bitmaps.
//!
//! A program is compiled once into a `plan` of steps. A `job` binds the plan to operands, finds the chunks in which a
//! result can have a set bit, and divides them among threads. For each such chunk, a `machine` runs all the steps on
//! blocks that stay in the CPU's cache. So each operand is read from memory once, and no intermediate result is ever as
//! large as a bitmap.

mod evaluation;
mod job;
mod machine;
mod operand;
mod plan;
mod tally;

use std::ops::Range;

pub use self::evaluation::Evaluation;
pub use self::operand::{Input, Operand};
use self::plan::Plan;
use crate::numbers::Term;
use crate::{Bitmap, CHUNKS, Error, LaneSet, Piece};

/// The most nodes in a program.
pub const MAX_NODES: usize = 250_000;
/// The most intermediate results that a program may need at the same time. Each takes 8 KiB on each thread.
pub const MAX_REGISTERS: usize = 8192;

/// One term of an expression. A node's inputs are the positions of earlier nodes, and may repeat. As in `BITOP`, a
/// node's value is as long as its longest input, and shorter inputs are padded with zeros. A node with an empty list of
/// inputs has an empty value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The operand at this position.
    Operand(u32),
    /// The bits set in every input.
    And(Vec<u32>),
    /// The bits set in any input.
    Or(Vec<u32>),
    /// The bits set in an odd number of inputs.
    Xor(Vec<u32>),
    /// The bits set in the first input and in no other.
    AndNot(Vec<u32>),
    /// The bits set in exactly one input.
    One(Vec<u32>),
    /// The bits set in at least the given number of inputs. That number must not be zero.
    AtLeast(u32, Vec<u32>),
    /// The bits that are clear in the input, within its length.
    Not(u32),
}

/// A checked expression with one or more outputs.
///
/// A small evaluation runs on the calling thread, and a larger one on rayon's current pool. The result is byte for byte
/// the same on any number of threads.
///
/// ```
/// use bitshard_bitmap::{Bitmap, CHUNKS, Node, Operand, Program};
///
/// let days = [Bitmap::from_bytes(&[0b1110_0000])?, Bitmap::from_bytes(&[0b0111_1000])?];
/// let nodes = vec![Node::Operand(0), Node::Operand(1), Node::Or(vec![0, 1]), Node::AndNot(vec![0, 1])];
/// let active_and_lost = Program::new(nodes, vec![2, 3])?;
/// assert_eq!(active_and_lost.count(&days.each_ref().map(Operand::Bitmap), 0..CHUNKS), [5, 1]);
/// # Ok::<(), bitshard_bitmap::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Program {
    operands: usize,
    every_output: Plan,
    /// A plan for the first output alone. `None` if the program has only one output.
    first_output: Option<Plan>,
    lanes: LaneSet,
}

impl Program {
    /// Checks and compiles the nodes. `outputs` are the positions of the nodes whose values the caller wants.
    pub fn new(nodes: Vec<Node>, outputs: Vec<u32>) -> Result<Self, Error> {
        Self::of_terms(nodes.into_iter().map(Term::Node).collect(), outputs)
    }

    #[doc(hidden)]
    pub fn of_terms(nodes: Vec<Term>, outputs: Vec<u32>) -> Result<Self, Error> {
        plan::check(&nodes, &outputs)?;
        let operands = nodes.iter().map(|it| if let Term::Node(Node::Operand(at)) = it { *at as usize + 1 } else { 0 });
        Ok(Self {
            operands: operands.max().unwrap_or(0),
            every_output: Plan::compile(&nodes, &outputs)?,
            first_output: (outputs.len() > 1).then(|| Plan::compile(&nodes, &outputs[..1])).transpose()?,
            lanes: LaneSet::ALL,
        })
    }

    /// Returns the same program, whose outputs have no set bit outside these lanes. Their lengths stay the same.
    pub fn within(self, lanes: LaneSet) -> Self {
        Self { lanes, ..self }
    }

    /// One more than the highest operand position. An operand that is not supplied counts as empty.
    pub fn operands(&self) -> usize {
        self.operands
    }

    /// Binds the program to inputs of any kind. The methods below are short forms of this, for plain operands.
    pub fn on<'a>(&'a self, inputs: impl IntoIterator<Item: Into<Input<'a>>>, chunks: Range<u32>) -> Evaluation<'a> {
        Evaluation { program: self, inputs: inputs.into_iter().map(Into::into).collect(), chunks }
    }

    /// Counts each output's set bits within `chunks`, without building the outputs.
    pub fn count(&self, operands: &[Operand], chunks: Range<u32>) -> Vec<u64> {
        self.on(operands.iter().copied(), chunks).count()
    }

    /// Evaluates the first output. An operand's chunk that reaches the output unchanged is shared rather than copied.
    pub fn evaluate(&self, operands: &[Operand]) -> Bitmap {
        let mut result = Bitmap::new();
        self.evaluate_into(operands, 0..CHUNKS, &mut result);
        result
    }

    /// Evaluates the first output within `chunks`, writes those chunks to `result`, and sets `result`'s length to the
    /// output's. Calling this for ascending ranges builds the whole output from operands that arrive in pieces.
    pub fn evaluate_into(&self, operands: &[Operand], chunks: Range<u32>, result: &mut Bitmap) {
        self.on(operands.iter().copied(), chunks).write_into(result);
    }

    /// Evaluates the first output within `chunks`, and encodes it as a piece without building a bitmap.
    pub fn evaluate_window(&self, operands: &[Operand], chunks: Range<u32>) -> Piece {
        self.on(operands.iter().copied(), chunks).window()
    }

    fn first_output(&self) -> &Plan {
        self.first_output.as_ref().unwrap_or(&self.every_output)
    }
}
