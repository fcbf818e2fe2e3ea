//! Starting a replica from its folder, with its parts and their tasks, and stopping it.

use std::{convert::Infallible, sync::Arc};

use bitshard_cluster::{
    Directory,
    map::{Assignment, ClusterMap},
    node_status::Identity,
    peers::Target,
};
use bitshard_core::{NodeId, ShardId};
use openraft::async_runtime::WatchReceiver;
use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

use super::{compaction::Compactor, founding::Founder, purging::Purger, scrubbing::keep_scrubbing, *};
use crate::{
    Error,
    controller::Controller,
    disk::testimony::TestimonyFile,
    gather::Cache,
    host::Host,
    mending,
    raft::{self, FullPeers, LogStore, Machine, Network, Spiller, Timings},
};

/// The tasks that keep a replica going. Dropping them stops them.
#[derive(Default)]
pub struct Tasks(pub JoinSet<()>);

impl Tasks {
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task.in_current_span());
    }
}

impl Replica {
    /// With `replays`, it first applies the entries that it knows to be committed. Otherwise a leader must tell it again.
    pub async fn open(
        host: &Host,
        node: NodeId,
        assignment: Assignment,
        timings: Timings,
        replays: bool,
    ) -> Result<(Self, JoinSet<()>), Error> {
        let Host { config, folder, directory, metrics, .. } = host;
        let (Assignment { cluster, shard, incarnation }, env) = (assignment, &config.environment);
        let target = Target { cluster, incarnation, node };

        let (stored, state) = Stored::open(folder.clone(), node, config).await?;
        let spiller = Spiller::new(state, &stored.snapshots, config.limits, &env.threads, metrics.memory_waits.clone());
        let spiller = Arc::new(spiller);
        let machine = Machine::new(&spiller, stored.snapshots.clone(), env.threads.clone());
        let (state, applied_maps, impasse) = (machine.view(), machine.watch_map(), machine.impasse.clone());
        let identity = Identity { node, assignment: Some(assignment) };
        let testimony = TestimonyFile::new(config.disk.clone(), folder.path());
        let witness = Arc::new(Witness::open(identity, testimony, &stored, directory, &env.threads).await);
        let (threads, full_peers) = (env.threads.clone(), Arc::new(FullPeers::default()));
        let network = Network {
            directory: directory.clone(),
            threads,
            witness: witness.clone(),
            full_peers: full_peers.clone(),
            target,
        };
        let log_store = LogStore::new(stored.log.clone(), metrics.fsync_seconds.clone(), replays);
        let raft = raft::start(node, network, log_store, machine, timings, &env.random).await;
        let raft = raft.map_err(|error| stored.failed(error, impasse.damage()))?;

        let leadership = Arc::new(Leadership::new(raft.clone(), &witness, shard, target, timings));
        let room = Arc::new(Room::new(raft.clone(), &stored, full_peers, config.limits));
        let proposer = Arc::new(Proposer::new(raft.clone(), &state, &leadership, &room, &stored.log, config));
        let waits = Arc::new(LockWaits::new(shard, &state, &env.clock, &metrics.lock_waits));
        let barrier = Arc::new(ReadBarrier::new(raft.clone(), &state, &leadership, &proposer, &waits, env));
        let (heavy_work, others) = (Arc::new(HeavyWork::default()), OtherShards::new(directory.clone()));
        let stager = Arc::new(Stager::new(&state, &leadership, &room, &proposer, env));
        let mover = Arc::new(Mover::new(shard, &leadership, &proposer, &barrier, &others, metrics, env));
        let settler = Arc::new(Settler::new(shard, &leadership, &proposer, &barrier, &others));
        let reporter = Arc::new(Reporter::new(raft.clone(), &state, &leadership, &room, &stored, incarnation, host));
        let cache = Arc::new(Cache::new(metrics.cache_bytes.clone()));
        reporter.measure(metrics, &heavy_work, &cache, directory).await;
        tracing::info!(shard = shard.number(), keys = metrics.keys.get(), "the replica has loaded its data");

        let mut tasks = Tasks::default();
        tasks.spawn(leadership.clone().keep_current(state.clone(), directory.clone(), metrics.clone()));
        tasks.spawn(leadership.clone().keep_sending_heartbeats());
        tasks.spawn(witness.clone().keep_saving(state.clone()));
        let founder = Founder::new(raft.clone(), &state, &proposer, directory, shard, target);
        let after_loss = config.accepts_log_loss.then(|| barrier.clone());
        tasks.spawn(async move {
            founder.run().await;
            if let Some(barrier) = after_loss {
                founder.catch_up_with_map(&barrier).await;
            }
        });
        tasks.spawn(spiller.clone().keep_spilling());
        tasks.spawn(Compactor::new(&state, &spiller, &room, &stored, metrics, config).run());
        tasks.spawn(Purger::new(raft.clone(), &state, &room, &stored, config).run());
        tasks.spawn(keep_scrubbing(stored.snapshots.clone(), env.threads.clone()));
        tasks.spawn(stored.clone().keep_up());
        tasks.spawn(proposer.clone().keep_ticking());
        tasks.spawn(proposer.clone().keep_syncing());
        tasks.spawn(settler.clone().keep_settling());
        tasks.spawn(mover.clone().keep_finishing_frozen_moves());
        tasks.spawn(reporter.clone().keep_measuring(
            metrics.clone(),
            heavy_work.clone(),
            cache.clone(),
            directory.clone(),
        ));
        if shard == ShardId::FIRST {
            tasks.spawn(keep_publishing(applied_maps, directory.clone()));
            tasks.spawn(Controller::new(&leadership, &proposer, &barrier, host).run());
        }
        let answers = forwarding::Answers::new(metrics, env);
        let writes = forwarding::Writes::new(&state, &leadership, &room, &proposer, &waits, &answers, host);
        let reads = forwarding::Reads::new(&barrier, &heavy_work, &answers, metrics, env);
        let replica = Self {
            forwarding: Forwarding::start(writes, reads, answers, &state, &mut tasks),
            keys: KeyAccess::new(&barrier, &stager, &heavy_work, &others, incarnation, env),
            gatherer: Gatherer::new(shard, &barrier, &stager, &heavy_work, &others, cache, host),
            voters: Voters::new(raft.clone(), &leadership, &barrier, directory, shard, node, timings),
            target,
            raft,
            witness,
            leadership,
            room,
            proposer,
            barrier,
            settler,
            stager,
            mover,
            reporter,
            stored,
            impasse,
        };
        Ok((replica, tasks.0))
    }

    /// Waits for Raft to stop by itself, as it does when the log cannot be written or an entry cannot be applied.
    pub async fn failure(&self) -> Error {
        let mut server = self.raft.server_metrics();
        while server.changed().await.is_ok() {}
        let running = self.raft.metrics().borrow_watched().running_state.clone();
        self.stored
            .failed(running.err().map_or("Raft stopped".into(), |fatal| fatal.to_string()), self.impasse.damage())
    }

    pub fn has_damage(&self) -> bool {
        self.stored.has_damage()
    }

    /// Keeps the replica in Raft through an impasse for as long as it has peers, which can mend it.
    pub async fn endure_while_replicated(&self, host: &Host, shard: ShardId) -> Infallible {
        let mut maps = host.directory.watch_map();
        loop {
            self.impasse.set_endured(mending::has_peers(host, shard));
            maps.changed().await.expect("the directory outlives its replica");
        }
    }

    /// Stops Raft. After this nothing changes the folder, though calls in progress may still hold the replica.
    pub async fn close(&self) {
        self.leadership.resign();
        self.impasse.set_endured(false);
        let _ = self.raft.shutdown().await;
        self.stored.close().await;
    }
}

/// Passes each map that shard 0 applies to the node's directory, from which routers and other nodes fetch it.
async fn keep_publishing(mut applied_maps: watch::Receiver<Option<Arc<ClusterMap>>>, directory: Arc<Directory>) {
    applied_maps.mark_changed();
    while applied_maps.changed().await.is_ok() {
        let map = applied_maps.borrow_and_update().clone();
        map.inspect(|map| _ = directory.offer(map));
    }
}
