//! Fingerprints, which tell whether a key has the same value and deadline in Redis and in the cluster.

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_128;

/// How far two deadlines may differ and still match. Before version 7, Redis reports only a key's remaining time, so
/// the computed deadline is off by the reply's latency.
const DEADLINE_SLACK_MS: u64 = 2000;

#[derive(Clone, Copy)]
pub struct Fingerprint {
    /// The 128-bit XXH3 of the bytes.
    pub digest: u128,
    /// In Unix milliseconds.
    pub deadline: Option<i64>,
}

/// What the cluster has under a key.
#[derive(Clone, Copy)]
pub enum Held {
    Nothing,
    Dictionary,
    Value(Fingerprint),
}

impl Fingerprint {
    pub fn of(bytes: &[u8], deadline: Option<i64>) -> Self {
        Self { digest: xxh3_128(bytes), deadline }
    }

    pub fn matches(self, held: Held) -> bool {
        let Held::Value(other) = held else { return false };
        let same_deadline = match (self.deadline, other.deadline) {
            (Some(one), Some(other)) => one.abs_diff(other) <= DEADLINE_SLACK_MS,
            (one, other) => one == other,
        };
        self.digest == other.digest && same_deadline
    }

    /// Whether the key may have expired by now.
    pub fn is_due(self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= deadline_in(DEADLINE_SLACK_MS as i64))
    }
}

pub fn deadline_in(milliseconds: i64) -> i64 {
    Timestamp::now().as_millisecond().saturating_add(milliseconds)
}
