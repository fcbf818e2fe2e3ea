//! Reading without the log, yet linearizably.
//!
//! A read waits for a *barrier* that began after the read arrived: a majority confirms that this node still leads, and
//! the state has every write that was acknowledged by then. A node that is alone in its shard needs no barrier.

use std::sync::Arc;

use bitshard_cluster::{Environment, environment::Clock};
use bitshard_core::{Refusal, UnixMs, transaction::Within};
use openraft::ReadPolicy;
use tokio::sync::{Mutex, RwLockReadGuard};

use super::{Leadership, LockWaits, Proposer, Ticket, Waiter};
use crate::{
    hooks::{self, Sabotage},
    raft::{Raft, StateView},
    state::{State, commands::Reader, proposal::Action, transactions::Claim},
};

pub struct ReadBarrier {
    raft: Raft,
    state: StateView,
    leadership: Arc<Leadership>,
    proposer: Arc<Proposer>,
    waits: Arc<LockWaits>,
    clock: Arc<dyn Clock>,
    /// Held by the read that logs a tick, so that the others which need that tick wait for it.
    ticking: Mutex<()>,
}

impl ReadBarrier {
    pub fn new(
        raft: Raft,
        state: &StateView,
        leadership: &Arc<Leadership>,
        proposer: &Arc<Proposer>,
        waits: &Arc<LockWaits>,
        env: &Environment,
    ) -> Self {
        let (state, leadership, proposer) = (state.clone(), leadership.clone(), proposer.clone());
        Self {
            raft,
            state,
            leadership,
            proposer,
            waits: waits.clone(),
            clock: env.clock.clone(),
            ticking: Mutex::default(),
        }
    }

    /// Waits for a barrier and for every committed entry, and returns the state.
    pub async fn state(&self) -> Result<RwLockReadGuard<'_, State>, Refusal> {
        self.state_after_barrier(true).await
    }

    /// Waits for a barrier, and returns the state. Its keys may be due to expire: use [`Self::read`] for those.
    ///
    /// This does not wait for a slow entry that is committed. A leader acknowledges a write only after it has applied
    /// it, so once it has applied any entry of its own term, its state has every write that anyone knows of.
    pub async fn acknowledged_state(&self) -> Result<RwLockReadGuard<'_, State>, Refusal> {
        self.state_after_barrier(false).await
    }

    async fn state_after_barrier(&self, needs_committed: bool) -> Result<RwLockReadGuard<'_, State>, Refusal> {
        if let Some(state) = self.state_if_no_barrier_is_needed().await {
            return Ok(state);
        }
        let confirmed = async {
            let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
            let term = linearizer.read_log_id().committed_leader_id().term;
            if needs_committed || self.state.read().await.applied.is_none_or(|applied| applied.term < term) {
                linearizer.await_ready(&self.raft).await.ok()?;
            }
            Some(())
        };
        let confirmed = async { confirmed.await.ok_or_else(|| self.leadership.status().refusal()) };
        self.leadership.while_leading(confirmed).await?;
        Ok(self.state.read().await)
    }

    /// No other node can lead until this one has applied the entry that adds that node. And once an entry of this term
    /// is applied, so is every write that was ever acknowledged.
    pub async fn state_if_no_barrier_is_needed(&self) -> Option<RwLockReadGuard<'_, State>> {
        let state = self.state.read().await;
        let applied_own_term = || state.applied.is_some_and(|id| Some(id.term) == self.leadership.status().led_term);
        (self.leadership.is_alone(&state) && applied_own_term()).then_some(state)
    }

    /// Returns the state as it is, with no barrier. It has every proposal whose result this node has returned.
    pub async fn applied_state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().await
    }

    /// Waits for a barrier, and until no other transaction has locked any of the claim. Then it calls `read` under the
    /// state's lock. `read` may be called more than once, and `claim` once at most.
    pub async fn read<T>(
        &self,
        within: Option<Within>,
        claim: impl Fn(&State) -> Claim,
        read: impl Fn(&State, &Reader) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        drop(self.acknowledged_state().await?);
        self.read_at(self.clock.now(), within, claim, read).await
    }

    /// As [`Self::read`], for a caller that has passed a barrier already. If `read` meets a key that is due at `now`,
    /// this logs a tick, which expires the key for good, and calls `read` again.
    pub async fn read_at<T>(
        &self,
        now: UnixMs,
        within: Option<Within>,
        claim: impl Fn(&State) -> Claim,
        read: impl Fn(&State, &Reader) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (own, must_hold) = (within.map(|within| within.id), within.is_some_and(|within| within.holds_keys));
        let (mut claimed, mut ticket) = (None::<Arc<Claim>>, None);
        loop {
            let state = self.state.read().await;
            if must_hold || state.transactions.has_locks() {
                claimed.get_or_insert_with(|| Arc::new(claim(&state)));
            }
            let is_locked = |claim: &&Arc<Claim>| state.transactions.holders(claim).any(|holder| Some(holder) != own);
            if let Some(claim) =
                claimed.as_ref().filter(is_locked).filter(|_| !hooks::is_sabotaged(Sabotage::IgnoreLocks))
            {
                drop(state);
                let waiter = within.map_or(Waiter::Plain, |within| Waiter::Reading(within.rank()));
                let taken = ticket.take().map_or_else(|| self.waits.take_ticket(waiter, claim.clone()), Ok)?;
                ticket.insert(taken).wait().await?;
                continue;
            }
            {
                let reader = state.reader_within(now, own);
                let result = read(&state, &reader);
                if let Some((claim, id)) = claimed.as_ref().zip(own).filter(|_| must_hold && result.is_ok())
                    && !state.transactions.has_locked(id, claim)
                {
                    return Err(Refusal::Aborted);
                }
                if !reader.saw_due_key() {
                    return result;
                }
            }
            drop(state);
            let _one_ticker = self.ticking.lock().await;
            if self.state.read().await.clock < now {
                self.proposer.propose(&Action::Tick).await?;
            }
        }
    }

    /// Waits until no transaction has locked any of a claim. None takes a new lock on it until the ticket is dropped.
    pub async fn keep_unlocked(&self, claim: Claim) -> Result<Ticket, Refusal> {
        let ticket = self.waits.take_ticket(Waiter::Plain, Arc::new(claim))?;
        ticket.wait().await.map(|()| ticket)
    }
}
