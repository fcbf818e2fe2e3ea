//! A cluster of three nodes and a router, and a Redis beside it.

use std::{fs, time::Duration};

use bitshard_tests::{Cluster, Launch, Options, Redis, Resp, Value, memory_bytes, wait_until};
use tokio::time::sleep;

use crate::table::{median, timed};

pub const TRIALS: usize = 9;
/// Lets what one side does in the background end before the other is timed.
pub const BETWEEN_TRIALS: Duration = Duration::from_millis(300);
/// Memory is read this long after a load.
pub const SETTLING: Duration = Duration::from_secs(10);

pub async fn cluster(shards: usize, replicas: usize, fsync: &str) -> Cluster {
    // A variable, so that an earlier release can be measured too.
    let router = Launch::default().env("BITSHARD_ENABLE_SCRIPTS", "true");
    let options = Options { node: Launch::default().flags(["--fsync", fsync]), router, ..Options::default() };
    Cluster::start_with(shards, replicas, options).await
}

/// Returns what the cluster takes with all its data in memory: the processes' own memory, and the nodes' segments.
pub fn resident_bytes(cluster: &Cluster) -> u64 {
    let pids = cluster.nodes.iter().map(|node| node.pid()).chain([cluster.routers[0].pid()]);
    let segments = cluster.nodes.iter().flat_map(|node| fs::read_dir(node.data.join("segments"))).flatten().flatten();
    let stored = segments.flat_map(|file| file.metadata()).map(|file| file.len());
    pids.map(|pid| memory_bytes(pid, "RssAnon")).chain(stored).sum()
}

pub async fn node_metric(cluster: &Cluster, name: &str) -> f64 {
    let mut sum = 0.0;
    for node in &cluster.nodes {
        sum += node.http.metric(&format!("bitshard_node_{name}"), &[]).await;
    }
    sum
}

pub async fn run_ok(client: &mut Resp, commands: &[String]) {
    let replies = client.run_all(commands).await;
    assert_eq!(replies.iter().find(|reply| matches!(reply, Value::Error(_))), None);
}

pub struct Pair {
    pub cluster: Cluster,
    pub redis: Redis,
    /// bitshard's, then Redis's, as in every pair here.
    pub clients: [Resp; 2],
}

impl Pair {
    pub async fn start(fsync: &str) -> Self {
        let cluster = cluster(3, 1, fsync).await;
        let redis = Redis::start(&["--appendonly", "yes", "--appendfsync", fsync]).await;
        Self { clients: [cluster.resp().await, redis.resp().await], cluster, redis }
    }

    pub fn addresses(&self) -> [&str; 2] {
        [&self.cluster.routers[0].resp_address, &self.redis.address]
    }

    pub fn resident_bytes(&self) -> [u64; 2] {
        [resident_bytes(&self.cluster), self.redis.resident_bytes()]
    }

    pub async fn settle(&mut self) {
        sleep(BETWEEN_TRIALS).await;
        let is_idle =
            async || self.clients[1].run("INFO persistence").await.text().contains("aof_rewrite_in_progress:0");
        wait_until("Redis to finish rewriting its log", is_idle).await;
    }

    pub async fn on_both(&mut self, commands: &[String]) {
        for client in &mut self.clients {
            run_ok(client, commands).await;
        }
    }

    /// The median times of the two sides, taken in turn. Before each trial, `prepare` gives commands for both to run,
    /// and the answer that both must then give.
    pub async fn race<T: PartialEq + std::fmt::Debug>(
        &mut self,
        trials: usize,
        mut prepare: impl FnMut() -> (Vec<String>, T),
        ours: impl AsyncFn(&mut Resp) -> T,
        theirs: impl AsyncFn(&mut Resp) -> T,
    ) -> [Duration; 2] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..trials {
            let (commands, expected) = prepare();
            self.on_both(&commands).await;
            for (side, times) in times.iter_mut().enumerate() {
                self.settle().await;
                let client = &mut self.clients[side];
                let (answer, time) = if side == 0 { timed(ours(client)).await } else { timed(theirs(client)).await };
                assert_eq!(answer, expected);
                times.push(time);
            }
        }
        times.map(|times| median(&times))
    }
}
