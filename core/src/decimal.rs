//! Exact decimal numbers, as users write them and as a key of numbers stores them: an integer count of *units*, of which
//! 10^scale make 1. Nothing here rounds without being asked which way.

use std::{fmt, ops::Bound, ops::RangeInclusive};

use bitshard_proto::internal as pb;

use crate::{Error, Fault, Malformed, Wire, wire::check};

/// How many digits follow the decimal point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scale(u8);

impl Scale {
    pub const WHOLE: Self = Self(0);
    /// With more digits, 1 would not fit 64 bits.
    pub const MOST: u32 = 18;
    pub const FINEST: Self = Self(Self::MOST as u8);

    pub fn new(digits: impl TryInto<u32>) -> Option<Self> {
        digits.try_into().ok().filter(|&digits| digits <= Self::MOST).map(|digits| Self(digits as u8))
    }

    pub fn digits(self) -> u32 {
        self.0.into()
    }

    /// Returns how many units make 1.
    pub fn one(self) -> i128 {
        10_i128.pow(self.digits())
    }
}

impl Wire for Scale {
    type Message = u32;

    fn from_message(digits: u32) -> Result<Self, Malformed> {
        Self::new(digits).ok_or(Malformed::Invalid("a scale"))
    }

    fn to_message(&self) -> u32 {
        self.digits()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    pub units: i128,
    pub scale: Scale,
}

impl Decimal {
    pub fn new(units: impl Into<i128>, scale: Scale) -> Self {
        Self { units: units.into(), scale }
    }

    /// Reads digits with an optional sign and decimal point. The scale is the least that holds the number.
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        let (sign, unsigned) = match text {
            [b'-', rest @ ..] => (-1, rest),
            [b'+', rest @ ..] | rest => (1, rest),
        };
        let mut parts = unsigned.splitn(2, |&byte| byte == b'.');
        let (whole, fraction) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if whole.len() + fraction.len() == 0 || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
            return Err(Error::invalid("expected a number, such as 100, -5 or 9.99"));
        }
        let fraction = &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
        let too_fine = Error::OverLimit { what: "the number of decimal places", limit: Scale::MOST as usize };
        let scale = Scale::new(fraction.len()).ok_or(too_fine)?;
        let append = |units: i128, digit: &u8| units.checked_mul(10)?.checked_add((digit - b'0').into());
        let units = whole.iter().chain(fraction).try_fold(0, append);
        Ok(Self { units: sign * units.ok_or(Error::invalid("the number has too many digits"))?, scale })
    }

    /// Returns the number as a key of this scale stores it.
    pub fn units_at(self, scale: Scale) -> Result<i64, Fault> {
        let (below, above) = self.neighbours_at(scale);
        if below == above { below.try_into().map_err(|_| Fault::NumberOutOfRange) } else { Err(Fault::TooManyDigits) }
    }

    /// Returns the greatest count of units that is not above the number, and the least that is not below it.
    fn neighbours_at(self, scale: Scale) -> (i128, i128) {
        if scale >= self.scale {
            let units = self.units.saturating_mul(Scale(scale.0 - self.scale.0).one());
            return (units, units);
        }
        let divisor = Scale(self.scale.0 - scale.0).one();
        let below = self.units.div_euclid(divisor);
        (below, below + i128::from(self.units.rem_euclid(divisor) > 0))
    }
}

/// Writes all the digits of the scale, as in 12.50.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, one, width) = (self.units.unsigned_abs(), self.scale.one() as u128, self.scale.digits() as usize);
        write!(f, "{}{}", if self.units < 0 { "-" } else { "" }, size / one)?;
        if width > 0 { write!(f, ".{:0width$}", size % one) } else { Ok(()) }
    }
}

impl Wire for i128 {
    type Message = Option<pb::WideInteger>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        let pb::WideInteger { high, low } = message.ok_or(Malformed::Missing("an integer"))?;
        Ok(Self::from(high) << 64 | Self::from(low))
    }

    fn to_message(&self) -> Self::Message {
        Some(pb::WideInteger { high: (self >> 64) as i64, low: *self as u64 })
    }
}

/// The values that a comparison selects. Only the shard that has the key knows its scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    pub min: Bound<Decimal>,
    pub max: Bound<Decimal>,
}

impl Bounds {
    /// Returns the stored values that are within the bounds, or `None` if none can be.
    pub fn range_at(&self, scale: Scale) -> Option<RangeInclusive<i64>> {
        let min = match self.min {
            Bound::Unbounded => i128::MIN,
            Bound::Included(min) => min.neighbours_at(scale).1,
            Bound::Excluded(min) => min.neighbours_at(scale).0.saturating_add(1),
        };
        let max = match self.max {
            Bound::Unbounded => i128::MAX,
            Bound::Included(max) => max.neighbours_at(scale).0,
            Bound::Excluded(max) => max.neighbours_at(scale).1.saturating_sub(1),
        };
        let (min, max) = (min.max(i64::MIN.into()).try_into().ok()?, max.min(i64::MAX.into()).try_into().ok()?);
        (min <= max).then_some(min..=max)
    }
}
crate::wire_struct!(Bounds = pb::Bounds { min, max });

impl Wire for Bound<Decimal> {
    type Message = Option<pb::Bound>;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        let Some(pb::Bound { units, scale, is_included }) = message else { return Ok(Self::Unbounded) };
        let number = Decimal { units: Wire::from_message(units)?, scale: Wire::from_message(scale)? };
        check(number.units > i128::MIN, "a bound")?;
        Ok(if is_included { Self::Included(number) } else { Self::Excluded(number) })
    }

    fn to_message(&self) -> Self::Message {
        let (Self::Included(Decimal { units, scale }) | Self::Excluded(Decimal { units, scale })) = self else {
            return None;
        };
        let is_included = matches!(self, Self::Included(_));
        Some(pb::Bound { units: units.to_message(), scale: scale.digits(), is_included })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Decimal {
        Decimal::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_number_is_stored_exactly_or_not_at_all() {
        let cents = |text| number(text).units_at(Scale(2));
        assert_eq!(["12", "-0.5", "+.250", "3.", "-0"].map(cents), [1200, -50, 25, 300, 0].map(Ok));
        assert_eq!(cents("-92233720368547758.08"), Ok(i64::MIN));
        assert_eq!(cents("92233720368547758.08"), Err(Fault::NumberOutOfRange));
        assert_eq!(cents("-0.001"), Err(Fault::TooManyDigits));
        for text in ["", "-", ".", "1e3", "1.2.3", " 1", "1,5", "--1", "0.0000000000000000001", &"9".repeat(39)] {
            assert!(Decimal::parse(text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn a_number_is_written_with_all_the_digits_of_its_scale() {
        let written = [(-5, 2), (1250, 2), (0, 1), (-7, 0)].map(|(units, scale)| Decimal::new(units, Scale(scale)));
        assert_eq!(written.map(|number| number.to_string()), ["-0.05", "12.50", "0.0", "-7"]);
    }

    #[test]
    fn a_bound_between_two_values_takes_in_neither_wrongly() {
        let range = |min: Bound<&str>, max: Bound<&str>| {
            Bounds { min: min.map(number), max: max.map(number) }.range_at(Scale(1))
        };
        use Bound::*;
        assert_eq!(range(Included("-0.25"), Included("0.25")), Some(-2..=2));
        assert_eq!(range(Excluded("-0.25"), Excluded("0.25")), Some(-2..=2));
        assert_eq!(range(Excluded("-0.2"), Excluded("0.2")), Some(-1..=1));
        assert_eq!(range(Included("0.25"), Included("0.25")), None);
        assert_eq!(range(Included(&"9".repeat(38)), Unbounded), None);
        assert_eq!(range(Unbounded, Excluded(&"9".repeat(38))), Some(i64::MIN..=i64::MAX));
    }
}
