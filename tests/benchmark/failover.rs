//! The longest that a request waits while a leader is killed, nodes restart, or slots move.

use std::{cell::Cell, time::Duration};

use bitshard_tests::{Cluster, Resp};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{
    days::{DENSE, Days},
    pair::{cluster, node_metric},
    table::{heading, mb, median, ms, quantile, row, timed},
};

const WRITERS: usize = 16;
/// The load runs this long before and after what is measured.
const MARGIN: Duration = Duration::from_millis(300);

/// Runs `event` while clients increment counters, and returns their longest wait. Each reply must be the next number.
async fn longest_wait(cluster: &mut Cluster, event: impl AsyncFnOnce(&mut Cluster)) -> Duration {
    let (address, is_over) = (cluster.routers[0].resp_address.clone(), Cell::new(false));
    let write = async |writer: usize| {
        let (mut client, mut longest) = (Resp::connect(&address).await, Duration::ZERO);
        let keys: Vec<String> = (0..16).map(|key| format!("counter:{writer}:{key}")).collect();
        client.run(&format!("DEL {}", keys.join(" "))).await.int();
        for (turn, key) in keys.iter().cycle().enumerate().take_while(|_| !is_over.get()) {
            let (reply, wait) = timed(client.run(&format!("BITFIELD {key} INCRBY u32 0 1"))).await;
            assert_eq!(reply.ints(), [(turn / keys.len() + 1) as i64]);
            longest = longest.max(wait);
        }
        longest
    };
    let event = async {
        sleep(MARGIN).await;
        event(cluster).await;
        sleep(MARGIN).await;
        is_over.set(true);
    };
    tokio::join!(join_all((0..WRITERS).map(write)), event).0.into_iter().max().expect("there are writers")
}

fn report(title: &str, times: &[Duration]) {
    row(&[title, &times.len().to_string(), &ms(median(times)), &ms(quantile(times, 1.0))]);
}

pub async fn run() {
    heading(&["Under 16 writers, fsync always", "runs", "median", "worst"]);
    let (mut replicated, mut waits) = (cluster(2, 3, "always").await, Vec::new());
    for shard in [0, 1].repeat(10) {
        let leader = replicated.leader(shard).await;
        waits.push(longest_wait(&mut replicated, async |cluster| cluster.nodes[leader].kill()).await);
        replicated.nodes[leader].start();
        replicated.nodes[leader].ready().await;
    }
    report("Longest wait when a leader is killed", &waits);

    let mut waits = Vec::new();
    for _ in 0..5 {
        let restart_all = async |cluster: &mut Cluster| {
            for node in &mut cluster.nodes {
                node.stop().await;
                node.start();
                node.ready().await;
            }
        };
        waits.push(longest_wait(&mut replicated, restart_all).await);
    }
    report("Longest wait in a rolling restart of six nodes", &waits);
    drop(replicated);
    for replicas in [1, 3] {
        moves(replicas).await;
    }
    catch_up().await;
}

async fn moves(replicas: usize) {
    let mut cluster = cluster(1, replicas, "always").await;
    Days::new(200, 8_400_000, DENSE).load(&mut cluster.resp().await).await;
    let layout = [cluster.layout[0].clone(), cluster.add_nodes(replicas)];
    let (mut waits, mut times) = (Vec::new(), Vec::new());
    for shards in [2, 1].repeat(3) {
        let resize = async |cluster: &mut Cluster| times.push(timed(cluster.apply(&layout[..shards])).await.1);
        waits.push(longest_wait(&mut cluster, resize).await);
    }
    let moved = mb(node_metric(&cluster, "moved_bytes_total").await as u64 / times.len() as u64);
    report(&format!("`cluster apply` that moves {moved}, shards of {replicas}"), &times);
    report("Longest wait meanwhile", &waits);
}

async fn catch_up() {
    let mut cluster = cluster(1, 3, "always").await;
    let (days, mut client) = (Days::new(48, 100_000_000, DENSE), cluster.resp().await);
    // Enough that the log has been purged, so that only a snapshot can serve.
    for _ in 0..3 {
        days.load(&mut client).await;
    }
    let (mut waits, mut times) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let (wiped, layout) = ((cluster.leader(0).await + 1) % 3, cluster.layout.clone());
        let replace = async |cluster: &mut Cluster| {
            cluster.nodes[wiped].wipe();
            cluster.nodes[wiped].start();
            times.push(timed(cluster.apply(&layout)).await.1);
        };
        waits.push(longest_wait(&mut cluster, replace).await);
        cluster.nodes[wiped].logged("installing a snapshot").await;
    }
    report(
        &format!("A wiped replica gets {} and votes again", mb(cluster.status().await.shards[0].memory_bytes)),
        &times,
    );
    report("Longest wait meanwhile", &waits);
}
