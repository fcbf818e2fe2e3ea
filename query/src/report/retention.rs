//! How many of each cohort were active in each later period. Every cell is one AND of a cohort and a period.

use bitshard_core::{
    Error,
    request::Counts,
    v1::{Cohort, RetentionRequest, RetentionResponse},
};
use jiff::civil::Date;

use super::{
    Filter, Report, about, date, date_text, first_unfinished,
    periods::{cut, period, unions},
    requested_days, unpack,
};
use crate::{Builder, StepId, day_range};

#[derive(Clone)]
pub struct Retention {
    /// Complete but for their counts.
    cohorts: Vec<Cohort>,
    partial_from: Option<Date>,
}

impl Report for Retention {
    type Request = RetentionRequest;
    type Response = RetentionResponse;

    fn build(request: &RetentionRequest, builder: &mut Builder) -> Result<(Self, Vec<StepId>), Error> {
        let days = requested_days(&request.from_date, &request.to_date)?;
        let period = period(request.period)?;
        let (periods, ends_midway) = cut(&days, period);
        let at_most = |limit: u32| if limit == 0 { periods.len() } else { periods.len().min(limit as usize) };
        let (cohort_count, followed) = (at_most(request.max_cohorts), at_most(request.max_periods));
        let shown = &periods[..periods.len().min(cohort_count + followed - 1)];
        let partial_from = first_unfinished(&shown.concat(), &request.today)?;
        let is_over = |period: &&[Date]| partial_from.is_none_or(|first| period[period.len() - 1] < first);
        let whole_periods = periods.partition_point(is_over).min(periods.len() - usize::from(ends_midway));

        let filter = Filter::parse(builder, request.filter.as_bytes())?;
        let active = builder.days(request.pattern.as_bytes(), &days)?;
        let active = unions(builder, &active, &periods)?;
        let members = cohort_members(builder, request, &periods[..cohort_count])?;
        let members = filter.apply_each(builder, &members)?;

        let (mut cohorts, mut outputs) = (Vec::new(), Vec::new());
        for (index, (&members, own_days)) in members.iter().zip(&periods).enumerate() {
            let end = periods.len().min(index + followed);
            outputs.push(members);
            for &active in &active[index..end] {
                outputs.push(builder.and([members, active])?);
            }
            cohorts.push(Cohort {
                from_date: own_days[0].to_string(),
                to_date: own_days[own_days.len() - 1].to_string(),
                size: 0,
                retained: vec![0; end - index],
                last_is_partial: end > whole_periods,
                partial_periods: end.saturating_sub(whole_periods.max(index)) as u32,
            });
        }
        Ok((Self { cohorts, partial_from }, outputs))
    }

    fn finish(mut self, counts: Counts) -> RetentionResponse {
        let (mut next, missing, mixed_dictionaries) = unpack(counts);
        for cohort in &mut self.cohorts {
            cohort.size = next();
            cohort.retained.fill_with(&mut next);
        }
        RetentionResponse {
            cohorts: self.cohorts,
            missing,
            mixed_dictionaries,
            partial_from: date_text(self.partial_from),
            ..Default::default()
        }
    }
}

fn cohort_members(
    builder: &mut Builder,
    request: &RetentionRequest,
    periods: &[&[Date]],
) -> Result<Vec<StepId>, Error> {
    let days = periods.concat();
    let mut read = match request.first_seen_since.as_str() {
        "" => vec![days[0]],
        since => day_range(date("first seen since", since)?, days[0]).map_err(about("first seen since"))?,
    };
    let history_days = read.len() - 1;
    read.extend(&days[1..]);

    let keys = match request.cohort_pattern.as_str() {
        "" => builder.days(request.pattern.as_bytes(), &read)?,
        pattern => builder.days(pattern.as_bytes(), &read).map_err(about("cohort pattern"))?,
    };
    let (history, keys) = keys.split_at(history_days);
    let mut cohorts = unions(builder, keys, periods)?;
    if request.first_seen || !request.first_seen_since.is_empty() {
        let mut seen = builder.or(history)?;
        for cohort in &mut cohorts {
            (*cohort, seen) = (builder.difference(*cohort, seen)?, builder.or([*cohort, seen])?);
        }
    }
    Ok(cohorts)
}
