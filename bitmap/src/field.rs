//! `BITFIELD`: integers of up to 64 bits at any offset. Sums are computed in 128 bits, so only storing a sum in its
//! field can overflow.

use std::ops::RangeInclusive;

use crate::Error;
use crate::bitmap::Bitmap;

/// The type and position of an integer within a value. The integer's most significant bit comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    signed: bool,
    bits: u32,
    offset: u32,
}

/// How to handle a number that does not fit its field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    /// The number's low bits are stored.
    #[default]
    Wrap,
    /// The nearest number that fits is stored.
    Saturate,
    /// The field is left as it is.
    Fail,
}

impl Field {
    /// Creates a field that starts at bit `offset`. A signed field has 1 to 64 bits, and an unsigned field 1 to 63.
    pub fn new(signed: bool, bits: u32, offset: u32) -> Result<Self, Error> {
        let widest = if signed { 64 } else { 63 };
        if (1..=widest).contains(&bits) {
            Ok(Self { signed, bits, offset })
        } else {
            Err(Error::BadField { signed, bits })
        }
    }

    fn range(self) -> RangeInclusive<i128> {
        let min = if self.signed { -(1 << (self.bits - 1)) } else { 0 };
        min..=min + (1 << self.bits) - 1
    }

    /// Truncates `number` to the field's width, and sign-extends the result if the field is signed.
    fn wrap(self, number: i128) -> i64 {
        let unused = 64 - self.bits;
        let raised = (number as u64) << unused;
        if self.signed { raised as i64 >> unused } else { (raised >> unused) as i64 }
    }

    fn fit(self, number: i128, overflow: Overflow) -> Option<i64> {
        let range = self.range();
        match overflow {
            Overflow::Wrap => Some(self.wrap(number)),
            Overflow::Saturate => Some(number.clamp(*range.start(), *range.end()) as i64),
            Overflow::Fail => range.contains(&number).then_some(number as i64),
        }
    }

    fn first_byte(self) -> u64 {
        u64::from(self.offset / 8)
    }

    fn byte_count(self) -> usize {
        (self.offset % 8 + self.bits).div_ceil(8) as usize
    }

    /// Returns the position of the field's lowest bit in its window. The window is a 128-bit integer whose most
    /// significant bytes are the bytes that the field touches.
    fn shift(self) -> u32 {
        128 - self.offset % 8 - self.bits
    }
}

impl Bitmap {
    /// `BITFIELD GET`. Bits past the end are clear.
    pub fn field(&self, field: Field) -> i64 {
        field.wrap(self.field_window(field) >> field.shift())
    }

    /// `BITFIELD SET`: returns the previous number, or `None` if `number` does not fit and `overflow` is `Fail`. The
    /// value grows to hold the field either way. As in Redis, an unsigned field treats a negative `number` as the u64
    /// with the same bits.
    pub fn set_field(&mut self, field: Field, number: i64, overflow: Overflow) -> Option<i64> {
        let number = if field.signed { i128::from(number) } else { i128::from(number as u64) };
        self.update_field(field, overflow, |_| number).map(|(old, _)| old)
    }

    /// `BITFIELD INCRBY`: returns the field's new number, or `None` if the sum does not fit and `overflow` is `Fail`.
    /// The value grows to hold the field either way.
    ///
    /// ```
    /// use bitshard_bitmap::{Bitmap, Field, Overflow};
    ///
    /// let (mut counters, visits) = (Bitmap::new(), Field::new(false, 8, 16)?);
    /// assert_eq!(counters.add_field(visits, -2, Overflow::Wrap), Some(254));
    /// assert_eq!(counters.add_field(visits, 5, Overflow::Fail), None);
    /// assert_eq!(counters.add_field(visits, 5, Overflow::Saturate), Some(255));
    /// # Ok::<(), bitshard_bitmap::Error>(())
    /// ```
    pub fn add_field(&mut self, field: Field, increment: i64, overflow: Overflow) -> Option<i64> {
        self.update_field(field, overflow, |old| i128::from(old) + i128::from(increment)).map(|(_, new)| new)
    }

    /// Returns the old and the new number.
    fn update_field(&mut self, field: Field, overflow: Overflow, update: impl Fn(i64) -> i128) -> Option<(i64, i64)> {
        self.lengthen(field.first_byte() + field.byte_count() as u64);
        let window = self.field_window(field);
        let old = field.wrap(window >> field.shift());
        let new = field.fit(update(old), overflow)?;
        if new != old {
            let changed = i128::from(old ^ new) & ((1 << field.bits) - 1);
            let window = window ^ (changed << field.shift());
            self.overwrite(field.first_byte(), &window.to_be_bytes()[..field.byte_count()]);
        }
        Some((old, new))
    }

    fn field_window(&self, field: Field) -> i128 {
        let mut window = [0; 16];
        self.read(field.first_byte(), &mut window[..field.byte_count()]);
        i128::from_be_bytes(window)
    }
}
