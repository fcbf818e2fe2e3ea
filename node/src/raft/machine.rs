//! The state, as openraft drives it.

use std::{io, mem, sync::Arc};

use bitshard_proto::internal::{ClusterMap, Proposal};
use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, Snapshot,
    alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf},
    storage::{EntryResponder, RaftStateMachine},
};
use prost::Message;
use tokio::{
    sync::{RwLock, watch},
    task::spawn_blocking,
};

use super::{
    Applied, Shard,
    convert::{Twin, snapshot_meta},
};
use crate::{
    disk::Snapshots,
    state::{self, FEATURE_LEVEL, State, Verdicts, keyspace::Stamp},
    work,
};

#[derive(Clone)]
pub struct Machine {
    state: Arc<RwLock<State>>,
    snapshots: Arc<Snapshots>,
    /// Told of each map that shard 0 applies.
    maps: watch::Sender<Option<Arc<ClusterMap>>>,
}

impl Machine {
    pub fn new(
        state: Arc<RwLock<State>>,
        snapshots: Arc<Snapshots>,
        maps: watch::Sender<Option<Arc<ClusterMap>>>,
    ) -> Self {
        Self { state, snapshots, maps }
    }

    async fn apply_entry(&self, entry: EntryOf<Shard>) -> io::Result<Verdicts> {
        let id = Twin::of(&entry.log_id);
        let proposal = match &entry.payload {
            EntryPayload::Normal(proposed) => Some(Proposal::decode(proposed.bytes.clone())?),
            _ => None,
        };
        let mut state = self.state.write().await;
        state.applied = Some(id);
        if let EntryPayload::Membership(membership) = &entry.payload {
            (state.membership_id, state.membership) = (Some(id), Twin::of(membership));
        }
        let Some(proposal) = proposal else { return Ok(Verdicts::new()) };
        // Skipping what a later release wrote would make this replica differ from the others.
        let action = proposal.action.as_ref().ok_or_else(|| io::Error::other("an entry needs a later release"))?;
        let stamp = Stamp { term: id.term, index: id.index };
        let verdicts = work::in_place(state::is_heavy(action), || state.apply(proposal, stamp));
        self.notice(&state).map(|()| verdicts)
    }

    fn notice(&self, state: &State) -> io::Result<()> {
        if state.feature_level > FEATURE_LEVEL {
            return Err(io::Error::other(format!("feature level {} needs a later release", state.feature_level)));
        }
        if let Some(map) = &state.map {
            self.maps.send_if_modified(|told| told.replace(map.clone()).is_none_or(|old| !Arc::ptr_eq(&old, map)));
        }
        Ok(())
    }

    async fn snapshot(&self) -> SnapshotOf<Shard, State> {
        let state = self.state.read().await.clone();
        Snapshot { meta: snapshot_meta(&state), snapshot: state }
    }
}

impl RaftStateMachine<Shard> for Machine {
    type SnapshotData = State;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Shard>>, StoredMembershipOf<Shard>)> {
        let meta = snapshot_meta(&*self.state.read().await);
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Shard>>> + Unpin + Send,
    {
        let mut bytes = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            if let EntryPayload::Normal(proposed) = &entry.payload {
                bytes += proposed.bytes.len();
            }
            let verdicts = self.apply_entry(entry).await?;
            if let Some(responder) = responder {
                responder.send(Applied(verdicts));
            }
            // A long backlog must not keep heartbeats and reads waiting.
            if bytes > work::LIGHT_BYTES {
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
    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Shard>, new: State) -> io::Result<()> {
        self.notice(&new)?;
        let (snapshots, copy) = (self.snapshots.clone(), new.clone());
        spawn_blocking(move || snapshots.write(copy)).await?.map_err(io::Error::other)?;
        let old = mem::replace(&mut *self.state.write().await, new);
        spawn_blocking(|| drop(old));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Shard, State>>> {
        Ok(Some(self.snapshot().await).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Shard> for Machine {
    type SnapshotData = State;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Shard, State>> {
        Ok(self.snapshot().await)
    }
}
