//! Starting a replica from its folder, founding its shard, and stopping it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bitshard_proto::{
    internal::{Assignment, ClusterMap, Found, LogId, Membership, Payload, Vote, Voters, proposal::Action},
    net::Target,
    slot::SlotSet,
};
use openraft::async_runtime::WatchReceiver;
use tokio::{
    sync::{RwLock, mpsc, watch},
    task::{JoinSet, spawn_blocking},
    time::sleep,
};
use tracing::Instrument;

use super::Replica;
use crate::{
    Error, controller,
    disk::{Folder, Log, Snapshots},
    gather::Gatherer,
    host::Host,
    raft::{self, LogStore, Machine, Network, Raft},
    state::{FEATURE_LEVEL, State},
};

/// How many messages from routers may wait for the log, and as many for a read barrier. Then their streams wait.
const QUEUED_JOBS: usize = 1024;
const FOUNDING_POLL: Duration = Duration::from_millis(5);

/// Opens the snapshot and the log, and checks that nothing is missing between them.
fn load(folder: &Folder) -> Result<(State, Snapshots, Log), Error> {
    let (snapshots, log) = (folder.snapshots(), folder.open_log()?);
    let state = snapshots.read()?;
    if state.feature_level > FEATURE_LEVEL {
        return Err(Error::UnknownFeatures { path: folder.path().to_owned(), level: state.feature_level });
    }
    let purged = log.marks().map_err(Error::io(folder.path()))?.purged;
    if purged.is_some_and(|purged| purged.index >= snapshots.next_index()) {
        return Err(Error::damaged(snapshots.path(), "it is missing, or older than the start of the log"));
    }
    Ok((state, snapshots, log))
}

impl Replica {
    /// With the tasks that keep it going.
    pub async fn open(host: Arc<Host>, node: u64, assignment: Assignment) -> Result<(Arc<Self>, JoinSet<()>), Error> {
        let folder = host.folder.clone();
        let (state, snapshots, log) = spawn_blocking(move || load(&folder)).await??;
        let Assignment { cluster, shard, incarnation } = assignment;
        let (target, (map_sender, maps)) = (Target { cluster, incarnation, node }, watch::channel(state.map.clone()));
        let (state, snapshots) = (Arc::new(RwLock::new(state)), Arc::new(snapshots));
        let raft = Raft::new(
            node,
            raft::config(),
            Network { shards: host.shards.clone(), target },
            LogStore::new(log.clone(), host.metrics.fsync_seconds.clone()),
            Machine::new(state.clone(), snapshots.clone(), map_sender),
        );
        let raft = raft.await.map_err(|error| failed(&host, error))?;
        // Nobody else could be elected, so there is no need to wait.
        if raft.voter_ids().eq([node]) {
            raft.trigger().elect(false).await.map_err(|error| failed(&host, error))?;
        }
        let ((writes, write_jobs), (reads, read_jobs)) = (mpsc::channel(QUEUED_JOBS), mpsc::channel(QUEUED_JOBS));
        let this = Arc::new(Self {
            gatherer: Gatherer::new(host.config.cache_bytes, host.metrics.clone()),
            disk_free_bytes: host.folder.free_bytes().into(),
            host,
            shard,
            target,
            raft,
            state,
            log,
            snapshots,
            writes,
            reads,
            standing: watch::Sender::default(),
            heard: Default::default(),
            tickets: Default::default(),
            has_unsynced_entries: false.into(),
            forwarded: 0.into(),
            ticking: Default::default(),
            sending_slots: Default::default(),
        });
        this.update_gauges().await;
        tracing::info!(shard, keys = this.host.metrics.keys.get(), "the replica has loaded its data");

        let mut tasks = JoinSet::new();
        tasks.spawn(this.clone().keep_standing().in_current_span());
        tasks.spawn(this.clone().keep_writing(write_jobs).in_current_span());
        tasks.spawn(this.clone().keep_reading(read_jobs).in_current_span());
        tasks.spawn(this.clone().keep_up(maps).in_current_span());
        if shard == 0 {
            tasks.spawn(controller::run(this.clone()).in_current_span());
        }
        Ok((this, tasks))
    }

    /// Rewrites a stopped replica's log so that it is its shard's only voter. Whatever its log holds will be committed.
    pub fn make_sole_voter(folder: &Folder, node: u64) -> Result<(), Error> {
        let (state, _, log) = load(folder)?;
        let rewrite = || {
            if let Some(applied) = state.applied.filter(|applied| log.is_behind(applied)) {
                log.remove_through(applied)?;
            }
            let marks = log.marks()?;
            let term = marks.vote.unwrap_or_default().term.max(marks.last.unwrap_or_default().term) + 1;
            let id = LogId { term, leader: node, index: marks.last.map_or(0, |last| last.index + 1) };
            let membership = Membership { configs: vec![Voters { ids: vec![node] }], nodes: vec![node] };
            log.save_vote(Vote { term, node, committed: false })?;
            log.append([(id, Payload { proposal: None, membership: Some(membership) })])?;
            log.sync_blocking()
        };
        rewrite().map_err(Error::io(folder.path()))
    }

    /// Returns once the state is this incarnation's. Only the first member of a new shard starts its Raft group.
    pub(super) async fn found(&self) {
        while self.state.read().await.incarnation != self.target.incarnation {
            let map = self.host.shards.map().unwrap_or_default();
            let info = map.shards.get(self.shard as usize).filter(|info| info.incarnation == self.target.incarnation);
            let founder = info.filter(|info| !info.founded).and_then(|info| info.members.first());
            if founder.is_some_and(|first| first.id == self.target.node)
                && self.raft.is_initialized().await == Ok(false)
            {
                let _ = self.raft.initialize(BTreeSet::from([self.target.node])).await;
            }
            if info.is_none() || self.propose(Action::Found(self.founding(&map))).await.is_err() {
                sleep(FOUNDING_POLL).await;
            }
        }
    }

    fn founding(&self, map: &ClusterMap) -> Found {
        let moving_slots = map.moving.as_ref().map(|step| step.slots.clone()).unwrap_or_default();
        let mut slots = map.slots_of(self.shard);
        slots.subtract(&SlotSet::from_bytes(&moving_slots));
        Found {
            feature_level: FEATURE_LEVEL,
            slots: slots.to_bytes(),
            moving_slots,
            finished_epoch: map.moving.as_ref().map_or(map.epoch, |step| step.epoch.saturating_sub(1)),
            map: (self.shard == 0).then(|| map.clone()),
            incarnation: self.target.incarnation,
        }
    }

    /// Waits for Raft to stop by itself, as it does when the log cannot be written.
    pub async fn failure(&self) -> Error {
        let mut server = self.raft.server_metrics();
        while server.changed().await.is_ok() {}
        let running = self.raft.metrics().borrow_watched().running_state.clone();
        failed(&self.host, running.err().map_or("Raft stopped".into(), |fatal| fatal.to_string()))
    }

    /// After this nothing touches the folder, though calls in progress may still hold the replica.
    pub async fn close(&self) -> Result<(), Error> {
        self.standing.send_modify(|standing| standing.resign());
        let _ = self.raft.shutdown().await;
        let (log, snapshots) = (self.log.clone(), self.snapshots.clone());
        Ok(spawn_blocking(move || (log.close(), snapshots.close())).await.map(drop)?)
    }
}

fn failed(host: &Host, cause: impl ToString) -> Error {
    Error::Failed { path: host.folder.path().to_owned(), cause: cause.to_string() }
}
