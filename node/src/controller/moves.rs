//! The next step in moving slots to where they are wanted, and then in removing the shards that are not. No I/O.
//!
//! There is one move at a time. It is in the map from before it starts until it has ended, so a new leader finds it and
//! asks for it again. A move begins only if its target has room for it.

use std::collections::BTreeMap;

use bitshard_cluster::{
    Survey,
    layout::{Forecast, Mib, Resource, fill_limit, forecast},
    map::{ClusterMap, Move},
    node_status::ReplicaStatus,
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
    /// Begins the move that [`choose_move`] finds. It is between these shards unless something stands in their way.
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
    match map.misplaced_slots().min_by_key(|&(_, from, to)| (to, from)) {
        Some((_, from, to)) if is_created(map, to) => Some(Step::Begin { from, to }),
        Some(_) => Some(Step::AwaitTarget),
        None => map.each_shard().skip(map.wanted.shards.len()).last().map(|(shard, _)| Step::Remove(shard)),
    }
}

/// Returns the move that the map after this one should begin, or `None` if a target is not ready. A pair of shards that
/// cannot go on holds up no other pair, since a full shard may have to give slots before it can take any.
///
/// The survey must have the slots' sizes, and need not cover every shard. But the answer may be an obstacle if it does
/// not.
pub fn choose_move(map: &ClusterMap, survey: &Survey) -> Result<Option<Move>, Obstacle> {
    let mut due = BTreeMap::<(ShardId, ShardId), Vec<Slot>>::new();
    map.misplaced_slots().for_each(|(slot, from, to)| due.entry((to, from)).or_default().push(slot));
    let forecasts = Resource::ALL.map(|resource| forecast(map, &map.wanted, survey, resource));
    let mut first_obstacle = None;
    for (&(to, from), slots) in due.iter().filter(|((to, _), _)| is_created(map, *to)) {
        let is_measured = |source: ShardId| map[source].is_abandoned() || survey.leader(&map[source]).is_some();
        let is_whole = due.keys().all(|&(target, source)| target != to || is_measured(source));
        match choose_slots(
            map,
            survey,
            (from, to),
            slots,
            forecasts.each_ref().map(|all| is_whole.then_some(all[to.index()])),
        ) {
            Ok(chosen) => return Ok(chosen.map(|slots| Move { epoch: map.epoch + 1, from, to, slots })),
            Err(obstacle) => _ = first_obstacle.get_or_insert(obstacle),
        }
    }
    first_obstacle.map_or(Ok(None), Err)
}

/// Returns whether a move whose copy was refused for lack of room is still the one to make.
pub fn would_begin_again(map: &ClusterMap, survey: &Survey, step: &Move) -> bool {
    choose_move(map, survey).is_ok_and(|chosen| chosen == Some(Move { epoch: map.epoch + 1, ..step.clone() }))
}

fn is_created(map: &ClusterMap, shard: ShardId) -> bool {
    map.shard(shard).is_some_and(|info| info.founded) && map.wanted_voters(shard).is_some()
}

/// Returns the first of the `due` slots, or `None` if the target is not ready. `forecasts` are the target's for
/// each resource, if known.
fn choose_slots(
    map: &ClusterMap,
    survey: &Survey,
    (from, to): (ShardId, ShardId),
    due: &[Slot],
    forecasts: [Option<Forecast>; 3],
) -> Result<Option<SlotSet>, Obstacle> {
    let leader = |shard: ShardId| survey.leader(&map[shard]).ok_or_else(|| format!("shard {shard} has no leader"));
    let target = leader(to)?;
    // Data that has three copies must not arrive where it would have one.
    if !map.wanted_voters(to).is_some_and(|voters| target.membership.is_exactly(&voters)) {
        return Ok(None);
    }
    let due = due.iter().copied().take(MOVE_SLOTS);
    if map[from].is_abandoned() {
        return Ok(Some(due.collect()));
    }
    let source = leader(from)?;
    if source.feature_level > target.feature_level {
        return Err(format!("slots cannot move to shard {to} while its feature level is below that of shard {from}"));
    }
    let mut bytes = 0;
    let is_within_a_move = |slot: &Slot| {
        let is_first_with_data = bytes == 0;
        bytes += source.slot_bytes.get(slot.index()).unwrap_or(&0);
        is_first_with_data || bytes <= MOVE_BYTES
    };
    let mut slots: Vec<Slot> = due.take_while(is_within_a_move).collect();
    for (resource, forecast) in Resource::ALL.into_iter().zip(forecasts) {
        let (room, mut bytes) = (room_bytes(target, resource, forecast), 0);
        let fits = |slot: &&Slot| {
            bytes += resource.by_slot(source).get(slot.index()).unwrap_or(&0);
            bytes < room
        };
        slots.truncate(slots.iter().take_while(fits).count());
        if slots.is_empty() {
            return Err(no_room(to, target, resource, forecast));
        }
    }
    Ok(Some(slots.into_iter().collect()))
}

/// Returns how much more a target may be sent. It is filled to its limit only by a change that can then finish. One
/// that cannot stops while the target still takes writes.
fn room_bytes(target: &ReplicaStatus, resource: Resource, forecast: Option<Forecast>) -> u64 {
    let held = resource.held(target);
    match (forecast, resource.limit(target)) {
        (Some(Forecast { arriving_bytes: 0, .. }), _) => u64::MAX,
        _ if target.disk_full => 0,
        (_, None) => u64::MAX,
        (Some(Forecast { after_bytes, .. }), Some(limit)) if after_bytes <= limit => limit.saturating_sub(held),
        (_, Some(limit)) => fill_limit(limit).saturating_sub(held),
    }
}

fn no_room(shard: ShardId, target: &ReplicaStatus, resource: Resource, forecast: Option<Forecast>) -> Obstacle {
    if target.disk_full {
        return format!("slots cannot move to shard {shard} while its disk is full");
    }
    let (now, limit) = (Mib(resource.held(target)), Mib(resource.limit(target).unwrap_or(0)));
    let after = forecast.map(|forecast| format!(" and would hold {}", Mib(forecast.after_bytes))).unwrap_or_default();
    let (counted, name) = (resource.counted(), resource.limit_name());
    format!(
        "shard {shard} has no room for more slots: it holds {now}{after}{counted}, and its {name} is {limit}. Delete \
         keys, raise the limit, or apply another layout, such as the earlier one"
    )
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
            assert_eq!(choose_move(&map, &survey).unwrap().unwrap().slots.len(), slots);
        }
    }

    #[test]
    fn slots_move_neither_to_fewer_replicas_nor_to_a_lower_level() {
        let map = shrinking();
        let (mut growing, mut lower) = (healthy_survey(&map), healthy_survey(&map));
        growing.edit_replica("s0:0", |target| target.membership.configs = vec![[NodeId(100)].into()]);
        assert_eq!(choose_move(&map, &growing), Ok(None));
        lower.edit_replica("s1:0", |source| source.feature_level = FeatureLevel::TWO);
        assert!(choose_move(&map, &lower).unwrap_err().contains("feature level"));
    }

    const MIB: u64 = 1 << 20;

    /// Gives a shard's leader a limit of 100 MiB, and 1 MiB in each of its first slots.
    fn fill(survey: &mut Survey, map: &ClusterMap, shard: ShardId, mib: u64) {
        survey.edit_replica(&map[shard].members[0].address, |leader| {
            (leader.data_bytes, leader.max_data_bytes, leader.slot_bytes) = (mib * MIB, 100 * MIB, vec![0; SLOTS]);
            map.slots_of(shard).iter().take(mib as usize).for_each(|slot| leader.slot_bytes[slot.index()] = MIB);
        });
    }

    fn slots_chosen(target_mib: u64, source_mib: u64) -> Result<usize, Obstacle> {
        let map = shrinking();
        let mut survey = healthy_survey(&map);
        fill(&mut survey, &map, TO, target_mib);
        fill(&mut survey, &map, FROM, source_mib);
        Ok(choose_move(&map, &survey)?.unwrap().slots.len())
    }

    #[test]
    fn the_last_tenth_of_a_target_is_used_only_by_a_change_that_can_finish() {
        assert_eq!(slots_chosen(80, 19), Ok(MOVE_SLOTS));
        assert_eq!(slots_chosen(80, 21), Ok(9));
        let sizes = "it holds 89.0 MiB and would hold 101.0 MiB, and its --max-data is 100.0 MiB";
        assert!(slots_chosen(89, 12).unwrap_err().contains(sizes));
        assert_eq!(slots_chosen(120, 0), Ok(MOVE_SLOTS), "empty slots need no room");
    }

    #[test]
    fn a_full_shard_gives_slots_before_it_takes_any() {
        let mut map = map_of(3, 1, FeatureLevel::ONE);
        let mut survey = healthy_survey(&map);
        map.wanted = map_of(2, 1, FeatureLevel::ONE).wanted;
        map.owners.set(map.slots_of(FROM).first().unwrap(), TO);
        fill(&mut survey, &map, TO, 100);
        fill(&mut survey, &map, ShardId::new(2), 30);
        let step = choose_move(&map, &survey).unwrap().unwrap();
        assert_eq!((step.from, step.to), (TO, FROM));
    }

    #[test]
    fn a_move_is_not_begun_again_once_it_is_unwanted_or_has_no_room() {
        let map = shrinking();
        let mut survey = healthy_survey(&map);
        fill(&mut survey, &map, FROM, 10);
        let step = choose_move(&map, &survey).unwrap().unwrap();
        assert!(would_begin_again(&ClusterMap { epoch: 9, ..map.clone() }, &survey, &step));
        assert!(!would_begin_again(&map_of(2, 3, FeatureLevel::ONE), &survey, &step));
        survey.edit_replica("s0:0", |target| target.disk_full = true);
        assert!(!would_begin_again(&map, &survey, &step));
        assert!(choose_move(&map, &survey).unwrap_err().contains("its disk is full"));
    }
}
