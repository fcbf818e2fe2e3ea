//! Collects a program's steps, within the limits.
//!
//! Each key is one operand and each distinct step exists once, however often they are asked for. A finished program
//! holds only what its outputs need.
//!
//! A program with globs is built twice: first as if no key matched, which finds its mistakes and its globs, and again once
//! the router knows the keys.

use std::{collections::HashMap, sync::Arc};

use bitshard_core::{
    Db, Error,
    evaluation::{Globs, Matches, Query},
    limits::{GLOBS, KEY_BYTES, MATCHES, OPERANDS, PROGRAM_STEPS},
    program::{Operator, Selection, Step, Steps},
    within,
};
use bytes::Bytes;
use jiff::civil::Date;

use super::{By, MENTIONED_BYTES, MENTIONS, PATTERN_BYTES, Pattern, quote};

/// Returns the query whose outputs `build` gives, with whatever else it makes. That must not depend on the keys that match.
pub(crate) fn plan<T>(
    db: Db,
    by: Option<&By>,
    build: impl Fn(&mut Builder) -> Result<(T, Vec<StepId>), Error> + Send + Sync + 'static,
) -> Result<(T, Query), Error> {
    let by = by.map(|by| Bytes::copy_from_slice(&by.glob));
    let with_matches = move |matches: &Matches| {
        let mut builder = Builder { matches: matches.clone(), ..Builder::default() };
        let groups = by.as_ref().map(|glob| builder.matching(glob)).transpose()?.unwrap_or_default();
        let (made, outputs) = build(&mut builder)?;
        let globs = builder.globs.clone();
        builder.finish(db, outputs, groups).map(|query| (made, query, globs))
    };
    let (made, mut query, globs) = with_matches(&Matches::new())?;
    if !globs.is_empty() {
        let expand = Box::new(move |matches: &Matches| with_matches(matches).map(|(_, query, _)| query));
        query.globs = Some(Arc::new(Globs { globs, expand }));
    }
    Ok((made, query))
}

/// A step's index in the program being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(usize);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Key(Bytes),
    Numbers(Bytes, Box<Selection>),
    Step { operator: Operator, inputs: Vec<StepId> },
}

#[derive(Default)]
pub struct Builder {
    nodes: Vec<Node>,
    ids: HashMap<Node, StepId>,
    operands: usize,
    matches: Matches,
    /// Those that have been asked for.
    globs: Vec<Bytes>,
    // These count repeats too, so that they bound the time spent here as well as the program.
    mentions: usize,
    mentioned_bytes: usize,
    steps_asked: usize,
}

impl Builder {
    pub fn key(&mut self, key: Vec<u8>) -> Result<StepId, Error> {
        self.mention(&key)?;
        self.intern(Node::Key(key.into()))
    }

    pub fn numbers(&mut self, key: Vec<u8>, selection: Selection) -> Result<StepId, Error> {
        self.mention(&key)?;
        self.intern(Node::Numbers(key.into(), selection.into()))
    }

    /// Returns the step that reads each bitmap that matches a glob, or one empty set if none does.
    pub fn keys(&mut self, glob: &[u8]) -> Result<Vec<StepId>, Error> {
        let keys = self.matching(glob)?;
        if keys.is_empty() {
            Ok(vec![self.or([])?])
        } else {
            keys.into_iter().map(|key| self.intern(Node::Key(key))).collect()
        }
    }

    fn matching(&mut self, glob: &[u8]) -> Result<Vec<Bytes>, Error> {
        within("the glob's length in bytes", glob.len(), PATTERN_BYTES)?;
        if glob.is_empty() {
            return Err(Error::invalid("the glob is empty: give one such as country:*"));
        }
        if !self.globs.iter().any(|known| known == glob) {
            self.globs.push(Bytes::copy_from_slice(glob));
            within("the number of globs", self.globs.len(), GLOBS)?;
        }
        let keys = self.matches.get(glob).cloned().unwrap_or_default();
        if keys.len() > MATCHES {
            return Err(Error::invalid(format!("more keys match {} than the limit of {MATCHES}", quote(glob))));
        }
        keys.iter().try_for_each(|key| self.mention(key)).map(|()| keys)
    }

    fn mention(&mut self, key: &[u8]) -> Result<(), Error> {
        self.mentions += 1;
        self.mentioned_bytes += key.len();
        within("a key's length in bytes", key.len(), KEY_BYTES)?;
        within("the number of keys, counting repeats,", self.mentions, MENTIONS)?;
        within("the keys' total length in bytes", self.mentioned_bytes, MENTIONED_BYTES)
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

    pub fn xor(&mut self, inputs: impl Into<Vec<StepId>>) -> Result<StepId, Error> {
        self.step(Operator::Xor, inputs.into())
    }

    /// Returns the users who are in two or more of the inputs.
    pub fn in_several(&mut self, inputs: Vec<StepId>) -> Result<StepId, Error> {
        self.step(Operator::AtLeast(2), inputs)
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

    /// The program has the outputs, and then their intersections with each group in turn.
    fn finish(self, db: Db, outputs: Vec<StepId>, groups: Vec<Bytes>) -> Result<Query, Error> {
        within(
            "the number of groups times the number of figures for each",
            groups.len() * outputs.len(),
            PROGRAM_STEPS,
        )?;
        let mut needed = vec![false; self.nodes.len()];
        outputs.iter().for_each(|output| needed[output.0] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let (true, Node::Step { inputs, .. }) = (needed[index], node) {
                inputs.iter().for_each(|input| needed[input.0] = true);
            }
        }

        let (mut keys, mut indexes, mut steps) = (Vec::new(), HashMap::new(), Steps::default());
        let mut operand = |key: Bytes| {
            *indexes.entry(key).or_insert_with_key(|key| {
                keys.push(key.clone());
                keys.len() as u32 - 1
            })
        };
        let group_steps = Vec::from_iter(groups.iter().map(|key| steps.operand(operand(key.clone()))));
        let mut by_group: HashMap<usize, Vec<u32>> = outputs.iter().map(|output| (output.0, Vec::new())).collect();
        let mut renumbered = vec![0; self.nodes.len()];
        for (index, node) in self.nodes.into_iter().enumerate().filter(|&(index, _)| needed[index]) {
            renumbered[index] = match node {
                Node::Key(key) => steps.operand(operand(key)),
                Node::Numbers(key, selection) => steps.push(Step::Numbers(operand(key), selection)),
                Node::Step { operator, inputs } => {
                    steps.apply(operator, inputs.iter().map(|input| renumbered[input.0]).collect())
                }
            };
            // Right here, so that the evaluator need not keep every output until the end.
            if let Some(parts) = by_group.get_mut(&index) {
                parts.extend(
                    group_steps.iter().map(|&group| steps.apply(Operator::And, vec![renumbered[index], group])),
                );
            }
        }
        let mut all = Vec::from_iter(outputs.iter().map(|output| renumbered[output.0]));
        let by_group = &by_group;
        all.extend((0..groups.len()).flat_map(|group| outputs.iter().map(move |output| by_group[&output.0][group])));
        let is_unmatched = |glob: &Bytes| self.matches.get(glob).is_none_or(Vec::is_empty);
        let unmatched = self.globs.iter().filter(|glob| is_unmatched(glob)).cloned().collect();
        Ok(Query { groups, unmatched, ..Query::new(db, keys, steps.finish(all)) })
    }
}
