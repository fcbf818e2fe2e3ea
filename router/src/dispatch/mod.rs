//! The one path from either frontend to the shards.
//!
//! Consecutive requests that are plain commands are split by shard, and sent to all their shards at once. A
//! request that needs several steps waits for those before it, and runs alone. So each request of a call sees the
//! effects of those before it, though another client may see keys of different shards change in another order.
//!
//! | module | its job |
//! |---|---|
//! | `level_gate` | Refuses commands that some node is too old for. |
//! | `plain`, `forward` | Turn requests into commands, and send each command to the shard of its key. |
//! | `deliver`, `attempts` | Get one shard batch applied once: the loop, and its decisions. |
//! | `link`, `sequencer` | The stream to a shard, and the numbers of its batches. |
//! | `receipt`, `large_values` | A client's request ids, and values too large for a shard batch. |
//! | `evaluate`, `relocate`, `names`, `all_slots`, `dump` | The requests that need several steps. |
//! | `bitmap_walk`, `offsets_in_use` | Look at every bitmap of a database, for its dictionaries. |
//! | `last_backup` | Records the time of a backup in the cluster map. |

mod all_slots;
mod attempts;
mod bitmap_walk;
mod deliver;
mod dump;
mod evaluate;
mod forward;
mod large_values;
mod last_backup;
mod level_gate;
mod link;
mod names;
mod offsets_in_use;
mod plain;
mod receipt;
mod relocate;
mod sequencer;

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{
    Backoff, Detail, Directory, Environment, Peers, Security, Survey, TraceId,
    peers::{ShardConnection, Traffic},
};
use bitshard_core::{
    Error, Refusal, ShardId,
    request::{Outcome, Reply, Request},
    slot::Slot,
    v1::StatusResponse,
};
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

pub use self::offsets_in_use::OffsetsInUse;
use self::{large_values::ValueBudget, level_gate::LevelGate, link::Link, plain::PlainRequests, receipt::RequestId};

/// How long a request waits for a router that has just started to find its cluster.
const FIRST_MAP_PATIENCE: Duration = Duration::from_secs(2);

pub struct Config {
    /// Any of the cluster's nodes.
    pub nodes: Vec<String>,
    pub security: Security,
    /// How long a request waits for a shard that has no leader, or a slot that is frozen.
    pub timeout: Duration,
    pub refuse_cross_slot_multi: bool,
    /// The most that the router holds of large values that its clients have yet to read.
    pub max_unread_bytes: u64,
    pub environment: Environment,
}

/// What holds for all the requests of one call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// A MULTI. If all its keys share a slot, it runs as one step. Otherwise it only runs in order.
    pub transaction: bool,
    pub trace: TraceId,
}

#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    environment: Environment,
    directory: Arc<Directory>,
    /// One for each shard that a cluster can have.
    links: Vec<Link>,
    patience: Duration,
    refuse_cross_slot_multi: bool,
    level_gate: LevelGate,
    value_budget: ValueBudget,
    retries: Counter,
    _map_follower: AbortOnDropHandle<()>,
}

impl Dispatcher {
    /// Starts following the cluster map.
    pub fn start(config: Config) -> Self {
        let directory = Arc::new(Directory::new(Peers::new(config.security, config.environment.connector.clone())));
        let followed = directory.clone();
        let map_follower = tokio::spawn(async move { followed.follow(&config.nodes).await });
        Self(Arc::new(Shared {
            environment: config.environment,
            links: ShardId::all().map(|shard| Link::new(shard, directory.clone())).collect(),
            level_gate: LevelGate::new(directory.clone(), config.timeout),
            directory,
            patience: config.timeout,
            refuse_cross_slot_multi: config.refuse_cross_slot_multi,
            value_budget: ValueBudget::new(config.max_unread_bytes),
            retries: Counter::default(),
            _map_follower: AbortOnDropHandle::new(map_follower),
        }))
    }

    pub fn register(&self, registry: &mut Registry) {
        let help = "Attempts repeated because a leader changed or a slot moved";
        registry.register("bitshard_router_retries", help, self.0.retries.clone());
        registry.register_collector(Box::new(last_backup::Gauge(self.0.directory.clone())));
    }

    pub fn environment(&self) -> &Environment {
        &self.0.environment
    }

    pub fn new_trace(&self) -> TraceId {
        TraceId::new(&self.0.environment.random)
    }

    /// Returns whether the router has a cluster map.
    pub fn is_ready(&self) -> bool {
        self.0.directory.map().is_some()
    }

    pub async fn ready(&self) {
        // The sender lives as long as `self`, so waiting cannot fail.
        let _ = self.0.directory.watch_map().wait_for(Option::is_some).await;
    }

    pub async fn status(&self) -> Result<StatusResponse, Error> {
        let map = self.0.directory.map().ok_or(Error::NoCluster)?;
        let survey = Survey::take(self.0.directory.peers(), map.addresses(), Detail::default()).await;
        Ok(bitshard_cluster::status(&map, &survey))
    }

    pub async fn one(&self, request: Request, trace: TraceId) -> Outcome {
        only(self.run(vec![request], Call { transaction: false, trace }).await)
    }

    /// Runs requests in order, and returns one outcome for each. Dropping the future cancels what has not been sent.
    pub async fn run(&self, requests: Vec<Request>, call: Call) -> Vec<Outcome> {
        if let Err(error) = self.find_cluster().await {
            return vec![Err(error); requests.len()];
        }
        let one_step = call.transaction && plain::is_one_step(&requests);
        if call.transaction && !one_step && self.0.refuse_cross_slot_multi {
            return vec![Err(Error::CrossSlot); requests.len()];
        }
        let clearance = self.0.level_gate.clearance_for(&requests).await;
        if call.transaction
            && let Err(error) = requests.iter().try_for_each(|request| clearance.check(request))
        {
            return vec![Err(error); requests.len()];
        }

        let mut outcomes = Vec::with_capacity(requests.len());
        let mut plain = PlainRequests::new(one_step, requests.len());
        for request in requests {
            if let Err(error) = request.check_limits().and_then(|()| clearance.check(&request)) {
                plain.push_refused(error);
                continue;
            }
            let alone = plain.push(request);
            if alone.is_some() || plain.is_full() {
                self.run_plain(&mut plain, &mut outcomes).await;
            }
            if let Some((request, id)) = alone {
                // Boxed, so that the future of plain requests stays small.
                outcomes.push(Box::pin(self.run_alone(request, id, call.trace)).await);
            }
        }
        self.run_plain(&mut plain, &mut outcomes).await;
        outcomes
    }

    /// Runs the requests, and appends their outcomes. `plain` is left empty.
    async fn run_plain(&self, plain: &mut PlainRequests, outcomes: &mut Vec<Outcome>) {
        let command_outcomes = self.forward(plain.take_commands(), plain.is_one_step()).await;
        plain.finish(command_outcomes, outcomes);
    }

    async fn run_alone(&self, request: Request, id: RequestId, trace: TraceId) -> Outcome {
        match request {
            Request::Store { query, destination, goal } => self.store(query, destination, goal, id, trace).await,
            Request::Count(query) => self.count(query, trace).await,
            Request::List { query, goal, dictionary } => self.page(query, goal, dictionary, trace).await,
            Request::Rename { source, destination, replace } => self.rename(source, destination, replace, id).await,
            Request::Copy { source, destination, replace } => self.copy(source, destination, replace, id).await,
            Request::Scan(db, scan) => self.scan(db, scan).await.map(Reply::Keys),
            Request::Keys { db, pattern } => self.keys(db, pattern).await,
            Request::DbSize(db) => self.db_size(db).await,
            Request::Flush(db) => self.flush(db, id).await,
            Request::MarkNames { dictionary, key, names, value } => {
                self.mark_names(dictionary, key, names, value, id).await
            }
            Request::ForgetNames { dictionary, names, clear, is_dry_run } => {
                self.forget_names(dictionary, names, clear, is_dry_run, id).await
            }
            Request::Attach { dictionary, pattern, detach } => self.attach(dictionary, pattern, detach).await,
            Request::Command(_) | Request::Delete(_) | Request::Exists(_) | Request::Identified { .. } => {
                unreachable!("`PlainRequests` takes every plain command, and unwraps every id")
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

    /// Makes a call that changes no key to the leader of a slot's shard. Returns that shard with its response.
    async fn call_owner<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        slot: Slot,
        mut call: impl FnMut(ShardConnection) -> F,
    ) -> Result<(ShardId, T), Error> {
        let deadline = self.deadline();
        let mut backoff = Backoff::until(deadline);
        loop {
            let shard = self.0.directory.owners().of(slot);
            match self.0.directory.call(shard, Traffic::Bulk, deadline, &mut call).await {
                Ok(response) => return Ok((shard, response)),
                Err(refusal) => self.prepare_retry(refusal, shard, &mut backoff).await?,
            }
        }
    }

    /// Learns from a refusal, and waits for the next attempt. Fails if there should be no next attempt.
    async fn prepare_retry(&self, refusal: Refusal, shard: ShardId, backoff: &mut Backoff) -> Result<(), Error> {
        self.0.directory.learn_from(&refusal);
        if matches!(refusal, Refusal::Fault(_) | Refusal::Busy) || !backoff.pause().await {
            return Err(refusal.into_error(shard));
        }
        self.0.retries.inc();
        Ok(())
    }
}

/// Returns the outcome of the one request or command that was run.
fn only(mut outcomes: Vec<Outcome>) -> Outcome {
    outcomes.pop().expect("there is one outcome for each request or command")
}
