//! BITREPORT. Each reply is a map with the fields of the gRPC response, under the same names.

use bitshard_core::request::Request;
use bitshard_proto::v1::{
    ActivesDay, ActivesRequest, Cohort, FunnelRequest, FunnelStep, MissingKeys, OverlapPair, OverlapRequest, Period,
    RetentionRequest,
};
use bitshard_query::report::{Actives, Funnel, Overlap, Report, Retention, SETS};

use super::{Context, Plan, Planned};
use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    value::Value,
};

pub fn actives(cx: &mut Context, args: &mut Args) -> Planned {
    let (pattern, from_date, to_date) = (args.text()?, args.text()?, args.text()?);
    let filter = options(args, |_, _| Err(SYNTAX))?;
    plan::<Actives>(
        &ActivesRequest { pattern, from_date, to_date, filter, database: cx.client.db.number() },
        |response| {
            let day = |day: ActivesDay| {
                Value::map([
                    ("date", day.date.into()),
                    ("dau", day.dau.into()),
                    ("wau", day.wau.into()),
                    ("mau", day.mau.into()),
                    ("stickiness", Value::Double(day.stickiness)),
                ])
            };
            Value::map([
                ("days", Value::array(response.days.into_iter().map(day))),
                ("total", response.total.into()),
                ("missing", missing(response.missing)),
            ])
        },
    )
}

pub fn retention(cx: &mut Context, args: &mut Args) -> Planned {
    let (pattern, from_date, to_date) = (args.text()?, args.text()?, args.text()?);
    let mut request =
        RetentionRequest { pattern, from_date, to_date, database: cx.client.db.number(), ..Default::default() };
    request.filter = options(args, |option, args| {
        match option {
            b"PERIOD" => request.set_period(match args.keyword()?.get() {
                b"DAY" => Period::Day,
                b"WEEK" => Period::Week,
                b"MONTH" => Period::Month,
                _ => return Err(ErrorReply::new("ERR PERIOD must be DAY, WEEK or MONTH")),
            }),
            b"COHORT" => request.cohort_pattern = args.text()?,
            b"FIRSTSEEN" => request.first_seen = true,
            b"SINCE" => request.first_seen_since = args.text()?,
            b"MAXCOHORTS" => request.max_cohorts = positive(args, "MAXCOHORTS")?,
            b"MAXPERIODS" => request.max_periods = positive(args, "MAXPERIODS")?,
            _ => return Err(SYNTAX),
        }
        Ok(())
    })?;
    plan::<Retention>(&request, |response| {
        let cohort = |cohort: Cohort| {
            Value::map([
                ("from_date", cohort.from_date.into()),
                ("to_date", cohort.to_date.into()),
                ("size", cohort.size.into()),
                ("retained", Value::array(cohort.retained)),
                ("last_is_partial", Value::Boolean(cohort.last_is_partial)),
            ])
        };
        let cohorts = Value::array(response.cohorts.into_iter().map(cohort));
        Value::map([("cohorts", cohorts), ("missing", missing(response.missing))])
    })
}

pub fn funnel(cx: &mut Context, args: &mut Args) -> Planned {
    let (steps, from_date, to_date) = (counted(args, "the number of steps")?, args.text()?, args.text()?);
    let mut request =
        FunnelRequest { steps, from_date, to_date, database: cx.client.db.number(), ..Default::default() };
    request.filter = options(args, |option, args| {
        match option {
            b"WINDOW" => request.window_days = positive(args, "WINDOW")?,
            b"DISTINCTDAYS" => request.distinct_days = true,
            _ => return Err(SYNTAX),
        }
        Ok(())
    })?;
    plan::<Funnel>(&request, |response| {
        let step = |step: FunnelStep| {
            Value::map([
                ("pattern", step.pattern.into()),
                ("users", step.users.into()),
                ("of_previous", Value::Double(step.of_previous)),
                ("of_first", Value::Double(step.of_first)),
            ])
        };
        let steps = Value::array(response.steps.into_iter().map(step));
        Value::map([("steps", steps), ("missing", missing(response.missing))])
    })
}

pub fn overlap(cx: &mut Context, args: &mut Args) -> Planned {
    let expressions = counted(args, "the number of expressions")?;
    let filter = options(args, |_, _| Err(SYNTAX))?;
    plan::<Overlap>(&OverlapRequest { expressions, filter, database: cx.client.db.number() }, |response| {
        let pair = |pair: OverlapPair| {
            Value::map([
                ("first", pair.first.into()),
                ("second", pair.second.into()),
                ("in_both", pair.in_both.into()),
                ("in_either", pair.in_either.into()),
                ("jaccard", Value::Double(pair.jaccard)),
            ])
        };
        Value::map([
            ("sizes", Value::array(response.sizes)),
            ("pairs", Value::array(response.pairs.into_iter().map(pair))),
            ("in_all", response.in_all.into()),
            ("in_any", response.in_any.into()),
            ("jaccard", Value::Double(response.jaccard)),
            ("missing", missing(response.missing)),
        ])
    })
}

fn plan<R: Report + 'static>(request: &R::Request, shape: fn(R::Response) -> Value) -> Planned {
    let (report, query) = R::plan(request)?;
    Plan::shaped(Request::Count(query), move |counts| shape(report.finish(counts)))
}

/// Reads the options that are left. Returns FILTER, which every report has, and gives the others to `other`.
fn options(
    args: &mut Args,
    mut other: impl FnMut(&[u8], &mut Args) -> Result<(), ErrorReply>,
) -> Result<String, ErrorReply> {
    let mut filter = String::new();
    while let Ok(option) = args.keyword() {
        match option.get() {
            b"FILTER" => filter = args.text()?,
            option => other(option, args)?,
        }
    }
    Ok(filter)
}

/// Reads a list that starts with its length.
fn counted(args: &mut Args, what: &str) -> Result<Vec<String>, ErrorReply> {
    (0..args.bounded(what, 2, SETS as u64)?).map(|_| args.text()).collect()
}

fn positive(args: &mut Args, what: &str) -> Result<u32, ErrorReply> {
    Ok(args.bounded(what, 1, u32::MAX.into())? as u32)
}

fn missing(missing: Option<MissingKeys>) -> Value {
    let MissingKeys { count, keys } = missing.unwrap_or_default();
    Value::map([("count", count.into()), ("keys", Value::array(keys))])
}
