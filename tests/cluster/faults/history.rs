//! Clients that share a few counters and record what they saw, and the model that Porcupine judges them by.
//!
//! An error that promises "nothing changed" is left out of the history, so a write that was applied all the same shows
//! as a value that nobody wrote. A write whose outcome is unknown may take effect at any later time, or never.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bitshard_tests::{Resp, Value};
use fastrand::Rng;
use porcupine_rs::{CheckResult, Model, Operation};

pub const KEYS: u8 = 8;
/// Keeps a history short enough to check, and leaves some of a small machine to the servers.
const THINKING: Duration = Duration::from_millis(4);

#[derive(Clone, Debug)]
pub enum Step {
    /// With the reply, if there was one.
    Increment(Option<i64>),
    Delete(Option<i64>),
    Read(i64),
}

#[derive(Clone, Debug)]
pub struct Counters;

pub type History = Vec<Operation<Counters>>;

impl Model for Counters {
    /// Zero: the key is missing.
    type State = i64;
    type Op = (u8, Step);
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<History> {
        let mut by_key = BTreeMap::<u8, History>::new();
        history.iter().for_each(|operation| by_key.entry(operation.op.0).or_default().push(operation.clone()));
        by_key.into_values().collect()
    }

    fn init() -> i64 {
        0
    }

    fn step(&count: &i64, (_, step): &Self::Op) -> (bool, i64) {
        match *step {
            Step::Increment(reply) => (reply.is_none_or(|reply| reply == count + 1), count + 1),
            Step::Delete(reply) => (reply.is_none_or(|reply| reply == count.min(1)), 0),
            Step::Read(reply) => (reply == count, count),
        }
    }
}

pub fn is_linearizable(history: &History) -> bool {
    let verdict = porcupine_rs::check_operations_timeout(history, Duration::from_secs(60));
    assert_ne!(verdict, CheckResult::Unknown, "the checker ran out of time");
    verdict == CheckResult::Ok
}

/// What the clients of one run share.
pub struct Board {
    pub start: Instant,
    pub is_over: AtomicBool,
    /// By key.
    pub writes: [AtomicUsize; KEYS as usize],
    pub refusals: AtomicUsize,
}

/// Runs until the run is over, and then reads every key once more.
pub async fn client(mut resp: Resp, mut random: Rng, writes: bool, board: Arc<Board>) -> History {
    let (mut history, mut unread) = (History::new(), 0..KEYS);
    loop {
        let is_over = board.is_over.load(Relaxed);
        let key = if is_over { unread.start } else { random.u8(..KEYS) };
        if unread.is_empty() {
            return history;
        }
        let kind = if writes && !is_over { random.u8(..20) } else { random.u8(..4) };
        let command = match kind {
            // A read through the gather and its cache: the query is evaluated where its greatest key is.
            0 => format!("BITQUERY LIST counter:{key}|zero:{}", random.u8(..3)),
            1..4 => format!("BITFIELD_RO counter:{key} GET u32 0"),
            4 => format!("DEL counter:{key}"),
            _ => format!("BITFIELD counter:{key} INCRBY u32 0 1"),
        };
        let now = || board.start.elapsed().as_nanos() as i64;
        let (call_time, reply, mut return_time) = (now(), resp.run(&command).await, now());
        let step = match (kind, &reply) {
            (_, Value::Error(text)) if text.starts_with("UNAVAILABLE") => {
                board.refusals.fetch_add(1, Relaxed);
                continue;
            }
            (4.., Value::Error(text)) if text.starts_with("TIMEOUT") => {
                return_time = i64::MAX;
                if kind == 4 { Step::Delete(None) } else { Step::Increment(None) }
            }
            (0, _) => Step::Read(reply.array()[1].ints().iter().map(|offset| 1 << (31 - offset)).sum()),
            (1..4, _) => Step::Read(reply.ints()[0]),
            (4, _) => Step::Delete(Some(reply.int())),
            _ => {
                board.writes[usize::from(key)].fetch_add(1, Relaxed);
                Step::Increment(Some(reply.ints()[0]))
            }
        };
        history.push(Operation { client_id: None, call_time, return_time, op: (key, step), metadata: None });
        unread.start += u8::from(is_over);
        tokio::time::sleep(THINKING).await;
    }
}
