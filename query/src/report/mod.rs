//! Reports over daily keys. `reports.proto` defines what each one counts.
//!
//! A report is one program with many outputs, so that every key is fetched once, and all of a report's figures come
//! from the same reading of it.

mod actives;
mod experiment;
mod frequency;
mod funnel;
mod lifecycle;
mod overlap;
mod periods;
mod retention;
mod statistics;
#[cfg(test)]
mod tests;

use bitshard_core::{
    Db, Error,
    evaluation::Query,
    request::Counts,
    v1::{self, DictionaryUse, MissingKeys},
};
use bytes::Bytes;
use jiff::civil::Date;

pub use self::{
    actives::Actives, experiment::Experiment, frequency::Frequency, funnel::Funnel, lifecycle::Lifecycle,
    overlap::Overlap, retention::Retention,
};
pub use crate::calendar::default_today;
use crate::{
    Builder, By, Set, StepId,
    breakdown::{Grouped, break_down},
    builder, day_range, parse_date, quote,
};

/// The most steps in a funnel, and the most sets in an overlap or variants in an experiment.
pub const SETS: usize = 32;
/// The most missing keys that a response names.
pub const MISSING_KEYS: usize = 100;
/// The most bytes that those names may have together.
pub const MISSING_BYTES: usize = 64 << 10;
/// How much of a name a response shows when it tells of mixed dictionaries.
const SHOWN_NAME_BYTES: usize = 256;

pub trait Report: Clone + Send + 'static {
    type Request: ReportRequest;
    type Response: Grouped;

    /// Checks a request, and returns the outputs to count.
    fn build(request: &Self::Request, builder: &mut Builder) -> Result<(Self, Vec<StepId>), Error>;

    /// Turns the counts of those outputs into the response.
    fn finish(self, counts: Counts) -> Self::Response;

    /// Returns the query to run as `Request::Count`, and what makes the response of its counts.
    fn plan(request: &Self::Request) -> Result<(Planned<Self>, Query), Error> {
        let (request, (db, by)) = (request.clone(), request.scope());
        let (report, query) = builder::plan(database(db)?, by.as_ref(), move |builder| Self::build(&request, builder))?;
        Ok((Planned { report, limit: by.map_or(0, |by| by.limit) }, query))
    }
}

pub struct Planned<R> {
    report: R,
    limit: u32,
}

impl<R: Report> Planned<R> {
    pub fn finish(self, counts: Counts) -> R::Response {
        break_down(counts, self.limit, |counts| self.report.clone().finish(counts))
    }
}

/// What the requests of all reports have.
pub trait ReportRequest: Clone + Send + Sync + 'static {
    /// Returns the database and the breakdown.
    fn scope(&self) -> (u32, Option<By>);

    fn with_scope(self, database: u32, filter: String, by: Option<v1::Breakdown>) -> Self;
}

macro_rules! report_requests {
    ($($request:ident),*) => {$(
        impl ReportRequest for v1::$request {
            fn scope(&self) -> (u32, Option<By>) {
                (self.database, By::of(&self.by))
            }

            fn with_scope(self, database: u32, filter: String, by: Option<v1::Breakdown>) -> Self {
                Self { database, filter, by, ..self }
            }
        }
    )*};
}
report_requests!(
    ActivesRequest,
    RetentionRequest,
    FunnelRequest,
    OverlapRequest,
    LifecycleRequest,
    FrequencyRequest,
    ExperimentRequest
);

/// The users that a report counts. Without an expression it counts everybody.
pub(crate) struct Filter(Option<Set>);

impl Filter {
    pub fn parse(builder: &mut Builder, text: &[u8]) -> Result<Self, Error> {
        let set = (!text.is_empty()).then(|| Set::parse(builder, text));
        set.transpose().map(Self).map_err(about("filter"))
    }

    pub fn apply(&self, builder: &mut Builder, step: StepId) -> Result<StepId, Error> {
        self.0.map_or(Ok(step), |set| set.restrict(builder, step))
    }

    fn apply_each(&self, builder: &mut Builder, steps: &[StepId]) -> Result<Vec<StepId>, Error> {
        steps.iter().map(|&step| self.apply(builder, step)).collect()
    }
}

/// Says which part of a request an error is about.
fn about(part: impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::invalid(format!("{part}: {error}"))
}

fn database(number: u32) -> Result<Db, Error> {
    Db::new(number).ok_or_else(|| Error::invalid("DB index is out of range"))
}

fn date(which: &str, text: &str) -> Result<Date, Error> {
    parse_date(text).ok_or_else(|| {
        let text: String = text.chars().take(40).collect();
        Error::invalid(format!("the {which} date must be a real date, as YYYY-MM-DD, not {}", quote(text.as_bytes())))
    })
}

/// Returns the days of a request, of which there is at least one.
fn requested_days(from: &str, to: &str) -> Result<Vec<Date>, Error> {
    day_range(date("from", from)?, date("to", to)?)
}

/// Returns the first of some ascending days that is not over. If `today` is empty, all are over.
fn first_unfinished(days: &[Date], today: &str) -> Result<Option<Date>, Error> {
    let today = (!today.is_empty()).then(|| date("today", today)).transpose()?;
    Ok(today.and_then(|today| days.iter().copied().find(|&day| day >= today)))
}

fn date_text(date: Option<Date>) -> String {
    date.map_or(String::new(), |date| date.to_string())
}

fn check_set_count(count: usize, report: &str, sets: &str) -> Result<(), Error> {
    if (2..=SETS).contains(&count) {
        return Ok(());
    }
    Err(Error::invalid(format!("{report} needs 2 to {SETS} {sets}, not {count}")))
}

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Splits an evaluation into a reader of its counts, in the order of the outputs, and what it says of its keys.
fn unpack(evaluation: Counts) -> (impl FnMut() -> u64, Option<MissingKeys>, Vec<DictionaryUse>) {
    let (missing, mixed) = (name_missing(&evaluation.missing), mixed_dictionaries(&evaluation));
    let mut counts = evaluation.counts.into_iter();
    (move || counts.next().unwrap_or_default(), Some(missing), mixed)
}

/// Returns the dictionaries that an evaluation's keys remember, if they are several.
pub fn mixed_dictionaries(Counts { dictionaries, .. }: &Counts) -> Vec<DictionaryUse> {
    let shown = |name: &[u8]| quote(&name[..name.len().min(SHOWN_NAME_BYTES)]);
    let uses = dictionaries.iter().filter(|_| dictionaries.len() > 1);
    uses.map(|used| DictionaryUse { dictionary: shown(&used.dictionary), key: shown(&used.key) }).collect()
}

pub(crate) fn name_missing(missing: &[Bytes]) -> MissingKeys {
    let mut bytes = 0;
    let fits = |key: &String| {
        bytes += key.len();
        bytes <= MISSING_BYTES
    };
    let keys = missing.iter().take(MISSING_KEYS).map(|key| quote(key)).take_while(fits).collect();
    MissingKeys { count: missing.len() as u32, keys }
}
