//! Collects a program's steps, within the limits.
//!
//! Each key is one operand and each distinct step exists once, however often they are asked for. A finished program
//! holds only what its outputs need.

use std::collections::HashMap;

use bitshard_core::{
    Db, Error,
    evaluation::Query,
    limits::{KEY_BYTES, OPERANDS, PROGRAM_STEPS},
    program::{Operator, Steps},
    within,
};
use bytes::Bytes;
use jiff::civil::Date;

use super::{MENTIONED_BYTES, MENTIONS, Pattern};

/// A step's index in the program being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(usize);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Key(Bytes),
    Step { operator: Operator, inputs: Vec<StepId> },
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
        within("a key's length in bytes", key.len(), KEY_BYTES)?;
        within("the number of keys, counting repeats,", self.mentions, MENTIONS)?;
        within("the keys' total length in bytes", self.mentioned_bytes, MENTIONED_BYTES)?;
        self.intern(Node::Key(key.into()))
    }

    /// Returns the step that reads each day's key.
    pub fn days(&mut self, pattern: &[u8], days: &[Date]) -> Result<Vec<StepId>, Error> {
        Pattern::parse(pattern)?.keys(days)?.into_iter().map(|key| self.key(key)).collect()
    }

    /// With no inputs, the union is the empty set.
    pub fn or(&mut self, inputs: impl Into<Vec<StepId>>) -> Result<StepId, Error> {
        self.step(Operator::Or, inputs.into())
    }

    pub fn and(&mut self, inputs: impl Into<Vec<StepId>>) -> Result<StepId, Error> {
        self.step(Operator::And, inputs.into())
    }

    pub fn difference(&mut self, kept: StepId, removed: StepId) -> Result<StepId, Error> {
        self.step(Operator::AndNot, vec![kept, removed])
    }

    pub(super) fn step(&mut self, operator: Operator, mut inputs: Vec<StepId>) -> Result<StepId, Error> {
        if operator != Operator::AndNot {
            inputs.sort_unstable();
        }
        if matches!(operator, Operator::And | Operator::Or) {
            inputs.dedup();
        }
        match inputs[..] {
            [only] if !matches!(operator, Operator::AtLeast(2..)) => self.count_step().map(|()| only),
            _ => self.intern(Node::Step { operator, inputs }),
        }
    }

    /// Returns the inputs of `step`, if it applies `operator`.
    pub(super) fn inputs(&self, step: StepId, operator: Operator) -> Option<&[StepId]> {
        match &self.nodes[step.0] {
            Node::Step { operator: applied, inputs, .. } if *applied == operator => Some(inputs),
            _ => None,
        }
    }

    fn count_step(&mut self) -> Result<(), Error> {
        self.steps_asked += 1;
        within("the number of steps", self.steps_asked, PROGRAM_STEPS)
    }

    fn intern(&mut self, node: Node) -> Result<StepId, Error> {
        self.count_step()?;
        if let Some(&id) = self.ids.get(&node) {
            return Ok(id);
        }
        self.operands += usize::from(matches!(node, Node::Key(_)));
        within("the number of different keys", self.operands, OPERANDS)?;
        let id = StepId(self.nodes.len());
        self.nodes.push(node.clone());
        self.ids.insert(node, id);
        Ok(id)
    }

    pub fn finish(self, db: Db, outputs: Vec<StepId>) -> Query {
        let mut needed = vec![false; self.nodes.len()];
        outputs.iter().for_each(|output| needed[output.0] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let (true, Node::Step { inputs, .. }) = (needed[index], node) {
                inputs.iter().for_each(|input| needed[input.0] = true);
            }
        }

        let (mut keys, mut steps) = (Vec::new(), Steps::default());
        let mut renumbered = vec![0; self.nodes.len()];
        for (index, node) in self.nodes.into_iter().enumerate().filter(|&(index, _)| needed[index]) {
            renumbered[index] = match node {
                Node::Key(key) => {
                    keys.push(key);
                    steps.operand(keys.len() as u32 - 1)
                }
                Node::Step { operator, inputs } => {
                    steps.apply(operator, inputs.iter().map(|input| renumbered[input.0]).collect())
                }
            };
        }
        let program = steps.finish(outputs.iter().map(|output| renumbered[output.0]).collect());
        Query { db, keys, program }
    }
}
