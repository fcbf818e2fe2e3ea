//! One column that fills a key of numbers. A value that the key could not keep is refused while its row is known.

use bitshard_core::{Decimal, Scale};

use super::{
    amount::{Amount, Amounts},
    options::NumberColumn,
};
use crate::transfer::quoted;

/// A float that is printed with this many digits and decimal places shows its rounding error, as 0.30000000000000004 does.
const NOISY_UNITS: u128 = 10_u128.pow(14);
const NOISY_PLACES: u32 = 10;

pub struct Number<'a> {
    pub given: &'a NumberColumn,
    pub is_sum: bool,
    pub amounts: Amounts,
    pub rows: u64,
    /// The scale that the key has or was told to get.
    fixed_scale: Option<Scale>,
    /// The most decimal places of any value so far.
    places: Scale,
    /// The value so far that is furthest from zero.
    largest: Decimal,
}

impl<'a> Number<'a> {
    pub fn new(given: &'a NumberColumn, is_sum: bool, fixed_scale: Option<Scale>) -> Self {
        let (amounts, places, largest) = (Amounts::default(), Scale::WHOLE, Decimal::new(0, Scale::WHOLE));
        Self { given, is_sum, amounts, rows: 0, fixed_scale, places, largest }
    }

    pub fn scale(&self) -> Scale {
        self.fixed_scale.unwrap_or(self.places)
    }

    /// Reads a cell. The error says why the key cannot keep it.
    pub fn read(&mut self, cell: &str) -> Result<Option<Amount>, String> {
        let amount = self.amounts.read(cell).and_then(|amount| amount.map(|it| self.check(it)).transpose());
        amount.map_err(|cause| format!("in the column {}, {cause}", quoted(&self.given.column)))
    }

    fn check(&self, amount @ Amount { number, places }: Amount) -> Result<Amount, String> {
        let (key, scale) = (|| quoted(&self.given.key), self.fixed_scale.unwrap_or(self.places.max(places)));
        let is_noisy = number.units.unsigned_abs() >= NOISY_UNITS && number.scale.digits() >= NOISY_PLACES;
        if is_noisy && self.fixed_scale.is_none_or(|scale| number.scale > scale) {
            return Err(format!("{number} seems to have a float's rounding error; round the column, or give --scale"));
        }
        let places = scale.digits();
        if number.scale > scale {
            return Err(format!("{number} has more decimal places than the {places} that {} keeps", key()));
        }
        match (number.units_at(scale), self.largest.units_at(scale)) {
            (Err(_), _) => Err(format!("{number} is too large for {}, which keeps {places} decimal places", key())),
            (_, Err(_)) => Err(format!("with the {places} decimal places of {number}, {} is too large", self.largest)),
            _ => Ok(amount),
        }
    }

    /// Counts a value of a good row, and returns it at the finest scale. The key's scale may not be known yet, and 64 bits
    /// at any scale fit 128 at the finest.
    pub fn take(&mut self, Amount { number, places }: Amount) -> i128 {
        let finest = |number: Decimal| number.units * (Scale::FINEST.one() / number.scale.one());
        (self.rows, self.places) = (self.rows + 1, self.places.max(places));
        if finest(number).abs() > finest(self.largest).abs() {
            self.largest = number;
        }
        finest(number)
    }
}
