//! Running commands through their keys' heads.
//!
//! A translator reads the layout of every key that its commands name, and keeps it current as it writes. It holds back
//! the commands that it makes until it needs a reply, so most lists of commands take two rounds.
//!
//! In a transaction, reading a layout locks the head. Without one, a translator only reads. It then looks at the heads
//! again in the end, since every transaction that writes in several lanes gives its keys' heads new versions.
//!
//! A translation must answer as the node's `state::commands` does for a whole key. A differential test compares the two.

use std::{mem, ops::Range};

use bitshard_core::{
    Error, Key,
    command::{Command, Need, Op, WriteOp},
    request::{FromReply, Outcome, Reply},
    spread::{LaneSet, Prefixes},
};

use super::{layouts::Layouts, receipts::Receipts};
use crate::dispatch::{
    Dispatcher,
    large_values::has_large_source,
    scope::Scope,
    transaction::{Halt, Transaction, keys_of},
};

pub struct Translator<'a, 'b> {
    pub(super) scope: Scope<'a, 'b>,
    pub(super) prefixes: Prefixes,
    pub(super) layouts: Layouts,
    unsent: Vec<Command>,
    /// One for each command that has been sent.
    replies: Vec<Outcome>,
    /// How many times the shards have been asked.
    pub(super) rounds: usize,
}

/// The outcome of a translated command, which may depend on replies that are still to come.
pub(super) enum Pending {
    Known(Outcome),
    /// That of the command at this place.
    Same(usize),
    Folded(Range<usize>, Box<dyn FnOnce(Vec<Reply>) -> Outcome + Send + Sync>),
}

impl Pending {
    pub fn integer(integer: impl TryInto<i64>) -> Self {
        Self::Known(Ok(Reply::Integer(integer.try_into().unwrap_or(i64::MAX))))
    }

    pub fn folding<T: FromReply>(
        places: Range<usize>,
        fold: impl FnOnce(Vec<T>) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::Folded(
            places,
            Box::new(|replies| replies.into_iter().map(Reply::expect).collect::<Result<_, _>>().map(fold)),
        )
    }

    pub fn sum(places: Range<usize>) -> Self {
        Self::folding(places, |terms: Vec<i64>| Reply::Integer(terms.iter().sum()))
    }
}

impl<'a, 'b> Translator<'a, 'b> {
    /// From here on, the transaction translates all its commands.
    pub fn within(transaction: &'a mut Transaction<'b>) -> Self {
        let layouts = mem::take(transaction.layouts.get_or_insert_default());
        Self::new(Scope::Within(transaction), layouts)
    }

    pub(super) fn without_locks(dispatcher: &'b Dispatcher) -> Self {
        Self::new(Scope::Direct(dispatcher), Layouts::default())
    }

    fn new(scope: Scope<'a, 'b>, layouts: Layouts) -> Self {
        let prefixes = scope.dispatcher().spread_prefixes();
        Self { scope, prefixes, layouts, unsent: Vec::new(), replies: Vec::new(), rounds: 0 }
    }

    /// Runs commands on users' keys, and returns one outcome for each.
    pub async fn run(&mut self, commands: Vec<Command>) -> Result<Vec<Outcome>, Halt> {
        self.run_all(commands, false).await
    }

    /// Runs the transaction's last commands, and commits it.
    pub async fn commit(&mut self, commands: Vec<Command>) -> Result<Vec<Outcome>, Halt> {
        self.run_all(commands, true).await
    }

    /// Returns whether any of the keys is spread.
    pub async fn has_spread(&mut self, keys: Vec<Key>) -> Result<bool, Halt> {
        self.look_up(&keys).await?;
        Ok(keys.iter().any(|key| self.layout(key).is_spread()))
    }

    async fn run_all(&mut self, commands: Vec<Command>, commits: bool) -> Result<Vec<Outcome>, Halt> {
        let mut receipts = Receipts::look_up(&commands, self);
        let mut pending = Vec::with_capacity(commands.len());
        for (at, command) in commands.iter().enumerate() {
            if command.op.need() != Need::Nothing && keys_of(command).any(|key| !self.layouts.has(&key)) {
                let rest = commands[at..].iter().filter(|command| command.op.need() != Need::Nothing);
                self.look_up(&rest.flat_map(keys_of).collect::<Vec<_>>()).await?;
            }
            pending.push(match receipts.recall(at, command, self).await? {
                Some(recorded) => recorded,
                None => match self.translate(command).await {
                    Ok(None) => self.pass(command.clone()),
                    Ok(Some(translated)) => receipts.owe(at, translated),
                    Err(Halt::Own(error)) => receipts.owe(at, Pending::Known(Err(error))),
                    Err(halt) => return Err(halt),
                },
            });
        }
        self.renew_heads().await?;
        // The home's part of a decision goes last, so long work is better done by all the shards at once before it.
        let is_long = self.unsent.iter().any(|command| command.is_heavy() || has_large_source(command));
        let decides_now = commits && !is_long && !receipts.are_owed();
        self.send(decides_now).await?;
        let mut outcomes: Vec<Outcome> = pending.into_iter().map(|pending| self.finish(pending)).collect();
        receipts.settle(&commands, &mut outcomes, self);
        if !decides_now {
            self.send(commits).await?;
        }
        Ok(outcomes)
    }

    /// Returns `None` if the key's own shard can run the command as it is.
    async fn translate(&mut self, command: &Command) -> Result<Option<Pending>, Halt> {
        if command.op.need() != Need::Lanes {
            return Ok(None);
        }
        let own = self.layout(&command.key);
        if own.is_spread() && command.op.kind_of_key().is_some_and(|kind| own.kind != Some(kind)) {
            return Err(Error::WrongType.into());
        }
        let is_spread = keys_of(command).any(|key| self.layout(&key).is_spread());
        match &command.op {
            Op::Read(op) if is_spread => self.read(&command.key, op).await.map(Some),
            Op::Write(op) if is_spread || self.should_spread(command).await? => self.write(command, op).await.map(Some),
            _ => Ok(None),
        }
    }

    fn pass(&mut self, command: Command) -> Pending {
        match &command.op {
            Op::Write(WriteOp::Flush(_) | WriteOp::SwapDatabases(_)) => self.layouts.forget_all(),
            Op::Write(_) => keys_of(&command).for_each(|key| self.mark_stale(&key)),
            _ => {}
        }
        Pending::Same(self.push(command))
    }

    fn finish(&mut self, pending: Pending) -> Outcome {
        match pending {
            Pending::Known(outcome) => outcome,
            Pending::Same(place) => self.take_reply(place),
            Pending::Folded(places, fold) => {
                fold(places.map(|place| self.take_reply(place)).collect::<Result<_, _>>()?)
            }
        }
    }

    /// Adds a command to the next round, and returns its place among all.
    pub(super) fn push(&mut self, command: Command) -> usize {
        self.unsent.push(command);
        self.replies.len() + self.unsent.len() - 1
    }

    pub(super) fn push_all(&mut self, commands: impl IntoIterator<Item = Command>) -> Range<usize> {
        let start = self.replies.len() + self.unsent.len();
        self.unsent.extend(commands);
        start..self.replies.len() + self.unsent.len()
    }

    pub(super) fn push_on_lanes(&mut self, key: &Key, lanes: LaneSet, op: impl Into<Op>) -> Range<usize> {
        let op = op.into();
        self.push_all(lanes.iter().map(|lane| Command::new(key.in_lane(lane), op.clone())))
    }

    /// Returns the replies at these places, and first sends all that has been held back if they are not there yet.
    pub(super) async fn replies<T: FromReply>(&mut self, places: Range<usize>) -> Result<Vec<T>, Halt> {
        if places.end > self.replies.len() {
            self.flush().await?;
        }
        // Other lanes may have changed already, so the command cannot fail alone.
        places.map(|place| self.take_reply(place)?.expect()).collect::<Result<_, _>>().map_err(Halt::Fatal)
    }

    pub(super) fn take_reply(&mut self, place: usize) -> Outcome {
        mem::replace(&mut self.replies[place], Ok(Reply::Nil))
    }

    /// Sends all that has been held back.
    pub async fn flush(&mut self) -> Result<(), Halt> {
        self.send(false).await
    }

    async fn send(&mut self, decides: bool) -> Result<(), Halt> {
        let commands = mem::take(&mut self.unsent);
        if commands.is_empty() && !decides {
            return Ok(());
        }
        self.rounds += 1;
        let replies = match &mut self.scope {
            Scope::Within(transaction) => transaction.round(commands, decides).await?,
            Scope::Direct(dispatcher) => {
                let mut replies = vec![Ok(Reply::Nil); commands.len()];
                if !dispatcher.forward_as_they_are(commands.into_iter().enumerate(), &mut replies).await.is_empty() {
                    return Err(NEEDS_LOCKS);
                }
                replies
            }
        };
        self.replies.extend(replies);
        Ok(())
    }
}

/// Ends a read without locks, which then runs again in a transaction. A failed watch has the same error, and so is only
/// checked once more.
pub(super) const NEEDS_LOCKS: Halt = Halt::Fatal(Error::KeyChanged);

impl Drop for Translator<'_, '_> {
    fn drop(&mut self) {
        if let Scope::Within(transaction) = &mut self.scope {
            transaction.layouts = Some(mem::take(&mut self.layouts));
        }
    }
}
