//! The next step in raising the cluster's feature level. No I/O.
//!
//! Once every node allows a higher level, the order is:
//!
//! 1. Shard 0 logs the rise. From then on no older program can lead it, and so none can rewrite the map.
//! 2. The map takes the level. New shards now start at it, and a node that allows less cannot join.
//! 3. Every other shard logs the rise.
//! 4. The map records each shard's level. Routers use the lowest, so they send the new commands only after this.

use bitshard_cluster::{Survey, map::ClusterMap, upgrade::allowed_level};
use bitshard_core::{FeatureLevel, ShardId};

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Asks these shards' leaders to log the rise.
    RaiseShards(Vec<ShardId>, FeatureLevel),
    /// Changes the map's own level.
    RaiseMap(FeatureLevel),
    /// Records in the map that these shards have reached its level.
    Record(Vec<ShardId>),
}

/// `own_level` is the level that shard 0 has applied.
pub fn next_step(map: &ClusterMap, survey: &Survey, own_level: FeatureLevel) -> Option<Step> {
    let allowed = allowed_level(map, survey).map(|allowed| allowed.min(FeatureLevel::LATEST));
    match allowed {
        Some(allowed) if allowed > own_level => return Some(Step::RaiseShards(vec![ShardId::FIRST], allowed)),
        Some(allowed) if allowed > map.level => return Some(Step::RaiseMap(allowed)),
        Some(_) | None => {}
    }
    let (mut reached, mut behind) = (Vec::new(), Vec::new());
    for (shard, info) in map.each_shard().filter(|(_, info)| info.founded) {
        match survey.leader(info) {
            Some(leader) if leader.feature_level < map.level => behind.push(shard),
            Some(_) if info.level < map.level => reached.push(shard),
            Some(_) | None => {}
        }
    }
    if !behind.is_empty() && allowed >= Some(map.level) {
        Some(Step::RaiseShards(behind, map.level))
    } else {
        (!reached.is_empty()).then_some(Step::Record(reached))
    }
}

#[cfg(test)]
mod tests {
    use bitshard_cluster::testing::{healthy_survey, map_of};

    use super::*;

    const OLD: FeatureLevel = FeatureLevel::ONE;
    const NEW: FeatureLevel = FeatureLevel::LATEST;

    #[test]
    fn shard_0_rises_first_and_routers_learn_last() {
        let [first, second] = [0, 1].map(ShardId::new);
        let mut map = map_of(2, 3, OLD);
        let mut survey = healthy_survey(&map);
        assert_eq!(next_step(&map, &survey, OLD), Some(Step::RaiseShards(vec![first], NEW)));

        survey.edit_replica("s0:0", |replica| replica.feature_level = NEW);
        assert_eq!(next_step(&map, &survey, NEW), Some(Step::RaiseMap(NEW)));

        map.level = NEW;
        assert_eq!(next_step(&map, &survey, NEW), Some(Step::RaiseShards(vec![second], NEW)));

        survey.edit_replica("s1:0", |replica| replica.feature_level = NEW);
        assert_eq!(next_step(&map, &survey, NEW), Some(Step::Record(vec![first, second])));

        map.shards.iter_mut().for_each(|info| info.level = NEW);
        assert_eq!(next_step(&map, &survey, NEW), None);
    }

    #[test]
    fn one_follower_that_is_old_or_silent_holds_every_shard_back() {
        let mut map = map_of(2, 3, OLD);
        let (mut old, mut silent) = (healthy_survey(&map), healthy_survey(&map));
        old.edit("s1:2", |node| node.max_level = OLD);
        silent.insert("s1:2", Err("refused".into()));
        for survey in [&old, &silent] {
            assert_eq!(next_step(&map, survey, OLD), None);
            assert_eq!(next_step(&map, survey, NEW), None);
        }
        map.level = NEW;
        for survey in [&old, &silent] {
            assert_eq!(next_step(&map, survey, NEW), None, "the node went back after the map had risen");
        }
    }
}
