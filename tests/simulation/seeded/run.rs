//! One seed's run: a cluster of a random shape, and rounds of the mixed workload under faults and resizes.
//!
//! Each round ends with every fault healed. The cluster must then reach its layout and serve every key, its replicas must
//! be equal, and no transaction may be left. The whole history is checked at the end.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bitshard_node::{Audit, MemoryDisk};
use bitshard_proto::v1::{AddSpreadPrefixRequest, RemoveSpreadPrefixRequest, admin_client::AdminClient};
use bitshard_tests::history::{Client, History, Protocol, Reach};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::faults::Nemesis;
use crate::world::{Cluster, Host, ROUTERS, START_MS, World, eventually};

const ROUNDS: usize = 2;
const MOST_SHARDS: usize = 3;
const CLIENTS: [Protocol; 6] = {
    use Protocol::*;
    [Redis, Redis, Redis, Redis, Grpc, Grpc]
};
/// Longer than a shard lets a batch wait for a lock. A write that its client has given up is over by then.
const LAST_WRITES: Duration = Duration::from_millis(600);
/// Longer than a shard keeps a stage that nobody uses.
const STAGE_LIFETIME_MS: i64 = 61_000;

type Layout = Vec<Vec<Host>>;

struct Run {
    cluster: Cluster,
    nodes: usize,
    layout: Layout,
    skew: Duration,
    /// Whether keys are spread, and converted during the faults.
    spreads: bool,
    history: Arc<History>,
    /// Each node's disk at the start of the last round.
    old_disks: BTreeMap<Host, MemoryDisk>,
    random: Rng,
}

/// Returns the clients' history, and a hash of all that went over the network. Panics if the cluster does not recover.
pub fn run(seed: u64) -> (Arc<History>, u64) {
    let mut random = Rng::with_seed(seed);
    World::run(seed, [1, 2, 4][random.usize(..3)], async |world| {
        let mut run = Run::begin(world, random).await;
        let (routers, mut clients) = (run.cluster.routers(), Vec::new());
        for (number, protocol) in CLIENTS.into_iter().enumerate() {
            clients.push(Client::new(number, protocol, &routers, &run.history, run.random.u64(..)));
        }
        for _ in 0..ROUNDS {
            if run.spreads {
                eventually("every key to be spread", async || run.set_spread(0, true).await.ok()).await;
            }
            eventually("the cluster to serve", async || clients[0].touch_everything().await.then_some(())).await;
            clients = run.round(clients).await;
            run.recover().await;
            // A wrong reply says more than the trouble that may follow from it.
            if run.history.check().is_err() {
                return (run.history, run.cluster.network.trace());
            }
        }
        eventually("the cluster to serve", async || clients[0].touch_everything().await.then_some(())).await;
        eventually("the keys to go", async || clients[0].delete_everything().await.then_some(())).await;
        (0..run.nodes).for_each(|host| run.cluster.set_clock_ahead(host, 2 * STAGE_LIFETIME_MS));
        run.settle(|audit| !audit.has_transactions() && !audit.has_stages() && !audit.has_spread_keys()).await;
        (run.history, run.cluster.network.trace())
    })
}

impl Run {
    async fn begin(world: World, mut random: Rng) -> Self {
        let replicas = [1, 3][random.usize(..2)];
        let nodes = MOST_SHARDS * replicas + 1;
        let mut cluster = Cluster::new(world, nodes, random.u64(..));
        cluster.settings.slack_entries = [60, 300, 100_000][random.usize(..3)];
        cluster.settings.router_timeout = Duration::from_millis([1000, 3000][random.usize(..2)]);
        cluster.settings.longest_job_ms = [0, 3, 12][random.usize(..3)];
        cluster.network.set_jitter(Duration::from_millis([0, 10, 60][random.usize(..3)]));
        let skew = Duration::from_millis([0, 0, 200, 5000][random.usize(..4)]);
        let (spreads, reach) = (random.u8(..3) > 0, [Reach::OneLane, Reach::AnyLane][random.usize(..2)]);
        let history = Arc::new(History::new(START_MS as i64, skew + Duration::from_millis(5), reach));

        let layout: Layout = (0..random.usize(2..=MOST_SHARDS))
            .map(|shard| (0..replicas).map(|place| shard * replicas + place).collect())
            .collect();
        tracing::info!(?layout, ?skew, spreads, ?reach, "simulating");
        (0..nodes).for_each(|host| cluster.start(host));
        cluster.apply(&layout).await;
        ROUTERS.into_iter().for_each(|host| cluster.start(host));
        Self { cluster, nodes, layout, skew, spreads, history, old_disks: BTreeMap::new(), random }
    }

    async fn round(&mut self, clients: Vec<Client>) -> Vec<Client> {
        let mut leaders = Vec::new();
        for shard in &self.layout {
            leaders.push(self.cluster.leader_among(shard.iter().copied()).await.0);
        }
        self.replace_a_disk();
        let (stop, thinking) = (CancellationToken::new(), Duration::from_millis([10, 60, 200][self.random.usize(..3)]));
        let working: Vec<_> =
            clients.into_iter().map(|client| tokio::spawn(client.work(thinking, stop.clone()))).collect();

        let mut nodes = self.layout.concat();
        self.change_layout();
        nodes.extend(self.layout.concat());
        leaders.extend(self.layout.get(leaders.len()).map(|new_shard| new_shard[0]));
        let resize_delay = Duration::from_millis(self.random.u64(..1000));
        let resizing = async {
            sleep(resize_delay).await;
            // A fault may stop the command. It is run again in the end, as an operator would.
            let _ = self.cluster.try_apply(&self.layout, false).await;
            std::future::pending().await
        };
        let (mut random, nemesis_random) = (self.random.fork(), self.random.fork());
        let converting = async {
            for is_listed in [false, true].into_iter().cycle().take_while(|_| self.spreads) {
                sleep(Duration::from_millis(random.u64(300..3000))).await;
                let _ = self.set_spread(random.usize(..ROUTERS.len()), is_listed).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = Nemesis::new(&self.cluster, nodes, leaders, self.skew).strike(nemesis_random) => {}
            () = converting => {}
            () = resizing => {}
        }
        stop.cancel();
        join_all(working).await.into_iter().map(Result::unwrap).collect()
    }

    /// Adds or removes the empty prefix.
    async fn set_spread(&self, router: usize, is_listed: bool) -> tonic::Result<()> {
        tracing::info!(is_listed, "changing the spread prefix");
        let mut admin = AdminClient::new(self.cluster.routers().channel(router));
        match is_listed {
            true => admin.add_spread_prefix(AddSpreadPrefixRequest::default()).await.map(drop),
            false => admin.remove_spread_prefix(RemoveSpreadPrefixRequest::default()).await.map(drop),
        }
    }

    /// Perhaps restarts a replica on an empty disk, an old one or a damaged one. No store survives the loss of a majority's disks, so
    /// this happens only while every shard is whole.
    fn replace_a_disk(&mut self) {
        let members = self.layout.concat();
        let copies = members.iter().map(|&host| (host, self.cluster.copy_disk(host))).collect();
        let (host, mut old_disks) =
            (members[self.random.usize(..members.len())], std::mem::replace(&mut self.old_disks, copies));
        if self.layout[0].len() == 1 || self.random.u8(..3) == 0 {
            return;
        }
        self.cluster.crash(host);
        let disk = self.cluster.disk(host);
        let segments = disk.files().into_iter().filter(|(path, _)| path.extension().is_some_and(|it| it == "seg"));
        match self.random.choice(segments.collect::<Vec<_>>()).filter(|_| self.random.bool()) {
            Some((path, bytes)) => {
                tracing::info!(host, path = %path.display(), "fault: a damaged segment");
                let (place, is_cut) = (self.random.usize(..bytes.len().max(1)), self.random.bool() || bytes.is_empty());
                disk.corrupt(&path, |bytes| if is_cut { bytes.truncate(place) } else { bytes[place] ^= 1 });
            }
            None => {
                let old = old_disks.remove(&host).filter(|_| self.random.u8(..4) > 0);
                tracing::info!(host, is_empty = old.is_none(), "fault: another disk");
                self.cluster.put_disk(host, old.unwrap_or_default());
            }
        }
        self.cluster.start(host);
    }

    /// Perhaps adds a shard, removes one, or replaces a replica.
    fn change_layout(&mut self) {
        let mut spare: Vec<Host> = (0..self.nodes).filter(|host| !self.layout.concat().contains(host)).collect();
        self.random.shuffle(&mut spare);
        let (shards, replicas) = (self.layout.len(), self.layout[0].len());
        match self.random.u8(..4) {
            0 => {}
            1 => self.layout[self.random.usize(..shards)][self.random.usize(..replicas)] = spare[0],
            _ if shards < MOST_SHARDS => self.layout.push(spare[..replicas].to_vec()),
            _ => drop(self.layout.pop()),
        }
        tracing::info!(layout = ?self.layout, "the wanted layout");
    }

    async fn recover(&self) {
        let healed = Instant::now();
        self.cluster.apply(&self.layout).await;
        tokio::time::sleep_until(healed + LAST_WRITES).await;
        self.settle(|audit| !audit.has_transactions()).await;
        self.history.end_doubts();
    }

    /// Waits until each shard's replicas are all ready and sound, have applied the same entries, and are clean.
    async fn settle(&self, is_clean: impl Fn(&Audit) -> bool) {
        for shard in &self.layout {
            let audits = eventually(&format!("the hosts {shard:?} to agree, with nothing left over"), async || {
                let mut audits = Vec::new();
                for &host in shard {
                    self.cluster.describe(host).await.replica.filter(|replica| replica.damage.is_none())?;
                    audits.push(self.cluster.node(host).filter(|node| node.is_ready())?.audit().await?);
                }
                audits
                    .iter()
                    .all(|audit| {
                        audit.applied_index() == audits[0].applied_index() && audit.is_sound() && is_clean(audit)
                    })
                    .then_some(audits)
            })
            .await;
            let digests: BTreeSet<u64> = audits.into_iter().map(Audit::digest).collect();
            assert_eq!(digests.len(), 1, "the hosts {shard:?} have applied the same entries, and differ");
        }
    }
}
