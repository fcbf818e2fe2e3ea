//! Counting, for each bit of a chunk, how many inputs have that bit set.
//!
//! The 65,536 counters are bit-sliced: each block holds one binary digit of every counter. The counters' initial value
//! makes them overflow exactly when they reach the threshold, so no comparison is needed at the end.

use crate::kernel::{self, Block, Fold, Scratch};
use crate::view::{self, View};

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
        inputs: impl Iterator<Item = View<'a>>,
        reached: &mut Block,
        carry: &mut Block,
    ) {
        let overflow = threshold.next_power_of_two();
        self.digits.resize_with(overflow.ilog2() as usize, Scratch::new);
        for (place, digit) in self.digits.iter_mut().enumerate() {
            digit.0.fill(if (overflow - threshold) >> place & 1 == 1 { 0xff } else { 0 });
        }
        reached.fill(0);
        for input in inputs {
            if let View::Sparse(offsets) = input {
                offsets.iter().for_each(|item| self.increment(view::offset(item), reached));
            } else {
                input.unpack(carry);
                self.digits.iter_mut().for_each(|digit| kernel::add(&mut digit.0, carry));
                kernel::fold(Fold::Or, reached, &[carry]);
            }
        }
    }

    /// Overwrites `target` with the bits that exactly one of the inputs has.
    pub fn exactly_one<'a>(&mut self, inputs: impl Iterator<Item = View<'a>>, target: &mut Block, carry: &mut Block) {
        self.at_least(2, inputs, target, carry);
        let odd = &mut self.digits[0].0;
        kernel::fold(Fold::AndNot, odd, &[target]);
        target.copy_from_slice(odd);
    }

    fn increment(&mut self, at: usize, reached: &mut Block) {
        let mut carry = kernel::mask(at);
        for digit in &mut self.digits {
            let byte = &mut digit.0[at / 8];
            (*byte, carry) = (*byte ^ carry, *byte & carry);
        }
        reached[at / 8] |= carry;
    }
}
