//! Feature levels. The tests in this file hold nodes back with `--max-feature-level`. Those in its modules run the
//! first release itself, which `tests/checks/upgrade` builds.

mod old_programs;
mod restored;
mod rolling;

use std::{env, path::PathBuf};

use bitshard_proto::v1::{IncrByRequest, bitmaps_client::BitmapsClient};
use bitshard_tests::{Cluster, Launch, Options, Resp, Value, wait_for, wait_until};
use tonic::Code;

/// Returns the path of one of the first release's programs.
fn first_release(program: &str) -> PathBuf {
    PathBuf::from(env::var_os("FIRST_RELEASE").expect("run tests/checks/upgrade")).join(program)
}

fn held_back() -> Launch {
    Launch::default().flags(["--max-feature-level", "1"])
}

/// Stops a node as an operator would, and starts it in another way.
async fn relaunch(cluster: &mut Cluster, node: usize, launch: Launch) {
    let node = &mut cluster.nodes[node];
    node.stop().await;
    node.launch = launch;
    node.start();
    node.ready().await;
}

/// Waits until INCR is refused with exactly this step for these nodes.
async fn await_refusal(cluster: &Cluster, client: &mut Resp, step: &str, nodes: impl IntoIterator<Item = usize>) {
    let mut addresses: Vec<&str> = nodes.into_iter().map(|node| &*cluster.nodes[node].address).collect();
    addresses.sort();
    let start = "ERR this command needs feature level 2, which the cluster has not reached:";
    let expected = format!("{start} {step} {}", addresses.join(", "));
    // `error` fails the test if the command runs.
    wait_until(&expected, async || client.run("INCR visits").await.error().trim_end() == expected).await;
}

/// Waits until INCR works, and checks that none of the refused ones has counted.
async fn await_first_increment(client: &mut Resp) {
    let counted = async || Some(client.run("INCR visits").await).filter(|reply| !matches!(reply, Value::Error(_)));
    assert_eq!(wait_for("INCR to work", counted).await, Value::Int(1));
}

async fn levels(cluster: &Cluster) -> Vec<u64> {
    let status = cluster.status().await.json;
    status["shards"].as_array().unwrap().iter().map(|shard| shard["feature_level"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn the_level_rises_when_the_last_node_allows_it() {
    let mut cluster = Cluster::start_with(2, 1, Options { node: held_back(), ..Options::patient() }).await;
    let mut client = cluster.resp().await;
    await_refusal(&cluster, &mut client, "raise --max-feature-level on", [0, 1]).await;
    let request = IncrByRequest { key: "visits".into(), ..Default::default() };
    let refused = BitmapsClient::new(cluster.channel()).incr_by(request).await.unwrap_err();
    assert!(refused.code() == Code::FailedPrecondition && refused.message().contains(&cluster.nodes[1].address));

    // In a pipeline, only the new command is refused. A transaction is refused whole.
    let replies = client.run_all(["INCR visits", "SETBIT a 1 1", "INFO cluster"]).await;
    assert!(replies[0].error().contains("feature level 2") && replies[1] == Value::Int(0), "{replies:?}");
    let replies = client.run_all(["MULTI", "SETBIT a 2 1", "INCR visits", "EXEC", "GETBIT a 2"]).await;
    assert!(replies[3].error().contains("feature level 2") && replies[4] == Value::Int(0), "{replies:?}");

    relaunch(&mut cluster, 0, Launch::default()).await;
    await_refusal(&cluster, &mut client, "raise --max-feature-level on", [1]).await;
    assert_eq!(levels(&cluster).await, [1, 1]);
    let table = cluster.cli(["cluster", "status"]).ok().await;
    assert!(table.contains(env!("CARGO_PKG_VERSION")) && table.contains("raise --max-feature-level on"), "{table}");

    relaunch(&mut cluster, 1, Launch::default()).await;
    await_first_increment(&mut client).await;
    assert_eq!(levels(&cluster).await, [2, 2]);
}

#[tokio::test]
async fn a_level_never_falls() {
    let mut cluster = Cluster::start_with(1, 1, Options::patient()).await;
    let mut client = cluster.resp().await;
    assert_eq!(client.run("INCR visits").await, Value::Int(1));

    let held = cluster.add_node_with(held_back());
    cluster.nodes[held].started().await;
    let said = cluster.apply_command(&[vec![0], vec![held]]).fails().await;
    assert!(said.contains(&cluster.nodes[held].address) && said.contains("feature level"), "{said}");

    cluster.nodes[held].launch = Launch::default();
    cluster.nodes[held].restart();
    cluster.nodes[held].started().await;
    cluster.apply(&[vec![0], vec![held]]).await;
    let key = cluster.key_on(1, "counter").await;
    assert_eq!(client.run(&format!("INCR {key}")).await, Value::Int(1));

    relaunch(&mut cluster, held, held_back()).await;
    cluster.nodes[held].logged("--max-feature-level cannot lower").await;
    assert_eq!(client.run(&format!("INCR {key}")).await, Value::Int(2));
    assert_eq!(cluster.status().await.json["shards"][1]["replicas"][0]["max_feature_level"], 2);
}
