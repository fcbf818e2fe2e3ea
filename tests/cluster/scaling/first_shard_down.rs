//! Shard 0 stops at each step of a move, so the move's end cannot be published. Other shards' keys must keep working.

use std::collections::BTreeMap;

use bitshard_cluster::{
    Environment, Peers, Security,
    layout::find_cluster,
    map::{ClusterMap, Move},
};
use bitshard_core::{ShardId, slot::Slot};
use bitshard_tests::{Cluster, Hooks, Options, Resp, Value, wait_until};

use super::steps::MOVE_STEPS;

const PLANNED: &str = MOVE_STEPS[0];

/// The part that shard 0 has in a move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Source,
    Target,
    Bystander,
}

impl Role {
    fn in_move(step: &Move) -> Self {
        match (step.from, step.to) {
            (ShardId::FIRST, _) => Self::Source,
            (_, ShardId::FIRST) => Self::Target,
            _ => Self::Bystander,
        }
    }

    /// Returns whether the moving slots are served while shard 0 is down. Frozen slots belong to their target.
    fn spares_moving_slots_at(self, step: &str) -> bool {
        match self {
            Self::Source => ["move-adopted", "move-released", "move-unpublished"].contains(&step),
            Self::Target => [PLANNED, "move-copied"].contains(&step),
            Self::Bystander => true,
        }
    }
}

pub struct Trial {
    cases: Vec<(Role, &'static str)>,
    pub options: Options,
    /// How many of the moving slots are used, at most.
    pub moving_keys: usize,
    pub has_queries: bool,
    pub has_held_pipeline: bool,
}

impl Trial {
    pub fn of(roles: impl IntoIterator<Item = Role>, steps: &[&'static str]) -> Self {
        let cases = roles.into_iter().flat_map(|role| steps.iter().map(move |&step| (role, step))).collect();
        // Learning of these keys' slots one by one, with a pause for each, takes longer than the timeout.
        let (options, moving_keys) = (Options::with_timeout("30s"), 650);
        Self { cases, options, moving_keys, has_queries: true, has_held_pipeline: true }
    }

    /// Grows and shrinks a cluster, and uses each move for a case that fits it, until there is none left.
    pub async fn run(mut self) {
        let (hooks, tags) = (Hooks::default(), tag_of_each_slot());
        let mut cluster = Cluster::start_with(2, 1, hooks.on(self.options.clone())).await;
        cluster.add_node();
        for shards in [3, 2].into_iter().cycle() {
            let layout: Vec<Vec<usize>> = (0..shards).map(|node| vec![node]).collect();
            hooks.pause_at(PLANNED);
            let apply = cluster.apply_command(&layout).spawn();
            hooks.reached(PLANNED).await;
            drop(apply);
            let mut last_epoch = 0;
            loop {
                let map = map_of(&cluster).await;
                let step = map.moving.as_ref().unwrap();
                let is_new = std::mem::replace(&mut last_epoch, step.epoch) != step.epoch;
                match self.cases.iter().position(|(role, _)| is_new && *role == Role::in_move(step)) {
                    Some(case) => {
                        let (_, at) = self.cases.remove(case);
                        self.stop_at(at, &mut cluster, &hooks, &map, &tags).await;
                    }
                    None if self.cases.is_empty() => return,
                    None if map.misplaced_slots().count() == step.slots.len() => break,
                    None => hooks.pass(PLANNED),
                }
                hooks.reached(PLANNED).await;
            }
            hooks.resume(PLANNED);
            cluster.apply(&layout).await;
        }
    }

    /// The map's move must be waiting at its first step. It will be waiting there again, after shard 0 is back.
    async fn stop_at(&self, at: &str, cluster: &mut Cluster, hooks: &Hooks, map: &ClusterMap, tags: &Tags) {
        let step = map.moving.as_ref().unwrap();
        let role = Role::in_move(step);
        eprintln!("stopping shard 0, the {role:?}, at {at}");
        let key = |slot: Slot| format!("{{{}}}{}", tags[&slot], step.epoch);
        let staying = |shard: ShardId| {
            let stays = move |&slot: &Slot| map.owners.of(slot) == shard && !step.slots.contains(slot);
            Slot::all().filter(stays).take(10).map(key)
        };
        let moving: Vec<String> = step.slots.iter().take(self.moving_keys).map(key).collect();
        let mut healthy: Vec<String> = [1, 2].map(ShardId::new).into_iter().flat_map(staying).collect();
        healthy.extend(moving.iter().filter(|_| role.spares_moving_slots_at(at)).cloned());
        let mut client = cluster.resp().await;
        write_round(&mut client, &healthy, 0).await;

        if at != PLANNED {
            hooks.pause_at(at);
            hooks.resume(PLANNED);
            hooks.reached(at).await;
        }
        cluster.nodes[0].kill();
        // A source that went on at once could freeze the slots before it finds its target gone.
        if role != Role::Target {
            hooks.resume(at);
        }
        let router = cluster.add_router().await;
        let mut fresh = cluster.routers[router].resp().await;
        self.query(&mut fresh, &healthy, 1).await;
        write_round(&mut fresh, &healthy, 1).await;
        write_round(&mut client, &healthy, 2).await;
        self.query(&mut client, &healthy, 3).await;
        cluster.routers[router].kill();

        // This pipeline is held until shard 0 is back, but its commands on healthy keys must run meanwhile.
        let held = staying(ShardId::FIRST).chain(moving.into_iter().take(1)).chain(staying(step.from));
        let held: Vec<String> = held.filter(|_| self.has_held_pipeline).collect();
        let restart = async {
            let mut watcher = cluster.resp().await;
            for key in held.iter().filter(|key| healthy.contains(key)) {
                let is_set = async || watcher.run(&format!("GETBIT {key} 99999")).await == Value::Int(1);
                wait_until("a healthy key of a held pipeline to be written", is_set).await;
            }
            if role == Role::Target {
                hooks.resume(at);
            }
            hooks.pause_at(PLANNED);
            cluster.nodes[0].start();
        };
        let (replies, ()) =
            tokio::join!(client.run_all(held.iter().map(|key| format!("SETBIT {key} 99999 1"))), restart);
        assert!(replies.iter().all(|reply| matches!(reply, Value::Int(_))), "{replies:?}");
    }

    /// Checks that a query and a BITOP see these rounds of writes, whichever healthy shard evaluates them.
    async fn query(&self, client: &mut Resp, keys: &[String], rounds: usize) {
        if !self.has_queries {
            return;
        }
        let bits = Value::Int((rounds * keys.len()) as i64);
        assert_eq!(client.call(&["BITQUERY", "COUNT", &format!("\"{}\"", keys.join("\" | \""))]).await, bits);
        for beside in [keys.first().unwrap(), keys.last().unwrap()] {
            let bitop = format!("BITOP OR {beside}:all {}", keys.join(" "));
            let replies = client.run_all([bitop, format!("BITCOUNT {beside}:all")]).await;
            assert_eq!(replies[1], bits, "{:?}", replies[0]);
        }
    }
}

/// A hash tag for each slot.
type Tags = BTreeMap<Slot, String>;

fn tag_of_each_slot() -> Tags {
    let (mut tags, mut candidates) = (Tags::new(), (0..).map(|number: u32| number.to_string()));
    while tags.len() < bitshard_core::slot::SLOTS {
        tags.extend(candidates.next().map(|tag| (Slot::of(tag.as_bytes()), tag)));
    }
    tags
}

async fn map_of(cluster: &Cluster) -> ClusterMap {
    let peers = Peers::new(Security::default(), Environment::system().connector);
    find_cluster(&peers, &cluster.addresses()).await.unwrap().0
}

/// Sets a bit in each key, in one pipeline. No other key or round has that offset.
async fn write_round(client: &mut Resp, keys: &[String], round: usize) {
    let writes = keys.iter().zip(round * keys.len()..).map(|(key, offset)| format!("SETBIT {key} {offset} 1"));
    assert_eq!(client.run_all(writes).await.into_iter().find(|reply| *reply != Value::Int(0)), None);
}

#[tokio::test]
async fn other_shards_serve_when_shard_0_stops_at_any_step_of_any_move() {
    Trial::of([Role::Source, Role::Target, Role::Bystander], &MOVE_STEPS).run().await;
}
