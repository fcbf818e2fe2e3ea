//! Brings the cluster to the layout that `cluster apply` asked for, and keeps it there.
//!
//! It runs on shard 0's leader and remembers nothing: each round reads the map, looks at the nodes and takes a step. So
//! a new leader carries on where the old one stopped. Repairs and moves run apart, so that neither waits for the other.

mod members;
mod moves;

use std::{sync::Arc, time::Duration};

use bitshard_proto::{
    internal::{Announcement, ClusterMap, PutMap, proposal::Action, refusal::Reason, shard_client::ShardClient},
    net::{Connection, Lane},
};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use tonic::{Response, Status};

use crate::replica::Replica;

/// How often a cluster that is as it should be is looked at, and one that is waiting for something.
const IDLE_ROUND: Duration = Duration::from_secs(1);
const BUSY_ROUND: Duration = Duration::from_millis(20);
const BLOCKED_ROUND: Duration = Duration::from_millis(100);
/// How long one round looks for a shard's leader.
const PATIENCE: Duration = Duration::from_millis(500);

/// How a round ended, if nothing stood in its way.
enum Round {
    Idle,
    Busy,
}

/// What stands in the way, for an operator's eyes.
type Obstacle = String;

#[derive(Clone, Copy)]
enum Duty {
    Members,
    Moves,
}

struct Controller(Arc<Replica>);

pub async fn run(replica: Arc<Replica>) {
    let controller = Controller(replica.clone());
    loop {
        replica.stands(|standing| standing.led_term.is_some() && standing.is_current).await;
        let duties = async { Ok(tokio::join!(controller.keep_at(Duty::Members), controller.keep_at(Duty::Moves))) };
        let _ = replica.while_leading(duties).await;
        *replica.host.obstacles.lock().expect("no holder panics") = Default::default();
    }
}

impl Controller {
    async fn keep_at(&self, duty: Duty) {
        let mut maps = self.0.host.shards.watch_map();
        loop {
            maps.mark_unchanged();
            let round = match (self.map().await, duty) {
                (Ok(map), Duty::Members) => self.tend_members(&map).await,
                (Ok(map), Duty::Moves) => self.move_slots(&map).await,
                (Err(obstacle), _) => Err(obstacle),
            };
            let (pause, obstacle) = match round {
                Ok(Round::Idle) => (IDLE_ROUND, Obstacle::new()),
                Ok(Round::Busy) => (BUSY_ROUND, Obstacle::new()),
                Err(obstacle) => (BLOCKED_ROUND, obstacle),
            };
            self.0.host.obstacles.lock().expect("no holder panics")[duty as usize] = obstacle;
            let _ = timeout(pause, maps.changed()).await;
        }
    }

    async fn map(&self) -> Result<Arc<ClusterMap>, Obstacle> {
        let map = self.0.read(|state, _| state.map.clone().ok_or(Reason::NotLeader(0))).await;
        let map = map.map_err(|reason| obstacle(0, reason))?;
        if self.0.host.shards.map().is_none_or(|known| known.epoch < map.epoch) {
            self.0.host.shards.offer((*map).clone());
        }
        Ok(map)
    }

    /// Replaces the map with what `edit` makes of the current one, unless that declines.
    async fn edit_map(&self, edit: impl Fn(&mut ClusterMap) -> bool) -> Result<Round, Obstacle> {
        loop {
            let mut map = (*self.map().await?).clone();
            let replaces_epoch = map.epoch;
            map.epoch += 1;
            if !edit(&mut map) {
                return Ok(Round::Busy);
            }
            let put = PutMap { replaces_epoch, map: Some(map.clone()) };
            self.0.propose(Action::PutMap(put)).await.map_err(|reason| obstacle(0, reason))?;
            if *self.map().await? == map {
                return Ok(Round::Busy);
            }
        }
    }

    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        shard: u32,
        call: impl FnMut(ShardClient<Connection>) -> F,
    ) -> Result<T, Obstacle> {
        let answer = self.0.host.shards.call(shard, Lane::Quick, Instant::now() + PATIENCE, call).await;
        answer.map(Response::into_inner).map_err(|reason| obstacle(shard, reason))
    }

    /// A node that misses it is told again by a later round.
    async fn announce(&self, map: &ClusterMap, addresses: Vec<&String>) {
        let announcement = || Announcement { map: Some(map.clone()), addresses: Vec::new() };
        let peers = self.0.host.shards.peers();
        join_all(addresses.into_iter().map(|address| peers.announce(address, announcement()))).await;
    }
}

fn obstacle(shard: u32, reason: Reason) -> Obstacle {
    bitshard_proto::Error::from_refusal(reason, shard).to_string()
}
