//! Keys that are spread over all shards behave as one key. `resp::differential` compares their replies with whole keys'.

mod conversion;
mod failures;
mod one_key;
mod queries;

use bitshard_tests::{Cluster, Options, Resp, Value};

const STRIPE: usize = 1 << 18;
/// A value of this length has every lane, and some lanes twice.
const LONG: usize = 70 * STRIPE / 8;

/// Three shards, on which the keys that start with `s:` are spread.
async fn start(options: Options) -> (Cluster, Resp) {
    let cluster = Cluster::start_with(3, 1, options).await;
    let mut client = cluster.resp().await;
    assert_eq!(client.run("BITSPREAD ADD s:").await, Value::ok());
    (cluster, client)
}

async fn is_spread(client: &mut Resp, key: &str) -> bool {
    client.call(&["BITQUERY", "EXPLAIN", key]).await.field("spread_keys").int() == 1
}

/// Returns each shard's memory.
async fn memory(cluster: &Cluster) -> Vec<u64> {
    cluster.status().await.shards.iter().map(|shard| shard.memory_bytes).collect()
}

fn ones(bytes: &[u8]) -> i64 {
    bytes.iter().map(|byte| i64::from(byte.count_ones())).sum()
}
