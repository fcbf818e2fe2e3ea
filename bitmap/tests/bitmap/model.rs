//! The reference model: a Redis string as a plain byte vector, with each command implemented one bit at a time.

use bitshard_bitmap::{Bitmap, Overflow, Span, Unit};

#[derive(Clone, Default, PartialEq)]
pub struct Model(pub Vec<u8>);

impl Model {
    pub fn bits(&self) -> u64 {
        self.0.len() as u64 * 8
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|byte| u64::from(byte.count_ones())).sum()
    }

    pub fn get(&self, at: u64) -> bool {
        self.0.get(at as usize / 8).is_some_and(|byte| byte >> (7 - at % 8) & 1 == 1)
    }

    pub fn lengthen(&mut self, len: usize) {
        if len > self.0.len() {
            self.0.resize(len, 0);
        }
    }

    pub fn set(&mut self, at: u64, bit: bool) -> bool {
        self.lengthen(at as usize / 8 + 1);
        let previous = self.get(at);
        self.0[at as usize / 8] ^= u8::from(previous != bit) << (7 - at % 8);
        previous
    }

    pub fn set_all(&mut self, offsets: impl IntoIterator<Item = u32>, bit: bool) -> u64 {
        offsets.into_iter().filter(|at| self.set((*at).into(), bit) != bit).count() as u64
    }

    pub fn write(&mut self, at: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.lengthen(at + bytes.len());
            self.0[at..at + bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Returns the bits that a span selects. `counting` is false for `BITPOS`, and true for the other commands.
    pub fn select(&self, span: Span, counting: bool) -> std::ops::Range<u64> {
        let scale = if span.unit == Unit::Byte { 8 } else { 1 };
        let total = i128::from(self.bits() / scale);
        let (start, end) = (i128::from(span.start), i128::from(span.end.unwrap_or(-1)));
        let from_front = |index: i128| if index < 0 { (total + index).max(0) } else { index };
        let (first, last) = (from_front(start), from_front(end).min(total - 1));
        if first > last || (counting && start < 0 && end < 0 && start > end) {
            return 0..0;
        }
        first as u64 * scale..(last as u64 + 1) * scale
    }

    pub fn position(&self, bit: bool, span: Span) -> i64 {
        let bits = self.select(span, false);
        let padding = (!bit && span.end.is_none() && !bits.is_empty()).then_some(self.bits());
        bits.clone().find(|at| self.get(*at) == bit).or(padding).map_or(-1, |at| at as i64)
    }

    pub fn field(&self, (signed, bits, offset): (bool, u32, u32)) -> i64 {
        let offsets = u64::from(offset)..u64::from(offset) + u64::from(bits);
        let sign = -i64::from(signed && self.get(offsets.start));
        offsets.fold(sign, |number, at| number << 1 | i64::from(self.get(at)))
    }

    /// Returns whether the number was stored.
    pub fn store(&mut self, (signed, bits, offset): (bool, u32, u32), number: i128, overflow: Overflow) -> bool {
        self.lengthen((offset + bits).div_ceil(8) as usize);
        let (min, max) = if signed { (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) };
        let number = match overflow {
            Overflow::Fail if number < min || number > max => return false,
            Overflow::Saturate => number.clamp(min, max),
            _ => number,
        };
        for place in 0..bits {
            self.set((offset + bits - 1 - place).into(), number >> place & 1 == 1);
        }
        true
    }

    #[track_caller]
    pub fn assert_matches(&self, bitmap: &Bitmap) {
        assert_eq!((bitmap.len(), bitmap.count()), (self.0.len() as u64, self.count()));
        assert!(bitmap.to_bytes(0..u64::MAX) == self.0, "the bytes of {bitmap:?} differ");
        let rebuilt = Bitmap::from_bytes(&self.0).unwrap();
        assert_eq!(*bitmap, rebuilt);
        assert_eq!(bitmap.nominal_bytes(), rebuilt.nominal_bytes(), "replicas would charge differently");
        let last_byte = self.0.iter().rposition(|&byte| byte != 0);
        assert_eq!(bitmap.last_one(), last_byte.map(|at| at as u64 * 8 + 7 - u64::from(self.0[at].trailing_zeros())));
    }
}
