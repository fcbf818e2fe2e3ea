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
//! | `transaction` | Runs requests at one instant, across shards. |
//! | `spread` | Makes a key that is spread over all shards behave as one. |
//! | `scope` | Takes the steps of a request that is more than plain commands, in a transaction or without one. |
//! | `evaluate`, `measure`, `whole_keys`, `marks`, `names`, `all_slots`, `routine`, `dump` | Those steps. |
//! | `one_instant`, `globs` | Read a query at one instant, with the keys that its globs match then. |
//! | `level_one` | Stands in for transactions until the cluster has feature level 2. |
//! | `bitmap_walk`, `offsets_in_use` | Look at every bitmap of a database, for its dictionaries. |
//! | `map_edits`, `last_backup` | Change the cluster map, such as to record the time of a backup. |

mod all_slots;
mod attempts;
mod bitmap_walk;
mod deliver;
mod dump;
mod evaluate;
mod forward;
mod globs;
mod large_values;
mod last_backup;
mod level_gate;
mod level_one;
mod link;
mod map_edits;
mod marks;
mod measure;
mod names;
mod offsets_in_use;
mod one_instant;
mod plain;
mod receipt;
mod routine;
mod scope;
mod sequencer;
mod spread;
mod transaction;
mod whole_keys;

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{
    Backoff, Detail, Directory, Environment, Peers, Security, Survey, TraceId,
    map::ClusterMap,
    peers::{ShardConnection, Traffic},
};
use bitshard_core::{
    Error, FeatureLevel, Key, Refusal, ShardId,
    command::{Command, GetVersion, Operation, SwapDatabases},
    limits,
    request::{Blocks, Outcome, Request},
    slot::Slot,
    v1::StatusResponse,
};
use bytes::Bytes;
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

use self::{
    large_values::ValueBudget,
    level_gate::{Clearance, LevelGate},
    link::Link,
    marks::Mark,
    plain::{Grouping, PlainRequests},
    scope::Scope,
    spread::Hints,
    transaction::{Checked, Counters, Merger, Plan, Work},
};
pub use self::{
    large_values::budgeted, offsets_in_use::OffsetsInUse, receipt::RequestId, spread::Progress, transaction::Terms,
};

/// How long a request waits for a router that has just started to find its cluster.
const FIRST_MAP_PATIENCE: Duration = Duration::from_secs(2);

pub struct Config {
    /// Any of the cluster's nodes.
    pub nodes: Vec<String>,
    pub security: Security,
    /// How long a request waits for a shard that has no leader, a slot that is frozen, or a key that is locked.
    pub timeout: Duration,
    pub cross_slot_multi: CrossSlotMulti,
    /// The most that the router holds of large values that its clients have yet to read.
    pub max_unread_bytes: u64,
    pub environment: Environment,
}

/// What a router does with a MULTI whose keys are not all in one slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CrossSlotMulti {
    #[default]
    Atomic,
    /// Its commands only run in order, unless it has watched keys or an id.
    Relaxed,
    Refused,
}

#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    environment: Environment,
    directory: Arc<Directory>,
    /// One for each shard that a cluster can have.
    links: Vec<Link>,
    patience: Duration,
    cross_slot_multi: CrossSlotMulti,
    merger: Merger,
    hints: Hints,
    counters: Counters,
    level_gate: LevelGate,
    value_budget: ValueBudget,
    retries: Counter,
    _map_follower: AbortOnDropHandle<()>,
}

impl Dispatcher {
    /// Starts following the cluster map, and converting the keys that should be spread.
    pub fn start(config: Config) -> Self {
        let directory = Arc::new(Directory::new(Peers::new(config.security, config.environment.connector.clone())));
        let followed = directory.clone();
        let map_follower = tokio::spawn(async move { followed.follow(&config.nodes).await });
        let this = Self(Arc::new(Shared {
            environment: config.environment,
            links: ShardId::all().map(|shard| Link::new(shard, directory.clone())).collect(),
            level_gate: LevelGate::new(directory.clone(), config.timeout),
            directory,
            patience: config.timeout,
            cross_slot_multi: config.cross_slot_multi,
            merger: Merger::default(),
            hints: Hints::default(),
            counters: Counters::default(),
            value_budget: ValueBudget::new(config.max_unread_bytes),
            retries: Counter::default(),
            _map_follower: AbortOnDropHandle::new(map_follower),
        }));
        tokio::spawn(this.forget_hints_after_losses());
        tokio::spawn(Self::keep_doing_chores(Arc::downgrade(&this.0)));
        this
    }

    pub fn register(&self, registry: &mut Registry) {
        let help = "Attempts repeated because a leader changed or a slot moved";
        registry.register("bitshard_router_retries", help, self.0.retries.clone());
        self.0.counters.register(registry);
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

    /// Returns how many replicas besides its leader are sure to have an acknowledged write, whichever shard it went to.
    pub fn confirming_replicas(&self) -> usize {
        let least = |map: &ClusterMap| map.shards.iter().map(|shard| shard.members.len() / 2).min();
        self.0.directory.map().and_then(|map| least(&map)).unwrap_or(0)
    }

    pub async fn one(&self, request: Request, trace: TraceId) -> Outcome {
        only(self.run(vec![request], trace).await)
    }

    /// Runs requests in order, and returns one outcome for each. Dropping the future cancels what has not been sent.
    pub async fn run(&self, requests: Vec<Request>, trace: TraceId) -> Vec<Outcome> {
        if let Err(error) = self.find_cluster().await {
            return vec![Err(error); requests.len()];
        }
        let clearance = self.0.level_gate.clearance_for(level_of(&requests)).await;
        let grouping = Grouping::Pipeline { has_transactions: self.has_transactions() };
        let (mut plain, mut outcomes) =
            (PlainRequests::new(grouping, requests.len()), Vec::with_capacity(requests.len()));
        for request in requests {
            match check(request, &clearance) {
                Ok((request, id)) if !grouping.takes(&request) => {
                    self.run_plain(&mut plain, &mut outcomes).await;
                    // Boxed, so that the future of plain requests stays small.
                    outcomes.push(Box::pin(self.run_alone(request, id, trace)).await);
                }
                request => plain.push(request),
            }
            if plain.bytes() >= limits::PIECE_BYTES {
                self.run_plain(&mut plain, &mut outcomes).await;
            }
        }
        self.run_plain(&mut plain, &mut outcomes).await;
        outcomes
    }

    /// Runs requests as a MULTI, and returns one outcome for each, or the one error that concerns them all.
    pub async fn transaction(
        &self,
        requests: Vec<Request>,
        terms: &Terms,
        trace: TraceId,
    ) -> Result<Vec<Outcome>, Error> {
        self.find_cluster().await?;
        if requests.len() > 1 && requests.iter().any(|request| *request.spec() == SwapDatabases::SPEC) {
            return Err(Error::invalid("SWAPDB cannot share a transaction with other commands"));
        }
        let (is_one_slot, policy) = (plain::is_one_slot(&requests, terms.watched.keys()), self.0.cross_slot_multi);
        if !is_one_slot && policy == CrossSlotMulti::Refused {
            return Err(Error::CrossSlot);
        }
        let level = if terms.is_empty() { level_of(&requests) } else { level_of(&requests).max(FeatureLevel::TWO) };
        let clearance = self.0.level_gate.clearance_for(level).await;
        clearance.check(level)?;
        let is_relaxed = !self.has_transactions() || (policy == CrossSlotMulti::Relaxed && terms.is_empty());
        if is_relaxed && !is_one_slot {
            return Ok(self.run(requests, trace).await);
        }
        let requests = requests.into_iter().map(|request| check(request, &clearance)).collect();
        let grouping = if is_one_slot { Grouping::OneSlot } else { Grouping::Transaction };
        self.transact(Plan { requests, grouping, terms, locks_inputs: false, trace }).await
    }

    /// Returns each key's version, for a later transaction's [`Terms`].
    ///
    /// No write may go with these reads. They would then run inside a log entry, and a later write of that same entry
    /// would leave a version as it is.
    pub async fn versions(&self, keys: &[Key], trace: TraceId) -> Result<Vec<Bytes>, Error> {
        let requests = keys.iter().map(|key| Command::new(key.clone(), GetVersion).into()).collect();
        // A copy, because a reply keeps its whole receive buffer alive.
        let version = |outcome: Outcome| Ok(Bytes::copy_from_slice(&outcome?.expect::<Blocks>()?.join()));
        self.run(requests, trace).await.into_iter().map(version).collect()
    }

    /// Runs the requests, and appends their outcomes. `plain` is left empty.
    async fn run_plain(&self, plain: &mut PlainRequests, outcomes: &mut Vec<Outcome>) {
        let command_outcomes = self.forward(plain.take_commands()).await;
        plain.finish(command_outcomes, outcomes);
    }

    async fn run_alone(&self, request: Request, id: RequestId, trace: TraceId) -> Outcome {
        match &request {
            _ if !self.has_transactions() => return self.run_at_level_one(request, id, trace).await,
            // These walk over all keys, and are not worth keeping every writer waiting.
            Request::Scan(..)
            | Request::Keys { .. }
            | Request::DbSize(_)
            | Request::DbStats(_)
            | Request::RandomKey(_)
            | Request::ForgetNames { is_dry_run: true, .. } => {
                return self.run_directly(request, id, trace).await;
            }
            Request::Count(_) | Request::List { .. } | Request::Measure { .. } => {
                return self.query(request, trace).await;
            }
            Request::Store { query, .. } => {
                return match self.transact_one(request.clone(), id, false, trace).await {
                    Err(Error::WrongType) => Err(self.name_wrong_operand(Some(query)).await),
                    outcome => outcome,
                };
            }
            Request::MarkNames { dictionary, key, names, value } => {
                let mark = Mark {
                    dictionary: dictionary.clone(),
                    key: key.clone(),
                    names: names.clone(),
                    value: *value,
                    id: id.clone(),
                };
                let bytes = mark.bytes();
                if let Some(outcomes) = self.merged(Work::Mark(mark), bytes).await {
                    return outcomes?.swap_remove(0);
                }
            }
            _ => {}
        }
        self.transact_one(request, id, false, trace).await
    }

    /// Takes a request's steps without a transaction.
    async fn run_directly(&self, request: Request, id: RequestId, trace: TraceId) -> Outcome {
        let (mut plain, mut outcomes) = (PlainRequests::new(Grouping::Transaction, 1), Vec::new());
        plain.push_finale(Scope::Direct(self).prepare(request, id, trace).await?);
        self.run_plain(&mut plain, &mut outcomes).await;
        only(outcomes)
    }

    fn has_transactions(&self) -> bool {
        self.0.directory.level() >= FeatureLevel::TWO
    }

    fn link(&self, shard: ShardId) -> &Link {
        &self.0.links[shard.index()]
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

    /// Makes a call that changes no key to a shard's leader, and again while it meets a lock.
    async fn call_shard<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        shard: ShardId,
        mut call: impl FnMut(ShardConnection) -> F,
    ) -> Result<T, Refusal> {
        let deadline = self.deadline();
        loop {
            match self.0.directory.call(shard, Traffic::Bulk, deadline, &mut call).await {
                Err(Refusal::Locked(_)) if Instant::now() < deadline => {}
                answer => return answer,
            }
        }
    }

    /// Learns from a refusal, and waits for the next attempt. Fails if there should be no next attempt.
    async fn prepare_retry(&self, refusal: Refusal, shard: ShardId, backoff: &mut Backoff) -> Result<(), Error> {
        self.0.directory.learn_from(&refusal);
        if matches!(refusal, Refusal::Fault(_) | Refusal::Busy | Refusal::Changed | Refusal::Spread)
            || self.is_lasting_damage(&refusal)
            || !backoff.pause().await
        {
            return Err(refusal.into_error(shard));
        }
        tracing::debug!(?refusal, shard = shard.number(), "trying again");
        self.0.retries.inc();
        Ok(())
    }

    /// A damaged replica gives way to another, if its shard has one. That may be any shard that the work needs.
    fn is_lasting_damage(&self, refusal: &Refusal) -> bool {
        let has_replicas =
            || self.0.directory.map().is_some_and(|map| map.shards.iter().any(|it| it.members.len() > 1));
        matches!(refusal, Refusal::Damaged(_)) && !has_replicas()
    }
}

/// Returns the outcome of the one request or command that was run.
fn only(mut outcomes: Vec<Outcome>) -> Outcome {
    outcomes.pop().expect("there is one outcome for each request or command")
}

fn level_of(requests: &[Request]) -> FeatureLevel {
    requests.iter().map(Request::level).max().unwrap_or(FeatureLevel::ONE)
}

fn check(request: Request, clearance: &Clearance) -> Checked {
    request.check_limits()?;
    clearance.check(request.level()).map(|()| RequestId::split(request))
}
