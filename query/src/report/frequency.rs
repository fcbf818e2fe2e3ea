//! How many users were active on exactly one day of a range, on two, and so on.
//!
//! The program adds the days up to a binary counter for each user, and then splits the users by the counter's digits. That
//! takes a few steps for each day, where a threshold for each count would take as many as there are days.

use bitshard_core::{
    Error,
    request::Counts,
    v1::{FrequencyRequest, FrequencyResponse},
};
use jiff::civil::Date;

use super::{Filter, Report, date_text, first_unfinished, requested_days, unpack};
use crate::{Builder, StepId};

#[derive(Clone)]
pub struct Frequency {
    days: usize,
    partial_from: Option<Date>,
}

impl Report for Frequency {
    type Request = FrequencyRequest;
    type Response = FrequencyResponse;

    fn build(request: &FrequencyRequest, builder: &mut Builder) -> Result<(Self, Vec<StepId>), Error> {
        let days = requested_days(&request.from_date, &request.to_date)?;
        let filter = Filter::parse(builder, request.filter.as_bytes())?;
        let active = builder.days(request.pattern.as_bytes(), &days)?;
        let digits = add_up(builder, active)?;
        let anybody = builder.or(&digits[..])?;
        let (anybody, mut outputs) = (filter.apply(builder, anybody)?, Vec::new());
        split(builder, anybody, &digits, days.len() + 1, &mut outputs)?;
        outputs.remove(0);
        Ok((Self { days: days.len(), partial_from: first_unfinished(&days, &request.today)? }, outputs))
    }

    fn finish(self, counts: Counts) -> FrequencyResponse {
        let (next, missing, mixed_dictionaries) = unpack(counts);
        let users: Vec<u64> = std::iter::repeat_with(next).take(self.days).collect();
        let (total, partial_from) = (users.iter().sum(), date_text(self.partial_from));
        FrequencyResponse { users, total, missing, mixed_dictionaries, partial_from, ..Default::default() }
    }
}

/// Returns the binary digits, the lowest first, of how many of the sets each user is in.
fn add_up(builder: &mut Builder, mut sets: Vec<StepId>) -> Result<Vec<StepId>, Error> {
    let mut digits = Vec::new();
    while let Some((&first, rest)) = sets.split_first() {
        let (mut digit, mut carries) = (first, Vec::new());
        for added in rest.chunks(2) {
            let (odd, both) = (builder.xor(added)?, builder.and(added)?);
            let carry = builder.and([digit, odd])?;
            carries.push(if added.len() == 2 { builder.or([both, carry])? } else { carry });
            digit = builder.xor([digit, odd])?;
        }
        digits.push(digit);
        sets = carries;
    }
    Ok(digits)
}

/// Appends the users whose digits spell 0, then 1, and so on, for the first `wanted` numbers.
fn split(
    builder: &mut Builder,
    users: StepId,
    digits: &[StepId],
    wanted: usize,
    sets: &mut Vec<StepId>,
) -> Result<(), Error> {
    let Some((&highest, lower)) = digits.split_last() else {
        sets.push(users);
        return Ok(());
    };
    let (half, without) = (1 << lower.len(), builder.difference(users, highest)?);
    split(builder, without, lower, wanted.min(half), sets)?;
    if wanted > half {
        let with = builder.and([users, highest])?;
        split(builder, with, lower, wanted - half, sets)?;
    }
    Ok(())
}
