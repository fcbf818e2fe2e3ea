//! One round of each of the controller's duties: it reads the map, asks the nodes, and carries out the next step.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{
    Detail, Survey,
    map::{Announcement, ClusterMap, Move, PutMap, ShardInfo},
    node_status::Membership,
    peers::{ShardConnection, Traffic},
};
use bitshard_core::{Fault, FeatureLevel, Refusal, ShardId, UnixMs, Wire};
use bitshard_proto::internal::{Empty, RaiseLevelRequest, SettleRequest};
use futures_util::future::join_all;
use tokio::time::Instant;
use tonic::{Request, Response, Status, metadata::MetadataValue};

use super::{Controller, Obstacle, Round, levels, members, moves};
use crate::{
    hooks,
    replica::Mover,
    state::proposal::{Action, Adopt},
};

/// How long one round looks for a shard's leader.
const PATIENCE: Duration = Duration::from_millis(500);

impl Controller {
    /// Gives each shard its members, and raises the feature level when the members need no change.
    pub(super) async fn tend_nodes(&self) -> Result<Round, Obstacle> {
        let (map, own_level) = self.current().await?;
        let survey = Survey::take(self.directory.peers(), map.addresses(), Detail::default()).await;
        let behind = survey.answers().filter(|(_, node)| node.map_epoch < map.epoch);
        self.announce(&map, behind.map(|(address, _)| address).collect()).await;

        // Each shard's step is decided on the edits so far, so that no node is given to two shards.
        let (mut next, mut rounds) = (ClusterMap::clone(&map), Vec::new());
        for shard in ShardId::all().take(map.wanted.shards.len()) {
            let (step, obstacle) = members::next_step(&next, &survey, shard, own_level.max(map.level));
            let round = self.take_member_step(&map, &mut next, shard, step).await;
            let round = round.and_then(|round| obstacle.map_or(Ok(round), Err));
            rounds.push(round.map_err(|obstacle| format!("shard {shard}: {obstacle}")));
        }
        if next != *map {
            let adopt = |current: &mut ClusterMap| {
                let is_as_seen = current.shards == map.shards && current.wanted == map.wanted;
                (current.shards, current.retired) = (next.shards.clone(), next.retired.clone());
                is_as_seen
            };
            return self.edit_map(adopt).await;
        }
        if let Some(step) = levels::next_step(&map, &survey, own_level) {
            rounds.push(self.take_level_step(&map, step).await);
        }
        rounds.into_iter().try_fold(Round::Idle, |all, one| Ok(all.max(one?)))
    }

    /// Calls go out under `map`, which is committed. Changes to the map are collected in `next`.
    async fn take_member_step(
        &self,
        map: &ClusterMap,
        next: &mut ClusterMap,
        shard: ShardId,
        step: members::Step,
    ) -> Result<Round, Obstacle> {
        match step {
            members::Step::None => return Ok(Round::Idle),
            members::Step::AwaitFounding => {}
            members::Step::Create(founder) => next.create_shard(shard, self.random.id(), founder),
            members::Step::MarkFounded => {
                tracing::info!(shard = shard.number(), "a shard is founded");
                next.shards[shard.index()].founded = true;
            }
            members::Step::Enrol(recruits) => {
                for recruit in recruits {
                    tracing::info!(shard = shard.number(), address = recruit.address, "enrolling a blank node");
                    next.shards[shard.index()].members.push(recruit);
                }
            }
            members::Step::ChangeVoters(voters) => {
                // Only this answer may retire a node. It follows a barrier, whereas a survey may show a deposed leader.
                let answer = self.call(shard, |mut client| async move { client.set_voters(map.to_message()).await });
                if Membership::from_message(answer.await?).is_ok_and(|membership| membership.is_exactly(&voters)) {
                    for retired in members::retire_others(next, shard, &voters) {
                        tracing::info!(shard = shard.number(), address = retired.address, "retiring a node");
                    }
                }
            }
        }
        Ok(Round::Busy)
    }

    async fn take_level_step(&self, map: &ClusterMap, step: levels::Step) -> Result<Round, Obstacle> {
        match step {
            levels::Step::RaiseShards(shards, level) => {
                let request = RaiseLevelRequest { feature_level: level.number() };
                let raise =
                    |shard| self.call(shard, move |mut client| async move { client.raise_level(request).await });
                join_all(shards.into_iter().map(raise))
                    .await
                    .into_iter()
                    .try_fold(Round::Busy, |busy, raised| raised.map(|_| busy))
            }
            levels::Step::RaiseMap(level) => {
                tracing::info!(level = level.number(), "every node allows a higher feature level");
                self.edit_map_if_unchanged(map, |next| next.level = level).await
            }
            levels::Step::Record(shards) => {
                let record = |next: &mut ClusterMap| {
                    shards.iter().for_each(|shard| next.shards[shard.index()].level = map.level)
                };
                self.edit_map_if_unchanged(map, record).await
            }
        }
    }

    pub(super) async fn move_slots(&self) -> Result<Round, Obstacle> {
        let (map, _) = self.current().await?;
        match moves::next_step(&map) {
            None => Ok(Round::Idle),
            Some(moves::Step::AwaitTarget) => Ok(Round::Busy),
            Some(moves::Step::Begin { from, to }) => self.begin_move(&map, from, to).await,
            Some(moves::Step::Finish(step)) => {
                let finished = self.finish_move(&map, step).await;
                finished.map_err(|obstacle| {
                    format!("moving slots from shard {} to shard {}: {obstacle}", step.from, step.to)
                })
            }
            Some(moves::Step::Remove(shard)) => self.remove_shard(&map, shard).await,
        }
    }

    async fn begin_move(&self, map: &ClusterMap, from: ShardId, to: ShardId) -> Result<Round, Obstacle> {
        let chosen = match moves::choose_move(map, &self.measure([&map[from], &map[to]]).await) {
            // Asking every shard for its slots' sizes is too much for every move of a large cluster.
            Err(_) => moves::choose_move(map, &self.measure(&map.shards).await)?,
            Ok(chosen) => chosen,
        };
        let Some(step) = chosen else { return Ok(Round::Busy) };
        tracing::debug!(from = step.from.number(), to = step.to.number(), "a move begins");
        self.edit_map_if_unchanged(map, |next| next.moving = Some(step.clone())).await
    }

    /// Returns a survey of these shards with their slots' sizes. It waits for no node once it has every leader.
    async fn measure(&self, shards: impl IntoIterator<Item = &ShardInfo>) -> Survey {
        let shards: Vec<&ShardInfo> = shards.into_iter().filter(|info| !info.is_abandoned()).collect();
        let addresses = shards.iter().flat_map(|info| &info.members).map(|member| member.address.clone()).collect();
        let has_leaders = |survey: &Survey| shards.iter().all(|info| survey.leader(info).is_some());
        let (mut survey, detail) = (Survey::default(), Detail { map: false, slot_sizes: true });
        survey.extend_until(self.directory.peers(), addresses, detail, has_leaders).await;
        survey
    }

    async fn finish_move(&self, map: &ClusterMap, step: &Move) -> Result<Round, Obstacle> {
        hooks::step("move-planned").await;
        // The source must be able to find the target without shard 0, and both must know of the move if shard 0 is
        // lost.
        let members = [step.from, step.to].into_iter().flat_map(|shard| &map[shard].members);
        let announced = self.announce(map, members.map(|member| &member.address).collect());
        match tokio::join!(announced, self.send_or_call_off(map, step)).1 {
            Ok(()) => self.publish_move(step).await,
            Err(Refusal::CalledOff) => {
                hooks::step("move-called-off").await;
                tracing::info!(from = step.from.number(), to = step.to.number(), "a move is called off");
                self.edit_map(|current| current.moving.take().as_ref() == Some(step)).await
            }
            Err(Refusal::Fault(Fault::OutOfMemory)) => Err(format!("shard {} is at its --max-memory", step.to)),
            Err(Refusal::Fault(Fault::TooMuchData)) => Err(format!("shard {} is at its --max-data", step.to)),
            Err(Refusal::Fault(Fault::DiskFull)) => Err("the disk of one of them is full".into()),
            Err(refusal) => Err(obstacle(step.from, refusal)),
        }
    }

    /// Succeeds once the slots have left their source. A move that has no room would otherwise be tried for ever, fill
    /// its target each time, and hold up every other move.
    async fn send_or_call_off(&self, map: &ClusterMap, step: &Move) -> Result<(), Refusal> {
        if map[step.from].is_abandoned() {
            return Ok(());
        }
        let sent = self.ask_source(map, step.from, false).await;
        let lacks_room = matches!(sent, Err(Refusal::Fault(Fault::OutOfMemory | Fault::TooMuchData | Fault::DiskFull)));
        if lacks_room && !moves::would_begin_again(map, &self.measure(&map.shards).await, step) {
            return self.ask_source(map, step.from, true).await;
        }
        sent
    }

    async fn ask_source(&self, map: &ClusterMap, source: ShardId, calls_off: bool) -> Result<(), Refusal> {
        let send = |mut client: ShardConnection| async move {
            let mut request = Request::new(map.to_message());
            if calls_off {
                request.metadata_mut().insert(Mover::CALL_OFF_HEADER, MetadataValue::from_static("yes"));
            }
            client.send_slots(request).await
        };
        self.directory.call(source, Traffic::Small, Instant::now() + PATIENCE, send).await.map(drop)
    }

    async fn publish_move(&self, step: &Move) -> Result<Round, Obstacle> {
        // The target has adopted the slots already, unless it or the source has been given up as lost.
        let adopt = &Adopt { moving: step.clone(), staged: None, clock_ms: UnixMs(0) };
        self.call(step.to, |mut client| async move { client.adopt_slots(adopt.to_message()).await }).await?;
        hooks::step("move-unpublished").await;
        tracing::info!(from = step.from.number(), to = step.to.number(), slots = step.slots.len(), "slots have moved");
        self.edit_map(|current| {
            step.slots.iter().for_each(|slot| current.owners.set(slot, step.to));
            current.moving.take().as_ref() == Some(step)
        })
        .await
    }

    async fn remove_shard(&self, map: &ClusterMap, shard: ShardId) -> Result<Round, Obstacle> {
        assert!(shard.index() + 1 == map.shards.len() && !map.owners.contains(shard), "only an empty last shard goes");
        // The shard has no slots, so nothing is lost if it does not answer.
        let _ = self.call(shard, |mut client| async move { client.drain(Empty {}).await }).await;
        self.check_not_awaited(map, shard).await?;
        tracing::info!(shard = shard.number(), "removing a shard");
        self.edit_map_if_unchanged(map, |next| {
            next.shards.pop();
            next.retired.add_incarnation(map[shard].incarnation);
        })
        .await
    }

    /// Fails while another shard holds a transaction that `home` may have committed. A home without slots commits no more.
    async fn check_not_awaited(&self, map: &ClusterMap, home: ShardId) -> Result<(), Obstacle> {
        if map.lowest_level() < FeatureLevel::TWO || map[home].is_abandoned() {
            return Ok(());
        }
        for (shard, _) in map.each_shard().filter(|(shard, info)| *shard != home && !info.is_abandoned()) {
            let asked = self.call(shard, |mut client| async move { client.settle(SettleRequest::default()).await });
            if asked.await?.awaited_homes.contains(&home.number()) {
                return Err(format!("shard {shard} has yet to learn from shard {home} how a transaction has ended"));
            }
        }
        Ok(())
    }

    /// Returns the committed map, and shard 0's feature level.
    async fn current(&self) -> Result<(Arc<ClusterMap>, FeatureLevel), Obstacle> {
        let state = self.barrier.state().await.map_err(|refusal| obstacle(ShardId::FIRST, refusal))?;
        let (map, level) = (state.map.clone().ok_or("shard 0 has no map")?, state.level);
        drop(state);
        // The calls of this round find their shards through the directory, which may not have been told yet.
        self.directory.offer(&map);
        Ok((map, level))
    }

    /// Replaces the map with what `edit` makes of the current one, unless `edit` returns false.
    async fn edit_map(&self, edit: impl Fn(&mut ClusterMap) -> bool) -> Result<Round, Obstacle> {
        loop {
            let (current, _) = self.current().await?;
            let mut map = ClusterMap { epoch: current.epoch + 1, ..ClusterMap::clone(&current) };
            if !edit(&mut map) {
                return Ok(Round::Busy);
            }
            let put = Action::PutMap(PutMap { replaces_epoch: current.epoch, map: map.clone() }.into());
            self.proposer.propose(&put).await.map_err(|refusal| obstacle(ShardId::FIRST, refusal))?;
            if *self.current().await?.0 == map {
                return Ok(Round::Busy);
            }
        }
    }

    /// Edits the map only if it is still `seen`, from which the edit was decided.
    async fn edit_map_if_unchanged(
        &self,
        seen: &ClusterMap,
        edit: impl Fn(&mut ClusterMap),
    ) -> Result<Round, Obstacle> {
        self.edit_map(|next| (next.epoch == seen.epoch + 1).then(|| edit(next)).is_some()).await
    }

    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        shard: ShardId,
        call: impl FnMut(ShardConnection) -> F,
    ) -> Result<T, Obstacle> {
        let answer = self.directory.call(shard, Traffic::Small, Instant::now() + PATIENCE, call).await;
        answer.map_err(|refusal| obstacle(shard, refusal))
    }

    /// A node that misses the announcement is told again by a later round.
    async fn announce(&self, map: &ClusterMap, addresses: Vec<&String>) {
        let (peers, announcement) =
            (self.directory.peers(), Announcement { map: Some(map.clone()), addresses: Vec::new() });
        join_all(addresses.into_iter().map(|address| peers.announce(address, &announcement))).await;
    }
}

fn obstacle(shard: ShardId, refusal: Refusal) -> Obstacle {
    refusal.into_error(shard).to_string()
}
