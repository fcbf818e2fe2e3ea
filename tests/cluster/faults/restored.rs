//! A node whose folder is replaced by an older copy. `in_process::reversion` has the cases in which the order matters.

use bitshard_tests::{Cluster, Launch, Load, Options, Value, wait_until};

use crate::{assert_holds, noise, set};

/// Starts a node on its older copy, and waits until it votes under another id.
async fn assert_returns_as_another_node(cluster: &mut Cluster, node: usize) {
    let address = cluster.nodes[node].address.clone();
    let before = cluster.status().await.shards.remove(0).replicas;
    cluster.nodes[node].start();
    cluster.nodes[node].logged("to return as a learner").await;
    cluster.nodes[node].ready().await;
    wait_until("its old id to be retired", async || {
        let replicas = cluster.status().await.shards.remove(0).replicas;
        replicas.iter().filter(|now| now.address == address).all(|now| before.iter().all(|old| old.id != now.id))
    })
    .await;
}

#[tokio::test]
async fn a_restored_follower_catches_up_though_the_log_has_been_purged() {
    let mut cluster = Cluster::start_with(1, 3, Options::patient()).await;
    let (mut client, leader) = (cluster.resp().await, cluster.leader(0).await);
    let (follower, load) = ((leader + 1) % 3, Load::start(&cluster).await);
    let copy = cluster.nodes[follower].copy_data().await;
    for round in 0..16 {
        set(&mut client, "large", &noise(round, 3 << 20)).await;
    }
    for node in &cluster.nodes {
        let first = node.data.join("log/r-00_000_000_000_000_000_000.wal");
        wait_until("the log to be purged", async || !first.exists()).await;
    }
    cluster.nodes[follower].restore_data(&copy);
    assert_returns_as_another_node(&mut cluster, follower).await;
    cluster.nodes[leader].kill();
    assert_holds(&mut client, "large", &noise(15, 3 << 20)).await;
    load.finish().await;
}

#[tokio::test]
async fn a_restored_node_is_noticed_at_feature_level_1_without_a_new_file() {
    let node = Launch::default().flags(["--max-feature-level", "1"]);
    let mut cluster = Cluster::start_with(1, 3, Options { node, ..Options::patient() }).await;
    let (mut client, follower) = (cluster.resp().await, (cluster.leader(0).await + 1) % 3);
    let copy = cluster.nodes[follower].copy_data().await;
    assert_eq!(client.run("SET key value").await, Value::ok());
    cluster.settled(0).await;
    cluster.nodes[follower].restore_data(&copy);
    assert_returns_as_another_node(&mut cluster, follower).await;
    assert!(cluster.nodes.iter().all(|node| !node.data.join("testimony").exists()));
}
