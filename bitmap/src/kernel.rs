//! The inner loops over uncompressed bits, in safe Rust that the compiler vectorises. The loops in `for_each_cpu!` are
//! compiled once for each CPU level and chosen at run time. Bit 0 is the most significant bit of byte 0, so a
//! big-endian word holds its bits in order.

use std::ops::{BitAnd, BitOr, BitXor, Range};

use multiversion::{multiversion, target::target_cfg_f};

use crate::CHUNK_BYTES;

/// One chunk, uncompressed.
pub type Block = [u8; CHUNK_BYTES];

/// A block of working memory, aligned so that no vector load or store straddles two cache lines.
#[repr(align(64))]
pub struct Scratch(pub Block);

impl Scratch {
    pub fn new() -> Self {
        Self([0; CHUNK_BYTES])
    }
}

/// The bitwise operation that merges ("folds") an input into a target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    And,
    Or,
    Xor,
    AndNot,
}

impl Fold {
    #[inline(always)]
    pub fn apply(self, target: u8, input: u8) -> u8 {
        match self {
            Self::And => target & input,
            Self::Or => target | input,
            Self::Xor => target ^ input,
            Self::AndNot => target & !input,
        }
    }

    /// Returns the fold that writes `bit` to the target wherever the input has a set bit.
    pub fn setting(bit: bool) -> Self {
        if bit { Self::Or } else { Self::AndNot }
    }
}

/// The most blocks that [`fold`] reads in one pass. Reading several at once keeps more memory requests in flight.
pub const BLOCKS_PER_PASS: usize = 8;

macro_rules! for_each_cpu {
    ($($function:item)*) => {$(
        #[multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512vl+avx512vpopcntdq+avx2+bmi1+bmi2+lzcnt+popcnt+movbe",
            "x86_64+avx2+bmi1+bmi2+lzcnt+popcnt+movbe",
        ))]
        $function
    )*};
}

for_each_cpu! {
    /// Folds every input into the target.
    pub fn fold(how: Fold, target: &mut Block, inputs: &[&Block]) {
        match how {
            Fold::And => fold_passes(Fold::And, target, inputs),
            Fold::Or => fold_passes(Fold::Or, target, inputs),
            Fold::Xor => fold_passes(Fold::Xor, target, inputs),
            Fold::AndNot => fold_passes(Fold::AndNot, target, inputs),
        }
    }

    /// Folds the bits at `offsets`, each a little-endian u16, into the target. Other bits stay as they are.
    pub fn fold_offsets(how: Fold, target: &mut Block, offsets: &[[u8; 2]]) {
        match how {
            Fold::And => change_words(target, offsets, |word, bit| word & bit),
            Fold::Or => change_words(target, offsets, |word, bit| word | bit),
            Fold::Xor => change_words(target, offsets, |word, bit| word ^ bit),
            Fold::AndNot => change_words(target, offsets, |word, bit| word & !bit),
        }
    }

    /// Adds `carry` to one binary digit of 65,536 counters, and overwrites `carry` with the carry for the next digit.
    pub fn add(digit: &mut Block, carry: &mut Block) {
        for (digit, carry) in digit.iter_mut().zip(carry) {
            (*digit, *carry) = (*digit ^ *carry, *digit & *carry);
        }
    }

    /// Adds eight inputs to the three lowest digits of 65,536 counters, and overwrites `carry` with the carry for the next.
    pub fn add_eight(ones: &mut Block, twos: &mut Block, fours: &mut Block, inputs: [&Block; 8], carry: &mut Block) {
        for at in 0..CHUNK_BYTES {
            carry[at] = add_eight_bits([&mut ones[at], &mut twos[at], &mut fours[at]], |input| inputs[input][at]);
        }
    }

    /// Counts the set bits in `bytes`, which must be no longer than a block.
    pub fn count(bytes: &[u8]) -> u32 {
        let (words, rest) = bytes.as_chunks();
        // Summed in 64 bits, so that the vector elements need no narrowing.
        let in_words: u64 = words.iter().map(|word| u64::from(u64::from_ne_bytes(*word).count_ones())).sum();
        in_words as u32 + rest.iter().map(|byte| byte.count_ones()).sum::<u32>()
    }

    /// Counts the bits that are set in both blocks.
    pub fn count_both(left: &Block, right: &Block) -> u32 {
        if target_cfg_f!(target_feature = "avx512vpopcntdq") || cfg!(target_arch = "aarch64") {
            count_both_by_word(left, right)
        } else {
            count_both_by_adding(left, right)
        }
    }

    /// Counts the bits at `offsets`, each a little-endian u16, that are set in the block.
    pub fn count_at(block: &Block, offsets: &[[u8; 2]]) -> u32 {
        let words = block.as_chunks().0;
        let bit_at = |offset: u32| u32::from_le_bytes(words[offset as usize / 32]).wrapping_shr(offset ^ 7) & 1;
        offsets.iter().map(|offset| bit_at(u16::from_le_bytes(*offset).into())).sum()
    }

    /// Keeps the bits of `chosen` at which the digits, the lowest first, spell a number from `min` to `max`. Both must fit
    /// the digits.
    ///
    /// A number is decided at the first digit, from the top, in which it differs from each bound. Once all the numbers of
    /// a part of the block are, its lower digits are not read.
    pub fn keep_between(chosen: &mut Block, digits: &[&Block], min: u64, max: u64) {
        const PART_BYTES: usize = 512;
        let fill = |bit: bool| if bit { 0xff } else { 0u8 };
        let (has_min, has_max) = (fill(min > 0), fill(max.count_ones() < digits.len() as u32));
        for (part, kept) in chosen.as_chunks_mut::<PART_BYTES>().0.iter_mut().enumerate() {
            let (mut like_min, mut like_max) = (kept.map(|bits| bits & has_min), kept.map(|bits| bits & has_max));
            for (place, digit) in digits.iter().enumerate().rev() {
                let digit = &digit.as_chunks::<PART_BYTES>().0[part];
                let (of_min, of_max, mut undecided) = (fill(min >> place & 1 == 1), fill(max >> place & 1 == 1), 0);
                for at in 0..PART_BYTES {
                    let (off_min, off_max) = (like_min[at] & (digit[at] ^ of_min), like_max[at] & (digit[at] ^ of_max));
                    kept[at] &= !(off_min & of_min | off_max & !of_max);
                    like_min[at] ^= off_min;
                    like_max[at] ^= off_max;
                    undecided |= like_min[at] | like_max[at];
                }
                if undecided == 0 {
                    break;
                }
            }
        }
    }

    /// Overwrites `narrowed` with the candidates whose bit in `digit` is `wanted`, and returns whether there are any.
    pub fn narrow(candidates: &Block, digit: &Block, wanted: bool, narrowed: &mut Block) -> bool {
        let (flip, mut any) = (if wanted { 0 } else { 0xff }, 0);
        for at in 0..CHUNK_BYTES {
            narrowed[at] = candidates[at] & (digit[at] ^ flip);
            any |= narrowed[at];
        }
        any != 0
    }

    /// Whether the set bits form at most `limit` runs. Stops reading once the limit is exceeded.
    pub fn has_few_runs(block: &Block, limit: u32) -> bool {
        let (mut runs, mut previous) = (0, 0);
        for group in block.as_chunks::<8>().0.as_chunks::<32>().0 {
            for word in group {
                let word = u64::from_be_bytes(*word);
                runs += (word & !(word >> 1 | previous << 63)).count_ones();
                previous = word;
            }
            if runs > limit {
                return false;
            }
        }
        true
    }

    /// Lists the offsets of the block's `count` set bits in `buffer`, ascending, each as a little-endian u16.
    pub fn list_ones<'a>(block: &Block, count: usize, buffer: &'a mut Vec<[u8; 2]>) -> &'a [[u8; 2]] {
        /// How many offsets are written per word even if it has fewer set bits, to avoid an unpredictable branch.
        const BLIND: usize = 3;
        /// Below this count, nearly every word is zero, so a branch that skips zero words is predictable.
        const FEW: usize = 192;

        buffer.resize(BLIND + count, [0; 2]);
        let mut end = buffer.len();
        // Iterate backwards: a word's lowest set bit is the cheapest to find and clear, and has the highest offset.
        for (index, word) in block.as_chunks().0.iter().enumerate().rev() {
            let mut word = u64::from_be_bytes(*word);
            if count < FEW && word == 0 {
                continue;
            }
            let ones = word.count_ones() as usize;
            let mut pop = || {
                let offset = (index as u16 * 64 + 63).wrapping_sub(word.trailing_zeros() as u16);
                word &= word.wrapping_sub(1);
                offset.to_le_bytes()
            };
            buffer[end - BLIND..end].iter_mut().rev().for_each(|slot| *slot = pop());
            if ones > BLIND {
                buffer[end - ones..end - BLIND].iter_mut().rev().for_each(|slot| *slot = pop());
            }
            end -= ones;
        }
        &buffer[BLIND..]
    }
}

/// Changes the word that holds each offset, which takes fewer instructions than changing its byte.
#[inline(always)]
fn change_words(target: &mut Block, offsets: &[[u8; 2]], change: impl Fn(u32, u32) -> u32) {
    let words = target.as_chunks_mut().0;
    for offset in offsets {
        let offset = u32::from(u16::from_le_bytes(*offset));
        let word = &mut words[offset as usize / 32];
        // A little-endian word has its bytes in order, and the bits of each byte in reverse.
        *word = change(u32::from_le_bytes(*word), 1u32.wrapping_shl(offset ^ 7)).to_le_bytes();
    }
}

/// Has the CPU fetch the start of each payload, all at once. Fetched one after the other, short payloads cost mostly the
/// wait for memory.
#[inline]
pub fn prefetch<'a>(payloads: impl Iterator<Item = &'a [u8]>) {
    const CACHE_LINE: usize = 64;
    let two_lines = |payload: &[u8]| {
        payload.first().unwrap_or(&0) | payload[..payload.len().min(CACHE_LINE + 1)].last().unwrap_or(&0)
    };
    std::hint::black_box(payloads.map(two_lines).fold(0, BitOr::bitor));
}

/// Adds eight inputs to three binary digits, in each bit apart, and returns the carry. These are carry-save adders.
#[inline(always)]
fn add_eight_bits<T: Bits>([ones, twos, fours]: [&mut T; 3], input: impl Fn(usize) -> T) -> T {
    let (first, second) = (add_two_bits(ones, input(0), input(1)), add_two_bits(ones, input(2), input(3)));
    let low = add_two_bits(twos, first, second);
    let (first, second) = (add_two_bits(ones, input(4), input(5)), add_two_bits(ones, input(6), input(7)));
    add_two_bits(fours, low, add_two_bits(twos, first, second))
}

#[inline(always)]
fn add_two_bits<T: Bits>(digit: &mut T, first: T, second: T) -> T {
    let (odd, before) = (first ^ second, *digit);
    *digit = before ^ odd;
    (first & second) | (odd & before)
}

trait Bits: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> {}
impl Bits for u8 {}
impl Bits for u64 {}

/// The fastest way where one instruction counts the bits of a vector.
#[inline(always)]
fn count_both_by_word(left: &Block, right: &Block) -> u32 {
    let (left, right, mut total) = (left.as_chunks().0, right.as_chunks().0, 0);
    for at in 0..CHUNK_BYTES / 8 {
        total += u64::from((u64::from_ne_bytes(left[at]) & u64::from_ne_bytes(right[at])).count_ones());
    }
    total as u32
}

/// The fastest way elsewhere, known as Harley–Seal: adds up sixteen vectors bit by bit, and counts only the carry.
#[inline(always)]
fn count_both_by_adding(left: &Block, right: &Block) -> u32 {
    const WORDS: usize = 4;
    type Group = [[[u8; 8]; WORDS]; 16];
    let [left, right]: [&[Group]; 2] = [left, right].map(|block| block.as_chunks().0.as_chunks().0.as_chunks().0);
    let [mut ones, mut twos, mut fours, mut eights, mut sixteens] = [[0u64; WORDS]; 5];
    let count = |word: u64| u64::from(word.count_ones());
    for (left, right) in left.iter().zip(right) {
        for at in 0..WORDS {
            let both = |vector: usize| u64::from_ne_bytes(left[vector][at]) & u64::from_ne_bytes(right[vector][at]);
            let first = add_eight_bits([&mut ones[at], &mut twos[at], &mut fours[at]], both);
            let second = add_eight_bits([&mut ones[at], &mut twos[at], &mut fours[at]], |vector| both(8 + vector));
            sixteens[at] += count(add_two_bits(&mut eights[at], first, second));
        }
    }
    let total = |at: usize| {
        count(ones[at]) + 2 * count(twos[at]) + 4 * count(fours[at]) + 8 * count(eights[at]) + 16 * sixteens[at]
    };
    (0..WORDS).map(total).sum::<u64>() as u32
}

#[inline(always)]
fn fold_passes(how: Fold, target: &mut Block, inputs: &[&Block]) {
    let inputs = fold_in_groups::<BLOCKS_PER_PASS>(how, target, inputs);
    let inputs = fold_in_groups::<4>(how, target, inputs);
    let inputs = fold_in_groups::<2>(how, target, inputs);
    fold_in_groups::<1>(how, target, inputs);
}

/// Folds `N` inputs per pass, and returns the inputs that are left over.
#[inline(always)]
fn fold_in_groups<'a, const N: usize>(how: Fold, target: &mut Block, inputs: &'a [&'a Block]) -> &'a [&'a Block] {
    let (groups, rest) = inputs.as_chunks::<N>();
    for &group in groups {
        for (at, byte) in target.iter_mut().enumerate() {
            *byte = group.iter().fold(*byte, |byte, input| how.apply(byte, input[at]));
        }
    }
    rest
}

/// Returns the mask that selects bit `offset` within its byte.
#[inline(always)]
pub fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}

/// The bit at `offset`. Bits past the end are clear.
#[inline]
pub fn get(bytes: &[u8], offset: usize) -> bool {
    bytes.get(offset / 8).is_some_and(|byte| byte & mask(offset) != 0)
}

/// Writes the bit at `offset`, and returns its previous value.
#[inline]
pub fn set(bytes: &mut [u8], offset: usize, bit: bool) -> bool {
    let previous = bytes[offset / 8];
    bytes[offset / 8] = Fold::setting(bit).apply(previous, mask(offset));
    previous & mask(offset) != 0
}

/// Folds a run of set bits that covers `bits` into `bytes`. Bytes outside the run are not touched.
#[inline]
pub fn fold_run(how: Fold, bytes: &mut [u8], bits: Range<usize>) {
    if bits.is_empty() {
        return;
    }
    let last_bit = bits.end - 1;
    let (head, tail) = (0xff >> (bits.start % 8), 0xff << (7 - last_bit % 8));
    match &mut bytes[bits.start / 8..=last_bit / 8] {
        [] => {}
        [only] => *only = how.apply(*only, head & tail),
        [first, middle @ .., last] => {
            *first = how.apply(*first, head);
            middle.iter_mut().for_each(|byte| *byte = how.apply(*byte, 0xff));
            *last = how.apply(*last, tail);
        }
    }
}

/// Returns the first offset at or after `from` that holds `bit`, or `None` if `bytes` has no such offset.
pub fn find(bytes: &[u8], bit: bool, from: usize) -> Option<usize> {
    let unwanted = if bit { 0 } else { 0xff };
    let (first, rest) = bytes.get(from / 8..)?.split_first()?;
    let wanted = (first ^ unwanted) & (0xff >> (from % 8));
    if wanted != 0 {
        return Some(from / 8 * 8 + wanted.leading_zeros() as usize);
    }
    let skipped = 8 * rest.as_chunks().0.iter().take_while(|word| **word == [unwanted; 8]).count();
    let at = skipped + rest[skipped..].iter().position(|byte| *byte != unwanted)?;
    Some((from / 8 + 1 + at) * 8 + (rest[at] ^ unwanted).leading_zeros() as usize)
}

/// Returns `bytes` without its trailing zero bytes.
pub fn trim(bytes: &[u8]) -> &[u8] {
    let zeros = 32 * bytes.as_rchunks().1.iter().rev().take_while(|group| **group == [0; 32]).count();
    let used = bytes[..bytes.len() - zeros].iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    &bytes[..used]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A CPU takes only one of the ways, so the other tests never reach both.
    #[test]
    fn both_ways_of_counting_an_intersection_agree_with_its_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let [first, second]: [Block; 2] = [(); 2].map(|()| std::array::from_fn(|_| random.u8(..)));
        let full = [0xff; CHUNK_BYTES];
        for (left, right) in [(&first, &second), (&first, &full), (&full, &full)] {
            let expected = left.iter().zip(right).map(|(left, right)| (left & right).count_ones()).sum();
            assert_eq!([count_both_by_word(left, right), count_both_by_adding(left, right)], [expected; 2]);
        }
    }
}
