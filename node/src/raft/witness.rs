//! Noticing that a replica has *reverted*: it lacks entries that it once acknowledged, as after its folder has been
//! restored from an older copy. Such a replica has broken the promises that Raft rests on, and cannot tell by itself.
//!
//! So the replicas are each other's witnesses. The leader notes how many committed entries each has held, every append,
//! candidacy and ballot passes those counts on, and a replica checks its own count before Raft sees the message.
//!
//! - A committed entry never leaves a sound log, so a sound replica never falls short of its count.
//! - A replica that has reverted takes no further part under its id: it sends nothing, and refuses everything.
//! - It gives up its data only to a peer that has as much. So a shard's best copy always remains, to be salvaged.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{
    Directory,
    environment::Threads,
    node_status::{Identity, LogId},
};
use bitshard_core::{FeatureLevel, NodeId};
use bitshard_proto::internal as pb;
use openraft::async_runtime::WatchReceiver;
use tokio::{sync::watch, time::sleep};
use tonic::Status;

use super::{Raft, StateView};
use crate::{
    disk::testimony::{Testimony, TestimonyFile},
    replica::Stored,
};

const SAVE_EVERY: Duration = Duration::from_secs(1);

pub struct Witness {
    testimony: watch::Sender<Testimony>,
    /// Whether the replica has reverted, and a peer has all that it has.
    is_superseded: watch::Sender<bool>,
    file: Arc<TestimonyFile>,
    stored: Stored,
    directory: Arc<Directory>,
    threads: Threads,
}

/// The sender of a message, with what the message shows of its log.
#[derive(Clone, Copy)]
pub enum Sender {
    Leader { committed_entries: u64 },
    Voter { last_log: Option<LogId> },
}

impl Witness {
    pub async fn open(
        identity: Identity,
        file: TestimonyFile,
        stored: &Stored,
        directory: &Arc<Directory>,
        threads: &Threads,
    ) -> Self {
        let (file, stored, directory, threads) = (Arc::new(file), stored.clone(), directory.clone(), threads.clone());
        let read = file.clone();
        let testimony = watch::Sender::new(threads.blocking(move || read.read(identity)).await);
        let witness = Self { testimony, is_superseded: Default::default(), file, stored, directory, threads };
        if witness.has_reverted() {
            tracing::warn!("the folder is known to be an older copy; this node does not vote");
        }
        witness
    }

    pub fn has_reverted(&self) -> bool {
        self.testimony.borrow().has_reverted
    }

    /// Fails if this replica must take no part in its shard.
    pub fn check(&self) -> Result<(), Status> {
        if self.has_reverted() { Err(Status::unavailable("its folder is an older copy")) } else { Ok(()) }
    }

    /// Returns the counts to send with a message.
    pub fn counts(&self) -> Vec<pb::Held> {
        self.testimony.borrow().counts()
    }

    /// Takes the counts that have come with a message, and fails if Raft must not see that message.
    pub fn hear(&self, counts: &[pb::Held], sender: Sender) -> Result<(), Status> {
        let (me, last) = (self.testimony.borrow().identity.node, self.stored.log.state().last);
        // A snapshot from the leader is acknowledged before the log has moved up to it.
        let entries = LogId::index_after(last).max(self.stored.snapshots.next_index());
        if counts.iter().any(|held| NodeId(held.node) == me && held.entries > entries) {
            self.note_reverted();
        }
        let has_as_much = match sender {
            Sender::Leader { committed_entries } => committed_entries >= entries,
            // Two voters with equal logs must not each give way to the other.
            Sender::Voter { last_log } => last_log > last && LogId::index_after(last_log) >= entries,
        };
        if has_as_much && self.has_reverted() {
            self.is_superseded.send_replace(true);
        }
        self.raise(counts.iter().map(|held| (NodeId(held.node), held.entries)));
        self.check()
    }

    /// Takes this replica out of its shard for good, because its log lacks entries that it has acknowledged.
    pub fn note_reverted(&self) {
        if self.testimony.send_if_modified(|testimony| !std::mem::replace(&mut testimony.has_reverted, true)) {
            tracing::warn!("the folder is an older copy, which lacks entries that it had; this node no longer votes");
        }
    }

    /// On a leader, notes how many committed entries each replica has synced.
    pub fn note_progress(&self, raft: &Raft) {
        let data = raft.data_metrics().borrow_watched().clone();
        // A node that is alone has no witness, and may acknowledge entries that it has not synced.
        let synced = data.replication.filter(|replicas| replicas.len() > 1).into_iter().flatten();
        self.raise(synced.filter_map(|(node, id)| Some((node, id?.index.min(data.last_applied?.index) + 1))));
    }

    /// Keeps counts only for the shard's members, which bounds their number.
    fn raise(&self, counts: impl Iterator<Item = (NodeId, u64)>) {
        let map = self.directory.map();
        self.testimony.send_if_modified(|testimony| {
            let shard = testimony.identity.assignment.and_then(|own| map.as_ref()?.shard(own.shard));
            testimony.raise(counts, |node| shard.is_some_and(|shard| shard.member(node).is_some()))
        });
    }

    /// Waits until the replica has reverted, and its data is of no more use to its shard.
    pub async fn superseded(&self) {
        let _ = self.is_superseded.subscribe().wait_for(|&is_superseded| is_superseded).await;
    }

    /// Keeps the testimony on disk, from the feature level that has a file for it.
    pub async fn keep_saving(self: Arc<Self>, state: StateView) {
        let mut changes = self.testimony.subscribe();
        loop {
            if changes.changed().await.is_ok() {
                let (file, testimony) = (self.file.clone(), changes.borrow_and_update().clone());
                let may_write = state.read().await.level >= FeatureLevel::TWO;
                if !may_write || self.threads.blocking(move || file.write(&testimony)).await.is_err() {
                    // The level may yet rise, and a full disk may get room.
                    changes.mark_changed();
                }
            }
            sleep(SAVE_EVERY).await;
        }
    }
}
