//! From what the nodes say and the layout that is asked for, to the next cluster map. No I/O.
//!
//! This is where a layout that would lose data is refused. The cluster's controller does all that is safe by itself.

use std::collections::{BTreeSet, HashMap};

use bitshard_core::{FeatureLevel, NodeId, ShardId, limits};

use super::{ApplyError, deal_lanes, place};
use crate::{
    Survey,
    environment::Random,
    map::{ClusterMap, Layout, Member, ShardInfo},
    node_status::{Membership, NodeStatus},
};

/// When shard 0 is lost, so are its last maps. The next map skips this many epochs, to be newer than any of them.
const LOST_EPOCHS: u64 = 1 << 20;

/// Why the planner has no next map yet.
#[derive(Debug, PartialEq, Eq)]
pub enum Blocked {
    /// The cause may pass, so the caller should look again.
    Wait(String),
    Refuse(ApplyError),
}

impl From<ApplyError> for Blocked {
    fn from(error: ApplyError) -> Self {
        Self::Refuse(error)
    }
}

pub struct Planner<'a> {
    pub survey: &'a Survey,
    /// The newest map in the survey. Without one, the planner creates a cluster.
    pub map: Option<&'a ClusterMap>,
    pub random: &'a Random,
    pub layout: &'a [Vec<String>],
    pub accept_data_loss: bool,
    /// Whether members that are silent, and not in the layout, have had their time to turn up.
    pub has_waited: bool,
}

/// Refuses a layout that no cluster can have.
pub fn check(layout: &[Vec<String>]) -> Result<(), ApplyError> {
    if !(1..=limits::SHARDS).contains(&layout.len()) {
        return Err(ApplyError::ShardCount);
    }
    if let Some((shard, nodes)) = ShardId::all().zip(layout).find(|(_, nodes)| ![1, 3, 5].contains(&nodes.len())) {
        return Err(ApplyError::ReplicaCount { shard, nodes: nodes.len() });
    }
    let mut seen = BTreeSet::new();
    let repeated = layout.iter().flatten().find(|address| !seen.insert(*address));
    repeated.map_or(Ok(()), |address| Err(ApplyError::SameNode(address.clone(), address.clone())))
}

/// Returns a node as a member, with the address by which the cluster will know it.
fn member(dialled: &str, node: &NodeStatus) -> Member {
    Member { id: node.identity.node, address: node.advertised.as_deref().unwrap_or(dialled).to_owned() }
}

impl Planner<'_> {
    /// Returns the map that records the layout. That is the current map, with the same epoch, if it already does.
    pub fn next_map(&self) -> Result<ClusterMap, Blocked> {
        self.check_distinct()?;
        let Some(map) = self.map else { return self.first_map() };
        let mut next = map.clone();
        for known in next.shards.iter_mut().flat_map(|shard| &mut shard.members) {
            let places = self.layout.iter().flatten().chain([&known.address]).chain(self.survey.addresses());
            let found = places
                .filter_map(|address| Some(member(address, self.survey.at(address).ok()?)))
                .find(|there| there.id == known.id);
            if let Some(found) = found {
                *known = found;
            }
        }
        let keeps_shard_count = map.wanted.shards.len() == self.layout.len();
        let mut owners = if keeps_shard_count { map.wanted.owners.clone() } else { place(self.layout.len()) };
        // The first release placed the lanes' slots like any others. That matters only once keys are spread.
        if map.spread.generation > 0 {
            deal_lanes(&mut owners, self.layout.len());
        }
        next.wanted = Layout { shards: self.wanted_shards(map)?, owners };
        for (shard, info) in map.each_shard() {
            self.recover_if_lost(shard, info, &mut next)?;
        }
        if next != *map {
            next.epoch += if next.shards[0].incarnation == map.shards[0].incarnation { 1 } else { LOST_EPOCHS };
        }
        Ok(next)
    }

    fn first_map(&self) -> Result<ClusterMap, Blocked> {
        // A node that is silent could belong to a cluster already.
        self.survey.addresses().try_for_each(|address| self.survey.at(address).map(drop)).map_err(Blocked::Wait)?;
        let listed = self.layout.iter().flatten().filter_map(|address| self.survey.at(address).ok());
        let owners = place(self.layout.len());
        let mut map = ClusterMap {
            cluster: self.random.id(),
            epoch: 1,
            shards: Vec::new(),
            owners: owners.clone(),
            wanted: Layout { shards: Vec::new(), owners },
            moving: None,
            retired: Default::default(),
            last_backup: None,
            spread: Default::default(),
            level: listed.map(|node| node.max_level).fold(FeatureLevel::LATEST, Ord::min),
        };
        map.wanted.shards = self.wanted_shards(&map)?;
        for (shard, addresses) in ShardId::all().zip(self.layout) {
            map.create_shard(shard, self.random.id(), self.founder(addresses)?);
        }
        Ok(map)
    }

    /// Returns the member that will found a new shard with these addresses.
    fn founder(&self, addresses: &[String]) -> Result<Member, Blocked> {
        Ok(member(&addresses[0], self.survey.at(&addresses[0]).map_err(Blocked::Wait)?))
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

    fn wanted_shards(&self, map: &ClusterMap) -> Result<Vec<Vec<String>>, Blocked> {
        let replicas = |(shard, addresses): (ShardId, &Vec<String>)| {
            addresses.iter().map(|address| self.wanted_address(map, shard, address)).collect()
        };
        ShardId::all().zip(self.layout).map(replicas).collect()
    }

    fn wanted_address(&self, map: &ClusterMap, shard: ShardId, address: &String) -> Result<String, Blocked> {
        let node = match self.survey.at(address) {
            Ok(node) => node,
            // A member that is down must not hold up the repair of another.
            Err(_) if map.shard(shard).is_some_and(|info| info.has_member_at(address)) => return Ok(address.clone()),
            Err(cause) => return Err(Blocked::Wait(cause)),
        };
        let (id, assignment) = (node.identity.node, node.identity.assignment);
        match (map.assignment_of(id).map(|listed| listed.shard), assignment) {
            (Some(holds), _) if holds != shard => {
                Err(ApplyError::OtherShard { address: address.clone(), holds, listed: shard }.into())
            }
            (None, Some(own)) if map.retired.covers(id, own.incarnation) => {
                Err(Blocked::Wait(format!("{address} is dropping the data of a shard that it has left")))
            }
            (None, Some(_)) => Err(ApplyError::Unknown(address.clone()).into()),
            (None, None) if node.max_level < map.level => {
                Err(ApplyError::NeedsUpgrade { address: address.clone(), allows: node.max_level, level: map.level }
                    .into())
            }
            _ => Ok(member(address, node).address),
        }
    }

    /// Starts a shard again, from its best replica or else empty, if it is lost and the operator accepts that.
    fn recover_if_lost(&self, shard: ShardId, info: &ShardInfo, next: &mut ClusterMap) -> Result<(), Blocked> {
        let listed = self.layout.get(shard.index());
        let is_in_move = next.moving.as_ref().is_some_and(|step| [step.from, step.to].contains(&shard));
        let is_needed = listed.is_some() || is_in_move || next.owners.contains(shard);
        let is_abandoned = info.is_abandoned() && listed.is_none();
        if !info.founded || !is_needed || is_abandoned || self.survey.leader(info).is_some() {
            return Ok(());
        }
        let best = self.survey.replicas(info).max_by_key(|(_, replica)| replica.last_log);
        let Some(detail) = self.loss(shard, info, best.map(|(_, best)| &best.membership))? else {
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
            next.shards[shard.index()].members.iter().filter(|known| best.is_some_and(|(id, _)| id == known.id));
        let members: Vec<Member> = survivors.cloned().collect();
        match listed {
            Some(addresses) if members.is_empty() => {
                next.create_shard(shard, self.random.id(), self.founder(addresses)?);
            }
            None if members.is_empty() && next.moving.as_ref().is_some_and(|step| step.to == shard) => {
                return Err(ApplyError::LostTarget(shard).into());
            }
            _ => {
                let (incarnation, level) = (self.random.id(), next.level);
                next.replace_shard(shard, ShardInfo { incarnation, members, founded: true, level });
            }
        }
        Ok(())
    }

    /// If a shard without a leader has too few nodes left ever to elect one, returns what became of the others.
    fn loss(
        &self,
        shard: ShardId,
        info: &ShardInfo,
        membership: Option<&Membership>,
    ) -> Result<Option<String>, Blocked> {
        let (mut gone, mut details, mut may_turn_up) = (BTreeSet::new(), Vec::new(), false);
        for Member { id, address } in &info.members {
            let is_listed = self.layout.get(shard.index()).is_some_and(|listed| listed.contains(address));
            match (self.survey.find(*id), self.survey.at(address)) {
                (Some((_, node)), _) if node.replica.is_none() && node.identity.assignment.is_some() => {
                    return Err(Blocked::Wait(format!("{address} is loading its data")));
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
        let lacks_majority = |voters: &BTreeSet<NodeId>| 2 * voters.intersection(&gone).count() >= voters.len();
        let is_lost = match membership.filter(|known| !known.configs.is_empty()) {
            Some(known) => known.configs.iter().any(lacks_majority),
            // No replica that answers has any data, so only a silent one could still lead.
            None => info.members.iter().all(|known| gone.contains(&known.id) || self.survey.find(known.id).is_some()),
        };
        match is_lost {
            true if may_turn_up && !self.has_waited => Err(Blocked::Wait(details.join("; "))),
            true if details.is_empty() && !info.members.is_empty() => Ok(None),
            true if details.is_empty() => Ok(Some("it was given up".into())),
            true => Ok(Some(details.join("; "))),
            false => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{blank_node, healthy_survey, map_of};

    fn plan(survey: &Survey, map: Option<&ClusterMap>, layout: &[&str]) -> Result<ClusterMap, Blocked> {
        let layout: Vec<Vec<String>> = layout.iter().map(|address| vec![address.to_string()]).collect();
        let random = &Random::seeded(1);
        Planner { survey, map, random, layout: &layout, accept_data_loss: true, has_waited: true }.next_map()
    }

    #[test]
    fn a_new_cluster_starts_at_the_highest_level_that_all_its_nodes_allow() {
        let mut survey = Survey::default();
        survey.insert("a:1", Ok(blank_node(1)));
        survey.insert("b:1", Ok(blank_node(2)));
        assert_eq!(plan(&survey, None, &["a:1", "b:1"]).unwrap().lowest_level(), FeatureLevel::LATEST);
        survey.edit("b:1", |node| node.max_level = FeatureLevel::ONE);
        assert_eq!(plan(&survey, None, &["a:1", "b:1"]).unwrap().level, FeatureLevel::ONE);
    }

    #[test]
    fn a_node_below_the_level_of_the_cluster_cannot_join() {
        let map = map_of(1, 1, FeatureLevel::TWO);
        let mut survey = healthy_survey(&map);
        survey.insert("old:1", Ok(NodeStatus { max_level: FeatureLevel::ONE, ..blank_node(1) }));
        let refused = plan(&survey, Some(&map), &["s0:0", "old:1"]).unwrap_err();
        assert!(matches!(refused, Blocked::Refuse(ApplyError::NeedsUpgrade { address, .. }) if address == "old:1"));
    }

    #[test]
    fn a_shard_that_starts_again_takes_the_level_of_the_map() {
        let map = map_of(2, 1, FeatureLevel::ONE);
        let mut survey = healthy_survey(&map);
        survey.insert("s1:0", Ok(blank_node(1)));
        let next = plan(&survey, Some(&map), &["s0:0", "s1:0"]).unwrap();
        assert_ne!(next.shards[1].incarnation, map.shards[1].incarnation);
        assert_eq!(next.shards[1].level, FeatureLevel::ONE);
    }
}
