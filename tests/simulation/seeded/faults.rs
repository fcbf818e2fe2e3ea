//! The faults of one round. They overlap, and each heals by itself. None loses anything that was synced.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use fastrand::Rng;
use futures_util::future::{OptionFuture, join_all};
use tokio::time::{sleep, timeout};

use super::paths;
use crate::world::{Cluster, Cut, Host, ROUTERS};

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The process ends, and its peers are told at once.
    Crash,
    /// The host falls silent, in the middle of a write.
    PowerCut,
    Pause,
    /// The host is cut off from all other nodes and routers.
    Isolation,
    /// The host and one router are cut off from the rest, so that a deposed leader still has clients.
    Island,
    /// The host is cut off from some of the others, perhaps in one direction.
    PartialPartition,
    BrokenConnections,
    Distance,
    FullDisk,
    ClockJump,
}

const FAULTS: [Fault; 11] = {
    use Fault::*;
    [
        Crash,
        Crash,
        PowerCut,
        PowerCut,
        Pause,
        Isolation,
        PartialPartition,
        BrokenConnections,
        Distance,
        FullDisk,
        ClockJump,
    ]
};

const FAULTS_AMID_MOVES: [Fault; 4] = [Fault::FullDisk, Fault::FullDisk, Fault::Crash, Fault::PowerCut];

pub struct Nemesis<'a> {
    cluster: &'a Cluster,
    nodes: Vec<Host>,
    /// As of the round's start, with the first node of a shard that is to come.
    leaders: Vec<Host>,
    /// How far a clock may be from the true time.
    skew: Duration,
    /// The hosts that have a fault. Each has one at a time.
    struck: RefCell<BTreeSet<Host>>,
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a Cluster, nodes: Vec<Host>, leaders: Vec<Host>, skew: Duration) -> Self {
        Self { cluster, nodes, leaders, skew, struck: RefCell::default() }
    }

    /// Returns once a few faults have come and gone.
    pub async fn strike(self, mut random: Rng) {
        self.everyone().for_each(|host| self.set_clock(host, &mut random));
        let long_fault = OptionFuture::from((random.u8(..3) == 0).then(|| self.strike_for_long(random.fork())));
        let full_disks = OptionFuture::from((random.u8(..4) == 0).then(|| self.fill_targets(random.fork())));
        let others = join_all((0..random.usize(2..=5)).map(|_| self.strike_once(random.fork())));
        tokio::join!(biased; long_fault, full_disks, others);
        // By then each node has measured its disk again.
        sleep(Duration::from_millis(400)).await;
    }

    async fn strike_once(&self, mut random: Rng) {
        let delay = sleep(Duration::from_millis(random.u64(100..1500)));
        let awaits_a_move = random.bool();
        // Moves are over too soon for a fault at a random time to hit them often.
        let is_amid_moves = tokio::select! {
            biased;
            () = next_time(random.choice([paths::SLOTS_MOVE, paths::SLOT_IS_FROZEN]).unwrap()), if awaits_a_move => true,
            () = delay => false,
        };
        let (candidates, faults) = match is_amid_moves {
            true => (&self.leaders[..], &FAULTS_AMID_MOVES[..]),
            false => ([&ROUTERS[..], &self.nodes, &self.leaders, &self.leaders][random.usize(..4)], &FAULTS[..]),
        };
        let (host, fault) = (*random.choice(candidates).unwrap(), *random.choice(faults).unwrap());
        // The longest outlast a router's timeout, and every wait of a shard.
        let longest_ms = [100, 1000, 4000][random.usize(..3)];
        let length = Duration::from_millis(random.u64(10..longest_ms));
        self.strike_host(host, fault, length, random).await;
    }

    /// Pauses a router until the shards have given up its locks, or strands a leader until another is elected.
    async fn strike_for_long(&self, mut random: Rng) {
        sleep(Duration::from_millis(random.u64(100..1000))).await;
        let (hosts, fault, length_ms) = match random.bool() {
            true => (&ROUTERS[..], Fault::Pause, 1700..2500),
            false => (&self.leaders[..], Fault::Island, 3000..4500),
        };
        let length = Duration::from_millis(random.u64(length_ms));
        self.strike_host(*random.choice(hosts).unwrap(), fault, length, random).await;
    }

    /// A move is called off only if its target fills up between the move's plan and its copy. So this slows the controller
    /// down as a move begins, and fills the other shards' disks.
    async fn fill_targets(&self, mut random: Rng) {
        if timeout(Duration::from_millis(1500), next_time(paths::MOVE_BEGINS)).await.is_ok() {
            let strike = |(shard, &host)| {
                let fault = if shard == 0 { Fault::Distance } else { Fault::FullDisk };
                self.strike_host(host, fault, Duration::from_millis(1500), random.fork())
            };
            join_all(self.leaders.iter().enumerate().map(strike)).await;
        }
    }

    async fn strike_host(&self, host: Host, fault: Fault, length: Duration, mut random: Rng) {
        if !self.struck.borrow_mut().insert(host) {
            return;
        }
        tracing::info!(host, ?length, "fault: {fault:?}");
        let Cluster { world, network, .. } = self.cluster;
        let others = || self.everyone().filter(|&other| other != host);
        match fault {
            Fault::Crash => self.cluster.crash(host),
            Fault::PowerCut => self.cluster.cut_power(host, random.fork()).await,
            Fault::Pause => world.set_paused(host, true),
            Fault::Isolation => others().for_each(|other| network.separate(host, other)),
            Fault::Island => {
                let router = random.choice(ROUTERS).unwrap();
                for other in others().filter(|&other| other != router) {
                    network.separate(host, other);
                    network.separate(router, other);
                }
            }
            Fault::PartialPartition => others().for_each(|other| match random.u8(..8) {
                0 => network.cut(host, other, Cut::Bytes),
                1 => network.cut(other, host, Cut::Bytes),
                2 => network.cut(host, other, Cut::Calls),
                3 => network.cut(other, host, Cut::Calls),
                _ => {}
            }),
            Fault::BrokenConnections => network.reset(host),
            Fault::Distance => network.set_round_trip(host, Duration::from_millis(random.u64(50..800))),
            Fault::FullDisk => self.cluster.disk(host).leave_free(random.choice([0, 100 << 10, 40 << 20])),
            Fault::ClockJump => self.set_clock(host, &mut random),
        }
        sleep(length).await;
        tracing::info!(host, "healed: {fault:?}");
        match fault {
            Fault::Crash | Fault::PowerCut => self.cluster.start(host),
            Fault::Pause => world.set_paused(host, false),
            Fault::Isolation | Fault::Island | Fault::PartialPartition => network.heal(),
            Fault::Distance => network.set_round_trip(host, Duration::ZERO),
            Fault::FullDisk => self.cluster.disk(host).leave_free(None),
            Fault::BrokenConnections | Fault::ClockJump => {}
        }
        self.struck.borrow_mut().remove(&host);
    }

    fn set_clock(&self, host: Host, random: &mut Rng) {
        let skew_ms = self.skew.as_millis() as i64;
        self.cluster.set_clock_ahead(host, random.i64(-skew_ms..=skew_ms));
    }

    fn everyone(&self) -> impl Iterator<Item = Host> {
        self.nodes.iter().copied().chain(ROUTERS)
    }
}

/// Returns soon after a path is next taken.
async fn next_time(path: &str) {
    let count = || paths::counts().get(path).copied();
    let before = count();
    while count() == before {
        sleep(Duration::from_millis(5)).await;
    }
}
