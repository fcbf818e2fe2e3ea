//! A shard's replicated state, and what each log entry does to it.
//!
//! There is no clock here but the log's, so the same entries give the same state on every replica. A clone is cheap, and
//! is a consistent snapshot. Applying an entry does no I/O, since [`cold`] has had its chunks loaded before.

mod audit;
mod batches;
pub mod budget;
pub mod cold;
pub mod commands;
mod creations;
mod dictionary;
pub mod fragments;
pub mod glob;
pub mod keyspace;
pub mod name;
mod name_index;
mod ownership;
pub mod proposal;
mod scan;
mod sessions;
pub mod sizes;
mod snapshot;
pub mod spread;
pub mod stages;
pub mod stored;
#[cfg(test)]
mod tests;
pub mod transactions;
pub mod value;
pub mod work;

use std::sync::Arc;

use bitshard_cluster::{
    map::{ClusterMap, Move, PutMap},
    node_status::{LogId, Membership},
};
use bitshard_core::{
    FeatureLevel, Incarnation, Refusal, UnixMs, fragment::LogPosition, slot::SlotSet, transaction::TransactionId,
};

pub use self::audit::Audit;
use self::{
    budget::{Budget, Relief},
    commands::{LazyReply, Reader, Writer},
    creations::Creations,
    keyspace::Keyspace,
    name::NameHasher,
    ownership::Ownership,
    proposal::{Action, Adopt, Found, Proposal},
    sessions::Sessions,
    sizes::Sizes,
    stages::Stages,
    transactions::{Claim, Transactions},
    work::WorkMeter,
};
use crate::hooks::{self, Sabotage};

/// How many expired keys one tick removes. The rest are already invisible, and go with the next ticks.
const SWEEP_KEYS: usize = 20_000;
/// More work than this takes over a millisecond, which is several times as long as cloning the state.
const SLOW_WORK: u64 = 16 << 20;

/// What became of a shard batch: a reply for each command, or why none of them ran.
pub type BatchResult = Result<Vec<LazyReply>, Refusal>;
/// One verdict for each shard batch of an entry.
pub type BatchResults = Vec<Verdict>;

pub enum Verdict {
    /// The batch has this result, from now or from an earlier attempt.
    Final(Arc<BatchResult>),
    /// The batch has met a lock. Nothing has changed, and no result is kept, so it may be logged again.
    Blocked,
    /// Nobody waits for an answer: the batch is a late copy, or a step that gets none.
    Silent,
}

/// An entry needs a higher feature level than the entries before it have reached. No leader logs such an entry, so
/// this replica must have missed the rise, and cannot go on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it needs feature level {needed}, but this replica has reached only {reached}")]
pub struct AboveLevel {
    needed: FeatureLevel,
    reached: FeatureLevel,
}

#[derive(Clone)]
pub struct State {
    /// The last entry that was applied.
    pub applied: Option<LogId>,
    /// The entry that set `membership`.
    pub membership_id: Option<LogId>,
    pub membership: Membership,
    pub level: FeatureLevel,
    /// `None` until the shard is founded.
    pub incarnation: Option<Incarnation>,
    /// The latest time on any entry. It never goes back.
    pub clock: UnixMs,
    pub ownership: Ownership,
    pub keys: Keyspace,
    pub sessions: Sessions,
    pub stages: Stages,
    pub transactions: Transactions,
    creations: Creations,
    /// Only shard 0 keeps the map.
    pub map: Option<Arc<ClusterMap>>,
}

impl State {
    /// Returns the state of a replica that has applied nothing.
    pub fn new(hasher: NameHasher) -> Self {
        Self {
            applied: None,
            membership_id: None,
            membership: Membership::default(),
            level: FeatureLevel::ONE,
            incarnation: None,
            clock: UnixMs::default(),
            ownership: Ownership::default(),
            keys: Keyspace::new(hasher),
            sessions: Sessions::default(),
            stages: Stages::new(hasher),
            transactions: Transactions::default(),
            creations: Creations::default(),
            map: None,
        }
    }

    /// Applies the proposal of the entry at `position`. After an error the state is unchanged.
    pub fn apply(
        &mut self,
        proposal: Proposal,
        position: LogPosition,
        relief: Relief,
    ) -> Result<BatchResults, AboveLevel> {
        let needed = proposal.action.level();
        if needed > self.level {
            return Err(AboveLevel { needed, reached: self.level });
        }
        self.clock = self.clock.max(proposal.time);
        match proposal.action {
            Action::Batches(all) => {
                let mut budget = Budget::new(all.full, all.allowance, relief);
                return Ok(all.batches.iter().map(|batch| self.apply_batch(batch, &mut budget, position)).collect());
            }
            Action::Tick => {
                self.keys.sweep(self.clock, SWEEP_KEYS);
                self.sessions.expire(self.clock);
                self.stages.expire(self.clock);
            }
            Action::OpenSession(id) => self.sessions.open(id, self.clock),
            Action::Stage(entry) => self.stages.add(entry, position, self.clock),
            Action::DiscardStage(id) => self.stages.discard(id),
            Action::Found(found) => self.found(*found),
            Action::PutMap(put) => self.put_map(*put),
            Action::Freeze(step) => self.freeze(step),
            Action::Adopt(adopt) => self.adopt(adopt, position),
            Action::Release(step) => self.ownership.release(&step).iter().for_each(|slots| self.keys.clear(slots)),
            Action::RaiseLevel(level) => self.level = self.level.max(level),
            Action::Settle(settlement) => self.settle(*settlement, position),
        }
        Ok(BatchResults::new())
    }

    /// Returns a view of the keys as of the shard's clock. `now` is the node's own time, which may be ahead of that.
    pub fn reader(&self, now: UnixMs) -> Reader<'_> {
        Reader::new(&self.keys, &self.stages, &self.creations, self.incarnation, self.clock, now)
    }

    /// As [`Self::reader`], with a transaction's own writes.
    pub fn reader_within(&self, now: UnixMs, id: Option<TransactionId>) -> Reader<'_> {
        self.reader(now).within(id.and_then(|id| Some((id, self.transactions.workspace(id)?))))
    }

    fn writer(&mut self, position: LogPosition) -> Writer<'_> {
        let Self { keys, stages, creations, ownership, incarnation, level, clock, .. } = self;
        let (incarnation, level, clock) = (*incarnation, *level, *clock);
        Writer { keys, stages, creations, ownership, incarnation, level, clock, position, is_tentative: false }
    }

    /// Returns the sizes of the keys, receipts, stages and transactions, and of the replies that sessions keep.
    pub fn sizes(&self) -> Sizes {
        let sizes = self.keys.sizes() + self.stages.sizes() + self.sessions.sizes() + self.transactions.sizes();
        if self.uses_segments() { sizes } else { Sizes { heap: sizes.data, dirty: 0, ..sizes } }
    }

    /// Format 1 has no segments, so at its level nothing can leave the heap.
    pub fn uses_segments(&self) -> bool {
        self.level >= FeatureLevel::TWO
    }

    /// Returns whether applying an action may take long enough that reads should not wait for it.
    pub fn is_slow_to_apply(&self, action: &Action) -> bool {
        let all = match action {
            Action::Batches(all) => all,
            Action::Settle(_) => return self.transactions.may_be_slow_to_end(),
            _ => return matches!(action, Action::Release(_)),
        };
        if all.batches.iter().any(|batch| batch.step.is_some()) && self.transactions.may_be_slow_to_end() {
            return true;
        }
        let mut meter = WorkMeter::new(self);
        all.batches.iter().flat_map(|batch| &batch.commands).for_each(|command| meter.add(command));
        meter.total() > SLOW_WORK
    }

    /// Returns when a tick will next have something to do.
    pub fn next_tick(&self) -> UnixMs {
        self.keys.earliest_deadline().min(self.sessions.earliest_expiry()).min(self.stages.earliest_expiry())
    }

    fn found(&mut self, found: Found) {
        if self.incarnation.replace(found.incarnation) == Some(found.incarnation) {
            return;
        }
        self.level = self.level.max(found.feature_level);
        self.ownership.found(&found);
        // A salvaged replica may have missed the end of a move, and the last writes that it was sent.
        let mut foreign = SlotSet::full();
        foreign.subtract(self.ownership.owned());
        self.keys.clear(&foreign);
        self.sessions = Sessions::default();
        self.map = found.map.map(Arc::new);
    }

    fn put_map(&mut self, PutMap { replaces_epoch, map }: PutMap) {
        if self.map.as_ref().is_some_and(|current| current.epoch == replaces_epoch) && map.epoch > replaces_epoch {
            self.map = Some(Arc::new(map));
        }
    }

    /// Slots with a lock are not frozen. The move's source sees that, and logs the step again.
    fn freeze(&mut self, step: Move) {
        let claim = Claim { slots: Some(step.slots.clone()), ..Claim::default() };
        let is_locked = !step.slots.is_empty() && self.transactions.holders(&claim).next().is_some();
        if !is_locked || hooks::is_sabotaged(Sabotage::FreezeLockedSlots) {
            self.ownership.freeze(step);
        }
    }

    fn adopt(&mut self, Adopt { moving, staged, clock_ms }: Adopt, position: LogPosition) {
        let no_keys = || Some(Keyspace::new(self.keys.hasher()));
        let arrived = staged.map_or_else(no_keys, |staged| self.stages.keys(&staged).cloned());
        staged.iter().for_each(|staged| self.stages.discard(staged.id));
        if let Some(arrived) = arrived.filter(|_| !self.ownership.has_adopted(&moving)) {
            self.ownership.adopt(&moving);
            self.keys.replace(&moving.slots, &arrived);
            self.clock = self.clock.max(clock_ms);
            if self.level >= FeatureLevel::TWO {
                self.creations.note_all(position);
            }
        }
    }
}
