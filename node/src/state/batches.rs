//! Running a shard batch: its commands in order with nothing in between, or none of them.

use std::sync::Arc;

use bitshard_core::{
    Fault, FeatureLevel, Refusal,
    command::{Command, Growth, Op, ReadOp, ReplySize, WriteOp},
    fragment::LogPosition,
    limits,
    shard_batch::ShardBatch,
};

use super::{
    BatchResult, State, Verdict,
    budget::Budget,
    commands::{LazyReply, Reader, Writer, keys_of},
    sessions::Seen,
    sizes::Sizes,
};
use crate::hooks::{self, Sabotage};

impl State {
    /// Applies a batch that has come out of the log, unless it has been applied before.
    pub(super) fn apply_batch(&mut self, batch: &ShardBatch, budget: &mut Budget, position: LogPosition) -> Verdict {
        if let (None, Some(step)) = (batch.session, &batch.step) {
            self.apply_bare_step(step, position);
            return Verdict::Silent;
        }
        let session = match self.sessions.look_up(batch, self.clock) {
            Seen::UnknownSession => return Verdict::Final(Arc::new(Err(Refusal::UnknownSession))),
            Seen::Confirmed => return Verdict::Silent,
            Seen::Kept(_, result) if !hooks::is_sabotaged(Sabotage::NoDeduplication) => return Verdict::Final(result),
            Seen::Kept(session, _) | Seen::New(session) => session,
        };
        let own = batch.part().map(|(id, _)| id);
        if self.transactions.block(&batch.commands, |holder| Some(holder) == own) {
            return Verdict::Blocked;
        }
        let result = Arc::new(self.run_batch(batch, budget, position));
        // A router keeps its stages while it waits for a frozen slot. After any other result it stages afresh.
        if !self.stages.is_empty() && !matches!(*result, Err(Refusal::Frozen)) {
            batch.commands.iter().flat_map(Command::staged_values).for_each(|staged| self.stages.discard(staged.id));
        }
        self.sessions.keep(session, batch.number, result.clone());
        Verdict::Final(result)
    }

    fn run_batch(&mut self, batch: &ShardBatch, budget: &mut Budget, position: LogPosition) -> BatchResult {
        self.admit(&batch.commands)?;
        if !batch.part().is_some_and(|(_, part)| part.knows_layouts) {
            // A transaction flushes all shards together.
            let checked =
                batch.commands.iter().filter(|command| batch.step.is_none() || command.whole_slots().is_none());
            self.check_layouts(checked, self.clock)?;
        }
        self.reader(self.clock).check_versions(&batch.commands)?;
        if let Some(part) = batch.part() {
            return self.run_part(batch, part, budget, position);
        }
        let mut writer = self.writer(position);
        if batch.atomic {
            return Ok(writer.run_transaction(&batch.commands, budget)?);
        }
        Ok(run_each(&batch.commands, always_runs(writer.level), |command| {
            writer.check_room(command, budget).and_then(|()| writer.run_and_charge(command, budget))
        }))
    }

    /// Checks that the shard serves the commands' slots, and has the stages that they use.
    pub fn admit(&self, commands: &[Command]) -> Result<(), Refusal> {
        for command in commands {
            command.required_slot().map_or(Ok(()), |slot| self.ownership.check(slot))?;
            if command.staged_values().any(|staged| self.stages.value(staged).is_none()) {
                return Err(Refusal::StageLost);
            }
        }
        // This loads the keys into the CPU's cache. In so tight a loop the cache misses overlap, whereas each command
        // would wait for its own.
        if commands.len() > 1 {
            commands.iter().for_each(|command| _ = std::hint::black_box(self.keys.get((&command.key).into())));
        }
        Ok(())
    }
}

impl Writer<'_> {
    /// Runs all of the commands, or none if there is no room for one of them.
    ///
    /// A transaction that adds only about as much as it brings counts as one command, as in Redis. One that can make whole
    /// values from nothing is checked before each command, and is undone if the room runs out.
    pub(super) fn run_transaction(
        &mut self,
        commands: &[Command],
        budget: &mut Budget,
    ) -> Result<Vec<LazyReply>, Fault> {
        commands.iter().try_for_each(|command| self.check_room(command, budget))?;
        if !budget.has_allowance() || commands.iter().all(|command| command.op.effects().growth != Growth::Value) {
            return Ok(run_each(commands, always_runs(self.level), |command| self.run_and_charge(command, budget)));
        }
        let records: Vec<_> = commands.iter().flat_map(keys_of).map(|key| (key, self.keys.get(key).cloned())).collect();
        let (budget_before, mut room) = (*budget, Ok(()));
        let replies = run_each(commands, always_runs(self.level), |command| {
            room = room.and_then(|()| self.check_room(command, budget));
            room.and_then(|()| self.run_and_charge(command, budget))
        });
        if room.is_err() {
            *budget = budget_before;
            for (key, record) in records {
                match record {
                    Some(record) => self.keys.put(key, record.value, record.deadline, record.changed_at),
                    None => _ = self.keys.remove(key),
                }
            }
        }
        room.map(|()| replies)
    }

    /// Runs a command, and charges what stays of it: its keys, its receipt, and its reply, which the session keeps.
    fn run_and_charge(&mut self, command: &Command, budget: &mut Budget) -> Result<LazyReply, Fault> {
        if !budget.has_allowance() {
            return self.run(command).inspect(|_| (budget.relief)(self.keys));
        }
        let (before, receipts_before) = (self.keys.sizes(), self.keys.receipts());
        // No spill reaches a reply before the entry ends. So one with a value that this entry has made stays in memory.
        let is_new = || self.keys.get((&command.key).into()).is_some_and(|record| record.changed_at == self.position);
        let may_hold_new_value = command.op.effects().cost.reply == ReplySize::Large && is_new();
        let reply = self.run(command)?;
        let kept = reply.sizes();
        let kept = if may_hold_new_value { Sizes { nominal_fixed: kept.nominal, ..kept } } else { kept };
        // The leader has counted the command's stages already, and they go when the batch ends.
        let stages = command.staged_values().filter_map(|staged| self.stages.value(staged));
        let receipts = self.keys.receipts().saturating_sub(receipts_before);
        budget.charge(self.keys.sizes() + kept, before + stages.map(|value| value.sizes()).sum(), receipts);
        (budget.relief)(self.keys);
        Ok(reply)
    }
}

impl Reader<'_> {
    /// Runs the commands of a batch that only reads.
    pub fn run_all(&self, commands: &[Command]) -> BatchResult {
        self.check_versions(commands)?;
        Ok(run_each(commands, |_| false, |command| self.run(command)))
    }

    /// Refuses a batch that expects another version of a key.
    fn check_versions(&self, commands: &[Command]) -> Result<(), Refusal> {
        let differs = |command: &Command| match &command.op {
            Op::Read(ReadOp::Expect(expect)) => self.watched_version((&command.key).into())[..] != expect.version,
            _ => false,
        };
        if commands.iter().any(differs) { Err(Refusal::Changed) } else { Ok(()) }
    }
}

/// Tells which commands run even after the replies have outgrown one answer. From level 2 on, a write whose reply is
/// no list does, because it may be one half of an MSET or a RENAME.
fn always_runs(level: FeatureLevel) -> impl Fn(&Command) -> bool {
    move |command| match &command.op {
        Op::Read(_) | Op::Write(WriteOp::BitField(_) | WriteOp::Claim(_) | WriteOp::AssignNames(_)) => false,
        _ => level >= FeatureLevel::TWO,
    }
}

/// Once the replies have outgrown one answer, the remaining commands fail without running, unless one `always_runs`.
fn run_each(
    commands: &[Command],
    always_runs: impl Fn(&Command) -> bool,
    mut run: impl FnMut(&Command) -> Result<LazyReply, Fault>,
) -> Vec<LazyReply> {
    let mut bytes = 0;
    let run_one = |command| {
        let fits = bytes <= limits::SHARD_BATCH_BYTES || always_runs(command);
        let result = if fits { run(command) } else { Err(Fault::ReplyTooLarge) };
        let reply = result.unwrap_or_else(LazyReply::from);
        bytes += reply.list_bytes();
        reply
    };
    commands.iter().map(run_one).collect()
}
