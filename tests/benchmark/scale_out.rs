//! What predicts a speed-up from more machines, measured on one: each node's share of the work, and the throughput when
//! every node is held to the same small share of a core.

use std::{fs, time::Duration};

use bitshard_tests::Cluster;
use tokio::time::sleep;

use crate::{
    cap::Cap,
    days::{DENSE, Days, USERS, union_by_query},
    pair::{BETWEEN_TRIALS, TRIALS, cluster, node_metric, run_ok},
    small::{Work, rate},
    table::{figure, heading, mb, median, ms, per_second, row, timed},
};

/// Of each period, a capped node may run this long: a twentieth of a core.
const QUOTA_MICROS: u32 = 1000;
const PERIOD_MICROS: u32 = 20_000;
const SHARDS: [usize; 4] = [1, 2, 4, 8];

/// Each node's processor time so far, in the threads that it still has.
fn cpu_times(cluster: &Cluster) -> Vec<Duration> {
    let of_thread = |thread: fs::DirEntry| {
        let figures = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        Some(Duration::from_nanos(figures.split(' ').next()?.parse().ok()?))
    };
    let threads = |pid: u32| fs::read_dir(format!("/proc/{pid}/task")).expect("the node is running").flatten();
    cluster.nodes.iter().map(|node| threads(node.pid()).filter_map(of_thread).sum()).collect()
}

fn busiest_since(cluster: &Cluster, before: &[Duration]) -> Duration {
    let spent = cpu_times(cluster).into_iter().zip(before).map(|(now, then)| now.saturating_sub(*then));
    spent.max().expect("there are nodes")
}

/// All the bytes that have passed between processes, with their packets' headers.
fn loopback_bytes() -> u64 {
    let devices = fs::read_to_string("/proc/net/dev").expect("this is Linux");
    let figures = devices.lines().find_map(|line| line.trim_start().strip_prefix("lo:"));
    figures.and_then(|figures| figures.split_whitespace().next()?.parse().ok()).expect("there is a loopback device")
}

pub async fn run() {
    let title = "Dense month's count, first time asked";
    heading(&[title, "largest node's memory", "busiest node's CPU", "bytes moved", "capped: time"]);
    for users in [USERS, 10 * USERS] {
        let mut days = Days::new(30, users, DENSE);
        for shards in SHARDS {
            queries(&format!("{}M users, {shards} shards", users / 1_000_000), shards, &mut days).await;
        }
    }
    heading(&["Pipelined increments", "busiest node's CPU a write", "capped: writes"]);
    for shards in SHARDS {
        writes(shards).await;
    }
}

async fn queries(title: &str, shards: usize, days: &mut Days) {
    let cluster = cluster(shards, 1, "everysec").await;
    let mut client = cluster.resp().await;
    days.load(&mut client).await;
    let memory = cluster.status().await.shards.iter().map(|shard| shard.memory_bytes).max().expect("there are shards");
    // Returns the medians of the busiest node's processor time, the bytes moved, and the time.
    let mut measure = async |trials: usize| {
        let (mut cpu, mut bytes, mut times) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..trials {
            run_ok(&mut client, &days.touch_all()).await;
            let expected = days.union_count();
            sleep(BETWEEN_TRIALS).await;
            let (bytes_before, cpu_before) = (loopback_bytes(), cpu_times(&cluster));
            let (count, time) = timed(union_by_query(&mut client, &days.keys)).await;
            cpu.push(busiest_since(&cluster, &cpu_before));
            bytes.push(loopback_bytes() - bytes_before);
            times.push(time);
            assert_eq!(count, expected);
        }
        (median(&cpu), median(&bytes), median(&times))
    };
    let (cpu, bytes, _) = measure(TRIALS).await;
    let _caps = cap(&cluster);
    let (_, _, capped) = measure(3).await;
    assert_eq!(node_metric(&cluster, "cache_hits_total").await, 0.0, "a cache had seen the data");
    row(&[title, &mb(memory), &ms(cpu), &format!("{} kB", bytes / 1000), &ms(capped)]);
}

async fn writes(shards: usize) {
    let cluster = cluster(shards, 1, "everysec").await;
    let (address, before, writes) = (&cluster.routers[0].resp_address, cpu_times(&cluster), 1_920_000);
    rate(address, Work::Increment, 64, writes).await;
    let micros = busiest_since(&cluster, &before).as_secs_f64() * 1e6 / writes as f64;
    let _caps = cap(&cluster);
    let capped = rate(address, Work::Increment, 64, 320_000 * shards.min(4)).await;
    row(&[&format!("{shards} shards"), &format!("{} µs", figure(micros)), &per_second(capped)]);
}

fn cap(cluster: &Cluster) -> Vec<Cap> {
    cluster.nodes.iter().map(|node| Cap::on_cpu(node.pid(), QUOTA_MICROS, PERIOD_MICROS)).collect()
}
