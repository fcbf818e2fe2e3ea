//! The cluster's status, as `cluster status` and the `Status` rpc give it: a survey, put together by shard. No I/O.

use bitshard_core::{
    FeatureLevel,
    v1::{ReplicaRole, ReplicaStatus, ShardStatus, SlotMove, StatusResponse},
};

use crate::{
    Survey,
    map::{ClusterMap, Member, ShardInfo},
    upgrade,
};

/// The survey should cover every address of the map.
pub fn status(map: &ClusterMap, survey: &Survey) -> StatusResponse {
    let shard = |(shard, info)| shard_status(info, survey, map.slots_of(shard).len() as u32);
    let is_behind = map.lowest_level() < FeatureLevel::LATEST;
    StatusResponse {
        shards: map.each_shard().map(shard).collect(),
        cluster_id: map.cluster.0,
        epoch: map.epoch,
        moving: map.moving.as_ref().map(|step| SlotMove {
            from_shard: step.from.number(),
            to_shard: step.to.number(),
            slots: step.slots.len() as u32,
        }),
        slots_to_move: map.misplaced_slots().count() as u32,
        obstacle: survey.obstacle().cloned().unwrap_or_default(),
        upgrade_steps: upgrade::remedy(map, survey, FeatureLevel::LATEST).filter(|_| is_behind).unwrap_or_default(),
        last_backup_ms: map.last_backup.map_or(0, |time| time.0),
    }
}

fn shard_status(info: &ShardInfo, survey: &Survey, slots: u32) -> ShardStatus {
    let replicas = || survey.replicas(info).map(|(_, replica)| replica);
    let furthest = replicas().map(|replica| replica.applied_index).max().unwrap_or_default();
    // The shard's figures are the leader's, or else those of the replica that is furthest on.
    let best = replicas().max_by_key(|replica| (replica.leading, replica.term, replica.applied_index));
    let voters = best.map(|best| best.membership.newest_voters()).unwrap_or_default();
    let member_status = |member: &Member| {
        let node = survey.find(member.id).map_or_else(|| survey.answer(&member.address), |(_, node)| Ok(node));
        let replica = survey.replica(info, member.id);
        let role = match (node, replica) {
            (Err(_), _) => ReplicaRole::Unreachable,
            (Ok(node), _) if node.identity.node != member.id => ReplicaRole::Lost,
            (Ok(_), None) => ReplicaRole::Starting,
            (Ok(_), Some(own)) if own.leading && best.is_some_and(|best| best.term == own.term) => ReplicaRole::Leader,
            (Ok(_), Some(_)) if voters.contains(&member.id) => ReplicaRole::Follower,
            (Ok(_), Some(_)) => ReplicaRole::Learner,
        };
        ReplicaStatus {
            id: member.id.0,
            address: member.address.clone(),
            role: role.into(),
            lag: replica.map(|replica| furthest - replica.applied_index),
            cause: node.err().unwrap_or_default().into(),
            version: node.map(|node| node.version.clone()).unwrap_or_default(),
            max_feature_level: node.map_or(0, |node| node.max_level.number()),
            disk_full: replica.is_some_and(|replica| replica.disk_full),
            damage: replica.and_then(|replica| replica.damage.clone()).unwrap_or_default(),
        }
    };
    let statuses: Vec<ReplicaStatus> = info.members.iter().map(member_status).collect();
    let leader = statuses.iter().find(|replica| replica.role() == ReplicaRole::Leader);
    let transactions = best.and_then(|best| best.transactions).unwrap_or_default();
    ShardStatus {
        leader: leader.map(|leader| leader.address.clone()).unwrap_or_default(),
        slots,
        keys: best.map_or(0, |best| best.keys),
        memory_bytes: best.map_or(0, |best| best.data_bytes),
        heap_bytes: best.map_or(0, |best| if best.fixed.is_some() { best.heap_bytes } else { best.data_bytes }),
        disk_bytes: best.map_or(0, |best| best.disk_bytes),
        feature_level: replicas().map(|replica| replica.feature_level).max().unwrap_or(info.level).number(),
        replicas: statuses,
        prepared_transactions: transactions.prepared,
        oldest_prepared_ms: transactions.oldest_ms,
        aborted_transactions: transactions.aborts,
        lock_waits: transactions.lock_waits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{blank_node, healthy_survey, map_of};

    #[test]
    fn each_member_gets_the_role_that_its_answer_shows() {
        let map = map_of(1, 5, FeatureLevel::ONE);
        let mut survey = healthy_survey(&map);
        survey.insert("s0:2", Err("refused".into()));
        survey.insert("s0:3", Ok(blank_node(9)));
        survey.edit("s0:4", |node| node.replica = None);
        let status = status(&map, &survey);
        let roles: Vec<ReplicaRole> = status.shards[0].replicas.iter().map(ReplicaStatus::role).collect();
        use ReplicaRole::*;
        assert_eq!(roles, [Leader, Follower, Unreachable, Lost, Starting]);
        assert_eq!((status.shards[0].feature_level, &*status.upgrade_steps), (1, "bring back s0:2; wait for s0:4"));
    }
}
