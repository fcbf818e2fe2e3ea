//! Spread keys on shards that are down, full, or have lost their data.

use std::cell::Cell;

use bitshard_tests::{Launch, Options, Resp, Value, noise, set, wait_until};

use super::{STRIPE, start};

/// Returns one offset in each lane, from `first` on.
fn in_each_lane(first: usize) -> String {
    Vec::from_iter((0..64).map(|stripe| (first + stripe * STRIPE).to_string())).join(" ")
}

async fn fill_lanes(client: &mut Resp, key: &str, first: usize) {
    assert_eq!(client.run(&format!("SETBITS {key} 1 {}", in_each_lane(first))).await.int(), 64);
}

async fn members(client: &mut Resp, key: &str) -> Vec<usize> {
    client.run(&format!("BITRANGEINTARRAY {key} 0 -1")).await.ints().into_iter().map(|offset| offset as usize).collect()
}

#[tokio::test]
async fn the_lanes_of_a_lost_head_are_never_read_or_written() {
    let (mut cluster, mut client) = start(Options::patient()).await;
    let (lost, kept) = (cluster.key_on(2, "s:lost").await, cluster.key_on(0, "s:kept").await);
    fill_lanes(&mut client, &lost, 1).await;
    fill_lanes(&mut client, &kept, 2).await;
    cluster.nodes[2].wipe();
    cluster.nodes[2].start();
    cluster.apply_command(&cluster.layout).args(["--accept-data-loss"]).ok().await;

    // The router knew all the lanes of this key.
    let read_all = || (0..64).map(|stripe| format!("GETBIT {lost} {}", stripe * STRIPE + 1));
    wait_until("the key to be gone", async || client.run_all(read_all()).await == vec![Value::Int(0); 64]).await;
    client.run(&format!("SETBIT {lost} {} 1", STRIPE + 3)).await;
    let survivors = members(&mut client, &kept).await;
    assert_eq!(survivors.len(), 43);
    client.run(&format!("BITOP XOR s:result {lost} {kept}")).await;
    assert_eq!(client.run("BITCOUNT s:result").await, Value::Int(44));

    fill_lanes(&mut client, "s:target", 4).await;
    assert_eq!(client.run(&format!("RENAME {kept} s:target")).await, Value::ok());
    assert_eq!(members(&mut client, "s:target").await, survivors);
}

#[tokio::test]
async fn no_key_is_locked_while_a_command_waits_for_the_shard_of_a_lane() {
    let (mut cluster, mut client) = start(Options::patient()).await;
    let (spread, whole) = (cluster.key_on(0, "s:").await, cluster.key_on(0, "whole").await);
    fill_lanes(&mut client, &spread, 1).await;
    cluster.nodes[2].kill();
    // This router has no session at the shard that is down.
    let router = cluster.add_router().await;
    let (mut waiter, has_ended) = (cluster.routers[router].resp().await, Cell::new(false));
    let wait = async {
        assert!(waiter.run(&format!("BITOP OR {whole} {spread} {whole}")).await.int() > 0);
        has_ended.set(true);
    };
    let write = async {
        let restarts =
            async || cluster.routers[router].http.metric("bitshard_router_transaction_restarts_total", &[]).await;
        wait_until("the BITOP to give up its locks", async || restarts().await > 0.0).await;
        assert_eq!(client.run(&format!("SETBIT {whole} 0 1")).await, Value::Int(0));
        assert!(!has_ended.get());
        cluster.nodes[2].start();
    };
    tokio::join!(wait, write);
    assert_eq!(client.run(&format!("BITCOUNT {whole}")).await, Value::Int(65));
}

#[tokio::test]
async fn a_full_shard_reads_deletes_and_expires_spread_keys() {
    let (_cluster, mut client) =
        start(Options { node: Launch::default().flags(["--max-data", "2MiB"]), ..Options::patient() }).await;
    for key in ["s:{a}expiring", "s:{a}deleted"] {
        set(&mut client, key, &noise(1, 900_000)).await;
    }
    for size in [100_000, 2000, 10] {
        let (filler, mut number) = (noise(2, size), 0);
        while client.call(&[b"SET", format!("{{a}}{size}:{number}").as_bytes(), &filler]).await == Value::ok() {
            number += 1;
        }
    }
    // None of these keys can convert, since their heads are on the full shard, and so are some of their lanes.
    client.run("BITSPREAD ADD {a}").await;
    let grow = format!("SETBITS s:{{a}}deleted 1 {}", in_each_lane(64 * STRIPE));
    let replies = client.run_all([&grow, "STRLEN s:{a}deleted", "PEXPIRE s:{a}expiring 1"]).await;
    assert!(replies[0].error().starts_with("OOM"));
    assert_eq!(replies[1..], [900_000, 1].map(Value::Int));
    wait_until("the expired key's room", async || client.run("SET {a}new value").await == Value::ok()).await;
    assert_eq!(client.run("DEL s:{a}deleted").await, Value::Int(1));
}
