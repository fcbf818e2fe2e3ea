//! How soon a shard's replicas give up on each other, and what that means for openraft's settings.
//!
//! Only availability rests on these times. Nodes whose timings differ, or whose clocks drift, stay correct.
//!
//! A follower stays loyal to a silent leader for one *lease*, and stands for election after a further random election
//! timeout. A leader logs writes only while a majority has answered within the lease.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timings {
    heartbeat_ms: u64,
    election_min_ms: u64,
    election_max_ms: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadTimings {
    #[error("--heartbeat-interval must be at least 1ms")]
    NoInterval,
    #[error("--election-timeout-min ({0}ms) must be at least twice --heartbeat-interval ({1}ms)")]
    RareHeartbeats(u64, u64),
    #[error("--election-timeout-max ({0}ms) must be above --election-timeout-min ({1}ms)")]
    NoRange(u64, u64),
}

impl Timings {
    /// Each time is rounded down to a whole millisecond.
    pub fn new(heartbeat: Duration, election_min: Duration, election_max: Duration) -> Result<Self, BadTimings> {
        let [heartbeat_ms, election_min_ms, election_max_ms] =
            [heartbeat, election_min, election_max].map(|time| time.as_millis().min(u32::MAX.into()) as u64);
        if heartbeat_ms == 0 {
            Err(BadTimings::NoInterval)
        } else if election_min_ms < 2 * heartbeat_ms {
            Err(BadTimings::RareHeartbeats(election_min_ms, heartbeat_ms))
        } else if election_max_ms <= election_min_ms {
            Err(BadTimings::NoRange(election_max_ms, election_min_ms))
        } else {
            Ok(Self { heartbeat_ms, election_min_ms, election_max_ms })
        }
    }

    pub(crate) fn heartbeat_interval(self) -> Duration {
        Duration::from_millis(self.heartbeat_ms)
    }

    pub(crate) fn lease(self) -> Duration {
        Duration::from_millis(self.election_max_ms)
    }

    /// Returns about how long the followers of a silent leader take to replace it.
    pub(crate) fn failover(self) -> Duration {
        self.lease() + Duration::from_millis(self.election_min_ms.midpoint(self.election_max_ms))
    }

    /// Returns openraft's defaults with these timings.
    pub(super) fn config(self) -> openraft::Config {
        openraft::Config {
            // openraft's `heartbeat_interval` is also how long it waits for a heartbeat's answer. So it is as long as
            // openraft allows, and the replica triggers the heartbeats itself.
            heartbeat_interval: self.election_min_ms - 1,
            enable_heartbeat: false,
            election_timeout_min: self.election_min_ms,
            election_timeout_max: self.election_max_ms,
            // A leader that has lost its majority falls silent, or the followers that still hear it would stay loyal
            // for ever. The silence covers their lease, an election timeout, the pre-vote and the vote.
            quorum_loss_probe_interval: Some(4 * self.election_max_ms),
            ..openraft::Config::default()
        }
    }
}

impl Default for Timings {
    fn default() -> Self {
        Self { heartbeat_ms: 100, election_min_ms: 300, election_max_ms: 570 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openraft_takes_all_timings_that_pass_the_checks() {
        let times = [0, 1, 2, 3, 100, 199, 200, 201, 86_400_000].map(Duration::from_millis);
        let all = times.iter().flat_map(|&a| times.iter().flat_map(move |&b| times.map(|c| Timings::new(a, b, c))));
        let passed: Vec<Timings> = all.flatten().collect();
        assert!(passed.contains(&Timings { heartbeat_ms: 1, election_min_ms: 2, election_max_ms: 3 }));
        for timings in passed {
            assert!(timings.config().validate().is_ok(), "{timings:?}");
        }
    }
}
