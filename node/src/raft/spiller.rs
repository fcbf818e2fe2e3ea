//! *Spilling*: moving the state's dirty chunks to segments, so that they leave the heap.
//!
//! A spill saves a clone, while entries go on being applied. It then exchanges whatever the state still shares with that
//! clone for its stored form. No value and no version changes, so each replica spills when it needs to.
//!
//! A spill begins well before the memory for dirty chunks is used up. If it is used up all the same, entries wait. That
//! slows the writers of a leader, and makes a follower lag.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bitshard_bitmap::stored::Saved;
use bitshard_cluster::environment::Threads;
use bitshard_core::slot::Slot;
use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::{Mutex, MutexGuard, Notify, RwLock},
    time::Instant,
};

use crate::{
    Error, Limits,
    disk::Snapshots,
    hooks,
    state::{State, keyspace::Keyspace, stored::HoldsBitmaps},
};

/// The state's lock is let go after this many slots, so that commands pass.
const SLOTS_PER_STEP: usize = 512;
/// After a failure, entries go on in memory for this long. The leader refuses new data if its disk is full.
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

pub struct Spiller {
    state: Arc<RwLock<State>>,
    snapshots: Arc<Snapshots>,
    limits: Limits,
    threads: Threads,
    /// Held by the one spill at a time. It tells when the last one failed.
    turn: Mutex<Option<Instant>>,
    /// Held by whoever changes the state in more than one step.
    changing: Mutex<()>,
    wanted: Notify,
    /// The chunks that the state had before it could spill. Until the first spill ends, no entry waits on their account.
    inherited_bytes: AtomicU64,
    waits: Counter,
}

impl Spiller {
    pub fn new(state: State, snapshots: &Arc<Snapshots>, limits: Limits, threads: &Threads, waits: Counter) -> Self {
        let (inherited_bytes, (turn, changing, wanted)) = (state.keys.sizes().dirty.into(), Default::default());
        let (state, snapshots, threads) = (Arc::new(RwLock::new(state)), snapshots.clone(), threads.clone());
        Self { state, snapshots, limits, threads, turn, changing, wanted, inherited_bytes, waits }
    }

    pub(super) fn state(&self) -> &Arc<RwLock<State>> {
        &self.state
    }

    /// Keeps spills from changing the state until the result is dropped.
    pub(super) async fn keep_out(&self) -> MutexGuard<'_, ()> {
        self.changing.lock().await
    }

    /// Asks for a spill if one is due, and returns whether the next entry must first wait for [`Self::make_room`].
    pub(super) fn is_over_limit(&self, state: &State) -> bool {
        if self.limits.max_memory_bytes.is_none() {
            return false;
        }
        if !state.uses_segments() {
            self.inherited_bytes.store(state.keys.sizes().dirty, Relaxed);
        }
        if self.is_due(state) {
            self.wanted.notify_one();
        }
        let sizes = state.sizes();
        self.limits.most_dirty(sizes).is_some_and(|most| sizes.dirty >= most + self.inherited_bytes.load(Relaxed))
    }

    pub(super) async fn make_room(&self) {
        self.waits.inc();
        self.spill_if(|state| self.is_over_limit(state)).await;
    }

    pub async fn keep_spilling(self: Arc<Self>) {
        loop {
            self.wanted.notified().await;
            self.spill_if(|state| self.is_due(state)).await;
        }
    }

    /// Returns what spills the keys in the middle of an entry, each time that it has added a spill's worth. It waits for the
    /// disk, and so is only for an entry that is applied to a clone.
    pub(super) fn relief(&self, state: &State) -> impl Fn(&mut Keyspace) + Send + use<> {
        let (snapshots, most) = (self.snapshots.clone(), self.limits.most_dirty(state.sizes()));
        let step = most.filter(|_| state.uses_segments()).map(|most| most / 2);
        let due_at = Cell::new(step.map(|step| state.keys.sizes().dirty + step));
        move |keys| {
            if due_at.get().is_some_and(|due_at| keys.sizes().dirty >= due_at) {
                let spilled =
                    snapshots.segments.spill(keys).inspect_err(|error| tracing::warn!(%error, "cannot spill"));
                // A spill leaves nothing dirty. After a failure there is no other.
                due_at.set(step.filter(|_| spilled.is_ok()));
            }
        }
    }

    /// Spills, and returns the clone that was saved, in its stored form.
    pub async fn spill_for_snapshot(&self) -> Result<State, Error> {
        let _turn = self.turn.lock().await;
        let (mut clone, saved) = self.save_and_exchange().await?;
        let exchange = move || {
            clone.exchange_bitmaps(&mut |bits| saved.stored_form(bits));
            clone
        };
        Ok(self.threads.blocking(exchange).await)
    }

    async fn spill_if(&self, is_due: impl Fn(&State) -> bool) {
        let mut failed_at = self.turn.lock().await;
        if failed_at.is_some_and(|at| at.elapsed() < FAILURE_PAUSE) || !is_due(&*self.state.read().await) {
            return;
        }
        match self.save_and_exchange().await {
            // The memory is free only once the clone has gone.
            Ok(done) => self.threads.blocking(|| drop(done)).await,
            Err(error) => {
                tracing::warn!(%error, "cannot spill");
                *failed_at = Some(Instant::now());
            }
        }
    }

    async fn save_and_exchange(&self) -> Result<(State, Saved), Error> {
        let (mut clone, snapshots) = (self.state.read().await.clone(), self.snapshots.clone());
        if !clone.uses_segments() {
            return Ok((clone, Saved::default()));
        }
        let (saved, clone) = self.threads.blocking(move || (snapshots.segments.save(&mut clone), clone)).await;
        let saved = saved?;
        hooks::step("spilled").await;
        if !saved.is_empty() {
            let (_changing, slots) = (self.changing.lock().await, Vec::from_iter(Slot::all()));
            // Values go from stages and transactions to keys, and no step must miss one that is on its way.
            self.state.write().await.exchange_outside_keys(&mut |bits| saved.stored_form(bits));
            for slots in slots.chunks(SLOTS_PER_STEP) {
                let keys = &mut self.state.write().await.keys;
                slots.iter().for_each(|&slot| keys.exchange_in(slot, &mut |bits| saved.stored_form(bits)));
            }
            tracing::debug!("chunks have left the heap");
        }
        self.inherited_bytes.store(0, Relaxed);
        Ok((clone, saved))
    }

    fn is_due(&self, state: &State) -> bool {
        let sizes = state.sizes();
        self.limits.most_dirty(sizes).is_some_and(|most| sizes.dirty >= most / 2)
    }
}
