//! Every read and write gives the same answer as the model, and no write changes an earlier clone.

use bitshard_bitmap::{Bitmap, CHUNKS, Field, Overflow, Piece, Span, Unit};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use roaring::RoaringBitmap;

use crate::model::Model;
use crate::strategies::{Value, offset, seeded, span, value};

#[derive(Clone, Debug)]
pub enum Command {
    Set(u32, bool),
    SetMany(Vec<u32>, bool),
    /// Writes random offsets. The fields are their number, the highest possible offset, the seed and the bit.
    Scatter(usize, u32, u64, bool),
    Fill(u32, u32, bool),
    Claim(u32, u32),
    SetField((bool, u32, u32), i64, Overflow),
    AddField((bool, u32, u32), i64, Overflow),
    Write(u32, Value),
    Splice(u32, Value),
    Search(bool, Span),
}

pub fn command() -> impl Strategy<Value = Command> {
    let bit = any::<bool>;
    let field = || (bit(), 1..=64u32, offset()).prop_map(|(signed, bits, at)| (signed || bits == 64, bits, at));
    let number =
        || prop_oneof![-3..4i64, (any::<i64>(), 0..64).prop_map(|(n, by)| n >> by), select(&[i64::MIN, i64::MAX])];
    let overflow = || select(&[Overflow::Wrap, Overflow::Saturate, Overflow::Fail]);
    let byte = || prop_oneof![offset().prop_map(|at| at / 8), select(&[0, 8192])];
    prop_oneof![
        (offset(), bit()).prop_map(|(at, bit)| Command::Set(at, bit)),
        (vec(offset(), 0..20), bit()).prop_map(|(offsets, bit)| Command::SetMany(offsets, bit)),
        (0..6000usize, offset(), any::<u64>(), bit())
            .prop_map(|(n, top, seed, bit)| Command::Scatter(n, top, seed, bit)),
        (offset(), offset(), bit()).prop_map(|(first, last, bit)| Command::Fill(first, last, bit)),
        (prop_oneof![0..4u32, offset()], offset()).prop_map(|(n, capacity)| Command::Claim(n, capacity)),
        (field(), number(), overflow()).prop_map(|(field, n, overflow)| Command::SetField(field, n, overflow)),
        (field(), number(), overflow()).prop_map(|(field, n, overflow)| Command::AddField(field, n, overflow)),
        (byte(), value()).prop_map(|(at, value)| Command::Write(at, value)),
        (byte(), value()).prop_map(|(at, value)| Command::Splice(at, value)),
        (bit(), span()).prop_map(|(bit, span)| Command::Search(bit, span)),
    ]
}

pub fn run(command: Command, bitmap: &mut Bitmap, model: &mut Model) {
    let field_of = |(signed, bits, offset)| Field::new(signed, bits, offset).unwrap();
    match command {
        Command::Set(at, bit) => {
            assert_eq!(bitmap.set(at, bit), model.set(at.into(), bit));
            assert_eq!(bitmap.get(at), bit);
        }
        Command::SetMany(offsets, bit) => assert_eq!(bitmap.set_many(&offsets, bit), model.set_all(offsets, bit)),
        Command::Scatter(n, top, seed, bit) => {
            let mut rng = fastrand::Rng::with_seed(seed);
            run(Command::SetMany((0..n).map(|_| rng.u32(..=top)).collect(), bit), bitmap, model);
        }
        Command::Fill(first, last, bit) => assert_eq!(bitmap.fill(first, last, bit), model.set_all(first..=last, bit)),
        Command::Claim(n, capacity) => {
            let free: Vec<u32> = (0..capacity).filter(|at| !model.get((*at).into())).take(n as usize).collect();
            let claimed = (free.len() == n as usize).then_some(free);
            model.set_all(claimed.iter().flatten().copied(), true);
            assert_eq!(bitmap.claim(n, capacity.into()), claimed);
        }
        Command::SetField(field, number, overflow) => {
            let old = model.field(field);
            let stored = model.store(field, if field.0 { number.into() } else { (number as u64).into() }, overflow);
            assert_eq!(bitmap.set_field(field_of(field), number, overflow), stored.then_some(old));
            assert_eq!(bitmap.field(field_of(field)), model.field(field));
        }
        Command::AddField(field, number, overflow) => {
            let stored = model.store(field, i128::from(model.field(field)) + i128::from(number), overflow);
            assert_eq!(bitmap.add_field(field_of(field), number, overflow), stored.then(|| model.field(field)));
        }
        Command::Write(at, value) => {
            bitmap.write(at.into(), &value.model().0).unwrap();
            model.write(at as usize, &value.model().0);
        }
        Command::Splice(at, value) => {
            bitmap.splice(at.into(), &value.bitmap()).unwrap();
            model.write(at as usize, &value.model().0);
        }
        Command::Search(bit, span) => search(bit, span, bitmap, model),
    }
}

fn search(bit: bool, span: Span, bitmap: &Bitmap, model: &Model) {
    let selected = model.select(span, true);
    assert_eq!(bitmap.count_in(span), selected.clone().filter(|at| model.get(*at)).count() as u64);
    assert_eq!(bitmap.position(bit, Some(span)), model.position(bit, span));
    assert_eq!(bitmap.position(bit, None), model.position(bit, Span::default()));

    let matching: Vec<u64> = selected.clone().filter(|at| model.get(*at) == bit).collect();
    assert!(bitmap.offsets_in(bit, span, usize::MAX) == matching);
    assert_eq!(bitmap.offsets_in(bit, span, 3), matching[..matching.len().min(3)]);
    assert!(bitmap.ones_from(selected.start).eq((selected.start..model.bits()).filter(|at| model.get(*at))));

    let bits = model.select(Span { unit: Unit::Byte, ..span }, true);
    let bytes = bitmap.to_bytes(bitmap.byte_range(span.start, span.end.unwrap_or(-1)));
    assert!(bytes == model.0[bits.start as usize / 8..bits.end as usize / 8]);
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn commands_match_a_byte_vector(start in value(), commands in vec(command(), 1..24)) {
        let (mut bitmap, mut model) = (start.bitmap(), start.model());
        for (at, command) in commands.into_iter().enumerate() {
            let snapshot = (at % 2 == 0).then(|| (bitmap.clone(), model.clone()));
            run(command, &mut bitmap, &mut model);
            model.assert_matches(&bitmap);
            // The decoder checks the order of every chunk's offsets and runs.
            Piece::decode(bitmap.window(0..CHUNKS).into_bytes()).unwrap();
            if let Some((old_bitmap, old_model)) = snapshot {
                old_model.assert_matches(&old_bitmap);
                prop_assert_eq!(old_bitmap == bitmap, old_model == model);
            }
        }
    }

    #[test]
    fn searches_match_a_byte_vector(value in value(), bit: bool, span in span()) {
        search(bit, span, &value.bitmap(), &value.model());
    }

    #[test]
    fn far_offsets_match_roaring(edits in vec((vec((select(&[0, 1u32 << 31, u32::MAX - 262_143]), offset()), 0..30), any::<bool>()), 1..8)) {
        let (mut bitmap, mut reference) = (Bitmap::new(), RoaringBitmap::new());
        for (offsets, bit) in edits {
            let offsets: Vec<u32> = offsets.iter().map(|(base, offset)| base + offset).collect();
            let changed = offsets.iter().filter(|at| if bit { reference.insert(**at) } else { reference.remove(**at) });
            prop_assert_eq!(bitmap.set_many(&offsets, bit), changed.count() as u64);
            prop_assert!(bitmap.ones_from(0).eq(reference.iter().map(u64::from)));
            for at in offsets {
                let span = Span { start: 0, end: Some(at.into()), unit: Unit::Bit };
                prop_assert_eq!((bitmap.get(at), bitmap.count_in(span)), (bit, reference.rank(at)));
            }
        }
    }
}

#[test]
fn a_chunk_fills_and_drains_through_every_form_one_bit_at_a_time() {
    let ascending: Vec<u32> = (65_536..131_072).collect();
    let mut shuffled = ascending.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    for order in [ascending, shuffled] {
        let (mut bitmap, mut model) = (Bitmap::new(), Model::default());
        for bit in [true, false] {
            for (done, &at) in order.iter().enumerate() {
                assert_eq!(bitmap.set(at, bit), model.set(at.into(), bit));
                if done % 256 == 0 {
                    model.assert_matches(&bitmap);
                    Piece::decode(bitmap.window(0..CHUNKS).into_bytes()).unwrap();
                }
            }
            model.assert_matches(&bitmap);
            assert!(bitmap.heap_bytes() <= 128, "a full or empty chunk holds {} bytes", bitmap.heap_bytes());
        }
    }
}

/// Checks the bitmap against Redis 8.8's answers for unusual ranges. The bitmap matches the model, so this test also
/// checks the model's range rules.
#[test]
fn odd_ranges_get_redis_answers() {
    let bytes = |start, end| Span { start, end: Some(end), unit: Unit::Byte };
    let value = Bitmap::from_bytes(b"\x70\x0f\xff").unwrap();
    assert_eq!([(2, 1), (-9, -12), (-12, -9), (0, -40)].map(|(a, b)| value.count_in(bytes(a, b))), [0, 0, 3, 3]);
    assert_eq!([(2, 1), (-9, -12), (-12, -9)].map(|(a, b)| value.position(true, Some(bytes(a, b)))), [-1, 1, 1]);
    assert_eq!([(0, -100), (-100, -200), (5, 10)].map(|(a, b)| value.byte_range(a, b)), [0..1, 0..0, 0..0]);

    let ones = Bitmap::from_bytes(&[0xff; 5]).unwrap();
    let from = |start| Some(Span { start, ..Span::default() });
    assert_eq!([None, from(2), from(5), Some(bytes(2, -1))].map(|span| ones.position(false, span)), [40, 40, -1, -1]);
    assert_eq!(Bitmap::new().position(false, None), -1);
}

#[test]
fn saturation_keeps_the_sign_except_where_redis_takes_a_number_as_unsigned() {
    for (signed, number, stored) in [(false, -1, 255), (true, -200, -128), (true, i64::MIN, -128)] {
        let (mut bitmap, field) = (Bitmap::new(), Field::new(signed, 8, 3).unwrap());
        bitmap.set_field(field, number, Overflow::Saturate);
        assert_eq!(bitmap.field(field), stored);
    }
}
