//! Requests that are plain commands, sent together: one part for each shard, all parts at once.
//!
//! A key's commands are always in the same part, and a part runs whole or not at all, so they keep their order
//! through any retry.

use std::mem;

use bitshard_proto::{
    Error,
    internal::{self, Aspect, Combine, Command, Empty, Goal, ListGoal, command::Op, goal, source},
    limits,
    shards::Backoff,
    slot::Slot,
};
use bytes::Bytes;
use futures_util::future::join_all;
use prost::Message;

use super::{
    Counts, Dispatcher, Outcome, Query, Reply, Request, check, deliver::Undelivered, evaluate, receipt::RequestId,
    unexpected_reply,
};

pub struct Wave {
    /// A transaction within one slot, which must stay one part.
    one_step: bool,
    commands: Vec<Command>,
    /// One for each request.
    folds: Vec<Fold>,
    bytes: usize,
}

/// How a request's outcome comes from those of its commands.
enum Fold {
    Single,
    Sum { commands: usize },
    Rename,
    Copy,
    Counts,
    Page { limit: u64 },
    Refused(Error),
}

/// Whether a transaction's requests can all run as commands in one slot.
pub fn is_one_step(requests: &[Request]) -> bool {
    let mut keys = Vec::new();
    requests.iter().all(|request| collect_keys(request, &mut keys)) && share_a_slot(keys)
}

/// Says whether the request is made of commands on just the keys that it names.
fn collect_keys<'a>(request: &'a Request, all: &mut Vec<&'a Bytes>) -> bool {
    match request {
        Request::Command(command) => all.push(&command.key),
        Request::Delete { keys, .. } | Request::Exists { keys, .. } => all.extend(keys),
        Request::Store { query, destination, .. } => all.extend(query.keys.iter().chain([destination])),
        Request::Count(query) | Request::List { query, dictionary: None, .. } if !query.keys.is_empty() => {
            all.extend(&query.keys);
        }
        Request::Rename { source, destination, .. } | Request::Copy { source, destination, .. } => {
            all.extend([source, destination]);
        }
        Request::Identified { request, .. } => return collect_keys(request, all),
        _ => return false,
    }
    true
}

fn share_a_slot<'a>(keys: impl IntoIterator<Item = &'a Bytes>) -> bool {
    let mut slots = keys.into_iter().map(|key| Slot::of(key));
    let first = slots.next();
    slots.all(|slot| Some(slot) == first)
}

impl Wave {
    pub fn new(one_step: bool, requests: usize) -> Self {
        Self { one_step, commands: Vec::with_capacity(requests), folds: Vec::with_capacity(requests), bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        !self.one_step && self.bytes >= limits::PIECE_BYTES
    }

    /// Adds a request, or gives it back if it needs more than one step.
    pub fn push(&mut self, mut request: Request) -> Option<(Request, RequestId)> {
        if let Err(error) = check::request(&request) {
            self.folds.push(Fold::Refused(error));
            return None;
        }
        let mut id = RequestId::default();
        while let Request::Identified { id: given, request: inner } = request {
            (id, request) = (RequestId(given), *inner);
        }
        match request {
            Request::Command(command) => self.add(Fold::Single, [command], &id),
            Request::Delete { db, keys } => self.add_for_each(db, keys, Op::Delete(Default::default()), &id),
            Request::Exists { db, keys } => self.add_for_each(db, keys, Op::Inspect(Aspect::Exists.into()), &id),
            Request::Store { query, destination, expiry, reply_count }
                if share_a_slot(query.keys.iter().chain([&destination])) =>
            {
                self.add(Fold::Single, [combine(query, destination, evaluate::store_goal(expiry, reply_count))], &id);
            }
            Request::Count(query) if self.one_step => {
                let key = query.keys[0].clone();
                self.add(Fold::Counts, [combine(query, key, goal::Kind::Count(Empty {}))], &id);
            }
            Request::List { query, from, limit, .. } if self.one_step => {
                let (key, goal) = (query.keys[0].clone(), goal::Kind::List(ListGoal { from, limit: limit + 1 }));
                self.add(Fold::Page { limit }, [combine(query, key, goal)], &id);
            }
            Request::Rename { db, source, destination, replace } if share_a_slot([&source, &destination]) => {
                let copy = internal::Copy { from_db: db, from_key: source, replace, remove_source: true };
                self.add(Fold::Rename, [Command::new(db, destination, Op::Copy(copy.into()))], &id);
            }
            Request::Copy { db, source, destination_db, destination, replace }
                if share_a_slot([&source, &destination]) =>
            {
                if (db, &source) == (destination_db, &destination) {
                    self.folds.push(Fold::Refused(Error::invalid("source and destination objects are the same")));
                } else {
                    let copy = internal::Copy { from_db: db, from_key: source, replace, remove_source: false };
                    self.add(Fold::Copy, [Command::new(destination_db, destination, Op::Copy(copy.into()))], &id);
                }
            }
            request => return Some((request, id)),
        }
        None
    }

    fn add_for_each(&mut self, db: u32, keys: Vec<Bytes>, op: Op, id: &RequestId) {
        let fold = Fold::Sum { commands: keys.len() };
        self.add(fold, keys.into_iter().map(|key| Command::new(db, key, op.clone())), id);
    }

    fn add(&mut self, fold: Fold, commands: impl IntoIterator<Item = Command>, id: &RequestId) {
        self.folds.push(fold);
        for (command, step) in commands.into_iter().zip(0..) {
            self.bytes += command.encoded_len();
            self.commands.push(id.sign(command, step));
        }
    }
}

fn combine(query: Query, key: Bytes, goal: goal::Kind) -> Command {
    let operands = query.keys.into_iter().map(|key| source::From::Key(key).into()).collect();
    let combine = Combine { program: Some(query.program), operands, goal: Some(Goal { kind: Some(goal) }) };
    Command::new(query.db, key, Op::Combine(combine.into()))
}

impl Fold {
    fn apply(self, outcomes: &mut impl Iterator<Item = Outcome>) -> Outcome {
        let mut next = || outcomes.next().unwrap_or_else(|| Err(unexpected_reply()));
        match self {
            Self::Single => next(),
            Self::Refused(error) => Err(error),
            // Not `try_fold`: every outcome of this request must be consumed.
            Self::Sum { commands } => {
                let terms: Vec<Outcome> = (0..commands).map(|_| next()).collect();
                terms.into_iter().map(|term| term?.integer()).sum::<Result<i64, Error>>().map(Reply::Integer)
            }
            Self::Rename => {
                next().and_then(|reply| if reply == Reply::Nil { Err(Error::NoSuchKey) } else { Ok(reply) })
            }
            Self::Copy => next().map(|reply| if reply == Reply::Nil { Reply::Integer(0) } else { reply }),
            Self::Counts => Ok(Reply::Counts(Counts { counts: next()?.naturals()?, ..Counts::default() }.into())),
            Self::Page { limit } => Ok(Reply::Page(evaluate::page_of(next()?.naturals()?, limit).into())),
        }
    }
}

/// The commands of a wave that go to one shard, and their places in the wave.
struct Share {
    shard: u32,
    places: Vec<usize>,
    commands: Vec<Command>,
}

impl Dispatcher {
    /// Runs the wave, which is left empty, and appends its requests' outcomes.
    pub(super) async fn finish_wave(&self, wave: &mut Wave, outcomes: &mut Vec<Outcome>) {
        wave.bytes = 0;
        let mut replies = self.forward(mem::take(&mut wave.commands), wave.one_step).await.into_iter();
        outcomes.extend(wave.folds.drain(..).map(|fold| fold.apply(&mut replies)));
    }

    pub(super) async fn forward_one(&self, command: Command) -> Outcome {
        self.forward(vec![command], false).await.pop().unwrap_or_else(|| Err(unexpected_reply()))
    }

    /// Runs commands at their keys' shards, and gives one outcome for each.
    pub(super) async fn forward(&self, commands: Vec<Command>, atomic: bool) -> Vec<Outcome> {
        let mut outcomes: Vec<Outcome> = commands.iter().map(|_| Ok(Reply::Nil)).collect();
        let mut shares = self.split(commands.len(), commands.into_iter().enumerate());
        let mut backoff = Backoff::lasting(self.0.patience);
        while !shares.is_empty() {
            let results = join_all(shares.iter().map(|share| self.deliver(share.shard, &share.commands, atomic))).await;
            let mut refused = Vec::new();
            for (share, result) in shares.into_iter().zip(results) {
                let error = match result {
                    Ok(replies) => {
                        share.places.into_iter().zip(replies).for_each(|(place, reply)| outcomes[place] = reply);
                        continue;
                    }
                    Err(Undelivered::Failed(error)) => error,
                    Err(Undelivered::Refused(reason)) => {
                        match self.prepare_retry(reason, share.shard, &mut backoff).await {
                            Ok(()) => {
                                refused.extend(share.places.into_iter().zip(share.commands));
                                continue;
                            }
                            Err(error) => error,
                        }
                    }
                };
                share.places.into_iter().for_each(|place| outcomes[place] = Err(error.clone()));
            }
            shares = self.split(refused.len(), refused);
        }
        outcomes
    }

    fn split(&self, count: usize, commands: impl IntoIterator<Item = (usize, Command)>) -> Vec<Share> {
        let mut shares: Vec<Share> = Vec::new();
        if count == 0 {
            return shares;
        }
        let owners = self.0.shards.owners();
        for (place, command) in commands {
            let shard = owners.of(Slot::of(&command.key));
            let index = shares.iter().position(|share| share.shard == shard).unwrap_or_else(|| {
                let room = count.div_ceil(2).min(64);
                shares.push(Share { shard, places: Vec::with_capacity(room), commands: Vec::with_capacity(room) });
                shares.len() - 1
            });
            shares[index].places.push(place);
            shares[index].commands.push(command);
        }
        shares
    }
}
