use bitshard_proto::v1::{ClaimRequest, bitmaps_client::BitmapsClient};
use bitshard_tests::{Cluster, Value};
use futures_util::future::join_all;

use super::numbers;

const CAPACITY: u64 = 1_000;

#[tokio::test]
async fn no_slot_is_given_twice_through_two_routers() {
    let mut cluster = Cluster::start(2, 1).await;
    cluster.add_router().await;

    // Sixteen clients, at both frontends of both routers, each claim one slot or three until they are refused.
    let claimant = async |number: usize| {
        let (router, count) = (&cluster.routers[number % 2], if number < 8 { 1 } else { 3 });
        let (mut resp, mut grpc) = (router.resp().await, BitmapsClient::new(router.channel()));
        let mut claimed = Vec::new();
        loop {
            let offsets = if number % 4 < 2 {
                match resp.run(&format!("BITCLAIM seats LIMIT {CAPACITY} COUNT {count}")).await {
                    Value::Nil => Vec::new(),
                    offsets => numbers(&offsets),
                }
            } else {
                let (key, count, capacity) = ("seats".into(), Some(count), Some(CAPACITY));
                let request = ClaimRequest { key, count, capacity, ..Default::default() };
                grpc.claim(request).await.unwrap().into_inner().offsets
            };
            if offsets.is_empty() {
                return claimed;
            }
            assert_eq!(offsets.len(), count as usize, "all or none");
            claimed.extend(offsets);
        }
    };
    let claims = join_all((0..16).map(claimant)).await;
    assert!(claims.iter().filter(|claimed| !claimed.is_empty()).count() > 1, "the clients must have raced");
    let mut all = claims.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..CAPACITY));

    let mut resp = cluster.resp().await;
    assert_eq!(resp.run("SETBITS seats 0 700 41").await, Value::Int(2));
    assert_eq!(resp.run("BITCLAIM seats LIMIT 1000 COUNT 3").await, Value::Nil);
    let replies = resp.run_all(["BITCLAIM seats LIMIT 1000"; 3]).await;
    assert_eq!(replies, [Value::Int(41), Value::Int(700), Value::Nil]);
    assert_eq!(resp.run("BITCLAIM seats").await, Value::Int(1_000));
}
