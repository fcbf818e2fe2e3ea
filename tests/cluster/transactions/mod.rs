//! Commands across shards take effect at one instant, whole or not at all.

mod failures;
mod grpc;
mod isolation;

use bitshard_tests::{Cluster, Resp, Value, wait_until};

/// Runs commands between MULTI and EXEC, and returns EXEC's reply.
async fn exec(client: &mut Resp, commands: impl IntoIterator<Item = String>) -> Value {
    let lines = ["MULTI".to_owned()].into_iter().chain(commands).chain(["EXEC".to_owned()]);
    client.run_all(lines).await.pop().unwrap()
}

/// Returns one key on each shard.
async fn keys_across(cluster: &Cluster, prefix: &str) -> Vec<String> {
    let mut keys = Vec::new();
    for shard in 0..cluster.layout.len() {
        keys.push(cluster.key_on(shard, prefix).await);
    }
    keys
}

/// Returns a figure that `cluster status` gives for each shard, summed.
async fn total(cluster: &Cluster, figure: &str) -> u64 {
    let status = cluster.status().await;
    status.json["shards"].as_array().unwrap().iter().map(|shard| shard[figure].as_u64().unwrap()).sum()
}

async fn await_no_locks(cluster: &Cluster) {
    wait_until("every lock to go", async || total(cluster, "prepared_transactions").await == 0).await;
}
