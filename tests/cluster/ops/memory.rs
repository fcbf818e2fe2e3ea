//! What nodes and routers hold in memory stays within their limits.

use std::time::Duration;

use bitshard_proto::v1::{DeleteRequest, bitmaps_client::BitmapsClient};
use bitshard_tests::{Cluster, Launch, Options, Resp, Value, Wait, wait_until};
use futures_util::future::join_all;
use tonic::Code;

use crate::{assert_holds, noise, set};

const MIB: usize = 1 << 20;

async fn limited_to(max_data: &str) -> Cluster {
    let node = Launch::default().flags(["--max-data", max_data]);
    Cluster::start_with(1, 1, Options { node, ..Options::patient() }).await
}

fn is_out_of_memory(reply: &Value) -> bool {
    matches!(reply, Value::Error(_)) && reply.error().starts_with("OOM ")
}

#[tokio::test]
async fn each_command_of_a_pipeline_is_charged_and_a_transaction_that_does_not_fit_changes_nothing() {
    let mut cluster = limited_to("8MiB").await;
    let mut client = cluster.resp().await;
    set(&mut client, "{t}a", &noise(1, MIB)).await;
    let in_multi = |commands: Vec<String>| ["MULTI".to_owned()].into_iter().chain(commands).chain(["EXEC".into()]);

    let mut too_much = vec!["SETBIT {t}a 0 1".to_owned(), "SETBIT {t}a 1 0".into(), "RENAME {t}a {t}b".into()];
    too_much.extend((0..20).map(|copy| format!("BITOP NOT {{t}}{copy} {{t}}b")));
    assert!(client.run_all(in_multi(too_much)).await.pop().unwrap().array().iter().all(is_out_of_memory));
    assert_holds(&mut client, "{t}a", &noise(1, MIB)).await;
    let in_turn =
        (0..20).flat_map(|_| ["BITOP NOT {t}tmp {t}a", "GETRANGE {t}tmp 0 0", "DEL {t}tmp"].map(String::from));
    assert!(!client.run_all(in_multi(in_turn.collect())).await.pop().unwrap().array().iter().any(is_out_of_memory));
    assert_eq!(client.run("DBSIZE").await, Value::Int(1));

    let kinds = ["BITOP NOT {t}# {t}a", "COPY {t}a {t}#"];
    let replies = client.run_all((0..100).map(|copy| kinds[copy % 2].replace('#', &copy.to_string()))).await;
    assert_eq!(replies.iter().position(is_out_of_memory), Some(7));
    assert!(replies[7..].iter().all(is_out_of_memory));
    // Replaying the log stops at the same command, whatever the limit is by then.
    cluster.nodes[0].launch = Launch::default();
    cluster.nodes[0].restart();
    assert_eq!(client.run("DBSIZE").await, Value::Int(8));
}

#[tokio::test]
async fn a_refused_transaction_gives_back_the_values_that_it_has_staged() {
    let cluster = limited_to("2MiB").await;
    let (mut client, mut words) = (cluster.resp().await, vec![b"MSET".to_vec()]);
    words.extend((0..8).flat_map(|key| [format!("{{t}}{key}").into_bytes(), noise(key, MIB / 2)]));
    assert!(is_out_of_memory(&client.call(&words).await));
    // Left alone, a stage lasts for a minute.
    let wait = Wait::at_most(Duration::from_secs(45), "room");
    while is_out_of_memory(&client.run("SETBIT small 1 1").await) {
        wait.tick().await;
    }
}

#[tokio::test]
async fn a_full_shard_takes_only_so_many_receipts_but_always_deletes() {
    let cluster = limited_to("100kB").await;
    let mut client = cluster.resp().await;
    set(&mut client, "kept", &noise(1, 60_000)).await;
    set(&mut client, "doomed", &noise(2, 60_000)).await;
    let delete = async |key: &str, id: usize| {
        let request = DeleteRequest { keys: vec![key.into()], request_id: id.to_string(), ..Default::default() };
        BitmapsClient::new(cluster.channel()).delete(request).await.map(drop).map_err(|status| status.code())
    };
    let mut outcomes = Vec::new();
    for round in 0..12 {
        outcomes.extend(join_all((0..100).map(|id| delete("missing", 100 * round + id))).await);
    }
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1024);
    assert_eq!(outcomes.last(), Some(&Err(Code::ResourceExhausted)));
    assert_eq!((delete("missing", 0).await, delete("doomed", 9999).await), (Ok(()), Ok(())));
    assert_eq!(client.run_all(["DEL missing", "DBSIZE"]).await, [0, 1].map(Value::Int));
}

#[tokio::test]
async fn a_router_expands_a_sparse_value_only_as_its_client_reads() {
    let cluster = Cluster::start_with(1, 1, Options::patient()).await;
    let mut client = cluster.resp().await;
    client.run_all(["SETBIT far 4294967295 1", "SETBIT far 70000001 1"]).await;
    let mut readers: Vec<Resp> = join_all((0..6).map(|_| cluster.resp())).await;
    for reader in &mut readers {
        reader.send_raw(b"GET far\r\n").await.unwrap();
    }
    let router = &cluster.routers[0];
    let answered = async || router.http.metric("bitshard_router_commands_total", &["command=\"get\""]).await == 6.0;
    wait_until("every GET to be answered", answered).await;
    assert!(router.resident_bytes() < 200 << 20, "{}", router.resident_bytes());

    let mut expected = vec![0; 20_000_000];
    expected[70_000_001 / 8 - 5] = 0x40;
    assert!(client.run("GETRANGE far 5 20000004").await.bytes() == expected);
}

#[tokio::test]
async fn dense_values_that_nobody_reads_use_up_the_routers_budget_until_their_clients_go() {
    let router = Launch::default().flags(["--timeout", "80s", "--max-unread-values", "40MiB"]);
    let cluster = Cluster::start_with(1, 1, Options { router, ..Options::default() }).await;
    let (mut client, mut idle) = (cluster.resp().await, cluster.resp().await);
    set(&mut client, "dense", &noise(1, 40 * MIB)).await;
    idle.send_raw(b"GET dense\r\n").await.unwrap();
    let http = &cluster.routers[0].http;
    let answered = async || http.metric("bitshard_router_commands_total", &["command=\"get\""]).await == 1.0;
    wait_until("the first GET to be answered", answered).await;
    assert!(client.run("GET dense").await.error().contains("too many large values being read"));
    drop(idle);
    assert_holds(&mut client, "dense", &noise(1, 40 * MIB)).await;
    assert!(client.run("MGET dense dense").await.error().contains("over the limit of 41943040"));
}
