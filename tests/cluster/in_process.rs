//! Nodes and a router on one thread, with a network, disks, clock and random numbers that the test supplies.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use bitshard_cluster::{
    Environment, Peers,
    environment::{Clock, Job, Random, ThreadPool, Threads},
    layout::{ApplyOptions, apply},
    socket::{Connector, Listener, Socket},
};
use bitshard_core::UnixMs;
use bitshard_node::{Fsync, MemoryDisk, Node};
use bitshard_router::{auth::Tokens, dispatch::Dispatcher, frontend::Frontend, telemetry::Telemetry};
use bitshard_tests::{Resp, Value};
use futures_util::future::BoxFuture;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tonic::transport::Uri;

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

/// The listeners, by address.
#[derive(Default)]
struct Network(Mutex<BTreeMap<String, mpsc::UnboundedSender<Socket>>>);

struct Port(tokio::sync::Mutex<mpsc::UnboundedReceiver<Socket>>);

impl Network {
    fn listen(&self, address: &str) -> Box<dyn Listener> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.0.lock().unwrap().insert(address.into(), sender);
        Box::new(Port(receiver.into()))
    }
}

impl Connector for Network {
    fn connect(&self, uri: Uri) -> BoxFuture<'static, io::Result<Socket>> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let is_heard = self.0.lock().unwrap()[uri.authority().unwrap().as_str()].send(Box::new(far)).is_ok();
        Box::pin(async move {
            if is_heard { Ok(Box::new(near) as Socket) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
        })
    }
}

impl Listener for Port {
    fn accept(&self) -> BoxFuture<'_, (Socket, String)> {
        Box::pin(async { (self.0.lock().await.recv().await.unwrap(), "a peer".into()) })
    }

    fn port(&self) -> io::Result<u16> {
        Ok(1)
    }
}

/// Starts two shards of three replicas on these disks, and a router. Returns a client of that router.
async fn start(disks: &[Arc<MemoryDisk>]) -> Resp {
    let network = Arc::new(Network::default());
    let environment = Environment {
        clock: Arc::new(PausedClock(Instant::now())),
        random: Random::seeded(7),
        threads: Threads::new(NoThreads),
        connector: network.clone(),
    };
    let nodes: Vec<String> = (0..disks.len()).map(|node| format!("node-{node}.invalid:1")).collect();
    let listeners: Vec<_> = nodes.iter().map(|address| network.listen(address)).collect();
    for (listener, disk) in listeners.into_iter().zip(disks) {
        let config = bitshard_node::Config {
            data: "/no/such/folder".into(),
            advertise: None,
            fsync: Fsync::Always,
            max_memory_bytes: None,
            cache_bytes: 1 << 20,
            security: Default::default(),
            max_feature_level: None,
            blank_ready_after: Duration::ZERO,
            environment: environment.clone(),
            disk: disk.clone(),
        };
        tokio::spawn(Node::open(config).await.unwrap().serve(listener, Default::default()));
    }
    let layout: Vec<Vec<String>> = nodes.chunks(3).map(Vec::from).collect();
    let options = ApplyOptions { random: environment.random.clone(), ..Default::default() };
    apply(&Peers::new(Default::default(), network.clone()), &layout, options, |_| {}).await.unwrap();

    let (security, timeout) = (Default::default(), Duration::from_secs(10));
    let config = bitshard_router::dispatch::Config {
        nodes,
        security,
        timeout,
        refuse_cross_slot_multi: false,
        max_unread_bytes: 1 << 30,
        environment,
    };
    let frontend = Frontend {
        dispatcher: Dispatcher::start(config),
        tokens: Tokens::default(),
        telemetry: Telemetry::new(timeout),
        tls: None,
        max_connections: 1,
    };
    tokio::spawn(bitshard_router::resp::serve(network.listen("router.invalid:1"), frontend.into(), Default::default()));
    Resp::over(network.connect(Uri::from_static("http://router.invalid:1")).await.unwrap())
}

/// Runs `test` with paused time. Every task ends with it, as in a power cut.
fn on_one_thread<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test)
}

#[test]
fn a_cluster_runs_on_its_inputs_alone() {
    let disks: Vec<Arc<MemoryDisk>> = (0..6).map(|_| Arc::default()).collect();
    let disks: Vec<_> = on_one_thread(async {
        let mut client = start(&disks).await;
        let replies = client.run_all(["SETBIT a 1 1", "SETBIT b 9 1", "SETBIT c 70000 1", "BITOP OR d a b c"]).await;
        assert_eq!(replies, [0, 0, 0, 8751].map(Value::Int));
        assert_eq!(client.run_all(["INCR n", "EXPIRE b 20"]).await, [1, 1].map(Value::Int));
        assert!(client.run("PEXPIRETIME b").await.int().abs_diff(START_MS as i64) < 600_000);
        sleep(Duration::from_secs(21)).await;
        assert_eq!(client.run_all(["EXISTS b", "INCR n"]).await, [0, 2].map(Value::Int));
        disks.iter().map(|disk| Arc::new(disk.after_power_cut(|unsynced| unsynced / 2))).collect()
    });
    on_one_thread(async {
        let mut client = start(&disks).await;
        assert_eq!(client.run("BITRANGEINTARRAY d 0 -1").await.ints(), [1, 9, 70_000]);
        assert_eq!(client.run("INCR n").await, Value::Int(3));
    });
}
