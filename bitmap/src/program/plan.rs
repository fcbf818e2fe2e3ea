//! Compiling nodes into steps. Nodes that no output needs are dropped. Each computed step gets a register, which is
//! reused once the step's last reader has run. A step never writes to a register that holds one of its inputs.

use super::{MAX_NODES, MAX_REGISTERS, Node};
use crate::Error;
use crate::numbers::{SLICES, Term};

/// An operand that is read at least this often is unpacked once, into a register that all its readers use.
const MIN_READS_TO_UNPACK: u32 = 3;
/// The most operands that get a register to be unpacked into, on top of [`MAX_REGISTERS`].
const MAX_UNPACKED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Operand(u32),
    And,
    Or,
    Xor,
    AndNot,
    One,
    AtLeast(u32),
    Not,
    /// The least and the greatest value that a comparison of numbers selects.
    Within(i64, i64),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub op: Op,
    /// The positions of the earlier steps that this step reads.
    pub inputs: Box<[u32]>,
    /// Every computed step has a register. An operand step has one only if the operand is worth unpacking.
    pub register: Option<u32>,
    pub is_output: bool,
    /// Whether a later step uses this step as an input.
    pub is_read: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The step of each output.
    pub outputs: Vec<u32>,
    pub registers: usize,
}

fn parts(term: &Term) -> (Op, &[u32]) {
    let node = match term {
        Term::Node(node) => node,
        Term::Within(range, slices) => return (Op::Within(*range.start(), *range.end()), slices),
    };
    match node {
        Node::Operand(at) => (Op::Operand(*at), &[]),
        Node::And(inputs) => (Op::And, inputs),
        Node::Or(inputs) | Node::AtLeast(1, inputs) => (Op::Or, inputs),
        Node::Xor(inputs) => (Op::Xor, inputs),
        Node::AndNot(inputs) => (Op::AndNot, inputs),
        Node::One(inputs) => (Op::One, inputs),
        Node::AtLeast(threshold, inputs) if *threshold as usize == inputs.len() => (Op::And, inputs),
        Node::AtLeast(threshold, inputs) => (Op::AtLeast(*threshold), inputs),
        Node::Not(input) => (Op::Not, std::slice::from_ref(input)),
    }
}

pub fn check(nodes: &[Term], outputs: &[u32]) -> Result<(), Error> {
    if nodes.len() > MAX_NODES {
        return Err(Error::TooComplex);
    }
    if outputs.is_empty() {
        return Err(Error::BadProgram("it has no output"));
    }
    if outputs.iter().any(|output| *output as usize >= nodes.len()) {
        return Err(Error::BadProgram("an output is not one of its nodes"));
    }
    for (at, node) in nodes.iter().enumerate() {
        if parts(node).1.iter().any(|input| *input as usize >= at) {
            return Err(Error::BadProgram("an input is not an earlier node"));
        }
        if matches!(node, Term::Node(Node::AtLeast(0, _))) {
            return Err(Error::BadProgram("a threshold is zero"));
        }
        if matches!(node, Term::Within(_, slices) if !(1..=SLICES).contains(&slices.len())) {
            return Err(Error::BadProgram("a comparison has too few or too many slices"));
        }
    }
    Ok(())
}

impl Plan {
    /// Compiles nodes that passed [`check`].
    pub fn compile(nodes: &[Term], outputs: &[u32]) -> Result<Self, Error> {
        let (mut is_output, mut reads) = (vec![false; nodes.len()], vec![0u32; nodes.len()]);
        outputs.iter().for_each(|output| is_output[*output as usize] = true);
        for (at, node) in nodes.iter().enumerate().rev() {
            if is_output[at] || reads[at] > 0 {
                parts(node).1.iter().for_each(|input| reads[*input as usize] += 1);
            }
        }

        let (mut steps, mut step_of) = (Vec::<Step>::new(), vec![0; nodes.len()]);
        let (mut computed, mut unpacked, mut free) = (0, 0, Vec::new());
        for (at, node) in nodes.iter().enumerate() {
            if !is_output[at] && reads[at] == 0 {
                continue;
            }
            let (op, inputs) = parts(node);
            let unused = (computed + unpacked) as u32;
            let register = match op {
                Op::Operand(_) if reads[at] < MIN_READS_TO_UNPACK || unpacked == MAX_UNPACKED => None,
                Op::Operand(_) => {
                    unpacked += 1;
                    Some(unused)
                }
                _ if !free.is_empty() => free.pop(),
                _ if computed == MAX_REGISTERS => return Err(Error::TooComplex),
                _ => {
                    computed += 1;
                    Some(unused)
                }
            };
            step_of[at] = steps.len() as u32;
            steps.push(Step {
                op,
                inputs: inputs.iter().map(|input| step_of[*input as usize]).collect(),
                register,
                is_output: is_output[at],
                is_read: reads[at] > 0,
            });

            // An output is consumed as soon as it is computed, so only later steps keep a register in use.
            let mut release_if_unread = |node: usize, reads: u32| {
                let step = &steps[step_of[node] as usize];
                if reads == 0 && !matches!(step.op, Op::Operand(_)) {
                    free.extend(step.register);
                }
            };
            release_if_unread(at, reads[at]);
            for input in inputs.iter().map(|input| *input as usize) {
                reads[input] -= 1;
                release_if_unread(input, reads[input]);
            }
        }
        let outputs = outputs.iter().map(|output| step_of[*output as usize]).collect();
        Ok(Self { steps, outputs, registers: computed + unpacked })
    }
}
