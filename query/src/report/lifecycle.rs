//! Where each period's active users have come from, and how many of the last period's have stayed away.

use std::{collections::HashSet, sync::Arc};

use bitshard_core::{
    Error,
    request::Counts,
    v1::{LifecyclePeriod, LifecycleRequest, LifecycleResponse, Period},
};
use jiff::{ToSpan, civil::Date};

use super::{Filter, Report, about, date, date_text, first_unfinished, periods, requested_days, unpack};
use crate::{Builder, Pattern, StepId, day_range};

/// How far back the report looks for a user's first visit, unless it is told.
const HISTORY_DAYS: usize = 365;

#[derive(Clone)]
pub struct Lifecycle {
    /// Complete but for their counts.
    periods: Vec<LifecyclePeriod>,
    since: Date,
    partial_from: Option<Date>,
    /// The keys of the days before the range. Most users have only some of them, so none is named as missing.
    history: Arc<HashSet<Vec<u8>>>,
}

impl Report for Lifecycle {
    type Request = LifecycleRequest;
    type Response = LifecycleResponse;

    fn build(request: &LifecycleRequest, builder: &mut Builder) -> Result<(Self, Vec<StepId>), Error> {
        let days = requested_days(&request.from_date, &request.to_date)?;
        let period = periods::period(request.period)?;
        let (own_days, ends_midway) = periods::cut(&days, period);
        let since = match request.since.as_str() {
            "" => days[0].series(-1.day()).take(HISTORY_DAYS + 1).last().unwrap_or(days[0]),
            since => date("since", since)?,
        };
        let mut earlier = day_range(since, days[0]).map_err(about("since"))?;
        earlier.pop();
        let previous_days = match period {
            Period::Day => 1,
            Period::Week => 7,
            Period::Month => earlier.last().map_or(0, |day| day.day() as usize),
        };

        let filter = Filter::parse(builder, request.filter.as_bytes())?;
        let keys = builder.days(request.pattern.as_bytes(), &[&earlier[..], &days].concat())?;
        let (history, keys) = keys.split_at(earlier.len());
        let (long_ago, previous) = history.split_at(history.len().saturating_sub(previous_days));
        let (long_ago, previous) = (builder.or(long_ago)?, builder.or(previous)?);
        let (mut seen, mut previous) = (builder.or([long_ago, previous])?, filter.apply(builder, previous)?);
        let mut outputs = Vec::new();
        for active in periods::unions(builder, keys, &own_days)? {
            let active = filter.apply(builder, active)?;
            outputs.extend([active, builder.and([active, seen])?, builder.and([active, previous])?, previous]);
            (seen, previous) = (builder.or([seen, active])?, active);
        }

        let partial_from = first_unfinished(&days, &request.today)?;
        let describe = |(index, days): (usize, &&[Date])| {
            let (first, last) = (days[0], days[days.len() - 1]);
            let is_partial =
                partial_from.is_some_and(|day| last >= day) || (ends_midway && index + 1 == own_days.len());
            LifecyclePeriod {
                from_date: first.to_string(),
                to_date: last.to_string(),
                is_partial,
                ..Default::default()
            }
        };
        let history = Arc::new(Pattern::parse(request.pattern.as_bytes())?.keys(&earlier)?.into_iter().collect());
        Ok((
            Self { periods: own_days.iter().enumerate().map(describe).collect(), since, partial_from, history },
            outputs,
        ))
    }

    fn finish(mut self, mut counts: Counts) -> LifecycleResponse {
        counts.missing.retain(|key| !self.history.contains(&key[..]));
        let (mut next, missing, mixed_dictionaries) = unpack(counts);
        for period in &mut self.periods {
            let (active, seen_before, returning, previous) = (next(), next(), next(), next());
            (period.new, period.returning) = (active.saturating_sub(seen_before), returning);
            period.resurrected = seen_before.saturating_sub(returning);
            period.dormant = previous.saturating_sub(returning);
        }
        LifecycleResponse {
            periods: self.periods,
            since: self.since.to_string(),
            missing,
            mixed_dictionaries,
            partial_from: date_text(self.partial_from),
            ..Default::default()
        }
    }
}
