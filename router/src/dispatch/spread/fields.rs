//! BITFIELD in several lanes of a spread key, where a field may cross the edge of a stripe and overlap others.
//!
//! The router reads the fields' bits, runs the operations on a bitmap of its own, and writes back what they have set.

use std::collections::BTreeMap;

use bitshard_bitmap::Bitmap;
use bitshard_core::{
    IdSpace, Key, Offset,
    command::{Command, FieldAction, FieldOp, FieldType, Op, Overflow},
    limits,
    request::Reply,
    spread::{Lane, stripes},
};

use super::translator::{Pending, Translator};
use crate::dispatch::transaction::Halt;

impl Translator<'_, '_> {
    pub(super) async fn run_fields(&mut self, key: &Key, ops: &[FieldOp]) -> Result<Pending, Halt> {
        let lanes = self.layout(key).lanes;
        let reads = lists(ops.iter().flat_map(cut).filter(|(lane, _)| lanes.contains(*lane)));
        let commands = reads.iter().map(|(lane, ops)| Command::new(key.in_lane(*lane), Op::from(ops.clone())));
        let (places, mut bits) = (self.push_all(commands), Bitmap::new());
        let numbers = self.replies::<Vec<Option<i64>>>(places).await?.into_iter().flatten();
        for (part, number) in reads.iter().flat_map(|(_, ops)| ops).zip(numbers) {
            bits.set_field(part.field(), number.unwrap_or(0), Overflow::Wrap);
        }

        let results = ops.iter().map(|op| op.run(&mut bits)).collect();
        let written = ops.iter().filter(|op| op.action != FieldAction::Get).flat_map(cut);
        let writes =
            written.map(|(lane, part)| (lane, FieldOp { action: FieldAction::Set(bits.field(part.field())), ..part }));
        let writes: Vec<_> = lists(writes).into_iter().map(|(lane, ops)| (lane, ops.into())).collect();
        if !writes.is_empty() {
            self.write_lanes(key, writes, &IdSpace::RAW);
        }
        Ok(Pending::Known(Ok(Reply::Integers(results))))
    }
}

/// Yields a GET for each of the one or two parts of a field, with its lane.
fn cut(op: &FieldOp) -> impl Iterator<Item = (Lane, FieldOp)> + use<> {
    stripes(op.bits()).map(|(lane, bits)| {
        let kind = FieldType::new(true, (bits.end - bits.start) as u32).expect("a part has 1 to 64 bits");
        (lane, FieldOp { kind, offset: Offset(bits.start as u32), overflow: Overflow::Wrap, action: FieldAction::Get })
    })
}

/// Collects each lane's operations into lists that fit one command.
fn lists(ops: impl Iterator<Item = (Lane, FieldOp)>) -> Vec<(Lane, Vec<FieldOp>)> {
    let mut by_lane = BTreeMap::<Lane, Vec<FieldOp>>::new();
    ops.for_each(|(lane, op)| by_lane.entry(lane).or_default().push(op));
    by_lane.iter().flat_map(|(&lane, ops)| ops.chunks(limits::ITEMS).map(move |ops| (lane, ops.to_vec()))).collect()
}
