//! `cluster apply`: records the wanted layout in shard 0, and watches the cluster get there.
//!
//! Each round surveys the nodes afresh and decides from that alone, so the command can be interrupted and run again.

use std::time::Duration;

use bitshard_core::{ShardId, Wire};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tonic::Response;

use super::{
    ApplyError, Preview, ShardSize,
    discover::{Discovery, discover},
    plan::{self, Blocked, Planner},
};
use crate::{
    Directory, Peers, Survey,
    environment::Random,
    map::{Announcement, ClusterMap, Member, PutMap, ShardInfo},
    peers::{ShardConnection, Traffic, cause, in_time},
};

/// How long a member that is silent, and not in the layout, is given before it counts as lost.
const SILENCE: Duration = Duration::from_secs(5);
const SUBMIT_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub struct ApplyOptions {
    /// Nodes that are not in the layout, but know the cluster.
    pub also_ask: Vec<String>,
    pub accept_data_loss: bool,
    /// Removes what the layout lacks, and adds nothing.
    pub shrink_only: bool,
    /// Records the layout even if its data does not fit. Slots still move only while their target has room.
    pub skip_memory_check: bool,
    /// How long the cluster may go without a step forward.
    pub timeout: Duration,
    /// Chooses the ids of a new cluster and of new incarnations.
    pub random: Random,
}

impl Default for ApplyOptions {
    fn default() -> Self {
        Self {
            also_ask: Vec::new(),
            accept_data_loss: false,
            shrink_only: false,
            skip_memory_check: false,
            timeout: Duration::from_secs(600),
            random: Random::system(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub slots_to_move: usize,
    pub waiting_for: String,
}

/// Waits until the cluster has the layout, and returns its map. Returns `None` if `shrink_only` found no cluster.
pub async fn apply(
    peers: &Peers,
    layout: &[Vec<String>],
    options: ApplyOptions,
    mut report: impl FnMut(&Progress) + Send,
) -> Result<Option<ClusterMap>, ApplyError> {
    plan::check(layout)?;
    let mut run = Run { peers, layout: layout.to_vec(), options, start: Instant::now(), recorded: None };
    let (mut last_step, mut last_reached, mut pause) = (run.start, None, FIRST_PAUSE);
    loop {
        let found = run.discover().await?;
        let waiting_for = match run.round(&found).await {
            Ok(()) => return Ok(found.map),
            Err(Blocked::Refuse(error)) => return Err(error),
            Err(Blocked::Wait(cause)) => cause,
        };
        // Not every new map is a step forward: a backup makes one, and so does a move that is called off.
        let reached = found.map.as_ref().map(|map| (map.shards.clone(), map.owners.clone(), map.wanted.clone()));
        if reached != last_reached {
            (last_step, last_reached, pause) = (Instant::now(), reached, FIRST_PAUSE);
        } else if last_step.elapsed() > run.options.timeout {
            return Err(ApplyError::TimedOut(waiting_for));
        }
        let slots_to_move = found.map.as_ref().map_or(0, |map| map.misplaced_slots().count());
        report(&Progress { slots_to_move, waiting_for });
        sleep(pause).await;
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}

/// Tells what [`apply`] would do. It changes nothing, and waits only briefly for nodes.
pub async fn preview(peers: &Peers, layout: &[Vec<String>], options: ApplyOptions) -> Result<Preview, ApplyError> {
    plan::check(layout)?;
    let mut run = Run { peers, layout: layout.to_vec(), options, start: Instant::now(), recorded: None };
    loop {
        let found = run.discover().await?;
        let has_waited = run.start.elapsed() > SILENCE;
        match run.next_map(&found) {
            Ok(None) => return Ok(Preview::default()),
            Ok(Some(next)) => {
                let sizes = run.sizes(&found, &next);
                let refusal = run.check_fit(&sizes).err();
                return Ok(Preview { sizes, refusal, ..Preview::of(&found.survey, found.map.as_ref(), &next) });
            }
            Err(Blocked::Refuse(error)) => return Err(error),
            Err(Blocked::Wait(cause)) if has_waited => return Err(ApplyError::TimedOut(cause)),
            Err(Blocked::Wait(_)) => sleep(LONGEST_PAUSE).await,
        }
    }
}

struct Run<'a> {
    peers: &'a Peers,
    layout: Vec<Vec<String>>,
    options: ApplyOptions,
    start: Instant,
    /// The first map that was seen to want the layout.
    recorded: Option<ClusterMap>,
}

impl Run<'_> {
    /// The slots' sizes are needed only until the layout is recorded.
    async fn discover(&self) -> Result<Discovery, ApplyError> {
        let listed = [&self.layout.concat()[..], &self.options.also_ask].concat();
        discover(self.peers, &listed, self.recorded.is_none()).await
    }

    /// Returns `None` if `shrink_only` finds nothing to remove.
    fn next_map(&mut self, Discovery { survey, map }: &Discovery) -> Result<Option<ClusterMap>, Blocked> {
        if self.options.shrink_only {
            let Some(map) = map else { return survey.at(&self.layout[0][0]).map(|_| None).map_err(Blocked::Wait) };
            let present = |(info, addresses): (&ShardInfo, &Vec<String>)| {
                let kept: Vec<String> = addresses.iter().filter(|at| info.has_member_at(at)).cloned().collect();
                if kept.is_empty() { addresses.clone() } else { kept }
            };
            self.layout = map.shards.iter().zip(&self.layout).map(present).collect();
            let is_listed = |member: &Member| self.layout.iter().flatten().any(|address| *address == member.address);
            if self.recorded.is_none() && map.members().all(is_listed) {
                return Ok(None);
            }
        }
        let (accept_data_loss, has_waited) = (self.options.accept_data_loss, self.start.elapsed() > SILENCE);
        let (map, random) = (map.as_ref(), &self.options.random);
        Planner { survey, map, random, layout: &self.layout, accept_data_loss, has_waited }.next_map().map(Some)
    }

    fn sizes(&self, Discovery { survey, map }: &Discovery, next: &ClusterMap) -> Vec<ShardSize> {
        map.as_ref().map(|map| ShardSize::all(survey, map, &next.wanted, &self.layout)).unwrap_or_default()
    }

    fn check_fit(&self, sizes: &[ShardSize]) -> Result<(), ApplyError> {
        let misfits: Vec<String> = sizes.iter().filter(|size| !size.fits()).map(ToString::to_string).collect();
        let may_go_on = misfits.is_empty() || self.options.skip_memory_check;
        if may_go_on { Ok(()) } else { Err(ApplyError::DoesNotFit(misfits.join("; "))) }
    }

    /// Succeeds once the cluster has the layout.
    async fn round(&mut self, found: &Discovery) -> Result<(), Blocked> {
        let is_later =
            |recorded: &ClusterMap, map: &ClusterMap| map.epoch > recorded.epoch && map.wanted != recorded.wanted;
        if self.recorded.as_ref().zip(found.map.as_ref()).is_some_and(|(recorded, map)| is_later(recorded, map)) {
            return Err(ApplyError::Superseded.into());
        }
        let next = self.next_map(found);
        self.inform(found, next.as_ref().ok().and_then(Option::as_ref)).await;
        let Some(next) = next? else { return Ok(()) };
        if found.map.as_ref() != Some(&next) {
            self.check_fit(&self.sizes(found, &next))?;
            return Err(Blocked::Wait(self.submit(found, next).await.err().unwrap_or("recording the layout".into())));
        }
        let waiting = unfinished(&found.survey, &next, &self.layout);
        self.recorded.get_or_insert(next);
        waiting.map_err(|cause| Blocked::Wait(found.survey.obstacle().cloned().unwrap_or(cause)))
    }

    /// Tells nodes what they cannot learn from shard 0: that they are retired, or the new addresses of its nodes.
    async fn inform(&self, Discovery { survey, map }: &Discovery, next: Option<&ClusterMap>) {
        let Some(map) = map else { return };
        let is_readdressed = |new: &&Member| map.members().any(|old| old.id == new.id && old.address != new.address);
        let addresses: Vec<Member> =
            next.iter().flat_map(|next| next.members()).filter(is_readdressed).cloned().collect();
        let assigned =
            survey.answers().filter(|(_, node)| node.identity.assignment.is_some_and(|own| own.cluster == map.cluster));
        let behind = assigned.filter(|(_, node)| node.map_epoch < map.epoch || !addresses.is_empty());
        let behind: Vec<&String> = behind.map(|(address, _)| address).collect();
        let announcement = Announcement { map: Some(map.clone()), addresses };
        // A node that misses the announcement is told again in the next round.
        join_all(behind.into_iter().map(|address| self.peers.announce(address, &announcement))).await;
    }

    async fn submit(&self, Discovery { survey, map }: &Discovery, next: ClusterMap) -> Result<(), String> {
        let dialled = |member: &Member| survey.find(member.id).map_or(member.address.clone(), |(at, _)| at.clone());
        let first_shard: Vec<Member> =
            next.shards[0].members.iter().map(|member| Member { id: member.id, address: dialled(member) }).collect();
        let Some(map) = map.as_ref().filter(|map| map.shards[0].incarnation == next.shards[0].incarnation) else {
            // Shard 0 is new. Its one member founds it on this map, and then tells the other nodes.
            let announcement = Announcement { map: Some(next), addresses: Vec::new() };
            let announced = self.peers.announce(&first_shard[0].address, &announcement);
            return announced.await.map_err(|status| format!("{}: {}", first_shard[0].address, cause(&status)));
        };
        let directory = Directory::new(self.peers.clone());
        directory.offer(map);
        directory.override_addresses(first_shard);
        let put = &PutMap { replaces_epoch: map.epoch, map: next };
        let replace = |mut client: ShardConnection| async move {
            in_time(SUBMIT_PATIENCE, client.replace_map(put.to_message())).await.map(Response::new)
        };
        let replaced = directory.call(ShardId::FIRST, Traffic::Small, Instant::now() + LONGEST_PAUSE, replace).await;
        replaced.map(drop).map_err(|refusal| refusal.into_error(ShardId::FIRST).to_string())
    }
}

/// Fails with the first thing that is not yet as the map wants it.
fn unfinished(survey: &Survey, map: &ClusterMap, layout: &[Vec<String>]) -> Result<(), String> {
    for (shard, addresses) in ShardId::all().zip(layout) {
        addresses.iter().try_for_each(|address| survey.at(address).map(drop))?;
        let info = map.shard(shard).filter(|info| info.founded).ok_or(format!("creating shard {shard}"))?;
        let leader = survey.leader(info).ok_or(format!("shard {shard} has no leader"))?;
        let has_all = info.members.len() == addresses.len() && survey.replicas(info).count() == addresses.len();
        if !has_all || !map.wanted_voters(shard).is_some_and(|voters| leader.membership.is_exactly(&voters)) {
            return Err(format!("bringing shard {shard} to its replicas"));
        }
    }
    if map.moving.is_some() || map.misplaced_slots().next().is_some() {
        return Err("moving slots".into());
    }
    if map.shards.len() > layout.len() {
        return Err(format!("removing shard {}", map.shards.len() - 1));
    }
    let behind =
        layout.iter().flatten().find(|address| survey.at(address).is_ok_and(|node| node.map_epoch < map.epoch));
    behind.map_or(Ok(()), |address| Err(format!("{address} has an old map")))
}
