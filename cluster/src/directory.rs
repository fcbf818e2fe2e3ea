//! A process's view of the cluster: its copy of the map, the shard of each slot, and the leader of each shard.
//!
//! Everything here is a hint. A shard refuses what is not its own, and the refusals correct the hints.
//!
//! Only shard 0 can publish the end of a move. So that nothing depends on that, the owner of the moving slots is also
//! learned from their source's refusals, and from their target.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bitshard_core::spread::Prefixes;
use bitshard_core::{
    Db, FeatureLevel, Moved, NodeId, Refusal, ShardId, Unreachable, Wire,
    scan::{SlotScanRequest, SlotScanResponse},
    slot::Slot,
};
use bitshard_proto::internal::AwaitMapRequest;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tonic::{Response, Status};

use crate::{
    Backoff, Peers,
    map::{ClusterMap, Member, Move, Owners},
    peers::{ShardConnection, Target, Traffic, cause, in_time},
};

/// How long a node holds an `AwaitMap` call for which it has no newer map.
pub const MAP_POLL: Duration = Duration::from_secs(1);
/// The shortest time between two polls that bring no new map.
const POLL_PAUSE: Duration = Duration::from_millis(100);

/// How often a move's target is asked whether it has the slots.
const TARGET_POLL: Duration = Duration::from_millis(500);
/// How long a move's target is given to say whether it has the slots.
const TARGET_PATIENCE: Duration = Duration::from_secs(1);

/// A node that is thought to lead a shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub shard: ShardId,
    pub target: Target,
    pub address: String,
}

pub struct Directory {
    peers: Peers,
    map: watch::Sender<Option<Arc<ClusterMap>>>,
    /// The map's owners, corrected by what shards have said since.
    owners: watch::Sender<Owners>,
    hints: Mutex<Hints>,
}

#[derive(Default)]
struct Hints {
    leaders: BTreeMap<ShardId, NodeId>,
    /// For each shard, the place of the member that was last tried for want of a hint. It moves on by itself, so that a
    /// follower which keeps naming a dead leader cannot hold the search between the two.
    turns: BTreeMap<ShardId, usize>,
    /// Addresses that `cluster apply` has announced. With them, a shard 0 whose nodes have all changed address can
    /// elect a leader, which then records the change in the map.
    addresses: BTreeMap<NodeId, String>,
}

impl Directory {
    pub fn new(peers: Peers) -> Self {
        let owners = watch::Sender::new(Owners::all(ShardId::FIRST));
        Self { peers, map: watch::Sender::new(None), owners, hints: Mutex::default() }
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

    /// Returns the ids of the shards on the map.
    pub fn shards(&self) -> impl ExactSizeIterator<Item = ShardId> + use<> {
        ShardId::all().take(self.map().map_or(0, |map| map.shards.len()))
    }

    /// Returns the feature level that every shard is known to have reached.
    pub fn level(&self) -> FeatureLevel {
        self.map.borrow().as_ref().map_or(FeatureLevel::ONE, |map| map.lowest_level())
    }

    pub fn spread_prefixes(&self) -> Prefixes {
        self.map.borrow().as_ref().map(|map| map.spread.clone()).unwrap_or_default()
    }

    /// Adopts a map if it is a newer one of the same cluster, and returns whether it was.
    pub fn offer(&self, new: &ClusterMap) -> bool {
        self.map.send_if_modified(|current| {
            // Two copies of one epoch differ if the first release has passed one of them on, without its levels.
            let age = |map: &ClusterMap| (map.epoch, map.lowest_level(), map.spread.generation);
            if current.as_ref().is_some_and(|old| old.cluster != new.cluster || age(old) >= age(new)) {
                return false;
            }
            let (mut new, mut hints) = (new.clone(), self.hints());
            self.owners.send_replace(new.owners.clone());
            if let Some(old) = current {
                new.keep_later_fields_of(old);
                for readdressed in new.members().filter(|&member| old.members().all(|before| before != member)) {
                    hints.addresses.remove(&readdressed.id);
                }
            }
            *current = Some(Arc::new(new));
            true
        })
    }

    /// Forgets the cluster, so that another cluster's map can be adopted.
    pub fn forget(&self) {
        self.map.send_replace(None);
        self.owners.send_replace(Owners::all(ShardId::FIRST));
        *self.hints() = Hints::default();
    }

    /// Prefers these addresses to the map's, until the map changes them.
    pub fn override_addresses(&self, members: Vec<Member>) {
        self.hints().addresses = members.into_iter().map(|member| (member.id, member.address)).collect();
    }

    pub fn address(&self, node: NodeId) -> Option<String> {
        let announced = self.hints().addresses.get(&node).cloned();
        announced.or_else(|| Some(self.map()?.members().find(|member| member.id == node)?.address.clone()))
    }

    /// Returns the shard of each slot. The result does not change, so one key's commands never go to two shards at
    /// once.
    pub fn owners(&self) -> Owners {
        self.owners.borrow().clone()
    }

    /// Corrects the owners of the slots that a refusal tells about.
    pub fn learn_from(&self, refusal: &Refusal) {
        // The map stays borrowed, so that no later one can come between.
        if let Refusal::Moved(moved) = *refusal
            && let Some(map) = &*self.map.borrow()
        {
            self.owners.send_modify(|owners| correct(owners, map, moved));
        }
    }

    /// Returns the refusal that `shard` would give, if one of these slots is known to be elsewhere. With that, a caller
    /// need not wait for a shard that is down.
    pub fn moved_from(&self, shard: ShardId, mut slots: impl Iterator<Item = Slot>) -> Option<Refusal> {
        let owners = self.owners();
        let slot = slots.find(|&slot| owners.of(slot) != shard)?;
        Some(Refusal::Moved(Moved { slot, to: Some(owners.of(slot)) }))
    }

    /// Waits until [`Self::moved_from`] has a refusal.
    pub async fn until_moved_from(&self, shard: ShardId, slots: impl Iterator<Item = Slot> + Clone) -> Refusal {
        let mut owners = self.owners.subscribe();
        loop {
            if let Some(refusal) = self.moved_from(shard, slots.clone()) {
                return refusal;
            }
            owners.changed().await.expect("the sender lives as long as `self`");
        }
    }

    /// Returns the best guess at a shard's leader, or `None` if the map has no such shard.
    pub fn route(&self, shard: ShardId) -> Option<Route> {
        let map = self.map()?;
        let info = map.shard(shard)?;
        let hinted = self.hints().leaders.get(&shard).copied();
        let node = hinted.and_then(|id| info.member(id)).or(info.members.first())?.id;
        let target = Target { cluster: map.cluster, incarnation: info.incarnation, node };
        Some(Route { shard, target, address: self.address(node)? })
    }

    /// Calls a shard's leader, and again after each failure to reach it, until `deadline`. So `call` must be safe to
    /// repeat. An attempt that has begun is not cut short, and a refusal by the leader is returned at once.
    ///
    /// If slots turn out to have left a shard that is out of reach, the call is refused as `Moved`, since it may be
    /// meant for them.
    pub async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        shard: ShardId,
        traffic: Traffic,
        deadline: Instant,
        mut call: impl FnMut(ShardConnection) -> F,
    ) -> Result<T, Refusal> {
        let (mut backoff, before) = (Backoff::until(deadline), self.owners());
        loop {
            let route = self.route(shard).ok_or(Refusal::SHARD_GONE)?;
            let result = match self.peers.shard(&route.address, traffic, route.target) {
                Ok(client) => call(client).await,
                Err(status) => Err(status),
            };
            let cause = match result {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => self.diagnose(&route, &status)?,
            };
            if !backoff.pause().await {
                return Err(Refusal::Unreachable(Unreachable { shard, cause }));
            }
            if self.owners() != before {
                self.moved_from(shard, Slot::all().filter(|&slot| before.of(slot) == shard)).map_or(Ok(()), Err)?;
            }
        }
    }

    /// Asks a move's target whether it serves the move's slots. It serves all or none, so a count of one slot tells.
    pub async fn has_arrived(&self, step: &Move) -> Result<bool, Refusal> {
        let request = &SlotScanRequest {
            globs: Vec::new(),
            db: Db::default(),
            with_deadlines: false,
            slots: step.slots.first().into_iter().collect(),
            scan: None,
            within: None,
        };
        let count = |mut client: ShardConnection| async move {
            in_time(TARGET_PATIENCE, client.survey(request.to_message())).await.map(Response::new)
        };
        let counted = self.call(step.to, Traffic::Small, Instant::now() + TARGET_PATIENCE, count).await?;
        Ok(!SlotScanResponse::from_message(counted)?.slots.is_empty())
    }

    /// Examines a failed call. If it did not reach the leader, this moves the guess to another node, and returns the
    /// cause. If the leader refused the call, this returns the refusal as an error.
    pub fn diagnose(&self, route: &Route, status: &Status) -> Result<String, Refusal> {
        let (leader, cause) = match Refusal::of(status) {
            Some(refusal @ Refusal::NotLeader(leader)) => (leader, refusal.to_string()),
            Some(refusal @ Refusal::WrongNode) => (None, refusal.to_string()),
            Some(refusal) => return Err(refusal),
            None => (None, cause(status)),
        };
        self.guess_again(route, leader);
        Ok(format!("{cause} ({})", route.address))
    }

    /// After a route has failed, guesses `leader` if that is a member, and otherwise the member whose turn it is.
    fn guess_again(&self, route: &Route, leader: Option<NodeId>) {
        let Some(map) = self.map() else { return };
        let Some(info) = map.shard(route.shard) else { return };
        let mut hints = self.hints();
        let current = hints.leaders.get(&route.shard).and_then(|&id| info.member(id)).or(info.members.first());
        // Many callers report the same failure, and only the first may move the guess on.
        if current.is_none_or(|member| member.id != route.target.node) {
            return;
        }
        let guess = leader.and_then(|leader| info.member(leader)).unwrap_or_else(|| {
            let (turn, count) = (hints.turns.entry(route.shard).or_default(), info.members.len());
            *turn = (*turn + 1) % count;
            if info.members[*turn].id == route.target.node {
                *turn = (*turn + 1) % count;
            }
            &info.members[*turn]
        });
        hints.leaders.insert(route.shard, guess.id);
    }

    /// Keeps the map and the owners current, and never returns.
    pub async fn follow(&self, seeds: &[String]) {
        tokio::join!(self.follow_map(seeds), self.follow_moves());
    }

    /// A source that is down refuses nothing, so only the target can tell that the slots have arrived.
    async fn follow_moves(&self) {
        let mut maps = self.watch_map();
        loop {
            let moving = maps.borrow_and_update().as_ref().and_then(|map| map.moving.clone());
            let Some((slot, step)) = moving.and_then(|step| Some((step.slots.first()?, step))) else {
                maps.changed().await.expect("the sender lives as long as `self`");
                continue;
            };
            if self.owners().of(slot) != step.to && self.has_arrived(&step).await == Ok(true) {
                self.learn_from(&Refusal::Moved(Moved { slot, to: Some(step.to) }));
            }
            sleep(TARGET_POLL).await;
        }
    }

    /// Each poll asks all the nodes of shard 0, which have each map first, and one other node in turn, which serves when
    /// shard 0 is down or has changed address.
    async fn follow_map(&self, seeds: &[String]) {
        for turn in 0.. {
            let map = self.map();
            let mut asked: Vec<String> = seeds.to_vec();
            if let Some(map) = &map {
                asked.extend(map.members().filter_map(|member| self.address(member.id)));
                let first_shard = map[ShardId::FIRST].members.iter();
                let first_shard: Vec<String> = first_shard.filter_map(|member| self.address(member.id)).collect();
                asked.retain(|address| !first_shard.contains(address));
                let other = asked.get(turn % asked.len().max(1)).cloned();
                asked = first_shard.into_iter().chain(other).collect();
            }
            let known_epoch = map.as_ref().map_or(0, |map| map.epoch);
            let started = Instant::now();
            let mut polls: FuturesUnordered<_> = asked.iter().map(|node| self.poll(node, known_epoch)).collect();
            let mut adopted = false;
            while !adopted && let Ok(Some(answer)) = timeout_at(started + MAP_POLL * 2, polls.next()).await {
                adopted = answer.is_some_and(|map| self.offer(&map));
            }
            if !adopted {
                sleep_until(started + POLL_PAUSE).await;
            }
        }
    }

    async fn poll(&self, address: &str, known_epoch: u64) -> Option<ClusterMap> {
        let answer = self.peers.node(address).ok()?.await_map(AwaitMapRequest { known_epoch }).await;
        let answer = answer.inspect_err(|status| tracing::debug!(address, cause = cause(status), "no map"));
        ClusterMap::from_message(answer.ok()?.into_inner().map?).ok()
    }

    fn hints(&self) -> MutexGuard<'_, Hints> {
        self.hints.lock().expect("no holder panics")
    }
}

/// The slots of the map's move change hands together, so what a refusal says of one holds for all of them.
fn correct(owners: &mut Owners, map: &ClusterMap, Moved { slot, to }: Moved) {
    match (map.moving.as_ref().filter(|step| step.slots.contains(slot)), to) {
        (Some(step), to) if to.is_none_or(|to| [step.from, step.to].contains(&to)) => {
            step.slots.iter().for_each(|slot| owners.set(slot, to.unwrap_or(step.from)));
        }
        (_, Some(to)) if map.shard(to).is_some() => owners.set(slot, to),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::map_of;

    #[test]
    fn one_refusal_corrects_a_whole_move_and_another_takes_that_back() {
        let [from, to, third, unknown] = [0, 1, 2, 3].map(ShardId::new);
        let mut map = map_of(3, 1, FeatureLevel::ONE);
        let slots: Vec<Slot> = map.slots_of(from).iter().take(3).collect();
        map.moving = Some(Move { epoch: 1, from, to, slots: slots[..2].iter().copied().collect() });
        let mut owners = map.owners.clone();
        let mut learn = |index: usize, to| {
            correct(&mut owners, &map, Moved { slot: slots[index], to });
            [0, 1, 2].map(|index| owners.of(slots[index]))
        };
        assert_eq!(learn(1, Some(to)), [to, to, from]);
        assert_eq!(learn(0, None), [from, from, from], "the target has never owned the slot");
        assert_eq!(learn(2, Some(to)), [from, from, to], "a later move has taken a slot");
        assert_eq!(learn(0, Some(third)), [third, from, to]);
        assert_eq!(learn(1, Some(unknown)), [third, from, to]);
    }
}
