//! Getting actions into the log. Every proposal passes here, and none that is above the shard's feature level.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bitshard_cluster::environment::Clock;
use bitshard_core::{FeatureLevel, Refusal};
use futures_util::StreamExt;
use tokio::time::sleep;

use super::{Leadership, Room};
use crate::{
    Config, Fsync,
    disk::Log,
    hooks::{self, Sabotage},
    raft::{Proposed, Raft, StateView},
    state::{
        BatchResults,
        proposal::{Action, Proposal},
    },
};

const TICK_EVERY: Duration = Duration::from_millis(100);
/// Together with the time that a sync takes, this stays within the second that `--fsync everysec` may lose.
const SYNC_EVERY: Duration = Duration::from_millis(750);

pub struct Proposer {
    raft: Raft,
    state: StateView,
    leadership: Arc<Leadership>,
    room: Arc<Room>,
    log: Log,
    clock: Arc<dyn Clock>,
    fsync: Fsync,
    max_level: FeatureLevel,
    /// Whether a write has been acknowledged under `--fsync everysec` since the last sync.
    has_unsynced_entries: AtomicBool,
}

impl Proposer {
    pub fn new(
        raft: Raft,
        state: &StateView,
        leadership: &Arc<Leadership>,
        room: &Arc<Room>,
        log: &Log,
        config: &Config,
    ) -> Self {
        Self {
            raft,
            state: state.clone(),
            leadership: leadership.clone(),
            room: room.clone(),
            log: log.clone(),
            clock: config.environment.clock.clone(),
            fsync: config.fsync,
            max_level: config.max_level(),
            has_unsynced_entries: false.into(),
        }
    }

    /// Returns once the action is applied. After `NotLeader` it may yet be applied; after any other refusal it never
    /// is.
    pub async fn propose(&self, action: &Action) -> Result<BatchResults, Refusal> {
        self.leadership.while_leading(async { self.enqueue(action).await?.await }).await
    }

    /// Gives an action its place in the log, and returns the wait for it to be applied. Both steps must run within
    /// [`Leadership::while_leading`].
    pub async fn enqueue<'a>(
        &'a self,
        action: &Action,
    ) -> Result<impl Future<Output = Result<BatchResults, Refusal>> + use<'a>, Refusal> {
        let may_sync_later = {
            let state = self.state.read().await;
            // The entry that raised the applied level is committed, so it is before this one in every replica's log.
            if action.level() > state.level {
                return Err(Refusal::LevelTooLow);
            }
            let is_sabotaged = hooks::is_sabotaged(Sabotage::UnsyncedDecisions) && action.decides_for_other_shards();
            let may_wait = self.fsync == Fsync::EverySec && action.may_be_synced_later();
            (may_wait || is_sabotaged) && self.leadership.is_alone(&state)
        };
        let bytes = Proposal::encode(self.clock.now(), action);
        self.room.take_for_proposal(bytes.len() as u64, matches!(action, Action::Tick))?;
        let enqueued = self.raft.client_write_many([Proposed { bytes, may_sync_later }]).await;
        let mut results = enqueued.map_err(|_| self.leadership.status().refusal())?;
        Ok(async move {
            let Some(Ok(Ok(written))) = results.next().await else { return Err(self.leadership.status().refusal()) };
            self.has_unsynced_entries.fetch_or(may_sync_later, Relaxed);
            Ok(written.response.0)
        })
    }

    /// Returns once the shard has at least this feature level. The caller must know that the shard's nodes allow it.
    pub async fn raise_level(&self, level: FeatureLevel) -> Result<(), Refusal> {
        if self.state.read().await.level >= level {
            return Ok(());
        }
        if level > self.max_level {
            return Err(Refusal::LevelTooLow);
        }
        self.propose(&Action::RaiseLevel(level)).await?;
        tracing::info!(level = level.number(), "the shard's feature level has risen");
        Ok(())
    }

    /// On a leader, logs a tick whenever a key, a session or a stage is due to expire.
    pub(super) async fn keep_ticking(self: Arc<Self>) {
        loop {
            let is_due = self.state.read().await.next_tick() <= self.clock.now();
            let has_ticked = is_due && self.propose(&Action::Tick).await.is_ok();
            // One tick sweeps a limited number of keys. The rest should not wait for a whole period.
            let state = self.state.read().await;
            let has_backlog = has_ticked && state.next_tick() <= state.clock;
            drop(state);
            sleep(if has_backlog { TICK_EVERY / 10 } else { TICK_EVERY }).await;
        }
    }

    pub(super) async fn keep_syncing(self: Arc<Self>) {
        loop {
            sleep(SYNC_EVERY).await;
            if self.has_unsynced_entries.swap(false, Relaxed)
                && let Err(error) = self.log.sync().await
            {
                tracing::error!(%error, "cannot sync the log");
                let _ = self.raft.shutdown().await;
            }
            self.log.trim_cache();
        }
    }
}
