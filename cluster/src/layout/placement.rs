//! Which shard each slot should be on.
//!
//! A hash ring decides, so adding a shard moves slots only to it, and removing one only from it. The cluster map stores
//! the finished table, so no stored data depends on the hash.
//!
//! The ring would share the 64 slots of lanes unevenly, so those are dealt apart, with the same two properties.

use std::cmp::Reverse;

use bitshard_core::{
    ShardId,
    slot::{SLOTS, Slot},
    spread::{self, LANES, LaneSet},
};
use hashring::HashRing;
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use crate::map::Owners;

const POINTS_PER_SHARD: u32 = 1024;

/// Returns the shard of each slot, in a cluster of 1 to 256 shards.
pub fn place(shards: usize) -> Owners {
    let mut owners = Owners::all(ShardId::FIRST);
    for (slot, number) in Slot::all().zip(shard_numbers(shards as u32)) {
        owners.set(slot, ShardId::new(number.try_into().expect("a cluster has at most 256 shards")));
    }
    deal_lanes(&mut owners, shards);
    owners
}

/// Places the slots of lanes, so that shards differ by at most one of them.
pub fn deal_lanes(owners: &mut Owners, shards: usize) {
    let dealt = LaneSet::ALL.iter().zip(lane_shards(shards));
    dealt.for_each(|(lane, shard)| owners.set(spread::slot_of(lane), ShardId::new(shard as u8)));
}

/// Each shard in turn takes its lanes from those that have most. It takes them far apart, so that a short key, which has
/// only the first lanes, is on many shards too.
fn lane_shards(shards: usize) -> [usize; LANES] {
    let mut owners = [0; LANES];
    for new in 1..shards {
        for ideal in (new..LANES).step_by(new + 1) {
            let mut counts = vec![0; new + 1];
            owners.iter().for_each(|&owner| counts[owner] += 1);
            let lane = (0..LANES).max_by_key(|&lane| (counts[owners[lane]], Reverse(lane.abs_diff(ideal))));
            owners[lane.expect("there are lanes")] = new;
        }
    }
    owners
}

fn shard_numbers(shards: u32) -> Vec<u32> {
    let mut ring = HashRing::with_hasher(Xxh3DefaultBuilder);
    ring.batch_add((0..shards).flat_map(|shard| (0..POINTS_PER_SHARD).map(move |point| (shard, point))).collect());
    let mut owners: Vec<u32> = Slot::all().map(|slot| ring.get(&slot.number()).map_or(0, |point| point.0)).collect();

    // With very many shards each has few slots, and chance alone would give some of them too many.
    let (most, mut counts) = (SLOTS * 5 / 4 / shards as usize, vec![0; shards as usize]);
    owners.iter().for_each(|&owner| counts[owner as usize] += 1);
    for owner in &mut owners {
        if counts[*owner as usize] > most {
            counts[*owner as usize] -= 1;
            *owner = (0..shards).min_by_key(|&shard| counts[shard as usize]).unwrap_or(0);
            counts[*owner as usize] += 1;
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_shard_takes_its_share_and_nothing_else_moves() {
        for shards in (1..12).chain([31]) {
            let (before, after) = (shard_numbers(shards), shard_numbers(shards + 1));
            let moved: Vec<u32> =
                before.iter().zip(after).filter(|(old, new)| *old != new).map(|(_, new)| new).collect();
            assert!(moved.iter().all(|&owner| owner == shards));
            let share = moved.len() as f64 * f64::from(shards + 1) / SLOTS as f64;
            assert!((0.85..1.15).contains(&share), "{shards} shards: {share}");
        }
    }

    #[test]
    fn lanes_are_dealt_evenly_and_move_only_to_a_new_shard() {
        for shards in (1..=70).chain([255]) {
            let (before, after) = (lane_shards(shards), lane_shards(shards + 1));
            assert!(before.iter().zip(after).all(|(&old, new)| new == old || new == shards));
            let counts: Vec<usize> =
                (0..shards).map(|shard| before.iter().filter(|&&of| of == shard).count()).collect();
            assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
        }
    }

    #[test]
    fn no_shard_has_much_more_than_the_mean() {
        for shards in [1, 2, 3, 8, 50, 256] {
            let owners = shard_numbers(shards);
            let most = (0..shards).map(|shard| owners.iter().filter(|&&owner| owner == shard).count()).max().unwrap();
            assert!(most as f64 <= 1.25 * SLOTS as f64 / f64::from(shards), "{shards} shards: {most}");
        }
    }
}
