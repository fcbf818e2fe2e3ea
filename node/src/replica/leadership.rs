//! Whether this replica leads, serves and is up to date, and a leader's heartbeats.
//!
//! The status only decides where callers are sent. No promise rests on it: a write needs a majority to log it, and a read
//! needs a majority to confirm the leader.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bitshard_cluster::{Directory, peers::Target};
use bitshard_core::{NodeId, Refusal, ShardId};
use openraft::{Instant as _, async_runtime::WatchReceiver};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::trail::Trail;
use crate::{
    metrics::Metrics,
    raft::{Raft, StateView, Timings, Witness},
    state::State,
};

/// A follower is up to date if it hears from a leader, and is no further than this behind that leader's [`Trail`].
const CURRENT_LAG_ENTRIES: u64 = 256;
/// How often the status is worked out again when nothing announces a change: usually, and until the shard is founded.
const REFRESH_EVERY: Duration = Duration::from_millis(100);
const FOUNDING_REFRESH_EVERY: Duration = Duration::from_millis(5);

pub struct Leadership {
    raft: Raft,
    witness: Arc<Witness>,
    shard: ShardId,
    me: Target,
    timings: Timings,
    status: watch::Sender<LeaderStatus>,
    /// When a leader last sent entries that fitted this log, and how far that leader had committed.
    last_append: Mutex<Option<(Instant, u64)>>,
    /// `None` while no leader is known.
    trail: Mutex<Option<Trail>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaderStatus {
    /// The term in which this replica leads, if it does.
    pub led_term: Option<u64>,
    /// The replica leads, and the map says that its shard is founded. Because a replica takes no data before that, a
    /// shard that the map calls unfounded has none.
    pub is_serving: bool,
    /// The leader, if that is another node and is known.
    pub other_leader: Option<NodeId>,
    /// The shard is founded, and this replica leads it, or votes in it and has caught up with its leader.
    pub is_current: bool,
}

impl LeaderStatus {
    /// Returns the refusal that sends a caller to the leader.
    pub fn refusal(&self) -> Refusal {
        Refusal::NotLeader(self.other_leader)
    }
}

impl Leadership {
    pub fn new(raft: Raft, witness: &Arc<Witness>, shard: ShardId, me: Target, timings: Timings) -> Self {
        let (status, last_append, trail) = Default::default();
        Self { raft, witness: witness.clone(), shard, me, timings, status, last_append, trail }
    }

    pub fn status(&self) -> LeaderStatus {
        *self.status.borrow()
    }

    pub fn check_serving(&self) -> Result<(), Refusal> {
        let status = self.status();
        if status.is_serving { Ok(()) } else { Err(status.refusal()) }
    }

    /// Waits until the status passes a test, and returns it.
    pub async fn wait_until(&self, test: impl Fn(&LeaderStatus) -> bool) -> LeaderStatus {
        *self.status.subscribe().wait_for(test).await.expect("the sender lives as long as `self`")
    }

    /// Runs `work` for as long as this replica leads in the term in which the work began.
    pub async fn while_leading<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        let status = self.status();
        if status.led_term.is_none() {
            return Err(status.refusal());
        }
        tokio::select! {
            biased;
            done = work => done,
            later = self.wait_until(|later| later.led_term != status.led_term) => Err(later.refusal()),
        }
    }

    /// Returns whether this node is the only one in the shard, with not even a learner beside it.
    pub fn is_alone(&self, state: &State) -> bool {
        state.membership.nodes.iter().eq([&self.me.node])
    }

    /// Notes that a leader has just sent entries, or a heartbeat, and how far it has committed.
    pub fn heard_from_leader(&self, committed_index: u64) {
        *self.last_append.lock().expect("no holder panics") = Some((Instant::now(), committed_index));
    }

    /// Returns where the leader's log was a moment ago, if a leader is known.
    pub fn trailing_index(&self) -> Option<u64> {
        self.trail.lock().expect("no holder panics").map(|trail| trail.index)
    }

    fn follow_leader(&self, index: Option<u64>) {
        let (mut trail, now) = (self.trail.lock().expect("no holder panics"), Instant::now());
        *trail = index.map(|index| trail.unwrap_or(Trail::new(index, now)).follow(index, now, self.timings.lease()));
    }

    pub(super) async fn keep_sending_heartbeats(self: Arc<Self>) {
        let server = self.raft.server_metrics();
        loop {
            sleep(self.timings.heartbeat_interval()).await;
            if server.borrow_watched().state.is_leader() {
                self.witness.note_progress(&self.raft);
                let _ = self.raft.trigger().heartbeat().await;
            }
        }
    }

    /// Turns callers away from now on. [`Self::keep_current`] must have been stopped.
    pub(super) fn resign(&self) {
        self.status
            .send_modify(|status| *status = LeaderStatus { other_leader: status.other_leader, ..Default::default() });
    }

    pub(super) async fn keep_current(
        self: Arc<Self>,
        state: StateView,
        directory: Arc<Directory>,
        metrics: Arc<Metrics>,
    ) {
        let (mut server, mut maps) = (self.raft.server_metrics(), directory.watch_map());
        let (mut is_founded, mut last_leader, mut leader_since) = (false, None, Instant::now());
        // A leader that no majority has answered for this long turns its callers away.
        let patience = self.timings.failover();
        loop {
            is_founded = is_founded || state.read().await.incarnation == Some(self.me.incarnation);
            let now = server.borrow_watched().clone();
            let (term, leader, is_leader) = (now.vote.leader_id.term, now.current_leader, now.state.is_leader());
            if leader.is_some() && last_leader != Some((term, leader)) {
                (last_leader, leader_since) = (Some((term, leader)), Instant::now());
                metrics.leader_changes.inc();
                tracing::info!(shard = self.shard.number(), term, is_leader, "the shard has a new leader");
            }
            let data = self.raft.data_metrics().borrow_watched().clone();
            let has_quorum = now.membership_config.voter_ids().eq([self.me.node])
                || leader_since.elapsed() < patience
                || data.last_quorum_acked.is_some_and(|acked| acked.into_inner().elapsed() < patience);
            // A copy from a time when the shard had one node would otherwise lead by itself.
            let is_sound = !self.witness.has_reverted();
            let leads = is_leader && has_quorum && is_sound;
            let last_append = *self.last_append.lock().expect("no holder panics");
            let committed = last_append.filter(|(at, _)| at.elapsed() < 2 * patience).map(|(_, index)| index);
            self.follow_leader(if is_leader { data.last_log.map(|last| last.index) } else { committed });
            let applied = data.last_applied.map_or(0, |applied| applied.index);
            let is_caught_up =
                !is_leader && self.trailing_index().is_some_and(|index| index <= applied + CURRENT_LAG_ENTRIES);
            // While the voters are changing, the old set must agree too, and a new voter adds nothing to that.
            let configs = now.membership_config.membership().get_joint_config();
            let is_voter = !configs.is_empty() && configs.iter().all(|voters| voters.contains(&self.me.node));
            let map = maps.borrow_and_update().clone();
            let is_founded_on_map = map.is_some_and(|map| map.shard(self.shard).is_some_and(|info| info.founded));
            let new = LeaderStatus {
                led_term: leads.then_some(term),
                is_serving: leads && is_founded && is_founded_on_map,
                other_leader: leader.filter(|&leader| leader != self.me.node),
                is_current: is_founded && (leads || (is_voter && is_caught_up && is_sound)),
            };
            self.status.send_if_modified(|old| std::mem::replace(old, new) != new);
            metrics.is_leader.set(leads.into());
            metrics.has_leader.set((leads || committed.is_some()).into());
            tokio::select! {
                Ok(()) = server.changed() => {}
                Ok(()) = maps.changed() => {}
                () = sleep(if is_founded { REFRESH_EVERY } else { FOUNDING_REFRESH_EVERY }) => {}
            }
        }
    }
}
