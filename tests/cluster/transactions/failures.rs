//! Routers and shards that fail in the middle of a transaction. The home of each is its highest shard.

use std::cell::Cell;

use bitshard_tests::{Cluster, Hooks, Launch, Options, Resp, Value, wait_until};
use futures_util::future::join_all;

use super::{await_no_locks, exec, keys_across, total};
use crate::noise;

fn set_all(keys: &[String], value: &str) -> String {
    keys.iter().fold("MSET".into(), |line, key| format!("{line} {key} {value}"))
}

async fn assert_all(client: &mut Resp, keys: &[String], value: &str) {
    assert_eq!(client.run(&format!("MGET {}", keys.join(" "))).await.array(), vec![Value::bulk(value); keys.len()]);
}

/// Sends a command that nobody will wait for.
async fn send(client: &mut Resp, line: &str) {
    client.send_raw(format!("{line}\r\n").as_bytes()).await.unwrap();
}

/// Starts an MSET of two shards' keys, and stops it once the first shard has prepared, or the second has decided too.
async fn stop_halfway(cluster: &Cluster, hooks: &Hooks, keys: &[String], is_decided: bool) -> Resp {
    let mut client = cluster.resp().await;
    client.run(&set_all(keys, "old")).await;
    assert_all(&mut client, keys, "old").await;
    let step = if is_decided { "decided" } else { "prepared" };
    // The home would tell the first shard of a commit by itself.
    hooks.pause_at("settling");
    hooks.pause_at(step);
    send(&mut client, &set_all(keys, "new")).await;
    hooks.reached(step).await;
    client
}

#[tokio::test]
async fn the_shards_end_a_transaction_whose_router_has_died() {
    for is_decided in [false, true] {
        let hooks = Hooks::default();
        let mut cluster = Cluster::start_with(2, 1, hooks.on(Options::patient())).await;
        let (keys, other) = (keys_across(&cluster, "key").await, cluster.add_router().await);
        let _client = stop_halfway(&cluster, &hooks, &keys, is_decided).await;
        cluster.routers[0].kill();
        hooks.resume(if is_decided { "decided" } else { "prepared" });
        hooks.resume("settling");
        assert_all(&mut cluster.routers[other].resp().await, &keys, if is_decided { "new" } else { "old" }).await;
        await_no_locks(&cluster).await;
        assert_eq!(total(&cluster, "aborted_transactions").await, u64::from(!is_decided));
        let home = &cluster.nodes[1].http;
        wait_until("the home to forget", async || home.metric("bitshard_node_unconfirmed_commits", &[]).await == 0.0)
            .await;
    }
}

#[tokio::test]
async fn a_router_that_was_given_up_cannot_commit_and_starts_again() {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(2, 1, hooks.on(Options::patient())).await;
    let (keys, other) = (keys_across(&cluster, "key").await, cluster.add_router().await);
    let mut client = stop_halfway(&cluster, &hooks, &keys, false).await;
    cluster.routers[0].pause();
    hooks.resume("prepared");
    hooks.resume("settling");
    assert_all(&mut cluster.routers[other].resp().await, &keys, "old").await;
    cluster.routers[0].resume();
    assert_eq!(client.read().await.unwrap(), Value::ok());
    assert_all(&mut client, &keys, "new").await;
}

#[tokio::test]
async fn a_home_that_is_down_blocks_only_its_transactions_keys_and_its_decision_outlasts_every_crash() {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(3, 1, hooks.on(Options::with_timeout("2s"))).await;
    let (keys, others) = (keys_across(&cluster, "key").await, keys_across(&cluster, "other").await);
    let mut client = stop_halfway(&cluster, &hooks, &keys[..2], true).await;
    cluster.nodes[1].kill();
    hooks.resume("decided");
    hooks.resume("settling");
    assert!(client.read().await.unwrap().error().starts_with("TIMEOUT outcome unknown"));

    let replies = client.run_all([format!("SET {} lost", keys[0]), format!("SET {} kept", others[0])]).await;
    assert!(replies[0].error().starts_with("UNAVAILABLE shard 0 is unavailable: a key is locked"), "{replies:?}");
    assert_eq!(replies[1], Value::ok());
    assert_eq!(exec(&mut client, [0, 2].map(|at| format!("APPEND {} !", others[at]))).await.ints(), [5, 1]);
    // A transaction that needs the missing shard locks nothing meanwhile.
    assert!(client.run(&set_all(&others, "never")).await.error().starts_with("UNAVAILABLE shard 1"));
    let status = cluster.status().await.json;
    assert_eq!(status["shards"][0]["prepared_transactions"], 1);
    assert!(status["shards"][0]["oldest_prepared_ms"].as_u64().unwrap() > 2000);

    cluster.nodes[0].restart();
    cluster.nodes[1].start();
    await_no_locks(&cluster).await;
    let read = format!("MGET {} {} {}", keys[0], keys[1], others[0]);
    let expected = Value::Array(["new", "new", "kept!"].map(Value::bulk).into());
    wait_until("the shards to serve", async || client.run(&read).await == expected).await;
}

#[tokio::test]
async fn a_transaction_that_one_shard_has_no_room_for_changes_nothing() {
    let options = Options { node: Launch::default().flags(["--max-data", "1MiB"]), ..Options::default() };
    let cluster = Cluster::start_with(2, 1, options).await;
    let (keys, mut client) = (keys_across(&cluster, "key").await, cluster.resp().await);
    client.run(&set_all(&keys, "old")).await;
    let filler = cluster.key_on(1, "filler").await;
    let fill = [b"APPEND".to_vec(), filler.into(), noise(0, 60_000)];
    wait_until("the home to be full", async || matches!(client.call(&fill).await, Value::Error(_))).await;
    assert!(client.run(&set_all(&keys, "new")).await.error().starts_with("OOM"));
    assert_all(&mut client, &keys, "old").await;
    assert_eq!(client.run_all(["FLUSHALL", "DBSIZE"]).await, [Value::ok(), Value::Int(0)]);
}

#[tokio::test]
async fn transfers_keep_their_sum_while_leaders_are_killed() {
    let mut cluster = Cluster::start_with(2, 3, Options::patient()).await;
    let (keys, transfers) = (keys_across(&cluster, "account").await, Cell::new(0));
    let (is_done, clients) = (Cell::new(false), join_all([(); 4].map(|()| cluster.resp())).await);
    let transfer = async |mut client| {
        while !is_done.get() {
            let balances = exec(&mut client, [format!("DECR {}", keys[0]), format!("INCR {}", keys[1])]).await.ints();
            assert_eq!(balances[0], -balances[1]);
            transfers.set(transfers.get() + 1);
        }
    };
    let kill = async {
        for shard in [0, 1, 0, 1] {
            let (leader, target) = (cluster.leader(shard).await, transfers.get() + 20);
            cluster.nodes[leader].kill();
            wait_until("more transfers", async || transfers.get() > target).await;
            cluster.nodes[leader].start();
            cluster.nodes[leader].ready().await;
        }
        is_done.set(true);
    };
    tokio::join!(join_all(clients.into_iter().map(transfer)), kill);
    assert_eq!(cluster.resp().await.run(&format!("GET {}", keys[1])).await.text(), transfers.get().to_string());
    await_no_locks(&cluster).await;
}
