//! Nodes and a router on one thread, with a network, disks, clock and random numbers that the test supplies.
//!
//! Time is paused, and passes only when every task waits. So a test's times are those of the protocol, however slow the
//! machine is.

mod distance;
mod network;
mod partitions;
mod reversion;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bitshard_cluster::{
    Detail, Environment, Peers,
    environment::{Clock, Job, Random, ThreadPool, Threads},
    layout::{ApplyOptions, apply},
    node_status::NodeStatus,
};
use bitshard_core::UnixMs;
use bitshard_node::{Fsync, MemoryDisk, Node, Timings};
use bitshard_router::{auth::Tokens, dispatch::Dispatcher, frontend::Frontend, telemetry::Telemetry};
use bitshard_tests::{Resp, Value};
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep},
};

use self::network::{Host, Network, address};

/// The host of the router, its clients and `cluster apply`. The nodes' hosts count from 0.
const ROUTER: Host = 99;
const PATIENCE: Duration = Duration::from_secs(60);

/// Noon on the first day of 2001, which no real clock shows.
const START_MS: u64 = 978_350_400_000;

struct PausedClock(Instant);

impl Clock for PausedClock {
    fn now(&self) -> UnixMs {
        UnixMs(START_MS).after(self.0.elapsed())
    }
}

/// Runs every job as a task of the one thread.
struct NoThreads;

impl ThreadPool for NoThreads {
    fn spawn_computing(&self, job: Job) {
        tokio::spawn(async { job() });
    }

    fn spawn_blocking(&self, job: Job) {
        self.spawn_computing(job);
    }

    fn block_in_place(&self, work: &mut dyn FnMut()) {
        work();
    }
}

struct Cluster {
    network: Arc<Network>,
    clock: Arc<PausedClock>,
    random: Random,
    /// For the nodes that start from now on.
    timings: Timings,
    disks: Vec<Arc<MemoryDisk>>,
    running: BTreeMap<Host, (Node, AbortHandle)>,
    peers: Peers,
}

impl Cluster {
    /// Returns hosts with empty disks, on which nothing runs yet.
    fn new(nodes: usize) -> Self {
        let network = Arc::new(Network::default());
        Self {
            clock: Arc::new(PausedClock(Instant::now())),
            random: Random::seeded(7),
            timings: Timings::default(),
            disks: (0..nodes).map(|_| Arc::default()).collect(),
            running: BTreeMap::new(),
            peers: Peers::new(Default::default(), network.connector(ROUTER)),
            network,
        }
    }

    fn environment(&self, host: Host) -> Environment {
        let (clock, random) = (self.clock.clone(), self.random.clone());
        Environment { clock, random, threads: Threads::new(NoThreads), connector: self.network.connector(host) }
    }

    /// Starts every node, forms shards of `replicas` nodes, and returns a client of a new router.
    async fn form(&mut self, replicas: usize) -> Resp {
        let hosts: Vec<Host> = (0..self.disks.len()).collect();
        for &host in &hosts {
            self.start(host).await;
        }
        self.apply(&hosts.chunks(replicas).collect::<Vec<_>>()).await;
        self.start_router();
        self.client().await
    }

    async fn start(&mut self, host: Host) {
        let (environment, disk) = (self.environment(host), &self.disks[host]);
        let config = bitshard_node::Config {
            data: "/no/such/folder".into(),
            advertise: None,
            fsync: Fsync::Always,
            accepts_log_loss: false,
            max_memory_bytes: None,
            cache_bytes: 1 << 20,
            security: Default::default(),
            max_feature_level: None,
            blank_ready_after: Duration::from_secs(5),
            environment,
            disk: disk.clone(),
        };
        let node = Node::open(config).await.unwrap();
        let serving = node.clone().serve(self.network.listen(host), self.timings, Default::default());
        self.running.insert(host, (node, tokio::spawn(async { serving.await.unwrap() }).abort_handle()));
    }

    /// Cuts a node's power.
    fn crash(&mut self, host: Host) {
        self.network.crash(host);
        self.running.remove(&host).unwrap().1.abort();
        self.disks[host] = self.copy_disk(host);
    }

    /// Returns a node's disk as a snapshot of its volume would have it.
    fn copy_disk(&self, host: Host) -> Arc<MemoryDisk> {
        Arc::new(self.disks[host].after_power_cut(|unsynced| unsynced / 2))
    }

    async fn apply(&self, layout: &[&[Host]]) {
        self.apply_with(layout, false).await;
    }

    async fn apply_with(&self, layout: &[&[Host]], accept_data_loss: bool) {
        let layout: Vec<Vec<String>> =
            layout.iter().map(|shard| shard.iter().copied().map(address).collect()).collect();
        let options =
            ApplyOptions { random: self.random.clone(), timeout: PATIENCE, accept_data_loss, ..Default::default() };
        apply(&self.peers, &layout, options, |_| {}).await.unwrap();
    }

    fn start_router(&self) {
        let (nodes, environment) = ((0..self.disks.len()).map(address).collect(), self.environment(ROUTER));
        let (security, timeout) = (Default::default(), Duration::from_secs(10));
        let config = bitshard_router::dispatch::Config {
            nodes,
            security,
            timeout,
            cross_slot_multi: Default::default(),
            max_unread_bytes: 1 << 30,
            environment,
        };
        let frontend = Frontend {
            dispatcher: Dispatcher::start(config),
            tokens: Tokens::default(),
            telemetry: Telemetry::new(timeout),
            tls: None,
            max_connections: 10,
        };
        tokio::spawn(bitshard_router::resp::serve(self.network.listen(ROUTER), frontend.into(), Default::default()));
    }

    async fn client(&self) -> Resp {
        let uri = format!("http://{}", address(ROUTER)).parse().unwrap();
        Resp::over(self.network.connector(ROUTER).connect(uri).await.unwrap())
    }

    async fn describe(&self, host: Host) -> NodeStatus {
        eventually("an answer", async || self.peers.describe(&address(host), Detail::default()).await.ok()).await
    }

    /// Waits for one of these nodes to lead, and returns it with its term.
    async fn leader_among(&self, hosts: impl IntoIterator<Item = Host> + Clone) -> (Host, u64) {
        eventually("a leader", async || {
            for host in hosts.clone() {
                if let Some(replica) = self.describe(host).await.replica.filter(|replica| replica.leading) {
                    return Some((host, replica.term));
                }
            }
            None
        })
        .await
    }

    fn is_ready(&self, host: Host) -> bool {
        self.running[&host].0.is_ready()
    }

    async fn ready(&self, host: Host) {
        eventually("a node to be ready", async || self.is_ready(host).then_some(())).await;
    }
}

/// Calls `look` until it finds something.
async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let since = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(since.elapsed() < PATIENCE, "waited for {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

/// Runs `test` with paused time. Every task ends with it, as in a power cut.
fn on_one_thread<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test)
}

#[test]
fn a_cluster_runs_on_its_inputs_alone() {
    let disks: Vec<_> = on_one_thread(async {
        let mut cluster = Cluster::new(6);
        let mut client = cluster.form(3).await;
        let replies = client.run_all(["SETBIT a 1 1", "SETBIT b 9 1", "SETBIT c 70000 1", "BITOP OR d a b c"]).await;
        assert_eq!(replies, [0, 0, 0, 8751].map(Value::Int));
        assert_eq!(client.run_all(["INCR n", "EXPIRE b 20"]).await, [1, 1].map(Value::Int));
        assert!(client.run("PEXPIRETIME b").await.int().abs_diff(START_MS as i64) < 600_000);
        sleep(Duration::from_secs(21)).await;
        assert_eq!(client.run_all(["EXISTS b", "INCR n"]).await, [0, 2].map(Value::Int));
        (0..6).map(|host| cluster.copy_disk(host)).collect()
    });
    on_one_thread(async {
        let mut client = Cluster { disks, ..Cluster::new(0) }.form(3).await;
        assert_eq!(client.run("BITRANGEINTARRAY d 0 -1").await.ints(), [1, 9, 70_000]);
        assert_eq!(client.run("INCR n").await, Value::Int(3));
    });
}
