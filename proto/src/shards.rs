//! Finding the shard of a slot, and the leader of a shard, as routers and nodes both must.
//!
//! Everything here is a hint. Shards refuse what is not theirs, and the refusals correct the hints.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tonic::Status;

use crate::{
    internal::{AwaitMapRequest, ClusterMap, Member, Moved, Unreachable, refusal::Reason, shard_client::ShardClient},
    net::{Connection, Lane, Peers, Target, cause},
    slot::{SLOTS, Slot},
};

/// How long a node holds an `AwaitMap` call that it has no newer map for.
pub const MAP_POLL: Duration = Duration::from_secs(1);

/// A node that is thought to lead a shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub shard: u32,
    pub target: Target,
    pub address: String,
}

pub struct Shards {
    peers: Peers,
    map: watch::Sender<Option<Arc<ClusterMap>>>,
    hints: Mutex<Hints>,
}

/// The shard of each slot. It does not change, so that one key's commands are never split between two shards.
#[derive(Clone)]
pub struct Owners(Arc<Vec<u32>>);

impl Owners {
    pub fn of(&self, slot: Slot) -> u32 {
        self.0[slot.index()]
    }
}

impl Default for Owners {
    fn default() -> Self {
        Self(Arc::new(vec![0; SLOTS]))
    }
}

#[derive(Default)]
struct Hints {
    /// The map's owners, corrected by refusals.
    owners: Owners,
    /// By shard.
    leaders: HashMap<u32, u64>,
    /// By node id. They let a shard 0 whose nodes have all changed address find itself, and record the change.
    addresses: HashMap<u64, String>,
}

impl Shards {
    pub fn new(peers: Peers) -> Self {
        Self { peers, map: watch::Sender::new(None), hints: Mutex::default() }
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn map(&self) -> Option<Arc<ClusterMap>> {
        self.map.borrow().clone()
    }

    pub fn watch_map(&self) -> watch::Receiver<Option<Arc<ClusterMap>>> {
        self.map.subscribe()
    }

    /// Adopts a map if it is a newer one of the same cluster, and says whether it was.
    pub fn offer(&self, new: ClusterMap) -> bool {
        self.map.send_if_modified(|current| {
            let newer = current.as_ref().is_none_or(|old| old.cluster == new.cluster && old.epoch < new.epoch);
            if !newer || !new.is_valid() {
                return false;
            }
            let mut hints = self.hints();
            hints.owners = Owners(Arc::new(new.owners.clone()));
            if let Some(old) = current {
                for readdressed in new.members().filter(|&member| old.members().all(|before| before != member)) {
                    hints.addresses.remove(&readdressed.id);
                }
            }
            *current = Some(Arc::new(new));
            true
        })
    }

    /// Forgets the cluster, so that another one's map can be adopted.
    pub fn forget(&self) {
        self.map.send_replace(None);
        *self.hints() = Hints::default();
    }

    /// Prefers these addresses to the map's, until the map changes them.
    pub fn introduce(&self, members: Vec<Member>) {
        self.hints().addresses = members.into_iter().map(|member| (member.id, member.address)).collect();
    }

    pub fn address(&self, node: u64) -> Option<String> {
        let introduced = self.hints().addresses.get(&node).cloned();
        introduced.or_else(|| Some(self.map()?.members().find(|member| member.id == node)?.address.clone()))
    }

    pub fn owners(&self) -> Owners {
        self.hints().owners.clone()
    }

    /// Follows a shard's word on where a slot went, and says whether that was news.
    pub fn redirect(&self, moved: &Moved) -> bool {
        let shards = self.map().map_or(0, |map| map.shards.len());
        match (Slot::new(moved.slot), moved.to) {
            (Some(slot), Some(to)) if (to as usize) < shards => {
                std::mem::replace(&mut Arc::make_mut(&mut self.hints().owners.0)[slot.index()], to) != to
            }
            _ => false,
        }
    }

    /// The best guess at a shard's leader. `None` if the map has no such shard.
    pub fn route(&self, shard: u32) -> Option<Route> {
        let map = self.map()?;
        let info = map.shards.get(shard as usize)?;
        let hinted = self.hints().leaders.get(&shard).copied();
        let node = hinted.and_then(|id| info.member(id)).or(info.members.first())?.id;
        let target = Target { cluster: map.cluster, incarnation: info.incarnation, node };
        Some(Route { shard, target, address: self.address(node)? })
    }

    /// Records that a route failed. The next guess is `leader` if that is a member, and otherwise the next member.
    pub fn missed(&self, route: &Route, leader: u64) {
        let Some(map) = self.map() else { return };
        let Some(info) = map.shards.get(route.shard as usize) else { return };
        let mut hints = self.hints();
        let current = hints.leaders.get(&route.shard).and_then(|&id| info.member(id)).or(info.members.first());
        // Many callers report the same failure; only the first may move the guess on.
        if current.is_some_and(|member| member.id == route.target.node) {
            let next = info.members.iter().skip_while(|member| member.id != route.target.node).nth(1);
            if let Some(member) = info.member(leader).or(next).or(info.members.first()) {
                hints.leaders.insert(route.shard, member.id);
            }
        }
    }

    /// Calls a shard's leader, and again after each failure to reach it, until `deadline`. An attempt that has
    /// begun is not cut short. Any other refusal is returned at once, so `call` must be safe to repeat.
    pub async fn call<T, F: Future<Output = Result<T, Status>>>(
        &self,
        shard: u32,
        lane: Lane,
        deadline: Instant,
        mut call: impl FnMut(ShardClient<Connection>) -> F,
    ) -> Result<T, Reason> {
        let mut backoff = Backoff::until(deadline);
        loop {
            let Some(route) = self.route(shard) else { return Err(Reason::Moved(Moved::default())) };
            let result = match self.peers.shard(&route.address, lane, route.target) {
                Ok(client) => call(client).await,
                Err(status) => Err(status),
            };
            let cause = match result {
                Ok(value) => return Ok(value),
                Err(status) => self.diagnose(&route, &status)?,
            };
            if !backoff.pause().await {
                return Err(Reason::Unreachable(Unreachable { shard, cause }));
            }
        }
    }

    /// If a call failed because it did not reach the leader, tries another node next time and tells the cause.
    /// Otherwise returns the leader's refusal.
    pub fn diagnose(&self, route: &Route, status: &Status) -> Result<String, Reason> {
        let (leader, cause) = match Reason::of(status) {
            Some(reason @ Reason::NotLeader(leader)) => (leader, reason.describe()),
            Some(reason @ Reason::WrongNode(_)) => (0, reason.describe()),
            Some(reason) => return Err(reason),
            None => (0, cause(status)),
        };
        self.missed(route, leader);
        Ok(format!("{cause} ({})", route.address))
    }

    /// Keeps the map current, for ever. It asks all of shard 0, which has each map first, and one other node in
    /// turn, which serves when shard 0 is down or has moved.
    pub async fn follow(&self, seeds: &[String]) {
        for turn in 0.. {
            let map = self.map();
            let mut asked: Vec<String> = seeds.to_vec();
            if let Some(map) = &map {
                asked.extend(map.members().filter_map(|member| self.address(member.id)));
                let other = asked.get(turn % asked.len().max(1)).cloned();
                let keepers = map.shards.iter().take(1).flat_map(|shard| &shard.members);
                asked = keepers.filter_map(|member| self.address(member.id)).chain(other).collect();
            }
            let known_epoch = map.as_ref().map_or(0, |map| map.epoch);
            let started = Instant::now();
            let mut polls: FuturesUnordered<_> = asked.iter().map(|node| self.poll(node, known_epoch)).collect();
            let mut adopted = false;
            while !adopted && let Ok(Some(answer)) = timeout_at(started + MAP_POLL * 2, polls.next()).await {
                adopted = answer.is_some_and(|map| self.offer(map));
            }
            if !adopted {
                sleep_until(started + Duration::from_millis(100)).await;
            }
        }
    }

    async fn poll(&self, address: &str, known_epoch: u64) -> Option<ClusterMap> {
        let answer = self.peers.node(address).ok()?.await_map(AwaitMapRequest { known_epoch }).await;
        answer.inspect_err(|status| tracing::debug!(address, cause = cause(status), "no map")).ok()?.into_inner().map
    }

    fn hints(&self) -> MutexGuard<'_, Hints> {
        self.hints.lock().expect("no holder panics")
    }
}

/// Pauses between attempts: none at first, since a refusal often names the right node, then up to 50 ms.
pub struct Backoff {
    deadline: Option<Instant>,
    patience: Duration,
    attempts: u32,
}

impl Backoff {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline: Some(deadline), patience: Duration::ZERO, attempts: 0 }
    }

    /// For attempts that may be long: the time counts from the first failure.
    pub fn lasting(patience: Duration) -> Self {
        Self { deadline: None, patience, attempts: 0 }
    }

    /// Waits, and says whether there is time for another attempt.
    pub async fn pause(&mut self) -> bool {
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + self.patience);
        self.attempts += 1;
        if self.attempts > 1 {
            sleep(Duration::from_millis((1 << (self.attempts - 2).min(6)).min(50))).await;
        }
        Instant::now() < deadline
    }
}
