//! Random faults on a replicated cluster whose slots keep moving, judged by a linearizability checker.
//!
//! The seed chooses the faults and the commands, though not their timing. `SEEDS=0..100 tests/checks/faults` runs more.

use std::{
    env,
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use bitshard_tests::{Cluster, Hooks, Options, wait_until};
use fastrand::Rng;

use super::{
    history::{self, Board, History, is_linearizable},
    network::Network,
};

const NODES: usize = 6;
const ROUTERS: usize = 2;
/// A fault ends once every key has been written under it, or after this long if it leaves a shard no majority.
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

struct Run {
    history: History,
    refusals: usize,
}

async fn run(seed: u64, mut faults: Vec<Fault>, sabotage: Option<&str>) -> Run {
    let (mut random, hooks) = (Rng::with_seed(seed), Hooks::default());
    let network = faults.contains(&Fault::Partition).then(|| Network::new(NODES + ROUTERS));
    let mut cluster = Cluster::empty(hooks.on(Options::with_timeout("3s")));
    let place = |host, launch| network.iter().fold(launch, |launch, network| network.on(host, launch));
    (0..NODES).for_each(|node| _ = cluster.add_node_with(place(node, cluster.options.node.clone())));
    let layout = [vec![0, 1, 2], vec![3, 4, 5]];
    cluster.apply(&layout).await;

    let (start, is_over, writes, refusals) = (Instant::now(), false.into(), Default::default(), 0.into());
    let (board, mut clients) = (Arc::new(Board { start, is_over, writes, refusals }), Vec::new());
    for router in 0..ROUTERS {
        cluster.add_router_with(place(NODES + router, cluster.options.router.clone())).await;
        for writes in [true, true, true, false] {
            let resp = cluster.routers[router].resp().await;
            clients.push(tokio::spawn(history::client(resp, random.fork(), writes, board.clone())));
        }
    }
    sabotage.inspect(|how| hooks.sabotage(how));
    let writes = || board.writes.each_ref().map(|writes| writes.load(Relaxed));
    let every_key_is_written = async |limit: Duration| {
        let (before, since) = (writes(), Instant::now());
        let have_risen = || writes().iter().zip(before).all(|(now, before)| *now > before + 4);
        wait_until("every key to be written", async || have_risen() || since.elapsed() > limit).await;
    };

    random.shuffle(&mut faults);
    let mut shards = layout.len();
    for fault in faults {
        every_key_is_written(Duration::MAX).await;
        // A node is wiped while its shard is whole, since no store survives the loss of a majority's disks.
        let shard = random.usize(..shards);
        let node = if random.u8(..4) > 0 { cluster.leader(shard).await } else { layout[shard][random.usize(..3)] };
        let mut copy = None;
        if fault == Fault::Restore {
            copy = Some(cluster.nodes[node].copy_data().await);
            every_key_is_written(Duration::MAX).await;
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
        every_key_is_written(LONGEST_FAULT).await;
        match fault {
            Fault::Kill | Fault::Wipe | Fault::Restore => cluster.nodes[node].start(),
            Fault::Pause => cluster.nodes[node].resume(),
            Fault::Partition => network.as_ref().unwrap().heal(&island),
        }
        apply.output().await.ok();
        cluster.apply(&layout[..shards]).await;
    }
    board.is_over.store(true, Relaxed);
    let mut history = History::new();
    for client in clients {
        history.extend(client.await.unwrap());
    }
    Run { history, refusals: board.refusals.load(Relaxed) }
}

async fn check(seeds: Range<u64>, faults: &[Fault]) {
    for seed in seeds {
        let Run { history, refusals } = run(seed, faults.to_vec(), None).await;
        let unknown = history.iter().filter(|operation| operation.return_time == i64::MAX).count();
        println!("seed {seed}: {} operations, {unknown} with an unknown outcome, {refusals} refused", history.len());
        assert!(is_linearizable(&history), "seed {seed}");
    }
}

async fn assert_caught(sabotage: &str, fault: Fault) {
    for seed in 0..10 {
        if !is_linearizable(&run(seed, vec![fault; 2], Some(sabotage)).await.history) {
            return;
        }
    }
    panic!("{sabotage} went unnoticed");
}

#[tokio::test]
async fn histories_are_linearizable() {
    check(0..1, &[Fault::Kill, Fault::Pause, Fault::Wipe, Fault::Restore]).await;
}

#[tokio::test]
#[ignore = "needs root, ip and nft"]
async fn histories_are_linearizable_with_partitions() {
    let seeds = env::var("SEEDS").unwrap_or("1..4".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..100");
    check(
        first.parse().unwrap()..end.parse().unwrap(),
        &[Fault::Kill, Fault::Pause, Fault::Partition, Fault::Wipe, Fault::Restore],
    )
    .await;
}

#[tokio::test]
#[ignore = "needs root, ip and nft"]
async fn the_checker_catches_stale_reads() {
    assert_caught("stale-reads", Fault::Partition).await;
}

#[tokio::test]
#[ignore = "takes several runs"]
async fn the_checker_catches_a_store_without_deduplication() {
    assert_caught("no-deduplication", Fault::Kill).await;
}
