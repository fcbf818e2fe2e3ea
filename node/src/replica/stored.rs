//! What a replica keeps on disk: its log and its snapshot, which together cover every entry.

use std::sync::Arc;

use bitshard_cluster::{
    Environment,
    environment::Threads,
    node_status::{LogId, Membership},
};
use bitshard_core::{FeatureLevel, NodeId};

use crate::{
    Error,
    disk::{
        Folder, Log, Snapshots,
        log::{Payload, Vote},
    },
    state::State,
};

#[derive(Clone)]
pub struct Stored {
    pub log: Log,
    pub snapshots: Arc<Snapshots>,
    folder: Arc<Folder>,
    threads: Threads,
}

impl Stored {
    /// Opens the log, loads the snapshot's state, and checks that no entry is missing between the two.
    pub async fn open(folder: Arc<Folder>, env: &Environment) -> Result<(Self, State), Error> {
        let (threads, hasher) = (env.threads.clone(), env.random.id());
        let load = move || {
            let (snapshots, log) = (folder.snapshots(), folder.open_log(threads.clone())?);
            let state = snapshots.read(hasher)?;
            if state.level > FeatureLevel::LATEST {
                return Err(Error::UnknownFeatures { path: folder.path().to_owned(), level: state.level });
            }
            if LogId::index_after(log.state().purged) > snapshots.next_index() {
                return Err(Error::damaged(snapshots.path(), "it is missing, or older than the start of the log"));
            }
            Ok((Self { log, snapshots: Arc::new(snapshots), folder, threads }, state))
        };
        env.threads.blocking(load).await
    }

    /// Rewrites a stopped replica's log so that the replica is its shard's only voter. It will then commit whatever its
    /// log holds.
    pub async fn make_sole_voter(folder: Arc<Folder>, env: &Environment, node: NodeId) -> Result<(), Error> {
        let (Self { log, folder, .. }, State { applied, .. }) = Self::open(folder, env).await?;
        let rewrite = move || {
            if let Some(applied) = applied.filter(|&applied| log.state().last < Some(applied)) {
                log.remove_through(applied)?;
            }
            let (vote, last) = (log.state().vote, log.state().last);
            let term = vote.map_or(0, |vote| vote.term).max(last.map_or(0, |last| last.term)) + 1;
            let id = LogId { term, leader: node, index: LogId::index_after(last) };
            log.save_vote(Vote { term, node, committed: false })?;
            log.append([(id, Payload::Membership(Membership::of_voters([node].into())))])?;
            log.sync_blocking()
        };
        env.threads.blocking(rewrite).await.map_err(Error::io(folder.path()))
    }

    pub fn disk_bytes(&self) -> u64 {
        self.log.disk_bytes() + self.snapshots.disk_bytes()
    }

    /// Returns the error for a replica that has failed, which names its folder.
    pub fn failed(&self, cause: impl ToString) -> Error {
        Error::Failed { path: self.folder.path().to_owned(), cause: cause.to_string() }
    }

    /// Waits for the writes in progress, and allows no more.
    pub async fn close(&self) {
        let (log, snapshots) = (self.log.clone(), self.snapshots.clone());
        self.threads.blocking(move || (log.close(), snapshots.close())).await;
    }
}
