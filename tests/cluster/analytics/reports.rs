//! The router's own tests vary each report's options. These show the same definitions through real shards.

use std::{collections::BTreeMap, ops::Range};

use bitshard_proto::v1::{ActivesRequest, FunnelRequest, OverlapRequest, Period, RetentionRequest};
use bitshard_tests::Value;
use fastrand::Rng;
use jiff::{ToSpan, civil::date};

use super::{Clients, Members, numbers};

const DAYS: i32 = 42;
const FROM: &str = "2026-01-20";
const TO: &str = "2026-03-02";

fn key(event: &str, day: i32) -> String {
    format!("{event}:{}", date(2026, 1, 20) + day.days())
}

/// Users are spread over many chunks, and later days know of more of them, so keys differ in length.
struct Activity(BTreeMap<String, Members>);

impl Activity {
    async fn start() -> (Self, Clients) {
        let mut rng = Rng::with_seed(3);
        let mut some =
            |users: u64, odds: u32| (0..users).filter(|_| rng.u32(..odds) == 0).map(|user| user.pow(3)).collect();
        let mut sets = BTreeMap::from([("bots".to_owned(), some(60, 4))]);
        for day in (0..DAYS).filter(|&day| day != 9) {
            for (event, odds) in [("visit", 6), ("cart", 9), ("buy", 14)] {
                sets.insert(key(event, day), some(60 + 2 * day as u64, odds));
            }
        }
        let mut clients = Clients::open().await;
        clients.load(sets.clone()).await;
        (Self(sets), clients)
    }

    /// Those who are no bots, and did something on any of some days.
    fn who(&self, event: &str, days: Range<i32>) -> Members {
        &days.filter_map(|day| self.0.get(&key(event, day))).flatten().copied().collect::<Members>() - &self.0["bots"]
    }
}

fn column(rows: &Value, name: &str) -> Vec<u64> {
    rows.array().iter().map(|row| row.field(name).int() as u64).collect()
}

#[tokio::test]
async fn actives_agree_with_set_arithmetic() {
    let (activity, mut clients) = Activity::start().await;
    let (pattern, from_date, to_date, filter) = ("visit:%F".into(), FROM.into(), TO.into(), "~bots".into());
    let request = ActivesRequest { pattern, from_date, to_date, filter, ..Default::default() };
    let grpc = clients.grpc.actives(request).await.unwrap().into_inner();
    let resp = clients.resp.run(&format!("BITREPORT ACTIVES visit:%F {FROM} {TO} FILTER ~bots")).await;

    for (index, (name, width)) in [("dau", 1), ("wau", 7), ("mau", 30)].into_iter().enumerate() {
        let expected = Vec::from_iter((1..=DAYS).map(|end| activity.who("visit", end - width..end).len() as u64));
        assert_eq!(Vec::from_iter(grpc.days.iter().map(|day| [day.dau, day.wau, day.mau][index])), expected);
        assert_eq!(column(resp.field("days"), name), expected);
    }
    assert_eq!(grpc.total, activity.who("visit", 0..DAYS).len() as u64);
    let missing = grpc.missing.unwrap();
    assert!(missing.count == 30 && missing.keys.contains(&key("visit", 9)), "{missing:?}");
    assert_eq!(resp.field("missing").field("count").int(), 30);
}

#[tokio::test]
async fn retention_agrees_with_set_arithmetic() {
    let (activity, mut clients) = Activity::start().await;
    for (period, word, edges, joining, first_seen) in [
        (Period::Day, "DAY", Vec::from_iter(0..=DAYS), "visit", false),
        (Period::Week, "WEEK FIRSTSEEN", Vec::from_iter((0..=DAYS).step_by(7)), "cart", true),
        (Period::Month, "MONTH", vec![0, 12, 40, DAYS], "buy", false),
    ] {
        let periods: Vec<_> = edges.windows(2).map(|edge| edge[0]..edge[1]).collect();
        let cohort = |(index, days): (usize, &Range<i32>)| {
            let earlier = activity.who(joining, 0..if first_seen { days.start } else { 0 });
            let members = &activity.who(joining, days.clone()) - &earlier;
            let retained =
                periods[index..].iter().map(|days| (&members & &activity.who("visit", days.clone())).len() as u64);
            (members.len() as u64, Vec::from_iter(retained))
        };
        let expected: Vec<_> = periods.iter().enumerate().map(cohort).collect();

        let request = RetentionRequest {
            pattern: "visit:%F".into(),
            from_date: FROM.into(),
            to_date: TO.into(),
            filter: "~bots".into(),
            period: period.into(),
            cohort_pattern: format!("{joining}:%F"),
            first_seen,
            ..Default::default()
        };
        let grpc = clients.grpc.retention(request).await.unwrap().into_inner().cohorts;
        assert_eq!(Vec::from_iter(grpc.into_iter().map(|cohort| (cohort.size, cohort.retained))), expected);

        let line = format!("BITREPORT RETENTION visit:%F {FROM} {TO} COHORT {joining}:%F PERIOD {word} FILTER ~bots");
        let resp = clients.resp.run(&line).await;
        let cohort = |cohort: &Value| (cohort.field("size").int() as u64, numbers(cohort.field("retained")));
        assert_eq!(Vec::from_iter(resp.field("cohorts").array().iter().map(cohort)), expected);
    }
}

#[tokio::test]
async fn a_funnel_agrees_with_every_path_through_it() {
    let (activity, mut clients) = Activity::start().await;
    for (window, distinct_days) in [(1, false), (5, false), (5, true)] {
        let (on, gap) = (|event, day| activity.who(event, day..day + 1), i32::from(distinct_days));
        let mut reached = [activity.who("visit", 0..DAYS), Members::new(), Members::new()];
        for visit in 0..DAYS {
            for cart in visit + gap..visit + window {
                let carted = &on("visit", visit) & &on("cart", cart);
                reached[2].extend(&carted & &activity.who("buy", cart + gap..visit + window));
                reached[1].extend(carted);
            }
        }
        let expected = reached.map(|members| members.len() as u64);
        assert!(expected[2] > 0 && expected[2] < expected[1], "{expected:?}");

        let request = FunnelRequest {
            steps: vec!["visit:%F".into(), "cart:%F".into(), "buy:%F".into()],
            from_date: FROM.into(),
            to_date: TO.into(),
            filter: "~bots".into(),
            window_days: window as u32,
            distinct_days,
            ..Default::default()
        };
        let grpc = clients.grpc.funnel(request).await.unwrap().into_inner();
        assert_eq!(Vec::from_iter(grpc.steps.iter().map(|step| step.users)), expected);

        let order = if distinct_days { " DISTINCTDAYS" } else { "" };
        let line =
            format!("BITREPORT FUNNEL 3 visit:%F cart:%F buy:%F {FROM} {TO} WINDOW {window} FILTER ~bots{order}");
        assert_eq!(column(clients.resp.run(&line).await.field("steps"), "users"), expected);
    }
}

#[tokio::test]
async fn overlap_agrees_with_set_arithmetic() {
    let (activity, mut clients) = Activity::start().await;
    let events = ["visit", "cart", "buy"];
    let [a, b, c] = events.map(|event| activity.who(event, 0..7));
    let expressions = events.map(|event| format!("any(days({event}:%F,{FROM},2026-01-26))"));
    let pairs = [(&a, &b), (&a, &c), (&b, &c)].map(|(x, y)| ((x & y).len() as u64, (x | y).len() as u64));
    let (in_all, in_any) = ((&(&a & &b) & &c).len() as u64, (&(&a | &b) | &c).len() as u64);

    let request = OverlapRequest { expressions: expressions.to_vec(), filter: "~bots".into(), ..Default::default() };
    let grpc = clients.grpc.overlap(request).await.unwrap().into_inner();
    assert_eq!(grpc.sizes, [&a, &b, &c].map(|set| set.len() as u64));
    assert_eq!(Vec::from_iter(grpc.pairs.iter().map(|pair| (pair.in_both, pair.in_either))), pairs);
    assert_eq!((grpc.in_all, grpc.in_any, grpc.jaccard), (in_all, in_any, in_all as f64 / in_any as f64));

    let resp = clients.resp.run(&format!("BITREPORT OVERLAP 3 {} FILTER ~bots", expressions.join(" "))).await;
    assert_eq!(column(resp.field("pairs"), "in_both"), pairs.map(|(in_both, _)| in_both));
    assert_eq!(resp.field("jaccard").text().parse(), Ok(grpc.jaccard));
}
