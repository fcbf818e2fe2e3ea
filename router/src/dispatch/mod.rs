//! The one path from either front door to the shards.
//!
//! Consecutive requests that are plain commands form a [`wave`], which is split into one part for each shard and
//! sent at once. A request that needs several steps ends the wave and runs alone. So each request of a call sees the
//! effects of those before it, though another client may see different keys change in another order.

mod check;
mod deliver;
mod dump;
mod evaluate;
mod ledger;
mod link;
mod names;
mod receipt;
mod relocate;
mod request;
mod survey;
mod values;
mod wave;

use std::{sync::Arc, time::Duration};

use bitshard_proto::{
    Error,
    internal::{refusal::Reason, shard_client::ShardClient},
    limits,
    net::{Connection, Lane, Peers, Security, TraceId},
    shards::{Backoff, Shards},
    slot::Slot,
    v1::StatusResponse,
};
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::request::*;
use self::{link::Link, receipt::RequestId, values::ValueBudget, wave::Wave};
use crate::cluster;

/// How long a request waits for a router that has just started to find its cluster.
const FIRST_MAP_PATIENCE: Duration = Duration::from_secs(2);

pub struct Config {
    /// Any of the cluster's nodes.
    pub nodes: Vec<String>,
    pub security: Security,
    /// How long a request waits for a shard that has no leader, or a slot that is frozen.
    pub timeout: Duration,
    pub refuse_cross_slot_multi: bool,
}

#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    shards: Arc<Shards>,
    /// By shard.
    links: Vec<Link>,
    patience: Duration,
    refuse_cross_slot_multi: bool,
    value_budget: ValueBudget,
    retries: Counter,
    _follower: AbortOnDropHandle<()>,
}

impl Dispatcher {
    /// Starts following the cluster map.
    pub fn start(config: Config) -> Self {
        let shards = Arc::new(Shards::new(Peers::new(config.security)));
        let followed = shards.clone();
        let follower = tokio::spawn(async move { followed.follow(&config.nodes).await });
        Self(Arc::new(Shared {
            links: (0..limits::SHARDS as u32).map(|shard| Link::new(shard, shards.clone())).collect(),
            shards,
            patience: config.timeout,
            refuse_cross_slot_multi: config.refuse_cross_slot_multi,
            value_budget: ValueBudget::default(),
            retries: Counter::default(),
            _follower: AbortOnDropHandle::new(follower),
        }))
    }

    pub fn register(&self, registry: &mut Registry) {
        let help = "Attempts repeated because a leader changed or a slot moved";
        registry.register("bitshard_router_retries", help, self.0.retries.clone());
    }

    /// Whether the router has a cluster map.
    pub fn is_ready(&self) -> bool {
        self.0.shards.map().is_some()
    }

    pub async fn ready(&self) {
        // The sender lives as long as `self`, so waiting cannot fail.
        let _ = self.0.shards.watch_map().wait_for(Option::is_some).await;
    }

    pub async fn status(&self) -> Result<StatusResponse, Error> {
        let map = self.0.shards.map().ok_or(Error::NoCluster)?;
        Ok(cluster::status(self.0.shards.peers(), &map).await)
    }

    pub async fn one(&self, request: Request, trace: TraceId) -> Outcome {
        let mut outcomes = self.run(vec![request], Call { transaction: false, trace }).await;
        outcomes.pop().unwrap_or_else(|| Err(unexpected_reply()))
    }

    /// Runs requests in order, and gives one outcome for each. Dropping the future cancels what has not been sent.
    pub async fn run(&self, requests: Vec<Request>, call: Call) -> Vec<Outcome> {
        if let Err(error) = self.find_cluster().await {
            return vec![Err(error); requests.len()];
        }
        let one_step = call.transaction && wave::is_one_step(&requests);
        if call.transaction && !one_step && self.0.refuse_cross_slot_multi {
            return vec![Err(Error::CrossSlot); requests.len()];
        }
        let mut outcomes = Vec::with_capacity(requests.len());
        let mut wave = Wave::new(one_step, requests.len());
        for request in requests {
            let alone = wave.push(request);
            if alone.is_some() || wave.is_full() {
                self.finish_wave(&mut wave, &mut outcomes).await;
            }
            if let Some((request, id)) = alone {
                // Boxed, so that the future of a plain wave stays small.
                outcomes.push(Box::pin(self.run_alone(request, id, call.trace)).await);
            }
        }
        self.finish_wave(&mut wave, &mut outcomes).await;
        outcomes
    }

    async fn run_alone(&self, request: Request, id: RequestId, trace: TraceId) -> Outcome {
        match request {
            Request::Store { query, destination, expiry, reply_count } => {
                self.store(query, destination, evaluate::store_goal(expiry, reply_count), id, trace).await
            }
            Request::Count(query) => self.count(query, trace).await,
            Request::List { query, from, limit, dictionary } => self.page(query, from, limit, dictionary, trace).await,
            Request::Rename { db, source, destination, replace } => {
                self.rename(db, source, destination, replace, id).await
            }
            Request::Copy { db, source, destination_db, destination, replace } => {
                self.copy((db, source), (destination_db, destination), replace, id).await
            }
            Request::Scan { db, cursor, count, pattern, kind } => {
                let (cursor, keys) = self.scan(db, cursor, count, pattern, kind).await?;
                Ok(Reply::Keys { cursor, keys })
            }
            Request::Keys { db, pattern } => self.keys(db, pattern).await,
            Request::DbSize { db } => self.db_size(db).await,
            Request::Flush { db } => self.flush(db, id).await,
            Request::MarkNames { db, dictionary, key, names, value } => {
                self.mark_names(db, dictionary, key, names, value, id).await
            }
            Request::ForgetNames { db, dictionary, names, clear } => {
                self.forget_names(db, dictionary, names, clear, id).await
            }
            Request::Command(_) | Request::Delete { .. } | Request::Exists { .. } | Request::Identified { .. } => {
                Err(Error::Internal("a plain command was left out of its wave".into()))
            }
        }
    }

    async fn find_cluster(&self) -> Result<(), Error> {
        if self.is_ready() {
            return Ok(());
        }
        timeout(FIRST_MAP_PATIENCE, self.ready()).await.map_err(|_| Error::NoCluster)
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.0.patience
    }

    /// Makes a call that changes no key to the leader of a slot's shard, and tells which shard answered.
    async fn call_owner<T, F: Future<Output = Result<T, tonic::Status>>>(
        &self,
        slot: Slot,
        mut call: impl FnMut(ShardClient<Connection>) -> F,
    ) -> Result<(u32, T), Error> {
        let deadline = self.deadline();
        let mut backoff = Backoff::until(deadline);
        loop {
            let shard = self.0.shards.owners().of(slot);
            match self.0.shards.call(shard, Lane::Bulk, deadline, &mut call).await {
                Ok(value) => return Ok((shard, value)),
                Err(reason) => self.prepare_retry(reason, shard, &mut backoff).await?,
            }
        }
    }

    /// Learns from a refusal and waits for the next attempt, unless there should be none.
    async fn prepare_retry(&self, reason: Reason, shard: u32, backoff: &mut Backoff) -> Result<(), Error> {
        if let Reason::Moved(moved) = &reason {
            self.0.shards.redirect(moved);
        }
        if matches!(reason, Reason::Fault(_) | Reason::Busy(_)) || !backoff.pause().await {
            return Err(Error::from_refusal(reason, shard));
        }
        self.0.retries.inc();
        Ok(())
    }
}

fn unexpected_reply() -> Error {
    Error::Internal("a shard's reply does not fit the command".into())
}

fn cut_off() -> tonic::Status {
    tonic::Status::unavailable("its stream was cut off")
}
