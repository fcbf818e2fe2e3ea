//! What each node says of itself, put together by shard.

use std::time::Duration;

use bitshard_proto::{
    internal::{self, ClusterMap, DescribeRequest, Member, NodeStatus},
    net::{Peers, cause},
    slot::SlotSet,
};
use futures_util::future::join_all;
use tokio::time::timeout;

/// How long a node is given to describe itself.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Status {
    pub cluster: u64,
    pub epoch: u64,
    pub shards: Vec<ShardStatus>,
    /// The batch of slots that is on its way: from which shard, to which, and how many.
    pub moving: Option<(u32, u32, usize)>,
    pub slots_to_move: usize,
    /// What keeps the cluster from its wanted layout.
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ShardStatus {
    /// The leader's address.
    pub leader: Option<String>,
    pub slots: usize,
    /// These three come from the leader, or else from the replica that is furthest on. Zero if none answered.
    pub keys: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Debug)]
pub struct ReplicaStatus {
    pub id: u64,
    pub address: String,
    pub role: Role,
    /// How many log entries it has yet to apply, of those that the furthest replica has.
    pub lag: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    /// It is catching up, and does not vote yet.
    Learner,
    /// It is loading its data.
    Starting,
    /// Another node answers at its address: it has lost its disk.
    Lost,
    /// With the cause.
    Unreachable(String),
}

impl Role {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Learner => "learner",
            Self::Starting => "starting",
            Self::Lost => "lost",
            Self::Unreachable(_) => "unreachable",
        }
    }
}

/// Asks a node about itself. The error is the cause, for an operator's eyes.
pub async fn describe(peers: &Peers, address: &str, request: DescribeRequest) -> Result<NodeStatus, tonic::Status> {
    let late = |_| tonic::Status::deadline_exceeded("it did not answer in time");
    Ok(timeout(DESCRIBE_TIMEOUT, peers.node(address)?.describe(request)).await.map_err(late)??.into_inner())
}

impl Status {
    /// Asks every node on the map.
    pub async fn of(peers: &Peers, map: &ClusterMap) -> Self {
        let ask = |member: &Member| {
            let address = member.address.clone();
            async move { describe(peers, &address, DescribeRequest::default()).await.map_err(|status| cause(&status)) }
        };
        let answers = join_all(map.shards.iter().map(|shard| join_all(shard.members.iter().map(ask)))).await;
        let obstacle = answers.iter().flatten().flatten().map(|node| &node.obstacle).find(|text| !text.is_empty());
        let shards = map.shards.iter().zip(&answers).zip(0..);
        Self {
            cluster: map.cluster,
            epoch: map.epoch,
            shards: shards
                .map(|((info, answers), shard)| ShardStatus::of(&info.members, answers, map.slots_of(shard).len()))
                .collect(),
            moving: map.moving.as_ref().map(|step| (step.from, step.to, SlotSet::from_bytes(&step.slots).len())),
            slots_to_move: map.misplaced_slots(),
            obstacle: obstacle.cloned(),
        }
    }
}

impl ShardStatus {
    fn of(members: &[Member], answers: &[Result<NodeStatus, String>], slots: usize) -> Self {
        let replicas: Vec<_> = members.iter().zip(answers).map(|(member, answer)| replica_of(member, answer)).collect();
        let furthest = replicas.iter().flatten().map(|replica| replica.applied_index).max().unwrap_or_default();
        let best =
            replicas.iter().flatten().max_by_key(|replica| (replica.leading, replica.term, replica.applied_index));
        let voters = best.and_then(|best| best.membership.as_ref()?.configs.last());
        let statuses: Vec<ReplicaStatus> = (members.iter().zip(&replicas))
            .map(|(member, replica)| ReplicaStatus {
                id: member.id,
                address: member.address.clone(),
                role: match replica {
                    Ok(replica) if replica.leading && Some(replica.term) == best.map(|best| best.term) => Role::Leader,
                    Ok(_) if voters.is_some_and(|voters| voters.ids.contains(&member.id)) => Role::Follower,
                    Ok(_) => Role::Learner,
                    Err(role) => role.clone(),
                },
                lag: replica.as_ref().ok().map(|replica| furthest - replica.applied_index),
            })
            .collect();
        Self {
            leader: statuses.iter().find(|replica| replica.role == Role::Leader).map(|leader| leader.address.clone()),
            slots,
            keys: best.map_or(0, |best| best.keys),
            memory_bytes: best.map_or(0, |best| best.memory_bytes),
            disk_bytes: best.map_or(0, |best| best.disk_bytes),
            replicas: statuses,
        }
    }
}

fn replica_of<'a>(
    member: &Member,
    answer: &'a Result<NodeStatus, String>,
) -> Result<&'a internal::ReplicaStatus, Role> {
    match answer {
        Err(cause) => Err(Role::Unreachable(cause.clone())),
        Ok(node) if node.identity.is_none_or(|identity| identity.node != member.id) => Err(Role::Lost),
        Ok(node) => node.replica.as_ref().ok_or(Role::Starting),
    }
}
