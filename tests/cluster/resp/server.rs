//! What a router tells of itself and of its keys as a whole.

use std::collections::BTreeSet;

use bitshard_tests::{Cluster, Launch, Value};

use super::{info, up, up_with};

#[tokio::test]
async fn info_counts_deadlines_traffic_and_rejections() {
    let router = up().await;
    let mut client = router.resp().await;
    client
        .run_all(["SET a 1 EX 100000", "SET b 1 EX 300000", "SET c 1", "SET d 1 PXAT 1", "GET", "GET a", "INCRBY a x"])
        .await;
    let keyspace = info(&mut client, "keyspace", "db0").await.unwrap();
    let mean = keyspace.strip_prefix("keys=3,expires=2,avg_ttl=").unwrap().split(',').next().unwrap();
    assert!((199_000_000..=200_000_000).contains(&mean.parse::<u64>().unwrap()), "{keyspace}");
    let get = info(&mut client, "commandstats", "cmdstat_get").await.unwrap();
    assert!(get.starts_with("calls=1,") && get.ends_with(",rejected_calls=1,failed_calls=0"), "{get}");
    assert!(info(&mut client, "commandstats", "cmdstat_incrby").await.unwrap().ends_with("=0,failed_calls=1"));

    client.run("CONFIG RESETSTAT").await;
    client.call(&["ECHO", &"x".repeat(5000)]).await;
    for field in ["total_net_input_bytes", "total_net_output_bytes"] {
        let bytes: u64 = info(&mut client, "stats", field).await.unwrap().parse().unwrap();
        assert!((5000..5500).contains(&bytes), "{field}: {bytes}");
    }
}

#[tokio::test]
async fn the_slow_log_names_commands_but_no_keys_and_keeps_the_latest() {
    let router = up_with(Launch::default().flags(["--slow-threshold", "1ms"])).await;
    let mut client = router.resp().await;
    for _ in 0..130 {
        client.call(&["EVAL", "for i = 1, 3e5 do end", "1", "secret"]).await;
    }
    let log = client.run("SLOWLOG GET -1").await;
    let (entries, latest) = (log.array().len(), log.array()[0].array());
    assert_eq!((entries, latest[0].int(), &latest[3]), (128, 129, &Value::Array(vec![Value::bulk("eval")])));
    assert!(latest[2].int() >= 1000);
    assert_eq!(client.run("SLOWLOG RESET").await, Value::ok());
    assert!(client.run("SLOWLOG LEN").await.int() <= 1);
}

#[tokio::test]
async fn random_key_reaches_keys_of_every_slot_and_all_over_one_slot() {
    let router = up().await;
    let mut client = router.resp().await;
    for (prefix, count, least) in [("", 10, 10), ("{one}", 1000, 100)] {
        client.run("FLUSHDB").await;
        client.run_all((0..count).map(|number| format!("SET {prefix}{number} 1"))).await;
        let picked = client.run_all(["RANDOMKEY"; 400]).await;
        assert!(picked.iter().map(Value::text).collect::<BTreeSet<_>>().len() >= least);
    }
}

#[tokio::test]
async fn wait_tells_how_many_replicas_have_every_acknowledged_write() {
    for (replicas, expected) in [(1, 0), (3, 1)] {
        let cluster = Cluster::start(1, replicas).await;
        assert_eq!(cluster.resp().await.run_all(["SET a 1", "WAIT 2 0"]).await[1], Value::Int(expected));
    }
}
