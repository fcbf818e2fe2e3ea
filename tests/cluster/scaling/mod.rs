//! `cluster apply`, while clients run.

mod first_shard_down;
mod health;
mod refusals;
mod room;
mod steps;
mod upgrade;

use bitshard_tests::{Cluster, Load, Options, Status, Value};

use crate::{assert_holds, noise};

const KEYS: u64 = 4000;

fn assert_even(status: &Status) {
    let mean = |of: fn(&bitshard_tests::ShardStatus) -> u64| {
        status.shards.iter().map(of).sum::<u64>() as f64 / status.shards.len() as f64
    };
    for shard in &status.shards {
        assert!(shard.slots as f64 <= 1.25 * mean(|shard| shard.slots), "{}", status.json);
        assert!(shard.keys as f64 <= 1.25 * mean(|shard| shard.keys), "{}", status.json);
        assert!(shard.memory_bytes as f64 <= 1.25 * mean(|shard| shard.memory_bytes), "{}", status.json);
    }
}

#[tokio::test]
async fn shards_go_from_1_to_2_to_4_to_8_to_3() {
    let mut cluster = Cluster::start_with(1, 1, Options::patient()).await;
    cluster.add_nodes(7);
    cluster.add_router().await;
    let mut client = cluster.resp().await;
    let fill: Vec<_> = (0..KEYS).map(|key| [b"SET".to_vec(), format!("key:{key}").into(), noise(key, 1000)]).collect();
    assert!(client.pipeline(&fill).await.iter().all(|reply| *reply == Value::ok()));
    client.run("BITDICT ASSIGN names ann bob").await;
    let load = Load::start(&cluster).await;
    for shards in [2, 4, 8, 3] {
        let before = cluster.status().await;
        cluster.apply(&(0..shards).map(|node| vec![node]).collect::<Vec<_>>()).await;
        let after = cluster.status().await;
        assert_eq!((after.shards.len(), after.slots_to_move), (shards, 0));
        assert_even(&after);
        assert!(
            before
                .shards
                .iter()
                .zip(&after.shards)
                .all(|(old, new)| (new.slots < old.slots) == (shards > before.shards.len()))
        );
        load.progress().await;
    }
    load.finish().await;
    assert_eq!(client.run("DBSIZE").await, Value::Int(KEYS as i64 + 1));
    assert_eq!(client.run("BITDICT ASSIGN names bob cy").await.ints(), [1, 2]);
    for key in (0..KEYS).step_by(37) {
        assert_holds(&mut client, &format!("key:{key}"), &noise(key, 1000)).await;
    }
}

#[tokio::test]
async fn replicas_go_from_1_to_3_to_5_to_1_and_nodes_are_replaced() {
    let mut cluster = Cluster::start_with(2, 1, Options::patient()).await;
    cluster.add_nodes(6);
    let load = Load::start(&cluster).await;
    let layouts =
        [[vec![0, 2, 3], vec![1, 4, 5]], [vec![0, 2, 3, 6, 7], vec![5]], [vec![7], vec![1]], [vec![0], vec![2, 3, 4]]];
    for layout in layouts {
        cluster.apply_command(&layout).args(["--nodes", &cluster.addresses().join(",")]).ok().await;
        for (shard, nodes) in cluster.status().await.shards.iter().zip(&layout) {
            assert_eq!(shard.replicas.len(), nodes.len());
            let is_wanted = |address: &String| nodes.iter().any(|&node| cluster.nodes[node].address == *address);
            assert!(shard.replicas.iter().all(|replica| is_wanted(&replica.address) && replica.role != "learner"));
        }
        load.progress().await;
        // A node that has left empties its folder, and may then join another shard.
        for (node, _) in cluster.nodes.iter().zip(0..).filter(|(_, index)| !layout.concat().contains(index)) {
            bitshard_tests::wait_until("a node to become blank", async || !node.data.join("log").exists()).await;
        }
    }
    load.finish().await;
}

#[tokio::test]
async fn nodes_change_their_addresses_one_or_all_at_once() {
    let mut cluster = Cluster::start_with(2, 3, Options::patient()).await;
    let (load, layout) = (Load::start(&cluster).await, cluster.layout.clone());
    for moved in [0..1, 3..6, 0..3] {
        for node in &mut cluster.nodes[moved] {
            node.change_address();
            node.start();
        }
        cluster.apply(&layout).await;
        load.progress().await;
    }
    load.finish().await;
}

#[tokio::test]
async fn a_dry_run_tells_what_would_move_and_moves_nothing() {
    let mut cluster = Cluster::start(2, 1).await;
    cluster.resp().await.run_all((0..300).map(|key| format!("SETBIT key:{key} 1 1"))).await;
    let layout = [vec![0], vec![1], cluster.add_nodes(1)];
    let plan = cluster.apply_command(&layout).args(["--dry-run", "--json"]).json().await;
    assert!(plan["changes"][0].as_str().unwrap().starts_with("create shard 2"));
    assert_eq!(cluster.status().await.shards.len(), 2);

    cluster.apply(&layout).await;
    let (new, moves) = (cluster.status().await.shards.remove(2), plan["moves"].as_array().unwrap());
    let total = |field: &str| moves.iter().map(|one| one[field].as_u64().unwrap()).sum::<u64>();
    assert!(moves.iter().all(|one| one["to"] == 2));
    assert_eq!((total("slots"), total("keys")), (new.slots, new.keys));
    assert_eq!(cluster.apply_command(&layout).args(["--dry-run"]).ok().await, "nothing to change\n");
}

#[tokio::test]
async fn a_node_that_was_down_when_its_shard_left_can_join_again() {
    let mut cluster = Cluster::start_with(2, 3, Options::patient()).await;
    let (load, layout) = (Load::start(&cluster).await, cluster.layout.clone());
    cluster.nodes[3].kill();
    cluster.apply(&layout[..1]).await;
    load.progress().await;
    cluster.nodes[3].start();
    cluster.apply(&layout).await;
    load.finish().await;
}
