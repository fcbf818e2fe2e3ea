//! How much each shard would hold under a layout, and whether that fits its nodes' `--max-memory`. No I/O.
//!
//! `cluster apply` refuses a change that does not fit. Data may grow afterwards, so the controller asks again before
//! each move.

use std::fmt;

use bitshard_core::{
    ShardId,
    slot::{SLOTS, Slot},
};

use crate::{
    Survey,
    map::{ClusterMap, Layout, ShardInfo},
    node_status::NodeStatus,
};

/// A change should leave a shard no fuller than this, so that the shard still takes writes.
const FILL_PERCENT: u64 = 90;

/// The data of one shard of a layout, on one replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    pub now_bytes: u64,
    pub after_bytes: u64,
    /// The part of `after_bytes` that other shards have yet to send.
    pub arriving_bytes: u64,
}

/// Returns a forecast for each wanted shard. A slot counts as empty unless the survey has its size.
pub fn forecast(map: &ClusterMap, wanted: &Layout, survey: &Survey) -> Vec<Forecast> {
    // The nodes answered at different instants, so a slot that is moving may be on two shards, and not the map's.
    let mut slot_bytes = vec![0; SLOTS];
    for info in &map.shards {
        let replicas = survey.replicas(info).map(|(_, replica)| replica);
        let furthest = replicas.max_by_key(|replica| (replica.applied_index, replica.leading));
        for (most, &bytes) in slot_bytes.iter_mut().zip(furthest.iter().flat_map(|replica| &replica.slot_bytes)) {
            *most = bytes.max(*most);
        }
    }
    let mut forecasts = vec![Forecast::default(); wanted.shards.len()];
    for (slot, bytes) in Slot::all().zip(slot_bytes) {
        let add = |total: &mut u64| *total = total.saturating_add(bytes);
        let (from, to) = (map.owners.of(slot), wanted.owners.of(slot));
        if let Some(source) = forecasts.get_mut(from.index()) {
            add(&mut source.now_bytes);
        }
        add(&mut forecasts[to.index()].after_bytes);
        if from != to {
            add(&mut forecasts[to.index()].arriving_bytes);
        }
    }
    forecasts
}

/// Returns how much of a memory limit a change may fill, if it is to leave room for writes.
pub fn fill_limit(max_memory_bytes: u64) -> u64 {
    max_memory_bytes / 100 * FILL_PERCENT
}

/// A shard of the layout that is being applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardSize {
    pub shard: ShardId,
    pub forecast: Forecast,
    /// The lowest limit of the shard's listed nodes, since any of them may lead.
    pub max_memory_bytes: Option<u64>,
    /// The most that this change may leave the shard with. `None` if the change does not make the shard fuller.
    allowed_bytes: Option<u64>,
}

impl ShardSize {
    /// Returns the size of each shard of `wanted`, whose nodes were dialled at `layout`.
    pub(super) fn all(survey: &Survey, map: &ClusterMap, wanted: &Layout, layout: &[Vec<String>]) -> Vec<Self> {
        // The way out of an unfinished change may need all the room there is, as the layout before it may have.
        let is_settled = map.owners == map.wanted.owners;
        let size = |((shard, addresses), forecast): ((ShardId, &Vec<String>), Forecast)| {
            let listed = addresses.iter().filter_map(|address| survey.answer(address).ok());
            let max_memory_bytes = listed.filter_map(limit_of).min();
            // What an earlier command has recorded is not judged again, or it would stand in the way of a repair.
            let gains_data = forecast.arriving_bytes > 0 && wanted.owners != map.wanted.owners;
            let limit_before = map.shard(shard).and_then(|info| lowest_limit(survey, info));
            let allowed_bytes = max_memory_bytes
                .filter(|&limit| gains_data || limit_before.is_some_and(|before| limit < before))
                .map(|limit| if is_settled { fill_limit(limit) } else { limit });
            Self { shard, forecast, max_memory_bytes, allowed_bytes }
        };
        ShardId::all().zip(layout).zip(forecast(map, wanted, survey)).map(size).collect()
    }

    pub fn fits(&self) -> bool {
        self.allowed_bytes.is_none_or(|allowed| self.forecast.after_bytes <= allowed)
    }
}

fn limit_of(node: &NodeStatus) -> Option<u64> {
    Some(node.replica.as_ref()?.max_memory_bytes).filter(|&limit| limit > 0)
}

/// Returns the lowest limit of the members that answer, or `None` if none does. Having no limit counts as the highest.
fn lowest_limit(survey: &Survey, info: &ShardInfo) -> Option<u64> {
    info.members.iter().filter_map(|member| Some(limit_of(survey.find(member.id)?.1).unwrap_or(u64::MAX))).min()
}

impl fmt::Display for ShardSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Forecast { now_bytes, after_bytes, .. } = self.forecast;
        write!(f, "shard {} holds {} and would hold {}", self.shard, Mib(now_bytes), Mib(after_bytes))?;
        let Some(limit) = self.max_memory_bytes else { return Ok(()) };
        write!(f, ", {:.0}% of its --max-memory of {}", 100.0 * after_bytes as f64 / limit as f64, Mib(limit))?;
        if !self.fits() && after_bytes <= limit {
            write!(f, " (over {FILL_PERCENT}% leaves too little for writes)")?;
        }
        Ok(())
    }
}

/// Shows a number of bytes in one unit, so that the sizes in a sentence are easy to compare.
pub struct Mib(pub u64);

impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} MiB", self.0 as f64 / f64::from(1 << 20))
    }
}

#[cfg(test)]
mod tests {
    use bitshard_core::FeatureLevel;

    use super::*;
    use crate::testing::{healthy_survey, map_of};

    const MIB: u64 = 1 << 20;

    /// Returns a survey in which each shard has this many MiB in its first slot, and every limit is 100 MiB.
    fn holding(map: &ClusterMap, mibs: &[u64]) -> Survey {
        let mut survey = healthy_survey(map);
        for ((shard, info), mib) in map.each_shard().zip(mibs) {
            for member in &info.members {
                survey.edit_replica(&member.address, |replica| {
                    (replica.slot_bytes, replica.max_memory_bytes) = (vec![0; SLOTS], 100 * MIB);
                    replica.slot_bytes[map.slots_of(shard).first().unwrap().index()] = mib * MIB;
                });
            }
        }
        survey
    }

    fn layout_of(shards: u64) -> Layout {
        map_of(shards, 3, FeatureLevel::ONE).wanted
    }

    fn misfits(survey: &Survey, map: &ClusterMap, wanted: &Layout) -> Vec<String> {
        let sizes = ShardSize::all(survey, map, wanted, &wanted.shards);
        sizes.iter().filter(|size| !size.fits()).map(ToString::to_string).collect()
    }

    #[test]
    fn a_scale_in_must_leave_a_tenth_of_the_lowest_limit_free() {
        let map = map_of(2, 3, FeatureLevel::ONE);
        let scale_in = |survey: &Survey| misfits(survey, &map, &layout_of(1)).concat();
        assert_eq!(scale_in(&holding(&map, &[45, 44])), "");
        assert!(scale_in(&holding(&map, &[45, 50])).ends_with("(over 90% leaves too little for writes)"));
        let said = "shard 0 holds 70.0 MiB and would hold 130.0 MiB, 130% of its --max-memory of 100.0 MiB";
        assert_eq!(scale_in(&holding(&map, &[70, 60])), said);

        let mut survey = holding(&map, &[30, 30]);
        survey.edit_replica("s0:1", |follower| follower.max_memory_bytes = 0);
        survey.edit_replica("s0:2", |follower| follower.max_memory_bytes = 50 * MIB);
        assert!(scale_in(&survey).ends_with("120% of its --max-memory of 50.0 MiB"));
    }

    #[test]
    fn a_full_shard_stands_in_the_way_only_of_what_makes_it_fuller() {
        let mut map = map_of(2, 3, FeatureLevel::ONE);
        let survey = holding(&map, &[101, 0]);
        for shards in 1..=3 {
            assert_eq!(misfits(&survey, &map, &layout_of(shards)).concat(), "", "{shards} shards");
        }
        let survey = holding(&map, &[70, 60]);
        map.wanted = layout_of(1);
        assert_eq!(misfits(&survey, &map, &map.wanted).concat(), "", "the scale-in is recorded already");
    }

    #[test]
    fn the_way_back_from_an_unfinished_change_may_use_the_whole_limit() {
        let mut map = map_of(2, 3, FeatureLevel::ONE);
        let (nearly_full, overfull) = (holding(&map, &[0, 98]), holding(&map, &[0, 101]));
        map.owners.set(map.slots_of(ShardId::new(1)).first().unwrap(), ShardId::FIRST);
        map.wanted = layout_of(1);
        assert_eq!(misfits(&nearly_full, &map, &layout_of(2)).len(), 0);
        assert_eq!(misfits(&overfull, &map, &layout_of(2)).len(), 1);
    }

    #[test]
    fn a_slot_that_two_shards_report_counts_once() {
        let map = map_of(2, 1, FeatureLevel::ONE);
        let mut survey = holding(&map, &[10, 20]);
        let moving = map.slots_of(ShardId::new(1)).first().unwrap();
        survey.edit_replica("s0:0", |target| target.slot_bytes[moving.index()] = 20 * MIB);
        let expected = Forecast { now_bytes: 10 * MIB, after_bytes: 30 * MIB, arriving_bytes: 20 * MIB };
        assert_eq!(forecast(&map, &layout_of(1), &survey), [expected]);
    }
}
