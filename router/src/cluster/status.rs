//! What each node says of itself, put together by shard.

use bitshard_proto::{
    internal::{self, ClusterMap, DescribeRequest, Member, NodeStatus},
    net::{Peers, cause},
    slot::SlotSet,
    v1::{ReplicaRole, ReplicaStatus, ShardStatus, SlotMove, StatusResponse},
};
use futures_util::future::join_all;

use super::{ApplyError, survey::Survey};

/// The newest map that these nodes, and those that they know of, have.
pub async fn find_map(peers: &Peers, nodes: &[String]) -> Result<ClusterMap, ApplyError> {
    let survey = Survey::take(peers, nodes, false).await?;
    let silence = nodes.iter().find_map(|address| survey.at(address).err());
    survey.map.ok_or(ApplyError::NoCluster(silence.unwrap_or("the nodes are blank; run `cluster apply`".into())))
}

/// Asks every node on the map.
pub async fn status(peers: &Peers, map: &ClusterMap) -> StatusResponse {
    let ask = |member| async move {
        let Member { address, .. }: &Member = member;
        peers.describe(address, DescribeRequest::default()).await.map_err(|status| cause(&status))
    };
    let answers = join_all(map.shards.iter().map(|shard| join_all(shard.members.iter().map(ask)))).await;
    let obstacle = answers.iter().flatten().flatten().map(|node| &node.obstacle).find(|text| !text.is_empty());
    let shards = map.shards.iter().zip(&answers).zip(0..);
    let slots = |shard| map.slots_of(shard).len() as u32;
    StatusResponse {
        shards: shards.map(|((info, answers), shard)| shard_status(&info.members, answers, slots(shard))).collect(),
        cluster_id: map.cluster,
        epoch: map.epoch,
        moving: map.moving.as_ref().map(|step| SlotMove {
            from_shard: step.from,
            to_shard: step.to,
            slots: SlotSet::from_bytes(&step.slots).len() as u32,
        }),
        slots_to_move: map.misplaced_slots() as u32,
        obstacle: obstacle.cloned().unwrap_or_default(),
    }
}

fn shard_status(members: &[Member], answers: &[Result<NodeStatus, String>], slots: u32) -> ShardStatus {
    let replicas: Vec<_> = members.iter().zip(answers).map(|(member, answer)| replica_of(member, answer)).collect();
    let furthest = replicas.iter().flatten().map(|replica| replica.applied_index).max().unwrap_or_default();
    let best = replicas.iter().flatten().max_by_key(|replica| (replica.leading, replica.term, replica.applied_index));
    let voters = best.and_then(|best| best.membership.as_ref()?.configs.last());
    let role = |member: &Member, replica: &internal::ReplicaStatus| match voters {
        _ if replica.leading && Some(replica.term) == best.map(|best| best.term) => ReplicaRole::Leader,
        Some(voters) if voters.ids.contains(&member.id) => ReplicaRole::Follower,
        _ => ReplicaRole::Learner,
    };
    let statuses: Vec<ReplicaStatus> = (members.iter().zip(&replicas).zip(answers))
        .map(|((member, replica), answer)| ReplicaStatus {
            id: member.id,
            address: member.address.clone(),
            role: replica.map_or_else(|role| role, |replica| role(member, replica)).into(),
            lag: replica.ok().map(|replica| furthest - replica.applied_index),
            cause: answer.as_ref().err().cloned().unwrap_or_default(),
        })
        .collect();
    let leader = statuses.iter().find(|replica| replica.role() == ReplicaRole::Leader);
    ShardStatus {
        leader: leader.map(|leader| leader.address.clone()).unwrap_or_default(),
        slots,
        keys: best.map_or(0, |best| best.keys),
        memory_bytes: best.map_or(0, |best| best.memory_bytes),
        disk_bytes: best.map_or(0, |best| best.disk_bytes),
        replicas: statuses,
    }
}

fn replica_of<'a>(
    member: &Member,
    answer: &'a Result<NodeStatus, String>,
) -> Result<&'a internal::ReplicaStatus, ReplicaRole> {
    match answer {
        Err(_) => Err(ReplicaRole::Unreachable),
        Ok(node) if node.identity.is_none_or(|identity| identity.node != member.id) => Err(ReplicaRole::Lost),
        Ok(node) => node.replica.as_ref().ok_or(ReplicaRole::Starting),
    }
}
