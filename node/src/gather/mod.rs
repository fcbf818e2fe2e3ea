//! BITOP and queries across shards.
//!
//! The evaluating shard clones its own operands, and asks each other shard once for the rest. That shard clones them
//! at one instant, combines those that it may, and streams them in windows of chunks. The program runs on each window
//! as it arrives, so no remote operand is ever whole in memory unless it is being cached.
//!
//! A stream counts only if it reaches its last chunk, so a shard that fails gives an error and never a lower count.
//! Nothing here changes a key, and any refusal goes back to the router, which tries again.

mod cache;
mod evaluate;
mod plan;
mod remote;
mod settled;
mod source;
mod store;
mod walk;

use std::{sync::Arc, time::Duration};

use bitshard_proto::{
    internal::{Empty, Unreachable, refusal::Reason, shard_client::ShardClient},
    net::{Connection, Lane, cause},
};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};
use tonic::{Response, Status, Streaming};

use self::cache::Cache;
pub use self::{evaluate::evaluate, source::fetch};
use crate::{host::Host, metrics::Metrics};

/// How many evaluations run at once on a node, and how many are taken on in all. One more is refused.
const RUNNING: usize = 32;
const ADMITTED: usize = 4096;
/// How long a node looks for another shard's leader before it tells its caller.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Gatherer {
    cache: Cache,
    admitted: Semaphore,
    running: Semaphore,
}

impl Gatherer {
    pub fn new(cache_bytes: u64, metrics: Arc<Metrics>) -> Self {
        let cache = Cache::new(cache_bytes as usize, metrics);
        Self { cache, admitted: Semaphore::new(ADMITTED), running: Semaphore::new(RUNNING) }
    }

    /// How many have been taken on.
    pub fn load(&self) -> usize {
        ADMITTED - self.admitted.available_permits()
    }

    pub async fn take_turn(&self) -> Result<[SemaphorePermit<'_>; 2], Reason> {
        let admitted = self.admitted.try_acquire().map_err(|_| Reason::Busy(Empty {}))?;
        Ok([admitted, self.running.acquire().await.map_err(|_| Reason::Busy(Empty {}))?])
    }
}

/// Calls another shard's leader, and learns from its refusal.
pub async fn ask<T, F: Future<Output = Result<Response<T>, Status>>>(
    host: &Host,
    shard: u32,
    call: impl FnMut(ShardClient<Connection>) -> F,
) -> Result<T, Reason> {
    let answer = host.shards.call(shard, Lane::Bulk, Instant::now() + PATIENCE, call).await;
    if let Err(Reason::Moved(moved)) = &answer {
        host.shards.redirect(moved);
    }
    answer.map(Response::into_inner)
}

/// The next message of a shard's stream that must have one.
pub async fn next<T>(stream: &mut Streaming<T>, shard: u32) -> Result<T, Reason> {
    let message = stream.message().await.map_err(|status| cause(&status));
    let message = message.and_then(|message| message.ok_or_else(|| "its stream was cut off".into()));
    message.map_err(|cause| Reason::Unreachable(Unreachable { shard, cause }))
}
