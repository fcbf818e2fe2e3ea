//! Sends commands to the shards of their keys: one shard batch for each shard, and all of those at once.
//!
//! A key's commands are always in the same shard batch, and what is sent again is always the end of that batch. So they
//! keep their order through any retry.

use bitshard_cluster::Backoff;
use bitshard_core::{
    ShardId,
    command::Command,
    request::{Outcome, Reply},
};
use futures_util::future::join_all;

use super::{Dispatcher, attempts::Undelivered, only};

/// The commands that go to one shard.
struct Routed {
    shard: ShardId,
    commands: Vec<Command>,
    /// Each command's index among all those that are being forwarded.
    indexes: Vec<usize>,
}

impl Dispatcher {
    pub(super) async fn forward_one(&self, command: Command) -> Outcome {
        only(self.forward(vec![command], false).await)
    }

    /// Runs commands at their keys' shards, and returns one outcome for each.
    pub(super) async fn forward(&self, commands: Vec<Command>, atomic: bool) -> Vec<Outcome> {
        let mut outcomes: Vec<Outcome> = commands.iter().map(|_| Ok(Reply::Nil)).collect();
        let mut pending = self.route(commands.into_iter().enumerate());
        let mut backoff = Backoff::lasting(self.0.patience);
        while !pending.is_empty() {
            let deliveries = pending.iter().map(|routed| self.deliver(routed.shard, &routed.commands, atomic));
            let results = join_all(deliveries).await;
            let mut again = Vec::new();
            for (Routed { shard, commands, indexes }, result) in pending.into_iter().zip(results) {
                let error = match result {
                    Ok(delivered) => {
                        let ran = delivered.len();
                        indexes.iter().zip(delivered).for_each(|(&index, outcome)| outcomes[index] = outcome);
                        if ran < commands.len() {
                            again.extend(indexes.into_iter().zip(commands).skip(ran));
                            backoff = Backoff::lasting(self.0.patience);
                        }
                        continue;
                    }
                    Err(Undelivered::Failed(error)) => error,
                    Err(Undelivered::Refused(refusal)) => {
                        match self.prepare_retry(refusal, shard, &mut backoff).await {
                            Ok(()) => {
                                again.extend(indexes.into_iter().zip(commands));
                                continue;
                            }
                            Err(error) => error,
                        }
                    }
                };
                indexes.into_iter().for_each(|index| outcomes[index] = Err(error.clone()));
            }
            pending = self.route(again.into_iter());
        }
        outcomes
    }

    /// Groups commands by the shard that owns their key's slot.
    fn route(&self, commands: impl ExactSizeIterator<Item = (usize, Command)>) -> Vec<Routed> {
        let mut groups: Vec<Routed> = Vec::new();
        if commands.len() == 0 {
            return groups;
        }
        let (owners, capacity) = (self.0.directory.owners(), commands.len().div_ceil(2).min(64));
        for (index, command) in commands {
            let shard = owners.of(command.key.slot());
            let group = groups.iter().position(|group| group.shard == shard).unwrap_or_else(|| {
                let (commands, indexes) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
                groups.push(Routed { shard, commands, indexes });
                groups.len() - 1
            });
            groups[group].commands.push(command);
            groups[group].indexes.push(index);
        }
        groups
    }
}
