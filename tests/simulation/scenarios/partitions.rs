//! Partitions that cut only some links, or only one direction.

use std::time::Duration;

use bitshard_tests::Value;
use tokio::time::sleep;

use super::simulate;
use crate::world::{Cut, Host, Network, ROUTERS};

/// Several times as long as a failover, and as a lonely leader's silence.
const A_WHILE: Duration = Duration::from_secs(6);

#[derive(Debug, PartialEq)]
enum Leader {
    Stays,
    IsReplaced,
}

/// Lets `partition` cut links between the nodes, of which it is given the leader first. The shard must then serve, under
/// one lasting leader, and be whole again once the links are.
fn outcome(replicas: usize, round_trip_ms: u64, partition: impl Fn(&Network, &[Host])) -> Leader {
    simulate(replicas, async |cluster| {
        let mut client = cluster.form(replicas).await;
        (0..replicas).for_each(|host| cluster.network.set_round_trip(host, Duration::from_millis(round_trip_ms)));
        assert_eq!(client.run("INCR n").await, Value::Int(1));
        let first = cluster.leader_among(0..replicas).await;
        partition(&cluster.network, &(0..replicas).map(|place| (first.0 + place) % replicas).collect::<Vec<_>>());

        // This write may reach a minority, whose logs are then the longest.
        assert_eq!(client.run("INCR n").await, Value::Int(2));
        let second = cluster.leader_among(0..replicas).await;
        sleep(A_WHILE).await;
        assert_eq!(client.run_all(["INCR n", "GET n"]).await, [Value::Int(3), Value::bulk("3")]);

        cluster.network.heal();
        for host in 0..replicas {
            cluster.ready(host).await;
        }
        assert_eq!(cluster.leader_among(0..replicas).await, second);
        if second == first { Leader::Stays } else { Leader::IsReplaced }
    })
}

#[test]
fn a_leader_that_reaches_one_follower_of_four_lets_the_majority_elect_another() {
    // The majority needs the vote of the one follower that still hears the leader.
    let partition = |network: &Network, nodes: &[Host]| {
        nodes[2..].iter().for_each(|&other| network.separate(nodes[0], other));
        nodes[..4].iter().for_each(|&other| network.separate(nodes[4], other));
    };
    for round_trip_ms in [0, 200] {
        assert_eq!(outcome(5, round_trip_ms, partition), Leader::IsReplaced);
    }
}

#[test]
fn a_follower_that_loses_only_its_leader_does_not_unseat_it() {
    assert_eq!(outcome(3, 0, |network, nodes| network.separate(nodes[0], nodes[1])), Leader::Stays);
}

#[test]
fn a_leader_that_cannot_hear_or_cannot_speak_is_replaced() {
    let deaf =
        |network: &Network, nodes: &[Host]| nodes[1..].iter().for_each(|&n| network.cut(n, nodes[0], Cut::Bytes));
    assert_eq!(outcome(3, 0, deaf), Leader::IsReplaced);
    for cut in [Cut::Bytes, Cut::Calls] {
        let mute = |network: &Network, nodes: &[Host]| nodes[1..].iter().for_each(|&n| network.cut(nodes[0], n, cut));
        assert_eq!(outcome(3, 0, mute), Leader::IsReplaced, "{cut:?}");
    }
}

#[test]
fn a_follower_that_cannot_hear_or_cannot_speak_disturbs_nobody() {
    for cut in [Cut::Bytes, Cut::Calls] {
        let deaf = |network: &Network, nodes: &[Host]| nodes[..2].iter().for_each(|&n| network.cut(n, nodes[2], cut));
        let mute = |network: &Network, nodes: &[Host]| nodes[..2].iter().for_each(|&n| network.cut(nodes[2], n, cut));
        assert_eq!([outcome(3, 0, deaf), outcome(3, 0, mute)], [Leader::Stays, Leader::Stays], "{cut:?}");
    }
}

/// The follower that is cut off never hears of the new leader, and keeps sending the router to the dead one.
#[test]
fn a_router_gets_past_a_follower_that_names_a_dead_leader() {
    for place in 1..5 {
        simulate(5, async |cluster| {
            let mut client = cluster.form(5).await;
            assert_eq!(client.run("INCR n").await, Value::Int(1));
            let leader = cluster.leader_among(0..5).await.0;
            (0..5).for_each(|other| cluster.network.separate((leader + place) % 5, other));
            cluster.crash(leader);
            assert_eq!(client.run("GET n").await, Value::bulk("1"));
        });
    }
}

#[test]
fn a_deposed_leader_answers_no_read_of_the_router_that_is_stranded_with_it() {
    simulate(3, async |cluster| {
        let mut writer = cluster.form(3).await;
        cluster.start(ROUTERS[1]);
        let mut reader = cluster.routers().resp(1).await.unwrap();
        assert_eq!(reader.run_all(["INCR n", "GET n"]).await, [Value::Int(1), Value::bulk("1")]);
        // A paused leader cannot notice in time that it has lost its majority.
        let (leader, _) = cluster.leader_among(0..3).await;
        let island = [leader, ROUTERS[1]];
        island.iter().for_each(|&host| cluster.world.set_paused(host, true));
        for other in (0..3).chain(ROUTERS).filter(|other| !island.contains(other)) {
            island.iter().for_each(|&host| cluster.network.separate(host, other));
        }
        assert_eq!(writer.run("INCR n").await, Value::Int(2));
        island.iter().for_each(|&host| cluster.world.set_paused(host, false));
        assert!(reader.run("GET n").await.error().starts_with("UNAVAILABLE"));
    });
}
