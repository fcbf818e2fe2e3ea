//! A node is ready only when another node of its shard may be stopped.

use std::time::{Duration, Instant};

use bitshard_tests::{Cluster, Launch, Node, Options, Value, wait_until};

const SILENCE: Duration = Duration::from_secs(3);

fn options() -> Options {
    Options { node: Launch::default().env("BITSHARD_BLANK_READY_AFTER", "3s"), ..Options::patient() }
}

/// Watches a node for longer than a new one takes to become ready.
async fn assert_stays_unready(node: &mut Node) {
    node.started().await;
    let since = Instant::now();
    wait_until("the silence to pass", async || {
        assert!(!node.http.is_ok("/readyz").await);
        since.elapsed() > SILENCE * 3 / 2
    })
    .await;
}

#[tokio::test]
async fn a_blank_node_that_nobody_misses_becomes_ready() {
    let mut cluster = Cluster::empty(options());
    let node = cluster.add_node();
    cluster.nodes[node].ready().await;
}

#[tokio::test]
async fn a_wiped_node_is_ready_only_once_it_votes() {
    let mut cluster = Cluster::start_with(1, 3, options()).await;
    let (mut client, leader) = (cluster.resp().await, cluster.leader(0).await);
    client.run("SET key value").await;
    let wiped = &mut cluster.nodes[(leader + 1) % 3];
    wiped.wipe();
    wiped.start();
    wiped.ready().await;
    // A rollout would now go on to the next node.
    cluster.nodes[leader].kill();
    assert_eq!(client.run("GET key").await, Value::bulk("value"));
}

#[tokio::test]
async fn a_wiped_node_stays_unready_while_shard_0_cannot_enrol_it() {
    let mut cluster = Cluster::empty(options());
    let layout = [cluster.add_nodes(1), cluster.add_nodes(3)];
    cluster.apply(&layout).await;
    let wiped = if cluster.leader(1).await == 1 { 2 } else { 1 };
    cluster.nodes[0].kill();
    cluster.nodes[wiped].wipe();
    cluster.nodes[wiped].start();
    assert_stays_unready(&mut cluster.nodes[wiped]).await;

    cluster.nodes[0].start();
    cluster.nodes[wiped].ready().await;
}

#[tokio::test]
async fn the_only_node_of_a_shard_stays_unready_when_it_is_wiped() {
    let mut cluster = Cluster::start_with(2, 1, options()).await;
    cluster.routers[0].kill();
    cluster.nodes[1].wipe();
    cluster.nodes[1].start();
    assert_stays_unready(&mut cluster.nodes[1]).await;
}
