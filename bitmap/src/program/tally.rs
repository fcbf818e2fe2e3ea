//! Counting, for each bit of a chunk, how many inputs have that bit set.
//!
//! The 65,536 counters are bit-sliced: each block holds one binary digit of every counter. The counters' initial value
//! makes them overflow exactly when they reach the threshold, so no comparison is needed at the end.

use crate::CHUNK_BYTES;
use crate::kernel::{self, Block, Fold, Scratch};
use crate::view::{self, View};

/// Uncompressed inputs are added this many in one pass, if there are enough to repay the padding.
const GROUP: usize = 8;
const MIN_BLOCKS_TO_GROUP: usize = 3;
/// More offsets than this are faster to add as a block than one by one.
const FEW_OFFSETS: usize = 384;

#[derive(Default)]
pub struct Tally {
    /// One block for each binary digit of the counters, least significant first.
    digits: Vec<Scratch>,
}

impl Tally {
    /// Overwrites `reached` with the bits that at least `threshold` of the inputs have.
    pub fn at_least<'a>(
        &mut self,
        threshold: usize,
        inputs: impl Iterator<Item = View<'a>> + Clone,
        reached: &mut Block,
        carry: &mut Block,
    ) {
        kernel::prefetch(inputs.clone().map(View::payload));
        let adds_in_groups = inputs.clone().filter_map(View::as_block).count() >= MIN_BLOCKS_TO_GROUP;
        let overflow = threshold.next_power_of_two().max(if adds_in_groups { GROUP } else { 1 });
        self.digits.resize_with(overflow.ilog2() as usize, Scratch::new);
        for (place, digit) in self.digits.iter_mut().enumerate() {
            digit.0.fill(if (overflow - threshold) >> place & 1 == 1 { 0xff } else { 0 });
        }
        reached.fill(0);
        let mut group = Vec::new();
        for input in inputs {
            match (input, input.as_block()) {
                (View::Sparse(offsets), _) if offsets.len() <= FEW_OFFSETS => {
                    increment(&mut self.digits, offsets, reached)
                }
                (_, Some(block)) if adds_in_groups => group.push(block),
                _ => {
                    input.unpack(carry);
                    self.add_from(0, carry, reached);
                }
            }
        }
        for blocks in group.chunks(GROUP) {
            let [ones, twos, fours, ..] = &mut self.digits[..] else { unreachable!("a group needs three digits") };
            let padded = std::array::from_fn(|at| blocks.get(at).copied().unwrap_or(&[0; CHUNK_BYTES]));
            kernel::add_eight(&mut ones.0, &mut twos.0, &mut fours.0, padded, carry);
            self.add_from(GROUP.ilog2() as usize, carry, reached);
        }
    }

    /// Adds `carry` at the digit in this place, and notes the counters that overflow.
    fn add_from(&mut self, place: usize, carry: &mut Block, reached: &mut Block) {
        self.digits[place..].iter_mut().for_each(|digit| kernel::add(&mut digit.0, carry));
        kernel::fold(Fold::Or, reached, &[carry]);
    }

    /// Overwrites `target` with the bits that exactly one of the inputs has.
    pub fn exactly_one<'a>(
        &mut self,
        inputs: impl Iterator<Item = View<'a>> + Clone,
        target: &mut Block,
        carry: &mut Block,
    ) {
        self.at_least(2, inputs, target, carry);
        let odd = &mut self.digits[0].0;
        kernel::fold(Fold::AndNot, odd, &[target]);
        target.copy_from_slice(odd);
    }
}

/// Adds one to the counter at each offset, and notes those that overflow.
fn increment(digits: &mut [Scratch], offsets: &[[u8; 2]], reached: &mut Block) {
    for at in offsets.iter().map(view::offset) {
        let mut carry = kernel::mask(at);
        for digit in &mut *digits {
            let byte = &mut digit.0[at / 8];
            (*byte, carry) = (*byte ^ carry, *byte & carry);
        }
        reached[at / 8] |= carry;
    }
}
