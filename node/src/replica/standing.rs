//! Whether this replica leads, serves and is up to date.
//!
//! This only decides where callers are sent. No promise rests on it: a write needs a majority to log it, and a read
//! needs a majority to confirm the leader.

use std::{sync::Arc, time::Duration};

use bitshard_proto::internal::refusal::Reason;
use openraft::{Instant as _, async_runtime::WatchReceiver};
use tokio::time::{Instant, sleep};

use super::Replica;

/// A leader that no majority has answered for this long turns its callers away.
const QUORUM_PATIENCE: Duration = Duration::from_secs(1);
/// A follower is up to date if it has heard from a leader this recently, and is no further behind than this.
const LEADER_PATIENCE: Duration = Duration::from_secs(2);
const CURRENT_LAG_ENTRIES: u64 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// The term in which it leads, if it does.
    pub led_term: Option<u64>,
    /// It leads, and the map says that its shard is founded. So a shard that the map calls unfounded has no data.
    pub is_serving: bool,
    /// Another node that leads; zero if none is known.
    pub other_leader: u64,
    pub is_current: bool,
}

impl Standing {
    pub fn refusal(&self) -> Reason {
        Reason::NotLeader(self.other_leader)
    }

    pub(super) fn resign(&mut self) {
        *self = Self { other_leader: self.other_leader, ..Self::default() };
    }
}

impl Replica {
    pub fn standing(&self) -> Standing {
        *self.standing.borrow()
    }

    pub fn check_serving(&self) -> Result<(), Reason> {
        let standing = self.standing();
        if standing.is_serving { Ok(()) } else { Err(standing.refusal()) }
    }

    /// Waits for a standing that passes the test.
    pub async fn stands(&self, test: impl Fn(&Standing) -> bool) -> Standing {
        self.standing.subscribe().wait_for(test).await.map(|standing| *standing).unwrap_or_default()
    }

    /// Runs `work` for as long as this replica leads in the term in which it began.
    pub async fn while_leading<T>(&self, work: impl Future<Output = Result<T, Reason>>) -> Result<T, Reason> {
        let standing = self.standing();
        if standing.led_term.is_none() {
            return Err(standing.refusal());
        }
        tokio::select! {
            biased;
            done = work => done,
            later = self.stands(|later| later.led_term != standing.led_term) => Err(later.refusal()),
        }
    }

    pub fn hear_leader(&self, committed_index: u64) {
        *self.heard.lock().expect("no holder panics") = Some((Instant::now(), committed_index));
    }

    pub(super) async fn keep_standing(self: Arc<Self>) {
        let (mut server, mut maps) = (self.raft.server_metrics(), self.host.shards.watch_map());
        let (mut is_founded, mut last_leader, mut leader_since) = (false, None, Instant::now());
        loop {
            is_founded = is_founded || self.state.read().await.incarnation == self.target.incarnation;
            let now = server.borrow_watched().clone();
            let (term, leader) = (now.vote.leader_id.term, now.current_leader);
            if leader.is_some() && last_leader != Some((term, leader)) {
                (last_leader, leader_since) = (Some((term, leader)), Instant::now());
                self.host.metrics.leader_changes.inc();
                tracing::info!(
                    shard = self.shard,
                    term,
                    is_leader = now.state.is_leader(),
                    "the shard has a new leader"
                );
            }
            let data = self.raft.data_metrics().borrow_watched().clone();
            let has_quorum = now.membership_config.voter_ids().eq([self.target.node])
                || leader_since.elapsed() < QUORUM_PATIENCE
                || data.last_quorum_acked.is_some_and(|acked| acked.into_inner().elapsed() < QUORUM_PATIENCE);
            let leads = now.state.is_leader() && has_quorum;
            let heard = self.heard.lock().expect("no holder panics").filter(|(at, _)| at.elapsed() < LEADER_PATIENCE);
            let applied = data.last_applied.map_or(0, |applied| applied.index);
            let is_caught_up = heard.is_some_and(|(_, committed)| committed <= applied + CURRENT_LAG_ENTRIES);
            let map = maps.borrow_and_update().clone().unwrap_or_default();
            let new = Standing {
                led_term: leads.then_some(term),
                is_serving: leads && is_founded && map.shards.get(self.shard as usize).is_some_and(|info| info.founded),
                other_leader: leader.filter(|&leader| leader != self.target.node).unwrap_or(0),
                is_current: is_founded && (leads || is_caught_up),
            };
            self.standing.send_if_modified(|old| std::mem::replace(old, new) != new);
            self.host.metrics.is_leader.set(leads.into());
            self.host.metrics.has_leader.set((leads || heard.is_some()).into());
            tokio::select! {
                Ok(()) = server.changed() => {}
                Ok(()) = maps.changed() => {}
                () = sleep(Duration::from_millis(if is_founded { 100 } else { 5 })) => {}
            }
        }
    }
}
