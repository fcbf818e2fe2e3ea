//! A value in segments reads and writes like one on the heap, and saving it again writes only what has changed.

use std::{
    io,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bitshard_bitmap::{
    Bitmap, CHUNKS, Node, Operand, Program,
    stored::{Damage, Saved, Segment, SegmentRef, Sink},
};
use proptest::{collection::vec, prelude::*};

use crate::{
    commands::{command, run},
    strategies::{CHUNK_BYTES, seeded, value},
};

/// A segment of one append.
struct Part {
    id: u64,
    bytes: Vec<u8>,
    is_damaged: AtomicBool,
}

impl Segment for Part {
    fn id(&self) -> u64 {
        self.id
    }

    fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(self.is_ready(range.clone()));
        &self.bytes[range]
    }

    fn is_ready(&self, _: Range<usize>) -> bool {
        !self.is_damaged.load(Relaxed)
    }

    fn prefetch(&self, _: Range<usize>) {}

    fn load(&self, range: Range<usize>) -> Result<(), Damage> {
        if self.is_ready(range) { Ok(()) } else { Err(Damage(self.id.to_string())) }
    }
}

#[derive(Default)]
struct Parts {
    all: Vec<Arc<Part>>,
    /// The parts before this one are being compacted.
    first_kept: u64,
}

impl Sink for Parts {
    fn keeps(&self, segment: &SegmentRef) -> bool {
        segment.id() >= self.first_kept
    }

    fn append(&mut self, bytes: &[u8], _: usize) -> io::Result<(SegmentRef, u32)> {
        let part = Arc::new(Part { id: self.all.len() as u64, bytes: bytes.to_vec(), is_damaged: false.into() });
        self.all.push(part.clone());
        Ok((SegmentRef::new(part), 0))
    }
}

impl Parts {
    fn save(&mut self, value: &Bitmap) -> Saved {
        let mut saved = Saved::default();
        saved.save(value, self).unwrap();
        saved
    }

    fn store(&mut self, value: &Bitmap) -> Bitmap {
        self.save(value).stored_form(value).unwrap_or_else(|| value.clone())
    }

    fn retire_all(&mut self) {
        self.first_kept = self.all.len() as u64;
    }
}

fn sizes(value: &Bitmap) -> (u64, u64, u64) {
    (value.len(), value.count(), value.nominal_bytes())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn commands_match_a_byte_vector_whenever_the_value_is_saved(start in value(), steps in vec((command(), 0..4), 1..16)) {
        let (mut bitmap, mut model, mut parts) = (start.bitmap(), start.model(), Parts::default());
        for (command, when) in steps {
            if when == 0 {
                parts.retire_all();
            }
            let (saved, before) = (parts.save(&bitmap), (bitmap.size_bytes(), sizes(&bitmap)));
            if when < 2 {
                bitmap = saved.stored_form(&bitmap).unwrap_or(bitmap);
                prop_assert_eq!((bitmap.size_bytes(), sizes(&bitmap)), before);
            }
            run(command, &mut bitmap, &mut model);
            // The command has run while the value was being saved.
            if when == 2 {
                bitmap = saved.stored_form(&bitmap).unwrap_or(bitmap);
            }
            model.assert_matches(&bitmap);
            prop_assert_eq!(sizes(&bitmap), sizes(&Bitmap::from_bytes(&model.0).unwrap()));
        }
    }

    #[test]
    fn programs_and_pieces_read_a_stored_value_alike(first in value(), second in value()) {
        let (heap, mut parts) = ([first.bitmap(), second.bitmap()], Parts::default());
        let stored = heap.each_ref().map(|value| parts.store(value));
        let nodes = vec![Node::Operand(0), Node::Operand(1), Node::Xor(vec![0, 1]), Node::And(vec![0, 1])];
        let program = Program::new(nodes, vec![2, 3, 0]).unwrap();
        let results = |values: &[Bitmap; 2]| {
            let operands = values.each_ref().map(Operand::Bitmap);
            (program.count(&operands, 0..CHUNKS), program.evaluate(&operands))
        };
        prop_assert_eq!(results(&stored), results(&heap));
        let loaded = stored[0].loaded_pieces(9000).map(|piece| piece.unwrap().into_bytes());
        prop_assert!(loaded.eq(heap[0].pieces(9000).map(|piece| piece.into_bytes())));
    }
}

#[test]
fn only_changed_chunks_come_to_the_heap_and_are_written_again() {
    let (mut parts, original) = (Parts::default(), Bitmap::from_bytes(&[0x5a; 100 * CHUNK_BYTES]).unwrap());
    let mut value = parts.store(&original);
    assert!(value.heap_bytes() < 2000 && value.size_bytes() == original.heap_bytes());
    value.set(70_000, true);
    assert!((CHUNK_BYTES..2 * CHUNK_BYTES).contains(&value.heap_bytes()));
    parts.all.clear();
    parts.store(&value);
    assert_eq!(Vec::from_iter(parts.all.iter().map(|part| part.bytes.len())), [CHUNK_BYTES, 100 * 16]);
}

#[test]
fn a_damaged_chunk_fails_only_what_needs_it_and_stays_behind_in_a_compaction() {
    let mut parts = Parts::default();
    let value = parts.store(&Bitmap::from_bytes(&[0x5a; 3 * CHUNK_BYTES]).unwrap());
    parts.all[1].is_damaged.store(true, Relaxed);
    parts.retire_all();
    let compacted = parts.store(&value);
    parts.all[..4].iter().for_each(|part| part.is_damaged.store(true, Relaxed));
    assert_eq!([0..1, 1..2, 2..9].map(|chunks| compacted.load(chunks)), [Ok(()), Err(Damage("1".into())), Ok(())]);
    assert_eq!(Vec::from_iter(compacted.loaded_pieces(CHUNK_BYTES).map(|piece| piece.is_ok())), [true, false]);
}
