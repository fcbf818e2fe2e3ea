//! What treats a spread key as one key: listing, expiry, backups, dictionaries, restarts and resizes.

use bitshard_tests::{Cluster, Options, Value, assert_holds, noise, set, wait_until};

use super::{LONG, STRIPE, is_spread, memory, start};

/// A shard with no key has its sessions and little else.
const EMPTY_BYTES: u64 = 100 << 10;

async fn await_empty(cluster: &Cluster) {
    wait_until("every lane to go", async || memory(cluster).await.iter().all(|&bytes| bytes < EMPTY_BYTES)).await;
}

#[tokio::test]
async fn a_key_is_listed_once_and_leaves_nothing_behind() {
    let (cluster, mut client) = start(Options::patient()).await;
    let value = noise(1, LONG);
    for removal in ["DEL s:k", "SET s:k short", "BITOP OR s:k missing", "RENAME short s:k", "FLUSHDB", "PEXPIRE s:k 50"]
    {
        client.run("DEL short").await;
        set(&mut client, "s:k", &value).await;
        let replies = client.run_all(["DBSIZE", "KEYS *", "TYPE s:k", "MEMORY USAGE s:k", "SET short x"]).await;
        assert_eq!((replies[0].int(), replies[1].array(), replies[2].text()), (1, &[Value::bulk("s:k")][..], "string"));
        assert!((LONG..LONG * 11 / 10).contains(&(replies[3].int() as usize)), "{:?}", replies[3]);
        wait_until("each shard to have a third", async || {
            memory(&cluster).await.iter().all(|&bytes| bytes > LONG as u64 / 4)
        })
        .await;
        client.run(removal).await;
        await_empty(&cluster).await;
    }
}

#[tokio::test]
async fn a_lane_expires_with_its_key_even_if_it_is_newer_than_the_deadline() {
    let (_cluster, mut client) = start(Options::patient()).await;
    let set_bit = |stripe: usize| format!("SETBIT s:k {} 1", stripe * STRIPE);
    client.run_all([set_bit(1), "PEXPIRE s:k 300".into(), set_bit(2), set_bit(3)]).await;
    wait_until("a bit to expire", async || client.run(&format!("GETBIT s:k {}", 3 * STRIPE)).await.int() == 0).await;
    let replies = client.run_all(["EXISTS s:k".into(), set_bit(2), "BITCOUNT s:k".into(), "TTL s:k".into()]).await;
    assert_eq!(replies, [0, 0, 1, -1].map(Value::Int));
}

#[tokio::test]
async fn a_backup_restores_into_either_layout() {
    let (cluster, mut client) = start(Options::patient()).await;
    let (first, second, file) = (noise(1, LONG), noise(2, 3 * STRIPE / 8), cluster.folder.path().join("backup"));
    for (key, value) in [("s:a", &first), ("s:b", &second), ("whole", &second)] {
        set(&mut client, key, value).await;
    }
    client
        .run_all(["EXPIRE s:b 5000", "BITDICT MARK users s:c 1 ann", "SETBIT s:c 4000000000 1", "COPY s:a s:a DB 1"])
        .await;
    cluster.cli(["backup", file.to_str().unwrap()]).ok().await;
    assert_eq!(cluster.cli(["export", "--key", "s:c"]).ok().await, "0\n4000000000\n");

    for (change, spread) in [("ADD", true), ("REMOVE", false)] {
        client.run_all(["SELECT 0".into(), "FLUSHALL".into(), format!("BITSPREAD {change} s:")]).await;
        cluster.cli(["restore", file.to_str().unwrap()]).ok().await;
        assert_eq!(is_spread(&mut client, "s:a").await, spread);
        for (key, value) in [("s:a", &first), ("s:b", &second), ("whole", &second)] {
            assert_holds(&mut client, key, value).await;
        }
        let replies = client.run_all(["TTL s:b", "BITDICT OF s:c", "BITCOUNT s:c", "DBSIZE", "SELECT 1"]).await;
        assert!(replies[0].int() > 4000);
        assert_eq!((replies[1].array(), replies[2].int(), replies[3].int()), (&[Value::bulk("users")][..], 2, 5));
        assert_holds(&mut client, "s:a", &first).await;
    }
}

#[tokio::test]
async fn a_forgotten_name_is_cleared_in_spread_keys_and_their_results() {
    let (_cluster, mut client) = start(Options::patient()).await;
    let far = format!("SETBIT s:day {} 1", 5 * STRIPE);
    client.run_all([&far, "BITDICT MARK users s:day 1 ann bob", "BITOP OR s:week s:day s:none"]).await;
    client.run("BITDICT FORGET users EVERYWHERE NAMES ann").await;
    for key in ["s:day", "s:week"] {
        assert!(is_spread(&mut client, key).await);
        assert_eq!(client.run(&format!("BITRANGEINTARRAY {key} 0 -1")).await.ints(), [1, 5 * STRIPE as i64]);
    }
}

#[tokio::test]
async fn a_key_outlasts_a_crash_of_every_process_and_resizes() {
    let (mut cluster, mut client) = start(Options::patient()).await;
    let value = noise(1, LONG);
    set(&mut client, "s:k", &value).await;
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    cluster.nodes.iter_mut().for_each(|node| node.start());
    let router = cluster.add_router().await;
    let mut client = cluster.routers[router].resp().await;
    assert_holds(&mut client, "s:k", &value).await;

    let grown = [cluster.layout.clone(), vec![cluster.add_nodes(1)]].concat();
    for shards in [4, 2] {
        cluster.apply(&grown[..shards]).await;
        assert_holds(&mut client, "s:k", &value).await;
        let is_even = |bytes: &u64| bytes.abs_diff((LONG / shards) as u64) < (LONG / shards / 5) as u64;
        wait_until("the shards to have equal parts", async || memory(&cluster).await.iter().all(is_even)).await;
    }
    assert_eq!(client.run("BITSPREAD LIST").await.array(), [Value::bulk("s:")]);
}

#[tokio::test]
async fn a_range_in_lanes_that_are_missing_reads_as_zeros() {
    let (_cluster, mut client) = start(Options::patient()).await;
    client.run(&format!("SETBIT s:k {} 1", 9 * STRIPE)).await;
    assert_eq!(client.run("GETRANGE s:k 40000 40002").await, Value::bulk("\0\0\0"));
}
