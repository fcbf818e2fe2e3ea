//! How many users took each step of a sequence, in order and within a window.
//!
//! The count is exact for each user: they reach step k if there are days d1 ≤ d2 ≤ … ≤ dk, all in one window, with
//! step i taken on day di. A user who starts several times may succeed from any of those days, and counts once.

use std::ops::Range;

use bitshard_core::{
    Error,
    request::Counts,
    v1::{FunnelRequest, FunnelResponse, FunnelStep},
};
use jiff::{ToSpan, civil::Date};

use super::{Filter, Report, about, check_set_count, date_text, first_unfinished, ratio, requested_days, unpack};
use crate::{Builder, DAYS, StepId};

#[derive(Clone)]
pub struct Funnel {
    patterns: Vec<String>,
    partial_from: Option<Date>,
}

impl Report for Funnel {
    type Request = FunnelRequest;
    type Response = FunnelResponse;

    fn build(request: &FunnelRequest, builder: &mut Builder) -> Result<(Self, Vec<StepId>), Error> {
        check_set_count(request.steps.len(), "a funnel", "steps")?;
        let window = request.window_days as usize;
        if window > DAYS {
            return Err(Error::OverLimit { what: "the window in days", limit: DAYS });
        }
        let entry_days = requested_days(&request.from_date, &request.to_date)?;
        let days: Vec<_> = entry_days[0].series(1.day()).take(entry_days.len() + window.saturating_sub(1)).collect();

        let filter = Filter::parse(builder, request.filter.as_bytes())?;
        let mut steps = Vec::new();
        for (pattern, number) in request.steps.iter().zip(1..) {
            let days = if number == 1 { &entry_days } else { &days };
            steps.push(builder.days(pattern.as_bytes(), days).map_err(about(format_args!("step {number}")))?);
        }
        steps[0] = filter.apply_each(builder, &steps[0])?;

        let walk = Walk { steps: &steps, distinct_days: request.distinct_days };
        let walks = match window {
            0 => vec![walk.run(builder, 0..days.len(), 0..days.len())?],
            _ => (0..entry_days.len())
                .map(|day| walk.run(builder, day..day + 1, day..days.len().min(day + window)))
                .collect::<Result<_, _>>()?,
        };
        let outputs = (0..steps.len())
            .map(|step| builder.or(Vec::from_iter(walks.iter().filter_map(|reached| reached[step]))))
            .collect::<Result<_, _>>()?;
        let funnel = Self { patterns: request.steps.clone(), partial_from: first_unfinished(&days, &request.today)? };
        Ok((funnel, outputs))
    }

    fn finish(self, counts: Counts) -> FunnelResponse {
        let (mut next, missing, mixed_dictionaries) = unpack(counts);
        let mut steps: Vec<FunnelStep> = Vec::new();
        for pattern in self.patterns {
            let users = next();
            let share_of = |step: Option<&FunnelStep>| ratio(users, step.map_or(users, |step| step.users));
            let (of_previous, of_first) = (share_of(steps.last()), share_of(steps.first()));
            steps.push(FunnelStep { pattern, users, of_previous, of_first });
        }
        FunnelResponse {
            steps,
            missing,
            mixed_dictionaries,
            partial_from: date_text(self.partial_from),
            ..Default::default()
        }
    }
}

/// Follows users through the funnel, a day at a time.
struct Walk<'a> {
    /// For each step, who took it on each day.
    steps: &'a [Vec<StepId>],
    distinct_days: bool,
}

impl Walk<'_> {
    /// Who reaches each step by the end of `days`, having taken the first on a day in `entry`. `None` is nobody.
    fn run(
        &self,
        builder: &mut Builder,
        entry: Range<usize>,
        days: Range<usize>,
    ) -> Result<Vec<Option<StepId>>, Error> {
        // Going backwards, each step sees who had reached the one before it by yesterday; forwards, by today.
        let mut order: Vec<_> = (0..self.steps.len()).collect();
        if self.distinct_days {
            order.reverse();
        }
        let mut reached = vec![None; self.steps.len()];
        for day in days {
            for &step in &order {
                let today = match step.checked_sub(1).map(|previous| reached[previous]) {
                    None if entry.contains(&day) => self.steps[0][day],
                    Some(Some(ready)) => builder.and([ready, self.steps[step][day]])?,
                    _ => continue,
                };
                reached[step] = Some(builder.or([reached[step].unwrap_or(today), today])?);
            }
        }
        Ok(reached)
    }
}
