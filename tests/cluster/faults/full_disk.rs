//! Disks that fill up, with the shard's own data or with another program's. `tests/checks/faults` runs these.

use std::{fs, io, ops::Range};

use bitshard_tests::{Cli, Cluster, Folder, Launch, Options, Resp, Value, wait_until};

use crate::{assert_holds, noise, set};

const VALUE_BYTES: usize = 2 << 20;
const REFUSAL: &str = "MISCONF the disk of shard 0 is full";

struct SmallDisk(Folder);

impl SmallDisk {
    async fn mount(mebibytes: u64) -> Self {
        let (folder, size) = (Folder::new(), format!("size={mebibytes}m"));
        Cli::with(["-t", "tmpfs", "-o", &size, "tmpfs", &folder.join("")], Launch::default().program("mount"))
            .ok()
            .await;
        Self(folder)
    }

    /// Takes the last byte, as another program might.
    fn fill(&self) {
        let mut ballast = fs::File::options().create(true).append(true).open(self.0.join("ballast")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(0), &mut ballast).unwrap_err().kind(), io::ErrorKind::StorageFull);
    }

    fn make_room(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

/// Starts one shard, whose nodes have disks of these sizes in MiB.
async fn shard_on<const N: usize>(sizes: [u64; N]) -> (Cluster, Resp, Vec<SmallDisk>) {
    let (mut cluster, mut disks) = (Cluster::empty(Options::with_timeout("10s")), Vec::new());
    for size in sizes {
        let (disk, node) = (SmallDisk::mount(size).await, cluster.add_node());
        cluster.nodes[node].data = disk.0.path().join("data");
        cluster.nodes[node].set_argument("--data", &disk.0.join("data"));
        cluster.nodes[node].restart();
        disks.push(disk);
    }
    cluster.apply(&[(0..N).collect()]).await;
    cluster.add_router().await;
    for node in &cluster.nodes {
        wait_until("the reserve", async || node.data.join("reserve").metadata().is_ok_and(|file| file.len() > 0)).await;
    }
    let client = cluster.resp().await;
    (cluster, client, disks)
}

async fn try_set(client: &mut Resp, key: u64) -> Value {
    client.call(&[b"SET", format!("key:{key}").as_bytes(), &noise(key, VALUE_BYTES)]).await
}

async fn store(client: &mut Resp, keys: Range<u64>) {
    for key in keys {
        assert_eq!(try_set(client, key).await, Value::ok());
    }
}

/// Returns how many values were stored before one was refused.
async fn store_until_full(client: &mut Resp) -> u64 {
    for key in 0..200 {
        if let Value::Error(refusal) = try_set(client, key).await {
            assert_eq!(refusal, REFUSAL);
            return key;
        }
    }
    panic!("no write was refused");
}

async fn delete(client: &mut Resp, keys: Range<u64>) {
    let replies = client.run_all(keys.map(|key| format!("DEL key:{key}"))).await;
    assert!(replies.iter().all(|reply| *reply == Value::Int(1)), "{replies:?}");
}

async fn assert_stored(client: &mut Resp, keys: Range<u64>) {
    for key in keys {
        assert_holds(client, &format!("key:{key}"), &noise(key, VALUE_BYTES)).await;
    }
}

async fn await_writes(client: &mut Resp) {
    wait_until("writes to work", async || try_set(client, 999).await == Value::ok()).await;
}

async fn await_full_disks(cluster: &Cluster, count: usize) {
    let is_shown = async || cluster.cli(["cluster", "status"]).ok().await.matches("its disk is full").count() == count;
    wait_until("the status to show the full disks", is_shown).await;
}

async fn await_healthy(cluster: &Cluster) {
    let is_healthy = async || cluster.cli(["cluster", "status", "--check"]).output().await.status.success();
    wait_until("the cluster to be healthy", is_healthy).await;
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn a_few_deletes_bring_back_a_node_that_has_filled_its_disk() {
    let (mut cluster, mut client, _disks) = shard_on([256]).await;
    let stored = store_until_full(&mut client).await;
    assert!(stored >= 40, "{stored}");
    cluster.nodes[0].restart();
    assert_stored(&mut client, 0..stored).await;
    delete(&mut client, 0..5).await;
    await_writes(&mut client).await;
    cluster.nodes[0].restart();
    assert_stored(&mut client, 5..stored).await;
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn reads_and_deletes_go_on_when_another_program_takes_the_last_byte() {
    let (mut cluster, mut client, disks) = shard_on([256]).await;
    store(&mut client, 0..40).await;
    assert_eq!(client.run("SET brief value PX 3000").await, Value::ok());
    disks[0].fill();
    assert_eq!(client.call(&["DEL", &"k".repeat(60_000)]).await, Value::Int(0));
    assert_eq!(try_set(&mut client, 999).await, Value::Error(REFUSAL.into()));
    cluster.nodes[0].kill();
    disks[0].fill();
    cluster.nodes[0].start();
    assert_stored(&mut client, 0..40).await;
    wait_until("a key to expire", async || client.run("GET brief").await == Value::Nil).await;

    // The snapshot of what is left fits in the reserve, and frees the log.
    delete(&mut client, 1..40).await;
    await_writes(&mut client).await;
    cluster.nodes[0].restart();
    assert_stored(&mut client, 0..1).await;
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn a_full_follower_is_shown_and_catches_up_once_it_has_room() {
    let (mut cluster, mut client, disks) = shard_on([512; 3]).await;
    let leader = cluster.leader(0).await;
    let full = (leader + 1) % 3;
    disks[full].fill();
    store(&mut client, 0..10).await;
    await_full_disks(&cluster, 1).await;
    disks[full].make_room();
    await_healthy(&cluster).await;
    cluster.nodes[leader].kill();
    set(&mut client, "needs", b"the follower").await;
    assert_stored(&mut client, 0..10).await;
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn deletes_bring_back_a_follower_that_the_data_has_outgrown() {
    let (mut cluster, mut client, _disks) = shard_on([1024, 1024, 160]).await;
    lead_by_first(&mut cluster).await;
    store(&mut client, 0..70).await;
    await_full_disks(&cluster, 1).await;
    delete(&mut client, 0..55).await;
    await_healthy(&cluster).await;
    cluster.nodes[0].kill();
    set(&mut client, "needs", b"the follower").await;
    assert_stored(&mut client, 55..70).await;
}

#[tokio::test]
#[ignore = "needs root, to mount a small disk"]
async fn a_leader_with_room_counts_its_followers_disks() {
    let (mut cluster, mut client, _disks) = shard_on([1024, 160, 160]).await;
    lead_by_first(&mut cluster).await;
    let stored = store_until_full(&mut client).await;
    await_full_disks(&cluster, 2).await;
    assert_stored(&mut client, 0..stored).await;
    delete(&mut client, 0..stored / 2).await;
    await_writes(&mut client).await;
    await_healthy(&cluster).await;
}

/// A leader that is stopped hands over, and the first node's turn comes sooner or later.
async fn lead_by_first(cluster: &mut Cluster) {
    while let leader @ 1.. = cluster.leader(0).await {
        cluster.nodes[leader].stop().await;
        cluster.nodes[leader].start();
        cluster.nodes[leader].ready().await;
    }
}
