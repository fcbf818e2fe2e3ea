//! From what the nodes say and the layout that is asked for, to the next cluster map. No I/O.
//!
//! This is where a layout that would lose data is refused. The cluster's controller does all that is safe by itself.

use std::collections::{BTreeSet, HashMap};

use bitshard_proto::{
    internal::{ClusterMap, Layout, Member, Membership, NodeStatus, Replicas, ShardInfo, Voters},
    limits,
};

use super::{
    placement::place,
    survey::{Survey, identity},
};

/// When shard 0 is lost, so are its last maps. The next one's epoch must be above any that they had.
const LOST_EPOCHS: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error("a cluster has 1 to {} shards", limits::SHARDS)]
    ShardCount,
    #[error("shard {shard} lists {nodes} nodes, but a shard has 1, 3 or 5")]
    ReplicaCount { shard: u32, nodes: usize },
    #[error("{0} and {1} are the same node")]
    SameNode(String, String),
    #[error("{0} and {1} belong to different clusters")]
    TwoClusters(String, String),
    #[error("{address} refuses: {cause}")]
    Refused { address: String, cause: String },
    #[error(
        "{address} holds data of shard {holds}, but is listed for shard {listed}. The n-th --shard is shard n, and only the last shards can be removed"
    )]
    OtherShard { address: String, holds: u32, listed: u32 },
    #[error("{0} holds data that the cluster no longer knows; empty its folder to use it")]
    Unknown(String),
    #[error(
        "shard {shard} has lost {what}: {detail}. Bring its nodes back, naming any that moved with --nodes, or add --accept-data-loss to {remedy}"
    )]
    DataLoss { shard: u32, what: &'static str, detail: String, remedy: &'static str },
    #[error("shard {0} is lost while slots are moving to it; list a blank node for it, and remove it afterwards")]
    LostTarget(u32),
    #[error("found no cluster: {0}")]
    NoCluster(String),
    #[error("another `cluster apply` has asked for a different layout")]
    Superseded,
    #[error("gave up waiting: {0}")]
    TimedOut(String),
}

/// Why there is no next map.
#[derive(Debug, PartialEq, Eq)]
pub enum Hold {
    /// For this, which may pass.
    Wait(String),
    Refuse(ApplyError),
}

impl From<ApplyError> for Hold {
    fn from(error: ApplyError) -> Self {
        Self::Refuse(error)
    }
}

pub struct Planner<'a> {
    pub survey: &'a Survey,
    pub layout: &'a [Vec<String>],
    pub accept_data_loss: bool,
    /// Whether members that are silent, and not in the layout, have had their time to turn up.
    pub has_waited: bool,
}

pub fn check(layout: &[Vec<String>]) -> Result<(), ApplyError> {
    if !(1..=limits::SHARDS).contains(&layout.len()) {
        return Err(ApplyError::ShardCount);
    }
    if let Some((shard, nodes)) = (0..).zip(layout).find(|(_, nodes)| ![1, 3, 5].contains(&nodes.len())) {
        return Err(ApplyError::ReplicaCount { shard, nodes: nodes.len() });
    }
    let mut seen = BTreeSet::new();
    let repeated = layout.iter().flatten().find(|address| !seen.insert(*address));
    repeated.map_or(Ok(()), |address| Err(ApplyError::SameNode(address.clone(), address.clone())))
}

/// The address by which the cluster knows a node.
fn member(dialled: &str, node: &NodeStatus) -> Member {
    let address = if node.advertised.is_empty() { dialled } else { &node.advertised };
    Member { id: identity(node).node, address: address.to_owned() }
}

impl Planner<'_> {
    /// The same map, epoch and all, if it needs no change.
    pub fn next_map(&self) -> Result<ClusterMap, Hold> {
        self.check_distinct()?;
        let Some(map) = &self.survey.map else { return self.first_map() };
        let mut next = map.clone();
        for known in next.shards.iter_mut().flat_map(|shard| &mut shard.members) {
            let places = self.layout.iter().flatten().chain([&known.address]).chain(self.survey.nodes.keys());
            let found = places
                .filter_map(|address| Some(member(address, self.survey.at(address).ok()?)))
                .find(|there| there.id == known.id);
            if let Some(found) = found {
                *known = found;
            }
        }
        let kept = map.wanted.as_ref().filter(|wanted| wanted.shards.len() == self.layout.len());
        let owners = kept.map_or_else(|| place(self.layout.len() as u32), |wanted| wanted.owners.clone());
        next.wanted = Some(Layout { shards: self.wanted_shards(map)?, owners });
        for (shard, info) in (0..).zip(&map.shards) {
            self.recover_if_lost(shard, info, &mut next)?;
        }
        if next != *map {
            next.epoch += if next.shards[0].incarnation == map.shards[0].incarnation { 1 } else { LOST_EPOCHS };
        }
        Ok(next)
    }

    fn first_map(&self) -> Result<ClusterMap, Hold> {
        // One that is silent could hold a cluster.
        self.survey.nodes.keys().try_for_each(|address| self.survey.at(address).map(drop)).map_err(Hold::Wait)?;
        let mut map = ClusterMap { cluster: fastrand::u64(1..), epoch: 1, ..ClusterMap::default() };
        map.owners = place(self.layout.len() as u32);
        map.wanted = Some(Layout { shards: self.wanted_shards(&map)?, owners: map.owners.clone() });
        for (shard, addresses) in (0..).zip(self.layout) {
            map.create_shard(shard, member(&addresses[0], self.survey.at(&addresses[0]).map_err(Hold::Wait)?));
        }
        Ok(map)
    }

    fn check_distinct(&self) -> Result<(), ApplyError> {
        let (mut by_id, mut by_address) = (HashMap::new(), HashMap::new());
        for (address, node) in self.layout.iter().flatten().filter_map(|at| Some((at, self.survey.at(at).ok()?))) {
            let Member { id, address: known_as } = member(address, node);
            if let Some(other) = by_id.insert(id, address).or(by_address.insert(known_as, address)) {
                return Err(ApplyError::SameNode(other.clone(), address.clone()));
            }
        }
        Ok(())
    }

    fn wanted_shards(&self, map: &ClusterMap) -> Result<Vec<Replicas>, Hold> {
        let replicas = |(shard, addresses): (u32, &Vec<String>)| {
            let addresses = addresses.iter().map(|address| self.wanted_address(map, shard, address));
            Ok(Replicas { addresses: addresses.collect::<Result<_, Hold>>()? })
        };
        (0..).zip(self.layout).map(replicas).collect()
    }

    fn wanted_address(&self, map: &ClusterMap, shard: u32, address: &String) -> Result<String, Hold> {
        let node = match self.survey.at(address) {
            Ok(node) => node,
            // A member that is down must not hold up the repair of another.
            Err(_) if is_member_at(map, shard, address) => return Ok(address.clone()),
            Err(cause) => return Err(Hold::Wait(cause)),
        };
        let (id, assignment) = (identity(node).node, identity(node).assignment);
        match (map.shards.iter().position(|info| info.member(id).is_some()), assignment) {
            (Some(holds), _) if holds != shard as usize => {
                Err(ApplyError::OtherShard { address: address.clone(), holds: holds as u32, listed: shard }.into())
            }
            (None, Some(own)) if map.retired.iter().any(|retired| [id, own.incarnation].contains(retired)) => {
                Err(Hold::Wait(format!("{address} is dropping the data of a shard that it has left")))
            }
            (None, Some(_)) => Err(ApplyError::Unknown(address.clone()).into()),
            _ => Ok(member(address, node).address),
        }
    }

    fn recover_if_lost(&self, shard: u32, info: &ShardInfo, next: &mut ClusterMap) -> Result<(), Hold> {
        let listed = self.layout.get(shard as usize);
        let is_in_move = next.moving.as_ref().is_some_and(|step| [step.from, step.to].contains(&shard));
        let is_needed = listed.is_some() || is_in_move || next.owners.contains(&shard);
        let is_abandoned = info.members.is_empty() && listed.is_none();
        if !info.founded || !is_needed || is_abandoned || self.survey.leader(info).is_some() {
            return Ok(());
        }
        let best = self
            .survey
            .replicas(info)
            .max_by_key(|(_, replica)| replica.last_log.map(|last| (last.term, last.leader, last.index)));
        let Some(detail) = self.loss(shard, info, best.and_then(|(_, best)| best.membership.as_ref()))? else {
            return Ok(());
        };
        if !self.accept_data_loss {
            let (what, remedy) = match best {
                Some(_) => ("its majority", "go on from a replica that may lack the last writes"),
                None => ("all its data", "go on without its keys"),
            };
            return Err(ApplyError::DataLoss { shard, what, detail, remedy }.into());
        }
        let survivors =
            next.shards[shard as usize].members.iter().filter(|known| best.is_some_and(|(id, _)| id == known.id));
        let members: Vec<Member> = survivors.cloned().collect();
        match listed {
            Some(addresses) if members.is_empty() => {
                next.create_shard(shard, member(&addresses[0], self.survey.at(&addresses[0]).map_err(Hold::Wait)?));
            }
            None if members.is_empty() && next.moving.as_ref().is_some_and(|step| step.to == shard) => {
                return Err(ApplyError::LostTarget(shard).into());
            }
            _ => next.replace_shard(shard, ShardInfo { incarnation: fastrand::u64(1..), members, founded: true }),
        }
        Ok(())
    }

    /// What became of a leaderless shard's nodes, if too few are left ever to elect one.
    fn loss(&self, shard: u32, info: &ShardInfo, membership: Option<&Membership>) -> Result<Option<String>, Hold> {
        let (mut gone, mut details, mut may_turn_up) = (BTreeSet::new(), Vec::new(), false);
        for Member { id, address } in &info.members {
            let is_listed = self.layout.get(shard as usize).is_some_and(|listed| listed.contains(address));
            match (self.survey.find(*id), self.survey.at(address)) {
                (Some((_, node)), _) if node.replica.is_none() && identity(node).assignment.is_some() => {
                    return Err(Hold::Wait(format!("{address} is loading its data")));
                }
                (Some(_), _) => continue,
                (None, Ok(_)) => details.push(format!("{address} no longer has its data")),
                (None, Err(_)) if is_listed => continue,
                (None, Err(cause)) => {
                    details.push(cause);
                    may_turn_up = true;
                }
            }
            gone.insert(*id);
        }
        let lacks_majority =
            |voters: &Voters| 2 * voters.ids.iter().filter(|id| gone.contains(id)).count() >= voters.ids.len();
        let is_lost = match membership.filter(|known| !known.configs.is_empty()) {
            Some(known) => known.configs.iter().any(lacks_majority),
            // No replica that answers has any data, so only a silent one could still lead.
            None => info.members.iter().all(|known| gone.contains(&known.id) || self.survey.find(known.id).is_some()),
        };
        match is_lost {
            true if may_turn_up && !self.has_waited => Err(Hold::Wait(details.join("; "))),
            true if details.is_empty() && !info.members.is_empty() => Ok(None),
            true if details.is_empty() => Ok(Some("it was given up".into())),
            true => Ok(Some(details.join("; "))),
            false => Ok(None),
        }
    }
}

pub fn is_member_at(map: &ClusterMap, shard: u32, address: &str) -> bool {
    map.shards.get(shard as usize).is_some_and(|info| info.members.iter().any(|member| member.address == address))
}
