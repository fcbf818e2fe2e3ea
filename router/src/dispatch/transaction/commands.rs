//! Running a list of commands at one instant, in the cheapest way that can.
//!
//! | the commands | how they run |
//! |---|---|
//! | are on one shard | as one shard batch, with no lock |
//! | only read | twice, with no lock and no log entry, unless a key changes in between |
//! | are small | merged with other clients' commands, in one transaction |
//! | otherwise | in a transaction of their own |

use std::collections::BTreeSet;

use bitshard_cluster::Backoff;
use bitshard_core::{
    Error, Refusal, ShardId,
    command::{Command, GetVersion},
    limits,
    request::Outcome,
};

use super::{Footprint, Tries, footprint::keys_of, merge::Work};
use crate::dispatch::{Dispatcher, attempts::Undelivered, deliver::Manner, large_values::has_large_source};

impl Dispatcher {
    /// Runs commands of about `bytes` bytes, all or none. Commands on several slots need feature level 2.
    pub(super) async fn run_at_one_instant(&self, commands: Vec<Command>, bytes: usize) -> Result<Vec<Outcome>, Error> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let mut backoff = Backoff::lasting(self.0.patience);
        while let Some(direct) = self.without_heads(&commands)
            && let Some(shard) = self.one_batch_for(&direct, bytes)
        {
            match self.deliver(shard, &direct, Manner::Atomic).await {
                Err(Undelivered::Refused(Refusal::Spread)) => break,
                Ok(outcomes) => return Ok(outcomes),
                Err(Undelivered::Failed(error)) => return Err(error),
                Err(Undelivered::Refused(refusal)) => self.prepare_retry(refusal, shard, &mut backoff).await?,
            }
        }
        if !commands.iter().any(Command::writes)
            && let Some(outcomes) = self.read_twice(&commands).await?
        {
            return Ok(outcomes);
        }
        self.run_with_locks(commands, bytes).await
    }

    /// Runs commands of about `bytes` bytes in a transaction, which they may share with other clients' commands.
    pub(in crate::dispatch) async fn run_with_locks(
        &self,
        commands: Vec<Command>,
        bytes: usize,
    ) -> Result<Vec<Outcome>, Error> {
        if bytes <= limits::INLINE_VALUE_BYTES
            && commands.iter().all(Work::may_share)
            && let Some(result) = self.merged(Work::Commands(commands.clone()), bytes).await
        {
            return result;
        }
        let footprint = Footprint::of_commands(&commands);
        let (mut tries, is_large) = (Tries::new(self, &footprint, false), commands.iter().any(has_large_source));
        loop {
            let transaction = if is_large { tries.begin().await? } else { tries.begin_undeclared().await? };
            match transaction.commit(commands.clone()).await {
                Ok(outcomes) => return Ok(outcomes),
                Err(halt) => tries.after(halt).await?,
            }
        }
    }

    /// Returns the commands' shard, if they have only one and belong in one shard batch.
    fn one_batch_for(&self, commands: &[Command], bytes: usize) -> Option<ShardId> {
        let (owners, first) = (self.0.directory.owners(), commands.first()?.key.slot());
        let may_mix_slots = bytes <= limits::SHARD_BATCH_BYTES / 2;
        let fits = |slot| slot == first || (may_mix_slots && owners.of(slot) == owners.of(first));
        commands.iter().all(|command| fits(command.key.slot())).then(|| owners.of(first))
    }

    /// Runs reads with their keys' versions, and then reads the versions again. Every read waits for locks. So if no
    /// version has changed, all the replies were true between the two passes. Otherwise this returns `None`.
    async fn read_twice(&self, commands: &[Command]) -> Result<Option<Vec<Outcome>>, Error> {
        let keys: BTreeSet<_> = commands.iter().flat_map(keys_of).collect();
        let versions: Vec<Command> = keys.into_iter().map(|key| Command::new(key, GetVersion)).collect();
        // A key's commands keep their order, so each version is read no later than the key's replies.
        let mut before = self.forward([&versions, commands].concat()).await;
        let outcomes = before.split_off(versions.len());
        let before = before.into_iter().collect::<Result<Vec<_>, _>>()?;
        if let Some(error) =
            outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).find(|error| !error.is_the_commands_own())
        {
            return Err(error.clone());
        }
        let after = self.forward(versions).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        if before != after {
            tracing::debug!("a key has changed between two reads; reading again with locks");
            return Ok(None);
        }
        Ok(Some(outcomes))
    }
}
