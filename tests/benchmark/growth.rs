//! Time and memory at the usual size, and at ten times that.

use std::time::Duration;

use bitshard_tests::{Cluster, Value};
use tokio::time::sleep;

use crate::{
    days::{DENSE, Days, USERS, union_by_bitop, union_by_query},
    pair::{Pair, SETTLING, cluster, resident_bytes, run_ok},
    table::{figure, heading, median, ms, row, timed},
};

const BATCH: usize = 100_000;

/// From killing every node until all keys can be counted again.
async fn restart(cluster: &mut Cluster) -> Duration {
    let keys = cluster.resp().await.run("DBSIZE").await;
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    let start_all = async {
        cluster.nodes.iter_mut().for_each(|node| node.start());
        for node in &mut cluster.nodes {
            node.ready().await;
        }
        assert_eq!(cluster.resp().await.run("DBSIZE").await, keys);
    };
    timed(start_all).await.1
}

pub async fn run() {
    heading(&["Dense days, first time asked", "BITQUERY COUNT", "BITOP OR + BITCOUNT", "restart"]);
    for (title, days, users) in
        [("30 days of 100M", 30, USERS), ("30 of 1,000M", 30, 10 * USERS), ("300 of 100M", 300, USERS)]
    {
        dense(title, Days::new(days, users, DENSE)).await;
    }
    heading(&["A key a user, of 31 bits", "load", "bytes a key", "restart", "Redis's load", "Redis's bytes a key"]);
    for keys in [1_000_000, 10_000_000] {
        small_keys(keys).await;
    }
    heading(&["A dictionary of UUIDs", "load", "bytes an id, resident", "by MEMORY USAGE", "restart"]);
    for names in [1_000_000, 10_000_000] {
        dictionary(names).await;
    }
}

async fn dense(title: &str, mut days: Days) {
    let mut cluster = cluster(3, 1, "everysec").await;
    let mut client = cluster.resp().await;
    days.load(&mut client).await;
    sleep(SETTLING).await;
    let mut times = [Vec::new(), Vec::new()];
    for way in [0, 1].repeat(5) {
        run_ok(&mut client, &days.touch_all()).await;
        let expected = days.union_count();
        let (count, time) = match way {
            0 => timed(union_by_query(&mut client, &days.keys)).await,
            _ => timed(union_by_bitop(&mut client, &days.keys)).await,
        };
        assert_eq!(count, expected);
        times[way].push(time);
    }
    row(&[title, &ms(median(&times[0])), &ms(median(&times[1])), &ms(restart(&mut cluster).await)]);
}

async fn small_keys(keys: usize) {
    let mut pair = Pair::start("everysec").await;
    let (before, mut times) = (pair.resident_bytes(), [Duration::ZERO; 2]);
    for (client, time) in pair.clients.iter_mut().zip(&mut times) {
        for first in (0..keys).step_by(BATCH) {
            let commands: Vec<String> =
                (first..first + BATCH).map(|user| format!("SETBIT user:{user}:2026-03 30 1")).collect();
            *time += timed(run_ok(client, &commands)).await.1;
        }
        assert_eq!(client.run("DBSIZE").await, Value::Int(keys as i64));
    }
    sleep(SETTLING).await;
    let [ours, theirs] = [0, 1].map(|side| figure((pair.resident_bytes()[side] - before[side]) as f64 / keys as f64));
    let restart = ms(restart(&mut pair.cluster).await);
    row(&[&format!("{}M keys", keys / 1_000_000), &ms(times[0]), &ours, &restart, &ms(times[1]), &theirs]);
}

async fn dictionary(names: usize) {
    let (mut cluster, mut random) = (cluster(3, 1, "everysec").await, fastrand::Rng::with_seed(1));
    let (mut client, before, mut time) = (cluster.resp().await, resident_bytes(&cluster), Duration::ZERO);
    for first in (0..names).step_by(BATCH / 10) {
        let uuid = |hex: String| [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        let uuids = (0..BATCH / 10).map(|_| uuid(format!("{:032x}", random.u128(..))));
        let command: Vec<String> = ["BITDICT", "ASSIGN", "users"].map(String::from).into_iter().chain(uuids).collect();
        let (offsets, took) = timed(client.call(&command)).await;
        assert!(offsets.ints().into_iter().eq((first as i64..).take(BATCH / 10)));
        time += took;
    }
    sleep(SETTLING).await;
    let bytes = [resident_bytes(&cluster) - before, client.run("MEMORY USAGE users").await.int() as u64];
    let [resident, counted] = bytes.map(|bytes| figure(bytes as f64 / names as f64));
    row(&[&format!("{}M ids", names / 1_000_000), &ms(time), &resident, &counted, &ms(restart(&mut cluster).await)]);
}
