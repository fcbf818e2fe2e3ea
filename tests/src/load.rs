//! Clients that keep a cluster busy, and know the right answer to everything they ask.
//!
//! Each has a database to itself, and a model of it. So any lost, doubled or revived write fails the test, as does any
//! error.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fastrand::Rng;
use tokio::task::JoinHandle;

use crate::{Cluster, Resp, Value, Wait};

const KEYS: u32 = 48;
/// Far enough that a counter's key can be spread.
const COUNTER_OFFSET: u32 = 600_000;
/// In the year 2100.
const DEADLINE_MS: i64 = 4_102_444_800_000;
/// Leaves some of a small machine to the servers.
const THINKING: Duration = Duration::from_millis(10);

pub struct Load {
    clients: Vec<(JoinHandle<()>, Arc<AtomicU64>)>,
    is_over: Arc<AtomicBool>,
}

impl Load {
    /// Two clients on each router, in the databases from 1 on. Returns once all have written.
    pub async fn start(cluster: &Cluster) -> Self {
        let mut load = Self { clients: Vec::new(), is_over: Arc::default() };
        for (router, db) in cluster.routers.iter().chain(&cluster.routers).zip(1..) {
            let (rounds, resp) = (Arc::<AtomicU64>::default(), router.resp().await);
            let client = Client { resp, random: Rng::with_seed(db), sets: BTreeMap::new(), counters: BTreeMap::new() };
            load.clients.push((tokio::spawn(client.run(db, rounds.clone(), load.is_over.clone())), rounds));
        }
        load.progress().await;
        load
    }

    /// Waits until every client has done a whole round that began after this call.
    pub async fn progress(&self) {
        let targets: Vec<u64> = self.clients.iter().map(|(_, rounds)| rounds.load(Relaxed) + 2).collect();
        let wait = Wait::new("the clients to go on");
        for ((task, rounds), target) in self.clients.iter().zip(targets) {
            while rounds.load(Relaxed) < target {
                assert!(!task.is_finished(), "a client has failed");
                wait.tick().await;
            }
        }
    }

    /// Has each client check all of its database.
    pub async fn finish(self) {
        self.progress().await;
        self.is_over.store(true, Relaxed);
        for (task, _) in self.clients {
            task.await.expect("every answer was right");
        }
    }
}

struct Client {
    resp: Resp,
    random: Rng,
    sets: BTreeMap<String, BTreeSet<i64>>,
    counters: BTreeMap<String, i64>,
}

impl Client {
    async fn run(mut self, db: u64, rounds: Arc<AtomicU64>, is_over: Arc<AtomicBool>) {
        assert_eq!(self.resp.run(&format!("SELECT {db}")).await, Value::ok());
        while !is_over.load(Relaxed) {
            self.write().await;
            if rounds.fetch_add(1, Relaxed).is_multiple_of(4) {
                self.check_keys().await;
            }
            tokio::time::sleep(THINKING).await;
        }
        self.check_keys().await;
        for (key, members) in &self.sets {
            let listed = self.resp.run(&format!("BITRANGEINTARRAY {key} 0 -1")).await;
            assert!(listed.ints().iter().eq(members), "{key}");
        }
        for (key, &count) in &self.counters {
            let replies = self
                .resp
                .run_all([format!("BITFIELD_RO {key} GET u32 {COUNTER_OFFSET}"), format!("PEXPIRETIME {key}")])
                .await;
            assert_eq!((replies[0].ints()[0], replies[1].int()), (count, DEADLINE_MS), "{key}");
        }
    }

    fn key(&mut self, kind: &str) -> String {
        format!("{kind}:{}", self.random.u32(..KEYS))
    }

    async fn write(&mut self) {
        let mut script: Vec<(String, Value)> = Vec::new();
        for _ in 0..6 {
            let (set, offset, counter) = (self.key("set"), self.random.i64(0..40) * 50_001, self.key("counter"));
            let was_set = !self.sets.entry(set.clone()).or_default().insert(offset);
            script.push((format!("SETBIT {set} {offset} 1"), Value::Int(was_set.into())));
            let count = *self.counters.entry(counter.clone()).and_modify(|count| *count += 1).or_insert(1);
            script.push((
                format!("BITFIELD {counter} INCRBY u32 {COUNTER_OFFSET} 1"),
                Value::Array(vec![Value::Int(count)]),
            ));
            script.push((format!("PEXPIREAT {counter} {DEADLINE_MS} NX"), Value::Int((count == 1).into())));
        }
        let doomed = self.key("set");
        script.push((format!("DEL {doomed}"), Value::Int(self.sets.remove(&doomed).is_some().into())));
        let replies = self.resp.run_all(script.iter().map(|(command, _)| command)).await;
        for ((command, expected), reply) in script.iter().zip(&replies) {
            assert_eq!(reply, expected, "{command}");
        }

        // Applied twice, an XOR into one of its own operands would undo itself.
        let keys = [(); 3].map(|()| self.key("set"));
        let operands: Vec<_> = keys.iter().filter_map(|key| self.sets.get(key)).collect();
        let result = operands.into_iter().cloned().reduce(|all, one| &all ^ &one);
        let bitop = format!("BITOP XOR {} {}", keys[0], keys.join(" "));
        let replies = self.resp.run_all([&bitop, &format!("BITCOUNT {}", keys[0])]).await;
        assert_eq!(
            (replies[0].int() > 0, replies[1].int()),
            (result.is_some(), result.iter().flatten().count() as i64),
            "{bitop}"
        );
        self.sets.extend(result.map(|result| (keys[0].clone(), result)));
    }

    async fn check_keys(&mut self) {
        let expected: Vec<&str> = self.counters.keys().chain(self.sets.keys()).map(String::as_str).collect();
        assert_eq!(self.resp.run("DBSIZE").await, Value::Int(expected.len() as i64));
        let (mut cursor, mut found) = ("0".to_owned(), Vec::new());
        loop {
            let page = self.resp.run(&format!("SCAN {cursor} COUNT 40")).await;
            cursor = page.array()[0].text().to_owned();
            found.extend(page.array()[1].array().iter().map(|key| key.text().to_owned()));
            if cursor == "0" {
                break;
            }
        }
        found.sort();
        assert_eq!(found, expected);
    }
}
