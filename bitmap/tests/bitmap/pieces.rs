//! Pieces rebuild the value that they came from, their format never changes, and decoding arbitrary bytes is safe.

use bitshard_bitmap::{Bitmap, CHUNKS, Error, Node, Operand, Piece, Program};
use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::model::Model;
use crate::strategies::{CHUNK_BYTES, offset, seeded, value};

fn sent(piece: &Piece) -> Piece {
    Piece::decode(piece.bytes().clone()).unwrap()
}

fn applied(mut bitmap: Bitmap, pieces: &[Piece]) -> Bitmap {
    pieces.iter().for_each(|piece| bitmap.apply(&sent(piece)));
    bitmap
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn pieces_rebuild_the_value_over_any_other(value in value(), other in value(), max_bytes in select(&[0, 100, 9000, usize::MAX])) {
        let pieces: Vec<Piece> = value.bitmap().pieces(max_bytes).collect();
        prop_assert!(pieces.iter().all(|piece| piece.bytes().len() <= max_bytes.max(CHUNK_BYTES + 17)));
        value.model().assert_matches(&applied(Bitmap::new(), &pieces));
        value.model().assert_matches(&applied(other.bitmap(), &pieces));
    }

    #[test]
    fn changes_turn_one_value_into_another(old in value(), other in value(), flips in vec(offset(), 0..3), max_bytes in 0..20_000usize) {
        let old = old.bitmap();
        let mut edited = old.clone();
        flips.iter().for_each(|at| _ = edited.set(*at, !old.get(*at)));
        prop_assert!(edited.pieces_since(&old, max_bytes).len() <= flips.len().max(1));
        for (from, to) in [(&old, &edited), (&edited, &old), (&old, &other.bitmap())] {
            let changes = to.pieces_since(from, max_bytes);
            prop_assert!(!changes.is_empty());
            prop_assert_eq!(&applied(from.clone(), &changes), to);
        }
    }

    #[test]
    fn a_window_replaces_just_its_chunks(source in value(), target in value(), start in 0..5u32, end in select(&[0, 1, 2, 3, u32::MAX])) {
        let window = source.bitmap().window(start..end);
        prop_assert_eq!(window.bytes().len(), source.bitmap().encoded_size(start..end));
        let old = target.model().0;
        let expected = source.model().0.into_iter().enumerate().map(|(at, byte)| {
            if (start..end).contains(&((at / CHUNK_BYTES) as u32)) { byte } else { old.get(at).copied().unwrap_or(0) }
        });
        Model(expected.collect()).assert_matches(&applied(target.bitmap(), &[window]));
    }
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn a_damaged_piece_is_refused_or_sound(
        value in value(),
        damage in vec((prop_oneof![0..12usize, 0..40_000usize], any::<u8>()), 1..3),
        cut in prop::option::weighted(0.2, any::<Index>()),
    ) {
        let mut bytes = value.bitmap().window(0..4).bytes().to_vec();
        let len = bytes.len();
        damage.into_iter().for_each(|(at, byte)| bytes[at % len] = byte);
        bytes.truncate(cut.map_or(len, |cut| cut.index(len)));
        if let Ok(piece) = Piece::decode(bytes.into()) {
            let mut bitmap = value.bitmap();
            bitmap.apply(&piece);
            prop_assert_eq!(bitmap.len(), piece.value_len());
            prop_assert_eq!(&applied(Bitmap::new(), &[bitmap.window(0..CHUNKS)]), &bitmap);

            let alone = applied(Bitmap::new(), std::slice::from_ref(&piece));
            let not = Program::new(vec![Node::Operand(0), Node::Not(0)], vec![0, 1]).unwrap();
            let counts = not.count(&[Operand::Piece(&piece)], 0..CHUNKS);
            prop_assert_eq!(counts, [alone.count(), alone.len() * 8 - alone.count()]);
        }
    }
}

/// Stored data depends on these bytes. If this test fails, fix the code and leave the expected bytes unchanged.
#[test]
fn the_format_is_frozen() {
    let mut value = Bitmap::from_bytes(b"abcd").unwrap();
    assert_eq!(value.window(0..1).bytes()[..], *b"\x04\x00\x01\x00\x12abcd");
    assert_eq!(Bitmap::new().pieces(0).map(Piece::into_bytes).collect::<Vec<_>>(), [&[0u8, 0, 0][..]]);

    value.set_many(&[65_536 + 5, 65_536 + 0x1234], true);
    value.fill(2 * 65_536 + 0x100, 4 * 65_536 - 1, true);
    value.write(200 * 8192, &[0x5a; 8192]).unwrap();
    let golden = [
        &[0x80, 0xc0, 0x64, 0, 0xc9, 0x01][..],
        &[0, 0x12, b'a', b'b', b'c', b'd'],
        &[1, 0x08, 0x05, 0x00, 0x34, 0x12],
        &[2, 0x05, 0x00, 0x01, 0xff, 0xff],
        &[3, 0x05, 0x00, 0x00, 0xff, 0xff],
        &[0xc8, 0x01, 0x82, 0x80, 0x02],
        &[0x5a; 8192],
    ]
    .concat();
    assert_eq!(value.pieces(usize::MAX).map(Piece::into_bytes).collect::<Vec<_>>(), [&golden[..]]);
    assert_eq!(applied(Bitmap::new(), &[Piece::decode(golden.into()).unwrap()]), value);
}

#[test]
fn only_zeros_may_lie_past_the_length() {
    let padded = Piece::decode(Bytes::from_static(&[1, 0, 1, 0, 14, b'a', 0, 0])).unwrap();
    assert_eq!(applied(Bitmap::new(), &[padded]).to_bytes(0..9), b"a");
    assert!(Piece::decode(Bytes::from_static(&[1, 0, 1, 0, 14, b'a', 0, 1])).is_err());
}

#[test]
fn a_refusal_names_its_cause() {
    let cases: [(&[u8], &str); 14] = [
        (&[], "it ends within a number"),
        (&[0x80; 6], "a number is longer than five bytes"),
        (&[0x89, 0x80, 0x80, 0x80, 0x02, 0, 0], "the value is too long"),
        (&[9, 1, 0x81, 0x80, 0x04], "the range of chunks is past the last chunk"),
        (&[9, 0, 1, 1, 6, 1], "a chunk is out of order or outside the range"),
        (&[9, 0, 2, 0, 6, 1, 0, 6, 1], "a chunk is out of order or outside the range"),
        (&[9, 0, 1, 0, 7, 1], "a chunk has an unknown form"),
        (&[9, 0, 1, 0, 2], "a chunk's size is not 1 to 8,192 bytes"),
        (&[9, 0, 1, 0, 0x86, 0x80, 0x02], "a chunk's size is not 1 to 8,192 bytes"),
        (&[9, 0, 1, 0, 10, 1], "it ends within a chunk"),
        (&[9, 0, 1, 0, 8, 3, 0, 3, 0], "a chunk's offsets are out of order"),
        (&[9, 0, 1, 0, 5, 3, 0, 2, 0], "a chunk's offsets are out of order"),
        (&[9, 0, 1, 0, 9, 1, 0, 2, 0, 3, 0, 4, 0], "a chunk's offsets are out of order"),
        (&[9, 0, 1, 0, 4, 72, 0], "a chunk reaches past the value's length"),
    ];
    for (bytes, cause) in cases {
        assert_eq!(Piece::decode(Bytes::copy_from_slice(bytes)).unwrap_err(), Error::MalformedPiece(cause));
    }
}
