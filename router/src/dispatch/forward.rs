//! Sends commands to the shards of their keys: one shard batch for each shard, and all of those at once.
//!
//! A key's commands are always in the same shard batch, and what is sent again is always the end of that batch. So they
//! keep their order through any retry. Each batch is retried at its own pace, so a shard that is down delays no other.

use bitshard_cluster::Backoff;
use bitshard_core::{Refusal, ShardId, command::Command, request::Outcome, slot::Slot};
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};

use super::{Dispatcher, attempts::Undelivered, deliver::Manner};

/// A command, after the index of its outcome.
pub type Numbered = (usize, Command);

/// The commands that go to one shard together.
struct Routed {
    shard: ShardId,
    /// Commands that may have to wait for different things go apart, since a batch waits and is refused whole.
    queue: usize,
    commands: Vec<Command>,
    /// Each command's index among all those that are being forwarded.
    indexes: Vec<usize>,
    backoff: Backoff,
}

/// The commands that have their outcomes.
#[derive(Default)]
struct Finished {
    indexes: Vec<usize>,
    outcomes: Vec<Outcome>,
    /// These have none, because a key's layout is not what they assume.
    misrouted: Vec<Numbered>,
}

impl Dispatcher {
    /// Runs commands at the shards of their keys or lanes, and fills in their outcomes. Returns, in their order, those
    /// that a shard has refused with [`Refusal::Spread`].
    pub(super) async fn forward_as_they_are(
        &self,
        commands: impl ExactSizeIterator<Item = Numbered>,
        outcomes: &mut [Outcome],
    ) -> Vec<Numbered> {
        let (groups, mut misrouted) = (self.route(commands, |_| 0, &Backoff::lasting(self.0.patience)), Vec::new());
        for finished in join_all(groups.into_iter().map(|routed| self.finish(routed))).await {
            finished.indexes.into_iter().zip(finished.outcomes).for_each(|(index, outcome)| outcomes[index] = outcome);
            misrouted.extend(finished.misrouted);
        }
        misrouted.sort_by_key(|(index, _)| *index);
        misrouted
    }

    /// Sends the commands, and then what is left of them, until each has its outcome.
    async fn finish(&self, routed: Routed) -> Finished {
        let (mut finished, rest) = self.send_once(routed).await;
        if rest.is_empty() {
            return finished;
        }
        let send = |routed| self.send_once(routed);
        let mut pending: FuturesUnordered<_> = rest.into_iter().map(send).collect();
        while let Some((more, rest)) = pending.next().await {
            finished.indexes.extend(more.indexes);
            finished.outcomes.extend(more.outcomes);
            finished.misrouted.extend(more.misrouted);
            pending.extend(rest.into_iter().map(send));
        }
        finished
    }

    /// Delivers one shard batch. Returns the commands that this has finished, and the others, routed afresh.
    async fn send_once(&self, routed: Routed) -> (Finished, Vec<Routed>) {
        let Routed { shard, commands, mut indexes, mut backoff, .. } = routed;
        let error = match self.deliver(shard, &commands, Manner::Divisible).await {
            Ok(outcomes) => {
                let ran = outcomes.len();
                let rest = indexes.drain(ran..).zip(commands.into_iter().skip(ran));
                let rest = self.route(rest, |_| 0, &Backoff::lasting(self.0.patience));
                return (Finished { indexes, outcomes, misrouted: Vec::new() }, rest);
            }
            Err(Undelivered::Failed(error)) => error,
            Err(Undelivered::Refused(Refusal::Spread)) => {
                tracing::debug!("a shard has refused a wrong guess at a key's layout");
                let misrouted = indexes.into_iter().zip(commands).collect();
                return (Finished { misrouted, ..Finished::default() }, Vec::new());
            }
            Err(Undelivered::Refused(refusal)) => {
                let map = self.0.directory.map().filter(|_| refusal == Refusal::Frozen);
                let frozen = map.as_ref().and_then(|map| Some(&map.moving.as_ref()?.slots));
                // The router cannot tell which key is locked.
                let is_locked = matches!(refusal, Refusal::Locked(_));
                let queue = |slot: Slot| {
                    if is_locked { slot.index() } else { frozen.is_some_and(|frozen| frozen.contains(slot)).into() }
                };
                match self.prepare_retry(refusal, shard, &mut backoff).await {
                    Ok(()) => {
                        return (Finished::default(), self.route(indexes.into_iter().zip(commands), queue, &backoff));
                    }
                    Err(error) => error,
                }
            }
        };
        (Finished { outcomes: vec![Err(error); indexes.len()], indexes, misrouted: Vec::new() }, Vec::new())
    }

    /// Groups commands by the shard that owns their key's slot, and by that slot's queue.
    fn route(
        &self,
        commands: impl ExactSizeIterator<Item = Numbered>,
        queue_of: impl Fn(Slot) -> usize,
        backoff: &Backoff,
    ) -> Vec<Routed> {
        let mut groups: Vec<Routed> = Vec::new();
        if commands.len() == 0 {
            return groups;
        }
        let (owners, capacity) = (self.0.directory.owners(), commands.len().div_ceil(2).min(64));
        for (index, command) in commands {
            let slot = command.key.slot();
            let (shard, queue) = (owners.of(slot), queue_of(slot));
            let group = groups.iter().position(|group| (group.shard, group.queue) == (shard, queue));
            let group = group.unwrap_or_else(|| {
                let (commands, indexes) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
                groups.push(Routed { shard, queue, commands, indexes, backoff: backoff.clone() });
                groups.len() - 1
            });
            groups[group].commands.push(command);
            groups[group].indexes.push(index);
        }
        groups
    }
}
