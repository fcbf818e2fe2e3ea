//! The difference between a cluster and its next map, for a dry run.

use std::collections::BTreeMap;

use bitshard_proto::{
    internal::{ClusterMap, Member},
    slot::Slot,
};

use super::survey::Survey;

/// What `cluster apply` would do.
#[derive(Default)]
pub struct Preview {
    pub changes: Vec<String>,
    pub transfers: Vec<Transfer>,
}

#[derive(Default)]
pub struct Transfer {
    pub from: u32,
    pub to: u32,
    pub slots: u64,
    pub keys: u64,
    pub memory_bytes: u64,
}

impl Preview {
    pub(super) fn of(survey: &Survey, next: &ClusterMap) -> Self {
        Self { changes: changes(survey, next), transfers: transfers(survey, next) }
    }
}

fn changes(survey: &Survey, next: &ClusterMap) -> Vec<String> {
    let old = survey.map.as_ref().map_or(&[][..], |map| &map.shards);
    let wanted = next.wanted.as_ref().map_or(&[][..], |layout| &layout.shards);
    let mut changes = Vec::new();
    for shard in 0..old.len().max(wanted.len()) {
        let (Some(old), Some(wanted)) = (old.get(shard), wanted.get(shard)) else {
            let created = wanted.get(shard).map(|new| format!("create shard {shard} on {}", new.addresses.join(", ")));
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
            new.members.iter().filter(is_there).filter(|member| wanted.addresses.contains(&member.address)).collect();
        for member in &old.members {
            match staying.iter().find(|stays| stays.id == member.id) {
                Some(stays) if stays.address == member.address => {}
                Some(stays) => changes.push(format!("shard {shard}: {} is now at {}", member.address, stays.address)),
                None => changes.push(format!("shard {shard}: remove the replica at {}", member.address)),
            }
        }
        let joining = wanted.addresses.iter().filter(|address| staying.iter().all(|stays| stays.address != **address));
        changes.extend(joining.map(|address| format!("shard {shard}: add a replica at {address}")));
    }
    changes
}

fn transfers(survey: &Survey, next: &ClusterMap) -> Vec<Transfer> {
    let leaders: Vec<_> = next.shards.iter().map(|info| survey.leader(info)).collect();
    let mut transfers = BTreeMap::<(u32, u32), Transfer>::new();
    for (slot, &to) in Slot::all().zip(next.wanted.iter().flat_map(|layout| &layout.owners)) {
        let from = next.owner(slot);
        if from != to {
            let transfer = transfers.entry((from, to)).or_insert(Transfer { from, to, ..Transfer::default() });
            transfer.slots += 1;
            if let Some(leader) = leaders[from as usize] {
                transfer.keys += leader.slot_keys.get(slot.index()).unwrap_or(&0);
                transfer.memory_bytes += leader.slot_bytes.get(slot.index()).unwrap_or(&0);
            }
        }
    }
    transfers.into_values().collect()
}
