//! `cluster apply`: records the wanted layout in shard 0, and watches the cluster get there.
//!
//! It keeps no state that matters. Each round surveys the nodes afresh, so it can be interrupted and run again.

use std::time::Duration;

use bitshard_proto::{
    internal::{Announcement, ClusterMap, Member, PutMap, shard_client::ShardClient},
    net::{Lane, Peers, cause, within},
    shards::Shards,
};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{
    ApplyError, Preview,
    plan::{self, Hold, Planner, is_member_at},
    survey::{Survey, identity},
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
    /// How long the cluster may go without a step forward.
    pub timeout: Duration,
}

impl Default for ApplyOptions {
    fn default() -> Self {
        Self { also_ask: Vec::new(), accept_data_loss: false, shrink_only: false, timeout: Duration::from_secs(600) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub slots_to_move: usize,
    pub waiting_for: String,
}

/// Returns once the cluster has the layout, with what it is then. There is none if `shrink_only` found no cluster.
pub async fn apply(
    peers: &Peers,
    layout: &[Vec<String>],
    options: ApplyOptions,
    mut report: impl FnMut(&Progress) + Send,
) -> Result<Option<ClusterMap>, ApplyError> {
    plan::check(layout)?;
    let mut run = Run { peers, layout: layout.to_vec(), options, start: Instant::now(), recorded: None };
    let (mut last_step, mut last_epoch, mut pause) = (run.start, 0, FIRST_PAUSE);
    loop {
        let survey = run.survey(false).await?;
        let waiting_for = match run.round(&survey).await {
            Ok(()) => return Ok(survey.map),
            Err(Hold::Refuse(error)) => return Err(error),
            Err(Hold::Wait(cause)) => cause,
        };
        let epoch = survey.map.as_ref().map_or(0, |map| map.epoch);
        if epoch != last_epoch {
            (last_step, last_epoch, pause) = (Instant::now(), epoch, FIRST_PAUSE);
        } else if last_step.elapsed() > run.options.timeout {
            return Err(ApplyError::TimedOut(waiting_for));
        }
        report(&Progress { slots_to_move: survey.map.as_ref().map_or(0, ClusterMap::misplaced_slots), waiting_for });
        sleep(pause).await;
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}

/// Changes nothing, and waits only briefly for nodes.
pub async fn preview(peers: &Peers, layout: &[Vec<String>], options: ApplyOptions) -> Result<Preview, ApplyError> {
    plan::check(layout)?;
    let mut run = Run { peers, layout: layout.to_vec(), options, start: Instant::now(), recorded: None };
    loop {
        let survey = run.survey(true).await?;
        let has_waited = run.start.elapsed() > SILENCE;
        match run.next_map(&survey) {
            Ok(None) => return Ok(Preview::default()),
            Ok(Some(next)) => return Ok(Preview::of(&survey, &next)),
            Err(Hold::Refuse(error)) => return Err(error),
            Err(Hold::Wait(cause)) if has_waited => return Err(ApplyError::TimedOut(cause)),
            Err(Hold::Wait(_)) => sleep(LONGEST_PAUSE).await,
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
    async fn survey(&self, with_slot_sizes: bool) -> Result<Survey, ApplyError> {
        let listed = [&self.layout.concat()[..], &self.options.also_ask].concat();
        Survey::take(self.peers, &listed, with_slot_sizes).await
    }

    /// `None` if there is nothing to shrink.
    fn next_map(&mut self, survey: &Survey) -> Result<Option<ClusterMap>, Hold> {
        if self.options.shrink_only {
            let Some(map) = &survey.map else { return survey.at(&self.layout[0][0]).map(|_| None).map_err(Hold::Wait) };
            let present = |(shard, addresses): (u32, &Vec<String>)| {
                let kept: Vec<String> = addresses.iter().filter(|at| is_member_at(map, shard, at)).cloned().collect();
                if kept.is_empty() { addresses.clone() } else { kept }
            };
            self.layout = (0..map.shards.len() as u32).zip(&self.layout).map(present).collect();
            let is_listed = |member: &Member| self.layout.iter().flatten().any(|address| *address == member.address);
            if self.recorded.is_none() && map.members().all(is_listed) {
                return Ok(None);
            }
        }
        let (accept_data_loss, has_waited) = (self.options.accept_data_loss, self.start.elapsed() > SILENCE);
        Planner { survey, layout: &self.layout, accept_data_loss, has_waited }.next_map().map(Some)
    }

    /// `Ok` once the cluster has the layout.
    async fn round(&mut self, survey: &Survey) -> Result<(), Hold> {
        let is_later =
            |recorded: &ClusterMap, map: &ClusterMap| map.epoch > recorded.epoch && map.wanted != recorded.wanted;
        if self.recorded.as_ref().zip(survey.map.as_ref()).is_some_and(|(recorded, map)| is_later(recorded, map)) {
            return Err(ApplyError::Superseded.into());
        }
        let next = self.next_map(survey);
        self.inform(survey, next.as_ref().ok().and_then(Option::as_ref)).await;
        let Some(next) = next? else { return Ok(()) };
        if survey.map.as_ref() != Some(&next) {
            return Err(Hold::Wait(self.submit(survey, next).await.err().unwrap_or("recording the layout".into())));
        }
        let waiting = unfinished(survey, &next, &self.layout);
        self.recorded.get_or_insert(next);
        let obstacle = survey.answers().map(|(_, node)| &node.obstacle).find(|obstacle| !obstacle.is_empty());
        waiting.map_err(|cause| Hold::Wait(obstacle.cloned().unwrap_or(cause)))
    }

    /// Tells nodes what they cannot learn from shard 0: that they are retired, or where it is now.
    async fn inform(&self, survey: &Survey, next: Option<&ClusterMap>) {
        let Some(map) = &survey.map else { return };
        let is_readdressed = |new: &&Member| map.members().any(|old| old.id == new.id && old.address != new.address);
        let addresses: Vec<Member> =
            next.iter().flat_map(|next| next.members()).filter(is_readdressed).cloned().collect();
        let assigned = survey
            .answers()
            .filter(|(_, node)| identity(node).assignment.is_some_and(|own| own.cluster == map.cluster));
        let announcements =
            assigned.filter(|(_, node)| node.map_epoch < map.epoch || !addresses.is_empty()).map(|(address, _)| {
                self.peers.announce(address, Announcement { map: Some(map.clone()), addresses: addresses.clone() })
            });
        // A node that misses it is told again in the next round.
        join_all(announcements.collect::<Vec<_>>()).await;
    }

    async fn submit(&self, survey: &Survey, next: ClusterMap) -> Result<(), String> {
        let dialled = |member: &Member| survey.find(member.id).map_or(member.address.clone(), |(at, _)| at.clone());
        let keepers: Vec<Member> =
            next.shards[0].members.iter().map(|member| Member { id: member.id, address: dialled(member) }).collect();
        let Some(map) = survey.map.as_ref().filter(|map| map.shards[0].incarnation == next.shards[0].incarnation)
        else {
            // Shard 0 is new. Its one member founds it on this map, and then tells the other nodes.
            let announced =
                self.peers.announce(&keepers[0].address, Announcement { map: Some(next), addresses: Vec::new() });
            return announced.await.map_err(|status| format!("{}: {}", keepers[0].address, cause(&status)));
        };
        let (shards, put) = (Shards::new(self.peers.clone()), &PutMap { replaces_epoch: map.epoch, map: Some(next) });
        shards.offer(map.clone());
        shards.introduce(keepers);
        let replace =
            |mut client: ShardClient<_>| async move { within(SUBMIT_PATIENCE, client.replace_map(put.clone())).await };
        let replaced = shards.call(0, Lane::Quick, Instant::now() + LONGEST_PAUSE, replace).await;
        replaced.map(drop).map_err(|reason| bitshard_proto::Error::from_refusal(reason, 0).to_string())
    }
}

/// Fails with the first thing that is not yet as the map wants it.
fn unfinished(survey: &Survey, map: &ClusterMap, layout: &[Vec<String>]) -> Result<(), String> {
    for (shard, addresses) in (0..).zip(layout) {
        addresses.iter().try_for_each(|address| survey.at(address).map(drop))?;
        let info =
            map.shards.get(shard as usize).filter(|info| info.founded).ok_or(format!("creating shard {shard}"))?;
        let leader = survey.leader(info).ok_or(format!("shard {shard} has no leader"))?;
        let is_settled = |voters| leader.membership.as_ref().is_some_and(|now| now.is_settled_on(&voters));
        let has_all = info.members.len() == addresses.len() && survey.replicas(info).count() == addresses.len();
        if !has_all || !map.wanted_voters(shard).is_some_and(is_settled) {
            return Err(format!("bringing shard {shard} to its replicas"));
        }
    }
    if map.moving.is_some() || map.misplaced_slots() > 0 {
        return Err("moving slots".into());
    }
    if map.shards.len() > layout.len() {
        return Err(format!("removing shard {}", map.shards.len() - 1));
    }
    let behind =
        layout.iter().flatten().find(|address| survey.at(address).is_ok_and(|node| node.map_epoch < map.epoch));
    behind.map_or(Ok(()), |address| Err(format!("{address} has an old map")))
}
