//! Killing a leader at each step of a move, and of a staged BITOP. Nobody helps the cluster to finish.

use bitshard_tests::{Cluster, Hooks, Load, Options, Value, wait_until};

use crate::{assert_holds, noise, set};

pub const MOVE_STEPS: [&str; 7] =
    ["move-planned", "move-copied", "move-frozen", "move-sent", "move-adopted", "move-released", "move-unpublished"];

/// `victim` is the field of the move that names its shard; with none, it is shard 0.
async fn kill_at_each_step_of_a_move(victim: Option<&str>) {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(3, 3, hooks.on(Options::patient())).await;
    let (load, layout) = (Load::start(&cluster).await, cluster.layout.clone());
    for (step, shards) in MOVE_STEPS.into_iter().zip([2, 3].into_iter().cycle()) {
        hooks.pause_at(step);
        let apply = cluster.apply_command(&layout[..shards]).spawn();
        // Between shards 1 and 2, so that the three parties are three.
        let moving = loop {
            hooks.reached(step).await;
            let moving = cluster.status().await.json["moving"].take();
            if ["from", "to"].iter().all(|&side| moving[side].as_u64() > Some(0)) {
                break moving;
            }
            hooks.pass(step);
        };
        drop(apply);
        if step != "move-frozen" && step != "move-sent" && step != "move-adopted" {
            load.progress().await;
        }
        let leader = cluster.leader(victim.map_or(0, |side| moving[side].as_u64().unwrap() as usize)).await;
        cluster.nodes[leader].kill();
        hooks.resume(step);
        let is_done =
            async || cluster.try_status().await.is_ok_and(|now| now.shards.len() == shards && now.slots_to_move == 0);
        wait_until(&format!("the move to finish after {step}"), is_done).await;
        load.progress().await;
        cluster.nodes[leader].start();
        cluster.apply(&layout[..shards]).await;
    }
    load.finish().await;
}

#[tokio::test]
async fn a_move_outlives_its_source() {
    kill_at_each_step_of_a_move(Some("from")).await;
}

#[tokio::test]
async fn a_move_outlives_its_target() {
    kill_at_each_step_of_a_move(Some("to")).await;
}

#[tokio::test]
async fn a_move_outlives_the_leader_of_shard_0() {
    kill_at_each_step_of_a_move(None).await;
}

#[tokio::test]
async fn a_frozen_move_finishes_while_shard_0_is_down() {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(2, 1, hooks.on(Options::patient())).await;
    let (mut client, mut keys) = (cluster.resp().await, Vec::new());
    for number in 0..30 {
        keys.push(cluster.key_on(1, &format!("key:{number}:")).await);
    }
    let increment_all = keys.iter().map(|key| format!("BITFIELD {key} INCRBY u8 0 1"));
    client.run_all(increment_all.clone()).await;
    let layout = [vec![0], vec![1], cluster.add_nodes(1)];
    hooks.pause_at("move-frozen");
    let _apply = cluster.apply_command(&layout).spawn();
    hooks.reached("move-frozen").await;
    while cluster.status().await.json["moving"]["from"] != 1 {
        hooks.pass("move-frozen");
        hooks.reached("move-frozen").await;
    }
    cluster.nodes[0].kill();
    cluster.nodes[1].kill();
    hooks.resume("move-frozen");
    cluster.nodes[1].start();
    assert!(client.run_all(increment_all).await.iter().all(|reply| reply.ints() == [2]));
}

#[tokio::test]
async fn a_staged_bitop_outlives_its_target_and_is_applied_once() {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(2, 3, hooks.on(Options::patient())).await;
    let (key, mask) = (cluster.key_on(1, "key").await, cluster.key_on(0, "mask").await);
    let (mut client, mut value, bits) = (cluster.resp().await, noise(1, 10 << 20), noise(2, 10 << 20));
    set(&mut client, &key, &value).await;
    set(&mut client, &mask, &bits).await;
    let bitop = format!("BITOP XOR {key} {key} {mask}");
    for step in ["gathering", "staging", "staged", "applied"] {
        let mut watcher = cluster.resp().await;
        hooks.pause_at(step);
        let kill = async {
            hooks.reached(step).await;
            assert_holds(&mut watcher, &mask, &bits).await;
            let leader = cluster.leader(1).await;
            cluster.nodes[leader].kill();
            hooks.resume(step);
            leader
        };
        let (reply, killed) = tokio::join!(client.run(&bitop), kill);
        assert_eq!(reply, Value::Int(10 << 20));
        value.iter_mut().zip(&bits).for_each(|(byte, mask)| *byte ^= mask);
        assert_holds(&mut client, &key, &value).await;
        cluster.nodes[killed].start();
        cluster.nodes[killed].ready().await;
    }
}
