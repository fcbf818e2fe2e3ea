//! Mending a replica whose state is of no more use: it drops all its data, and returns as a learner.
//!
//! That is the same as losing a disk, so a node does it only when its shard can spare it: without the node, a majority is
//! running and has all that the node's log has. The node stops its replica before it looks. So two nodes that mend at once
//! never count on each other.

use std::time::Duration;

use bitshard_cluster::{
    Detail, Survey,
    map::ShardInfo,
    node_status::{LogId, ReplicaStatus},
};
use bitshard_core::{NodeId, ShardId};
use tokio::time::{Instant, sleep};

use crate::{host::Host, replica::Replica};

const WATCH_EVERY: Duration = Duration::from_millis(200);
const ASK_EVERY: Duration = Duration::from_secs(1);
/// How long the others get to elect a leader, and to catch up with the replica that has stopped.
const PATIENCE: Duration = Duration::from_secs(5);

/// Waits until a running replica should be mended, and its shard seems able to spare it. Until then the replica serves
/// what it can, and leaves the lead to a sound one.
pub async fn until_due(host: &Host, replica: &Replica, shard: ShardId) {
    let me = replica.target.node;
    loop {
        sleep(WATCH_EVERY).await;
        if !(replica.has_damage() || replica.room.is_outgrown()) {
            continue;
        }
        let Some((info, survey)) = survey(host, shard).await else { continue };
        let others = || survey.replicas(&info).filter(|(node, _)| *node != me);
        // Of several damaged replicas the lowest goes first. If they all stopped at once, none could be spared.
        if is_spare(me, None, &info, &survey) && others().all(|(node, other)| other.damage.is_none() || me < node) {
            return;
        }
        let votes = |node| {
            survey.leader(&info).is_some_and(|leader| leader.membership.configs.iter().all(|it| it.contains(&node)))
        };
        if replica.has_damage() && others().any(|(node, other)| votes(node) && other.damage.is_none()) {
            replica.voters.hand_over().await;
        }
        sleep(ASK_EVERY).await;
    }
}

/// Returns whether a replica that has stopped, and whose log ends at `last`, may drop its data.
pub async fn may_drop_data(host: &Host, me: NodeId, shard: ShardId, last: Option<LogId>) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if survey(host, shard).await.is_some_and(|(info, survey)| is_spare(me, last, &info, &survey)) {
            return true;
        }
        sleep(WATCH_EVERY).await;
    }
    false
}

pub fn has_peers(host: &Host, shard: ShardId) -> bool {
    shard_with_peers(host, shard).is_some()
}

fn shard_with_peers(host: &Host, shard: ShardId) -> Option<ShardInfo> {
    host.directory.map()?.shard(shard).filter(|info| info.members.len() > 1).cloned()
}

async fn survey(host: &Host, shard: ShardId) -> Option<(ShardInfo, Survey)> {
    let info = shard_with_peers(host, shard)?;
    let addresses: Vec<String> = info.members.iter().filter_map(|member| host.directory.address(member.id)).collect();
    Some((info, Survey::take(host.directory.peers(), &addresses, Detail::default()).await))
}

fn is_spare(me: NodeId, last: Option<LogId>, shard: &ShardInfo, survey: &Survey) -> bool {
    let stands_in = |node: &NodeId| -> Option<&ReplicaStatus> {
        survey.replica(shard, *node).filter(|replica| *node != me && replica.last_log >= last)
    };
    survey.leader(shard).is_some_and(|leader| {
        leader.membership.configs.iter().all(|voters| {
            let others: Vec<_> = voters.iter().filter_map(stands_in).collect();
            others.len() > voters.len() / 2 && others.iter().any(|other| other.damage.is_none())
        })
    })
}

#[cfg(test)]
mod tests {
    use bitshard_cluster::testing::{healthy_survey, map_of};
    use bitshard_core::FeatureLevel;

    use super::*;

    #[test]
    fn a_replica_is_spare_only_if_a_majority_of_the_others_has_its_log_and_one_of_them_is_sound() {
        let map = map_of(1, 3, FeatureLevel::TWO);
        let (shard, entry) = (&map.shards[0], |index| Some(LogId { term: 1, leader: NodeId(1), index }));
        let is_spare_after = |harm: &dyn Fn(&mut Survey)| {
            let mut survey = healthy_survey(&map);
            ["s0:0", "s0:1"].iter().for_each(|other| survey.edit_replica(other, |other| other.last_log = entry(7)));
            harm(&mut survey);
            is_spare(shard.members[2].id, entry(7), shard, &survey)
        };
        let damage = |survey: &mut Survey, address| survey.edit_replica(address, |it| it.damage = Some("bad".into()));
        assert!(is_spare_after(&|_| {}) && is_spare_after(&|survey| damage(survey, "s0:1")));
        assert!(!is_spare_after(&|survey| ["s0:0", "s0:1"].into_iter().for_each(|other| damage(survey, other))));
        assert!(!is_spare_after(&|survey| survey.edit("s0:1", |node| node.replica = None)));
        assert!(!is_spare_after(&|survey| survey.edit_replica("s0:1", |follower| follower.last_log = entry(6))));
        assert!(!is_spare_after(&|survey| survey.edit_replica("s0:0", |leader| leader.leading = false)));
    }
}
