//! The verdict on a cluster, for `cluster status --check` and the console, from a status alone. No I/O.

use std::fmt;

use bitshard_proto::v1::{ReplicaRole, ReplicaStatus, StatusResponse};

/// A follower that is more log entries behind than this is no use in a failover. `BitshardReplicaLagging` agrees.
const LAG_ENTRIES: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Every key is served, but something needs an operator or has yet to heal.
    Degraded,
    /// Some keys are not served.
    Down,
}

impl Health {
    /// The codes 1 and 2 are taken: they stand for any other error, and for wrong usage.
    pub fn exit_code(self) -> i32 {
        match self {
            Self::Healthy => 0,
            Self::Degraded => 3,
            Self::Down => 4,
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Down => "down",
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub health: Health,
    /// A sentence for each thing that is wrong, the worst first.
    pub reasons: Vec<String>,
}

impl Verdict {
    pub fn of(status: &StatusResponse) -> Self {
        let (mut outages, mut flaws) = (Vec::new(), Vec::new());
        for (number, shard) in (0..).zip(&status.shards) {
            if shard.leader.is_empty() {
                // A move's target may have adopted its slots, or be awaited by them, before the map counts them.
                let has_keys = shard.slots > 0 || status.moving.is_some_and(|step| step.to_shard == number);
                if has_keys {
                    outages.push(format!("shard {number} has no leader, so its keys are not served"));
                } else {
                    flaws.push(format!("shard {number} has no leader, but no slots either"));
                }
            }
            for replica in &shard.replicas {
                flaws.extend(flaws_of(replica).map(|flaw| format!("shard {number}: {} {flaw}", replica.address)));
            }
        }
        if !status.obstacle.is_empty() {
            flaws.push(format!("the cluster cannot reach its layout: {}", status.obstacle));
        }
        let health = match (outages.is_empty(), flaws.is_empty()) {
            (false, _) => Health::Down,
            (true, false) => Health::Degraded,
            (true, true) => Health::Healthy,
        };
        Self { health, reasons: [outages, flaws].concat() }
    }
}

/// Each flaw completes a sentence that begins with the replica's address.
fn flaws_of(replica: &ReplicaStatus) -> impl Iterator<Item = String> {
    let of_role = match replica.role() {
        ReplicaRole::Leader => None,
        ReplicaRole::Follower => {
            replica.lag.filter(|&lag| lag > LAG_ENTRIES).map(|lag| format!("is {lag} log entries behind"))
        }
        ReplicaRole::Learner => Some("is catching up, and does not vote yet".into()),
        ReplicaRole::Starting => Some("is loading its data".into()),
        ReplicaRole::Lost => Some("has lost its data".into()),
        ReplicaRole::Unreachable => Some(format!("does not answer: {}", replica.cause)),
        ReplicaRole::Unspecified => Some("has a role that this program does not know".into()),
    };
    let damage = (!replica.damage.is_empty()).then(|| format!("has found that {}", replica.damage));
    of_role.into_iter().chain(replica.disk_full.then(|| "has a full disk".into())).chain(damage)
}

#[cfg(test)]
mod tests {
    use crate::testing::{healthy_survey, map_of};
    use bitshard_core::FeatureLevel;
    use bitshard_proto::v1::SlotMove;

    use super::*;

    /// Returns the verdict on two healthy shards of three nodes, after `harm`.
    fn verdict(harm: impl FnOnce(&mut StatusResponse)) -> Verdict {
        let map = map_of(2, 3, FeatureLevel::ONE);
        let mut status = crate::status(&map, &healthy_survey(&map));
        harm(&mut status);
        Verdict::of(&status)
    }

    #[test]
    fn a_resize_an_upgrade_and_a_little_lag_are_healthy() {
        let busy = verdict(|status| {
            (status.moving, status.slots_to_move) = (Some(SlotMove { from_shard: 0, to_shard: 1, slots: 5 }), 9);
            status.upgrade_steps = "upgrade s0:0".into();
            status.shards[0].replicas[1].lag = Some(LAG_ENTRIES);
        });
        assert_eq!(busy, Verdict { health: Health::Healthy, reasons: Vec::new() });
    }

    #[test]
    fn each_flaw_of_a_replica_degrades_the_cluster_and_is_named() {
        let check = |harm: fn(&mut ReplicaStatus), flaw: &str| {
            let expected = Verdict { health: Health::Degraded, reasons: vec![format!("shard 1: s1:2 {flaw}")] };
            assert_eq!(verdict(|status| harm(&mut status.shards[1].replicas[2])), expected);
        };
        check(|replica| replica.disk_full = true, "has a full disk");
        check(|replica| replica.damage = "1.seg is damaged".into(), "has found that 1.seg is damaged");
        check(|replica| replica.lag = Some(10_001), "is 10001 log entries behind");
        check(|replica| replica.set_role(ReplicaRole::Learner), "is catching up, and does not vote yet");
        check(|replica| replica.set_role(ReplicaRole::Starting), "is loading its data");
        check(|replica| replica.set_role(ReplicaRole::Lost), "has lost its data");
        check(|replica| replica.role = 99, "has a role that this program does not know");
    }

    #[test]
    fn a_change_that_is_stuck_degrades_the_cluster() {
        assert_eq!(verdict(|status| status.obstacle = "shard 0 is full".into()).health, Health::Degraded);
    }

    #[test]
    fn a_shard_without_a_leader_is_an_outage_only_if_keys_depend_on_it() {
        let leaderless = |slots, to_shard| {
            verdict(|status| {
                status.shards[0].replicas[0].disk_full = true;
                (status.shards[1].leader, status.shards[1].slots) = (String::new(), slots);
                status.moving = Some(SlotMove { to_shard, ..SlotMove::default() });
            })
        };
        assert_eq!(leaderless(0, 0).health, Health::Degraded);
        assert_eq!(leaderless(0, 1).health, Health::Down);
        let reasons = ["shard 1 has no leader, so its keys are not served", "shard 0: s0:0 has a full disk"];
        assert_eq!(leaderless(1, 0), Verdict { health: Health::Down, reasons: reasons.map(String::from).into() });
    }
}
