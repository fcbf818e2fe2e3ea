//! Thirty daily keys over 100M users.

use std::{cell::Cell, time::Duration};

use bitshard_tests::{Resp, Value};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::{
    days::{DENSE, Days, union_by_bitop, union_by_query},
    pair::{Pair, SETTLING, TRIALS, node_metric},
    table::{compare, compare_times, comparison, mb, median, quantile, timed},
};

const BUSY_BITOPS: usize = 60;

pub async fn dense() {
    let (mut pair, mut days) = unions("Dense month", DENSE).await;
    two_days(&mut pair, &mut days).await;
    retention(&mut pair, &mut days).await;
    let mut waits = [Duration::ZERO; 2];
    for (side, wait) in waits.iter_mut().enumerate() {
        pair.settle().await;
        *wait = getbit_during_bitops(pair.addresses()[side], &mut days.clone()).await;
    }
    compare_times("p99 of GETBIT while BITOPs run back to back", waits);
}

pub async fn other(title: &str, density: f64) {
    unions(title, density).await;
}

async fn unions(title: &str, density: f64) -> (Pair, Days) {
    let (mut days, mut pair) = (Days::month(density), Pair::start("everysec").await);
    comparison(title);
    let (before, mut load_times) = (pair.resident_bytes(), [Duration::ZERO; 2]);
    for (client, time) in pair.clients.iter_mut().zip(&mut load_times) {
        *time = timed(days.load(client)).await.1;
    }
    compare_times("Loading by SET", load_times);
    sleep(SETTLING).await;
    let [ours, theirs] = [0, 1].map(|side| pair.resident_bytes()[side].saturating_sub(before[side]));
    compare("Resident memory gained, 10 s later", mb(ours), mb(theirs), theirs as f64 / ours as f64);

    let keys = days.keys.clone();
    let bitop = async |client: &mut Resp| union_by_bitop(client, &keys).await;
    let query = async |client: &mut Resp| union_by_query(client, &keys).await;
    let unseen = || (days.touch_all(), days.union_count());
    compare_times("BITOP OR + BITCOUNT, first time asked", pair.race(TRIALS, unseen, bitop, bitop).await);
    assert_eq!(node_metric(&pair.cluster, "cache_hits_total").await, 0.0, "a cache had seen the data");
    let (mut first, mut second) = (Vec::new(), Vec::new());
    for _ in 0..TRIALS {
        let hits = node_metric(&pair.cluster, "cache_hits_total").await;
        first.push(pair.race(1, || (days.touch_all(), days.union_count()), query, bitop).await);
        assert_eq!(node_metric(&pair.cluster, "cache_hits_total").await, hits, "a cache had seen the data");
        second.push(pair.race(1, || (days.scatter(keys.len() - 1, 1000), days.union_count()), query, bitop).await);
    }
    let medians =
        |pairs: Vec<[Duration; 2]>| [0, 1].map(|side| median(&Vec::from_iter(pairs.iter().map(|pair| pair[side]))));
    compare_times("BITQUERY COUNT, first time asked", medians(first));
    compare_times("BITQUERY COUNT a second time, after 1,000 writes to today", medians(second));
    let today = || (days.scatter(keys.len() - 1, 1000), days.union_count());
    compare_times("BITQUERY COUNT each time after that, likewise", pair.race(TRIALS, today, query, bitop).await);
    (pair, days)
}

async fn two_days(pair: &mut Pair, days: &mut Days) {
    let mut other = 1;
    while shards_of(&mut pair.clients[0], &format!("{} & {}", days.keys[0], days.keys[other])).await == 1 {
        other += 1;
    }
    let (a, b) = (days.keys[0].clone(), days.keys[other].clone());
    let bitop = async |client: &mut Resp| {
        client.run_all([format!("BITOP AND both {a} {b}"), "BITCOUNT both".into()]).await[1].int()
    };
    let query = async |client: &mut Resp| client.call(&["BITQUERY", "COUNT", &format!("{a} & {b}")]).await.int();
    let mut unseen = || (days.touch_all(), days.both_count(0, other));
    compare_times("Two days on two shards, BITOP AND + BITCOUNT", pair.race(TRIALS, &mut unseen, bitop, bitop).await);
    compare_times("The same by BITQUERY COUNT", pair.race(TRIALS, &mut unseen, query, bitop).await);
}

async fn shards_of(client: &mut Resp, expression: &str) -> usize {
    client.call(&["BITQUERY", "EXPLAIN", expression]).await.field("shards").array().len()
}

/// Each day is a cohort, so the matrix is a triangle of 465 counts.
async fn retention(pair: &mut Pair, days: &mut Days) {
    let cells: Vec<(usize, usize)> =
        (0..30).flat_map(|cohort| (cohort..30).map(move |later| (cohort, later))).collect();
    let keys = days.keys.clone();
    let report = async |client: &mut Resp| {
        let report = client.run("BITREPORT RETENTION dau:%F 2026-03-01 2026-03-30").await;
        report.field("cohorts").array().iter().flat_map(|cohort| cohort.field("retained").ints()).collect::<Vec<_>>()
    };
    let pipeline = async |client: &mut Resp| {
        let commands = cells
            .iter()
            .flat_map(|&(a, b)| [format!("BITOP AND both {} {}", keys[a], keys[b]), "BITCOUNT both".into()]);
        client.run_all(commands).await.chunks(2).map(|replies| replies[1].int()).collect()
    };
    let unseen = || (days.touch_all(), cells.iter().map(|&(a, b)| days.both_count(a, b)).collect());
    compare_times("30 × 30 retention, first time asked", pair.race(3, unseen, report, pipeline).await);
}

/// One GETBIT a millisecond, or as soon after as the last has been answered.
async fn getbit_during_bitops(address: &str, days: &mut Days) -> Duration {
    let (mut combiner, mut reader) = (Resp::connect(address).await, Resp::connect(address).await);
    let (is_done, mut waits) = (Cell::new(false), Vec::new());
    let combine = async {
        for _ in 0..BUSY_BITOPS {
            let bitop = format!("BITOP OR union {}", days.keys.join(" "));
            let replies = combiner.run_all(days.touch_once_each().into_iter().chain([bitop])).await;
            assert_eq!(replies.last(), Some(&Value::Int(days.values[0].len() as i64)));
        }
        is_done.set(true);
    };
    let read = async {
        let mut ticks = interval(Duration::from_millis(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // On the shard that evaluates, which is the busiest.
        assert!(reader.run("SETBIT {union}flag 7 1").await.int() <= 1);
        while !is_done.get() {
            ticks.tick().await;
            let (bit, wait) = timed(reader.run("GETBIT {union}flag 7")).await;
            assert_eq!(bit, Value::Int(1));
            waits.push(wait);
        }
    };
    tokio::join!(combine, read);
    quantile(&waits, 0.99)
}
