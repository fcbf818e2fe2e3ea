//! A survey: what some nodes said about themselves at about one moment.
//!
//! The controller, `cluster apply`, `cluster status` and a router that must name the nodes to upgrade all decide from a
//! survey. Only taking one does I/O, so their decisions are plain functions that a test can feed.

use std::collections::BTreeMap;

use bitshard_core::NodeId;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tonic::Code;

use crate::{
    Peers,
    map::{ClusterMap, ShardInfo},
    node_status::{NodeStatus, ReplicaStatus},
    peers::cause,
};

/// What to ask each node for, besides its usual status.
#[derive(Clone, Copy, Default)]
pub struct Detail {
    pub map: bool,
    pub slot_sizes: bool,
}

impl Detail {
    pub const MAP: Self = Self { map: true, slot_sizes: false };
}

/// The answers, by the address that was dialled.
#[derive(Default)]
pub struct Survey(BTreeMap<String, Result<NodeStatus, NoAnswer>>);

struct NoAnswer {
    cause: String,
    is_unauthenticated: bool,
}

impl Survey {
    /// Asks the nodes at these addresses, all at once.
    pub async fn take<'a>(peers: &Peers, addresses: impl IntoIterator<Item = &'a String>, detail: Detail) -> Self {
        let mut survey = Self::default();
        survey.extend_until(peers, addresses.into_iter().cloned().collect(), detail, |_| false).await;
        survey
    }

    /// Asks more nodes, all at once, and stops waiting for the rest as soon as the survey is `enough`.
    pub async fn extend_until(
        &mut self,
        peers: &Peers,
        addresses: Vec<String>,
        detail: Detail,
        enough: impl Fn(&Self) -> bool,
    ) {
        let ask = |address: String| async move { (peers.describe(&address, detail).await, address) };
        let mut answers: FuturesUnordered<_> = addresses.into_iter().map(ask).collect();
        while !enough(self)
            && let Some((answer, address)) = answers.next().await
        {
            let answer = answer.map_err(|status| NoAnswer {
                cause: cause(&status),
                is_unauthenticated: status.code() == Code::Unauthenticated,
            });
            self.0.insert(address, answer);
        }
    }

    /// Records a node's answer, or the cause of its silence.
    pub fn insert(&mut self, address: &str, answer: Result<NodeStatus, String>) {
        self.0.insert(address.into(), answer.map_err(|cause| NoAnswer { cause, is_unauthenticated: false }));
    }

    /// Returns every address that was asked.
    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Returns those of the addresses that have not been asked.
    pub fn unasked<'a>(&self, addresses: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        addresses.into_iter().filter(|address| !self.0.contains_key(*address)).cloned().collect()
    }

    /// Returns the nodes that answered, with their addresses.
    pub fn answers(&self) -> impl Iterator<Item = (&String, &NodeStatus)> {
        self.0.iter().filter_map(|(address, answer)| Some((address, answer.as_ref().ok()?)))
    }

    /// Returns the address of a node that refused the cluster secret, and its message.
    pub fn first_unauthenticated(&self) -> Option<(&String, &String)> {
        let mut silent = self.0.iter().filter_map(|(address, answer)| Some((address, answer.as_ref().err()?)));
        silent.find(|(_, silence)| silence.is_unauthenticated).map(|(address, silence)| (address, &silence.cause))
    }

    /// Returns the node at an address, or the bare cause of its silence.
    pub fn answer(&self, address: &str) -> Result<&NodeStatus, &str> {
        self.0.get(address).ok_or("it was not asked")?.as_ref().map_err(|silence| &*silence.cause)
    }

    /// Returns the node at an address, or a sentence for an operator that says why there is none.
    pub fn at(&self, address: &str) -> Result<&NodeStatus, String> {
        self.answer(address).map_err(|cause| format!("{address} does not answer: {cause}"))
    }

    /// Returns the node with this id, and the address at which it answered.
    pub fn find(&self, id: NodeId) -> Option<(&String, &NodeStatus)> {
        self.answers().find(|(_, node)| node.identity.node == id)
    }

    /// Returns a member's replica, if the member has loaded the data of the shard's current incarnation.
    pub fn replica(&self, shard: &ShardInfo, member: NodeId) -> Option<&ReplicaStatus> {
        let (_, node) = self.find(member)?;
        let is_current = node.identity.assignment?.incarnation == shard.incarnation;
        node.replica.as_ref().filter(|_| is_current)
    }

    /// Returns the shard's replicas that have loaded their data, with their ids.
    pub fn replicas<'a>(&'a self, shard: &'a ShardInfo) -> impl Iterator<Item = (NodeId, &'a ReplicaStatus)> {
        shard.members.iter().filter_map(|member| Some((member.id, self.replica(shard, member.id)?)))
    }

    /// Returns the shard's leader. If two replicas claim to lead, the one with the higher term is right.
    pub fn leader<'a>(&'a self, shard: &'a ShardInfo) -> Option<&'a ReplicaStatus> {
        let leaders = self.replicas(shard).map(|(_, replica)| replica).filter(|replica| replica.leading);
        leaders.max_by_key(|leader| leader.term)
    }

    /// Returns the copies of the map that replicas sent, with their addresses. A blank node's copy does not count.
    pub fn maps(&self) -> impl Iterator<Item = (&String, &ClusterMap)> {
        let assigned = self.answers().filter(|(_, node)| node.identity.assignment.is_some());
        assigned.filter_map(|(address, node)| Some((address, node.map.as_ref()?)))
    }

    /// Returns what the controller, on shard 0's leader, says keeps the cluster from its wanted layout.
    pub fn obstacle(&self) -> Option<&String> {
        self.answers().find_map(|(_, node)| node.obstacle.as_ref())
    }
}
