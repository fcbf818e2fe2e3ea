//! What takes minutes to leave a disk, and when a damaged replica may be mended.

use std::{path::PathBuf, time::Duration};

use bitshard_node::MemoryDisk;
use bitshard_tests::{Resp, assert_holds, noise, set};
use tokio::time::sleep;

use super::simulate;
use crate::world::{Cluster, Host, eventually};

const VALUE_BYTES: usize = 200_000;

fn files_with(disk: &MemoryDisk, text: &str) -> Vec<PathBuf> {
    let has_text = |bytes: &[u8]| bytes.windows(text.len()).any(|window| window == text.as_bytes());
    disk.files().into_iter().filter(|(_, bytes)| has_text(bytes)).map(|(path, _)| path).collect()
}

fn largest_segment(disk: &MemoryDisk) -> Option<PathBuf> {
    let segments = disk.files().into_iter().filter(|(path, _)| path.extension().is_some_and(|it| it == "seg"));
    segments.filter(|(_, bytes)| bytes.len() > VALUE_BYTES).max_by_key(|(_, bytes)| bytes.len()).map(|(path, _)| path)
}

/// Writes enough entries for a snapshot.
async fn fill_log(client: &mut Resp) {
    for _ in 0..40 {
        client.run("INCR filler").await;
    }
    sleep(Duration::from_secs(1)).await;
}

#[test]
fn a_forgotten_name_and_an_expired_key_leave_every_disk_within_ten_minutes() {
    simulate(3, async |mut cluster| {
        cluster.settings.slack_entries = 20;
        let mut client = cluster.form(3).await;
        let others: Vec<String> = (0..9000).map(|number| format!("user-{number}")).collect();
        client.run(&format!("BITDICT ASSIGN users ann@example.org {}", others.join(" "))).await;
        set(&mut client, "brief", &noise(0, VALUE_BYTES)).await;
        while (0..3).any(|host| largest_segment(&cluster.disk(host)).is_none()) {
            fill_log(&mut client).await;
        }
        let replies = client.run_all(["BITDICT FORGET users NAMES ann@example.org", "EXPIRE brief 5"]).await;
        assert!(replies.iter().all(|reply| reply.int() == 1));
        assert!(files_with(&cluster.disk(0), "ann@example.org").len() > 1, "it is in the log and in the index");
        sleep(Duration::from_secs(600)).await;
        for disk in (0..3).map(|host| cluster.disk(host)) {
            assert_eq!(files_with(&disk, "ann@example.org"), [""; 0].map(PathBuf::from));
            assert_eq!((files_with(&disk, "user-1022").len(), largest_segment(&disk)), (1, None));
        }
    });
}

async fn restart_damaged(cluster: &Cluster, host: Host) {
    cluster.crash(host);
    let disk = cluster.disk(host);
    disk.corrupt(&largest_segment(&disk).unwrap(), |bytes| bytes[100_000] ^= 1);
    cluster.start(host);
}

#[test]
fn damaged_replicas_are_mended_one_at_a_time_and_only_while_the_shard_can_spare_them() {
    simulate(3, async |mut cluster| {
        cluster.settings.slack_entries = 20;
        let mut client = cluster.form(3).await;
        set(&mut client, "key", &noise(0, VALUE_BYTES)).await;
        while (0..3).any(|host| largest_segment(&cluster.disk(host)).is_none()) {
            fill_log(&mut client).await;
        }
        let id_of = async |host| cluster.describe(host).await.identity.node;
        let ids = [id_of(0).await, id_of(1).await, id_of(2).await];
        let mended = async |host: Host| {
            eventually("a new id", async || (id_of(host).await != ids[host]).then_some(())).await;
            cluster.ready(host).await;
        };
        cluster.crash(2);
        restart_damaged(&cluster, 0).await;
        sleep(Duration::from_secs(20)).await;
        assert_holds(&mut client, "key", &noise(0, VALUE_BYTES)).await;
        assert_eq!(id_of(0).await, ids[0], "the other two are no majority");

        cluster.start(2);
        mended(0).await;

        for host in [1, 2] {
            restart_damaged(&cluster, host).await;
        }
        assert_holds(&mut client, "key", &noise(0, VALUE_BYTES)).await;
        tokio::join!(mended(1), mended(2));
        cluster.crash(0);
        assert_holds(&mut client, "key", &noise(0, VALUE_BYTES)).await;
    });
}
