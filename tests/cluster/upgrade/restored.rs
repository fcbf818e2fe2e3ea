//! A follower is restored from an older copy of its folder, in a shard that runs both releases.

use bitshard_tests::{Cluster, Launch, Options, Value};

use super::{first_release, relaunch};

async fn old_shard() -> Cluster {
    let old = Launch::default().program(first_release("bitshard"));
    Cluster::start_with(1, 3, Options { node: old, ..Options::patient() }).await
}

/// Takes a follower back to before a write, and returns whether it has another id once it has caught up.
async fn returns_as_another_node(cluster: &mut Cluster, follower: usize) -> bool {
    let (mut client, leader) = (cluster.resp().await, cluster.leader(0).await);
    let copy = cluster.nodes[follower].copy_data().await;
    assert_eq!(client.run("SET key value").await, Value::ok());
    // A debug build of the first release panics if it has new entries for a follower that has reverted. Without a
    // router, it gets none.
    cluster.routers[0].kill();
    cluster.settled(0).await;
    let before = cluster.status().await.shards.remove(0).replicas;
    cluster.nodes[follower].restore_data(&copy);
    cluster.nodes[follower].start();
    cluster.nodes[follower].ready().await;
    let after = cluster.status().await.shards.remove(0).replicas;
    cluster.nodes[leader].kill();
    cluster.routers[0].start();
    cluster.routers[0].ready().await;
    assert_eq!(cluster.resp().await.run("GET key").await, Value::bulk("value"));
    after.iter().any(|now| before.iter().all(|old| old.id != now.id))
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn a_new_follower_notices_under_an_old_leader() {
    let mut cluster = old_shard().await;
    let follower = (cluster.leader(0).await + 1) % 3;
    relaunch(&mut cluster, follower, Launch::default()).await;
    assert!(returns_as_another_node(&mut cluster, follower).await);
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn an_old_follower_catches_up_under_a_new_leader() {
    let mut cluster = old_shard().await;
    for node in [0, 1] {
        relaunch(&mut cluster, node, Launch::default()).await;
    }
    // If it leads, it hands over.
    let old = cluster.nodes[2].launch.clone();
    relaunch(&mut cluster, 2, old).await;
    assert!(!returns_as_another_node(&mut cluster, 2).await);
}
