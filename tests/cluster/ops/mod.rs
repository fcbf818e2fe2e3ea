//! Limits, probes, metrics and logs.

mod readiness;

mod heavy_work;
mod memory;

use bitshard_tests::{Cluster, Hooks, Launch, Options, Router, Value, wait_until};
use serde_json::Value as Json;

use crate::{assert_holds, noise, set};

#[tokio::test]
async fn at_the_limit_on_data_only_writes_that_grow_data_are_refused() {
    let options = Options { node: Launch::default().env("BITSHARD_MAX_DATA", "1MB"), ..Options::patient() };
    let mut cluster = Cluster::start_with(1, 1, options).await;
    let mut client = cluster.resp().await;
    let too_large = client.call(&[b"SET".as_slice(), b"huge", &noise(0, 8 << 20)]).await;
    assert!(too_large.error().starts_with("OOM "));
    wait_until("what had arrived of it to go", async || cluster.status().await.shards[0].memory_bytes == 0).await;
    set(&mut client, "{t}first", &noise(1, 50_000)).await;
    let mut stored = 0;
    while client.call(&[b"SET", format!("key:{stored}").as_bytes(), &noise(stored, 50_000)]).await == Value::ok() {
        stored += 1;
    }
    assert!((15..20).contains(&stored), "{stored}");
    for command in
        ["SETBIT new 1 1", "APPEND key:0 x", "BITOP NOT new key:0", "COPY key:0 new", "BITDICT ASSIGN names ann"]
    {
        assert!(client.run(command).await.error().starts_with("OOM "), "{command}");
    }
    let replies = client.run_all(["MULTI", "DEL {t}first", "SET {t}second x", "EXEC", "EXISTS {t}first"]).await;
    assert!(replies[3].array().iter().all(|reply| reply.error().starts_with("OOM ")) && replies[4] == Value::Int(1));

    cluster.nodes[0].restart();
    assert_holds(&mut client, "key:0", &noise(0, 50_000)).await;
    assert_eq!(client.run_all(["DBSIZE", "DEL key:0 key:1"]).await, [stored as i64 + 1, 2].map(Value::Int));
    assert_eq!(client.run("SETBIT new 1 1").await, Value::Int(0));
}

#[tokio::test]
async fn a_move_to_a_full_shard_waits_and_freezes_nothing() {
    let mut cluster = Cluster::start_with(1, 1, Options::patient()).await;
    let mut client = cluster.resp().await;
    let fill: Vec<_> = (0..400).map(|key| [b"SET".to_vec(), format!("key:{key}").into(), noise(key, 20_000)]).collect();
    client.pipeline(&fill).await;
    let layout = [vec![0], vec![cluster.add_node_with(Launch::default().flags(["--max-data", "1MB"]))]];
    let _apply = cluster.apply_command(&layout).spawn();
    let is_full = |obstacle: &Json| obstacle.as_str().is_some_and(|text| text.contains("its --max-data is"));
    wait_until("the move to stall", async || is_full(&cluster.status().await.json["obstacle"])).await;
    assert!(
        client.run_all((0..400).map(|key| format!("STRLEN key:{key}"))).await.iter().all(|reply| reply.int() == 20_000)
    );

    cluster.nodes[1].launch = Launch::default();
    cluster.nodes[1].restart();
    cluster.apply(&layout).await;
    assert_eq!(client.run("DBSIZE").await, Value::Int(400));
}

#[tokio::test]
async fn probes_tell_alive_from_ready() {
    let mut cluster = Cluster::empty(Options::default());
    let layout = [cluster.add_nodes(3)];
    let mut router = Router::spawn(&cluster.folder, "early", &cluster.addresses(), Launch::default());
    wait_until("the router to be alive", async || router.http.is_ok("/livez").await).await;
    assert!(!router.http.is_ok("/readyz").await);
    assert!(router.resp().await.run("GETBIT a 0").await.error().contains("run `bitshard cluster apply`"));

    cluster.apply(&layout).await;
    router.ready().await;
    cluster.nodes[1].kill();
    cluster.nodes[2].kill();
    let http = &cluster.nodes[0].http;
    wait_until("a node without a majority to be unready", async || !http.is_ok("/readyz").await).await;
    assert!(http.is_ok("/livez").await && http.is_ok("/startupz").await);
}

#[tokio::test]
async fn one_trace_id_goes_from_the_router_through_the_gather() {
    let mut options = Options::default().env("BITSHARD_LOG_FORMAT", "json").env("BITSHARD_LOG_LEVEL", "debug");
    options.router = options.router.flags(["--slow-threshold", "1ns"]);
    let cluster = Cluster::start_with(2, 1, options).await;
    let (home, far) = (cluster.key_on(0, "home").await, cluster.key_on(1, "far").await);
    cluster.resp().await.run_all([format!("SETBIT {far} 100 1")]).await;
    cluster.resp().await.run(&format!("BITOP OR {home} {far}")).await;

    let slow: Json = serde_json::from_str(&cluster.routers[0].logged(r#""command":"bitop""#).await).unwrap();
    let trace = slow["trace"].as_str().unwrap();
    assert!(cluster.nodes[0].logged(trace).await.contains("gathered"));
    assert!(cluster.nodes[1].logged(trace).await.contains("serving operands"));
    let metric = async |node: usize, name: &str, labels: &[&str]| {
        cluster.nodes[node].http.metric(&format!("bitshard_node_{name}"), labels).await
    };
    assert_eq!(metric(1, "commands_total", &[r#"command="set_bit""#]).await, 1.0);
    assert!(metric(0, "gathered_bytes_total", &[]).await > 0.0 && metric(0, "fsync_seconds_count", &[]).await > 0.0);
}

#[tokio::test]
async fn every_metric_is_in_the_manual() {
    let cluster = Cluster::start(1, 1).await;
    cluster.resp().await.run("GETBIT a 0").await;
    let exposed = cluster.nodes[0].http.metrics().await + &cluster.routers[0].http.metrics().await;
    let families: Vec<&str> =
        exposed.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let manual = include_str!("../../../docs/monitoring.md");
    for family in &families {
        let name = family.trim_start_matches("bitshard_node_").trim_start_matches("bitshard_router_");
        assert!(manual.contains(&format!("`{name}")), "{family} is not in the manual");
    }
}

#[tokio::test]
async fn the_work_of_a_client_that_has_gone_is_cancelled() {
    let hooks = Hooks::default();
    let cluster = Cluster::start_with(1, 1, hooks.on(Options::patient())).await;
    let running = async || cluster.nodes[0].http.metric("bitshard_node_evaluations", &[]).await;
    hooks.pause_at("gathering");
    let leaver = cluster.cli(["query", "count", "a | b"]).spawn();
    wait_until("the query to run", async || running().await == 1.0).await;
    assert_eq!(cluster.resp().await.run("SETBIT a 1 1").await, Value::Int(0));
    drop(leaver);
    wait_until("the query to be cancelled", async || running().await == 0.0).await;
}
