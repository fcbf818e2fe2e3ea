//! Handing slots to another shard.
//!
//! 1. The source copies a clone of the slots to a stage at the target, and serves them meanwhile.
//! 2. It logs `Freeze`. Routers now hold their requests for these slots.
//! 3. It adds to the stage what has changed since the clone.
//! 4. The target logs `Adopt`, and serves the slots.
//! 5. The source logs `Release`, drops the slots, and sends routers on.
//!
//! No slot ever has two shards that serve it. A move is never undone: after any failure it starts again from step 1,
//! each step being safe to repeat, and the source's leader needs no word from shard 0 to finish one that is frozen.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use bitshard_proto::{
    internal::{
        Adopt, Empty, Fault, Fragment, Move, StageRequest, Staged, proposal::Action, refusal::Reason,
        stage_request::Content,
    },
    slot::SlotSet,
};
use prost::Message;
use tokio::time::{sleep, timeout};

use super::Replica;
use crate::{
    gather, hooks,
    state::{fragments::batches, keyspace::Keyspace},
    work,
};

/// A shard that is leaving waits for routers to be silent this long, but no longer than the limit in all.
const DRAIN_SILENCE: Duration = Duration::from_millis(300);
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

impl Replica {
    /// Returns once the slots have left.
    pub async fn send_slots(&self, step: &Move) -> Result<(), Reason> {
        if step.from != self.shard || step.to == self.shard {
            return Err(Fault::Malformed.into());
        }
        let _one_move = self.sending_slots.lock().await;
        self.while_leading(self.try_to_send(step)).await
    }

    async fn try_to_send(&self, step: &Move) -> Result<(), Reason> {
        self.barrier().await?;
        let slots = SlotSet::from_bytes(&step.slots);
        let Some((copy, was_frozen, _)) = self.slots_to_send(step, &slots).await else { return Ok(()) };
        let staged = self.send_stage(step, None, was_frozen, || copy.clone().into_fragments(|_| true)).await?;
        hooks::step("move-copied").await;

        self.propose(Action::Freeze(step.clone())).await?;
        hooks::step("move-frozen").await;
        let Some((frozen, is_frozen, clock_ms)) = self.slots_to_send(step, &slots).await else { return Ok(()) };
        if !is_frozen {
            return Err(Reason::Busy(Empty {}));
        }
        let changes = work::compute(true, move || frozen.changes_since(&copy, &slots)).await;
        let staged = match changes.is_empty() {
            true => staged,
            false => self.send_stage(step, Some(staged), true, || changes.clone().into_iter()).await?,
        };
        hooks::step("move-sent").await;

        let adopt = &Adopt { moving: Some(step.clone()), staged: Some(staged), clock_ms };
        gather::ask(&self.host, step.to, |mut client| async move { client.adopt_slots(adopt.clone()).await }).await?;
        hooks::step("move-adopted").await;
        self.propose(Action::Release(step.clone())).await?;
        hooks::step("move-released").await;
        Ok(())
    }

    /// Their keys, whether they are frozen, and the shard's clock. `None` if they have left.
    async fn slots_to_send(&self, step: &Move, slots: &SlotSet) -> Option<(Keyspace, bool, u64)> {
        let state = self.state.read().await;
        let is_frozen = state.ownership.frozen().is_some_and(|frozen| frozen.epoch == step.epoch);
        (!state.ownership.has_released(step)).then(|| (state.keys.share(slots), is_frozen, state.clock_ms))
    }

    async fn send_stage<I: Iterator<Item = Fragment> + Send + 'static>(
        &self,
        step: &Move,
        begun: Option<Staged>,
        urgent: bool,
        fragments: impl Fn() -> I,
    ) -> Result<Staged, Reason> {
        gather::ask(&self.host, step.to, |mut client| {
            let moved_bytes = self.host.metrics.moved_bytes.clone();
            let batches = batches(fragments()).inspect(move |batch| _ = moved_bytes.inc_by(batch.encoded_len() as u64));
            // A stage exists only once it has a batch, and the slots may be empty.
            let opening = begun.map_or(Content::Batch(Default::default()), Content::Resume);
            let contents = [opening].into_iter().chain(batches.map(Content::Batch)).chain([Content::End(Empty {})]);
            let requests = contents.map(move |content| StageRequest { content: Some(content), urgent });
            async move { client.stage(work::compute_each(true, requests)).await }
        })
        .await
    }

    /// On the target. Returns once the slots are this shard's, by this call or an earlier one.
    pub async fn adopt_slots(&self, adopt: Adopt) -> Result<(), Reason> {
        let step = adopt.moving.clone().filter(|step| step.to == self.shard).ok_or(Fault::Malformed)?;
        let has_adopted = async || self.state.read().await.ownership.has_adopted(&step);
        // A repeated stage must be logged too, to be discarded.
        if adopt.staged.is_some() || !has_adopted().await {
            self.propose(Action::Adopt(adopt)).await?;
        }
        if has_adopted().await { Ok(()) } else { Err(Reason::StageLost(Empty {})) }
    }

    /// Waits until no router can still be settling a write with this shard.
    pub async fn drain(&self) {
        let quiet = async {
            loop {
                let before = self.forwarded.load(Relaxed);
                sleep(DRAIN_SILENCE).await;
                if self.forwarded.load(Relaxed) == before && self.state.read().await.sessions.kept().next().is_none() {
                    return;
                }
            }
        };
        // A router that has died never confirms its last replies.
        let _ = timeout(DRAIN_LIMIT, quiet).await;
    }
}
