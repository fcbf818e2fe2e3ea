//! The difference between a cluster and its next map, for a dry run.

use std::collections::BTreeMap;

use bitshard_core::ShardId;

use super::{ApplyError, ShardSize};
use crate::{
    Survey,
    map::{ClusterMap, Member},
};

/// What `cluster apply` would do.
#[derive(Default)]
pub struct Preview {
    pub changes: Vec<String>,
    pub transfers: Vec<Transfer>,
    /// One for each shard of the layout. There are none for a new cluster.
    pub sizes: Vec<ShardSize>,
    /// Why the change would be refused, if its sizes are the reason.
    pub refusal: Option<ApplyError>,
}

/// All that would move from one shard to another.
pub struct Transfer {
    pub from: ShardId,
    pub to: ShardId,
    pub slots: u64,
    pub keys: u64,
    pub memory_bytes: u64,
}

impl Preview {
    pub(super) fn of(survey: &Survey, current: Option<&ClusterMap>, next: &ClusterMap) -> Self {
        Self { changes: changes(survey, current, next), transfers: transfers(survey, next), ..Self::default() }
    }
}

fn changes(survey: &Survey, current: Option<&ClusterMap>, next: &ClusterMap) -> Vec<String> {
    let old = current.map_or(&[][..], |map| &map.shards);
    let wanted = &next.wanted.shards;
    let mut changes = Vec::new();
    for shard in 0..old.len().max(wanted.len()) {
        let (Some(old), Some(wanted)) = (old.get(shard), wanted.get(shard)) else {
            let created = wanted.get(shard).map(|new| format!("create shard {shard} on {}", new.join(", ")));
            changes.push(created.unwrap_or(format!("remove shard {shard}")));
            continue;
        };
        let new = &next.shards[shard];
        if new.incarnation != old.incarnation {
            let survivor = new.members.first().filter(|first| old.member(first.id).is_some());
            let from =
                survivor.map_or("with no keys".into(), |survivor| format!("from the data of {}", survivor.address));
            changes.push(format!("LOSE DATA: start shard {shard} again {from}"));
        }
        let is_there = |member: &&Member| survey.find(member.id).is_some() || survey.at(&member.address).is_err();
        let staying: Vec<&Member> =
            new.members.iter().filter(is_there).filter(|member| wanted.contains(&member.address)).collect();
        for member in &old.members {
            match staying.iter().find(|stays| stays.id == member.id) {
                Some(stays) if stays.address == member.address => {}
                Some(stays) => changes.push(format!("shard {shard}: {} is now at {}", member.address, stays.address)),
                None => changes.push(format!("shard {shard}: remove the replica at {}", member.address)),
            }
        }
        let joining = wanted.iter().filter(|address| staying.iter().all(|stays| stays.address != **address));
        changes.extend(joining.map(|address| format!("shard {shard}: add a replica at {address}")));
    }
    changes
}

fn transfers(survey: &Survey, next: &ClusterMap) -> Vec<Transfer> {
    let leaders: Vec<_> = next.shards.iter().map(|info| survey.leader(info)).collect();
    let mut transfers = BTreeMap::<(ShardId, ShardId), Transfer>::new();
    for (slot, from, to) in next.misplaced_slots() {
        let transfer = transfers.entry((from, to)).or_insert(Transfer { from, to, slots: 0, keys: 0, memory_bytes: 0 });
        transfer.slots += 1;
        if let Some(leader) = leaders[from.index()] {
            transfer.keys += leader.slot_keys.get(slot.index()).unwrap_or(&0);
            transfer.memory_bytes += leader.slot_bytes.get(slot.index()).unwrap_or(&0);
        }
    }
    transfers.into_values().collect()
}
