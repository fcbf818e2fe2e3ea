//! Tests that stage one situation each. Their times are those of the protocol, however slow the machine is.

mod distance;
mod partitions;
mod reversion;
mod segments;

use std::time::Duration;

use bitshard_tests::Value;
use tokio::time::sleep;

use crate::world::{Cluster, START_MS, World};

/// Runs `test` with this many hosts for nodes.
fn simulate<T>(nodes: usize, test: impl AsyncFnOnce(Cluster) -> T) -> T {
    World::run(7, 1, async |world| test(Cluster::new(world, nodes, 7)).await)
}

#[test]
fn a_cluster_runs_on_its_inputs_alone() {
    let disks: Vec<_> = simulate(6, async |cluster| {
        let mut client = cluster.form(3).await;
        let replies = client.run_all(["SETBIT a 1 1", "SETBIT b 9 1", "SETBIT c 70000 1", "BITOP OR d a b c"]).await;
        assert_eq!(replies, [0, 0, 0, 8751].map(Value::Int));
        assert_eq!(client.run_all(["INCR n", "EXPIRE b 20"]).await, [1, 1].map(Value::Int));
        assert!(client.run("PEXPIRETIME b").await.int().abs_diff(START_MS as i64) < 600_000);
        sleep(Duration::from_secs(21)).await;
        assert_eq!(client.run_all(["EXISTS b", "INCR n"]).await, [0, 2].map(Value::Int));
        (0..6).map(|host| cluster.copy_disk(host)).collect()
    });
    simulate(6, async |cluster| {
        disks.into_iter().enumerate().for_each(|(host, disk)| cluster.put_disk(host, disk));
        let mut client = cluster.form(3).await;
        assert_eq!(client.run("BITRANGEINTARRAY d 0 -1").await.ints(), [1, 9, 70_000]);
        assert_eq!(client.run("INCR n").await, Value::Int(3));
    });
}
