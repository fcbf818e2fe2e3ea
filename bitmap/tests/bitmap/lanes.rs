//! A value that is cut into lanes, and evaluated lane by lane, gives what the whole value gives.

use bitshard_bitmap::{
    Bitmap, CHUNKS, Field, Input, Lane, LaneSet, Node, Operand, Overflow, Program, STRIPE_BITS, Striped, stripes,
};

fn value(offsets: &[u64]) -> Bitmap {
    let mut value = Bitmap::new();
    offsets.iter().for_each(|&offset| _ = value.set(offset as u32, true));
    value
}

#[test]
fn lanes_join_to_the_value_that_they_were_cut_from() {
    let (mut padded, mut farthest) = (value(&[3]), value(&[STRIPE_BITS]));
    padded.lengthen(5 * STRIPE_BITS / 8);
    farthest.set_field(Field::new(true, 64, u32::MAX).unwrap(), -1, Overflow::Wrap);
    let edges = value(&[0, STRIPE_BITS - 1, STRIPE_BITS, 64 * STRIPE_BITS, 66 * STRIPE_BITS]);
    for (whole, lanes) in
        [(Bitmap::new(), 0), (value(&[3]), 1), (padded, 0b10001), (edges, 0b111), (farthest, 2 | 1 << 63)]
    {
        let (found, parts): (Vec<Lane>, Vec<Bitmap>) = whole.split().into_iter().unzip();
        assert_eq!(LaneSet::from_iter(found.clone()), LaneSet(lanes));
        assert!(found.iter().zip(&parts).all(|(lane, bits)| bits.ones_from(0).all(|offset| Lane::of(offset) == *lane)));
        assert_eq!(Bitmap::join(&parts), whole);
    }
}

#[test]
fn a_range_is_cut_at_every_edge_but_that_at_two_to_the_32() {
    let cut = |bits| stripes(bits).map(|(lane, part)| (lane.index(), part)).collect::<Vec<_>>();
    assert_eq!(cut(5..STRIPE_BITS + 1), [(0, 5..STRIPE_BITS), (1, STRIPE_BITS..STRIPE_BITS + 1)]);
    assert_eq!(cut((1 << 32) - 1..(1 << 32) + 63), [(63, (1 << 32) - 1..(1 << 32) + 63)]);
    assert_eq!(cut(7..7), []);
}

#[test]
fn the_shares_of_a_program_add_up_to_its_result() {
    let spread = value(&(0..400).map(|at| at * 50_021).collect::<Vec<_>>());
    let whole = value(&(0..90).map(|at| at * 3 * 50_021).collect::<Vec<_>>());
    let nodes = vec![Node::Operand(0), Node::Operand(1), Node::Not(0), Node::Xor(vec![1, 2]), Node::And(vec![0, 1])];
    let program = Program::new(nodes, vec![3, 4]).unwrap();
    let operands = [Operand::Bitmap(&spread), Operand::Bitmap(&whole)];

    let (mut counts, mut results) = (vec![0; 2], Vec::new());
    for lanes in [LaneSet(0x0f0f), LaneSet(0xf0f0), !LaneSet(0xffff)] {
        let own =
            Striped::new(spread.len(), spread.split().into_iter().filter(|(lane, _)| lanes.contains(*lane)).collect());
        let (within, mut result) = (program.clone().within(lanes), Bitmap::new());
        let share = within.on([Input::Striped(&own), operands[1].into()], 0..CHUNKS);
        counts.iter_mut().zip(share.count()).for_each(|(total, count)| *total += count);
        share.write_into(&mut result);
        results.push(result);
    }
    assert_eq!((counts, Bitmap::join(&results)), (program.count(&operands, 0..CHUNKS), program.evaluate(&operands)));
}
