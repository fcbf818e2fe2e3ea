//! This shard's share of a query over spread keys: its own lanes of each, all as of one instant.

use bitshard_bitmap::Striped;
use bitshard_core::{
    Incarnation, Key, Refusal, Scale, Version,
    evaluation::{EvaluateRequest, OperandLayout},
    spread::LaneSet,
};
use xxhash_rust::xxh3::Xxh3;

use super::Gatherer;
use crate::state::{State, commands::Reader, transactions::Claim};

pub struct ClonedLanes {
    pub operand: usize,
    pub value: Striped,
    /// If the key holds numbers: their scale, and the slices after the one in `value`.
    pub more: Option<(Scale, Vec<Striped>)>,
    /// Stands for the versions of all the lanes.
    pub version: Version,
}

impl Gatherer {
    /// Returns each operand that is not whole. Without a share there is none.
    pub(super) async fn clone_lanes(&self, request: &EvaluateRequest) -> Result<Vec<ClonedLanes>, Refusal> {
        let Some(share) = &request.share else { return Ok(Vec::new()) };
        let all = request.query.operands().zip(&share.operands).enumerate();
        let operands: Vec<(usize, (Key, &OperandLayout))> =
            all.filter(|(_, (_, layout))| !layout.is_gathered).collect();
        let own_lanes = |layout: &OperandLayout| -> LaneSet { layout.lanes & share.lanes };
        let claim = |_: &State| {
            let lanes =
                operands.iter().flat_map(|(_, (key, layout))| own_lanes(layout).iter().map(|at| key.in_lane(at)));
            Claim::of_keys(&lanes.collect::<Vec<_>>())
        };
        let clone = |state: &State, reader: &Reader| {
            let clone_operand = |&(operand, (ref key, layout)): &(usize, (Key, &OperandLayout))| {
                let (mut lanes, mut versions) = (Vec::with_capacity(own_lanes(layout).len()), Xxh3::new());
                let mut slices: Vec<Vec<_>> = Vec::new();
                versions.update([own_lanes(layout).0, layout.len].map(u64::to_le_bytes).as_flattened());
                for lane in own_lanes(layout).iter() {
                    let key = key.in_lane(lane);
                    state.ownership.check(key.slot())?;
                    let (first, more) = reader.operand((&key).into())?;
                    lanes.push((lane, first.clone()));
                    let more = more.map_or(&[][..], |(_, more)| more);
                    slices.resize(slices.len().max(more.len()), Vec::new());
                    slices.iter_mut().zip(more).for_each(|(lanes, bits)| lanes.push((lane, bits.clone())));
                    versions.update(&reader.watched_version((&key).into()));
                }
                let hash = versions.digest128();
                let version =
                    Version { incarnation: Incarnation(u64::MAX), term: (hash >> 64) as u64, index: hash as u64 };
                let more =
                    layout.scale.map(|scale| (scale, slices.into_iter().map(|lanes| Striped::new(0, lanes)).collect()));
                Ok(ClonedLanes { operand, value: Striped::new(layout.len, lanes), more, version })
            };
            operands.iter().map(clone_operand).collect()
        };
        self.barrier.read(request.within, claim, clone).await
    }
}
