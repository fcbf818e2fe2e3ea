//! BITREPORT. Each reply is a map with the fields of the gRPC response, under the same names.
//!
//! In RESP2 a map is an array, whose length a client may rely on. So the fields `partial_from` and `partial_periods` are
//! sent only to a client that gives TODAY, and `mixed_dictionaries` only if there are any.

use bitshard_core::request::{Counts, Request};
use bitshard_proto::v1::{
    ActivesDay, ActivesRequest, Breakdown, Cohort, DictionaryUse, Difference, ExperimentRequest, FrequencyRequest,
    FunnelRequest, FunnelStep, LifecyclePeriod, LifecycleRequest, MissingKeys, OverlapPair, OverlapRequest, Period,
    RetentionRequest, Variant,
};
use bitshard_query::{
    By,
    report::{
        Actives, Experiment, Frequency, Funnel, Lifecycle, Overlap, Report, ReportRequest, Retention, SETS,
        default_today, mixed_dictionaries,
    },
};

use super::{
    Context, Plan, Planned,
    breakdown::{self, ByOptions},
};
use crate::resp::{
    args::{Args, ErrorReply, NOT_UTF8, SYNTAX},
    value::Value,
};

pub fn actives(cx: &mut Context, args: &mut Args) -> Planned {
    let (pattern, from_date, to_date) = (args.text()?, args.text()?, args.text()?);
    let mut request = ActivesRequest { pattern, from_date, to_date, ..Default::default() };
    let common = options(args, |option, args| match option {
        b"TODAY" => args.text().map(|today| request.today = today),
        _ => Err(SYNTAX),
    })?;
    let partial = Partial::asked_by(cx, &mut request.today);
    plan::<Actives>(cx, request, common, move |response| {
        let day = |day: ActivesDay| {
            Value::map([
                ("date", day.date.into()),
                ("dau", day.dau.into()),
                ("wau", day.wau.into()),
                ("mau", day.mau.into()),
                ("stickiness", Value::Double(day.stickiness)),
            ])
        };
        let report = Value::map([
            ("days", Value::array(response.days.into_iter().map(day))),
            ("total", response.total.into()),
            ("missing", missing(response.missing)),
        ]);
        partial.add_first_day(report, response.partial_from)
    })
}

pub fn retention(cx: &mut Context, args: &mut Args) -> Planned {
    let (pattern, from_date, to_date) = (args.text()?, args.text()?, args.text()?);
    let mut request = RetentionRequest { pattern, from_date, to_date, ..Default::default() };
    let common = options(args, |option, args| {
        match option {
            b"PERIOD" => request.set_period(period(args)?),
            b"COHORT" => request.cohort_pattern = args.text()?,
            b"TODAY" => request.today = args.text()?,
            b"FIRSTSEEN" => request.first_seen = true,
            b"SINCE" => request.first_seen_since = args.text()?,
            b"MAXCOHORTS" => request.max_cohorts = positive(args, "MAXCOHORTS")?,
            b"MAXPERIODS" => request.max_periods = positive(args, "MAXPERIODS")?,
            _ => return Err(SYNTAX),
        }
        Ok(())
    })?;
    let partial = Partial::asked_by(cx, &mut request.today);
    plan::<Retention>(cx, request, common, move |response| {
        let cohort = |cohort: Cohort| {
            let row = Value::map([
                ("from_date", cohort.from_date.into()),
                ("to_date", cohort.to_date.into()),
                ("size", cohort.size.into()),
                ("retained", Value::array(cohort.retained)),
                ("last_is_partial", Value::Boolean(cohort.last_is_partial)),
            ]);
            partial.add(row, "partial_periods", cohort.partial_periods.into())
        };
        let cohorts = Value::array(response.cohorts.into_iter().map(cohort));
        let report = Value::map([("cohorts", cohorts), ("missing", missing(response.missing))]);
        partial.add_first_day(report, response.partial_from)
    })
}

pub fn funnel(cx: &mut Context, args: &mut Args) -> Planned {
    let (steps, from_date, to_date) = (counted(args, "the number of steps")?, args.text()?, args.text()?);
    let mut request = FunnelRequest { steps, from_date, to_date, ..Default::default() };
    let common = options(args, |option, args| {
        match option {
            b"WINDOW" => request.window_days = positive(args, "WINDOW")?,
            b"TODAY" => request.today = args.text()?,
            b"DISTINCTDAYS" => request.distinct_days = true,
            _ => return Err(SYNTAX),
        }
        Ok(())
    })?;
    let partial = Partial::asked_by(cx, &mut request.today);
    plan::<Funnel>(cx, request, common, move |response| {
        let step = |step: FunnelStep| {
            Value::map([
                ("pattern", step.pattern.into()),
                ("users", step.users.into()),
                ("of_previous", Value::Double(step.of_previous)),
                ("of_first", Value::Double(step.of_first)),
            ])
        };
        let steps = Value::array(response.steps.into_iter().map(step));
        let report = Value::map([("steps", steps), ("missing", missing(response.missing))]);
        partial.add_first_day(report, response.partial_from)
    })
}

pub fn overlap(cx: &mut Context, args: &mut Args) -> Planned {
    let expressions = counted(args, "the number of expressions")?;
    let common = options(args, |_, _| Err(SYNTAX))?;
    plan::<Overlap>(cx, OverlapRequest { expressions, ..Default::default() }, common, |response| {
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

pub fn lifecycle(cx: &mut Context, args: &mut Args) -> Planned {
    let (pattern, from_date, to_date) = (args.text()?, args.text()?, args.text()?);
    let mut request = LifecycleRequest { pattern, from_date, to_date, ..Default::default() };
    let common = options(args, |option, args| {
        match option {
            b"PERIOD" => request.set_period(period(args)?),
            b"SINCE" => request.since = args.text()?,
            b"TODAY" => request.today = args.text()?,
            _ => return Err(SYNTAX),
        }
        Ok(())
    })?;
    let partial = Partial::asked_by(cx, &mut request.today);
    plan::<Lifecycle>(cx, request, common, move |response| {
        let period = |period: LifecyclePeriod| {
            Value::map([
                ("from_date", period.from_date.into()),
                ("to_date", period.to_date.into()),
                ("new", period.new.into()),
                ("returning", period.returning.into()),
                ("resurrected", period.resurrected.into()),
                ("dormant", period.dormant.into()),
                ("is_partial", Value::Boolean(period.is_partial)),
            ])
        };
        let report = Value::map([
            ("periods", Value::array(response.periods.into_iter().map(period))),
            ("since", response.since.into()),
            ("missing", missing(response.missing)),
        ]);
        partial.add_first_day(report, response.partial_from)
    })
}

pub fn frequency(cx: &mut Context, args: &mut Args) -> Planned {
    let (pattern, from_date, to_date) = (args.text()?, args.text()?, args.text()?);
    let mut request = FrequencyRequest { pattern, from_date, to_date, ..Default::default() };
    let common = options(args, |option, args| match option {
        b"TODAY" => args.text().map(|today| request.today = today),
        _ => Err(SYNTAX),
    })?;
    let partial = Partial::asked_by(cx, &mut request.today);
    plan::<Frequency>(cx, request, common, move |response| {
        let report = Value::map([
            ("users", Value::array(response.users)),
            ("total", response.total.into()),
            ("missing", missing(response.missing)),
        ]);
        partial.add_first_day(report, response.partial_from)
    })
}

pub fn experiment(cx: &mut Context, args: &mut Args) -> Planned {
    let (variants, conversion) = (counted(args, "the number of variants")?, args.text()?);
    let mut request = ExperimentRequest { variants, conversion, ..Default::default() };
    let float = |args: &mut Args| {
        let number = args.text()?.parse().ok().filter(|&number: &f64| number != 0.0);
        number.ok_or(ErrorReply::new("ERR CONFIDENCE and WEIGHTS take positive numbers"))
    };
    let common = options(args, |option, args| {
        match option {
            b"CONFIDENCE" => request.confidence = float(args)?,
            b"WEIGHTS" => request.weights = request.variants.iter().map(|_| float(args)).collect::<Result<_, _>>()?,
            _ => return Err(SYNTAX),
        }
        Ok(())
    })?;
    plan::<Experiment>(cx, request, common, |response| {
        let difference = |Difference { value, low, high, p_value }| {
            let fields = [("value", value), ("low", low), ("high", high), ("p_value", p_value)];
            Value::map(fields.map(|(name, number)| (name, Value::Double(number))))
        };
        let variant = |variant: Variant| {
            Value::map([
                ("expression", variant.expression.into()),
                ("users", variant.users.into()),
                ("conversions", variant.conversions.into()),
                ("rate", Value::Double(variant.rate)),
                ("difference", variant.difference.map(difference).into()),
            ])
        };
        Value::map([
            ("variants", Value::array(response.variants.into_iter().map(variant))),
            ("confidence", Value::Double(response.confidence)),
            ("overlapping_users", response.overlapping_users.into()),
            ("split_p_value", Value::Double(response.split_p_value)),
            ("warnings", Value::array(response.warnings)),
            ("missing", missing(response.missing)),
        ])
    })
}

fn plan<R: Report>(
    cx: &Context,
    request: R::Request,
    Common { filter, by }: Common,
    shape: impl Fn(R::Response) -> Value + Send + 'static,
) -> Planned {
    let is_broken_down = by.is_some();
    let (report, query) = R::plan(&request.with_scope(cx.client.db.number(), filter, by))?;
    Plan::shaped(Request::Count(query), move |counts: Counts| {
        let mixed = mixed_dictionaries(&counts);
        with_mixed(breakdown::reply(report.finish(counts), is_broken_down, shape), mixed)
    })
}

/// Adds the field `mixed_dictionaries` to a map, if there are any.
pub fn with_mixed(mut map: Value, mixed: Vec<DictionaryUse>) -> Value {
    if let (false, Value::Map(fields)) = (mixed.is_empty(), &mut map) {
        let each = |used: DictionaryUse| Value::map([("dictionary", used.dictionary.into()), ("key", used.key.into())]);
        fields.push(("mixed_dictionaries".into(), Value::array(mixed.into_iter().map(each))));
    }
    map
}

/// Adds the fields about partial periods to a reply, if the client asked for them.
#[derive(Clone, Copy)]
struct Partial {
    is_asked: bool,
}

impl Partial {
    /// Also fills in `today`, if the client did not give it.
    fn asked_by(cx: &Context, today: &mut String) -> Self {
        let is_asked = !today.is_empty();
        default_today(today, cx.server.frontend.dispatcher.environment().clock.now());
        Self { is_asked }
    }

    fn add(self, mut map: Value, name: &'static str, value: Value) -> Value {
        if let (true, Value::Map(fields)) = (self.is_asked, &mut map) {
            fields.push((name.into(), value));
        }
        map
    }

    fn add_first_day(self, report: Value, day: String) -> Value {
        self.add(report, "partial_from", (!day.is_empty()).then_some(day).into())
    }
}

/// The options that every report has.
struct Common {
    filter: String,
    by: Option<Breakdown>,
}

/// Reads the options that are left, and gives `other` those that are not common.
fn options(
    args: &mut Args,
    mut other: impl FnMut(&[u8], &mut Args) -> Result<(), ErrorReply>,
) -> Result<Common, ErrorReply> {
    let (mut filter, mut by) = (String::new(), ByOptions::default());
    while let Ok(option) = args.keyword() {
        match option.get() {
            b"FILTER" => filter = args.text()?,
            option @ (b"BY" | b"LIMIT") => by.read(option, args)?,
            option => other(option, args)?,
        }
    }
    let as_text = |by: By| String::from_utf8(by.glob.into()).map(|pattern| Breakdown { pattern, limit: by.limit });
    Ok(Common { filter, by: by.finish()?.map(as_text).transpose().map_err(|_| NOT_UTF8)? })
}

fn period(args: &mut Args) -> Result<Period, ErrorReply> {
    match args.keyword()?.get() {
        b"DAY" => Ok(Period::Day),
        b"WEEK" => Ok(Period::Week),
        b"MONTH" => Ok(Period::Month),
        _ => Err(ErrorReply::new("ERR PERIOD must be DAY, WEEK or MONTH")),
    }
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
