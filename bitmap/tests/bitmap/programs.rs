//! A program gives the same result as its expression on plain bytes, whether its operands are bitmaps or pieces.

use bitshard_bitmap::{Bitmap, CHUNKS, Error, MAX_NODES, MAX_REGISTERS, Node, Operand, Piece, Program};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use roaring::{MultiOps, RoaringBitmap};

use crate::model::Model;
use crate::strategies::{seeded, value};

/// Generates six operand nodes, whose operands may not all be supplied, then random nodes that read earlier nodes.
fn nodes() -> impl Strategy<Value = Vec<Node>> {
    let inputs = prop_oneof![4 => vec(any::<Index>(), 2..4), 1 => vec(any::<Index>(), 0..20)];
    vec((0..7, inputs, any::<Index>()), 1..10).prop_map(|choices| {
        let mut nodes: Vec<Node> = (0..6).map(Node::Operand).collect();
        for (kind, inputs, extra) in choices {
            let inputs: Vec<u32> = inputs.iter().map(|input| input.index(nodes.len()) as u32).collect();
            nodes.push(match kind {
                0 => Node::And(inputs),
                1 => Node::Or(inputs),
                2 => Node::Xor(inputs),
                3 => Node::AndNot(inputs),
                4 => Node::One(inputs),
                5 => Node::AtLeast(extra.index(inputs.len() + 1) as u32 + 1, inputs),
                _ => Node::Not(extra.index(nodes.len()) as u32),
            });
        }
        nodes
    })
}

/// Builds the value with the bits that `keep` accepts. For each bit, `keep` is given the number of inputs that have the
/// bit set, and whether the first input does.
fn tally(values: &[Model], inputs: &[u32], keep: impl Fn(u8, bool) -> bool) -> Model {
    let inputs: Vec<&Model> = inputs.iter().map(|input| &values[*input as usize]).collect();
    let mut counts = vec![[0u8; 8]; inputs.iter().map(|input| input.0.len()).max().unwrap_or(0)];
    for input in &inputs {
        for (counts, byte) in counts.iter_mut().zip(&input.0).filter(|(_, byte)| **byte != 0) {
            (0..8).for_each(|bit| counts[bit] += byte >> bit & 1);
        }
    }
    let bytes = counts.iter().enumerate().map(|(at, counts)| {
        let first = inputs[0].0.get(at).unwrap_or(&0);
        (0..8).fold(0, |byte, bit| byte | u8::from(keep(counts[bit], first >> bit & 1 == 1)) << bit)
    });
    Model(bytes.collect())
}

fn interpret(nodes: &[Node], operands: &[Model]) -> Vec<Model> {
    let mut values = Vec::new();
    for node in nodes {
        values.push(match node {
            Node::Operand(at) => operands.get(*at as usize).cloned().unwrap_or_default(),
            Node::And(inputs) => tally(&values, inputs, |count, _| usize::from(count) == inputs.len()),
            Node::Or(inputs) => tally(&values, inputs, |count, _| count > 0),
            Node::Xor(inputs) => tally(&values, inputs, |count, _| count % 2 == 1),
            Node::AndNot(inputs) => tally(&values, inputs, |count, first| first && count == 1),
            Node::One(inputs) => tally(&values, inputs, |count, _| count == 1),
            Node::AtLeast(threshold, inputs) => tally(&values, inputs, |count, _| u32::from(count) >= *threshold),
            Node::Not(input) => tally(&values, &[*input], |count, _| count == 0),
        });
    }
    values
}

/// Uncompressed inputs are added in groups, which few random programs fill.
#[test]
fn every_threshold_holds_over_many_dense_inputs_and_some_others() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut values: Vec<Model> = (0..19).map(|_| Model((0..8192).map(|_| random.u8(..)).collect())).collect();
    // Runs, offsets, and a few plain bytes.
    values.extend([vec![0xff; 5000], [vec![0; 7000], vec![0x41]].concat(), vec![0x55; 100]].map(Model));
    let bitmaps: Vec<Bitmap> = values.iter().map(|value| Bitmap::from_bytes(&value.0).unwrap()).collect();
    let operands: Vec<Operand> = bitmaps.iter().map(Operand::Bitmap).collect();
    for inputs in [Vec::from_iter(0..22), Vec::from_iter(16..22)] {
        let thresholds = (2..inputs.len() as u32).map(|threshold| Node::AtLeast(threshold, inputs.clone()));
        for node in thresholds.chain([Node::One(inputs.clone())]) {
            let nodes: Vec<Node> = (0..22).map(Node::Operand).chain([node]).collect();
            let result = Program::new(nodes.clone(), vec![22]).unwrap().evaluate(&operands);
            interpret(&nodes, &values)[22].assert_matches(&result);
        }
    }
}

proptest! {
    #![proptest_config(seeded(800))]

    #[test]
    fn programs_match_plain_bytes(values in vec(value(), 5..7), nodes in nodes(), outputs in vec(any::<Index>(), 0..8), cut in 0..4u32) {
        let expected = interpret(&nodes, &values.iter().map(|value| value.model()).collect::<Vec<_>>());
        let last = nodes.len() - 1;
        let outputs: Vec<usize> = [last].into_iter().chain(outputs.iter().map(|output| output.index(last))).collect();
        let counts: Vec<u64> = outputs.iter().map(|output| expected[*output].count()).collect();
        let program = Program::new(nodes, outputs.iter().map(|output| *output as u32).collect()).unwrap();

        let bitmaps: Vec<Bitmap> = values.iter().map(|value| value.bitmap()).collect();
        let whole: Vec<Operand> = bitmaps.iter().map(Operand::Bitmap).collect();
        prop_assert_eq!(&program.count(&whole, 0..CHUNKS), &counts);
        expected[last].assert_matches(&program.evaluate(&whole));

        let (mut built, mut received, mut summed) = (Bitmap::new(), Bitmap::new(), vec![0; counts.len()]);
        for window in [0..cut, cut..u32::MAX] {
            let pieces: Vec<Piece> = bitmaps.iter().map(|bitmap| bitmap.window(window.clone())).collect();
            let mut mixed = whole.clone();
            mixed.iter_mut().zip(&pieces).step_by(2).for_each(|(operand, piece)| *operand = Operand::Piece(piece));
            program.evaluate_into(&mixed, window.clone(), &mut built);
            received.apply(&Piece::decode(program.evaluate_window(&mixed, window.clone()).into_bytes()).unwrap());
            summed.iter_mut().zip(program.count(&mixed, window)).for_each(|(sum, count)| *sum += count);
        }
        prop_assert_eq!(summed, counts);
        expected[last].assert_matches(&built);
        expected[last].assert_matches(&received);
    }
}

fn over_all(operands: u32, node: fn(Vec<u32>) -> Node) -> Program {
    let nodes = (0..operands).map(Node::Operand).chain([node((0..operands).collect())]);
    Program::new(nodes.collect(), vec![operands]).unwrap()
}

#[test]
fn large_jobs_match_roaring_on_any_number_of_threads() {
    let mut rng = fastrand::Rng::with_seed(1);
    // All sets are drawn from one pool of ids, so that even sparse sets overlap.
    let crowd: Vec<u32> = (0..200_000).map(|_| rng.u32(..40_000_000)).collect();
    let sets =
        [30_000, 60_000, 400_000, 50_000].map(|n| (0..n).map(|_| crowd[rng.usize(..crowd.len())]).collect::<Vec<_>>());
    let references = sets.each_ref().map(RoaringBitmap::from_iter);
    let bitmaps = sets.each_ref().map(|set| {
        let mut bitmap = Bitmap::new();
        bitmap.set_many(set, true);
        bitmap
    });
    let operands = bitmaps.each_ref().map(Operand::Bitmap);
    let pools = [1, 3].map(|threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap());
    for (program, expected) in [
        (over_all(4, Node::Or), references.iter().union()),
        (over_all(4, Node::And), references.iter().intersection()),
        (over_all(4, Node::Xor), references.iter().symmetric_difference()),
        (over_all(4, Node::AndNot), references.iter().difference()),
    ] {
        let encodings = pools.each_ref().map(|pool| {
            pool.install(|| {
                assert_eq!(program.count(&operands, 0..CHUNKS), [expected.len()]);
                assert!(program.evaluate(&operands).ones_from(0).eq(expected.iter().map(u64::from)));
                program.evaluate_window(&operands, 0..CHUNKS).into_bytes()
            })
        });
        assert!(encodings[0] == encodings[1]);
    }
}

#[test]
fn a_piece_is_clear_outside_its_chunks() {
    let piece = Bitmap::from_bytes(&[0xff; 3 * 8192]).unwrap().window(1..2);
    let program = Program::new(vec![Node::Operand(0), Node::Not(0)], vec![0, 1]).unwrap();
    assert_eq!(program.count(&[Operand::Piece(&piece)], 0..CHUNKS), [65_536, 131_072]);
}

#[test]
fn bad_programs_are_refused() {
    for (nodes, outputs, cause) in [
        (vec![Node::Operand(0)], vec![], "it has no output"),
        (vec![Node::Operand(0)], vec![1], "an output is not one of its nodes"),
        (vec![Node::Not(0)], vec![0], "an input is not an earlier node"),
        (vec![Node::Operand(0), Node::AtLeast(0, vec![0])], vec![1], "a threshold is zero"),
    ] {
        assert_eq!(Program::new(nodes, outputs).unwrap_err(), Error::BadProgram(cause));
    }
}

#[test]
fn programs_may_be_as_deep_and_as_wide_as_the_limits() {
    let value = Bitmap::from_bytes(&[0x01]).unwrap();
    let count = |nodes: Vec<Node>| {
        let output = nodes.len() as u32 - 1;
        Program::new(nodes, vec![output]).map(|program| program.count(&[Operand::Bitmap(&value)], 0..CHUNKS)[0])
    };
    let deep = |nodes: usize| [Node::Operand(0)].into_iter().chain((0..nodes as u32 - 1).map(Node::Not)).collect();
    assert_eq!(count(deep(MAX_NODES)), Ok(7));
    assert_eq!(count(deep(MAX_NODES + 1)), Err(Error::TooComplex));

    let wide = |registers: usize| {
        let union = Node::Or((1..registers as u32).collect());
        [vec![Node::Operand(0)], vec![Node::Not(0); registers - 1], vec![union]].concat()
    };
    assert_eq!(count(wide(MAX_REGISTERS)), Ok(7));
    assert_eq!(count(wide(MAX_REGISTERS + 1)), Err(Error::TooComplex));

    // Operands do not count toward `MAX_REGISTERS`, however many there are.
    assert_eq!(over_all(20_000, Node::Or).count(&vec![Operand::Bitmap(&value); 20_000], 0..CHUNKS), [1]);
}
