//! Consecutive requests of one client that are plain commands, and so can be sent together.
//!
//! This module turns each request into its commands, and their outcomes back into the request's. There is no I/O here.

use std::mem;

use bitshard_core::{
    Error, Expiry, Key,
    command::{self as op, Command, Op},
    evaluation::Query,
    request::{Counts, Outcome, Reply, Request},
    slot::Slot,
    source::Source,
};
use bytes::Bytes;

use super::{
    evaluate::{one_past, page_of},
    receipt::RequestId,
    transaction::Checked,
};

/// What the requests are to each other, which decides those that can be plain commands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    /// Each takes effect by itself. Without transactions, so does each key of a DEL or an EXISTS.
    Pipeline { has_transactions: bool },
    /// They take effect together.
    Transaction,
    /// They take effect together, and all their keys are in one slot.
    OneSlot,
}

impl Grouping {
    /// Returns whether a request, whose id has been taken off, runs as plain commands.
    pub fn takes(self, request: &Request) -> bool {
        let is_pipeline = matches!(self, Self::Pipeline { .. });
        match request {
            Request::Command(_) => true,
            _ if request.has_globs() => false,
            Request::Delete(keys) | Request::Exists(keys) => {
                self != Self::Pipeline { has_transactions: true } || keys.iter().all(|key| key.slot() == keys[0].slot())
            }
            Request::GetMany(_) | Request::SetMany { only_if: None, .. } => !is_pipeline,
            Request::Store { query, destination, .. } => is_in_slot_of(query, destination),
            // Elsewhere a query is evaluated by a call of its own, which holds up no other command.
            Request::Count(_) | Request::List { .. } => self == Self::OneSlot,
            Request::Rename { source, destination, .. } | Request::Copy { source, destination, .. } => {
                source.slot() == destination.slot()
            }
            _ => false,
        }
    }
}

pub struct PlainRequests {
    grouping: Grouping,
    commands: Vec<Command>,
    /// One for each request.
    folds: Vec<Fold>,
    bytes: usize,
}

/// The last commands of a request that has taken several steps.
pub struct Finale {
    pub commands: Vec<Command>,
    /// The request's outcome. Without one, it is that of the first command.
    pub outcome: Option<Outcome>,
}

impl Finale {
    pub fn of(commands: Vec<Command>) -> Self {
        Self { commands, outcome: None }
    }

    pub fn known(outcome: Outcome) -> Self {
        Self { commands: Vec::new(), outcome: Some(outcome) }
    }
}

/// How a request's outcome is made from the outcomes of its commands.
enum Fold {
    Single,
    Sum {
        commands: usize,
    },
    Values {
        commands: usize,
    },
    Rename,
    Copy,
    Counts {
        keys: u32,
    },
    Page {
        limit: u64,
    },
    /// As in a [`Finale`], unless a command fails.
    Given {
        commands: usize,
        outcome: Option<Box<Outcome>>,
    },
}

/// Returns whether the requests and the watched keys are all in one slot.
pub fn is_one_slot<'a>(requests: &[Request], watched: impl Iterator<Item = &'a Key>) -> bool {
    let mut slots: Vec<Slot> = watched.map(Key::slot).collect();
    requests.iter().all(|request| request.add_slots(&mut slots)) && slots.iter().all(|slot| *slot == slots[0])
}

impl PlainRequests {
    pub fn new(grouping: Grouping, requests: usize) -> Self {
        Self { grouping, commands: Vec::with_capacity(requests), folds: Vec::with_capacity(requests), bytes: 0 }
    }

    /// Returns the size of the commands that have not been taken.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the commands that have not been taken.
    pub fn commands(&self) -> &[Command] {
        &self.commands
    }

    /// Adds a request that the grouping takes. One that has already failed keeps its place among the outcomes.
    pub fn push(&mut self, request: Checked) {
        let (request, id) = match request {
            Ok(identified) => identified,
            Err(error) => return self.push_finale(Finale::known(Err(error))),
        };
        debug_assert!(self.grouping.takes(&request));
        match request {
            Request::Command(command) => self.add(Fold::Single, [command], &id),
            Request::Delete(keys) => {
                self.add(Fold::Sum { commands: keys.len() }, on_each(keys, op::Delete { if_version: None }), &id);
            }
            Request::Exists(keys) => {
                self.add(Fold::Sum { commands: keys.len() }, on_each(keys, op::Inspect::Exists), &id)
            }
            Request::GetMany(keys) => self.add(Fold::Values { commands: keys.len() }, on_each(keys, op::Get), &id),
            Request::SetMany { pairs, expiry, .. } => {
                let id = id.of_pairs(&pairs);
                let fold = Fold::Given { commands: pairs.len(), outcome: Some(Ok(Reply::Integer(1)).into()) };
                self.add(fold, puts(pairs, expiry), &id);
            }
            Request::Store { query, destination, goal } => {
                let destination = Key::new(query.db, destination);
                self.add(Fold::Single, [Command::new(destination, op::Store { expression: query.into(), goal })], &id);
            }
            Request::Count(query) => {
                let fold = Fold::Counts { keys: query.keys.len() as u32 };
                self.add(fold, [Command::new(first_key(&query), op::Count { expression: query.into() })], &id);
            }
            Request::List { query, goal, .. } => {
                let (key, list) = (first_key(&query), op::List { expression: query.into(), goal: one_past(goal) });
                self.add(Fold::Page { limit: goal.limit }, [Command::new(key, list)], &id);
            }
            Request::Rename { source, destination, replace } => {
                self.add(Fold::Rename, [copy(&source, destination, replace, true)], &id);
            }
            Request::Copy { source, destination, .. } if source == destination => {
                self.push(Err(Error::invalid("source and destination objects are the same")));
            }
            Request::Copy { source, destination, replace } => {
                self.add(Fold::Copy, [copy(&source, destination, replace, false)], &id);
            }
            request => unreachable!("no grouping takes this {}", request.spec().name),
        }
    }

    pub fn push_finale(&mut self, Finale { commands, outcome }: Finale) {
        self.add(
            Fold::Given { commands: commands.len(), outcome: outcome.map(Box::new) },
            commands,
            &RequestId::default(),
        );
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        self.bytes = 0;
        mem::take(&mut self.commands)
    }

    /// Takes one outcome for each of the commands, and appends one for each request to `outcomes`.
    pub fn finish(&mut self, command_outcomes: Vec<Outcome>, outcomes: &mut Vec<Outcome>) {
        let mut command_outcomes = command_outcomes.into_iter();
        outcomes.extend(self.folds.drain(..).map(|fold| fold.apply(&mut command_outcomes)));
    }

    fn add(&mut self, fold: Fold, commands: impl IntoIterator<Item = Command>, id: &RequestId) {
        self.folds.push(fold);
        for (command, step) in commands.into_iter().zip(0..) {
            self.bytes += command.rough_bytes();
            self.commands.push(id.sign(command, step));
        }
    }
}

fn on_each(keys: Vec<Key>, op: impl Into<Op>) -> impl Iterator<Item = Command> {
    let op = op.into();
    keys.into_iter().map(move |key| Command::new(key, op.clone()))
}

pub fn puts(pairs: Vec<(Key, Bytes)>, expiry: Expiry) -> impl Iterator<Item = Command> {
    pairs.into_iter().map(move |(key, value)| Command::new(key, op::Put { expiry, ..op::Put::new(Source::Raw(value)) }))
}

fn is_in_slot_of(query: &Query, key: &[u8]) -> bool {
    let slot = Slot::of(key);
    query.keys.iter().all(|operand| Slot::of(operand) == slot)
}

/// A query that only reads has no key of its own, so its first operand stands in. [`is_one_slot`] ensures there is one.
fn first_key(query: &Query) -> Key {
    Key::new(query.db, query.keys[0].clone())
}

pub fn copy(source: &Key, destination: Key, replace: bool, remove_source: bool) -> Command {
    let (from_db, from_key) = (source.db(), source.name().clone());
    Command::new(destination, op::CopyFrom { from_db, from_key, replace, remove_source })
}

impl Fold {
    fn apply(self, outcomes: &mut impl Iterator<Item = Outcome>) -> Outcome {
        let mut next = || outcomes.next().expect("there is one outcome for each command");
        match self {
            Self::Single => next(),
            // The outcomes are collected first, because every one of this request must be consumed even if one failed.
            Self::Sum { commands } => {
                let terms: Vec<Outcome> = (0..commands).map(|_| next()).collect();
                terms.into_iter().map(|term| term?.expect::<i64>()).sum::<Result<i64, Error>>().map(Reply::Integer)
            }
            Self::Values { commands } => {
                let values: Vec<Outcome> = (0..commands).map(|_| next()).collect();
                let failure = values.iter().find(|value| !matches!(value, Ok(_) | Err(Error::WrongType)));
                failure.cloned().unwrap_or(Ok(Reply::List(values)))
            }
            Self::Given { commands, outcome } => {
                let all: Vec<Outcome> = (0..commands).map(|_| next()).collect();
                let first = all.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().next();
                outcome.map_or_else(|| Ok(first.expect("a finale without an outcome has a command")), |given| *given)
            }
            Self::Rename => next()?.expect::<Option<i64>>()?.map(Reply::Integer).ok_or(Error::NoSuchKey),
            Self::Copy => Ok(Reply::Integer(next()?.expect::<Option<i64>>()?.unwrap_or(0))),
            Self::Counts { keys } => {
                Ok(Reply::Counts(Counts { keys, ..Counts::unexplained(next()?.expect()?) }.into()))
            }
            Self::Page { limit } => Ok(Reply::Page(page_of(next()?.expect()?, limit).into())),
        }
    }
}
