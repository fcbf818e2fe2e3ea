//! What survives a crash, and what a node does with a folder that it cannot trust.

mod bit_op;
mod folder;

use std::fs;

use bitshard_tests::{Cluster, Folder, Launch, Load, Options, Resp, Router, Value, wait_until};
use futures_util::future::join_all;

use crate::{assert_holds, noise, set};

/// Increments counters until the connection breaks, and returns the last value acknowledged for each.
async fn count_until_killed(mut client: Resp, keys: &[String], mut acknowledged: Vec<i64>) -> Vec<i64> {
    loop {
        for (key, last) in keys.iter().zip(&mut acknowledged) {
            match client.try_run(&format!("BITFIELD {key} INCRBY u32 0 1")).await {
                Ok(reply @ Value::Array(_)) => assert_eq!(reply.ints(), [*last + 1], "{key}"),
                _ => return acknowledged,
            }
            *last += 1;
        }
    }
}

async fn counters(client: &mut Resp, keys: &[String]) -> Vec<i64> {
    let replies = client.run_all(keys.iter().map(|key| format!("BITFIELD_RO {key} GET u32 0"))).await;
    replies.iter().map(|reply| reply.ints()[0]).collect()
}

#[tokio::test]
async fn killing_every_process_under_load_loses_and_doubles_nothing() {
    for fsync in ["always", "everysec"] {
        let options = Options { node: Launch::default().flags(["--fsync", fsync]), ..Options::patient() };
        let mut cluster = Cluster::start_with(3, 1, options).await;
        let keys: Vec<Vec<String>> =
            (0..6).map(|client| (0..4).map(|key| format!("n:{client}:{key}")).collect()).collect();
        for _ in 0..3 {
            let (mut watcher, mut writers) = (cluster.resp().await, Vec::new());
            for keys in &keys {
                writers.push(count_until_killed(cluster.resp().await, keys, counters(&mut watcher, keys).await));
            }
            let target = counters(&mut watcher, &keys[0]).await[0] + 10;
            let kill = async {
                wait_until("some writes", async || counters(&mut watcher, &keys[0]).await[0] > target).await;
                cluster.nodes.iter_mut().for_each(|node| node.kill());
                cluster.routers[0].kill();
            };
            let (acknowledged, ()) = tokio::join!(join_all(writers), kill);
            cluster.nodes.iter_mut().for_each(|node| node.start());
            cluster.routers[0].start();
            cluster.routers[0].ready().await;
            for (keys, acknowledged) in keys.iter().zip(acknowledged) {
                let found = counters(&mut cluster.resp().await, keys).await;
                let extra: Vec<i64> = found.iter().zip(&acknowledged).map(|(found, told)| found - told).collect();
                // Each client had one write in flight.
                assert!(extra.iter().all(|&extra| extra >= 0) && extra.iter().sum::<i64>() <= 1, "{extra:?}");
            }
        }
    }
}

#[tokio::test]
async fn clients_see_no_error_when_lone_nodes_restart() {
    let mut cluster = Cluster::start_with(2, 1, Options::patient()).await;
    let load = Load::start(&cluster).await;
    for node in [0, 1].repeat(4) {
        cluster.nodes[node].restart();
        load.progress().await;
    }
    load.finish().await;
}

#[tokio::test]
async fn up_keeps_its_data_through_kills_stops_and_new_shapes() {
    let mut up = Router::up(&Folder::new(), Launch::default()).await;
    let keys: Vec<String> = (0..50).map(|key| format!("day:{key}")).collect();
    up.resp().await.run_all(keys.iter().zip(0..).map(|(key, bit)| format!("SETBIT {key} {bit} 1"))).await;
    for (shape, shards) in
        [("", 3), ("--shards 4 --replicas 3", 4), ("", 4), ("--shards 2 --replicas 1", 2), ("--shards 3", 3)]
    {
        if shape.is_empty() {
            up.kill()
        } else {
            up.stop().await
        }
        up.launch = Launch::default().flags(shape.split_whitespace());
        up.start();
        up.ready().await;
        let replies =
            up.resp().await.run_all([format!("BITOP OR all {}", keys.join(" ")), "BITCOUNT all".into()]).await;
        assert_eq!(replies[1], Value::Int(50));
        assert_eq!(up.cli(["cluster", "status", "--json"]).json().await["shards"].as_array().unwrap().len(), shards);
    }
    up.signal(bitshard_tests::Signal::INT);
    assert!(up.exit().await.success());
}

#[tokio::test]
async fn disk_use_follows_the_data_and_not_its_history() {
    let mut cluster = Cluster::start_with(1, 1, Options::patient()).await;
    let mut client = cluster.resp().await;
    client.run_all(["BITDICT ASSIGN names ann bob", "SET brief x PXAT 4102444800000"]).await;
    for round in 0..40 {
        set(&mut client, "large", &noise(round % 2, 4 << 20)).await;
    }
    let size = |path: &std::path::Path| {
        fs::read_dir(path).unwrap().flatten().flat_map(|file| file.metadata()).map(|file| file.len()).sum::<u64>()
    };
    let data = cluster.nodes[0].data.clone();
    wait_until("the log to be purged", async || size(&data) + size(&data.join("log")) < 60 << 20).await;
    cluster.nodes[0].restart();
    assert_holds(&mut client, "large", &noise(1, 4 << 20)).await;
    let replies = client.run_all(["BITDICT LOOKUP names bob", "PEXPIRETIME brief"]).await;
    assert_eq!((replies[0].ints(), replies[1].int()), (vec![1], 4_102_444_800_000));
}

#[tokio::test]
async fn a_key_expires_unasked_and_stays_gone() {
    let mut cluster = Cluster::start_with(1, 1, Options::patient()).await;
    let mut client = cluster.resp().await;
    client.run_all(["SET brief x PX 50", "SET lasting x"]).await;
    wait_until("the tick to sweep it", async || cluster.status().await.shards[0].keys == 1).await;
    cluster.nodes[0].restart();
    assert_eq!(client.run("KEYS *").await.array(), [Value::bulk("lasting")]);
}
