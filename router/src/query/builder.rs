//! Collects a program's steps, within the limits.
//!
//! Each key is one operand and each distinct step exists once, however often they are asked for. A finished program
//! holds only what its outputs need.

use std::collections::HashMap;

use bitshard_proto::{
    Error,
    internal::{Operator, Program, Step},
    limits::{KEY_BYTES, OPERANDS, PROGRAM_STEPS},
};
use bytes::Bytes;
use jiff::civil::Date;

use super::{MENTIONED_BYTES, MENTIONS, Pattern, within};
use crate::dispatch::Query;

/// A step's index in the program being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(usize);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Key(Bytes),
    Step { operator: Operator, threshold: u32, inputs: Vec<StepId> },
}

#[derive(Default)]
pub struct Builder {
    nodes: Vec<Node>,
    ids: HashMap<Node, StepId>,
    operands: usize,
    // These count repeats too, so that they bound the time spent here as well as the program.
    mentions: usize,
    mentioned_bytes: usize,
    steps_asked: usize,
}

impl Builder {
    pub fn key(&mut self, key: Vec<u8>) -> Result<StepId, Error> {
        self.mentions += 1;
        self.mentioned_bytes += key.len();
        within(KEY_BYTES, key.len(), "a key's length in bytes")?;
        within(MENTIONS, self.mentions, "the number of keys, counting repeats,")?;
        within(MENTIONED_BYTES, self.mentioned_bytes, "the keys' total length in bytes")?;
        self.intern(Node::Key(key.into()))
    }

    /// The key of each day.
    pub fn days(&mut self, pattern: &[u8], days: &[Date]) -> Result<Vec<StepId>, Error> {
        Pattern::parse(pattern)?.keys(days)?.into_iter().map(|key| self.key(key)).collect()
    }

    /// With no inputs, the empty set.
    pub fn or(&mut self, inputs: impl Into<Vec<StepId>>) -> Result<StepId, Error> {
        self.step(Operator::Or, 0, inputs.into())
    }

    pub fn and(&mut self, inputs: impl Into<Vec<StepId>>) -> Result<StepId, Error> {
        self.step(Operator::And, 0, inputs.into())
    }

    pub fn difference(&mut self, kept: StepId, removed: StepId) -> Result<StepId, Error> {
        self.step(Operator::AndNot, 0, vec![kept, removed])
    }

    pub(super) fn step(
        &mut self,
        operator: Operator,
        threshold: u32,
        mut inputs: Vec<StepId>,
    ) -> Result<StepId, Error> {
        if operator != Operator::AndNot {
            inputs.sort_unstable();
        }
        if matches!(operator, Operator::And | Operator::Or) {
            inputs.dedup();
        }
        match inputs[..] {
            [only] if threshold <= 1 => self.count_step().map(|()| only),
            _ => self.intern(Node::Step { operator, threshold, inputs }),
        }
    }

    /// The inputs of `step`, if it applies `operator`.
    pub(super) fn inputs(&self, step: StepId, operator: Operator) -> Option<&[StepId]> {
        match &self.nodes[step.0] {
            Node::Step { operator: applied, inputs, .. } if *applied == operator => Some(inputs),
            _ => None,
        }
    }

    fn count_step(&mut self) -> Result<(), Error> {
        self.steps_asked += 1;
        within(PROGRAM_STEPS, self.steps_asked, "the number of steps")
    }

    fn intern(&mut self, node: Node) -> Result<StepId, Error> {
        self.count_step()?;
        if let Some(&id) = self.ids.get(&node) {
            return Ok(id);
        }
        self.operands += usize::from(matches!(node, Node::Key(_)));
        within(OPERANDS, self.operands, "the number of different keys")?;
        let id = StepId(self.nodes.len());
        self.nodes.push(node.clone());
        self.ids.insert(node, id);
        Ok(id)
    }

    pub fn finish(self, db: u32, outputs: Vec<StepId>) -> Query {
        let mut needed = vec![false; self.nodes.len()];
        outputs.iter().for_each(|output| needed[output.0] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let (true, Node::Step { inputs, .. }) = (needed[index], node) {
                inputs.iter().for_each(|input| needed[input.0] = true);
            }
        }

        let (mut keys, mut program) = (Vec::new(), Program::default());
        let mut renumbered = vec![0; self.nodes.len()];
        for (index, node) in self.nodes.into_iter().enumerate().filter(|&(index, _)| needed[index]) {
            renumbered[index] = match node {
                Node::Key(key) => {
                    keys.push(key);
                    program.push_operand(keys.len() as u32 - 1)
                }
                Node::Step { operator, threshold, inputs } => program.push_step(Step {
                    operator: operator.into(),
                    inputs: inputs.iter().map(|input| renumbered[input.0]).collect(),
                    argument: threshold,
                }),
            };
        }
        program.outputs = outputs.iter().map(|output| renumbered[output.0]).collect();
        Query { db, keys, program }
    }
}
