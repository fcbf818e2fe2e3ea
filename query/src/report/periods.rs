//! Cutting a range of days into days, weeks or months.

use bitshard_core::{Error, v1::Period};
use jiff::civil::Date;

use crate::{Builder, StepId};

pub fn period(number: i32) -> Result<Period, Error> {
    Period::try_from(number).map_err(|_| Error::invalid("unknown period"))
}

/// The days of each period, and whether the last period would go on after them.
pub fn cut(days: &[Date], period: Period) -> (Vec<&[Date]>, bool) {
    match period {
        Period::Day => (days.chunks(1).collect(), false),
        Period::Week => (days.chunks(7).collect(), !days.len().is_multiple_of(7)),
        Period::Month => (
            days.chunk_by(|day, next| day.month() == next.month()).collect(),
            days.last().is_some_and(|&last| last != last.last_of_month()),
        ),
    }
}

/// Each period's union, given one set for each of their days.
pub fn unions(builder: &mut Builder, daily: &[StepId], periods: &[&[Date]]) -> Result<Vec<StepId>, Error> {
    let mut daily = daily.iter().copied();
    periods.iter().map(|days| builder.or(Vec::from_iter(daily.by_ref().take(days.len())))).collect()
}
