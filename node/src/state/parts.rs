//! Running a part: its commands in order with nothing in between, or none of them.

use std::sync::Arc;

use bitshard_proto::{
    internal::{Command, Empty, Fault, Part, Staged, command::Op, refusal::Reason, source},
    limits,
    slot::Slot,
};

use super::{
    State, Verdict,
    commands::{Outcome, RECEIPT_DATABASES, Reader, Writer, other_keys, receipt_key},
    keyspace::{Key, Keyspace, Stamp},
    sessions::Seen,
};
use crate::hooks::{self, Sabotage};

impl State {
    /// Applies a part that writes, unless it has been applied before. `None` if nobody waits for its verdict.
    pub(super) fn apply_part(&mut self, part: &Part, full: Option<Fault>, stamp: Stamp) -> Option<Arc<Verdict>> {
        match self.sessions.visit(part, self.clock_ms) {
            Seen::UnknownSession => return Some(Arc::new(Err(Reason::UnknownSession(Empty {})))),
            Seen::Confirmed => return None,
            Seen::Kept(verdict) if !hooks::is_sabotaged(Sabotage::NoDeduplication) => return Some(verdict),
            Seen::Kept(_) | Seen::New => {}
        }
        let verdict = Arc::new(self.write_part(part, full, stamp));
        // After any other verdict, a router that tries again stages again.
        if !self.stages.0.is_empty() && !matches!(*verdict, Err(Reason::Frozen(_))) {
            part.commands.iter().flat_map(staged).for_each(|staged| self.stages.discard(staged));
        }
        self.sessions.keep(part.session, part.number, verdict.clone());
        Some(verdict)
    }

    fn write_part(&mut self, part: &Part, full: Option<Fault>, stamp: Stamp) -> Verdict {
        let keys = self.admit(&part.commands)?;
        let (stages, ownership) = (&self.stages, &self.ownership);
        let (incarnation, clock_ms) = (self.incarnation, self.clock_ms);
        let mut writer = Writer { keys: &mut self.keys, stages, ownership, incarnation, clock_ms, stamp };
        if let Some(fault) = full.filter(|_| part.atomic) {
            let is_new = |key: &Key, command: &Command| writer.reader().recall(key.slot, &command.receipt).is_none();
            if keys
                .iter()
                .zip(&part.commands)
                .any(|(key, command)| writer.needs_room(*key, command) && is_new(key, command))
            {
                return Err(fault.into());
            }
        }
        let full = full.filter(|_| !part.atomic);
        Ok(run_each(keys, &part.commands, |key, command| writer.run(key, command, full)))
    }

    /// Checks that all the commands can run here, and returns their keys.
    pub fn admit<'a>(&self, commands: &'a [Command]) -> Result<Vec<Key<'a>>, Reason> {
        let mut keys = Vec::with_capacity(commands.len());
        for command in commands {
            let key = Key::new(command.db, &command.key)?;
            if !matches!(command.op, Some(Op::Flush(_))) {
                self.ownership.check(key.slot)?;
            }
            if other_keys(command).into_iter().any(|(_, name)| Slot::of(name) != key.slot) {
                return Err(Fault::Malformed.into());
            }
            if staged(command).any(|staged| self.stages.value(staged).is_none()) {
                return Err(Reason::StageLost(Empty {}));
            }
            keys.push(key);
        }
        // In so tight a loop the lookups' cache misses overlap. Between commands, each would wait for its own.
        if keys.len() > 1 {
            keys.iter().for_each(|&key| _ = std::hint::black_box(self.keys.get(key)));
        }
        Ok(keys)
    }
}

impl Reader<'_> {
    pub fn run_all(&self, keys: Vec<Key>, commands: &[Command]) -> Vec<Outcome> {
        run_each(keys, commands, |key, command| self.run(key, command))
    }

    /// A clone of all that these commands can read, so that they can take their time without the lock.
    pub fn extract(&self, keys: &[Key], commands: &[Command]) -> Keyspace {
        let mut extract = Keyspace::default();
        for (&own, command) in keys.iter().zip(commands) {
            let others = other_keys(command).into_iter().map(|(_, name)| Key { name, ..own });
            let receipts = RECEIPT_DATABASES.map(|db| receipt_key(own.slot, db, &command.receipt));
            for key in others.chain(receipts).chain([own]) {
                if let Some(record) = self.record(key) {
                    extract.put(key, record.value.clone(), record.deadline_ms, record.stamp);
                }
            }
        }
        extract
    }
}

fn staged(command: &Command) -> impl Iterator<Item = &Staged> {
    command.sources().into_iter().filter_map(|source| match &source.from {
        Some(source::From::Staged(staged)) => Some(staged),
        _ => None,
    })
}

/// Once the replies have outgrown an answer, the remaining commands fail without running.
fn run_each(
    keys: Vec<Key>,
    commands: &[Command],
    mut run: impl FnMut(Key, &Command) -> Result<Outcome, Fault>,
) -> Vec<Outcome> {
    let mut bytes = 0;
    let run_one = |(key, command)| {
        let result = if bytes > limits::PART_BYTES { Err(Fault::ReplyTooLarge) } else { run(key, command) };
        let outcome = result.unwrap_or_else(Outcome::from);
        bytes += outcome.list_bytes();
        outcome
    };
    keys.into_iter().zip(commands).map(run_one).collect()
}
