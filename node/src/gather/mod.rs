//! BITOP and queries across shards: scatter-gather.
//!
//! The evaluating shard clones its own operands, and asks each other shard once for the rest. That shard clones them at
//! one instant, combines those that it may, and streams them in *windows*, each a range of chunks. The program runs on
//! each window as it arrives, so no remote operand is ever whole in memory unless it is being cached.
//!
//! If any operand is spread, every shard evaluates a *share*: its own lanes. It gathers only the whole operands, and
//! only their chunks in those lanes.
//!
//! A stream counts only if it reaches its last chunk, so a shard that fails gives an error and never a lower count.
//! Nothing here changes a key, and any refusal goes back to the router, which tries again.

mod cache;
mod evaluate;
mod instant;
mod lanes;
mod messages;
mod operands;
mod plan;
mod remote;
mod source;
mod store;
mod unchanged;

use std::sync::Arc;

use bitshard_cluster::environment::Threads;
use bitshard_core::ShardId;
use tokio::sync::Mutex;

pub use self::cache::Cache;
use crate::{
    host::Host,
    metrics::Metrics,
    replica::{HeavyWork, OtherShards, ReadBarrier, Stager},
};

/// A program with more steps takes long enough to compile that other tasks should not wait for it.
const LIGHT_STEPS: usize = 2048;

/// Evaluates queries on this shard (`evaluate`), and serves operands to other shards (`source`).
pub struct Gatherer {
    shard: ShardId,
    barrier: Arc<ReadBarrier>,
    stager: Arc<Stager>,
    heavy_work: Arc<HeavyWork>,
    others: OtherShards,
    cache: Arc<Cache>,
    /// Held by the one task that may combine unchanged keys.
    combining: Arc<Mutex<()>>,
    metrics: Arc<Metrics>,
    threads: Threads,
}

impl Gatherer {
    pub fn new(
        shard: ShardId,
        barrier: &Arc<ReadBarrier>,
        stager: &Arc<Stager>,
        heavy_work: &Arc<HeavyWork>,
        others: &OtherShards,
        cache: Arc<Cache>,
        Host { config, metrics, .. }: &Host,
    ) -> Self {
        let (barrier, stager, heavy_work, others) =
            (barrier.clone(), stager.clone(), heavy_work.clone(), others.clone());
        let threads = config.environment.threads.clone();
        Self {
            shard,
            barrier,
            stager,
            heavy_work,
            others,
            cache,
            combining: Arc::default(),
            metrics: metrics.clone(),
            threads,
        }
    }
}
