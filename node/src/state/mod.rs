//! A shard's replicated state, and what each log entry does to it.
//!
//! No I/O and no clock but the log's: the same entries give the same state on every replica. A clone is cheap, and is
//! a consistent snapshot.

pub mod commands;
mod dictionary;
pub mod fragments;
mod glob;
pub mod keyspace;
mod name;
mod ownership;
mod parts;
mod sessions;
mod snapshot;
pub mod stages;
mod survey;
#[cfg(test)]
mod tests;
pub mod value;

use std::sync::Arc;

use bitshard_proto::{
    internal::{
        Adopt, ClusterMap, Fault, Found, LogId, Membership, Proposal, PutMap, SessionInfo, Version, proposal::Action,
        refusal::Reason,
    },
    slot::SlotSet,
};

use self::{
    commands::{Outcome, Reader},
    keyspace::{Keyspace, Record, Stamp},
    ownership::Ownership,
    sessions::Sessions,
    stages::Stages,
};

/// The highest level of log actions and stored values that this build understands. A shard records the level that it
/// uses, so a later release can roll out node by node before it raises that.
pub const FEATURE_LEVEL: u32 = 1;
/// How many expired keys one tick removes. The rest are already invisible, and go with the next ticks.
const SWEEP_KEYS: usize = 20_000;

/// What became of a part: an outcome for each command, or why none ran.
pub type Verdict = Result<Vec<Outcome>, Reason>;
/// One for each part of an entry; `None` where nobody waits for it.
pub type Verdicts = Vec<Option<Arc<Verdict>>>;

#[derive(Clone, Default)]
pub struct State {
    pub applied: Option<LogId>,
    pub membership_id: Option<LogId>,
    pub membership: Membership,
    pub feature_level: u32,
    /// Zero until the shard is founded.
    pub incarnation: u64,
    /// The latest time on any entry. It never goes back.
    pub clock_ms: u64,
    pub ownership: Ownership,
    pub keys: Keyspace,
    pub sessions: Sessions,
    pub stages: Stages,
    /// In shard 0 only.
    pub map: Option<Arc<ClusterMap>>,
}

/// A key's version. Every absence has the same one, since all have the same value.
pub fn version(incarnation: u64, record: Option<&Record>) -> Version {
    record.map_or_else(Version::default, |Record { stamp, .. }| Version {
        incarnation,
        term: stamp.term,
        index: stamp.index,
    })
}

/// Whether applying this may take long enough to hold up the other tasks of its thread.
pub fn is_heavy(action: &Action) -> bool {
    match action {
        Action::Parts(parts) => parts.parts.iter().flat_map(|part| &part.commands).any(commands::is_heavy),
        Action::Release(_) => true,
        _ => false,
    }
}

impl State {
    pub fn apply(&mut self, proposal: Proposal, stamp: Stamp) -> Verdicts {
        self.clock_ms = self.clock_ms.max(proposal.time_ms);
        match proposal.action {
            Some(Action::Parts(parts)) => {
                let full = parts.full.map(|fault| Fault::try_from(fault).unwrap_or_default());
                return parts.parts.iter().map(|part| self.apply_part(part, full, stamp)).collect();
            }
            None | Some(Action::Tick(_)) => {
                self.keys.sweep(self.clock_ms, SWEEP_KEYS);
                self.sessions.expire(self.clock_ms);
                self.stages.expire(self.clock_ms);
            }
            Some(Action::OpenSession(id)) => {
                self.sessions.open(SessionInfo { id, confirmed: 1, used_ms: self.clock_ms });
            }
            Some(Action::Stage(batch)) => self.stages.add(batch, stamp, self.clock_ms),
            Some(Action::Found(found)) => self.found(found),
            Some(Action::PutMap(put)) => self.put_map(put),
            Some(Action::Freeze(step)) => self.ownership.freeze(step),
            Some(Action::Adopt(adopt)) => self.adopt(adopt),
            Some(Action::Release(step)) => {
                if let Some(slots) = self.ownership.release(&step) {
                    self.keys.replace(&slots, &Keyspace::default());
                }
            }
        }
        Verdicts::new()
    }

    pub fn reader(&self, now_ms: u64) -> Reader<'_> {
        Reader::new(&self.keys, &self.stages, self.clock_ms, now_ms)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.keys.memory_bytes() + self.stages.memory_bytes()
    }

    /// When a tick will next have something to do.
    pub fn next_tick_ms(&self) -> u64 {
        self.keys.earliest_deadline_ms().min(self.sessions.earliest_expiry_ms()).min(self.stages.earliest_expiry_ms())
    }

    fn found(&mut self, found: Found) {
        if self.incarnation == found.incarnation {
            return;
        }
        self.incarnation = found.incarnation;
        self.feature_level = self.feature_level.max(found.feature_level);
        self.ownership.found(&found);
        // A salvaged replica may have missed the end of a move, and the last writes that it was sent.
        let mut foreign = SlotSet::full();
        foreign.subtract(self.ownership.owned());
        self.keys.replace(&foreign, &Keyspace::default());
        self.sessions = Sessions::default();
        self.map = found.map.map(Arc::new);
    }

    fn put_map(&mut self, PutMap { replaces_epoch, map }: PutMap) {
        let is_current = self.map.as_ref().is_some_and(|current| current.epoch == replaces_epoch);
        if let Some(map) = map.filter(|map| is_current && map.epoch > replaces_epoch && map.is_valid()) {
            self.map = Some(Arc::new(map));
        }
    }

    fn adopt(&mut self, Adopt { moving, staged, clock_ms }: Adopt) {
        let arrived = staged.map_or(Some(Keyspace::default()), |staged| self.stages.keys(&staged).cloned());
        staged.iter().for_each(|staged| self.stages.discard(staged));
        if let (Some(step), Some(arrived)) = (moving.filter(|step| !self.ownership.has_adopted(step)), arrived) {
            self.keys.replace(&self.ownership.adopt(&step), &arrived);
            self.clock_ms = self.clock_ms.max(clock_ms);
        }
    }
}
