//! How much each shard would hold under a layout, and whether that fits its nodes' limits. No I/O.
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
    node_status::{NodeStatus, ReplicaStatus, Usage},
};

/// A change should leave a shard no fuller than this, so that the shard still takes writes.
const FILL_PERCENT: u64 = 90;

/// What a shard can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// All the data counts against `--max-data`.
    Data,
    /// What cannot leave memory counts against `--max-memory`. Below feature level 2 that is all the data.
    Memory,
    Disk,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Data, Self::Memory, Self::Disk];

    fn usage(self, replica: &ReplicaStatus) -> Option<&Usage> {
        match self {
            Self::Data => None,
            Self::Memory => replica.fixed.as_ref(),
            Self::Disk => replica.disk.as_ref(),
        }
    }

    pub fn held(self, replica: &ReplicaStatus) -> u64 {
        self.usage(replica).map_or(replica.data_bytes, |usage| usage.held_bytes)
    }

    pub fn by_slot(self, replica: &ReplicaStatus) -> &[u64] {
        self.usage(replica).map_or(&replica.slot_bytes, |usage| &usage.slot_bytes)
    }

    pub fn limit(self, replica: &ReplicaStatus) -> Option<u64> {
        match self {
            Self::Data => Some(replica.max_data_bytes).filter(|&limit| limit > 0),
            Self::Memory => Some(replica.max_memory_bytes).filter(|&limit| limit > 0),
            Self::Disk => self.usage(replica)?.limit_bytes,
        }
    }

    /// Follows a size in a sentence, to say what that is the size of.
    pub fn counted(self) -> &'static str {
        match self {
            Self::Data => "",
            Self::Memory => " that must stay in memory",
            Self::Disk => " on disk",
        }
    }

    pub fn limit_name(self) -> &'static str {
        match self {
            Self::Data => "--max-data",
            Self::Memory => "--max-memory",
            Self::Disk => "disk room",
        }
    }
}

/// What one shard of a layout takes of a resource, on one replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    pub now_bytes: u64,
    pub after_bytes: u64,
    /// The part of `after_bytes` that other shards have yet to send.
    pub arriving_bytes: u64,
}

/// Returns a forecast for each wanted shard. A slot counts as empty unless the survey has its size.
pub fn forecast(map: &ClusterMap, wanted: &Layout, survey: &Survey, resource: Resource) -> Vec<Forecast> {
    // The nodes answered at different instants, so a slot that is moving may be on two shards, and not the map's.
    let mut slot_bytes = vec![0; SLOTS];
    for info in &map.shards {
        let replicas = survey.replicas(info).map(|(_, replica)| replica);
        let furthest = replicas.max_by_key(|replica| (replica.applied_index, replica.leading));
        for (most, &bytes) in slot_bytes.iter_mut().zip(furthest.iter().flat_map(|replica| resource.by_slot(replica))) {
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

/// Returns how much of a limit a change may fill, if it is to leave room for writes.
pub fn fill_limit(limit_bytes: u64) -> u64 {
    limit_bytes / 100 * FILL_PERCENT
}

/// A shard of the layout that is being applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShardSize {
    pub shard: ShardId,
    /// In the order of [`Resource::ALL`].
    fills: [Fill; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    resource: Resource,
    pub forecast: Forecast,
    /// The lowest limit of the shard's listed nodes, since any of them may lead.
    pub limit_bytes: Option<u64>,
    /// The most that this change may leave the shard with. `None` if the change does not make the shard fuller.
    allowed_bytes: Option<u64>,
}

impl Fill {
    fn fits(&self) -> bool {
        self.allowed_bytes.is_none_or(|allowed| self.forecast.after_bytes <= allowed)
    }
}

impl ShardSize {
    /// Returns the size of each shard of `wanted`, whose nodes were dialled at `layout`.
    pub(super) fn all(survey: &Survey, map: &ClusterMap, wanted: &Layout, layout: &[Vec<String>]) -> Vec<Self> {
        // The way out of an unfinished change may need all the room there is, as the layout before it may have.
        let is_settled = map.owners == map.wanted.owners;
        let forecasts = Resource::ALL.map(|resource| (resource, forecast(map, wanted, survey, resource)));
        let fill = |shard: ShardId, addresses: &[String], resource: Resource, forecast: Forecast| {
            let listed = addresses.iter().filter_map(|address| survey.answer(address).ok());
            let limit_bytes = listed.filter_map(|node| limit_of(node, resource)).min();
            // What an earlier command has recorded is not judged again, or it would stand in the way of a repair.
            let gains_data = forecast.arriving_bytes > 0 && wanted.owners != map.wanted.owners;
            let limit_before = map.shard(shard).and_then(|info| lowest_limit(survey, info, resource));
            let allowed_bytes = limit_bytes
                .filter(|&limit| gains_data || limit_before.is_some_and(|before| limit < before))
                .map(|limit| if is_settled { fill_limit(limit) } else { limit });
            Fill { resource, forecast, limit_bytes, allowed_bytes }
        };
        let size = |(shard, addresses): (ShardId, &Vec<String>)| Self {
            shard,
            fills: forecasts.each_ref().map(|(resource, all)| fill(shard, addresses, *resource, all[shard.index()])),
        };
        ShardId::all().zip(layout).take(wanted.shards.len()).map(size).collect()
    }

    pub fn of(&self, resource: Resource) -> &Fill {
        &self.fills[resource as usize]
    }

    pub fn fits(&self) -> bool {
        self.fills.iter().all(Fill::fits)
    }
}

fn limit_of(node: &NodeStatus, resource: Resource) -> Option<u64> {
    resource.limit(node.replica.as_ref()?)
}

/// Returns the lowest limit of the members that answer, or `None` if none does. Having no limit counts as the highest.
fn lowest_limit(survey: &Survey, info: &ShardInfo, resource: Resource) -> Option<u64> {
    let nodes = info.members.iter().filter_map(|member| survey.find(member.id));
    nodes.map(|(_, node)| limit_of(node, resource).unwrap_or(u64::MAX)).min()
}

/// Tells the size of the data, and then each limit that the operator has set or that stands in the way.
impl fmt::Display for ShardSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let data = self.of(Resource::Data).forecast;
        write!(f, "shard {} holds {} and would hold {}", self.shard, Mib(data.now_bytes), Mib(data.after_bytes))?;
        for fill @ &Fill { resource, forecast: Forecast { after_bytes, .. }, limit_bytes, .. } in &self.fills {
            let Some(limit) = limit_bytes.filter(|_| resource != Resource::Disk || !fill.fits()) else { continue };
            if after_bytes != data.after_bytes {
                write!(f, ", with {}{}", Mib(after_bytes), resource.counted())?;
            }
            let percent = 100.0 * after_bytes as f64 / limit.max(1) as f64;
            write!(f, ", {percent:.0}% of its {} of {}", resource.limit_name(), Mib(limit))?;
            if !fill.fits() && after_bytes <= limit {
                write!(f, " (over {FILL_PERCENT}% leaves too little for writes)")?;
            }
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
    fn data_that_can_leave_memory_must_fit_the_disk_and_the_limit_on_data_instead() {
        let map = map_of(2, 3, FeatureLevel::TWO);
        let scale_in = |max_data_mib: u64, fixed_share: u64, disk_mib: u64| {
            let mut survey = holding(&map, &[700, 600]);
            for member in map.shards.iter().flat_map(|shard| &shard.members) {
                survey.edit_replica(&member.address, |replica| {
                    let usage = |share: u64, mib: u64| {
                        let slot_bytes = replica.slot_bytes.iter().map(|bytes| bytes / share).collect();
                        Some(Usage { held_bytes: 0, limit_bytes: Some(mib * MIB), slot_bytes })
                    };
                    (replica.fixed, replica.disk) = (usage(fixed_share, 100), usage(1, disk_mib));
                    replica.max_data_bytes = max_data_mib * MIB;
                });
            }
            misfits(&survey, &map, &layout_of(1)).concat()
        };
        assert_eq!(scale_in(0, 100, 2000), "");
        assert!(scale_in(1000, 100, 2000).contains("would hold 1300.0 MiB, 130% of its --max-data of 1000.0 MiB"));
        assert!(
            scale_in(0, 10, 2000)
                .ends_with("130.0 MiB that must stay in memory, 130% of its --max-memory of 100.0 MiB")
        );
        assert!(scale_in(0, 100, 650).ends_with("200% of its disk room of 650.0 MiB"));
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
        assert_eq!(forecast(&map, &layout_of(1), &survey, Resource::Data), [expected]);
    }
}
