//! The state machine, as openraft drives it. Nothing else changes what the state holds.

use std::{io, mem, sync::Arc};

use bitshard_cluster::{
    environment::Threads,
    map::ClusterMap,
    node_status::{LogId, Membership},
};
use bitshard_core::{FeatureLevel, fragment::LogPosition};
use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, Snapshot,
    alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf},
    storage::{EntryResponder, RaftStateMachine},
};
use tokio::sync::{RwLock, RwLockReadGuard, watch};

use super::{
    Applied, Impasse, RaftTypes, Spiller,
    convert::{RaftValue, snapshot_meta},
};
use crate::{
    disk::Snapshots,
    state::{AboveLevel, BatchResults, State, budget::Relief, cold::ColdFinder, proposal::Proposal},
};

/// An entry that may copy more than this from segments to the heap is slow to apply.
const SLOW_COPIED_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Machine {
    state: Arc<RwLock<State>>,
    spiller: Arc<Spiller>,
    snapshots: Arc<Snapshots>,
    threads: Threads,
    pub impasse: Arc<Impasse>,
    /// The map that the state holds. Only shard 0 has one.
    maps: watch::Sender<Option<Arc<ClusterMap>>>,
    /// Tells that an entry has freed a lock.
    releases: watch::Sender<()>,
}

/// Lets the parts of a replica read the state. Applying an entry waits for them, so they must not hold it for long.
#[derive(Clone)]
pub struct StateView {
    state: Arc<RwLock<State>>,
    releases: watch::Sender<()>,
}

impl StateView {
    pub async fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().await
    }

    /// Returns what changes whenever a lock is freed from now on.
    pub fn watch_releases(&self) -> watch::Receiver<()> {
        self.releases.subscribe()
    }
}

impl Machine {
    pub fn new(spiller: &Arc<Spiller>, snapshots: Arc<Snapshots>, threads: Threads) -> Self {
        let (state, spiller) = (spiller.state().clone(), spiller.clone());
        let maps = watch::Sender::new(state.try_read().expect("nothing uses the state yet").map.clone());
        Self { state, spiller, snapshots, threads, impasse: Arc::default(), maps, releases: Default::default() }
    }

    pub fn view(&self) -> StateView {
        StateView { state: self.state.clone(), releases: self.releases.clone() }
    }

    pub fn watch_map(&self) -> watch::Receiver<Option<Arc<ClusterMap>>> {
        self.maps.subscribe()
    }

    /// An entry that cannot be applied stops the node, and leaves the state as it was before that entry.
    async fn apply_entry(&self, entry: EntryOf<RaftTypes>) -> io::Result<BatchResults> {
        let id = LogId::from_raft(&entry.log_id);
        let failed =
            |cause: &dyn std::fmt::Display| io::Error::other(format!("cannot apply entry {}: {cause}", id.index));
        let proposal = match &entry.payload {
            EntryPayload::Normal(proposed) => Some(Proposal::decode(&proposed.bytes).map_err(|cause| failed(&cause))?),
            EntryPayload::Blank | EntryPayload::Membership(_) => None,
        };
        let mut state = self.state.write().await;
        let releases = state.transactions.releases;
        let mut finder = ColdFinder::new(&state);
        proposal.iter().for_each(|proposal| finder.add_action(&proposal.action));
        let (cold, copies_much) = (finder.cold, finder.copied_bytes > SLOW_COPIED_BYTES);
        let is_slow = copies_much || proposal.as_ref().is_some_and(|proposal| state.is_slow_to_apply(&proposal.action));
        let needs_room = self.spiller.is_over_limit(&state);
        if needs_room || !cold.is_empty() {
            drop(state);
            if needs_room {
                self.spiller.make_room().await;
            }
            let loaded = if cold.is_empty() { Ok(()) } else { self.threads.blocking(move || cold.load()).await };
            if let Err(damage) = loaded {
                return Err(failed(self.impasse.meet(damage).await));
            }
            state = self.state.write().await;
        }
        let apply = move |state: &mut State, relief: Relief| {
            let position = LogPosition { term: id.term, index: id.index };
            let results = proposal.map(|proposal| state.apply(proposal, position, relief)).transpose()?;
            if let EntryPayload::Membership(membership) = &entry.payload {
                (state.membership_id, state.membership) = (Some(id), Membership::from_raft(membership));
            }
            state.applied = Some(id);
            Ok::<_, AboveLevel>(results.unwrap_or_default())
        };
        let results = if is_slow {
            // The entry is applied to a clone. Reads go on meanwhile, since nobody has been told of its writes yet.
            drop(state);
            let _no_spill = self.spiller.keep_out().await;
            let mut clone = self.state.read().await.clone();
            let relief = self.spiller.relief(&clone);
            let (results, changed) = self.threads.blocking(move || (apply(&mut clone, &relief), clone)).await;
            state = self.state.write().await;
            let old = mem::replace(&mut *state, changed);
            self.threads.spawn_blocking(|| drop(old));
            results
        } else {
            apply(&mut state, &|_| {})
        };
        self.publish_map(&state);
        if state.transactions.releases != releases {
            self.releases.send_replace(());
        }
        results.map_err(|cause| failed(&cause))
    }

    fn publish_map(&self, state: &State) {
        if let Some(map) = &state.map {
            self.maps.send_if_modified(|told| told.replace(map.clone()).is_none_or(|old| !Arc::ptr_eq(&old, map)));
        }
    }

    async fn snapshot(&self) -> SnapshotOf<RaftTypes, State> {
        let state = self.state.read().await.clone();
        Snapshot { meta: snapshot_meta(&state), snapshot: state }
    }
}

impl RaftStateMachine<RaftTypes> for Machine {
    type SnapshotData = State;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<RaftTypes>>, StoredMembershipOf<RaftTypes>)> {
        let meta = snapshot_meta(&*self.state.read().await);
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<RaftTypes>>> + Unpin + Send,
    {
        let mut bytes = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            if let EntryPayload::Normal(proposed) = &entry.payload {
                bytes += proposed.bytes.len();
            }
            let results = self.apply_entry(entry).await?;
            if let Some(responder) = responder {
                responder.send(Applied(results));
            }
            // A long backlog must not keep heartbeats and reads waiting.
            if bytes > Threads::LIGHT_BYTES {
                bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    /// openraft purges the log next, so the snapshot goes to disk first.
    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<RaftTypes>, new: State) -> io::Result<()> {
        if new.level > FeatureLevel::LATEST {
            return Err(io::Error::other(format!("feature level {} needs a later release", new.level)));
        }
        self.publish_map(&new);
        let (snapshots, copy) = (self.snapshots.clone(), new.clone());
        self.threads.blocking(move || snapshots.write(copy)).await.map_err(io::Error::other)?;
        let old = mem::replace(&mut *self.state.write().await, new);
        self.threads.spawn_blocking(|| drop(old));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<RaftTypes, State>>> {
        Ok(Some(self.snapshot().await).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<RaftTypes> for Machine {
    type SnapshotData = State;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<RaftTypes, State>> {
        Ok(self.snapshot().await)
    }
}
