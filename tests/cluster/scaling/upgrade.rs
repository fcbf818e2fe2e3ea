//! Moves in which the first release takes part. `tests/checks/upgrade` builds it, and runs these tests.

use std::{env, path::PathBuf};

use bitshard_tests::{Cluster, Launch, Options, wait_until};

use super::{
    first_shard_down::{Role, Trial},
    room::{FEW, TOO_MANY, assert_serves, fill, limited},
};

fn first_release() -> PathBuf {
    PathBuf::from(env::var_os("FIRST_RELEASE").expect("run tests/checks/upgrade")).join("bitshard")
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn the_earlier_layout_frees_a_cluster_that_got_stuck_before_its_upgrade() {
    let program = first_release();
    // The first release has one limit for its data and its memory.
    let old = Launch::default().flags(["--max-memory", "8MiB"]).program(&program);
    let new = limited().node.flags(["--max-feature-level", "1"]);
    let options = Options { node: old.clone(), admin: Launch::default().program(program), ..Options::patient() };
    let mut cluster = Cluster::start_with(2, 1, options).await;
    fill(&mut cluster.resp().await, 0..TOO_MANY).await;
    let apply = cluster.apply_command(&[vec![0]]).spawn();
    let is_stuck = async || cluster.status().await.json["obstacle"].as_str().is_some_and(|it| it.contains("maxmemory"));
    wait_until("the scale-in to get stuck", is_stuck).await;
    drop(apply);

    let relaunch = async |cluster: &mut Cluster, launch: &Launch| {
        for node in &mut cluster.nodes {
            node.launch = launch.clone();
            node.restart();
            node.ready().await;
        }
    };
    relaunch(&mut cluster, &new).await;
    cluster.options.admin = Launch::default();
    cluster.apply(&[vec![0], vec![1]]).await;
    assert_serves(&cluster, 0..TOO_MANY).await;

    // Calling the move off has left nothing that the first release cannot read, or that stops its next move.
    relaunch(&mut cluster, &old).await;
    cluster.resp().await.run_all((FEW..TOO_MANY).map(|key| format!("DEL key:{key}"))).await;
    cluster.apply(&[vec![0]]).await;
    assert_serves(&cluster, 0..FEW).await;
}

/// An old node finds an operand's new owner one slot at a time, and never if the source is down. So there are no queries.
#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn a_new_router_finds_the_moved_slots_of_old_nodes_while_shard_0_is_down() {
    let mut trial = Trial::of([Role::Source, Role::Bystander], &["move-unpublished"]);
    (trial.options.node.program, trial.has_queries) = (Some(first_release()), false);
    trial.run().await;
}

/// An old router learns of one slot from each refusal, so it is asked for few.
#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn an_old_router_finds_the_moved_slots_of_new_nodes_while_shard_0_is_down() {
    let mut trial = Trial::of([Role::Bystander], &["move-unpublished"]);
    (trial.options.router.program, trial.moving_keys, trial.has_held_pipeline) = (Some(first_release()), 10, false);
    trial.run().await;
}
