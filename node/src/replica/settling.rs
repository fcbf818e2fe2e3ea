//! Ending transactions without their routers.
//!
//! A leader asks the home of each transaction whose router has gone quiet, and the home aborts it unless it has
//! committed. A home tells the other shards of its commits, and forgets each commit once they have all confirmed it.
//!
//! Time decides only when a shard asks. A transaction's fate is always in its home's log.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bitshard_cluster::map::ClusterMap;
use bitshard_core::{
    Refusal, ShardId,
    transaction::{SettleRequest, SettleResponse, TransactionId},
};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Leadership, OtherShards, Proposer, ReadBarrier};
use crate::{
    hooks,
    state::{State, proposal::Action, transactions::Settlement},
};

const SETTLE_EVERY: Duration = Duration::from_millis(250);
/// A router names its transactions five times a second.
const QUIET_LIMIT: Duration = Duration::from_millis(1500);
/// The most commits that one call tells of.
const COMMITS_AT_ONCE: usize = 65_536;

pub struct Settler {
    shard: ShardId,
    leadership: Arc<Leadership>,
    proposer: Arc<Proposer>,
    barrier: Arc<ReadBarrier>,
    others: OtherShards,
    /// When this leader last heard from the router of each transaction that holds locks.
    heard: Mutex<BTreeMap<TransactionId, Instant>>,
}

impl Settler {
    pub fn new(
        shard: ShardId,
        leadership: &Arc<Leadership>,
        proposer: &Arc<Proposer>,
        barrier: &Arc<ReadBarrier>,
        others: &OtherShards,
    ) -> Self {
        let (leadership, proposer, barrier) = (leadership.clone(), proposer.clone(), barrier.clone());
        Self { shard, leadership, proposer, barrier, others: others.clone(), heard: Mutex::default() }
    }

    pub fn note_alive(&self, id: TransactionId) {
        self.heard().entry(id).and_modify(|heard| *heard = Instant::now());
    }

    /// Answers another shard's leader, or this one.
    pub async fn answer(
        &self,
        SettleRequest { mut in_doubt, committed }: SettleRequest,
    ) -> Result<SettleResponse, Refusal> {
        let settlement = {
            let transactions = &self.barrier.state().await?.transactions;
            let commit = committed.into_iter().filter(|&id| transactions.workspace(id).is_some()).collect();
            let fence = in_doubt.iter().copied().filter(|id| !transactions.commits().contains_key(id)).collect();
            Settlement { commit, fence, ..Settlement::NOTHING }
        };
        self.log(settlement).await?;
        let transactions = &self.barrier.applied_state().await.transactions;
        in_doubt.retain(|id| transactions.commits().contains_key(id));
        let homes: BTreeSet<ShardId> = transactions.workspaces().map(|(id, _)| id.home).collect();
        Ok(SettleResponse { committed: in_doubt, awaited_homes: homes.into_iter().collect() })
    }

    pub(super) async fn keep_settling(self: Arc<Self>) {
        loop {
            self.leadership.wait_until(|status| status.is_serving).await;
            let _ = self.leadership.while_leading(self.settle_with_each_shard()).await;
            self.heard().clear();
        }
    }

    /// Each shard has one exchange at a time, so one that is down delays no other.
    async fn settle_with_each_shard(self: &Arc<Self>) -> Result<(), Refusal> {
        let mut exchanges = BTreeMap::<ShardId, AbortOnDropHandle<_>>::new();
        loop {
            sleep(SETTLE_EVERY).await;
            exchanges.retain(|_, exchange| !exchange.is_finished());
            let Some(map) = self.others.map() else { continue };
            for (shard, request) in self.due(&*self.barrier.applied_state().await, map.epoch) {
                let exchange = || tokio::spawn(self.clone().exchange(shard, request, map.clone()).in_current_span());
                exchanges.entry(shard).or_insert_with(|| AbortOnDropHandle::new(exchange()));
            }
        }
    }

    /// Returns what to ask and tell each shard. It leaves out what a map of this epoch is too old for.
    fn due(&self, state: &State, epoch: u64) -> BTreeMap<ShardId, SettleRequest> {
        let (mut due, mut heard) = (BTreeMap::<ShardId, SettleRequest>::new(), self.heard());
        heard.retain(|&id, _| state.transactions.workspace(id).is_some());
        for (id, _) in state.transactions.workspaces() {
            if heard.entry(id).or_insert_with(Instant::now).elapsed() > QUIET_LIMIT && id.epoch <= epoch {
                due.entry(id.home).or_default().in_doubt.push(id);
            }
        }
        for (&id, decision) in state.transactions.commits().iter().filter(|(_, decision)| decision.epoch <= epoch) {
            for &other in &decision.others {
                let committed = &mut due.entry(other).or_default().committed;
                committed.extend((committed.len() < COMMITS_AT_ONCE).then_some(id));
            }
        }
        due
    }

    async fn exchange(
        self: Arc<Self>,
        shard: ShardId,
        request: SettleRequest,
        map: Arc<ClusterMap>,
    ) -> Result<(), Refusal> {
        hooks::step("settling").await;
        let current = map.shard(shard).filter(|info| !info.is_abandoned());
        let commit = match current {
            // A shard leaves only when none of its commits is awaited, unless it has lost its data.
            None => Vec::new(),
            Some(_) if shard == self.shard => self.answer(request.clone()).await?.committed,
            Some(_) => self.others.settle(shard, &request).await?.committed,
        };
        let abort: Vec<_> = request.in_doubt.into_iter().filter(|id| !commit.contains(id)).collect();
        if abort
            .iter()
            .any(|id| map.shard(shard).is_some_and(|info| info.is_abandoned() || info.incarnation != id.incarnation))
        {
            tracing::warn!(
                home = shard.number(),
                "aborting transactions whose home has lost data; they may be half applied"
            );
        }
        self.log(Settlement { commit, abort, confirmed: request.committed, confirmed_by: shard, ..Settlement::NOTHING })
            .await
    }

    async fn log(&self, settlement: Settlement) -> Result<(), Refusal> {
        let Settlement { commit, abort, fence, confirmed, .. } = &settlement;
        if [commit, abort, fence, confirmed].iter().all(|ids| ids.is_empty()) {
            return Ok(());
        }
        for (ids, how) in [(commit, "commit"), (abort, "abort"), (fence, "fence")] {
            ids.iter().for_each(|id| tracing::debug!(how, ?id, "settling a transaction without its router"));
        }
        self.proposer.propose(&Action::Settle(settlement.into())).await.map(drop)
    }

    fn heard(&self) -> MutexGuard<'_, BTreeMap<TransactionId, Instant>> {
        self.heard.lock().expect("no holder panics")
    }
}
