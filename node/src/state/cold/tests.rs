//! Random entries run on two shards: one with its values on the heap, and one whose segments forget every load between
//! entries, and refuse any byte that was not loaded. Both must give the same replies.

use std::{
    io,
    sync::{Arc, Mutex},
};

use bitshard_bitmap::{
    Unit,
    stored::{Saved, Segment, SegmentRef, Sink},
};
use bitshard_core::{
    Db, Decimal, FeatureLevel, Key, Offset, Offsets, Scale,
    command::*,
    evaluation::StoreGoal,
    program::{Operator, Program},
    shard_batch::ShardBatch,
    slot::SlotSet,
};
use fastrand::Rng;

use super::*;
use crate::state::{
    Verdict,
    commands::LazyReply,
    proposal::Batches,
    stored::HoldsBitmaps,
    tests::{SESSION, Shard},
};

const NAMES: [&str; 3] = ["{t}a", "{t}b", "{t}c"];

/// A segment of one append, and whether it has been loaded.
struct Strict(Vec<u8>, Mutex<bool>);

impl Segment for Strict {
    fn id(&self) -> u64 {
        0
    }

    fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(range.is_empty() || self.is_ready(range.clone()), "a segment was read, and not loaded");
        &self.0[range]
    }

    fn is_ready(&self, _: Range<usize>) -> bool {
        *self.1.lock().unwrap()
    }

    fn prefetch(&self, _: Range<usize>) {}

    fn load(&self, _: Range<usize>) -> Result<(), Damage> {
        *self.1.lock().unwrap() = true;
        Ok(())
    }
}

#[derive(Default)]
struct StrictSink(Vec<Arc<Strict>>);

impl Sink for StrictSink {
    fn keeps(&self, _: &SegmentRef) -> bool {
        true
    }

    fn append(&mut self, bytes: &[u8], _: usize) -> io::Result<(SegmentRef, u32)> {
        self.0.push(Arc::new(Strict(bytes.to_vec(), false.into())));
        Ok((SegmentRef::new(self.0[self.0.len() - 1].clone()), 0))
    }
}

fn random_op(random: &mut Rng) -> Op {
    let mut offset = || random.u32(..6) * 65_536 + [0, 9, 40_000, 65_533][random.usize(..4)];
    let (first, second, bit) = (offset(), offset(), random.bool());
    let mut bound = |at: u32| i64::from(at / 8) * [1, 1, -1][random.usize(..3)];
    let (start, end) = (bound(first), bound(second));
    let span = Span { start, end: Some(end).filter(|_| bit), unit: Unit::Byte };
    let bytes = Source::Raw(vec![0x35; [3, 9000, 20_000][random.usize(..3)]].into());
    let field = |action| FieldOp {
        kind: FieldType::new(false, 8).unwrap(),
        offset: Offset(first),
        overflow: Overflow::Wrap,
        action,
    };
    let other = NAMES[random.usize(..3)];
    match random.u8(..21) {
        0 => GetBit(Offset(first)).into(),
        1 => GetBits { offsets: Offsets(vec![first, second]) }.into(),
        2 => vec![field(FieldAction::Get)].into(),
        3 => BitCount { span: Some(span) }.into(),
        4 => BitPos { bit, span: Some(span) }.into(),
        5 => ListBits { bit, span: Some(span), limit: Some(3) }.into(),
        6 => GetRange { start, end }.into(),
        7 => Get.into(),
        8 => SetBit { offset: Offset(first), value: bit }.into(),
        9 => SetBits::new(Offsets(vec![first, second]), bit).into(),
        10 => FillBits::new(Offset(first.min(second)), Offset(first.max(second)), bit).unwrap().into(),
        11 => vec![field(FieldAction::Add(7))].into(),
        12 => Claim { count: 2.try_into().unwrap(), capacity: first.into() }.into(),
        13 => WriteRange { at_byte: bit.then_some(u64::from(first / 8)), source: bytes }.into(),
        14 => Put {
            condition: if bit { Condition::IfNotEqual(bytes.clone()) } else { Condition::Always },
            ..Put::new(bytes)
        }
        .into(),
        15 | 16 => {
            CopyFrom { from_db: Db::default(), from_key: other.into(), replace: true, remove_source: bit }.into()
        }
        17 => LastBit.into(),
        18 if bit => Digest.into(),
        18 => Inspect::Encoding.into(),
        19 if bit => DeleteIf::digest("0123456789abcdef".into(), false).into(),
        19 => Increment::float("1".into()).into(),
        _ => {
            let operands = [other, NAMES[0]].map(|name| Operand::Key(name.into())).into();
            let expression = Expression { program: Program::combining(Operator::Xor, 0..2), operands };
            Store { expression, goal: StoreGoal { reply_count: true, expiry: Default::default() } }.into()
        }
    }
}

/// Works on a key of its own, which no other command turns into a bitmap.
fn random_command_on_numbers(random: &mut Rng) -> Command {
    let offsets = Offsets(Vec::from_iter((0..3000).map(|at| random.u32(..3) * 65_536 + at * 7)));
    let few = Offsets(vec![offsets.0[random.usize(..3000)]]);
    let mut list = |offsets: Offsets| {
        let numbers = Vec::from_iter(offsets.0.iter().map(|_| Decimal::new(random.i64(-9..300), Scale::WHOLE)));
        NumberList::new(offsets, &numbers).unwrap()
    };
    let ops: [Op; 5] = [
        SetNumbers(list(offsets)).into(),
        SetNumbers(list(few.clone())).into(),
        AddNumbers(list(few.clone())).into(),
        DeleteNumbers { offsets: few.clone() }.into(),
        GetNumbers { offsets: few }.into(),
    ];
    Command::new(Key::new(Db::default(), "{t}n".into()), random.choice(ops).unwrap())
}

fn replies(shard: &mut Shard, action: Action) -> Vec<LazyReply> {
    let Verdict::Final(result) = shard.apply(action).remove(0) else { panic!("the batch has no result") };
    Arc::unwrap_or_clone(result).unwrap()
}

#[test]
fn an_entry_touches_no_chunk_that_was_not_found_beforehand() {
    for seed in 0..60 {
        let (mut random, mut sink, mut on_heap) =
            (Rng::with_seed(seed), StrictSink::default(), Shard::owning(SlotSet::full()));
        on_heap.apply(Action::RaiseLevel(FeatureLevel::TWO));
        let mut stored = on_heap.clone();
        for number in 1..60 {
            let mut command = || match random.u8(..8) {
                0 => random_command_on_numbers(&mut random),
                _ => Command::new(Key::new(Db::default(), NAMES[random.usize(..3)].into()), random_op(&mut random)),
            };
            let commands = (0..1 + number % 4).map(|_| command()).collect();
            let batch = ShardBatch {
                session: Some(SESSION),
                number,
                confirmed: number,
                commands,
                atomic: false,
                divisible: false,
                step: None,
            };
            let action = Action::Batches(Batches { batches: vec![batch], full: None, allowance: None });

            if number % 3 > 0 {
                let mut saved = Saved::default();
                stored
                    .state
                    .exchange_bitmaps(&mut |bits| saved.save(bits, &mut sink).ok().and(saved.stored_form(bits)));
            }
            sink.0.iter().for_each(|segment| *segment.1.lock().unwrap() = false);
            let mut finder = ColdFinder::new(&stored.state);
            finder.add_action(&action);
            finder.cold.load().unwrap();
            let answered = replies(&mut stored, action.clone());
            sink.0.iter().for_each(|segment| *segment.1.lock().unwrap() = true);
            assert!(answered == replies(&mut on_heap, action.clone()), "seed {seed}: {action:?}");
            assert_eq!(stored.state.sizes().nominal, on_heap.state.sizes().nominal);
        }
    }
}
