//! Tests of the extreme offsets, and of how much memory values use.

use bitshard_bitmap::{Bitmap, CHUNKS, Error, Field, MAX_LEN, Node, Operand, Overflow, Piece, Program};

#[test]
fn a_write_past_the_longest_value_changes_nothing() {
    let (mut value, two_bytes) = (Bitmap::new(), Bitmap::from_bytes(b"xy").unwrap());
    for at in [MAX_LEN - 1, u64::MAX] {
        assert_eq!(value.write(at, b"xy"), Err(Error::TooLong));
        assert_eq!(value.splice(at, &two_bytes), Err(Error::TooLong));
        assert_eq!(value.write(at, b""), Ok(()));
    }
    assert!(value.is_empty());
    value.splice(MAX_LEN - 2, &two_bytes).unwrap();
    assert_eq!(value.to_bytes(MAX_LEN - 3..u64::MAX), b"\0xy");
    assert_eq!(value.ones_from(u64::MAX).next(), None);
}

#[test]
fn a_field_may_reach_past_the_last_offset() {
    let (mut value, field) = (Bitmap::new(), Field::new(true, 64, u32::MAX).unwrap());
    assert_eq!(value.set_field(field, -1, Overflow::Fail), Some(0));
    assert_eq!((value.len(), value.count(), value.field(field)), (MAX_LEN + 8, 64, -1));
    assert_eq!(value.ones_from(0).last(), Some((1 << 32) + 62));

    let mut copy = Bitmap::new();
    value.pieces(0).for_each(|piece| copy.apply(&Piece::decode(piece.into_bytes()).unwrap()));
    assert_eq!(copy, value);
}

#[test]
fn field_widths_are_checked() {
    for (signed, bits) in [(true, 0), (true, 65), (false, 0), (false, 64)] {
        assert_eq!(Field::new(signed, bits, 0), Err(Error::BadField { signed, bits }));
    }
}

#[test]
fn the_last_bit_and_its_complement_are_small() {
    let mut value = Bitmap::new();
    value.set(u32::MAX, true);
    let not = Program::new(vec![Node::Operand(0), Node::Not(0)], vec![1]).unwrap();
    let mut complement = not.evaluate(&[Operand::Bitmap(&value)]);
    assert_eq!((complement.len(), complement.count()), (MAX_LEN, u32::MAX.into()));
    assert!(complement.heap_bytes() < 3 << 20 && complement.encoded_size(0..CHUNKS) < 1 << 20);
    assert_eq!(not.evaluate(&[Operand::Bitmap(&complement)]), value);

    assert_eq!(complement.claim(2, u64::MAX), None);
    assert_eq!(complement.claim(1, u64::MAX), Some(vec![u32::MAX]));
    assert_eq!(complement.position(false, None), 1 << 32);
    assert_eq!(complement.fill(0, u32::MAX, false), 1 << 32);
    assert!(complement.heap_bytes() < 128);
}

#[test]
fn memory_follows_the_content() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = vec![0; 100 * 8192];
    rng.fill(&mut noise);
    let heap_bytes = |len| Bitmap::from_bytes(&noise[..len]).unwrap().heap_bytes();
    assert_eq!(heap_bytes(14), 0);
    assert!((46..=160).contains(&heap_bytes(46)));
    assert!((noise.len()..noise.len() * 101 / 100).contains(&heap_bytes(noise.len())));

    let mut sparse = Bitmap::new();
    (0..3300).for_each(|at| _ = sparse.set(at / 33 * 65_536 + at % 33 * 1985, true));
    assert!((100 * 66..100 * 135).contains(&sparse.heap_bytes()));
}
