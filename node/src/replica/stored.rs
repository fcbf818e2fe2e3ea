//! What a replica keeps on disk: its log and its snapshot, which together cover every entry.

use std::{io, sync::Arc, time::Duration};

use bitshard_bitmap::stored::Damage;
use bitshard_cluster::{
    environment::Threads,
    node_status::{LogId, Membership},
};
use bitshard_core::{FeatureLevel, NodeId};
use tokio::time::sleep;

use super::damaged_keys::drop_damaged_keys;
use crate::{
    Config, Error,
    disk::{Folder, Log, Snapshots, log::Payload},
    state::State,
};

const UPKEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Stored {
    pub log: Log,
    pub snapshots: Arc<Snapshots>,
    folder: Arc<Folder>,
    threads: Threads,
}

impl Stored {
    /// Opens the log, loads the snapshot's state, and checks that no entry is missing between the two.
    pub async fn open(folder: Arc<Folder>, node: NodeId, config: &Config) -> Result<(Self, State), Error> {
        let (env, accepts_loss) = (&config.environment, config.accepts_log_loss);
        let (threads, hasher) = (env.threads.clone(), env.random.id());
        let (snapshots, drops_damaged) =
            (folder.snapshots(&env.random, config.min_stored_bytes), config.drops_damaged_keys);
        let load = move || {
            let mut state = snapshots.read(hasher)?;
            if state.level > FeatureLevel::LATEST {
                return Err(Error::UnknownFeatures { path: folder.path().to_owned(), level: state.level });
            }
            let log = match folder.open_log(node, threads.clone()) {
                Err(damage @ Error::Damaged { .. }) if accepts_loss => {
                    tracing::warn!(%damage, "going on with what is left of the log; remove --accept-log-loss now");
                    repair_log(&folder, node, state.applied, threads.clone())?
                }
                Err(damage @ Error::Damaged { .. }) => return Err(Error::LogLoss(damage.into())),
                opened => opened?,
            };
            if LogId::index_after(log.state().purged) > snapshots.next_index() {
                return Err(Error::damaged(snapshots.path(), "it is missing, or older than the start of the log"));
            }
            snapshots.segments.remove_strays()?;
            if drops_damaged
                && is_alone(&folder, node)?
                && drop_damaged_keys(&mut state, &log).map_err(Error::io(folder.path()))?
            {
                snapshots.write(state.clone())?;
            }
            Ok((Self { log, snapshots: Arc::new(snapshots), folder, threads }, state))
        };
        env.threads.blocking(load).await
    }

    /// Rewrites a stopped replica's log so that the replica is its shard's only voter. It will then commit whatever its
    /// log holds.
    pub async fn make_sole_voter(folder: Arc<Folder>, node: NodeId, config: &Config) -> Result<(), Error> {
        let (Self { log, folder, threads, .. }, State { applied, .. }) = Self::open(folder, node, config).await?;
        let rewrite = move || {
            if let Some(applied) = applied.filter(|&applied| log.state().last < Some(applied)) {
                log.remove_through(applied)?;
            }
            append_sole_voter(&log, node)
        };
        threads.blocking(rewrite).await.map_err(Error::io(folder.path()))
    }

    /// Returns where a stopped replica's log ends, whatever has become of its snapshot.
    pub async fn last_logged(folder: Arc<Folder>, node: NodeId, config: &Config) -> Result<Option<LogId>, Error> {
        let threads = config.environment.threads.clone();
        threads.clone().blocking(move || Ok(folder.open_log(node, threads)?.state().last)).await
    }

    /// Every second, records the log's reach, so that the next start notices the loss of anything older. It also
    /// refills the reserve, and looks after the segments' files. The replica goes on after a failure of any of that.
    pub async fn keep_up(self) {
        loop {
            let Self { log, snapshots, folder, .. } = self.clone();
            let upkeep = move || {
                snapshots.segments.remove_unused();
                snapshots.segments.look_at_files();
                log.record_reach().and(folder.refill_reserve())
            };
            if let Err(error) = self.threads.blocking(upkeep).await {
                tracing::warn!(%error, "cannot keep up the data folder");
            }
            sleep(UPKEEP_EVERY).await;
        }
    }

    pub fn has_damage(&self) -> bool {
        self.snapshots.segments.damage().is_some()
    }

    pub fn free_bytes(&self) -> u64 {
        self.folder.free_bytes()
    }

    pub fn disk_bytes(&self) -> u64 {
        self.log.disk_bytes() + self.snapshots.disk_bytes()
    }

    /// Returns the error for a replica that has failed, which names the damaged file or else the folder.
    pub fn failed(&self, cause: impl ToString, damage: Option<&Damage>) -> Error {
        let failed = || Error::Failed { path: self.folder.path().to_owned(), cause: cause.to_string() };
        damage.cloned().map_or_else(failed, Error::WriteNeedsSegment)
    }

    /// Waits for the writes in progress, and allows no more.
    pub async fn close(&self) {
        let (log, snapshots) = (self.log.clone(), self.snapshots.clone());
        self.threads.blocking(move || (log.close(), snapshots.close())).await;
    }
}

fn is_alone(folder: &Folder, node: NodeId) -> Result<bool, Error> {
    Ok(folder.read_map()?.shards.iter().any(|shard| shard.members.iter().map(|member| member.id).eq([node])))
}

fn repair_log(folder: &Folder, node: NodeId, covered: Option<LogId>, threads: Threads) -> Result<Log, Error> {
    let log = folder.repair_log(node, covered, threads)?;
    // Even the entry that made the node a voter is lost, and no other node can send it.
    if is_alone(folder, node)? && log.state().last.is_none() {
        append_sole_voter(&log, node).map_err(Error::io(folder.path()))?;
    }
    Ok(log)
}

fn append_sole_voter(log: &Log, node: NodeId) -> io::Result<()> {
    let term = log.vote_in_new_term(node, 0)?;
    let id = LogId { term, leader: node, index: LogId::index_after(log.state().last) };
    log.append([(id, Payload::Membership(Membership::of_voters([node].into())))])?;
    log.sync_blocking()
}
