//! What the nodes say of themselves at one moment: those that were listed, and those on the newest map among them.

use std::collections::BTreeMap;

use bitshard_proto::{
    internal::{ClusterMap, DescribeRequest, Identity, NodeStatus, ReplicaStatus, ShardInfo},
    net::{Peers, cause},
};
use futures_util::future::join_all;
use tonic::Code;

use super::ApplyError;

#[derive(Default)]
pub struct Survey {
    /// By the address that was dialled, with the cause where there was no answer.
    pub nodes: BTreeMap<String, Result<NodeStatus, String>>,
    /// `None` if every node that answered is blank.
    pub map: Option<ClusterMap>,
}

pub fn identity(node: &NodeStatus) -> Identity {
    node.identity.unwrap_or_default()
}

impl Survey {
    pub async fn take(peers: &Peers, listed: &[String], with_slot_sizes: bool) -> Result<Self, ApplyError> {
        let (mut survey, mut unasked) = (Self::default(), listed.to_vec());
        let request = DescribeRequest { with_map: true, with_slot_sizes };
        while !unasked.is_empty() {
            let answers = join_all(unasked.iter().map(|address| peers.describe(address, request))).await;
            for (address, answer) in unasked.into_iter().zip(answers) {
                if let Err(status) = &answer
                    && status.code() == Code::Unauthenticated
                {
                    return Err(ApplyError::Refused { address, cause: cause(status) });
                }
                let must_belong = listed.contains(&address);
                survey.add(address, answer.map_err(|status| cause(&status)), must_belong)?;
            }
            let unfound =
                survey.map.iter().flat_map(ClusterMap::members).filter(|member| survey.find(member.id).is_none());
            let addresses = unfound.map(|member| member.address.clone());
            unasked = addresses.filter(|address| !survey.nodes.contains_key(address)).collect();
        }
        Ok(survey)
    }

    pub fn add(
        &mut self,
        address: String,
        mut answer: Result<NodeStatus, String>,
        must_belong: bool,
    ) -> Result<(), ApplyError> {
        let copy =
            answer.as_mut().ok().and_then(|node| node.map.take().filter(|_| identity(node).assignment.is_some()));
        match (copy.filter(ClusterMap::is_valid), &self.map) {
            (Some(copy), Some(map)) if copy.cluster != map.cluster && must_belong => {
                let is_assigned = |node: &NodeStatus| identity(node).assignment.is_some();
                let other = self.answers().find(|(_, node)| is_assigned(node)).map(|(other, _)| other.clone());
                return Err(ApplyError::TwoClusters(other.unwrap_or_default(), address));
            }
            (Some(copy), map)
                if map.as_ref().is_none_or(|map| map.cluster == copy.cluster && map.epoch < copy.epoch) =>
            {
                self.map = Some(copy);
            }
            _ => {}
        }
        self.nodes.insert(address, answer);
        Ok(())
    }

    pub fn answers(&self) -> impl Iterator<Item = (&String, &NodeStatus)> {
        self.nodes.iter().filter_map(|(address, answer)| Some((address, answer.as_ref().ok()?)))
    }

    /// The node at an address, or why it is being waited for.
    pub fn at(&self, address: &str) -> Result<&NodeStatus, String> {
        let answer =
            self.nodes.get(address).map_or(Err("it was not asked"), |answer| answer.as_ref().map_err(String::as_str));
        answer.map_err(|cause| format!("{address} does not answer: {cause}"))
    }

    /// Where the node with this id answered, and what.
    pub fn find(&self, id: u64) -> Option<(&String, &NodeStatus)> {
        self.answers().find(|(_, node)| identity(node).node == id)
    }

    /// The shard's replicas that have loaded their data, with their ids.
    pub fn replicas<'a>(&'a self, shard: &'a ShardInfo) -> impl Iterator<Item = (u64, &'a ReplicaStatus)> {
        shard.members.iter().filter_map(|member| {
            let (_, node) = self.find(member.id)?;
            let is_current = identity(node).assignment?.incarnation == shard.incarnation;
            Some((member.id, node.replica.as_ref().filter(|_| is_current)?))
        })
    }

    pub fn leader<'a>(&'a self, shard: &'a ShardInfo) -> Option<&'a ReplicaStatus> {
        self.replicas(shard)
            .map(|(_, replica)| replica)
            .filter(|replica| replica.leading)
            .max_by_key(|leader| leader.term)
    }
}
