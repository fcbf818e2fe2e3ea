//! Consecutive requests of one client that are plain commands, and so can be sent together.
//!
//! This module turns each request into its commands, and their outcomes back into the request's. There is no I/O here.

use std::mem;

use bitshard_core::{
    Error, Key, Wire,
    command::{self as op, Command, Op},
    evaluation::Query,
    limits,
    request::{Counts, Outcome, Reply, Request},
    slot::Slot,
};
use prost::Message;

use super::{
    evaluate::{one_past, page_of},
    receipt::RequestId,
};

pub struct PlainRequests {
    /// The requests are a transaction within one slot, which must stay one shard batch.
    is_one_step: bool,
    commands: Vec<Command>,
    /// One for each request.
    folds: Vec<Fold>,
    bytes: usize,
}

/// How a request's outcome is made from the outcomes of its commands.
enum Fold {
    Single,
    Sum {
        commands: usize,
    },
    Rename,
    Copy,
    Counts,
    Page {
        limit: u64,
    },
    /// The request has no commands.
    Refused(Error),
}

/// Returns whether the requests can all run as commands in one slot.
pub fn is_one_step(requests: &[Request]) -> bool {
    let mut slots = Vec::new();
    requests.iter().all(|request| request.add_slots(&mut slots)) && slots.iter().all(|slot| *slot == slots[0])
}

impl PlainRequests {
    pub fn new(is_one_step: bool, requests: usize) -> Self {
        Self { is_one_step, commands: Vec::with_capacity(requests), folds: Vec::with_capacity(requests), bytes: 0 }
    }

    pub fn is_one_step(&self) -> bool {
        self.is_one_step
    }

    pub fn is_full(&self) -> bool {
        !self.is_one_step && self.bytes >= limits::PIECE_BYTES
    }

    /// Adds a request that has already failed, so that its error keeps its place among the outcomes.
    pub fn push_refused(&mut self, error: Error) {
        self.folds.push(Fold::Refused(error));
    }

    /// Adds a request, or returns it if it needs more than one step.
    pub fn push(&mut self, mut request: Request) -> Option<(Request, RequestId)> {
        let mut id = RequestId::default();
        while let Request::Identified { id: given, request: inner } = request {
            (id, request) = (RequestId(given), *inner);
        }
        match request {
            Request::Command(command) => self.add(Fold::Single, [command], &id),
            Request::Delete(keys) => self.add_for_each(keys, op::Delete { if_version: None }.into(), &id),
            Request::Exists(keys) => self.add_for_each(keys, op::Inspect::Exists.into(), &id),
            Request::Store { query, destination, goal } if is_in_slot_of(&query, &destination) => {
                let destination = Key::new(query.db, destination);
                self.add(Fold::Single, [Command::new(destination, op::Store { expression: query.into(), goal })], &id);
            }
            // Outside a transaction, a query is evaluated by a call of its own, which holds up no other command.
            Request::Count(query) if self.is_one_step => {
                self.add(Fold::Counts, [Command::new(first_key(&query), op::Count { expression: query.into() })], &id);
            }
            Request::List { query, goal, .. } if self.is_one_step => {
                let (key, list) = (first_key(&query), op::List { expression: query.into(), goal: one_past(goal) });
                self.add(Fold::Page { limit: goal.limit }, [Command::new(key, list)], &id);
            }
            Request::Rename { source, destination, replace } if source.slot() == destination.slot() => {
                self.add(Fold::Rename, [copy(&source, destination, replace, true)], &id);
            }
            Request::Copy { source, destination, .. } if source == destination => {
                self.push_refused(Error::invalid("source and destination objects are the same"));
            }
            Request::Copy { source, destination, replace } if source.slot() == destination.slot() => {
                self.add(Fold::Copy, [copy(&source, destination, replace, false)], &id);
            }
            request => return Some((request, id)),
        }
        None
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

    fn add_for_each(&mut self, keys: Vec<Key>, op: Op, id: &RequestId) {
        let fold = Fold::Sum { commands: keys.len() };
        self.add(fold, keys.into_iter().map(|key| Command::new(key, op.clone())), id);
    }

    fn add(&mut self, fold: Fold, commands: impl IntoIterator<Item = Command>, id: &RequestId) {
        self.folds.push(fold);
        for (command, step) in commands.into_iter().zip(0..) {
            self.bytes += command.to_message().encoded_len();
            self.commands.push(id.sign(command, step));
        }
    }
}

fn is_in_slot_of(query: &Query, key: &[u8]) -> bool {
    let slot = Slot::of(key);
    query.keys.iter().all(|operand| Slot::of(operand) == slot)
}

/// A query that only reads has no key of its own, so its first operand stands in. [`is_one_step`] ensures there is one.
fn first_key(query: &Query) -> Key {
    Key::new(query.db, query.keys[0].clone())
}

fn copy(source: &Key, destination: Key, replace: bool, remove_source: bool) -> Command {
    let (from_db, from_key) = (source.db(), source.name().clone());
    Command::new(destination, op::CopyFrom { from_db, from_key, replace, remove_source })
}

impl Fold {
    fn apply(self, outcomes: &mut impl Iterator<Item = Outcome>) -> Outcome {
        let mut next = || outcomes.next().expect("there is one outcome for each command");
        match self {
            Self::Single => next(),
            Self::Refused(error) => Err(error),
            // The terms are collected first, because every outcome of this request must be consumed even if one failed.
            Self::Sum { commands } => {
                let terms: Vec<Outcome> = (0..commands).map(|_| next()).collect();
                terms.into_iter().map(|term| term?.expect::<i64>()).sum::<Result<i64, Error>>().map(Reply::Integer)
            }
            Self::Rename => next()?.expect::<Option<i64>>()?.map(Reply::Integer).ok_or(Error::NoSuchKey),
            Self::Copy => Ok(Reply::Integer(next()?.expect::<Option<i64>>()?.unwrap_or(0))),
            Self::Counts => Ok(Reply::Counts(Counts::unexplained(next()?.expect()?).into())),
            Self::Page { limit } => Ok(Reply::Page(page_of(next()?.expect()?, limit).into())),
        }
    }
}
