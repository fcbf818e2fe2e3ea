//! Disks that fail to sync, or fill up. `tests/checks/faults` runs these.

use std::{fs, io};

use bitshard_tests::{Cli, Cluster, Folder, Launch, Node, Options, Running, Value, wait_until};

use crate::{assert_holds, noise, set};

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

struct SmallDisk(Folder);

impl SmallDisk {
    async fn mount() -> Self {
        let folder = Folder::new();
        Cli::with(["-t", "tmpfs", "-o", "size=128m", "tmpfs", &folder.join("")], Launch::default().program("mount"))
            .ok()
            .await;
        Self(folder)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn a_full_disk_refuses_writes_loses_nothing_and_recovers() {
    let (disk, mut cluster) = (SmallDisk::mount().await, Cluster::empty(Options::with_timeout("3s")));
    cluster.nodes.push(Node::spawn(&cluster.folder, "node", Launch::default()));
    cluster.nodes[0].set_argument("--data", &disk.0.join("data"));
    cluster.nodes[0].restart();
    cluster.apply(&[vec![0]]).await;
    cluster.add_router().await;
    let (mut client, mut stored) = (cluster.resp().await, 0);
    let refusal = loop {
        match client.call(&[b"SET", format!("key:{stored}").as_bytes(), &noise(stored, 2 << 20)]).await {
            Value::Error(refusal) => break refusal,
            _ => stored += 1,
        }
    };
    assert_eq!(refusal, "MISCONF the disk of shard 0 is full");
    assert_eq!(client.run_all(["STRLEN key:0", "DEL key:0"]).await, [2 << 20, 1].map(Value::Int));

    // Something else takes the last byte, while a write that needs a new block is on its way.
    let ballast = disk.0.join("ballast");
    let filled = io::copy(&mut io::repeat(0), &mut fs::File::create(&ballast).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    assert!(matches!(client.call(&["DEL", &"k".repeat(60_000)]).await, Value::Error(_)));
    cluster.nodes[0].restart();
    assert!(matches!(client.call(&[b"SET".as_slice(), b"more", &noise(0, 50_000)]).await, Value::Error(_)));
    assert!(cluster.nodes[0].is_running());
    fs::remove_file(ballast).unwrap();

    wait_until("it to serve", async || client.run("DBSIZE").await == Value::Int(stored as i64 - 1)).await;
    for key in 1..stored {
        assert_holds(&mut client, &format!("key:{key}"), &noise(key, 2 << 20)).await;
    }
    wait_until("deletes to work", async || client.run("FLUSHALL").await == Value::ok()).await;
    wait_until("the log to be purged", async || client.run("SETBIT room 1 1").await == Value::Int(0)).await;
    set(&mut client, "again", &noise(0, 2 << 20)).await;
}
