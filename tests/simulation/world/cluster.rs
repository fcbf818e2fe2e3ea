//! Nodes and routers on the hosts of a [`World`], and what an operator does with them.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use bitshard_cluster::{
    Detail, Environment, Peers,
    environment::{Random, Threads},
    layout::{ApplyError, ApplyOptions, apply},
    node_status::NodeStatus,
};
use bitshard_node::{Fsync, Limits, MemoryDisk, Node, Timings};
use bitshard_router::{auth::Tokens, dispatch::Dispatcher, frontend::Frontend, grpc, resp, telemetry::Telemetry};
use bitshard_tests::{Resp, history::Routers};
use fastrand::Rng;
use futures_util::{TryFutureExt, future::BoxFuture};
use hyper_util::rt::TokioIo;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};

use super::{
    Host, Network, PATIENCE, World, eventually,
    inputs::{NoThreads, SkewedClock},
    network::address,
};

/// The nodes' hosts count from 0.
pub const ROUTERS: [Host; 2] = [90, 91];
/// The host of the test itself: the clients, and `cluster apply`.
pub const OPERATOR: Host = 99;
const GRPC_PORT: u16 = 1;
const REDIS_PORT: u16 = 2;

pub struct Cluster {
    pub world: World,
    pub network: Network,
    pub settings: Settings,
    machines: RefCell<BTreeMap<Host, Machine>>,
    nodes: usize,
    random: Random,
    peers: Peers,
}

/// For the processes that start from now on.
pub struct Settings {
    pub timings: Timings,
    pub slack_entries: u64,
    pub router_timeout: Duration,
    /// The longest that a disk or a computation takes.
    pub longest_job_ms: u64,
}

#[derive(Clone, Default)]
struct Machine {
    disk: MemoryDisk,
    clock: Arc<SkewedClock>,
    /// Is set once the process has opened its folder.
    node: Arc<OnceLock<Node>>,
}

impl Cluster {
    /// Returns hosts with empty disks, on which nothing runs yet.
    pub fn new(world: World, nodes: usize, seed: u64) -> Self {
        let settings = Settings {
            timings: Timings::default(),
            slack_entries: bitshard_node::Config::SLACK_ENTRIES,
            router_timeout: Duration::from_secs(10),
            longest_job_ms: 0,
        };
        let (network, random) = (world.network.clone(), Random::seeded(seed));
        let peers = Peers::new(Default::default(), network.connector(OPERATOR));
        Self { world, network, settings, machines: RefCell::default(), nodes, random, peers }
    }

    /// Starts every node, forms shards of `replicas` nodes, and returns a client of a new router.
    pub async fn form(&self, replicas: usize) -> Resp {
        let hosts: Vec<Host> = (0..self.nodes).collect();
        hosts.iter().for_each(|&host| self.start(host));
        self.apply(&hosts.chunks(replicas).collect::<Vec<_>>()).await;
        self.start(ROUTERS[0]);
        self.routers().resp(0).await.unwrap()
    }

    /// Starts a host's node or router.
    pub fn start(&self, host: Host) {
        self.network.plug_in(host);
        let Machine { disk, clock, .. } = self.machine(host);
        let (random, connector) = (self.random.clone(), self.network.connector(host));
        let threads =
            Threads::new(NoThreads { random: random.clone(), longest_delay_ms: self.settings.longest_job_ms });
        let environment = Environment { clock, random, threads, connector };
        if ROUTERS.contains(&host) {
            self.start_router(host, environment)
        } else {
            self.start_node(host, environment, disk)
        }
    }

    fn start_node(&self, host: Host, environment: Environment, disk: MemoryDisk) {
        let config = bitshard_node::Config {
            data: "/no/such/folder".into(),
            advertise: None,
            fsync: Fsync::Always,
            accepts_log_loss: false,
            drops_damaged_keys: false,
            limits: Limits { cache_bytes: 1 << 20, ..Limits::default() },
            security: Default::default(),
            max_feature_level: None,
            blank_ready_after: Duration::from_secs(5),
            slack_entries: self.settings.slack_entries,
            // The histories have only small values.
            min_stored_bytes: 0,
            environment,
            disk: Arc::new(disk),
        };
        let (listener, timings) = (self.network.listen(host, GRPC_PORT), self.settings.timings);
        let opened = Arc::<OnceLock<Node>>::default();
        self.machines.borrow_mut().entry(host).or_default().node = opened.clone();
        self.world.start(host, async move {
            let node = Node::open(config).await.unwrap();
            opened.get_or_init(|| node).clone().serve(listener, timings, CancellationToken::new()).await.unwrap();
        });
    }

    fn start_router(&self, host: Host, environment: Environment) {
        // A client that waits for a router whose power was cut would learn of that from TCP's keepalive.
        self.network.reset(host);
        let timeout = self.settings.router_timeout;
        let config = bitshard_router::dispatch::Config {
            nodes: self.addresses(0..self.nodes),
            security: Default::default(),
            timeout,
            cross_slot_multi: Default::default(),
            max_unread_bytes: 1 << 30,
            environment,
        };
        let [grpc_port, redis_port] = [GRPC_PORT, REDIS_PORT].map(|port| self.network.listen(host, port));
        self.world.start(host, async move {
            let (dispatcher, telemetry) = (Dispatcher::start(config), Telemetry::new(timeout));
            let frontend = Arc::new(Frontend {
                dispatcher,
                tokens: Tokens::default(),
                telemetry,
                tls: None,
                max_connections: 1000,
                announced: None,
                scripts: Some(resp::ScriptLimits { time: Duration::from_secs(5), memory_bytes: 64 << 20 }),
            });
            tokio::spawn(resp::serve(redis_port, frontend.clone(), CancellationToken::new()));
            grpc::serve(grpc_port, frontend, CancellationToken::new()).await.unwrap();
        });
    }

    /// Ends a process at once. Its disk loses half of what was not synced.
    pub fn crash(&self, host: Host) {
        self.world.kill(host);
        self.put_disk(host, self.copy_disk(host));
    }

    /// Cuts a host's power at the start of one of its disk's next syncs, or in a second if there is none.
    pub async fn cut_power(&self, host: Host, mut random: Rng) {
        let (remains, network) = (Arc::new(Mutex::new(None)), self.network.clone());
        let (found, mut syncs_left, mut tearing) = (remains.clone(), random.u8(..6), random.fork());
        self.disk(host).before_each_sync(move |disk| {
            syncs_left = syncs_left.saturating_sub(1);
            if syncs_left == 0 {
                network.unplug(host);
                found.lock().unwrap().get_or_insert_with(|| disk.after_power_cut(|bytes| tearing.usize(..=bytes)));
            }
        });
        let has_failed = async {
            while remains.lock().unwrap().is_none() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(Duration::from_secs(1), has_failed).await;
        self.network.unplug(host);
        self.world.kill(host);
        let remains = remains.lock().unwrap().take();
        self.put_disk(host, remains.unwrap_or_else(|| self.disk(host).after_power_cut(|bytes| random.usize(..=bytes))));
    }

    pub fn disk(&self, host: Host) -> MemoryDisk {
        self.machine(host).disk
    }

    /// Returns a node's disk as a snapshot of its volume would have it.
    pub fn copy_disk(&self, host: Host) -> MemoryDisk {
        self.disk(host).after_power_cut(|unsynced| unsynced / 2)
    }

    /// Gives a host another disk, for its next start.
    pub fn put_disk(&self, host: Host, disk: MemoryDisk) {
        self.machines.borrow_mut().entry(host).or_default().disk = disk;
    }

    pub fn set_clock_ahead(&self, host: Host, ms: i64) {
        self.machine(host).clock.ahead_ms.store(ms, Relaxed);
    }

    pub async fn apply(&self, layout: &[impl AsRef<[Host]>]) {
        self.try_apply(layout, false).await.unwrap();
    }

    pub async fn try_apply(&self, layout: &[impl AsRef<[Host]>], accept_data_loss: bool) -> Result<(), ApplyError> {
        let layout: Vec<_> = layout.iter().map(|shard| self.addresses(shard.as_ref().iter().copied())).collect();
        let (random, also_ask) = (self.random.clone(), self.addresses(0..self.nodes));
        let options = ApplyOptions { random, also_ask, timeout: PATIENCE, accept_data_loss, ..Default::default() };
        apply(&self.peers, &layout, options, |_| {}).await.map(drop)
    }

    pub fn routers(&self) -> Arc<dyn Routers> {
        Arc::new(self.network.clone())
    }

    pub async fn describe(&self, host: Host) -> NodeStatus {
        let address = address(host, GRPC_PORT);
        eventually("an answer", async || self.peers.describe(&address, Detail::default()).await.ok()).await
    }

    /// Waits for one of these nodes to lead, and returns it with its term.
    pub async fn leader_among(&self, hosts: impl IntoIterator<Item = Host> + Clone) -> (Host, u64) {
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

    pub fn node(&self, host: Host) -> Option<Node> {
        self.machine(host).node.get().filter(|_| self.world.is_running(host)).cloned()
    }

    pub fn is_ready(&self, host: Host) -> bool {
        self.node(host).is_some_and(|node| node.is_ready())
    }

    pub async fn ready(&self, host: Host) {
        eventually("a node to be ready", async || self.is_ready(host).then_some(())).await;
    }

    fn machine(&self, host: Host) -> Machine {
        self.machines.borrow_mut().entry(host).or_default().clone()
    }

    fn addresses(&self, hosts: impl Iterator<Item = Host>) -> Vec<String> {
        hosts.map(|host| address(host, GRPC_PORT)).collect()
    }
}

impl Routers for Network {
    fn count(&self) -> usize {
        ROUTERS.len()
    }

    fn resp(&self, router: usize) -> BoxFuture<'_, io::Result<Resp>> {
        let uri = format!("redis://{}", address(ROUTERS[router], REDIS_PORT)).parse().unwrap();
        Box::pin(self.connector(OPERATOR).connect(uri).map_ok(Resp::over))
    }

    fn channel(&self, router: usize) -> Channel {
        let connector = self.connector(OPERATOR);
        let endpoint = Endpoint::from_shared(format!("http://{}", address(ROUTERS[router], GRPC_PORT))).unwrap();
        endpoint.connect_with_connector_lazy(tower::service_fn(move |uri| connector.connect(uri).map_ok(TokioIo::new)))
    }
}
