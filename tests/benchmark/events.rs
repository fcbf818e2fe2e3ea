//! Events marked as bitmapist does: one MULTI of four SETBITs, on keys that every client shares.

use std::{cell::Cell, time::Duration};

use bitshard_tests::{Resp, Value};
use futures_util::future::join_all;

use crate::{
    days::{DENSE, Days, USERS, union_by_query},
    pair::{Pair, run_ok},
    table::{compare, comparison, heading, median, ms, per_second, quantile, row, timed},
};

const CONNECTIONS: usize = 50;
const RUNS: usize = 5;
const EVENTS: usize = 40_000;
const QUERIES: usize = 40;
/// The third is the last day of [`Days::month`].
const KEYS: [&str; 4] = ["dau:2026-03", "dau:2026-W14", "dau:2026-03-30", "dau:2026-03-30T12"];

/// Marks one event after another from each connection, while `next_user` gives users. Returns each event's wait.
async fn mark(address: &str, next_user: impl Fn() -> Option<usize>) -> Vec<Duration> {
    let work = async || {
        let (mut client, mut waits) = (Resp::connect(address).await, Vec::new());
        while let Some(user) = next_user() {
            let bits = KEYS.map(|key| format!("SETBIT {key} {user} 1"));
            let commands = ["MULTI".to_owned()].into_iter().chain(bits).chain(["EXEC".to_owned()]);
            let (replies, wait) = timed(client.run_all(commands)).await;
            assert_eq!(replies[KEYS.len() + 1].ints().len(), KEYS.len());
            waits.push(wait);
        }
        waits
    };
    join_all((0..CONNECTIONS).map(|_| work())).await.concat()
}

/// Counts the users off in an order that jumps about, and repeats none.
fn next_of(count: &Cell<usize>) -> usize {
    count.replace(count.get() + 1) * 7_368_787 % USERS
}

async fn rate(address: &str) -> f64 {
    let (mut client, marked) = (Resp::connect(address).await, Cell::new(0));
    run_ok(&mut client, &[format!("DEL {}", KEYS.join(" "))]).await;
    let time = timed(mark(address, || (marked.get() < EVENTS).then(|| next_of(&marked)))).await.1;
    let counts = client.run_all(KEYS.map(|key| format!("BITCOUNT {key}"))).await;
    assert_eq!(counts, [EVENTS as i64; KEYS.len()].map(Value::Int));
    EVENTS as f64 / time.as_secs_f64()
}

pub async fn run() {
    let (mut pair, mut rates) = (Pair::start("always").await, [Vec::new(), Vec::new()]);
    comparison("Events");
    for side in [0, 1].repeat(RUNS) {
        pair.settle().await;
        rates[side].push(rate(pair.addresses()[side]).await);
    }
    let [ours, theirs] = rates.map(|rates| median(&rates));
    compare("MULTI of four SETBITs, fsync always", per_second(ours), per_second(theirs), ours / theirs);
    beside_queries(pair).await;
}

/// Marks events flat out: first alone, and then while the dense month is counted again and again.
async fn beside_queries(mut pair: Pair) {
    let (days, address, marked) = (Days::month(DENSE), pair.addresses()[0].to_owned(), Cell::new(0));
    days.load(&mut pair.clients[0]).await;
    pair.settle().await;
    let alone = mark(&address, || (marked.get() < EVENTS).then(|| next_of(&marked))).await;

    let (is_done, mut times, mut counts) = (Cell::new(false), Vec::new(), vec![days.union_count()]);
    let count = async {
        for _ in 0..QUERIES {
            let (count, time) = timed(union_by_query(&mut pair.clients[0], &days.keys)).await;
            counts.push(count);
            times.push(time);
        }
        is_done.set(true);
    };
    let (beside, ()) = tokio::join!(mark(&address, || (!is_done.get()).then(|| next_of(&marked))), count);
    assert!(counts.is_sorted() && counts[QUERIES] <= counts[0] + marked.get() as i64);

    heading(&["Events flat out on today's key", "Median", "p99", "Worst"]);
    for (title, times) in
        [("An event, alone", alone), ("An event, beside queries", beside), ("The month's count", times)]
    {
        let [median, p99, worst] = [0.5, 0.99, 1.0].map(|share| ms(quantile(&times, share)));
        row(&[title, &median, &p99, &worst]);
    }
}
