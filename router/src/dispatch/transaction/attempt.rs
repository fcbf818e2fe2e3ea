//! One attempt at a transaction: rounds of commands under locks, and then the decision.
//!
//! The router holds nothing that matters. If it stops anywhere here, the shards ask the home, which has either logged the
//! decision or never will.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use bitshard_cluster::map::Owners;
use bitshard_core::{
    Error, Key, Refusal, ShardId, Unreachable,
    command::Command,
    request::{Outcome, Reply},
    transaction::{Decision, Part, Rank, Step, StepKind, Within},
};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{Footprint, Halt};
use crate::dispatch::{
    Dispatcher,
    attempts::Undelivered,
    deliver::Manner,
    large_values::has_large_source,
    spread::{Layouts, Translator},
};

/// A shard's commands of one round go in several parts if they are larger than this.
const PART_BYTES: usize = 8 << 20;

/// Dropping it before it has committed aborts it.
pub struct Transaction<'a> {
    pub dispatcher: &'a Dispatcher,
    /// The whole attempt routes by these. A shard that disagrees makes it start again.
    pub owners: Owners,
    rank: Rank,
    /// The shard that stopped the last attempt. It is asked first and alone, so that the transaction may wait there.
    contested: Option<ShardId>,
    /// How long a shard may take over a part that decides nothing, if that is less than the router's timeout.
    pub part_patience: Option<Duration>,
    /// If this is there, every command goes through its key's head.
    pub layouts: Option<Layouts>,
    /// The commands that take the declared locks. They go with the first round.
    unsent_locks: Vec<Command>,
    /// Whether an evaluation finds its operands locked.
    holds_operands: bool,
    /// The keys that are unlocked as soon as they are cloned, and the shards that have other keys too.
    inputs: Vec<Key>,
    kept_shards: BTreeSet<ShardId>,
    /// Whether all that the transaction does is one evaluation, and it has written nothing.
    has_only_inputs: bool,
    /// The shards that may hold locks.
    joined: BTreeSet<ShardId>,
    /// What those shards are told in the end. It is `None` while only the home knows.
    ending: Option<StepKind>,
}

/// One shard's commands of a round, with each one's index in the round.
#[derive(Default)]
struct Portion {
    commands: Vec<Command>,
    indexes: Vec<usize>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(dispatcher: &'a Dispatcher, owners: Owners, rank: Rank, contested: Option<ShardId>) -> Self {
        Self {
            dispatcher,
            owners,
            rank,
            contested,
            part_patience: None,
            layouts: None,
            has_only_inputs: false,
            unsent_locks: Vec::new(),
            holds_operands: false,
            inputs: Vec::new(),
            kept_shards: BTreeSet::new(),
            joined: BTreeSet::new(),
            ending: Some(StepKind::Abort),
        }
    }

    /// Has the first round lock a footprint, with or without its inputs.
    pub(super) fn declare(&mut self, footprint: &Footprint, locks_inputs: bool) {
        self.unsent_locks = footprint.locks(&self.owners, locks_inputs);
        self.holds_operands = locks_inputs || footprint.inputs.is_empty();
        self.inputs = if locks_inputs { footprint.inputs.clone() } else { Vec::new() };
        self.kept_shards = footprint.kept_shards(&self.owners);
        self.has_only_inputs = self.kept_shards.is_empty();
    }

    /// Has the next round lock a further footprint, and keeps all of it to the end.
    pub fn keep(&mut self, footprint: &Footprint) {
        self.unsent_locks.extend(footprint.locks(&self.owners, true));
        self.has_only_inputs = false;
    }

    /// Takes the declared locks, and returns what makes a read a part of this transaction. With `holds_keys`, the read
    /// is refused unless the transaction still has its keys locked.
    pub async fn within(&mut self, holds_keys: bool) -> Result<Within, Halt> {
        self.round(Vec::new(), false).await?;
        Ok(Within { id: self.rank.id, age: self.rank.age, holds_keys })
    }

    pub fn holds_operands(&self) -> bool {
        self.holds_operands
    }

    /// Frees the keys that only an evaluation needed, once it has cloned them.
    pub fn unlock_inputs(&mut self) {
        let mut by_shard = BTreeMap::<ShardId, Vec<Key>>::new();
        mem::take(&mut self.inputs)
            .into_iter()
            .for_each(|key| by_shard.entry(self.owners.of(key.slot())).or_default().push(key));
        for (shard, keys) in by_shard {
            self.tell(shard, StepKind::Unlock(keys));
            if !self.kept_shards.contains(&shard) {
                self.leave(shard);
            }
        }
    }

    /// Frees every key and lane once an evaluation has cloned them, if nothing else needs any.
    pub fn unlock_all_if_only_inputs(&mut self) {
        if self.has_only_inputs {
            self.end(Some(StepKind::Commit));
        }
    }

    /// Returns whether any of the keys is spread. It asks their heads only if there is reason to think so.
    pub async fn has_spread(&mut self, keys: Vec<Key>) -> Result<bool, Halt> {
        if self.layouts.is_none() && !self.dispatcher.may_be_spread(keys.iter().cloned()) {
            return Ok(false);
        }
        let mut translator = Translator::within(self);
        let has_spread = Box::pin(translator.has_spread(keys)).await?;
        // The look-up may have found keys that have expired, whose removal must not be dropped with the translator.
        Box::pin(translator.flush()).await.map(|()| has_spread)
    }

    /// Runs commands, whose writes only this transaction sees until it commits. Returns one outcome for each.
    pub async fn run(&mut self, commands: Vec<Command>) -> Result<Vec<Outcome>, Halt> {
        if self.needs_heads(&commands) {
            return Box::pin(Translator::within(self).run(commands)).await;
        }
        self.round(commands, false).await
    }

    /// Runs the last commands, and commits. The home's commands and the decision are one log entry.
    pub async fn commit(mut self, commands: Vec<Command>) -> Result<Vec<Outcome>, Halt> {
        if self.needs_heads(&commands) {
            return Box::pin(Translator::within(&mut self).commit(commands)).await;
        }
        self.round(commands, true).await
    }

    /// A transaction uses no lane without its head, even for a command that could otherwise go straight there.
    fn needs_heads(&self, commands: &[Command]) -> bool {
        self.layouts.is_some() || !matches!(self.dispatcher.without_heads(commands), Some(Cow::Borrowed(_)))
    }

    /// Ends a transaction that has written nothing, and whose reads need no further proof that its locks have held.
    /// With nothing to install, a commit needs no decision. It differs from an abort only in what the metrics count.
    pub fn release(mut self) {
        self.ending = Some(StepKind::Commit);
    }

    /// Sends a round in this order: the contested shard's portion, the other portions, and last the home's if it `decides`.
    pub async fn round(&mut self, commands: Vec<Command>, decides: bool) -> Result<Vec<Outcome>, Halt> {
        // A large value is staged for nothing if its part then meets a lock.
        if !self.unsent_locks.is_empty() && commands.iter().any(has_large_source) {
            Box::pin(self.round(Vec::new(), false)).await?;
        }
        let (locks, home) = (self.unsent_locks.len(), self.rank.id.home);
        let mut outcomes = vec![Ok(Reply::Nil); locks + commands.len()];
        let mut portions = BTreeMap::<ShardId, Portion>::new();
        for (index, command) in mem::take(&mut self.unsent_locks).into_iter().chain(commands).enumerate() {
            let shard = self.owners.of(command.routing_slot());
            // A footprint knows neither a key's lanes, nor that looking a key up may remove it.
            if command.writes() || command.key.lane().is_some() {
                self.kept_shards.insert(shard);
            }
            self.has_only_inputs &= !command.writes();
            let portion = portions.entry(shard).or_default();
            portion.commands.push(command);
            portion.indexes.push(index);
        }
        if let Some(first) =
            self.contested.take().filter(|_| portions.len() > 1).and_then(|shard| portions.remove_entry(&shard))
        {
            self.send_all([first].into(), &mut outcomes).await?;
        }
        let last = decides.then(|| portions.remove(&home).unwrap_or_default());
        self.send_all(portions, &mut outcomes).await?;
        if let Some(mut last) = last.filter(|last| !last.commands.is_empty() || !self.joined.is_empty()) {
            // Only the last of the home's parts carries the decision.
            let cut = last.commands.len() - parts(&last.commands).last().map_or(0, |part| part.len());
            let leading = Portion {
                commands: last.commands.drain(..cut).collect(),
                indexes: last.indexes.drain(..cut).collect(),
            };
            self.send_all((cut > 0).then_some((home, leading)).into_iter().collect(), &mut outcomes).await?;
            let replies = self.decide(&last.commands).await?;
            last.indexes.into_iter().zip(replies).for_each(|(index, outcome)| outcomes[index] = outcome);
        }
        Ok(outcomes.split_off(locks))
    }

    /// Sends each shard its portion, all at once.
    async fn send_all(&mut self, portions: BTreeMap<ShardId, Portion>, outcomes: &mut [Outcome]) -> Result<(), Halt> {
        // The shards of a key's lanes become known only now. The next attempt waits for one that is down, without locks.
        if self.layouts.is_some() {
            let down: Vec<ShardId> =
                portions.keys().copied().filter(|&shard| !self.dispatcher.link(shard).is_up_or_dial()).collect();
            if let Some(&shard) = down.first() {
                let cause = "it is not connected".into();
                return Err(Halt::Refused(shard, Refusal::Unreachable(Unreachable { shard, cause })));
            }
        }
        let is_alone = self.joined.is_empty() && portions.len() == 1;
        let are_first: Vec<bool> = portions.keys().map(|&shard| self.join(shard)).collect();
        let sent = portions
            .iter()
            .zip(&are_first)
            .map(|((&shard, portion), &is_first)| self.send(shard, &portion.commands, is_first, is_alone));
        let (answers, mut halt) = (join_all(sent).await, None);
        for ((shard, portion), answer) in portions.into_iter().zip(answers) {
            match answer {
                Ok(replies) => {
                    portion.indexes.into_iter().zip(replies).for_each(|(index, outcome)| outcomes[index] = outcome)
                }
                Err(undelivered) => _ = halt.get_or_insert(Halt::undelivered(shard, undelivered)),
            }
        }
        halt.map_or(Ok(()), Err)
    }

    async fn send(
        &self,
        shard: ShardId,
        commands: &[Command],
        mut is_first: bool,
        is_alone: bool,
    ) -> Result<Vec<Outcome>, Undelivered> {
        let mut outcomes = Vec::with_capacity(commands.len());
        for commands in parts(commands) {
            let is_first = mem::take(&mut is_first);
            let step = self.part(shard, is_first, is_alone && is_first, None);
            let delivered = self.dispatcher.deliver(shard, commands, Manner::Part(&step));
            let late = |_| {
                Undelivered::Refused(Refusal::Unreachable(Unreachable {
                    shard,
                    cause: "it did not answer in time".into(),
                }))
            };
            outcomes.extend(match self.part_patience {
                Some(patience) => timeout(patience, delivered).await.map_err(late)??,
                None => delivered.await?,
            });
        }
        Ok(outcomes)
    }

    async fn decide(&mut self, commands: &[Command]) -> Result<Vec<Outcome>, Halt> {
        let (home, is_alone) = (self.rank.id.home, self.joined.is_empty());
        let is_first = self.join(home);
        let others = self.joined.iter().copied().filter(|&shard| shard != home).collect();
        let epoch = self.dispatcher.0.directory.map().map_or(0, |map| map.epoch);
        let step = self.part(home, is_first, is_alone, Some(Decision { others, epoch }));
        self.ending = None;
        let decided = self.dispatcher.deliver(home, commands, Manner::Part(&step)).await;
        match &decided {
            Ok(_) => {
                self.leave(home);
                self.ending = Some(StepKind::Commit);
                self.dispatcher.0.counters.commits.inc();
            }
            Err(Undelivered::Refused(_) | Undelivered::Failed(Error::Unavailable { .. })) => {
                self.ending = Some(StepKind::Abort)
            }
            Err(Undelivered::Failed(_)) => tracing::debug!(home = home.number(), "only the home knows its decision"),
        }
        decided.map_err(|undelivered| Halt::undelivered(home, undelivered))
    }

    fn part(&self, shard: ShardId, is_first: bool, is_alone: bool, decision: Option<Decision>) -> Step {
        let Rank { age, id } = self.rank;
        let (is_at_home, knows_layouts) = (shard == id.home, self.layouts.is_some());
        Step { id, kind: StepKind::Part(Part { age, is_first, is_alone, is_at_home, decision, knows_layouts }) }
    }

    /// Returns whether the shard is new to the transaction.
    fn join(&mut self, shard: ShardId) -> bool {
        self.dispatcher.link(shard).keep_alive(self.rank.id);
        self.joined.insert(shard)
    }

    fn leave(&mut self, shard: ShardId) {
        self.dispatcher.link(shard).let_go(self.rank.id);
        self.joined.remove(&shard);
    }

    fn tell(&self, shard: ShardId, kind: StepKind) {
        self.dispatcher.link(shard).tell(Step { id: self.rank.id, kind });
    }

    fn end(&mut self, ending: Option<StepKind>) {
        while let Some(&shard) = self.joined.first() {
            ending.iter().for_each(|ending| self.tell(shard, ending.clone()));
            self.leave(shard);
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let ending = self.ending.take();
        self.end(ending);
    }
}

/// Cuts a shard's commands into parts of a bounded size.
fn parts(mut commands: &[Command]) -> Vec<&[Command]> {
    let mut parts = Vec::new();
    while !commands.is_empty() {
        let mut bytes = 0;
        let fits = |command: &&Command| {
            let has_room = bytes < PART_BYTES;
            bytes += command.rough_bytes();
            has_room
        };
        let count = commands.iter().take_while(fits).count();
        parts.extend(commands.split_off(..count));
    }
    parts
}
