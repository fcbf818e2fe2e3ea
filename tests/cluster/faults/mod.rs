//! Losing nodes of replicated shards.

mod disk;
mod full_disk;
mod network;
mod restored;
mod seeded;

use bitshard_tests::{Cli, Cluster, Folder, Hooks, Load, Options, Value, wait_until};

use crate::{assert_holds, noise, set};

#[tokio::test]
async fn clients_see_no_error_when_leaders_are_killed_paused_or_stopped() {
    let mut cluster = Cluster::start_with(2, 3, Options::patient()).await;
    cluster.add_router().await;
    let load = Load::start(&cluster).await;
    for shard in [0, 1] {
        let leader = cluster.leader(shard).await;
        cluster.nodes[leader].kill();
        load.progress().await;
        cluster.nodes[leader].start();
        cluster.nodes[leader].ready().await;

        let leader = cluster.leader(shard).await;
        cluster.nodes[leader].pause();
        load.progress().await;
        cluster.nodes[leader].resume();
    }
    for node in &mut cluster.nodes {
        node.stop().await;
        node.start();
        node.ready().await;
        load.progress().await;
    }
    load.finish().await;
}

#[tokio::test]
async fn a_wiped_replica_returns_as_another_node_and_catches_up_from_a_snapshot() {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(1, 3, hooks.on(Options::patient())).await;
    let (mut client, load) = (cluster.resp().await, Load::start(&cluster).await);
    for round in 0..16 {
        set(&mut client, "large", &noise(round, 3 << 20)).await;
    }
    let leader = cluster.leader(0).await;
    for node in &cluster.nodes {
        let first = node.data.join("log/r-00_000_000_000_000_000_000.wal");
        wait_until("the log to be purged", async || node.data.join("snapshot").exists() && !first.exists()).await;
    }
    let (wiped, ids) = ((leader + 1) % 3, cluster.status().await.shards.remove(0).replicas);
    cluster.nodes[wiped].wipe();
    hooks.pause_at("receiving-snapshot");
    cluster.nodes[wiped].start();
    hooks.reached("receiving-snapshot").await;
    load.progress().await;
    cluster.nodes[wiped].kill();
    hooks.resume("receiving-snapshot");
    cluster.nodes[wiped].start();
    cluster.nodes[wiped].logged("installing a snapshot").await;
    wait_until("it to vote", async || {
        let replicas = cluster.status().await.shards.remove(0).replicas;
        replicas.len() == 3 && replicas[2].role == "follower" && ids.iter().all(|old| old.id != replicas[2].id)
    })
    .await;
    // Its data is all that is left.
    cluster.apply(&[vec![wiped]]).await;
    assert_holds(&mut client, "large", &noise(15, 3 << 20)).await;
    load.finish().await;
}

#[tokio::test]
async fn timings_that_disagree_stop_a_node_at_once() {
    let folder = Folder::new();
    let node = || Cli::new(["node", "--listen", "127.0.0.1:0", "--data", &folder.join("data")]);
    let said = node().args(["--heartbeat-interval", "200ms"]).fails().await;
    assert!(said.contains("--election-timeout-min (300ms) must be at least twice --heartbeat-interval"), "{said}");
    let said = node().env("BITSHARD_ELECTION_TIMEOUT_MIN", "1s").fails().await;
    assert!(said.contains("--election-timeout-max (570ms) must be above --election-timeout-min (1000ms)"), "{said}");
}

#[tokio::test]
async fn a_minority_refuses_reads_and_writes() {
    let mut cluster = Cluster::start_with(1, 3, Options::with_timeout("2s")).await;
    let (mut client, leader) = (cluster.resp().await, cluster.leader(0).await);
    client.run("SET key value").await;
    (0..3).filter(|&node| node != leader).for_each(|node| cluster.nodes[node].kill());
    assert!(client.run("GET key").await.error().starts_with("UNAVAILABLE shard 0"));
    wait_until("it to stop leading", async || cluster.status().await.shards[0].leader.is_none()).await;
    assert!(client.run("SET key other").await.error().starts_with("UNAVAILABLE shard 0"));
    assert!(!cluster.nodes[leader].http.is_ok("/readyz").await);

    cluster.nodes[(leader + 1) % 3].start();
    wait_until("it to serve again", async || client.run("GET key").await == Value::bulk("value")).await;
}

#[tokio::test]
async fn without_shard_0_the_others_serve_and_a_router_can_start() {
    let mut cluster = Cluster::start_with(3, 1, Options::patient()).await;
    let (a, b) = (cluster.key_on(1, "a").await, cluster.key_on(2, "b").await);
    cluster.nodes[0].kill();
    cluster.nodes[1].restart();
    let router = cluster.add_router().await;
    let commands = [format!("SETBIT {a} 9 1"), format!("BITOP OR {b} {a}"), format!("BITCOUNT {b}")];
    assert_eq!(cluster.routers[router].resp().await.run_all(commands).await, [0, 2, 1].map(Value::Int));
    assert_eq!(cluster.status().await.shards[0].replicas[0].role, "unreachable");
}

#[tokio::test]
async fn the_cache_is_not_stale_after_a_failover_or_a_move() {
    let mut cluster = Cluster::start_with(2, 3, Options::patient()).await;
    let (far, home) = (cluster.key_on(1, "a").await, cluster.key_on(0, "z").await);
    let (mut client, layout) = (cluster.resp().await, cluster.layout.clone());
    let (count, add) = (format!("BITQUERY COUNT {far}|{home}"), format!("BITCLAIM {far}"));
    assert_eq!(client.run_all([&add, &count]).await[1], Value::Int(1));
    let explained = client.run(&format!("BITQUERY EXPLAIN {far}|{home}")).await;
    assert_eq!(explained.field("shards").array()[1].field("cached"), &Value::Int(1));

    let leader = cluster.leader(1).await;
    cluster.nodes[leader].restart();
    assert_eq!(client.run_all([&add, &count]).await[1], Value::Int(2));
    cluster.apply(&layout[..1]).await;
    client.run(&add).await;
    cluster.apply(&layout).await;
    assert_eq!(client.run(&count).await, Value::Int(3));
}
