//! Nodes that start on an older copy of their disk.

use std::time::Duration;

use bitshard_core::NodeId;
use bitshard_node::MemoryDisk;
use bitshard_tests::{Resp, Value};
use tokio::time::sleep;

use super::simulate;
use crate::world::{Cluster, Cut, Host, eventually};

/// Long enough for every replica to hear how far the others are, and to write that down.
const A_MOMENT: Duration = Duration::from_secs(2);

/// A shard of three whose counter is at 2, with a copy of each disk from when it was at 1.
struct Shard {
    cluster: Cluster,
    client: Resp,
    copies: [MemoryDisk; 3],
    ids: Vec<NodeId>,
    leader: Host,
    followers: [Host; 2],
}

impl Shard {
    async fn new(cluster: Cluster) -> Self {
        let (client, mut ids) = (cluster.form(3).await, Vec::new());
        for host in 0..3 {
            ids.push(cluster.describe(host).await.identity.node);
        }
        let (leader, copies) = (cluster.leader_among(0..3).await.0, Default::default());
        let mut shard = Self { cluster, client, copies, ids, leader, followers: [1, 2].map(|n| (leader + n) % 3) };
        shard.count_to(1).await;
        shard.copies = [0, 1, 2].map(|host| shard.cluster.copy_disk(host));
        shard.count_to(2).await;
        shard
    }

    async fn count_to(&mut self, number: i64) {
        assert_eq!(self.client.run("INCR n").await, Value::Int(number));
        sleep(A_MOMENT).await;
    }

    async fn restore(&mut self, host: Host) {
        if self.cluster.world.is_running(host) {
            self.cluster.crash(host);
        }
        self.cluster.put_disk(host, self.copies[host].after_power_cut(|_| 0));
        self.cluster.start(host);
    }

    async fn has_its_old_id(&self, host: Host) -> bool {
        self.cluster.describe(host).await.identity.node == self.ids[host]
    }

    /// Waits for the node to be ready under another id. The shard must then go on without another of its nodes.
    async fn assert_returns(&mut self, host: Host, next_number: i64) {
        self.cluster.ready(host).await;
        assert!(!self.has_its_old_id(host).await);
        self.cluster.crash((host + 1) % 3);
        self.count_to(next_number).await;
        self.cluster.start((host + 1) % 3);
    }

    async fn assert_serves_nothing(&mut self) {
        assert!(self.client.run("GET n").await.error().starts_with("UNAVAILABLE"));
        assert!((0..3).all(|host| !self.cluster.is_ready(host)));
    }
}

#[test]
fn a_follower_returns_under_the_same_leader_and_again_from_the_same_copy() {
    simulate(3, async |cluster| {
        let mut shard = Shard::new(cluster).await;
        for next_number in [3, 4] {
            shard.restore(shard.followers[0]).await;
            shard.assert_returns(shard.followers[0], next_number).await;
        }
    });
}

#[test]
fn a_leader_returns_and_is_not_elected_meanwhile() {
    simulate(3, async |cluster| {
        let mut shard = Shard::new(cluster).await;
        shard.restore(shard.leader).await;
        shard.count_to(3).await;
        shard.assert_returns(shard.leader, 4).await;
    });
}

#[test]
fn a_follower_is_noticed_though_every_other_node_has_restarted() {
    simulate(3, async |cluster| {
        let mut shard = Shard::new(cluster).await;
        let [restored, other] = shard.followers;
        (0..3).for_each(|host| shard.cluster.crash(host));
        for host in [shard.leader, other] {
            shard.cluster.start(host);
        }
        shard.count_to(3).await;
        shard.restore(restored).await;
        shard.assert_returns(restored, 4).await;
    });
}

/// Only the leader and the restored node had the last write. With the other's vote, it would be lost.
#[test]
fn it_does_not_vote_while_the_leader_is_down() {
    simulate(3, async |cluster| {
        let mut shard = Shard::new(cluster).await;
        let [restored, behind] = shard.followers;
        shard.cluster.crash(behind);
        shard.count_to(3).await;
        shard.cluster.crash(shard.leader);
        shard.restore(restored).await;
        shard.cluster.start(behind);
        shard.assert_serves_nothing().await;

        shard.cluster.start(shard.leader);
        shard.count_to(4).await;
        shard.assert_returns(restored, 5).await;
    });
}

#[test]
fn the_best_copy_that_is_left_is_kept_though_it_does_not_vote() {
    simulate(3, async |cluster| {
        let mut shard = Shard::new(cluster).await;
        let [restored, behind] = shard.followers;
        shard.cluster.crash(behind);
        shard.count_to(3).await;
        shard.copies[restored] = shard.cluster.copy_disk(restored);
        shard.count_to(4).await;
        shard.cluster.crash(shard.leader);
        // The node that is behind hears how far the other is from its ballots, and gets none of its entries.
        shard.cluster.network.cut(restored, behind, Cut::Calls);
        shard.cluster.start(behind);
        sleep(A_MOMENT).await;
        shard.restore(restored).await;
        sleep(2 * A_MOMENT).await;
        shard.cluster.network.heal();
        shard.assert_serves_nothing().await;
        assert!(shard.has_its_old_id(restored).await);

        shard.cluster.start(shard.leader);
        shard.count_to(5).await;
        shard.assert_returns(restored, 6).await;
    });
}

#[test]
fn a_whole_shard_goes_back_to_copies_of_one_instant() {
    simulate(3, async |cluster| {
        let mut shard = Shard::new(cluster).await;
        (0..3).for_each(|host| shard.cluster.crash(host));
        for host in 0..3 {
            shard.restore(host).await;
        }
        shard.count_to(2).await;
        for host in 0..3 {
            assert!(shard.has_its_old_id(host).await);
        }
    });
}

#[test]
fn two_restored_nodes_of_three_are_a_lost_majority_that_an_operator_can_accept() {
    simulate(3, async |cluster| {
        let mut shard = Shard::new(cluster).await;
        for host in shard.followers {
            shard.restore(host).await;
        }
        shard.assert_serves_nothing().await;
        let before_salvage = shard.cluster.copy_disk(shard.leader);
        shard.cluster.try_apply(&[&[0, 1, 2]], true).await.unwrap();
        shard.count_to(3).await;

        // On this copy, the node must not salvage the shard a second time.
        shard.copies[shard.leader] = before_salvage;
        shard.restore(shard.leader).await;
        shard.count_to(4).await;
        shard.assert_returns(shard.leader, 5).await;
    });
}

#[test]
fn a_copy_from_before_the_shard_had_other_nodes_does_not_last() {
    simulate(3, async |cluster| {
        for host in 0..3 {
            cluster.start(host);
        }
        let blank = cluster.copy_disk(1);
        cluster.apply(&[&[0]]).await;
        let alone = cluster.copy_disk(0);
        cluster.apply(&[&[0, 1, 2]]).await;
        for (host, copy) in [(1, blank), (0, alone)] {
            sleep(A_MOMENT).await;
            let id = cluster.describe(host).await.identity.node;
            cluster.crash(host);
            cluster.put_disk(host, copy);
            cluster.start(host);
            eventually("another id", async || (cluster.describe(host).await.identity.node != id).then_some(())).await;
            cluster.ready(host).await;
        }
    });
}
