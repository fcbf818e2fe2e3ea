//! `migrate`, from real Redis and Kvrocks servers on loopback. `tests/checks/redis-answers` runs these.

use bitshard_tests::{Folder, Launch, Process, Redis, Resp, Router, Value, free_port, wait_until};

use super::up;
use crate::{assert_holds, noise, set};

const DEADLINE_MS: i64 = 4_102_444_800_000;

async fn migrate(router: &Router, redis: &Redis) -> serde_json::Value {
    router.cli(["migrate", "--json", "--from", &format!("redis://{}", redis.address)]).json().await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_agrees_with_what_was_migrated_from_it() {
    let ((router, _folder), redis) = (up().await, Redis::start(&[]).await);
    let (mut from, mut to) = (redis.resp().await, router.resp().await);
    from.run_all((0..3000).map(|key| format!("SETBIT day:{key} {key} 1"))).await;
    set(&mut from, "large", &noise(1, 5_000_000)).await;
    from.call(&[b"SET".as_slice(), b"\xff\r\n", b""]).await;
    from.run_all([&format!("PEXPIREAT large {DEADLINE_MS}"), "SADD members ann", "SELECT 5", "SET other 42"]).await;

    let report = migrate(&router, &redis).await;
    assert_eq!((&report["copied"], &report["skipped"]), (&3003.into(), &serde_json::json!({"set": 1})));
    assert_holds(&mut to, "large", &noise(1, 5_000_000)).await;
    assert_eq!(to.call(&[b"EXISTS".as_slice(), b"\xff\r\n"]).await, Value::Int(1));
    let replies = to.run_all(["PEXPIRETIME large", "BITPOS day:2999 1", "SELECT 5", "GETSET other changed"]).await;
    assert_eq!(replies, [Value::Int(DEADLINE_MS), Value::Int(2999), Value::ok(), Value::bulk("42")]);

    let again = || router.cli(["migrate", "--from", &format!("redis://{}", redis.address)]);
    assert!(again().fails().await.contains("skipped 2 of 3004 keys, and the cluster does not match Redis in 1 key"));
    let printed = again().args(["--replace"]).ok().await;
    assert!(printed.ends_with("\nIn all, skipped 1 of 3004 keys; --skipped FILE lists them.\n"), "{printed}");
    assert!(again().args(["--json"]).output().await.stderr.starts_with("warning: skipped 1 of 3004 keys"));
    assert_eq!(migrate(&router, &redis).await["identical"], 3003);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_agrees_with_what_was_migrated_from_its_cluster() {
    let ((router, _folder), mut masters) = (up().await, Vec::new());
    for (epoch, slots) in ["0 5000", "5001 10000", "10001 16383"].into_iter().enumerate() {
        let bus = free_port().to_string();
        let master = Redis::start(&["--cluster-enabled", "yes", "--cluster-port", &bus]).await;
        master
            .resp()
            .await
            .run_all([format!("CLUSTER ADDSLOTSRANGE {slots}"), format!("CLUSTER SET-CONFIG-EPOCH {}", epoch + 1)])
            .await;
        for other in &masters {
            Redis::resp(other).await.run(&format!("CLUSTER MEET {} {bus}", master.address.replace(':', " "))).await;
        }
        masters.push(master);
    }
    for master in &masters {
        let mut client = master.resp().await;
        wait_until("the Redis Cluster to form", async || {
            client.run("CLUSTER INFO").await.text().contains("cluster_state:ok")
        })
        .await;
        // Each master takes its own keys, and redirects the rest.
        client.run_all((0..500).map(|key| format!("SET key:{key} {key} PXAT {DEADLINE_MS}"))).await;
    }
    assert_eq!(migrate(&router, &masters[1]).await["copied"], 500);
    let replies = router
        .resp()
        .await
        .run_all((0..500).flat_map(|key| [format!("GET key:{key}"), format!("PEXPIRETIME key:{key}")]))
        .await;
    assert!(replies.into_iter().eq((0..500).flat_map(|key| [Value::bulk(key.to_string()), Value::Int(DEADLINE_MS)])));
}

async fn wait_for_info(server: &mut Resp, line: &str) {
    wait_until(line, async || server.run("INFO replication").await.text().contains(line)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_agrees_with_what_was_migrated_from_a_replica_only_while_that_is_in_step() {
    let ((router, _folder), replica) = (up().await, Redis::start(&[]).await);
    let at_once = ["--repl-diskless-sync-delay", "0"];
    let mut master = Redis::start(&at_once).await;
    // A second for each key holds its replicas in their first sync.
    let slow = Redis::start(&[at_once, ["--rdb-key-save-delay", "1000000"]].concat()).await;
    for server in [&master, &slow] {
        server.resp().await.run_all((0..600).map(|key| format!("SETBIT day:{key} {key} 1"))).await;
    }
    let mut client = replica.resp().await;
    let refusal = async || router.cli(["migrate", "--from", &format!("redis://{}", replica.address)]).fails().await;

    client.run(&format!("REPLICAOF {}", slow.address.replace(':', " "))).await;
    wait_for_info(&mut client, "master_sync_in_progress:1").await;
    assert!(refusal().await.contains("it is a replica that is still syncing"));
    // Killing the server would leave its saving child behind.
    slow.resp().await.try_call(&["SHUTDOWN", "NOSAVE", "NOW"]).await.unwrap_err();

    client.run(&format!("REPLICAOF {}", master.address.replace(':', " "))).await;
    wait_for_info(&mut client, "master_link_status:up").await;
    assert_eq!(migrate(&router, &replica).await["copied"], 600);

    master.kill();
    wait_for_info(&mut client, "master_link_status:down").await;
    assert!(refusal().await.contains("it is a replica that is cut off from its master"));
}

#[tokio::test]
#[ignore = "needs kvrocks"]
async fn kvrocks_agrees_with_the_bitmaps_that_were_migrated_from_it() {
    let ((router, folder), port) = (up().await, free_port().to_string());
    let (data, address) = (Folder::new(), format!("127.0.0.1:{port}"));
    let flags = ["--bind", "127.0.0.1", "--port", &port, "--dir", &data.join(""), "--max-bitmap-to-string-mb", "1"];
    let _kvrocks = Process::spawn(&data, "kvrocks", flags, Launch::default().program("kvrocks"));
    wait_until("kvrocks to listen", async || Resp::try_connect(&address).await.is_ok()).await;
    let (mut from, mut to) = (Resp::connect(&address).await, router.resp().await);
    from.run_all((0..1500).map(|key| format!("SETBIT day:{key} {} 1", key * 11))).await;
    from.run_all((0..16).map(|offset| format!("SETBIT full {offset} 1"))).await;
    from.run_all(["SETBIT large 1 1", "SETBIT large 5000002 1", "SETBIT huge 9000003 1", "SET text 42"]).await;
    from.run_all([&format!("PEXPIREAT large {DEADLINE_MS}"), "SADD members ann"]).await;
    assert_eq!(from.run("TYPE large").await.text(), "bitmap");

    let migrate = || router.cli(["migrate", "--from", &format!("redis://{address}")]);
    let error = migrate().args(["--skipped", &folder.join("skipped")]).fails().await;
    assert!(
        error.contains("skipped 2 of 1505 keys") && error.contains("CONFIG SET max-bitmap-to-string-mb"),
        "{error}"
    );
    let skipped = std::fs::read_to_string(folder.join("skipped")).unwrap();
    assert!(skipped.contains(r#"{"cause":"over_bitmap_limit","database":0,"key":"huge"}"#), "{skipped}");

    from.run("CONFIG SET max-bitmap-to-string-mb 512").await;
    let report = migrate().args(["--json"]).json().await;
    assert_eq!((&report["copied"], &report["identical"]), (&1.into(), &1503.into()));
    let keys = (0..1500).map(|key| format!("day:{key}")).chain(["full", "large", "huge", "text"].map(String::from));
    let reads: Vec<_> = keys.flat_map(|key| [format!("BITPOS {key} 1"), format!("BITCOUNT {key}")]).collect();
    assert!(to.run_all(&reads).await == from.run_all(&reads).await);
    assert_eq!(to.run("GETBIT large 5000002").await, Value::Int(1));
    assert!(to.run("PEXPIRETIME large").await.int().abs_diff(DEADLINE_MS) <= 2000);

    from.run(&format!("SLAVEOF 127.0.0.1 {}", free_port())).await;
    assert!(migrate().fails().await.contains("it is a replica that is cut off from its master"));
}
