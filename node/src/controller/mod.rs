//! Brings the cluster to the layout that `cluster apply` asked for, keeps it there, and raises its feature level.
//!
//! The controller runs on shard 0's leader and remembers nothing. Each round reads the map, surveys the nodes and takes
//! a step, so a new leader carries on where the old one stopped. Tending the nodes and moving slots are two loops, so
//! that neither waits for the other.
//!
//! The modules `members`, `levels` and `moves` decide the next step, without I/O. `rounds` carries it out.

mod levels;
mod members;
mod moves;
mod rounds;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bitshard_cluster::{Directory, environment::Random};
use tokio::time::timeout;

use crate::{
    host::Host,
    replica::{Leadership, Proposer, ReadBarrier},
};

/// The pause after a round that found nothing to do, after one that took a step, and after one that met an obstacle.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const BUSY_PAUSE: Duration = Duration::from_millis(20);
const BLOCKED_PAUSE: Duration = Duration::from_millis(100);

/// How a round ended, if nothing stood in its way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    Idle,
    Busy,
}

/// What stands in the way, as a sentence for an operator.
type Obstacle = String;

#[derive(Clone, Copy)]
enum Duty {
    Nodes,
    Moves,
}

/// The obstacle that each duty met in its last round. `cluster status` and `cluster apply` show it.
#[derive(Default)]
pub struct Obstacles(Mutex<[Option<Obstacle>; 2]>);

impl Obstacles {
    pub fn first(&self) -> Option<Obstacle> {
        self.0.lock().expect("no holder panics").iter().flatten().next().cloned()
    }

    fn set(&self, duty: Duty, obstacle: Option<Obstacle>) {
        self.0.lock().expect("no holder panics")[duty as usize] = obstacle;
    }
}

pub struct Controller {
    leadership: Arc<Leadership>,
    proposer: Arc<Proposer>,
    barrier: Arc<ReadBarrier>,
    directory: Arc<Directory>,
    obstacles: Arc<Obstacles>,
    random: Random,
}

impl Controller {
    pub fn new(
        leadership: &Arc<Leadership>,
        proposer: &Arc<Proposer>,
        barrier: &Arc<ReadBarrier>,
        host: &Host,
    ) -> Self {
        Self {
            leadership: leadership.clone(),
            proposer: proposer.clone(),
            barrier: barrier.clone(),
            directory: host.directory.clone(),
            obstacles: host.obstacles.clone(),
            random: host.config.environment.random.clone(),
        }
    }

    pub async fn run(self) {
        loop {
            self.leadership.wait_until(|status| status.led_term.is_some() && status.is_current).await;
            let duties = async { Ok(tokio::join!(self.keep_doing(Duty::Nodes), self.keep_doing(Duty::Moves))) };
            let _ = self.leadership.while_leading(duties).await;
            [Duty::Nodes, Duty::Moves].into_iter().for_each(|duty| self.obstacles.set(duty, None));
        }
    }

    async fn keep_doing(&self, duty: Duty) {
        let mut maps = self.directory.watch_map();
        loop {
            maps.mark_unchanged();
            let round = match duty {
                Duty::Nodes => self.tend_nodes().await,
                Duty::Moves => self.move_slots().await,
            };
            let pause = match round {
                Ok(Round::Idle) => IDLE_PAUSE,
                Ok(Round::Busy) => BUSY_PAUSE,
                Err(_) => BLOCKED_PAUSE,
            };
            self.obstacles.set(duty, round.err());
            let _ = timeout(pause, maps.changed()).await;
        }
    }
}
