//! Each report is held against its definition, worked out user by user.

use std::ops::Range;

use bitshard_core::{
    program::{Operator, Step},
    v1::*,
};
use fastrand::Rng;
use jiff::{ToSpan, civil::Date};

use super::{MISSING_BYTES, MISSING_KEYS, Report};
use crate::{
    breakdown::Grouped,
    testing::{Store, count},
};

const USERS: u32 = 24;
const EVENTS: [&str; 3] = ["visit", "cart", "buy"];

/// Days are numbered so that those in the tests span a year's end and a leap day.
fn date(day: i32) -> Date {
    jiff::civil::date(2023, 12, 20) + day.days()
}

/// Random activity, with some days missing, and a random filter.
struct World {
    rng: Rng,
    store: Store,
    filter: &'static str,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut store = Store::from([("paying".into(), (0..USERS).filter(|_| rng.bool()).collect())]);
        for event in EVENTS {
            let odds = rng.u32(3..40);
            for day in -30..120 {
                let users = (0..USERS).filter(|_| rng.u32(..odds) == 0).collect();
                store.extend((rng.u32(..10) > 0).then(|| (format!("{event}:{}", date(day)), users)));
            }
        }
        Self { rng, store, filter: ["", "paying", "~paying"][seed as usize % 3] }
    }

    fn did(&self, user: u32, event: &str, mut days: Range<i32>) -> bool {
        days.any(|day| self.store.get(&format!("{event}:{}", date(day))).is_some_and(|users| users.contains(&user)))
    }

    /// How many of the users that pass the filter meet a condition.
    fn users(&self, condition: impl Fn(u32) -> bool) -> u64 {
        let passes = |user| self.filter.is_empty() || self.store["paying"].contains(&user) == (self.filter == "paying");
        (0..USERS).filter(|&user| passes(user) && condition(user)).count() as u64
    }

    /// Whether a user takes `events` in order within `days`, each at least `gap` days after the last.
    fn follows(&self, user: u32, events: &[&str], days: Range<i32>, gap: i32) -> bool {
        let Some((event, later)) = events.split_first() else { return true };
        let end = days.end;
        days.into_iter()
            .any(|day| self.did(user, event, day..day + 1) && self.follows(user, later, day + gap..end, gap))
    }

    fn run<R: Report>(&self, request: &R::Request) -> R::Response {
        let (report, query) = R::plan(request).unwrap();
        report.finish(count(&query, &self.store))
    }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn refusal<R: Report>(request: R::Request) -> String {
    R::plan(&request).err().expect("it must be refused").to_string()
}

fn actives(days: Range<i32>) -> ActivesRequest {
    let (from_date, to_date) = (date(days.start).to_string(), date(days.end - 1).to_string());
    ActivesRequest { pattern: "visit:%F".into(), from_date, to_date, ..Default::default() }
}

fn retention(days: Range<i32>) -> RetentionRequest {
    let ActivesRequest { pattern, from_date, to_date, .. } = actives(days);
    RetentionRequest { pattern, from_date, to_date, ..Default::default() }
}

fn funnel(events: &[&str], days: Range<i32>) -> FunnelRequest {
    let ActivesRequest { from_date, to_date, .. } = actives(days);
    let steps = events.iter().map(|event| format!("{event}:%F")).collect();
    FunnelRequest { steps, from_date, to_date, ..Default::default() }
}

#[test]
fn actives_count_the_users_of_each_window() {
    for (seed, length) in (0..).zip([1, 2, 7, 8, 30, 31, 32, 65]) {
        let world = World::new(seed);
        let response =
            world.run::<super::Actives>(&ActivesRequest { filter: world.filter.into(), ..actives(0..length) });
        let expected = (0..length).map(|day| {
            let [dau, wau, mau] =
                [1, 7, 30].map(|width| world.users(|user| world.did(user, "visit", day + 1 - width..day + 1)));
            ActivesDay { date: date(day).to_string(), dau, wau, mau, stickiness: share(dau, mau) }
        });
        assert_eq!(response.days, Vec::from_iter(expected), "seed {seed}");
        assert_eq!(response.total, world.users(|user| world.did(user, "visit", 0..length)));
    }
}

#[test]
fn a_year_of_actives_takes_a_few_inputs_a_day() {
    let (_, query) = super::Actives::plan(&actives(0..365)).unwrap();
    assert_eq!(query.keys.len(), 365 + 29);
    assert!(query.program.steps().iter().map(|step| step.inputs().len()).sum::<usize>() < 14 * 365);
}

#[test]
fn retention_counts_each_cohorts_returning_users() {
    for seed in 0..54 {
        let mut world = World::new(seed);
        let period = [Period::Day, Period::Week, Period::Month][seed as usize / 3 % 3];
        let end =
            if period == Period::Day { world.rng.i32(1..15) } else { world.rng.choice([1, 12, 28, 72, 80]).unwrap() };
        let joining = world.rng.choice(["visit", "buy"]).unwrap();
        let since = world.rng.choice([None, Some(0), Some(-9)]).unwrap();
        let [max_cohorts, max_periods] = [(); 2].map(|()| world.rng.choice([0, 0, 2, 100]).unwrap());
        let today = world.rng.choice([-3, end / 2, end - 1, end, end + 9]).unwrap();
        let response = world.run::<super::Retention>(&RetentionRequest {
            today: date(today).to_string(),
            filter: world.filter.into(),
            period: period.into(),
            cohort_pattern: if joining == "visit" { String::new() } else { "buy:%F".into() },
            first_seen: since == Some(0),
            first_seen_since: since.filter(|&day| day < 0).map_or(String::new(), |day| date(day).to_string()),
            max_cohorts,
            max_periods,
            ..retention(0..end)
        });

        let starts_period = |day: i32| match period {
            Period::Day => true,
            Period::Week => day % 7 == 0,
            Period::Month => date(day).day() == 1,
        };
        let edges: Vec<_> = (0..=end).filter(|&day| day == 0 || day == end || starts_period(day)).collect();
        let periods: Vec<_> = edges.windows(2).map(|edge| edge[0]..edge[1]).collect();
        let limit = |most: u32| if most == 0 { usize::MAX } else { most as usize };
        let expected = periods.iter().enumerate().take(limit(max_cohorts)).map(|(index, own)| {
            let seen_before = |user| since.is_some_and(|since| world.did(user, joining, since..own.start));
            let member = |user| world.did(user, joining, own.clone()) && !seen_before(user);
            let returned =
                |days: &Range<i32>| world.users(|user| member(user) && world.did(user, "visit", days.clone()));
            let retained: Vec<_> = periods[index..].iter().take(limit(max_periods)).map(returned).collect();
            let is_partial = |days: &&Range<i32>| days.end > today || !starts_period(days.end);
            let partial_periods = periods[index..][..retained.len()].iter().filter(is_partial).count() as u32;
            Cohort {
                from_date: date(own.start).to_string(),
                to_date: date(own.end - 1).to_string(),
                size: world.users(member),
                last_is_partial: partial_periods > 0,
                partial_periods,
                retained,
            }
        });
        assert_eq!(response.cohorts, Vec::from_iter(expected), "seed {seed}");
    }
}

#[test]
fn a_report_names_the_first_day_that_it_reads_and_that_is_not_over() {
    let (world, text) = (World::new(0), |day: Option<i32>| day.map_or(String::new(), |day| date(day).to_string()));
    for (today, in_range, in_windows, in_two_periods) in [
        (None, None, None, None),
        (Some(-2), Some(0), Some(0), Some(0)),
        (Some(1), Some(1), Some(1), Some(1)),
        (Some(4), Some(4), Some(4), None),
        (Some(5), None, Some(5), None),
        (Some(6), None, Some(6), None),
        (Some(7), None, None, None),
    ] {
        let found = [
            world.run::<super::Actives>(&ActivesRequest { today: text(today), ..actives(0..5) }).partial_from,
            world.run::<super::Funnel>(&FunnelRequest { today: text(today), ..funnel(&EVENTS, 0..5) }).partial_from,
        ];
        assert_eq!(found, [text(in_range), text(in_range)], "{today:?}");
        let request = FunnelRequest { today: text(today), window_days: 3, ..funnel(&EVENTS, 0..5) };
        assert_eq!(world.run::<super::Funnel>(&request).partial_from, text(in_windows), "{today:?}");
        let request = RetentionRequest { today: text(today), max_cohorts: 1, max_periods: 2, ..retention(0..5) };
        assert_eq!(world.run::<super::Retention>(&request).partial_from, text(in_two_periods), "{today:?}");
    }
}

#[test]
fn a_daily_matrix_is_two_input_ands_of_keys() {
    let (_, query) = super::Retention::plan(&retention(0..30)).unwrap();
    let (operands, cells) = query.program.steps().split_at(30);
    assert!(operands.iter().all(|step| matches!(step, Step::Operand(_))));
    assert_eq!(cells.len(), 30 * 29 / 2);
    assert!(
        cells
            .iter()
            .all(|step| matches!(step, Step::Apply(Operator::And, inputs) if matches!(inputs[..], [..30, ..30])))
    );
}

#[test]
fn a_funnel_counts_the_users_with_a_path_through_it() {
    let mut finishers = 0;
    for seed in 0..100 {
        let mut world = World::new(seed);
        let events: Vec<_> = (0..world.rng.usize(2..5)).map(|_| EVENTS[world.rng.usize(..3)]).collect();
        let (end, distinct_days) = (world.rng.i32(1..20), world.rng.bool());
        let window = world.rng.choice([0, 1, 2, 7, 25]).unwrap();
        let request = FunnelRequest {
            filter: world.filter.into(),
            window_days: window as u32,
            distinct_days,
            ..funnel(&events, 0..end)
        };
        let response = world.run::<super::Funnel>(&request);

        let gap = i32::from(distinct_days);
        let reaches = |user, step: usize, day: i32| {
            let later = day + gap..if window == 0 { end } else { day + window };
            world.did(user, events[0], day..day + 1) && world.follows(user, &events[1..=step], later, gap)
        };
        let users = |step| world.users(|user| (0..end).any(|day| reaches(user, step, day)));
        let users: Vec<_> = (0..events.len()).map(users).collect();
        let expected = (0..events.len()).map(|step| FunnelStep {
            pattern: request.steps[step].clone(),
            users: users[step],
            of_previous: share(users[step], users[step.saturating_sub(1)]),
            of_first: share(users[step], users[0]),
        });
        assert_eq!(response.steps, Vec::from_iter(expected), "seed {seed}");
        finishers += users[events.len() - 1];
    }
    assert!(finishers > 100, "{finishers}");
}

#[test]
fn overlap_counts_every_pair() {
    for seed in 0..12 {
        let world = World::new(seed);
        let expressions = EVENTS.map(|event| format!("any(days({event}:%F, {}, {}))", date(0), date(9))).to_vec();
        let request = OverlapRequest { expressions, filter: world.filter.into(), ..Default::default() };
        let all = |events: &[&str]| world.users(|user| events.iter().all(|event| world.did(user, event, 0..10)));
        let any = |events: &[&str]| world.users(|user| events.iter().any(|event| world.did(user, event, 0..10)));
        let pairs = [(0, 1), (0, 2), (1, 2)].map(|(first, second)| {
            let events = [EVENTS[first as usize], EVENTS[second as usize]];
            let (in_both, in_either) = (all(&events), any(&events));
            OverlapPair { first, second, in_both, in_either, jaccard: share(in_both, in_either) }
        });
        let response = world.run::<super::Overlap>(&request);
        assert_eq!((response.sizes, response.pairs), (EVENTS.map(|event| all(&[event])).to_vec(), pairs.to_vec()));
        assert_eq!((response.in_all, response.in_any), (all(&EVENTS), any(&EVENTS)));
        assert_eq!(response.jaccard, share(all(&EVENTS), any(&EVENTS)));
    }
}

#[test]
fn missing_keys_are_counted_and_the_first_are_named() {
    let missing = |pattern: String| {
        World::new(0).run::<super::Actives>(&ActivesRequest { pattern, ..actives(0..200) }).missing.unwrap()
    };
    let MissingKeys { count, keys } = missing("no such:%F".into());
    assert_eq!((count, keys.len(), keys[0].as_str()), (229, MISSING_KEYS, "\"no such:2023-11-21\""));
    assert_eq!(missing("k".repeat(1_014) + "%F").keys.len(), MISSING_BYTES / 1_024);
}

#[test]
fn bad_requests_name_their_fault() {
    use super::{Actives, Funnel, Overlap, Retention};
    let overlap = |texts: &[&str]| OverlapRequest {
        expressions: texts.iter().map(|&text| text.into()).collect(),
        ..Default::default()
    };
    for (error, cause) in [
        (refusal::<Actives>(ActivesRequest { to_date: "3/4/26\n".into(), ..actives(0..1) }), r#"not "3/4/26\x0a""#),
        (refusal::<Actives>(ActivesRequest { pattern: String::new(), ..actives(0..1) }), "the key pattern is empty"),
        (refusal::<Actives>(ActivesRequest { pattern: "d:%Y%m".into(), ..actives(0..1) }), "gives the same key"),
        (refusal::<Actives>(ActivesRequest { filter: "a |".into(), ..actives(0..1) }), "filter: expected a key"),
        (refusal::<Actives>(ActivesRequest { today: "now".into(), ..actives(0..1) }), "the today date must be"),
        (refusal::<Retention>(RetentionRequest { period: 9, ..retention(0..1) }), "unknown period"),
        (refusal::<Retention>(retention(0..1_000)), "the number of steps is over the limit"),
        (
            refusal::<Retention>(RetentionRequest { first_seen_since: date(1).to_string(), ..retention(0..9) }),
            "first seen since: the range ends",
        ),
        (refusal::<Funnel>(funnel(&["a"], 0..1)), "a funnel needs 2 to 32 steps, not 1"),
        (refusal::<Funnel>(funnel(&["a", "%H"], 0..1)), "step 2: %H is not a date code"),
        (refusal::<Funnel>(FunnelRequest { window_days: u32::MAX, ..funnel(&["a", "b"], 0..1) }), "the window in days"),
        (refusal::<Overlap>(overlap(&["a"; 33])), "an overlap needs 2 to 32 expressions, not 33"),
        (refusal::<Overlap>(overlap(&["a", "~b"])), "expression 2: the expression is an unbounded complement"),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn ranges_may_touch_the_ends_of_the_calendar() {
    let world = World::new(0);
    for day in ["0000-01-01", "9999-12-31"] {
        let (from_date, to_date) = (day.to_owned(), day.to_owned());
        let request = ActivesRequest { from_date: from_date.clone(), to_date: to_date.clone(), ..actives(0..1) };
        assert_eq!(world.run::<super::Actives>(&request).days[0].date, day);
        let request = FunnelRequest { from_date, to_date, window_days: 9, ..funnel(&EVENTS, 0..1) };
        assert_eq!(world.run::<super::Funnel>(&request).steps.len(), 3);
    }
}

#[test]
fn a_lifecycle_sorts_each_periods_users_by_their_past() {
    for seed in 0..27 {
        let mut world = World::new(seed);
        let period = [Period::Day, Period::Week, Period::Month][seed as usize / 3 % 3];
        let (start, end) = (world.rng.choice([0, 12]).unwrap(), world.rng.choice([13, 26, 72, 80]).unwrap());
        let since = [None, Some(start), Some(-3)][seed as usize / 9];
        let ActivesRequest { pattern, from_date, to_date, .. } = actives(start..end);
        let response = world.run::<super::Lifecycle>(&LifecycleRequest {
            pattern,
            from_date,
            to_date,
            filter: world.filter.into(),
            period: period.into(),
            since: since.map_or(String::new(), |day| date(day).to_string()),
            today: date(70).to_string(),
            ..Default::default()
        });

        let starts_period = |day: i32| match period {
            Period::Day => true,
            Period::Week => (day - start) % 7 == 0,
            Period::Month => date(day).day() == 1,
        };
        let before = (-40..start).rfind(|&day| starts_period(day)).unwrap();
        let edges = (before..=end).filter(|&day| day == start || day == end || starts_period(day));
        let did = |user, days: Range<i32>| world.did(user, "visit", days.start.max(since.unwrap_or(-40))..days.end);
        let expected = Vec::from_iter(Vec::from_iter(edges).windows(3).map(|edges| {
            let &[previous, from, to] = edges else { unreachable!() };
            let past = |user| (did(user, from..to), did(user, previous..from), did(user, -40..previous));
            LifecyclePeriod {
                from_date: date(from).to_string(),
                to_date: date(to - 1).to_string(),
                new: world.users(|user| past(user) == (true, false, false)),
                returning: world.users(|user| matches!(past(user), (true, true, _))),
                resurrected: world.users(|user| past(user) == (true, false, true)),
                dormant: world.users(|user| matches!(past(user), (false, true, _))),
                is_partial: to > 70 || !starts_period(to),
            }
        }));
        assert_eq!(response.periods, expected, "seed {seed}");
        assert!(response.missing.unwrap().count < (end - start) as u32 || end - start == 1);
    }
}

#[test]
fn frequency_counts_each_users_days() {
    for (seed, length) in (0..).zip([1, 2, 3, 4, 7, 8, 9, 31, 100]) {
        let mut world = World::new(seed);
        (0..length).for_each(|day| _ = world.store.entry(format!("visit:{}", date(day))).or_default().insert(3));
        let ActivesRequest { pattern, from_date, to_date, .. } = actives(0..length);
        let request =
            FrequencyRequest { pattern, from_date, to_date, filter: world.filter.into(), ..Default::default() };
        let response = world.run::<super::Frequency>(&request);
        let days_of = |user| (0..length).filter(|&day| world.did(user, "visit", day..day + 1)).count() as i32;
        assert_eq!(response.users, Vec::from_iter((1..=length).map(|days| world.users(|user| days_of(user) == days))));
        assert_eq!(response.total, world.users(|user| days_of(user) > 0));
    }
}

#[test]
fn an_experiment_counts_each_variant_and_warns_of_a_flawed_split() {
    let mut world = World::new(0);
    let sets = [("a", 0..1_000), ("b", 1_000..2_000), ("c", 1_990..2_500), ("bought", 900..1_150)];
    world.store.extend(sets.map(|(key, users)| (key.into(), users.collect())));
    let run = |variants: &[&str], weights: &[f64]| {
        let (variants, weights) = (variants.iter().map(|&it| it.into()).collect(), weights.to_vec());
        world.run::<super::Experiment>(&ExperimentRequest {
            variants,
            weights,
            conversion: "bought".into(),
            ..Default::default()
        })
    };
    let sound = run(&["a", "b"], &[]);
    let figures = |variant: &Variant| (variant.users, variant.conversions, variant.rate, variant.difference.is_some());
    assert_eq!(
        Vec::from_iter(sound.variants.iter().map(figures)),
        [(1_000, 100, 0.1, false), (1_000, 150, 0.15, true)]
    );
    let Difference { value, low, high, .. } = sound.variants[1].difference.unwrap();
    assert!(0.02 < low && low < value && value < high && high < 0.08 && sound.warnings.is_empty(), "{sound:?}");

    let flawed = run(&["a", "b", "c"], &[]);
    assert_eq!(flawed.overlapping_users, 10);
    assert!(flawed.warnings[0].contains("10 users are in more") && flawed.warnings[1].contains("not split evenly"));
    assert!(run(&["a", "c"], &[2.0, 1.0]).warnings.is_empty());
    assert_eq!(run(&["nobody", "a"], &[]).variants[1].difference, None);
}

#[test]
fn a_group_of_a_breakdown_is_the_report_with_that_filter() {
    let mut world = World::new(1);
    let teams = [("team:a", 0..3), ("team:b", 3..20), ("team:c", 15..24)];
    world.store.extend(teams.clone().map(|(key, users)| (key.into(), users.collect())));
    let by = |limit| Some(Breakdown { pattern: "team:*".into(), limit });
    let request = |filter: &str, by| RetentionRequest { filter: filter.into(), by, ..retention(0..9) };
    let mut response = world.run::<super::Retention>(&request("paying", by(0)));
    assert_eq!(response.cohorts, world.run::<super::Retention>(&request("paying", None)).cohorts);
    let (groups, omitted) = response.take_groups();
    assert_eq!((groups.len(), omitted), (3, 0));
    for ((key, group), (team, _)) in groups.into_iter().zip(teams) {
        let alone = world.run::<super::Retention>(&request(&format!("paying & {team}"), None));
        assert_eq!((key, group.cohorts), (team.into(), alone.cohorts));
    }
    let (largest, omitted) = world.run::<super::Actives>(&ActivesRequest { by: by(2), ..actives(0..40) }).take_groups();
    assert_eq!(
        (Vec::from_iter(largest.into_iter().map(|(key, _)| key)), omitted),
        (vec!["team:b".into(), "team:c".into()], 1)
    );
}
