//! The numbers of one chunk: comparing, adding up and listing those at some of its offsets.
//!
//! A few offsets are looked up one by one. For more, the slices are unpacked to blocks, and the work goes digit by digit.

use std::ops::RangeInclusive;

use super::{Totals, decode};
use crate::CHUNK_BYTES;
use crate::kernel::{self, Block, Fold, Scratch};
use crate::view::{self, View};

/// Looking up more offsets than this costs more than unpacking the slices.
const FEW_OFFSETS: usize = 32;
/// Decoding more values than this costs more than a pass over each digit.
const FEW_VALUES: u32 = 256;

/// A *selection* is a set of offsets, all of which hold a value.
pub struct ChunkNumbers<'a> {
    /// Slice 1 and the slices after it.
    views: &'a [View<'a>],
    /// A block for each of the views, which is used if the view is not one already.
    spare: &'a mut Vec<Scratch>,
    is_unpacked: bool,
}

struct Blocks<'a> {
    /// `None` if no value is negative.
    negative: Option<&'a Block>,
    digits: Vec<&'a Block>,
}

impl<'a> ChunkNumbers<'a> {
    pub fn new(views: &'a [View<'a>], spare: &'a mut Vec<Scratch>) -> Self {
        let used = views.iter().rposition(|view| *view != View::EMPTY).map_or(0, |last| last + 1);
        Self { views: &views[..used], spare, is_unpacked: false }
    }

    /// Overwrites `target` with the selected offsets whose value is in the range.
    pub fn within(&mut self, selection: View, range: &RangeInclusive<i64>, target: &mut Block) {
        if let Some(values) = self.few_values(selection) {
            target.fill(0);
            return values
                .filter(|(_, value)| range.contains(value))
                .for_each(|(at, _)| _ = kernel::set(target, at, true));
        }
        let (blocks, &min, &max) = (self.blocks(), range.start(), range.end());
        selection.unpack(target);
        let mut below_zero = blocks.take_negative(target);
        blocks.keep_digits(target, min.max(0), max);
        if let Some(Scratch(below_zero)) = &mut below_zero {
            blocks.keep_digits(below_zero, !max.min(-1), !min);
            kernel::fold(Fold::Or, target, &[below_zero]);
        }
    }

    /// Calls `visit` with each selected offset whose value is in the range, in ascending order.
    pub fn each_within(&mut self, selection: View, range: &RangeInclusive<i64>, mut visit: impl FnMut(usize, i64)) {
        if let Some(values) = self.few_values(selection) {
            return values.filter(|(_, value)| range.contains(value)).for_each(|(at, value)| visit(at, value));
        }
        let mut chosen = Scratch::new();
        self.within(selection, range, &mut chosen.0);
        self.blocks().each(&chosen.0, visit);
    }

    /// Adds the selected values, of which there are `count`, to `totals`.
    pub fn add_up(&mut self, selection: View, count: u32, totals: &mut Totals) {
        if let Some(values) = self.few_values(selection) {
            return values.for_each(|(_, value)| totals.add(value));
        }
        let (blocks, mut chosen) = (self.blocks(), Scratch::new());
        selection.unpack(&mut chosen.0);
        if count <= FEW_VALUES {
            return blocks.each(&chosen.0, |_, value| totals.add(value));
        }
        if let Some(Scratch(below_zero)) = &blocks.take_negative(&mut chosen.0)
            && let Some(Totals { sum, min, max }) = blocks.totals_of_digits(below_zero)
        {
            totals.merge(Totals { sum: -sum - i128::from(kernel::count(below_zero)), min: !max, max: !min });
        }
        totals.merge(blocks.totals_of_digits(&chosen.0).unwrap_or_default());
    }

    fn few_values<'s>(&self, selection: View<'s>) -> Option<impl Iterator<Item = (usize, i64)> + use<'a, 's>> {
        let (View::Sparse(offsets), views) = (selection, self.views) else { return None };
        let with_value = move |at| (at, decode(views.iter().map(|view| view.get(at))));
        (offsets.len() <= FEW_OFFSETS).then(|| offsets.iter().map(view::offset).map(with_value))
    }

    fn blocks(&mut self) -> Blocks<'_> {
        if !std::mem::replace(&mut self.is_unpacked, true) {
            self.spare.resize_with(self.spare.len().max(self.views.len()), Scratch::new);
            let packed = self.views.iter().zip(self.spare.iter_mut()).filter(|(view, _)| is_packed(view));
            packed.for_each(|(view, spare)| view.unpack(&mut spare.0));
        }
        let mut blocks = self.views.iter().zip(self.spare.iter()).map(|(view, spare)| match *view {
            View::Sparse([]) => None,
            view => Some(view.as_block().unwrap_or(&spare.0)),
        });
        static ZEROS: Block = [0; CHUNK_BYTES];
        Blocks { negative: blocks.next().flatten(), digits: blocks.map(|block| block.unwrap_or(&ZEROS)).collect() }
    }
}

fn is_packed(view: &View) -> bool {
    *view != View::EMPTY && view.as_block().is_none()
}

impl Blocks<'_> {
    /// Takes the offsets of negative values out of `chosen`, and returns them.
    fn take_negative(&self, chosen: &mut Block) -> Option<Scratch> {
        let (negative, mut taken) = (self.negative?, Scratch(*chosen));
        kernel::fold(Fold::And, &mut taken.0, &[negative]);
        kernel::fold(Fold::AndNot, chosen, &[negative]);
        Some(taken)
    }

    /// Keeps the offsets whose digits spell a number from `min`, which is not negative, to `max`.
    fn keep_digits(&self, chosen: &mut Block, min: i64, max: i64) {
        let max = max.min(((1u64 << self.digits.len()) - 1) as i64);
        if min > max { chosen.fill(0) } else { kernel::keep_between(chosen, &self.digits, min as u64, max as u64) }
    }

    /// Returns `None` if no offset is chosen.
    fn totals_of_digits(&self, chosen: &Block) -> Option<Totals> {
        kernel::find(chosen, true, 0)?;
        let of_digit = |(place, digit): (usize, &&Block)| i128::from(kernel::count_both(chosen, digit)) << place;
        let sum = self.digits.iter().enumerate().map(of_digit).sum();
        Some(Totals { sum, min: self.extreme(chosen, false), max: self.extreme(chosen, true) })
    }

    /// From the highest digit down, the search keeps the offsets that have the `wanted` bit, unless none has.
    fn extreme(&self, chosen: &Block, wanted: bool) -> i64 {
        let (mut first, mut second, mut number) = (Scratch(*chosen), Scratch::new(), 0);
        let (mut candidates, mut narrowed) = (&mut first.0, &mut second.0);
        for digit in self.digits.iter().rev() {
            let is_found = kernel::narrow(candidates, digit, wanted, narrowed);
            if is_found {
                std::mem::swap(&mut candidates, &mut narrowed);
            }
            number = number << 1 | i64::from(is_found == wanted);
        }
        number
    }

    fn each(&self, chosen: &Block, mut visit: impl FnMut(usize, i64)) {
        let word_of = |block: &Block, index: usize| u64::from_be_bytes(block.as_chunks().0[index]);
        let mut words = Vec::with_capacity(self.digits.len());
        for index in (0..CHUNK_BYTES / 8).filter(|&index| word_of(chosen, index) != 0) {
            words.clear();
            words.extend(self.digits.iter().map(|digit| word_of(digit, index)));
            let (mut rest, negative) = (word_of(chosen, index), self.negative.map_or(0, |it| word_of(it, index)));
            while let Some(bit) = rest.checked_ilog2() {
                rest ^= 1 << bit;
                let digits = words.iter().enumerate().fold(0, |all, (place, word)| all | (word >> bit & 1) << place);
                visit(index * 64 + 63 - bit as usize, digits as i64 ^ -((negative >> bit & 1) as i64));
            }
        }
    }
}
