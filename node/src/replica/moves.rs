//! Handing slots to another shard, in five steps.
//!
//! 1. The source copies a clone of the slots to a stage at the target, and serves them meanwhile.
//! 2. The source logs `Freeze`, once no transaction has a lock in the slots. Routers now hold their requests.
//! 3. The source adds to the stage what has changed since the clone.
//! 4. The target logs `Adopt`, and serves the slots.
//! 5. The source logs `Release`, drops the slots, and sends routers to the target.
//!
//! No slot ever has two shards that serve it. After any failure a move starts again from step 1, since each step is
//! safe to repeat. Until step 2 the controller may have it called off. A frozen move is never undone, and the source's
//! leader finishes it without any word from shard 0.
//!
//! Keys never reach a shard whose feature level is lower than their source's. The controller starts no such move, but
//! the source's level may rise while a move is under way. So the source raises the target itself, which is safe because
//! every node of the cluster has allowed that level.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bitshard_bitmap::stored::Damage;
use bitshard_cluster::{
    Environment,
    environment::{Effort, Threads},
    map::Move,
};
use bitshard_core::{
    FeatureLevel, Refusal, ShardId, UnixMs, Wire,
    fragment::{Fragment, Fragments, StageContent, StageRequest},
    source::Staged,
};
use bitshard_proto::internal::RaiseLevelRequest;
use prometheus_client::metrics::counter::Counter;
use prost::Message;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{Leadership, OtherShards, Proposer, ReadBarrier};
use crate::{
    hooks::{self, Sabotage},
    metrics::Metrics,
    state::{
        State,
        fragments::in_groups,
        keyspace::Keyspace,
        proposal::{Action, Adopt},
        stored::Encoding,
        transactions::Claim,
    },
};

/// How often a leader looks for a frozen move that nobody is finishing.
const RESUME_EVERY: Duration = Duration::from_millis(100);
/// How long a move waits for locks before it starts again, which is well within the lifetime of its stage.
const LOCKS_PATIENCE: Duration = Duration::from_secs(30);
/// How long transactions may lock the slots again after the move has waited in vain.
const REOPEN_FOR: Duration = Duration::from_millis(250);

pub struct Mover {
    shard: ShardId,
    leadership: Arc<Leadership>,
    proposer: Arc<Proposer>,
    barrier: Arc<ReadBarrier>,
    others: OtherShards,
    moved_bytes: Counter,
    threads: Threads,
    /// Held while slots are being sent, so that only one task does it.
    sending: Mutex<()>,
}

/// A move's slots on its source, at one instant.
struct Outgoing {
    keys: Keyspace,
    is_frozen: bool,
    clock: UnixMs,
    level: FeatureLevel,
}

impl Outgoing {
    /// Returns `None` if the slots have left.
    fn of(state: &State, step: &Move) -> Result<Option<Self>, Refusal> {
        if state.ownership.has_called_off(step) {
            return Err(Refusal::CalledOff);
        }
        Ok((!state.ownership.has_released(step)).then(|| Self {
            keys: state.keys.subset(&step.slots),
            is_frozen: state.ownership.frozen().is_some_and(|frozen| frozen.epoch == step.epoch),
            clock: state.clock,
            level: state.level,
        }))
    }
}

impl Mover {
    /// A `SendSlots` call with this header asks for [`Self::call_off`] first. The first release ignores it.
    pub const CALL_OFF_HEADER: &str = "bitshard-call-off";

    pub fn new(
        shard: ShardId,
        leadership: &Arc<Leadership>,
        proposer: &Arc<Proposer>,
        barrier: &Arc<ReadBarrier>,
        others: &OtherShards,
        metrics: &Metrics,
        env: &Environment,
    ) -> Self {
        let (leadership, proposer, barrier, others) =
            (leadership.clone(), proposer.clone(), barrier.clone(), others.clone());
        let (moved_bytes, threads) = (metrics.moved_bytes.clone(), env.threads.clone());
        Self { shard, leadership, proposer, barrier, others, moved_bytes, threads, sending: Mutex::default() }
    }

    /// Runs on the source, and succeeds once the slots have left.
    pub async fn send_slots(&self, step: &Move) -> Result<(), Refusal> {
        if step.from != self.shard || step.to == self.shard {
            return Err(Refusal::WrongNode);
        }
        let _one_sender = self.sending.lock().await;
        self.leadership.while_leading(self.try_to_send(step)).await
    }

    /// Runs on the source, and calls the move off unless it is too late. [`Self::send_slots`] tells which it was.
    pub async fn call_off(&self, step: &Move) -> Result<(), Refusal> {
        let _one_sender = self.sending.lock().await;
        let veto = self.barrier.state().await?.ownership.veto_for(step);
        // A salvaged source may have forgotten that it sent the slots, so the target is asked too.
        if let Some(veto) = veto.filter(|_| step.from == self.shard)
            && !self.others.has_arrived(step).await?
        {
            self.proposer.propose(&Action::Freeze(veto)).await?;
        }
        Ok(())
    }

    /// Runs on the target, and returns once the slots are this shard's, through this call or an earlier one.
    pub async fn adopt_slots(&self, adopt: Adopt) -> Result<(), Refusal> {
        let step = adopt.moving.clone();
        if step.to != self.shard {
            return Err(Refusal::WrongNode);
        }
        let has_adopted = async || self.barrier.applied_state().await.ownership.has_adopted(&step);
        // A repeat that brings a stage must be logged too, so that the stage is discarded.
        if adopt.staged.is_some() || !has_adopted().await {
            self.proposer.propose(&Action::Adopt(adopt)).await?;
        }
        if has_adopted().await { Ok(()) } else { Err(Refusal::StageLost) }
    }

    pub(super) async fn keep_finishing_frozen_moves(self: Arc<Self>) {
        loop {
            self.leadership.wait_until(|status| status.is_serving).await;
            let frozen = self.barrier.applied_state().await.ownership.frozen().cloned();
            let finished = match frozen {
                Some(step) => self.send_slots(&step).await,
                None => self.release_spent_veto().await,
            };
            if let Err(refusal) = finished {
                tracing::debug!(cause = %refusal, "a frozen move did not finish");
            }
            sleep(RESUME_EVERY).await;
        }
    }

    /// Makes way for the next move, once the map has dropped the one that was called off.
    async fn release_spent_veto(&self) -> Result<(), Refusal> {
        let Some(map) = self.others.map() else { return Ok(()) };
        let Some(veto) = self.barrier.applied_state().await.ownership.spent_veto(&map).cloned() else { return Ok(()) };
        self.proposer.propose(&Action::Release(veto)).await.map(drop)
    }

    async fn try_to_send(&self, step: &Move) -> Result<(), Refusal> {
        self.release_spent_veto().await?;
        let Some(copy) = Outgoing::of(&*self.barrier.state().await?, step)? else { return Ok(()) };
        if copy.is_frozen {
            tracing::debug!("taking up a frozen move again");
        }
        if copy.level > FeatureLevel::ONE {
            self.raise_target(step, copy.level).await?;
        }
        // Empty slots need no room, so even a full target takes them.
        let urgent = copy.is_frozen || copy.keys.sizes().data == 0;
        let mut staged = self
            .send_stage(step, None, urgent, || copy.keys.clone().into_fragments(Encoding::Pieces, |_| true))
            .await?;
        hooks::step("move-copied").await;

        self.freeze(step).await?;
        hooks::step("move-frozen").await;
        let Some(frozen) = Outgoing::of(&*self.barrier.applied_state().await, step)? else { return Ok(()) };
        if !frozen.is_frozen {
            // An earlier move is still frozen here, and must finish first.
            return Err(Refusal::Busy);
        }
        if frozen.level > copy.level {
            self.raise_target(step, frozen.level).await?;
        }
        let changes = || frozen.keys.clone().into_changes_since(copy.keys.clone(), step.slots.clone());
        let mut first_changes = changes();
        if self.threads.blocking(move || first_changes.next().is_some()).await {
            staged = self.send_stage(step, Some(staged), true, changes).await?;
        }
        hooks::step("move-sent").await;

        let adopt = &Adopt { moving: step.clone(), staged: Some(staged), clock_ms: frozen.clock };
        self.others.call(step.to, |mut client| async move { client.adopt_slots(adopt.to_message()).await }).await?;
        hooks::step("move-adopted").await;
        self.proposer.propose(&Action::Release(step.clone())).await?;
        hooks::step("move-released").await;
        Ok(())
    }

    /// Logs `Freeze` at a moment when no transaction has a lock in the move's slots. New ones are kept away meanwhile,
    /// but only for a while at a time, since a lock may be waiting for a shard that is down.
    async fn freeze(&self, step: &Move) -> Result<(), Refusal> {
        let (claim, start) = (|| Claim { slots: Some(step.slots.clone()), ..Claim::default() }, Instant::now());
        if hooks::is_sabotaged(Sabotage::FreezeLockedSlots) {
            return self.proposer.propose(&Action::Freeze(step.clone())).await.map(drop);
        }
        loop {
            match self.barrier.keep_unlocked(claim()).await {
                Ok(_ticket) => {
                    self.proposer.propose(&Action::Freeze(step.clone())).await?;
                    // A part that was already on its way into the log may have come first.
                    if !self.barrier.applied_state().await.ownership.may_freeze(step) {
                        return Ok(());
                    }
                    tracing::debug!("a lock has come before a move's freeze");
                }
                Err(Refusal::Locked(_)) if start.elapsed() < LOCKS_PATIENCE => {
                    tracing::debug!("a move has waited for a lock in vain");
                    sleep(REOPEN_FOR).await;
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// Makes sure that the target has at least this level. A node of the first release does not have this call.
    async fn raise_target(&self, step: &Move, level: FeatureLevel) -> Result<(), Refusal> {
        let request = RaiseLevelRequest { feature_level: level.number() };
        self.others.call(step.to, |mut client| async move { client.raise_level(request).await }).await.map(drop)
    }

    /// Stages fragments at the target, as a new stage or as the rest of `begun`. Each attempt calls `fragments` again.
    async fn send_stage<I: Iterator<Item = Result<Fragment, Damage>> + Send + 'static>(
        &self,
        step: &Move,
        begun: Option<Staged>,
        urgent: bool,
        fragments: impl Fn() -> I,
    ) -> Result<Staged, Refusal> {
        let damage = Arc::new(OnceLock::new());
        let staged = self.others.call(step.to, |mut client| {
            // A stage exists only once it has an entry, and the slots may be empty.
            let opening = begun.map_or(StageContent::Fragments(Fragments::default()), StageContent::Resume);
            let groups = in_groups(fragments()).map(|group| group.map(StageContent::Fragments));
            let (contents, met) =
                ([Ok(opening)].into_iter().chain(groups).chain([Ok(StageContent::End)]), damage.clone());
            // Damage cuts the stream off, so the target takes none of it.
            let contents = contents.map_while(move |content| content.map_err(|damage| met.set(damage)).ok());
            let requests = contents.map(move |content| StageRequest { content, urgent }.to_message());
            let moved_bytes = self.moved_bytes.clone();
            let requests = requests.inspect(move |request| _ = moved_bytes.inc_by(request.encoded_len() as u64));
            let requests = self.threads.each(Effort::Waiting, requests);
            async move { client.stage(requests).await }
        });
        let staged = staged.await.map_err(|refusal| damage.get().cloned().map_or(refusal, Refusal::from))?;
        Ok(Wire::from_message(staged)?)
    }
}
