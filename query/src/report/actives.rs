//! Daily, weekly and monthly active users, for each day of a range.

use bitshard_core::{
    Error,
    request::Counts,
    v1::{ActivesDay, ActivesRequest, ActivesResponse},
};
use jiff::{ToSpan, civil::Date};

use super::{Filter, Report, date_text, first_unfinished, ratio, requested_days, unpack};
use crate::{Builder, StepId};

const WEEK: usize = 7;
const MONTH: usize = 30;

#[derive(Clone)]
pub struct Actives {
    days: Vec<Date>,
    partial_from: Option<Date>,
}

impl Report for Actives {
    type Request = ActivesRequest;
    type Response = ActivesResponse;

    fn build(request: &ActivesRequest, builder: &mut Builder) -> Result<(Self, Vec<StepId>), Error> {
        let days = requested_days(&request.from_date, &request.to_date)?;
        let partial_from = first_unfinished(&days, &request.today)?;
        let mut read: Vec<_> = days[0].series(-1.day()).skip(1).take(MONTH - 1).collect();
        read.reverse();
        read.extend(&days);

        let filter = Filter::parse(builder, request.filter.as_bytes())?;
        let keys = builder.days(request.pattern.as_bytes(), &read)?;
        let active = filter.apply_each(builder, &keys)?;

        let daily = &active[MONTH - 1..];
        let weekly = rolling_unions(builder, &active[MONTH - WEEK..], WEEK)?;
        let monthly = rolling_unions(builder, &active, MONTH)?;
        let mut outputs = vec![builder.or(daily)?];
        outputs.extend((0..days.len()).flat_map(|day| [daily[day], weekly[day], monthly[day]]));
        Ok((Self { days, partial_from }, outputs))
    }

    fn finish(self, counts: Counts) -> ActivesResponse {
        let (mut next, missing, mixed_dictionaries) = unpack(counts);
        let total = next();
        let day = |date: &Date| {
            let (dau, wau, mau) = (next(), next(), next());
            ActivesDay { date: date.to_string(), dau, wau, mau, stickiness: ratio(dau, mau) }
        };
        ActivesResponse {
            days: self.days.iter().map(day).collect(),
            total,
            missing,
            mixed_dictionaries,
            partial_from: date_text(self.partial_from),
            ..Default::default()
        }
    }
}

/// The union of every `width` consecutive sets, at three two-input steps each whatever the width.
///
/// Cut the sets into blocks of `width`. A window is then a tail of one block and a head of the next, and each tail or
/// head is a shorter one and one more set.
fn rolling_unions(builder: &mut Builder, sets: &[StepId], width: usize) -> Result<Vec<StepId>, Error> {
    let mut windows = Vec::new();
    for (block, start) in sets.chunks_exact(width).zip((width..).step_by(width)) {
        let mut tails = block.to_vec();
        for index in (0..width - 1).rev() {
            tails[index] = builder.or([block[index], tails[index + 1]])?;
        }
        windows.push(tails[0]);

        let mut head = None;
        for (&tail, &set) in tails[1..].iter().zip(&sets[start..]) {
            let longer = builder.or([head.unwrap_or(set), set])?;
            windows.push(builder.or([tail, longer])?);
            head = Some(longer);
        }
    }
    Ok(windows)
}
