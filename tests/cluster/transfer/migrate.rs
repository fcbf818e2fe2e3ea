//! `migrate`, from real Redis servers on loopback. `tests/checks/redis-answers` runs these.

use bitshard_tests::{Redis, Router, Value, free_port, wait_until};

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
    assert!(again().fails().await.contains("does not match Redis in 1 key"));
    again().args(["--replace"]).ok().await;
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
