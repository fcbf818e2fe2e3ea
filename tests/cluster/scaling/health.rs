//! `cluster status --check`.

use bitshard_tests::{Cli, Cluster, wait_for};

/// Waits until the check exits with this code, both through the nodes and through the router. Returns what it printed.
async fn await_exit_code(cluster: &Cluster, code: i32) -> String {
    let check = async |flags: &[&str]| {
        let output = cluster.cli(["cluster", "status", "--check"]).args(flags).output().await;
        (output.status.code() == Some(code)).then(|| String::from_utf8(output.stdout).unwrap())
    };
    let nodes = cluster.addresses().join(",");
    wait_for(&format!("the exit code {code}"), async || check(&["--nodes", &nodes]).await.and(check(&[]).await)).await
}

#[tokio::test]
async fn the_check_tells_healthy_degraded_and_down_apart() {
    let mut cluster = Cluster::start(1, 3).await;
    assert!(await_exit_code(&cluster, 0).await.ends_with("The cluster is healthy.\n"));

    cluster.nodes[2].kill();
    let said = await_exit_code(&cluster, 3).await;
    let reason = format!("The cluster is degraded:\n  shard 0: {} does not answer", cluster.nodes[2].address);
    assert!(said.contains(&reason), "{said}");

    cluster.nodes[1].kill();
    let said = await_exit_code(&cluster, 4).await;
    assert!(said.contains("The cluster is down:\n  shard 0 has no leader"), "{said}");
    assert_eq!(cluster.status().await.json["health"], "down", "without --check, the command succeeds");

    // Nodes that are all silent tell nothing of the cluster: others may be serving.
    let unknown = Cli::new(["cluster", "status", "--check", "--nodes", &cluster.nodes[1].address]).output().await;
    assert_eq!(unknown.status.code(), Some(1), "{}", unknown.stderr);

    cluster.nodes[1..].iter_mut().for_each(|node| node.start());
    await_exit_code(&cluster, 0).await;
}
