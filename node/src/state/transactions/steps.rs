//! What each step of a transaction does to a shard.

use std::{borrow::Cow, sync::Arc};

use bitshard_core::{
    Key, Refusal, SessionId,
    command::{Command, Flush, LockDatabase, Op, WriteOp},
    fragment::LogPosition,
    shard_batch::ShardBatch,
    transaction::{Part, Step, StepKind, TransactionId},
};

use super::{Address, Claim, Settlement, Workspace, workspace::Holding};
use crate::{
    hooks::{self, Sabotage},
    state::{
        BatchResult, State,
        budget::Budget,
        commands::{LazyReply, Writer},
        keyspace::RecordKey,
    },
};

impl State {
    /// Locks a part's keys, and runs its commands for the transaction alone. No other transaction has locked those keys.
    /// A refusal leaves everything as it was.
    pub(in crate::state) fn run_part(
        &mut self,
        batch: &ShardBatch,
        (id, part): (TransactionId, &Part),
        budget: &mut Budget,
        position: LogPosition,
    ) -> BatchResult {
        let has_lost_a_part = !part.is_first && self.transactions.workspace(id).is_none();
        if has_lost_a_part || (part.decision.is_some() && !self.may_commit(id, batch.session)) {
            return Err(Refusal::Aborted);
        }
        let whole_slots = batch.commands.iter().filter_map(Command::whole_slots);
        whole_slots.flat_map(|(_, slots)| slots.iter()).try_for_each(|slot| self.ownership.check(slot))?;

        let commands = &self.without_repeated_flushes(&batch.commands);
        let before = self.reader_within(self.clock, Some(id)).extract(commands);
        let clock = self.transactions.workspace(id).map_or(self.clock, |workspace| workspace.clock);
        let mut after = before.clone();
        let mut writer = Writer { keys: &mut after, clock, is_tentative: true, ..self.writer(position) };
        let mut replies = writer.run_transaction(commands, budget)?;

        let (claim, taken) = (Claim::of_commands(commands), self.transactions.workspaces.remove(&id));
        let mut workspace = taken.unwrap_or_else(|| Arc::new(Workspace::new(part.age, clock)));
        Arc::make_mut(&mut workspace).absorb(commands, &claim, [&before, &after], position);
        self.transactions.insert(id, workspace, claim.keys.iter());
        if let Some(decision) = &part.decision {
            self.commit(id, position);
            if !decision.others.is_empty() && !hooks::is_sabotaged(Sabotage::ForgetOutcomes) {
                Arc::make_mut(&mut self.transactions.commits).insert(id, decision.clone());
            }
        }
        replies.push(LazyReply::OK);
        Ok(replies)
    }

    /// A flush whose receipts show that it has run before must hide no key from the transaction. It only takes its lock.
    fn without_repeated_flushes<'a>(&self, commands: &'a [Command]) -> Cow<'a, [Command]> {
        let mut kept = Cow::Borrowed(commands);
        for (at, command) in commands.iter().enumerate() {
            if let Op::Write(WriteOp::Flush(Flush { all_databases, slots })) = &command.op
                && slots.iter().all(|slot| self.reader(self.clock).recall(slot, command).is_some())
            {
                let lock = LockDatabase { all_databases: *all_databases, slots: slots.clone() };
                kept.to_mut()[at] = Command::new(command.key.clone(), lock);
            }
        }
        kept
    }

    /// Applies a step that has no commands. Each is safe to apply twice, and after the transaction has ended.
    pub(in crate::state) fn apply_bare_step(&mut self, Step { id, kind }: &Step, position: LogPosition) {
        match kind {
            StepKind::Part(_) => unreachable!("a part has a session"),
            StepKind::Unlock(keys) => self.unlock(*id, keys),
            StepKind::Commit => self.commit(*id, position),
            StepKind::Abort => self.abort(*id),
        }
    }

    pub(in crate::state) fn settle(&mut self, settlement: Settlement, position: LogPosition) {
        let Settlement { commit, abort, fence, confirmed, confirmed_by } = settlement;
        commit.into_iter().for_each(|id| self.commit(id, position));
        abort.into_iter().for_each(|id| self.abort(id));
        for id in fence {
            if !self.transactions.commits.contains_key(&id) {
                self.sessions.fence(id.session, id.serial);
                self.abort(id);
            }
        }
        let commits = Arc::make_mut(&mut self.transactions.commits);
        for id in confirmed {
            let Some(decision) = commits.get_mut(&id) else { continue };
            decision.others.retain(|&other| other != confirmed_by);
            if decision.others.is_empty() {
                commits.remove(&id);
            }
        }
    }

    /// A fence is kept in the session that the id names, so a decision counts only within that session.
    fn may_commit(&self, id: TransactionId, session: Option<SessionId>) -> bool {
        session == Some(id.session) && !self.sessions.has_fenced(id.session, id.serial)
    }

    fn commit(&mut self, id: TransactionId, position: LogPosition) {
        let Some(workspace) = self.transactions.remove(id) else { return };
        for flush in &workspace.flushes {
            self.writer(position).run(flush).expect("neither a flush nor a swap can fail");
        }
        // A shard that was salvaged meanwhile may have lost a slot.
        for (key, record) in workspace.written().filter(|(key, _)| self.ownership.owned().contains(key.slot)) {
            match record {
                Some(record) => {
                    // A listing since the transaction made the key has not seen it.
                    if self.keys.get(key.key()).is_none_or(|old| old.is_expired_at(self.clock)) {
                        self.creations.note(key.key(), position);
                    }
                    self.keys.put(key.key(), record.value.clone(), record.deadline, position);
                }
                None => _ = self.keys.remove(key.key()),
            }
        }
    }

    fn abort(&mut self, id: TransactionId) {
        self.transactions.aborts += u64::from(self.transactions.remove(id).is_some());
    }

    /// Frees keys early. One that the transaction has written stays locked to the end.
    fn unlock(&mut self, id: TransactionId, keys: &[Key]) {
        let transactions = &mut self.transactions;
        let Some(workspace) = transactions.workspaces.get_mut(&id).map(Arc::make_mut) else { return };
        for key in keys.iter().map(|key| Address::from(RecordKey::from(key))) {
            if let Some(Holding::AsItWas | Holding::Pinned(_)) = workspace.keys.get(&key) {
                workspace.keys.remove(&key);
                Arc::make_mut(&mut transactions.locks).remove(&key);
            }
        }
        if workspace.keys.is_empty() && workspace.databases.is_empty() {
            transactions.workspaces.remove(&id);
        }
        transactions.releases += 1;
    }
}
