//! Numbers are held against a plain map, in chunks of every density.

use std::collections::BTreeMap;

use bitshard_bitmap::{
    Bitmap, CHUNKS, Node, Operand, Program,
    numbers::{Histogram, Measure, Numbers, Term, Totals},
};
use fastrand::Rng;

type Model = BTreeMap<u32, i64>;

fn value(random: &mut Rng, style: u64) -> i64 {
    match style % 5 {
        0 => random.i64(0..1_000_000),
        1 => random.i64(-40..40),
        2 => random.i64(..) >> random.u32(..64),
        3 => random.choice([i64::MIN, i64::MAX, -1, 0]).unwrap(),
        _ => random.i64(-900..-800),
    }
}

fn filled(random: &mut Rng, style: u64) -> (Numbers, Model) {
    let (mut numbers, mut model) = (Numbers::default(), Model::new());
    for (chunk, count) in [(0, 9_000), (1, 3), (2, 200), (1, 1), (65_535, 900), (0, 500)] {
        let mut change = |_| {
            let offset = chunk << 16 | random.u32(..1 << 16);
            (offset, (count != 500).then(|| value(random, style)))
        };
        let changes: Vec<_> = (0..count).map(&mut change).collect();
        let before = model.len();
        for &(offset, value) in &changes {
            model.remove(&offset);
            model.extend(value.map(|value| (offset, value)));
        }
        assert_eq!(numbers.change(changes), model.len().abs_diff(before) as u64);
    }
    (numbers, model)
}

/// Returns a term for each slice, and the operands with `last` after the slices.
fn slices_of<'a>(numbers: &'a Numbers, last: &'a Bitmap) -> (Vec<Term>, Vec<Operand<'a>>) {
    let operands: Vec<_> = numbers.slices().iter().chain([last]).map(Operand::Bitmap).collect();
    ((0..operands.len() as u32).map(|at| Term::Node(Node::Operand(at))).collect(), operands)
}

#[test]
fn each_offset_has_its_last_value() {
    for seed in 0..5 {
        let (numbers, model) = filled(&mut Rng::with_seed(seed), seed);
        assert!(numbers.holders().ones_from(0).eq(model.keys().map(|&offset| u64::from(offset))));
        assert!(model.iter().all(|(&offset, &value)| numbers.get(offset) == Some(value)));
        assert_eq!(numbers.get(5 << 16), None);
    }
}

#[test]
fn small_values_take_few_slices_whatever_their_sign() {
    let mut numbers = Numbers::default();
    numbers.change([(1, Some(-8)), (2, Some(7))]);
    assert_eq!(numbers.slices().len(), 2 + 3);
}

#[test]
fn sums_follow_each_other_and_refuse_to_overflow() {
    let mut numbers = Numbers::default();
    numbers.change([(1, Some(i64::MAX - 1))]);
    assert_eq!(numbers.sums(&[2, 1, 2], &[-5, 1, 2]), Some(vec![-5, i64::MAX, -3]));
    assert_eq!((numbers.sums(&[1, 1], &[1, 1]), numbers.sums(&[1], &[2])), (None, None));
}

#[test]
fn a_comparison_selects_the_values_in_its_range() {
    for seed in 0..10 {
        let random = &mut Rng::with_seed(seed);
        let (numbers, model) = filled(random, seed);
        let (values, nothing) = (Vec::from_iter(model.values().copied()), Bitmap::new());
        for _ in 0..12 {
            let [min, max] = [i64::MIN, i64::MAX].map(|open| match random.u32(..4) {
                0 => open,
                1 => value(random, 2),
                _ => random.choice(&values).unwrap().saturating_add(random.i64(-1..=1)),
            });
            let range = if random.u32(..5) == 0 { min..=min } else { min..=max };
            let (mut terms, operands) = slices_of(&numbers, &nothing);
            terms.push(Term::Within(range.clone(), (0..numbers.slices().len() as u32).collect()));
            let program = Program::of_terms(terms, vec![operands.len() as u32]).unwrap();
            let expected = model.iter().filter(|(_, value)| range.contains(value)).map(|(&at, _)| u64::from(at));
            assert!(program.evaluate(&operands).ones_from(0).eq(expected), "seed {seed}: {range:?}");
        }
    }
}

#[test]
fn each_measure_is_that_of_the_selected_values() {
    for seed in 0..10 {
        let random = &mut Rng::with_seed(seed);
        let (numbers, model) = filled(random, seed);
        let (mut filter, odds) = (Bitmap::new(), [2, 60][seed as usize / 5]);
        filter.set_many(&Vec::from_iter(model.keys().copied().filter(|_| random.u32(..odds) == 0)), true);
        let (terms, operands) = slices_of(&numbers, &filter);
        let last = operands.len() - 1;
        let program = Program::of_terms(terms, vec![last as u32, 0]).unwrap();
        let take = |measure| program.on(operands.iter().copied(), 0..CHUNKS).measure(1..last, &measure);
        let all = Vec::from_iter(model.iter().map(|(&offset, &value)| (offset, value)));
        let filtered = Vec::from_iter(all.iter().copied().filter(|&(offset, _)| filter.get(offset)));

        let totals = [&filtered, &all].map(|pairs| {
            let values = || pairs.iter().map(|&(_, value)| value);
            Totals { sum: values().map(i128::from).sum(), min: values().min().unwrap(), max: values().max().unwrap() }
        });
        let (counts, measured) = take(Measure::Totals);
        assert_eq!((counts, measured.totals), (vec![filtered.len() as u64, all.len() as u64], totals.into()));

        for (count, is_ascending) in [(1, false), (7, true), (7, false), (20_000, true)] {
            let mut expected = filtered.clone();
            expected.sort_by_key(|&(_, value)| if is_ascending { value } else { !value });
            expected.truncate(count as usize);
            assert_eq!(take(Measure::Top { count, is_ascending }).1.top, expected, "seed {seed}");
        }

        let Totals { min, max, .. } = totals[1];
        let shift = max.abs_diff(min).ilog2().saturating_sub(3);
        let histogram = Histogram { output: 1, min: min + 1, max, shift };
        let mut expected = vec![0; histogram.buckets()];
        all.iter().filter(|it| it.1 > min).for_each(|it| expected[(it.1.abs_diff(min + 1) >> shift) as usize] += 1);
        assert_eq!(take(Measure::Histograms(vec![histogram; 2])).1.buckets, expected.repeat(2), "seed {seed}");
    }
}
