//! Where the leader's log was a moment ago. No I/O.
//!
//! A distant replica of a busy shard is always a round trip behind, which can be any number of entries. So a replica
//! counts as having caught up when it has what the leader had a moment ago.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Trail {
    /// The index of one or two periods ago, or else the first that was seen.
    pub index: u64,
    next_index: u64,
    stepped_at: Instant,
}

impl Trail {
    pub fn new(index: u64, now: Instant) -> Self {
        Self { index, next_index: index, stepped_at: now }
    }

    /// Returns the trail after the leader's log has been seen at `index`.
    pub fn follow(self, index: u64, now: Instant, period: Duration) -> Self {
        match now - self.stepped_at {
            age if age < period => self,
            age if age < 2 * period => Self { index: self.next_index, next_index: index, stepped_at: now },
            _ => Self::new(index, now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_one_or_two_periods_behind_and_starts_again_after_a_gap() {
        let (start, period) = (Instant::now(), Duration::from_secs(10));
        let mut trail = Trail::new(0, start);
        for second in 1..100 {
            trail = trail.follow(second, start + Duration::from_secs(second), period);
            assert!((second.min(10)..20).contains(&(second - trail.index)), "{second}");
        }
        assert_eq!(trail.follow(500, start + Duration::from_secs(500), period).index, 500);
    }
}
