//! Shards that hold more than their memory.

mod damage;

use std::{fs, ops::Range, path::PathBuf};

use bitshard_tests::{Cluster, Hooks, Launch, Node, Options, Resp, Value, wait_until};

use crate::{assert_holds, noise, set};

const DAY_BYTES: usize = 2 << 20;

fn small_memory() -> Options {
    Options { node: Launch::default().flags(["--max-memory", "12MiB"]), ..Options::patient() }
}

async fn load(client: &mut Resp, days: Range<u64>) {
    for day in days {
        set(client, &format!("day:{day}"), &noise(day, DAY_BYTES)).await;
    }
}

/// Returns a query over these days, and its answer.
fn xor_of(days: Range<u64>) -> (String, Value) {
    let mut all = vec![0; DAY_BYTES];
    days.clone().for_each(|day| all.iter_mut().zip(noise(day, DAY_BYTES)).for_each(|(all, one)| *all ^= one));
    let keys: Vec<String> = days.map(|day| format!("day:{day}")).collect();
    (
        format!("BITQUERY COUNT {}", keys.join("^")),
        Value::Int(all.iter().map(|byte| i64::from(byte.count_ones())).sum()),
    )
}

/// Returns the node's segments with their sizes, the largest first.
fn segments(node: &Node) -> Vec<(PathBuf, u64)> {
    let files = fs::read_dir(node.data.join("segments")).into_iter().flatten().flatten();
    let mut files: Vec<_> = files.filter_map(|file| Some((file.path(), file.metadata().ok()?.len()))).collect();
    files.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    files
}

fn segment_bytes(node: &Node) -> u64 {
    segments(node).iter().map(|(_, bytes)| bytes).sum()
}

async fn gauge(node: &Node, name: &str) -> u64 {
    node.http.metric(&format!("bitshard_node_{name}"), &[]).await as u64
}

#[tokio::test]
async fn ten_times_the_memory_is_written_queried_moved_backed_up_and_given_back() {
    let mut cluster = Cluster::start_with(1, 1, small_memory()).await;
    let (mut client, (query, answer)) = (cluster.resp().await, xor_of(0..60));
    load(&mut client, 0..1).await;
    let usage_on_heap = client.run("MEMORY USAGE day:0").await;
    load(&mut client, 1..60).await;
    assert_eq!(client.run_all([&query, "MEMORY USAGE day:0"]).await, [answer.clone(), usage_on_heap.clone()]);
    let shard = &cluster.status().await.json["shards"][0];
    assert!(
        shard["memory_bytes"].as_u64() > Some(120 << 20) && shard["heap_bytes"].as_u64() < Some(12 << 20),
        "{shard}"
    );
    cluster.nodes[0].restart();
    assert_eq!(client.run_all([&query, "MEMORY USAGE day:0"]).await, [answer.clone(), usage_on_heap]);

    let (second, file) = (cluster.add_node(), cluster.folder.join("backup"));
    cluster.nodes[0].restart();
    cluster.apply(&[vec![0], vec![second]]).await;
    cluster.nodes.iter_mut().for_each(|node| node.restart());
    assert_eq!(client.run(&query).await, answer);
    cluster.cli(["backup", &file]).ok().await;
    client.run("FLUSHALL").await;
    wait_until("the disk to be given back", async || cluster.nodes.iter().all(|node| segment_bytes(node) < 1 << 20))
        .await;
    cluster.cli(["restore", &file]).ok().await;
    assert_eq!(client.run(&query).await, answer);
}

#[tokio::test]
async fn every_kind_of_command_finds_a_cold_key_as_it_was() {
    let held_back = Options { node: Launch::default().flags(["--max-feature-level", "1"]), ..Options::patient() };
    let mut clusters = [Cluster::start_with(2, 1, small_memory()).await, Cluster::start_with(2, 1, held_back).await];
    let mut clients = [clusters[0].resp().await, clusters[1].resp().await];
    for client in &mut clients {
        load(client, 0..40).await;
    }
    let rounds = [
        "GETBIT day:0 9000001,BITCOUNT day:1 5 -7,BITPOS day:2 1 700000,GETRANGE day:3 9 70000,STRLEN day:4,GET day:5,\
         BITFIELD_RO day:6 GET i33 65530,SETBIT day:7 131072 1,APPEND day:8 tail,SETRANGE day:9 8190 across,\
         BITFIELD day:10 INCRBY u16 65528 9,RENAME day:11 renamed,COPY day:12 copied,BITOP AND both day:13 day:14,\
         BITOP NOT {day:15}not day:15,SET day:16 short GET,BITRANGEINTARRAY day:17 999 1200",
        "GET day:7,GET day:8,GET day:9,GET day:10,GET renamed,GET copied,GET both,GET {day:15}not,\
         MULTI,RENAME day:18 {day:18}next,SETBIT {day:18}next 5000000 1,GETRANGE {day:18}next 624990 625010,EXEC",
    ];
    for round in rounds {
        clusters[0].nodes.iter_mut().for_each(|node| node.restart());
        for command in round.split(',') {
            assert!(clients[0].run(command).await == clients[1].run(command).await, "{command}");
        }
    }
}

#[tokio::test]
async fn writers_wait_for_the_disk_and_reads_go_on() {
    let hooks = Hooks::default();
    let cluster = Cluster::start_with(1, 1, hooks.on(small_memory())).await;
    let (mut writer, mut reader, node) = (cluster.resp().await, cluster.resp().await, &cluster.nodes[0]);
    reader.run("SETBIT flag 1 1").await;
    hooks.pause_at("spilled");
    let watch = async {
        wait_until("an entry to wait", async || gauge(node, "memory_waits_total").await > 0).await;
        assert!(cluster.status().await.json["shards"][0]["heap_bytes"].as_u64() < Some(12 << 20));
        assert_eq!(reader.run("GETBIT flag 1").await, Value::Int(1));
        hooks.resume("spilled");
    };
    tokio::join!(load(&mut writer, 0..10), watch);
    assert_holds(&mut reader, "day:9", &noise(9, DAY_BYTES)).await;
}

#[tokio::test]
async fn one_value_and_one_transaction_may_be_larger_than_the_memory() {
    let cluster = Cluster::start_with(1, 1, small_memory()).await;
    let (mut client, large) = (cluster.resp().await, noise(1, 30 << 20));
    set(&mut client, "large", &large).await;
    set(&mut client, "{t}day", &noise(0, DAY_BYTES)).await;
    let nots = (0..30).map(|copy| format!("BITOP NOT {{t}}{copy} {{t}}day"));
    let replies = client.run_all(["MULTI".into()].into_iter().chain(nots).chain(["EXEC".into()])).await;
    assert_eq!(replies[31].ints(), [DAY_BYTES as i64; 30]);
    assert_holds(&mut client, "{t}29", &Vec::from_iter(noise(0, DAY_BYTES).iter().map(|byte| !byte))).await;
    assert_holds(&mut client, "large", &large).await;
}

#[tokio::test]
async fn only_what_cannot_leave_memory_is_refused_there() {
    let options = Options { node: Launch::default().flags(["--max-memory", "1MiB"]), ..Options::patient() };
    let cluster = Cluster::start_with(1, 1, options).await;
    let mut client = cluster.resp().await;
    load(&mut client, 0..3).await;
    let replies = client.run_all((0..20_000).map(|key| format!("SET {{t}}{key} small"))).await;
    assert_eq!(replies[0], Value::ok());
    assert!(replies[19_999].error().starts_with("OOM command not allowed when used memory > 'maxmemory'"));
    client.run_all((0..20_000).map(|key| format!("DEL {{t}}{key}"))).await;
    wait_until("room", async || client.run("SETBIT day:0 1 1").await == Value::Int(1)).await;
}

#[tokio::test]
async fn a_wiped_replica_gets_more_than_its_memory() {
    let mut cluster = Cluster::start_with(1, 3, small_memory()).await;
    let (mut client, (query, answer)) = (cluster.resp().await, xor_of(0..30));
    load(&mut client, 0..30).await;
    let (leader, layout) = (cluster.leader(0).await, cluster.layout.clone());
    let (wiped, log) = ((leader + 1) % 3, cluster.nodes[leader].data.join("log/r-00_000_000_000_000_000_000.wal"));
    wait_until("the log to be purged", async || !log.exists()).await;
    cluster.nodes[wiped].wipe();
    cluster.nodes[wiped].start();
    cluster.apply(&layout).await;
    cluster.nodes[wiped].logged("installing a snapshot").await;
    cluster.apply(&[vec![wiped]]).await;
    cluster.nodes[wiped].restart();
    assert_eq!(client.run(&query).await, answer);
}

#[tokio::test]
async fn a_folder_of_format_1_converts_once_the_level_has_risen() {
    let held_back = Options { node: Launch::default().flags(["--max-feature-level", "1"]), ..Options::patient() };
    let mut cluster = Cluster::start_with(1, 1, held_back).await;
    let (mut client, (query, answer)) = (cluster.resp().await, xor_of(0..10));
    let snapshot = cluster.nodes[0].data.join("snapshot");
    while !snapshot.exists() {
        load(&mut client, 0..10).await;
    }
    assert!(!cluster.nodes[0].data.join("segments").exists());
    let hooks = Hooks::default();
    hooks.pause_at("spilled");
    cluster.nodes[0].launch = hooks.on(small_memory()).node;
    cluster.nodes[0].restart();
    hooks.reached("spilled").await;
    assert_eq!(client.run_all([&query, "SETBIT meanwhile 1 1"]).await, [answer.clone(), Value::Int(0)]);

    cluster.nodes[0].restart();
    hooks.resume("spilled");
    wait_until("the snapshot to shrink", async || snapshot.metadata().unwrap().len() < 1 << 20).await;
    cluster.nodes[0].restart();
    assert_eq!(client.run_all([&query, "GETBIT meanwhile 1"]).await, [answer, Value::Int(1)]);
    wait_until("the strays to go", async || segment_bytes(&cluster.nodes[0]) < 30 << 20).await;
}
