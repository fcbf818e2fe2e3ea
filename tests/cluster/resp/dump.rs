//! DUMP and RESTORE, between two servers.

use bitshard_tests::{Redis, Resp, Value};

use super::up;

/// Each of the payload's encodings, and values of several blocks that compress wholly, partly and not at all.
fn values() -> Vec<Vec<u8>> {
    let mut noise = vec![0; 2_500_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let words = ["", "7", "-129", "70000", "2147483648", "007", "abc"].map(Vec::from);
    let long = [noise[..100].into(), b"ab".repeat(9000), [&noise[..], &vec![0; 3_000_000], b"end"].concat(), noise];
    words.into_iter().chain(long).collect()
}

async fn copy_all(from: &mut Resp, to: &mut Resp) {
    for value in values() {
        assert_eq!(from.call(&[&b"SET"[..], b"old", &value]).await, Value::ok());
        let Value::Bulk(payload) = from.run("DUMP old").await else { panic!("there is no payload") };
        assert_eq!(to.call(&[&b"RESTORE"[..], b"new", b"0", &payload, b"REPLACE"]).await, Value::ok());
        assert!(to.run("GET new").await == Value::bulk(value));
    }
}

#[tokio::test]
async fn every_kind_of_value_survives_its_payload() {
    let router = up().await;
    copy_all(&mut router.resp().await, &mut router.resp().await).await;
    let mut client = router.resp().await;
    assert_eq!(client.run("SETBIT sparse 400000000 1").await, Value::Int(0));
    let Value::Bulk(payload) = client.run("DUMP sparse").await else { panic!("there is no payload") };
    assert!(payload.len() < 600_000);
    assert_eq!(client.call(&[&b"RESTORE"[..], b"copy", b"0", &payload]).await, Value::ok());
    assert_eq!(client.run("BITPOS copy 1").await, Value::Int(400_000_000));
}

#[tokio::test]
#[ignore = "needs redis-server 8.8: run tests/checks/redis-answers"]
async fn redis_agrees_on_payloads_in_both_directions() {
    let (router, redis) = tokio::join!(up(), Redis::start(&[]));
    let (mut ours, mut theirs) = (router.resp().await, redis.resp().await);
    copy_all(&mut ours, &mut theirs).await;
    copy_all(&mut theirs, &mut ours).await;
}
