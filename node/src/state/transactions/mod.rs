//! The transactions that hold locks at this shard, and those that it has committed as their home.
//!
//! - A lock is exclusive, and is in the log. Nothing else reads or writes a locked key, and its slot does not move.
//! - A transaction commits when its home applies the decision, and never after the home has *fenced* it.
//! - The home remembers a commit until every other shard has confirmed it. So a transaction that it does not know has
//!   aborted, or has ended everywhere.

mod claim;
mod snapshot;
mod steps;
#[cfg(test)]
mod tests;
mod workspace;

use std::{collections::BTreeMap, sync::Arc};

use bitshard_core::{
    ShardId, UnixMs,
    command::Command,
    slot::SlotSet,
    transaction::{Decision, TransactionId},
    wire_struct,
};
use bitshard_proto::internal as pb;

pub use self::{
    claim::{Address, Claim},
    workspace::Workspace,
};
use super::{
    commands::keys_of,
    keyspace::{Record, RecordKey},
    sizes::Sizes,
    stored::{Exchange, HoldsBitmaps},
};

/// Ending a transaction with more keys than this may take long.
const MANY_KEYS: usize = 4096;
/// About what a lock takes in memory.
const LOCK_BYTES: usize = 160;

#[derive(Clone, Default)]
pub struct Transactions {
    workspaces: BTreeMap<TransactionId, Arc<Workspace>>,
    /// The holder of each key that is locked by name.
    locks: Arc<BTreeMap<Address, TransactionId>>,
    /// The holders of locks on whole databases.
    wide: Vec<TransactionId>,
    /// Each commit, with the shards that have yet to confirm it.
    commits: Arc<BTreeMap<TransactionId, Decision>>,
    /// These two count since this state was loaded, so replicas differ in them.
    pub releases: u64,
    pub aborts: u64,
}

/// A log entry that ends transactions without their routers.
#[derive(Clone, Debug, PartialEq)]
pub struct Settlement {
    pub commit: Vec<TransactionId>,
    pub abort: Vec<TransactionId>,
    /// At their home: these can no longer commit, unless they have already.
    pub fence: Vec<TransactionId>,
    /// At their home: the shard `confirmed_by` has committed these.
    pub confirmed: Vec<TransactionId>,
    pub confirmed_by: ShardId,
}
wire_struct!(Settlement = pb::Settlement { commit, abort, fence, confirmed, confirmed_by });

impl Settlement {
    pub const NOTHING: Self = Self {
        commit: Vec::new(),
        abort: Vec::new(),
        fence: Vec::new(),
        confirmed: Vec::new(),
        confirmed_by: ShardId::FIRST,
    };
}

impl Transactions {
    #[inline]
    pub fn has_locks(&self) -> bool {
        !self.workspaces.is_empty()
    }

    pub fn workspace(&self, id: TransactionId) -> Option<&Workspace> {
        self.workspaces.get(&id).map(Arc::as_ref)
    }

    pub fn workspaces(&self) -> impl ExactSizeIterator<Item = (TransactionId, &Workspace)> {
        self.workspaces.iter().map(|(&id, workspace)| (id, &**workspace))
    }

    pub fn commits(&self) -> &BTreeMap<TransactionId, Decision> {
        &self.commits
    }

    /// Returns the shard's clock when the oldest transaction took its first lock.
    pub fn oldest(&self) -> Option<UnixMs> {
        self.workspaces.values().map(|workspace| workspace.clock).min()
    }

    /// Returns the transactions that have locked any of a claim. It may name one several times.
    pub fn holders<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = TransactionId> + 'a {
        let by_name = claim.keys.iter().filter_map(|key| self.locks.get(key));
        let within = self.locks.iter().take_while(|_| claim.is_wide()).filter(|(key, _)| claim.covers(key));
        let wide = self.wide.iter().filter(|id| claim.reaches_into(self.workspaces[id].databases));
        by_name.chain(within.map(|(_, id)| id)).chain(wide).copied()
    }

    /// Returns whether a transaction has locked all of a claim.
    pub fn has_locked(&self, id: TransactionId, claim: &Claim) -> bool {
        let held = self.workspace(id).map(|workspace| workspace.databases).unwrap_or_default();
        let mut needed = claim.databases;
        needed.add(held);
        needed == held && claim.keys.iter().all(|key| key.is_in(held) || self.locks.get(key) == Some(&id))
    }

    /// Returns whether a transaction that `is_excused` does not accept has locked anything that the commands use.
    #[inline]
    pub fn block(&self, commands: &[Command], is_excused: impl Fn(TransactionId) -> bool) -> bool {
        if !self.has_locks() {
            return false;
        }
        if !self.wide.is_empty() || commands.iter().any(|command| command.whole_slots().is_some()) {
            return !self.holders(&Claim::of_commands(commands)).all(is_excused);
        }
        // The usual case allocates nothing.
        commands.iter().flat_map(keys_of).filter_map(|key| self.locks.get(&key.into())).any(|&id| !is_excused(id))
    }

    /// Returns a claim that waits for each transaction which has written to these slots. It may have committed already.
    pub fn unfinished_writes(&self, slots: &SlotSet) -> Claim {
        let mut claim = Claim::default();
        for workspace in self.workspaces.values() {
            claim.databases.add(workspace.flushed());
            claim.keys.extend(workspace.written().map(|(key, _)| key).find(|key| slots.contains(key.slot)).cloned());
        }
        claim
    }

    pub fn may_be_slow_to_end(&self) -> bool {
        self.workspaces.values().any(|workspace| workspace.keys.len() > MANY_KEYS || !workspace.flushes.is_empty())
    }

    pub fn sizes(&self) -> Sizes {
        let added: Sizes = self.workspaces.values().map(|workspace| workspace.added).sum();
        added + Sizes::of_fixed(LOCK_BYTES * (self.locks.len() + self.commits.len()), 0)
    }

    /// Returns the record that the transaction which has locked a key keeps of it, if it keeps one.
    #[inline]
    pub fn record_of_holder(&self, key: RecordKey) -> Option<&Record> {
        let holder = self.has_locks().then(|| self.locks.get(&key.into()))??;
        self.workspace(*holder)?.own_record(key)?
    }

    /// Adds a transaction, or puts back one that was taken out to be changed.
    fn insert<'a>(
        &mut self,
        id: TransactionId,
        workspace: Arc<Workspace>,
        new_keys: impl Iterator<Item = &'a Address>,
    ) {
        Arc::make_mut(&mut self.locks).extend(new_keys.map(|key| (key.clone(), id)));
        if !workspace.databases.is_empty() && !self.wide.contains(&id) {
            self.wide.push(id);
        }
        self.workspaces.insert(id, workspace);
    }

    /// Frees all of a transaction's locks.
    fn remove(&mut self, id: TransactionId) -> Option<Arc<Workspace>> {
        let workspace = self.workspaces.remove(&id)?;
        let locks = Arc::make_mut(&mut self.locks);
        workspace.keys.keys().for_each(|key| _ = locks.remove(key));
        self.wide.retain(|&other| other != id);
        self.releases += 1;
        Some(workspace)
    }
}

impl HoldsBitmaps for Transactions {
    fn exchange_bitmaps(&mut self, exchange: Exchange) {
        self.workspaces.values_mut().for_each(|workspace| Workspace::exchange_bitmaps(workspace, exchange));
    }
}
