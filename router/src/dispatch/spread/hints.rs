//! What a router believes about which keys are spread. There is no I/O here.
//!
//! A hint only saves time. A shard refuses a command that was sent by a wrong one, and the router then asks the head.
//! The exception is a lane whose head was lost with its shard, so the router drops its hints after any such loss.

use std::{
    collections::HashMap,
    sync::{RwLock, RwLockReadGuard},
};

use bitshard_core::{
    Db, Key,
    command::{Command, Need},
    spread::{Lane, LaneSet, Prefixes, STRIPE_BYTES},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// When there are this many hints, which take about 17 MB, all are dropped.
const MOST_HINTS: usize = 900_000;

/// The lanes of each key that is believed to be spread, by a hash of the key.
#[derive(Default)]
pub struct Hints(RwLock<HashMap<u64, LaneSet>>);

/// Where a command should go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// To its key's slot, as for a whole key.
    Plain,
    /// To the head of its key, which can run it alone.
    Head,
    Lane(Lane),
    ThroughHead,
}

/// The hints at one instant, so that the commands on one key all go by the same hint.
pub struct Guide<'a> {
    hints: RwLockReadGuard<'a, HashMap<u64, LaneSet>>,
    prefixes: Prefixes,
}

impl Hints {
    /// Notes a key's lanes. A key that is not spread has none.
    pub fn note(&self, key: &Key, lanes: LaneSet) {
        let hash = hash(key.db(), key.name());
        if self.0.read().expect("no holder panics").get(&hash).copied().unwrap_or_default() == lanes {
            return;
        }
        let mut hints = self.0.write().expect("no holder panics");
        if hints.len() >= MOST_HINTS {
            hints.clear();
        }
        if lanes.is_empty() {
            hints.remove(&hash)
        } else {
            hints.insert(hash, lanes)
        };
    }

    pub fn forget_all(&self) {
        self.0.write().expect("no holder panics").clear();
    }

    pub fn guide(&self, prefixes: Prefixes) -> Guide<'_> {
        Guide { hints: self.0.read().expect("no holder panics"), prefixes }
    }
}

impl Guide<'_> {
    /// Returns whether every command goes the plain way.
    pub fn is_blank(&self) -> bool {
        self.hints.is_empty() && self.prefixes.list().is_empty()
    }

    pub fn may_be_spread(&self, key: &Key) -> bool {
        self.prefixes.cover(key) || self.lanes(key.db(), key.name()).is_some()
    }

    pub fn way(&self, command: &Command) -> Way {
        let (key, need) = (&command.key, command.op.need());
        if need == Need::Nothing {
            return Way::Plain;
        }
        if command.other_keys().any(|(db, name)| self.lanes(db, name).is_some()) {
            return Way::ThroughHead;
        }
        match self.lanes(key.db(), key.name()) {
            None if self.prefixes.cover(key) && command.op.least_len() > STRIPE_BYTES => Way::ThroughHead,
            None => Way::Plain,
            Some(_) if need == Need::Head => Way::Head,
            Some(lanes) => {
                let lane = command.op.only_lane().filter(|&lane| lanes.contains(lane) && command.receipt.is_none());
                lane.map_or(Way::ThroughHead, Way::Lane)
            }
        }
    }

    fn lanes(&self, db: Db, name: &[u8]) -> Option<LaneSet> {
        self.hints.get(&hash(db, name)).copied()
    }
}

fn hash(db: Db, name: &[u8]) -> u64 {
    xxh3_64_with_seed(name, db.number().into())
}
