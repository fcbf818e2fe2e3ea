//! Layouts whose data does not fit `--max-data`: refused beforehand, stopped on the way, and taken back.

use std::ops::Range;

use bitshard_cluster::layout::place;
use bitshard_core::slot::Slot;
use bitshard_tests::{Cluster, Hooks, Launch, Options, Resp, Value, wait_for};

use crate::{assert_holds, noise, set};

const VALUE_BYTES: usize = 64 << 10;
/// About 10 MiB, which fits two nodes but not one.
pub const TOO_MANY: u64 = 160;
/// About 5 MiB, which fits one node.
pub const FEW: u64 = 80;

pub fn limited() -> Options {
    Options { node: Launch::default().flags(["--max-data", "8MiB"]), ..Options::patient() }
}

pub async fn fill(client: &mut Resp, keys: impl IntoIterator<Item = u64>) {
    for key in keys {
        set(client, &format!("key:{key}"), &noise(key, VALUE_BYTES)).await;
    }
}

/// Checks that the keys are whole, that there are no others, and that every shard takes writes.
pub async fn assert_serves(cluster: &Cluster, keys: Range<u64>) {
    let mut client = cluster.resp().await;
    assert_eq!(client.run("DBSIZE").await, Value::Int((keys.end - keys.start) as i64));
    for key in keys {
        assert_holds(&mut client, &format!("key:{key}"), &noise(key, VALUE_BYTES)).await;
    }
    let writes = (0..40).flat_map(|key| [format!("SETNX probe:{key} 1"), format!("DEL probe:{key}")]);
    assert_eq!(client.run_all(writes).await, vec![Value::Int(1); 80]);
}

/// Waits until no move is under way, because the next has no room. Returns what the status says.
async fn await_no_room(cluster: &Cluster) -> String {
    wait_for("the change to stop for lack of room", async || {
        let status = cluster.status().await;
        let obstacle = status.json["obstacle"].as_str()?;
        (!status.moving && obstacle.contains("has no room")).then(|| obstacle.to_owned())
    })
    .await
}

#[tokio::test]
async fn a_scale_in_that_does_not_fit_is_refused_with_the_sizes() {
    let mut cluster = Cluster::start_with(2, 1, limited()).await;
    let mut client = cluster.resp().await;
    fill(&mut client, 0..TOO_MANY).await;
    let before = cluster.status().await;
    for flags in [&[][..], &["--shrink-only"], &["--dry-run"]] {
        let said = cluster.apply_command(&[vec![0]]).args(["--timeout", "10s"]).args(flags).fails().await;
        assert!(said.contains("would hold 10.") && said.contains("--max-data of 8.0 MiB"), "{said}");
    }
    let shown = cluster.apply_command(&[vec![0]]).args(["--dry-run"]).output().await.stdout;
    assert!(String::from_utf8(shown).unwrap().lines().last().unwrap().starts_with("shard 0 holds "));
    assert_eq!(cluster.status().await.json["epoch"], before.json["epoch"]);

    client.run_all((FEW..TOO_MANY).map(|key| format!("DEL key:{key}"))).await;
    let plan = cluster.apply_command(&[vec![0]]).args(["--dry-run", "--json"]).json().await;
    cluster.apply(&[vec![0]]).await;
    let (forecast, held) = (&plan["shards"][0], cluster.status().await.shards[0].memory_bytes);
    assert!(forecast["memory_bytes_after"].as_u64().unwrap().abs_diff(held) < held / 50, "{held} after {plan}");
    assert_eq!(forecast["max_data_bytes"], 8 << 20);
    assert_serves(&cluster, 0..FEW).await;
}

#[tokio::test]
async fn a_scale_in_that_skips_the_check_stops_while_writes_work_and_goes_on_once_it_fits() {
    let cluster = Cluster::start_with(2, 1, limited()).await;
    let mut client = cluster.resp().await;
    fill(&mut client, 0..TOO_MANY).await;
    let apply = cluster.apply_command(&[vec![0]]).args(["--skip-memory-check"]).spawn();
    let said = await_no_room(&cluster).await;
    assert!(said.contains("would hold 10.") && said.contains("--max-data is 8.0 MiB"), "{said}");
    assert_serves(&cluster, 0..TOO_MANY).await;

    client.run_all((FEW..TOO_MANY).map(|key| format!("DEL key:{key}"))).await;
    apply.output().await.ok();
    assert_serves(&cluster, 0..FEW).await;
}

#[tokio::test]
async fn a_shard_whose_nodes_are_too_small_gets_only_what_it_has_room_for() {
    let mut cluster = Cluster::start_with(1, 1, Options::patient()).await;
    fill(&mut cluster.resp().await, 0..TOO_MANY).await;
    let small = cluster.add_node_with(Launch::default().flags(["--max-data", "2MiB"]));
    let _apply = cluster.apply_command(&[vec![0], vec![small]]).args(["--skip-memory-check"]).spawn();
    assert!(await_no_room(&cluster).await.starts_with("shard 1 "));
    assert_serves(&cluster, 0..TOO_MANY).await;
    cluster.apply(&[vec![0]]).await;
    assert_serves(&cluster, 0..TOO_MANY).await;
}

/// A key of the first move grows after that move is planned.
#[tokio::test]
async fn a_move_that_outgrows_its_target_is_called_off_whoever_restarts_meanwhile() {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(2, 1, hooks.on(limited())).await;
    let mut client = cluster.resp().await;
    let (stays, large, owners) = (cluster.key_on(0, "stays").await, noise(1, 6 << 20), place(2));
    let moves_first = |slot: Slot| slot.number() < 1000 && owners.of(slot).number() == 1;
    let moves = (0..).map(|number| format!("moves{number}")).find(|key| moves_first(Slot::of(key.as_bytes()))).unwrap();
    set(&mut client, &stays, &large).await;
    hooks.pause_at("move-planned");
    let apply = cluster.apply_command(&[vec![0]]).spawn();
    hooks.reached("move-planned").await;
    drop(apply);
    set(&mut client, &moves, &large).await;
    hooks.pause_at("move-called-off");
    hooks.resume("move-planned");

    hooks.reached("move-called-off").await;
    cluster.nodes.iter_mut().for_each(|node| node.restart());
    hooks.resume("move-called-off");
    await_no_room(&cluster).await;
    assert_eq!(client.run(&format!("APPEND {moves} x")).await, Value::Int(large.len() as i64 + 1));

    cluster.apply(&[vec![0], vec![1]]).await;
    assert_eq!(cluster.shard_of(&moves).await, 1);
    client.run(&format!("DEL {stays}")).await;
    cluster.apply(&[vec![0]]).await;
    assert_holds(&mut client, &moves, &[&large[..], b"x"].concat()).await;
}
