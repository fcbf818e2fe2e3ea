//! Creating shards, and giving each the nodes that it should have.
//!
//! A blank node at a wanted address is enrolled, so a replica that lost its disk returns by itself, as a learner. That
//! takes a leader to learn from. A shard that has lost its majority is left alone: only an operator can accept the loss.

use std::collections::{BTreeSet, HashMap};

use bitshard_proto::{
    internal::{ClusterMap, DescribeRequest, Member, NodeStatus, ReplicaStatus},
    net::cause,
};
use futures_util::future::join_all;

use super::{Controller, Obstacle, Round};

/// What the node at each address says, or why it says nothing.
struct Nodes<'a>(HashMap<&'a String, Result<NodeStatus, String>>);

impl Nodes<'_> {
    fn at(&self, address: &String) -> Result<&NodeStatus, Obstacle> {
        let answer = self.0.get(address).ok_or_else(|| format!("{address} was not asked"))?;
        answer.as_ref().map_err(|cause| format!("{address} does not answer: {cause}"))
    }

    fn replica(&self, member: &Member) -> Option<&ReplicaStatus> {
        let node = self.at(&member.address).ok()?;
        node.replica.as_ref().filter(|_| node.identity.is_some_and(|identity| identity.node == member.id))
    }

    /// The node at a wanted address, if it is blank and not yet on the map.
    fn recruit(&self, map: &ClusterMap, address: &String) -> Result<Option<Member>, Obstacle> {
        let identity = self.at(address)?.identity.unwrap_or_default();
        match (map.members().find(|member| member.id == identity.node), identity.assignment) {
            (Some(member), _) if member.address == *address => Ok(None),
            (Some(_), _) => Err(format!("another of the cluster's nodes answers at {address}; run `cluster apply`")),
            (None, Some(_)) => Err(format!("{address} holds other data")),
            (None, None) => Ok(Some(Member { id: identity.node, address: address.clone() })),
        }
    }
}

impl Controller {
    pub(super) async fn tend_members(&self, map: &ClusterMap) -> Result<Round, Obstacle> {
        let wanted = map.wanted.as_ref().map_or(&[][..], |layout| &layout.shards);
        let wanted_addresses = wanted.iter().flat_map(|shard| &shard.addresses);
        let addresses: BTreeSet<&String> =
            map.members().map(|member| &member.address).chain(wanted_addresses).collect();
        let peers = self.0.host.shards.peers();
        let answers =
            join_all(addresses.iter().map(|address| peers.describe(address, DescribeRequest::default()))).await;
        let answers = answers.into_iter().map(|answer| answer.map_err(|status| cause(&status)));
        let nodes = Nodes(addresses.into_iter().zip(answers).collect());
        let behind = nodes.0.iter().filter(|(_, node)| node.as_ref().is_ok_and(|node| node.map_epoch < map.epoch));
        self.announce(map, behind.map(|(&address, _)| address).collect()).await;

        let (mut next, mut rounds) = (map.clone(), Vec::new());
        for (shard, replicas) in (0..).zip(wanted) {
            let round = match map.shards.get(shard as usize) {
                Some(info) if info.founded => self.tend_shard(map, &mut next, shard, &replicas.addresses, &nodes).await,
                _ => found_shard(&mut next, shard, &replicas.addresses[0], &nodes),
            };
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
        rounds.into_iter().try_fold(Round::Idle, |all, one| Ok(if let Round::Busy = one? { Round::Busy } else { all }))
    }

    async fn tend_shard(
        &self,
        map: &ClusterMap,
        next: &mut ClusterMap,
        shard: u32,
        addresses: &[String],
        nodes: &Nodes<'_>,
    ) -> Result<Round, Obstacle> {
        let members = &map.shards[shard as usize].members;
        let leader = members.iter().filter_map(|member| nodes.replica(member)).find(|replica| replica.leading);
        let leader = leader.ok_or("it has no leader; a majority of its nodes must be up and connected")?;
        let (mut absent, mut has_recruits) = (Ok(Round::Idle), false);
        for address in addresses {
            match nodes.recruit(next, address) {
                Ok(Some(recruit)) => {
                    tracing::info!(shard, address, "enrolling a blank node");
                    next.shards[shard as usize].members.push(recruit);
                    has_recruits = true;
                }
                Ok(None) => {}
                Err(obstacle) => absent = Err(obstacle),
            }
        }
        let Some(voters) = map.wanted_voters(shard).filter(|_| !has_recruits) else { return absent };
        if members.len() == voters.len() && leader.membership.as_ref().is_some_and(|now| now.is_settled_on(&voters)) {
            return absent;
        }
        let membership = self.call(shard, |mut client| async move { client.set_voters(map.clone()).await }).await?;
        if membership.is_settled_on(&voters) {
            next.shards[shard as usize].members.retain(|member| voters.contains(&member.id));
            for Member { id, address } in members.iter().filter(|member| !voters.contains(&member.id)) {
                tracing::info!(shard, address, "retiring a node");
                next.retire(*id);
            }
        }
        absent.map(|_| Round::Busy)
    }
}

/// Until a shard is founded it has no data, so whichever node is first in its list may start it afresh.
fn found_shard(next: &mut ClusterMap, shard: u32, first: &String, nodes: &Nodes) -> Result<Round, Obstacle> {
    let founder = next.shards.get(shard as usize).and_then(|info| nodes.replica(info.members.first()?));
    if founder.is_some_and(|replica| replica.founded) {
        tracing::info!(shard, "a shard is founded");
        next.shards[shard as usize].founded = true;
    } else if let Some(recruit) =
        nodes.recruit(next, first)?.filter(|_| shard != 0 && shard as usize <= next.shards.len())
    {
        next.create_shard(shard, recruit);
    }
    Ok(Round::Busy)
}
