//! The next step in moving slots to where they are wanted, and then in removing the shards that are not. No I/O.
//!
//! There is one move at a time. It is in the map from before it starts until it has ended, so a new leader finds it and
//! asks for it again.

use bitshard_cluster::{
    Survey,
    map::{ClusterMap, Move},
};
use bitshard_core::{
    ShardId,
    slot::{Slot, SlotSet},
};

use super::Obstacle;

/// A move ends at either of these, because what changes while it is copied must be sent while it is frozen.
const MOVE_SLOTS: usize = 2048;
const MOVE_BYTES: u64 = 32 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Finish(&'a Move),
    /// Chooses slots for a move between these shards, by [`choose_slots`].
    Begin {
        from: ShardId,
        to: ShardId,
    },
    /// The shard that needs slots next is still being created, or is still getting its replicas.
    AwaitTarget,
    /// The last shard has no slots left, and the layout does not want it.
    Remove(ShardId),
}

pub fn next_step(map: &ClusterMap) -> Option<Step<'_>> {
    if let Some(step) = &map.moving {
        return Some(Step::Finish(step));
    }
    match map.misplaced_slots().min_by_key(|&(_, _, to)| to) {
        Some((_, from, to)) if map.shard(to).is_some_and(|info| info.founded) && map.wanted_voters(to).is_some() => {
            Some(Step::Begin { from, to })
        }
        Some(_) => Some(Step::AwaitTarget),
        None => map.each_shard().skip(map.wanted.shards.len()).last().map(|(shard, _)| Step::Remove(shard)),
    }
}

/// Returns the slots of the next move, or `None` if the target is not ready. The survey must have the slots' sizes.
pub fn choose_slots(
    map: &ClusterMap,
    survey: &Survey,
    from: ShardId,
    to: ShardId,
) -> Result<Option<SlotSet>, Obstacle> {
    let leader = |shard: ShardId| survey.leader(&map[shard]).ok_or_else(|| format!("shard {shard} has no leader"));
    let target = leader(to)?;
    // Data that has three copies must not arrive where it would have one.
    if !map.wanted_voters(to).is_some_and(|voters| target.membership.is_exactly(&voters)) {
        return Ok(None);
    }
    let source = (!map[from].is_abandoned()).then(|| leader(from)).transpose()?;
    if source.is_some_and(|source| source.feature_level > target.feature_level) {
        return Err(format!("slots cannot move to shard {to} while its feature level is below that of shard {from}"));
    }
    let mut bytes = 0;
    let fits = |slot: &Slot| {
        let is_first_with_data = bytes == 0;
        bytes += source.and_then(|source| source.slot_bytes.get(slot.index())).unwrap_or(&0);
        is_first_with_data || bytes <= MOVE_BYTES
    };
    let due = map.misplaced_slots().filter(|&(_, owner, wanted)| (owner, wanted) == (from, to)).map(|(slot, ..)| slot);
    Ok(Some(due.take(MOVE_SLOTS).take_while(fits).collect()))
}

#[cfg(test)]
mod tests {
    use bitshard_cluster::{
        map::Owners,
        testing::{healthy_survey, map_of},
    };
    use bitshard_core::{FeatureLevel, NodeId, slot::SLOTS};

    use super::*;

    const FROM: ShardId = ShardId::new(1);
    const TO: ShardId = ShardId::FIRST;

    /// Returns the map of two shards of three nodes, of which the layout wants only the first.
    fn shrinking() -> ClusterMap {
        let mut map = map_of(2, 3, FeatureLevel::ONE);
        map.wanted.shards.pop();
        map.wanted.owners = Owners::all(TO);
        map
    }

    #[test]
    fn a_shard_is_removed_only_after_its_last_move() {
        let mut map = shrinking();
        assert_eq!(next_step(&map), Some(Step::Begin { from: FROM, to: TO }));
        let step = Move { epoch: 1, from: FROM, to: TO, slots: map.slots_of(FROM) };
        (map.moving, map.owners) = (Some(step.clone()), Owners::all(TO));
        assert_eq!(next_step(&map), Some(Step::Finish(&step)));
        map.moving = None;
        assert_eq!(next_step(&map), Some(Step::Remove(FROM)));
        map.shards.pop();
        assert_eq!(next_step(&map), None);
    }

    #[test]
    fn a_move_is_bounded_in_slots_and_bytes_but_never_empty() {
        let map = shrinking();
        let mut survey = healthy_survey(&map);
        for (slot_bytes, slots) in [(0, MOVE_SLOTS), (1 << 20, 32), (1 << 30, 1)] {
            survey.edit_replica("s1:0", |source| source.slot_bytes = vec![slot_bytes; SLOTS]);
            assert_eq!(choose_slots(&map, &survey, FROM, TO).unwrap().unwrap().len(), slots);
        }
    }

    #[test]
    fn slots_move_neither_to_fewer_replicas_nor_to_a_lower_level() {
        let map = shrinking();
        let (mut growing, mut lower) = (healthy_survey(&map), healthy_survey(&map));
        growing.edit_replica("s0:0", |target| target.membership.configs = vec![[NodeId(100)].into()]);
        assert_eq!(choose_slots(&map, &growing, FROM, TO), Ok(None));
        lower.edit_replica("s1:0", |source| source.feature_level = FeatureLevel::TWO);
        assert!(choose_slots(&map, &lower, FROM, TO).unwrap_err().contains("feature level"));
    }
}
