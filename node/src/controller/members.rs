//! The next step in creating a shard, or in giving it the nodes that it should have. No I/O.
//!
//! A blank node at a wanted address is enrolled, so a replica that has lost its disk returns by itself, as a learner.
//! That needs a leader to learn from. A shard that has lost its majority is left alone, because only an operator can
//! accept that loss.

use std::collections::BTreeSet;

use bitshard_cluster::{
    Survey,
    map::{ClusterMap, Member},
};
use bitshard_core::{FeatureLevel, NodeId, ShardId};

use super::Obstacle;

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The shard is as it should be, or as near to that as the obstacle allows.
    None,
    /// Gives the shard a new incarnation, which this node will found.
    Create(Member),
    /// The shard's first member has yet to found it.
    AwaitFounding,
    MarkFounded,
    /// Adds these blank nodes to the shard's members.
    Enrol(Vec<Member>),
    /// Asks the shard's leader to work toward these voters, and retires the other members once it has got there.
    ChangeVoters(BTreeSet<NodeId>),
}

/// Returns the next step for a shard that the layout wants, and what else stands in that shard's way. A node that
/// allows less than `level` is not taken in.
pub fn next_step(map: &ClusterMap, survey: &Survey, shard: ShardId, level: FeatureLevel) -> (Step, Option<Obstacle>) {
    let addresses = &map.wanted.shards[shard.index()];
    let Some(info) = map.shard(shard).filter(|info| info.founded) else {
        return match founding_step(map, survey, shard, level) {
            Ok(step) => (step, None),
            Err(obstacle) => (Step::None, Some(obstacle)),
        };
    };
    let Some(leader) = survey.leader(info) else {
        return (Step::None, Some("it has no leader; a majority of its nodes must be up and connected".into()));
    };
    let (mut recruits, mut obstacle) = (Vec::<Member>::new(), None);
    for address in addresses {
        match recruit(map, survey, address, level) {
            Ok(recruit) => recruits.extend(recruit.filter(|new| recruits.iter().all(|other| other.id != new.id))),
            Err(cause) => obstacle = Some(cause),
        }
    }
    let is_done =
        |voters: &BTreeSet<NodeId>| info.members.len() == voters.len() && leader.membership.is_exactly(voters);
    let step = match map.wanted_voters(shard) {
        _ if !recruits.is_empty() => Step::Enrol(recruits),
        Some(voters) if !is_done(&voters) => Step::ChangeVoters(voters),
        Some(_) | None => Step::None,
    };
    (step, obstacle)
}

/// Until a shard is founded it has no data, so whichever node is first in its list may start it afresh.
fn founding_step(map: &ClusterMap, survey: &Survey, shard: ShardId, level: FeatureLevel) -> Result<Step, Obstacle> {
    let founder = map.shard(shard).and_then(|info| survey.replica(info, info.members.first()?.id));
    if founder.is_some_and(|replica| replica.founded) {
        return Ok(Step::MarkFounded);
    }
    // Only `cluster apply` creates shard 0, and shards are numbered without gaps.
    let may_create = shard != ShardId::FIRST && shard.index() <= map.shards.len();
    let recruit = recruit(map, survey, &map.wanted.shards[shard.index()][0], level)?;
    Ok(recruit.filter(|_| may_create).map_or(Step::AwaitFounding, Step::Create))
}

/// Returns the node at a wanted address, if it is blank and not yet on the map.
fn recruit(
    map: &ClusterMap,
    survey: &Survey,
    address: &String,
    level: FeatureLevel,
) -> Result<Option<Member>, Obstacle> {
    let node = survey.at(address)?;
    match (map.members().find(|member| member.id == node.identity.node), node.identity.assignment) {
        (Some(member), _) if member.address == *address => Ok(None),
        (Some(_), _) => Err(format!("another of the cluster's nodes answers at {address}; run `cluster apply`")),
        (None, Some(_)) => Err(format!("{address} holds other data")),
        (None, None) if node.max_level < level => {
            Err(format!("{address} cannot join: it allows only feature level {}, not {level}", node.max_level))
        }
        (None, None) => Ok(Some(Member { id: node.identity.node, address: address.clone() })),
    }
}

/// Takes off the map a shard's members that are not among its voters, and returns them. Each then empties its folder.
pub fn retire_others(map: &mut ClusterMap, shard: ShardId, voters: &BTreeSet<NodeId>) -> Vec<Member> {
    let members = &mut map.shards[shard.index()].members;
    let retired: Vec<Member> = members.extract_if(.., |member| !voters.contains(&member.id)).collect();
    retired.iter().for_each(|member| map.retired.add_node(member.id));
    retired
}

#[cfg(test)]
mod tests {
    use bitshard_cluster::testing::{blank_node, healthy_survey, map_of};

    use super::*;

    const LEVEL: FeatureLevel = FeatureLevel::TWO;
    const SECOND: ShardId = ShardId::new(1);

    fn member(id: u64, address: &str) -> Member {
        Member { id: NodeId(id), address: address.into() }
    }

    #[test]
    fn a_replica_that_lost_its_disk_is_enrolled_and_then_replaces_its_old_self() {
        let mut map = map_of(2, 3, LEVEL);
        let mut survey = healthy_survey(&map);
        assert_eq!(next_step(&map, &survey, SECOND, LEVEL), (Step::None, None));

        survey.insert("s1:2", Ok(blank_node(9)));
        assert_eq!(next_step(&map, &survey, SECOND, LEVEL), (Step::Enrol(vec![member(9, "s1:2")]), None));

        map.shards[1].members.push(member(9, "s1:2"));
        let voters = BTreeSet::from([9, 110, 111].map(NodeId));
        assert_eq!(next_step(&map, &survey, SECOND, LEVEL), (Step::ChangeVoters(voters.clone()), None));
        assert_eq!(retire_others(&mut map, SECOND, &voters), [member(112, "s1:2")]);
        assert!(map.retired.covers(NodeId(112), map.shards[1].incarnation));
    }

    #[test]
    fn a_shard_without_a_leader_is_left_alone() {
        let map = map_of(2, 1, LEVEL);
        let mut survey = healthy_survey(&map);
        survey.insert("s1:0", Ok(blank_node(9)));
        let (step, obstacle) = next_step(&map, &survey, SECOND, LEVEL);
        assert_eq!((step, obstacle.unwrap().contains("no leader")), (Step::None, true));
    }

    #[test]
    fn a_node_that_is_down_does_not_hold_up_the_repair_of_another() {
        let map = map_of(1, 5, LEVEL);
        let mut survey = healthy_survey(&map);
        survey.insert("s0:1", Err("refused".into()));
        survey.insert("s0:2", Ok(blank_node(9)));
        let expected = (Step::Enrol(vec![member(9, "s0:2")]), Some("s0:1 does not answer: refused".into()));
        assert_eq!(next_step(&map, &survey, ShardId::FIRST, LEVEL), expected);
    }

    #[test]
    fn a_new_shard_is_created_only_on_a_blank_node_that_allows_the_level() {
        let mut map = map_of(1, 1, LEVEL);
        let mut survey = healthy_survey(&map);
        map.wanted.shards.push(vec!["new:1".into()]);
        survey.insert("new:1", Ok(blank_node(9)));
        assert_eq!(next_step(&map, &survey, SECOND, LEVEL), (Step::Create(member(9, "new:1")), None));

        survey.edit("new:1", |node| node.max_level = FeatureLevel::ONE);
        let (step, obstacle) = next_step(&map, &survey, SECOND, LEVEL);
        assert_eq!((step, obstacle.unwrap().contains("only feature level 1")), (Step::None, true));
    }

    #[test]
    fn a_shard_is_marked_founded_once_its_first_member_says_so() {
        let mut map = map_of(2, 1, LEVEL);
        let mut survey = healthy_survey(&map);
        map.shards[1].founded = false;
        assert_eq!(next_step(&map, &survey, SECOND, LEVEL).0, Step::MarkFounded);
        survey.edit_replica("s1:0", |replica| replica.founded = false);
        assert_eq!(next_step(&map, &survey, SECOND, LEVEL).0, Step::AwaitFounding);
    }
}
