//! Running a shard batch: its commands in order with nothing in between, or none of them.

use std::sync::Arc;

use bitshard_core::{Fault, Refusal, command::Command, fragment::LogPosition, limits, shard_batch::ShardBatch};

use super::{
    BatchResult, State,
    commands::{LazyReply, Reader, Writer, receipt_keys},
    keyspace::{Keyspace, RecordKey},
    sessions::Seen,
};
use crate::hooks::{self, Sabotage};

impl State {
    /// Applies a batch that writes, unless it has been applied before. Returns `None` if nobody waits for its result.
    pub(super) fn apply_batch(
        &mut self,
        batch: &ShardBatch,
        full: Option<Fault>,
        position: LogPosition,
    ) -> Option<Arc<BatchResult>> {
        let session = match self.sessions.look_up(batch, self.clock) {
            Seen::UnknownSession => return Some(Arc::new(Err(Refusal::UnknownSession))),
            Seen::Confirmed => return None,
            Seen::Kept(_, result) if !hooks::is_sabotaged(Sabotage::NoDeduplication) => return Some(result),
            Seen::Kept(session, _) | Seen::New(session) => session,
        };
        let result = Arc::new(self.run_batch(batch, full, position));
        // A router keeps its stages while it waits for a frozen slot. After any other result it stages afresh.
        if !self.stages.is_empty() && !matches!(*result, Err(Refusal::Frozen)) {
            batch.commands.iter().flat_map(Command::staged_values).for_each(|staged| self.stages.discard(staged.id));
        }
        self.sessions.keep(session, batch.number, result.clone());
        Some(result)
    }

    fn run_batch(&mut self, batch: &ShardBatch, full: Option<Fault>, position: LogPosition) -> BatchResult {
        self.admit(&batch.commands)?;
        let (stages, ownership, incarnation, clock) = (&self.stages, &self.ownership, self.incarnation, self.clock);
        let mut writer = Writer { keys: &mut self.keys, stages, ownership, incarnation, clock, position };
        if let Some(fault) = full.filter(|_| batch.atomic) {
            let is_new = |command: &Command| writer.reader().recall(command.key.slot(), command).is_none();
            if batch.commands.iter().any(|command| writer.needs_room(command) && is_new(command)) {
                return Err(fault.into());
            }
        }
        let full = full.filter(|_| !batch.atomic);
        Ok(run_each(&batch.commands, |command| writer.run(command, full)))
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

impl Reader<'_> {
    /// Runs the commands of a batch that only reads.
    pub fn run_all(&self, commands: &[Command]) -> Vec<LazyReply> {
        run_each(commands, |command| self.run(command))
    }

    /// Returns a clone of all that these commands can read, so that they can run without the state's lock.
    pub fn extract(&self, commands: &[Command]) -> Keyspace {
        let mut extract = Keyspace::new(self.hasher());
        for command in commands {
            let slot = command.key.slot();
            let others = command.other_keys().map(|(db, name)| RecordKey { slot, namespace: db.into(), name });
            let receipts = command.receipt.iter().flat_map(|receipt| receipt_keys(slot, receipt));
            for key in others.chain(receipts).chain([(&command.key).into()]) {
                if let Some(record) = self.record(key) {
                    extract.put(key, record.value.clone(), record.deadline, record.changed_at);
                }
            }
        }
        extract
    }
}

/// Once the replies have outgrown one answer, the remaining commands fail without running.
fn run_each(commands: &[Command], mut run: impl FnMut(&Command) -> Result<LazyReply, Fault>) -> Vec<LazyReply> {
    let mut bytes = 0;
    let run_one = |command| {
        let result = if bytes > limits::SHARD_BATCH_BYTES { Err(Fault::ReplyTooLarge) } else { run(command) };
        let reply = result.unwrap_or_else(LazyReply::from);
        bytes += reply.list_bytes();
        reply
    };
    commands.iter().map(run_one).collect()
}
