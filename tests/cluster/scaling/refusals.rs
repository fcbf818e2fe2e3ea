//! Layouts that would lose data, and going on after a loss that an operator accepts.

use bitshard_tests::{Cluster, Options, Value};

#[tokio::test]
async fn layouts_that_would_lose_data_are_refused_with_the_reason() {
    let (mut cluster, other) = (Cluster::start(2, 1).await, Cluster::start(1, 1).await);
    cluster.add_node();
    let refusal = async |layout: &[Vec<usize>]| cluster.apply_command(layout).fails().await;
    assert!(refusal(&[vec![1], vec![0]]).await.contains("holds data of shard 1, but is listed for shard 0"));
    assert!(refusal(&[vec![1]]).await.contains("only the last shards can be removed"));
    assert!(refusal(&[vec![0, 2], vec![1]]).await.contains("a shard has 1, 3 or 5"));
    assert!(refusal(&[vec![0], vec![0]]).await.contains("are the same node"));
    let mixed = cluster.apply_command(&cluster.layout).args(["--shard", &other.nodes[0].address]);
    assert!(mixed.fails().await.contains("belong to different clusters"));
    assert_eq!(
        cluster.status().await.json["epoch"],
        cluster.apply_command(&cluster.layout).args(["--json"]).json().await["epoch"]
    );
}

#[tokio::test]
async fn a_cluster_is_not_created_while_a_listed_node_is_silent() {
    let mut cluster = Cluster::empty(Options::default());
    let layout = [cluster.add_nodes(1), cluster.add_nodes(1)];
    cluster.nodes[1].kill();
    let said = cluster.apply_command(&layout).args(["--timeout", "1s"]).fails().await;
    assert!(said.contains(&format!("{} does not answer", cluster.nodes[1].address)), "{said}");
    assert!(cluster.try_status().await.is_err());
    let apply = cluster.apply_command(&layout).spawn();
    cluster.nodes[1].start();
    apply.output().await.ok();
}

#[tokio::test]
async fn a_shard_that_lost_all_its_data_starts_again_only_when_that_is_accepted() {
    for lost in [0, 1] {
        let mut cluster = Cluster::start_with(2, 1, Options::patient()).await;
        let (gone, kept) = (cluster.key_on(lost, "gone").await, cluster.key_on(1 - lost, "kept").await);
        let mut client = cluster.resp().await;
        client.run_all([format!("SETBIT {gone} 1 1"), format!("SETBIT {kept} 1 1")]).await;
        cluster.nodes[lost].wipe();
        cluster.nodes[lost].start();
        let said = cluster.apply_command(&cluster.layout).fails().await;
        assert!(
            said.contains(&format!("shard {lost} has lost all its data")) && said.contains("--accept-data-loss"),
            "{said}"
        );
        cluster.apply_command(&cluster.layout).args(["--accept-data-loss"]).ok().await;
        assert_eq!(client.run("KEYS *").await.array(), [Value::bulk(kept)]);
        assert_eq!(client.run(&format!("SETBIT {gone} 1 1")).await, Value::Int(0));
    }
}

#[tokio::test]
async fn a_dead_shard_can_be_given_up() {
    let mut cluster = Cluster::start_with(2, 1, Options::patient()).await;
    let gone = cluster.key_on(1, "gone").await;
    cluster.nodes[1].kill();
    assert!(cluster.apply_command(&[vec![0]]).fails().await.contains("shard 1 has lost all its data"));
    cluster.apply_command(&[vec![0]]).args(["--accept-data-loss"]).ok().await;
    assert_eq!(cluster.resp().await.run(&format!("SETBIT {gone} 1 1")).await, Value::Int(0));
}

#[tokio::test]
async fn a_shard_that_lost_its_majority_goes_on_from_its_survivor_only_when_that_is_accepted() {
    let mut cluster = Cluster::start_with(1, 3, Options::patient()).await;
    let mut client = cluster.resp().await;
    client.run("SET key value").await;
    let survivor = cluster.leader(0).await;
    for node in (0..3).filter(|&node| node != survivor) {
        cluster.nodes[node].wipe();
    }
    cluster.nodes[survivor].kill();
    cluster.nodes.iter_mut().for_each(|node| node.start());
    assert!(cluster.apply_command(&cluster.layout).fails().await.contains("shard 0 has lost its majority"));
    cluster.apply_command(&cluster.layout).args(["--accept-data-loss"]).ok().await;
    cluster.nodes[survivor].kill();
    assert_eq!(client.run("APPEND key s").await, Value::Int(6));
}
