//! Random faults on a replicated cluster whose slots keep moving, under the mixed workload and its checker.
//!
//! The seed chooses the faults and the commands, though not their timing. `SEEDS=0..100 tests/checks/faults` runs more.

use std::{
    env, io,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use bitshard_tests::{
    Cluster, Hooks, Options, Resp,
    history::{Client, History, Protocol, Reach, Routers, Verdict},
    wait_until,
};
use fastrand::Rng;
use futures_util::future::{BoxFuture, join_all};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use super::network::Network;

const NODES: usize = 6;
const ROUTERS: usize = 2;
const CLIENTS: [Protocol; 6] = {
    use Protocol::*;
    [Redis, Redis, Redis, Redis, Grpc, Grpc]
};
/// Keeps a history short enough to check, and leaves some of a small machine to the servers.
const THINKING: Duration = Duration::from_millis(20);
/// Every process reads this machine's clock, which a time service may nudge.
const SKEW: Duration = Duration::from_millis(250);
const REPLIES_PER_STEP: usize = 100;
/// A fault ends once enough calls have been answered under it, or after this long if it leaves a shard no majority.
const LONGEST_FAULT: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Pause,
    /// A node and one router, from the rest.
    Partition,
    Wipe,
    /// The node starts again on a copy of its folder from before the last writes.
    Restore,
}

/// Each router's Redis address, and its gRPC channel.
struct Doors(Vec<(String, Channel)>);

impl Routers for Doors {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn resp(&self, router: usize) -> BoxFuture<'_, io::Result<Resp>> {
        Box::pin(Resp::try_connect(&self.0[router].0))
    }

    fn channel(&self, router: usize) -> Channel {
        self.0[router].1.clone()
    }
}

async fn run(seed: u64, mut faults: Vec<Fault>, sabotage: Option<&str>) -> Arc<History> {
    let (mut random, hooks) = (Rng::with_seed(seed), Hooks::default());
    let network = faults.contains(&Fault::Partition).then(|| Network::new(NODES + ROUTERS));
    let options = Options::with_timeout("3s");
    let mut cluster =
        Cluster::empty(hooks.on(Options { router: options.router.flags(["--enable-scripts"]), ..options }));
    let place = |host, launch| network.iter().fold(launch, |launch, network| network.on(host, launch));
    (0..NODES).for_each(|node| _ = cluster.add_node_with(place(node, cluster.options.node.clone())));
    let layout = [vec![0, 1, 2], vec![3, 4, 5]];
    cluster.apply(&layout).await;

    for router in 0..ROUTERS {
        cluster.add_router_with(place(NODES + router, cluster.options.router.clone())).await;
    }
    if seed % 2 == 1 {
        assert_eq!(cluster.resp().await.call(&["BITSPREAD", "ADD", ""]).await.text(), "OK");
    }
    let doors = cluster.routers.iter().map(|router| (router.resp_address.clone(), router.channel()));
    let routers: Arc<dyn Routers> = Arc::new(Doors(doors.collect()));
    let (history, stop) = (
        Arc::new(History::new(jiff::Timestamp::now().as_millisecond(), SKEW, Reach::OneLane)),
        CancellationToken::new(),
    );
    let start_client = |(number, protocol)| {
        tokio::spawn(Client::new(number, protocol, &routers, &history, random.u64(..)).work(THINKING, stop.clone()))
    };
    let clients: Vec<_> = CLIENTS.into_iter().enumerate().map(start_client).collect();
    sabotage.inspect(|how| hooks.sabotage(how));
    let clients_go_on = async |limit: Duration| {
        let (goal, since) = (history.replies() + REPLIES_PER_STEP, Instant::now());
        wait_until("calls to be answered", async || history.replies() >= goal || since.elapsed() > limit).await;
    };

    random.shuffle(&mut faults);
    let mut shards = layout.len();
    for fault in faults {
        clients_go_on(Duration::MAX).await;
        // A node is wiped while its shard is whole, since no store survives the loss of a majority's disks.
        let shard = random.usize(..shards);
        let node = if random.u8(..4) > 0 { cluster.leader(shard).await } else { layout[shard][random.usize(..3)] };
        let mut copy = None;
        if fault == Fault::Restore {
            copy = Some(cluster.nodes[node].copy_data().await);
            clients_go_on(Duration::MAX).await;
        }
        let (island, delay) = ([node, NODES + random.usize(..ROUTERS)], Duration::from_millis(random.u64(..400)));
        shards = 3 - shards;
        let apply = cluster.apply_command(&layout[..shards]).spawn();
        tokio::time::sleep(delay).await;
        match fault {
            Fault::Kill => cluster.nodes[node].kill(),
            Fault::Pause => cluster.nodes[node].pause(),
            Fault::Partition => network.as_ref().unwrap().isolate(&island),
            Fault::Wipe => cluster.nodes[node].wipe(),
            Fault::Restore => cluster.nodes[node].restore_data(&copy.unwrap()),
        }
        clients_go_on(LONGEST_FAULT).await;
        match fault {
            Fault::Kill | Fault::Wipe | Fault::Restore => cluster.nodes[node].start(),
            Fault::Pause => cluster.nodes[node].resume(),
            Fault::Partition => network.as_ref().unwrap().heal(&island),
        }
        apply.output().await.ok();
        cluster.apply(&layout[..shards]).await;
    }
    stop.cancel();
    let mut clients: Vec<_> = join_all(clients).await.into_iter().map(Result::unwrap).collect();
    wait_until("every key to be served", async || clients[0].touch_everything().await).await;
    history
}

async fn check(seeds: Range<u64>, faults: &[Fault]) {
    for seed in seeds {
        let history = run(seed, faults.to_vec(), None).await;
        println!("seed {seed}: {:?}", history.tally());
        history.check().unwrap_or_else(|verdict| panic!("seed {seed}: {verdict}"));
    }
}

#[tokio::test]
async fn histories_are_serializable() {
    check(0..1, &[Fault::Kill, Fault::Pause, Fault::Wipe, Fault::Restore]).await;
}

#[tokio::test]
#[ignore = "needs root, ip and nft"]
async fn histories_are_serializable_with_partitions() {
    let seeds = env::var("SEEDS").unwrap_or("1..4".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..100");
    check(
        first.parse().unwrap()..end.parse().unwrap(),
        &[Fault::Kill, Fault::Pause, Fault::Partition, Fault::Wipe, Fault::Restore],
    )
    .await;
}

#[tokio::test]
#[ignore = "may take several runs"]
async fn the_checker_catches_reads_that_ignore_locks() {
    for seed in 0..20 {
        if let Err(Verdict::NotSerializable(_)) = run(seed, vec![Fault::Pause; 2], Some("ignore-locks")).await.check() {
            return;
        }
    }
    panic!("the planted bug went unnoticed");
}
