//! Operations on a value that is a number in decimal digits. Each struct's comment ends with its reply.

use bitshard_proto::internal as pb;
use bytes::Bytes;
use rustc_apfloat::Float;

use super::{Access, Cost, Effects, Growth, Keys, Operation, ReplySize, Spec, Work};
use crate::{
    Error, Expiry, Fault, FeatureLevel,
    long_double::{self, LongDouble},
    parse_integer,
    wire::wire_enum,
    wire_struct, within,
};

/// INCR, INCRBY, DECR and DECRBY: adds to a value that is a decimal integer. `Integer`: the sum.
#[derive(Clone, Debug, PartialEq)]
pub struct IncrBy {
    pub increment: i64,
}
wire_struct!(IncrBy = pb::IncrBy { increment });

impl Operation for IncrBy {
    const SPEC: Spec = Spec { name: "incr_by", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Data, cost: Cost::SMALL }
    }
}

/// INCREX and INCRBYFLOAT: adds to a number within bounds, and may set its deadline. Numbers are text, as a client sends
/// them. `Names`: the value afterwards, and what was added.
#[derive(Clone, Debug, PartialEq)]
pub struct Increment {
    pub is_float: bool,
    pub by: Bytes,
    /// Without these, the bounds are the least and the greatest number of the type.
    pub least: Option<Bytes>,
    pub most: Option<Bytes>,
    pub beyond: Beyond,
    pub expiry: Expiry,
    /// Whether a deadline that the key has stays, whatever `expiry` is.
    pub keeps_deadline: bool,
}
wire_struct!(Increment = pb::Increment { is_float, by, least, most, beyond, expiry, keeps_deadline });

/// What an [`Increment`] does with a sum that is beyond its bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Beyond {
    Fail,
    /// It changes nothing, and answers that it has added zero.
    Skip,
    /// It stops at the bound.
    Saturate,
}
wire_enum!(Beyond = pb::Beyond { Fail, Skip, Saturate });

/// What an [`Increment`] makes of a value.
pub struct Sum {
    pub value: String,
    pub added: String,
    pub is_skipped: bool,
}

impl Increment {
    /// No text of this length is a number. So a longer one may be cut to it.
    pub const TOO_LONG_BYTES: usize = long_double::TOO_LONG_BYTES;

    /// Returns a plain INCRBYFLOAT, to which options can be added.
    pub fn float(by: Bytes) -> Self {
        let (least, most, keeps_deadline) = Default::default();
        Self { is_float: true, by, least, most, beyond: Beyond::Fail, expiry: Expiry::Keep, keeps_deadline }
    }

    /// Refuses an increment that is no finite number, in INCREX's words.
    pub fn check_step(&self) -> Result<(), Error> {
        if !self.is_float {
            return argument::<i128>("Increment", &self.by).map(drop);
        }
        match argument::<LongDouble>("Increment", &self.by)?.is_finite() {
            true => Ok(()),
            false => Err(Error::invalid("BYFLOAT increment cannot be Infinity")),
        }
    }

    /// Refuses bounds that are no numbers or are crossed, in INCREX's words.
    pub fn check_bounds(&self) -> Result<(), Error> {
        if self.is_float { self.bounds::<LongDouble>().map(drop) } else { self.bounds::<i128>().map(drop) }
    }

    /// `current` is the key's value, which is "0" for a missing key.
    pub fn apply(&self, current: &[u8]) -> Result<Sum, Fault> {
        if self.is_float { self.apply_as::<LongDouble>(current) } else { self.apply_as::<i128>(current) }
    }

    fn apply_as<N: Number>(&self, current: &[u8]) -> Result<Sum, Fault> {
        let (old, by) = N::parse(current).zip(N::parse(&self.by)).ok_or(N::NOT_A_NUMBER)?;
        let (least, most) = self.bounds::<N>().map_err(|_| N::NOT_A_NUMBER)?;
        let sum = old.plus(by);
        let is_within = least <= sum && sum <= most && sum.fits();
        let new = match self.beyond {
            _ if is_within => sum,
            Beyond::Fail => return Err(N::OVERFLOW),
            _ if !old.fits() => return Err(Fault::InfiniteValue),
            Beyond::Skip => return Ok(Sum { value: old.format(), added: "0".into(), is_skipped: true }),
            Beyond::Saturate if sum < least => least,
            Beyond::Saturate if sum > most => most,
            // The sum and its bound are both infinite, which the next line refuses.
            Beyond::Saturate => sum,
        };
        let added = Some(new.plus(-old)).filter(|added| added.fits()).ok_or(N::STEP_OVERFLOW)?;
        Ok(Sum { value: new.format(), added: added.format(), is_skipped: false })
    }

    fn bounds<N: Number>(&self) -> Result<(N, N), Error> {
        let bound = |name, text: &Option<Bytes>, end| text.as_ref().map_or(Ok(end), |text| argument(name, text));
        let (least, most) = (bound("LBOUND", &self.least, N::ends().0)?, bound("UBOUND", &self.most, N::ends().1)?);
        if least > most { Err(Error::invalid("LBOUND can't be greater than UBOUND")) } else { Ok((least, most)) }
    }
}

fn argument<N: Number>(name: &str, text: &[u8]) -> Result<N, Error> {
    N::parse(text).ok_or_else(|| Error::invalid(format!("{name} is not {}", N::DESCRIPTION)))
}

impl Operation for Increment {
    const SPEC: Spec = Spec { name: "increment", access: Access::Write, level: FeatureLevel::TWO };

    fn effects(&self) -> Effects<'_> {
        // Floats in software are slow, and the largest has 4,933 digits.
        let work = if self.is_float { Work::Items(256) } else { Work::Light };
        Effects { keys: Keys::Own, growth: Growth::Data, cost: Cost { work, reply: ReplySize::Small } }
    }

    fn check_limits(&self) -> Result<(), Error> {
        let mut numbers = self.least.iter().chain(&self.most).chain([&self.by]);
        numbers.try_for_each(|text| within("a number's length", text.len(), Self::TOO_LONG_BYTES))
    }
}

/// A type in which a sum that is too large for a value is still well defined.
trait Number: Copy + PartialOrd + std::ops::Neg<Output = Self> {
    const DESCRIPTION: &str;
    const NOT_A_NUMBER: Fault;
    const OVERFLOW: Fault;
    const STEP_OVERFLOW: Fault;

    fn parse(text: &[u8]) -> Option<Self>;
    fn format(self) -> String;
    fn plus(self, other: Self) -> Self;
    /// Returns the least and the greatest number that a value may be.
    fn ends() -> (Self, Self);

    fn fits(self) -> bool {
        (Self::ends().0..=Self::ends().1).contains(&self)
    }
}

impl Number for i128 {
    const DESCRIPTION: &str = "an integer or out of range";
    const NOT_A_NUMBER: Fault = Fault::NotAnInteger;
    const OVERFLOW: Fault = Fault::Overflow;
    const STEP_OVERFLOW: Fault = Fault::StepOverflow;

    fn parse(text: &[u8]) -> Option<Self> {
        parse_integer(text).map(Self::from)
    }

    fn format(self) -> String {
        self.to_string()
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn ends() -> (Self, Self) {
        (i64::MIN.into(), i64::MAX.into())
    }
}

impl Number for LongDouble {
    const DESCRIPTION: &str = "a valid float";
    const NOT_A_NUMBER: Fault = Fault::NotAFloat;
    const OVERFLOW: Fault = Fault::InfiniteSum;
    const STEP_OVERFLOW: Fault = Fault::InfiniteStep;

    fn parse(text: &[u8]) -> Option<Self> {
        long_double::parse(text)
    }

    fn format(self) -> String {
        long_double::format(self)
    }

    fn plus(self, other: Self) -> Self {
        (self + other).value
    }

    fn ends() -> (Self, Self) {
        (-Self::largest(), Self::largest())
    }
}
