//! Counts how often a run takes each rare path, by the lines that the product logs there.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::Mutex,
};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::world::whose_turn;

pub const MOVE_BEGINS: &str = "a move begins";
pub const SLOTS_MOVE: &str = "slots move";
pub const SLOT_IS_FROZEN: &str = "a request meets a frozen slot";

/// Each path's name, and a part of its line.
pub const RARE_PATHS: &[(&str, &str)] = &[
    ("a transaction gives way to an older one", "refusal=Outranked"),
    ("a request waits out a lock, and is sent again", "refusal=Locked"),
    ("a fenced transaction starts again", "refusal=Aborted"),
    (SLOT_IS_FROZEN, "refusal=Frozen"),
    ("a request finds its slot moved", "refusal=Moved"),
    ("a shard is lost before the decision", "refusal=Unreachable"),
    ("a batch meets a lock only in the log", "a batch has met a lock in the log"),
    ("a router never learns the decision", "only the home knows its decision"),
    ("a shard commits without the router", "how=\"commit\""),
    ("a shard aborts without the router", "how=\"abort\""),
    ("a home logs a fence", "how=\"fence\""),
    ("two reads differ", "changed between two reads"),
    ("a query's second check fails", "a query has seen a change"),
    ("a BITOP's second check fails", "an operand has changed"),
    ("a key is converted", "converting a key spreads=true"),
    ("a key is made whole again", "converting a key spreads=false"),
    ("a router guesses a layout wrong", "a wrong guess at a key's layout"),
    ("a head changes during a read", "a head has changed while"),
    ("a spread key expires", "removing a spread key that has expired"),
    ("transactions are merged", "a group has committed"),
    ("merged transactions run alone after all", "a group has broken up"),
    (MOVE_BEGINS, "a move begins"),
    ("a lock beats a freeze into the log", "a lock has come before a move's freeze"),
    ("a move waits for a lock in vain", "a move has waited for a lock in vain"),
    ("a frozen move is interrupted", "taking up a frozen move again"),
    ("a move is called off", "a move is called off"),
    (SLOTS_MOVE, "slots have moved"),
    ("a shard is removed", "removing a shard"),
    ("a snapshot holds locks", "has_locks=true"),
    ("a snapshot compacts segments", "compacts=true"),
    ("a damaged replica is mended", "to be mended as a learner"),
    ("a replica is sent a snapshot", "installing a snapshot from the leader"),
    ("an older copy of a disk is noticed", "this node no longer votes"),
    ("a torn log is cut", "cutting off a torn end"),
];

static COUNTS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());

struct Journal {
    prints: bool,
}

/// Takes over this process's log. If it `prints`, each line goes to stderr with its simulated time and its host.
pub fn start_counting(prints: bool) {
    let lines = fmt::layer().without_time().with_target(false).with_ansi(false).with_writer(move || Journal { prints });
    let ours = Targets::new().with_target("bitshard", Level::DEBUG).with_target("simulation", Level::DEBUG);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

pub fn counts() -> BTreeMap<&'static str, u64> {
    COUNTS.lock().unwrap().clone()
}

impl Write for Journal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (line, (host, time)) = (String::from_utf8_lossy(bytes), whose_turn());
        for (name, _) in RARE_PATHS.iter().filter(|(_, part)| line.contains(part)) {
            *COUNTS.lock().unwrap().entry(name).or_default() += 1;
        }
        if self.prints {
            eprint!("{:>6} ms, host {host:>2}: {line}", time.as_millis());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
