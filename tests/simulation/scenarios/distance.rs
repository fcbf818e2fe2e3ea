//! Replicas that are far apart.

use std::time::Duration;

use bitshard_node::Timings;
use bitshard_tests::{Resp, Value, assert_holds, noise, set};
use tokio::time::{Instant, sleep};

use super::simulate;
use crate::world::Cluster;

const FAR: Duration = Duration::from_millis(200);

/// Puts the first nodes this far from each other, and from the router.
fn spread_out(cluster: &Cluster, nodes: usize, round_trip: Duration) {
    (0..nodes).for_each(|host| cluster.network.set_round_trip(host, round_trip));
}

async fn count(client: &mut Resp, numbers: impl IntoIterator<Item = i64>) {
    for number in numbers {
        assert_eq!(client.run("INCR n").await, Value::Int(number));
        assert_eq!(client.run("GET n").await, Value::bulk(number.to_string()));
    }
}

/// A shard of three keeps its leader, busy or idle, and replaces it when it crashes.
async fn serves_and_fails_over(cluster: Cluster, round_trip: Duration) {
    spread_out(&cluster, 3, round_trip);
    let mut client = cluster.form(3).await;
    let (leader, term) = cluster.leader_among(0..3).await;
    count(&mut client, 1..=10).await;
    for _ in 0..100 {
        sleep(Duration::from_millis(100)).await;
        assert!((0..3).all(|host| cluster.is_ready(host)));
    }
    assert_eq!(cluster.leader_among(0..3).await, (leader, term));

    cluster.crash(leader);
    count(&mut client, 11..=12).await;
    cluster.start(leader);
    cluster.ready(leader).await;
}

#[test]
fn the_defaults_work_at_200_ms() {
    simulate(3, async |cluster| serves_and_fails_over(cluster, FAR).await);
}

#[test]
fn longer_timings_work_at_400_ms() {
    let [heartbeat, min, max] = [100, 600, 1200].map(Duration::from_millis);
    simulate(3, async |mut cluster| {
        cluster.settings.timings = Timings::new(heartbeat, min, max).unwrap();
        serves_and_fails_over(cluster, 2 * FAR).await;
    });
}

#[test]
fn queries_moves_and_snapshots_work_at_200_ms() {
    simulate(6, async |cluster| {
        spread_out(&cluster, 6, FAR);
        let mut client = cluster.form(3).await;
        let replies = client.run_all(["SETBIT a 1 1", "SETBIT b 9 1", "SETBIT c 70000 1", "BITOP OR d a b c"]).await;
        assert_eq!(replies, [0, 0, 0, 8751].map(Value::Int));
        cluster.apply(&[&[0, 1, 2]]).await;
        assert_eq!(client.run("BITRANGEINTARRAY d 0 -1").await.ints(), [1, 9, 70_000]);

        // The log is purged behind these, so a new replica needs a snapshot.
        let large = noise(1, 3 << 20);
        for _ in 0..14 {
            set(&mut client, "large", &large).await;
        }
        cluster.apply(&[&[0, 1, 2]]).await;
        cluster.apply(&[&[3]]).await;
        assert_holds(&mut client, "large", &large).await;
    });
}

/// The near majority logs hundreds of entries in each round trip to the far replica.
#[test]
fn a_far_replica_of_a_busy_shard_comes_to_vote_and_is_ready() {
    simulate(3, async |cluster| {
        let mut client = cluster.form(3).await;
        let far = (cluster.leader_among(0..3).await.0 + 1) % 3;
        cluster.network.set_round_trip(far, FAR);
        cluster.crash(far);
        cluster.put_disk(far, Default::default());
        cluster.start(far);
        let (id, since) = (cluster.describe(far).await.identity.node, Instant::now());
        while !cluster.is_ready(far) {
            client.run("INCR n").await.int();
            sleep(Duration::from_millis(1)).await;
            assert!(since.elapsed() < Duration::from_secs(20), "it is never ready");
        }
        assert!(cluster.describe(far).await.replica.unwrap().membership.newest_voters().contains(&id));
    });
}
