//! Adding and removing prefixes while the cluster serves.

use bitshard_proto::v1::{BitFieldRequest, FieldOperation, bitmaps_client::BitmapsClient, field_operation::Change};
use bitshard_tests::{Cluster, Options, Value, assert_holds, noise, set, wait_until};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{LONG, STRIPE, is_spread, start};

#[tokio::test]
async fn new_long_keys_are_spread_at_once_and_all_others_stay_whole() {
    let (cluster, mut client) = start(Options::patient()).await;
    set(&mut client, "s:set", &noise(1, STRIPE / 8 + 1)).await;
    set(&mut client, "s:short", &noise(1, STRIPE / 8)).await;
    set(&mut client, "other", &noise(1, LONG)).await;
    client.run_all(["SET s:grown abc EX 5000", "SETBIT s:grown 4294967295 1", "BITDICT ASSIGN s:names ann"]).await;
    for (key, spread) in [("s:set", true), ("s:grown", true), ("s:short", false), ("other", false)] {
        assert_eq!(is_spread(&mut client, key).await, spread, "{key}");
    }
    assert_eq!(client.run("GETRANGE s:grown 0 2").await, Value::bulk("abc"));
    assert!(client.run("TTL s:grown").await.int() > 4000);
    assert!(client.run("SETBIT s:names 4000000 1").await.error().starts_with("WRONGTYPE"));

    // APPEND does not tell the router how long the key becomes.
    client.run("APPEND s:short x").await;
    wait_until("the key to be spread", async || is_spread(&mut client, "s:short").await).await;

    let replies = client.run_all(["FLUSHALL", "BITSPREAD LIST", "SELECT 1", "BITSPREAD LIST"]).await;
    assert_eq!((replies[1].array(), replies[3].array()), (&[Value::bulk("s:")][..], &[][..]));
    let too_long = client.call(&["BITSPREAD", "ADD", &"p".repeat(1025)]).await;
    assert!(too_long.error().contains("over the limit of 1024"));
    assert!(cluster.cli(["spread", "list"]).ok().await.contains("s:"));
}

#[tokio::test]
async fn keys_convert_both_ways_under_writes_through_another_router() {
    let mut cluster = Cluster::start_with(3, 1, Options::patient()).await;
    let other = cluster.add_router().await;
    let (mut client, mut writer) = (cluster.resp().await, cluster.routers[other].resp().await);
    let value = noise(2, LONG);
    set(&mut client, "s:value", &value).await;
    client.run_all(["EXPIRE s:value 5000".into(), format!("SETBIT s:counters {} 0", 9 * STRIPE)]).await;

    let stop = CancellationToken::new();
    let write = async {
        let mut count = 0;
        while !stop.is_cancelled() {
            count += 1;
            // One field is within a stripe, and the other crosses an edge.
            let increments = [5 * STRIPE, 2 * STRIPE - 9].map(|at| format!("BITFIELD s:counters INCRBY u32 {at} 1"));
            assert!(writer.run_all(increments).await.iter().all(|reply| reply.ints() == [count]));
        }
    };
    let convert = async {
        for _ in 0..2 {
            let added = cluster.cli(["spread", "add", "s:", "--json"]).json().await;
            assert_eq!(
                added["prefixes"],
                json!([{"database": 0, "prefix": "s:", "spread_keys": 2, "keys_to_spread": 0}])
            );
            assert_holds(&mut client, "s:value", &value).await;
            assert_eq!(cluster.cli(["spread", "remove", "s:"]).ok().await, "There is no spread prefix.\n");
            assert!(!is_spread(&mut client, "s:counters").await);
        }
        stop.cancel();
    };
    tokio::join!(write, convert);
    assert_holds(&mut client, "s:value", &value).await;
    assert!(client.run("TTL s:value").await.int() > 4000);
}

#[tokio::test]
async fn a_request_id_holds_across_conversions() {
    let (cluster, mut client) = start(Options::patient()).await;
    let increment = async |id: &str| {
        let (offset, change) = (3 * STRIPE as u64, Some(Change::Increment(1)));
        let operations = vec![FieldOperation { bits: 8, offset, change, ..Default::default() }];
        let request = BitFieldRequest { key: "s:k".into(), operations, request_id: id.into(), ..Default::default() };
        BitmapsClient::new(cluster.channel()).bit_field(request).await.unwrap().into_inner().results[0].value.unwrap()
    };
    assert_eq!([increment("a").await, increment("a").await, increment("b").await], [1, 1, 2]);
    assert!(is_spread(&mut client, "s:k").await);
    cluster.cli(["spread", "remove", "s:"]).ok().await;
    assert_eq!([increment("a").await, increment("c").await], [1, 3]);
    cluster.cli(["spread", "add", "s:"]).ok().await;
    assert_eq!([increment("c").await, increment("b").await, increment("d").await], [3, 2, 4]);
}
