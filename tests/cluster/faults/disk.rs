//! Disks that fail to sync. `tests/checks/faults` runs these.

use bitshard_tests::{Cli, Cluster, Launch, Node, Options, Running, Value, wait_until};

/// From now on, every sync by this node fails.
async fn break_syncs(node: &Node) -> Running {
    let arguments =
        format!("-f -o /dev/null -e trace=fsync,fdatasync -e inject=fsync,fdatasync:error=EIO -p {}", node.pid());
    let strace = Cli::with(arguments.split(' '), Launch::default().program("strace")).spawn();
    wait_until("strace to attach", async || strace.stderr().contains("attached")).await;
    strace
}

#[tokio::test]
#[ignore = "needs strace"]
async fn no_write_is_acknowledged_before_its_sync() {
    // `everysec` relaxes only a shard of one node. Even that must come to sync, and so to notice.
    for (fsync, replicas, must_wait) in [("always", 1, true), ("everysec", 3, true), ("everysec", 1, false)] {
        let options = Options { node: Launch::default().flags(["--fsync", fsync]), ..Options::with_timeout("3s") };
        let mut cluster = Cluster::start_with(1, replicas, options).await;
        let mut client = cluster.resp().await;
        assert_eq!(client.run("SETBIT key 1 1").await, Value::Int(0));
        // With three, the leader's own sync succeeds. That is no majority.
        let (leader, mut broken) = (cluster.leader(0).await, Vec::new());
        for node in (0..replicas).filter(|&node| replicas == 1 || node != leader) {
            broken.push((node, break_syncs(&cluster.nodes[node]).await));
        }
        let reply = client.run("SETBIT key 2 1").await;
        assert!(!must_wait || matches!(reply, Value::Error(_)), "{fsync} on {replicas}: {reply:?}");
        // A node whose sync has failed can no longer tell what its disk holds.
        let node = &mut cluster.nodes[broken[0].0];
        assert_eq!(node.exit().await.code(), Some(1));
        assert!(node.log().contains(&format!("{}", node.data.display())) && node.log().contains("Input/output error"));
    }
}
