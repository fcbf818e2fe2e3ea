//! Cloning a query's whole operands, on several shards, as they all were at one instant. This writes nothing.
//!
//! One shard clones last, and the others are then asked whether their keys are still unchanged. Every clone and every
//! check waits for locks. So all the operands were current, and unlocked, when the last shard cloned.
//!
//! The last shard is that of the greatest key. Among daily keys that is today's, which may then change all the time. If
//! another key has changed, the router asks again under a transaction that has locked the operands.
//!
//! If the other shards' keys are still as the cache had them before this shard cloned, their first answers are that check.

use bitshard_cluster::TraceId;
use bitshard_core::{Key, Refusal, ShardId, evaluation::EvaluateRequest};
use futures_util::future::{try_join, try_join_all};
use tokio::time::Instant;

use super::{Gatherer, plan, remote::Remote, source::Cloned};
use crate::hooks::{self, Sabotage};

pub struct Opened<'a> {
    /// The indexes of the operands that are in `cloned`.
    pub local_operands: Vec<usize>,
    pub cloned: Cloned,
    pub remotes: Vec<Remote<'a>>,
}

impl Gatherer {
    pub(super) async fn open_operands(
        &self,
        request: &EvaluateRequest,
        first_chunk: u32,
        trace: TraceId,
    ) -> Result<Opened<'_>, Refusal> {
        let keys: Vec<Key> = request.query.operands().collect();
        let mut shards = self.other_shard_of_each(&keys).await;
        let is_local = |&operand: &usize| shards[operand].is_none() && request.is_gathered(operand);
        let local_operands: Vec<usize> = (0..keys.len()).filter(is_local).collect();
        (0..keys.len()).filter(|&operand| !request.is_gathered(operand)).for_each(|operand| shards[operand] = None);
        let local_keys: Vec<Key> = local_operands.iter().map(|&operand| keys[operand].clone()).collect();
        let clone_local = async |is_its_turn: bool| match is_its_turn && !local_keys.is_empty() {
            true => self
                .clone_keys(&local_keys, request.within)
                .await
                .inspect_err(|refusal| self.others.learn_from(refusal)),
            false => Ok(Cloned::default()),
        };
        let open = |(shard, groups)| Remote::open(self, shard, groups, request, first_chunk, trace);

        let must_check = request.at_one_instant && !request.within.is_some_and(|within| within.holds_keys);
        let mut groups = plan::group(&request.query.program, &shards);
        if !must_check {
            let (cloned, remotes) = try_join(clone_local(true), try_join_all(groups.into_iter().map(open))).await?;
            return Ok(Opened { local_operands, cloned, remotes });
        }
        let greatest = (0..keys.len()).max_by_key(|&operand| keys[operand].name());
        let last = greatest.and_then(|operand| groups.remove_entry(&shards[operand]?));
        let is_local_last = last.is_none();
        let (start, early) = (Instant::now(), clone_local(true).await?);
        let mut remotes = try_join_all(groups.into_iter().map(open)).await?;
        if is_local_last && remotes.iter().all(|remote| remote.is_unchanged_since(start)) {
            return Ok(Opened { local_operands, cloned: early, remotes });
        }
        hooks::step("cloned-early").await;
        let (late, last) = try_join(clone_local(is_local_last), try_join_all(last.map(open))).await?;

        if !hooks::is_sabotaged(Sabotage::SkipSecondCheck) {
            let checks = try_join_all(remotes.iter().map(|remote| remote.check_unchanged(request)));
            let (again, _) = try_join(clone_local(!is_local_last), checks).await?;
            if !is_local_last && again.stamp != early.stamp {
                return Err(Refusal::Changed);
            }
        }
        remotes.extend(last);
        Ok(Opened { local_operands, cloned: if is_local_last { late } else { early }, remotes })
    }

    /// Returns each key's shard, or `None` for a key of this one.
    async fn other_shard_of_each(&self, keys: &[Key]) -> Vec<Option<ShardId>> {
        let (owners, state) = (self.others.owners(), self.barrier.applied_state().await);
        let shard_of =
            |key: &Key| Some(owners.of(key.slot())).filter(|_| !state.ownership.owned().contains(key.slot()));
        keys.iter().map(|key| shard_of(key).filter(|&shard| shard != self.shard)).collect()
    }
}
