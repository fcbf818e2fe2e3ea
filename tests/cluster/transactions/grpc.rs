//! The unary transaction, and request ids across shards.
#![allow(clippy::needless_update, reason = "`request!` cannot know that it was given every field")]

use bitshard_proto::v1::{bitmaps_client::BitmapsClient, command::Request as Ask, command_result::Response, *};
use bitshard_tests::{Cluster, Value};
use tonic::Code;

use super::keys_across;
use crate::grpc::{call, request};

fn commands(asks: impl IntoIterator<Item = Ask>) -> Vec<Command> {
    asks.into_iter().map(|ask| Command { request: Some(ask) }).collect()
}

fn increment(key: &str) -> Ask {
    Ask::IncrBy(request!(IncrByRequest { key: key }))
}

#[tokio::test]
async fn a_transaction_runs_only_while_its_keys_keep_their_versions_and_only_once() {
    let cluster = Cluster::start(2, 1).await;
    let (keys, mut api, mut resp) =
        (keys_across(&cluster, "key").await, BitmapsClient::new(cluster.channel()), cluster.resp().await);
    let version = call!(api.versions(VersionsRequest { keys: keys.clone() })).versions.remove(1);
    let conditions = vec![request!(KeyVersion { key: &keys[1], version: version })];
    let read = Ask::GetMany(request!(GetManyRequest { keys: keys.clone() }));
    let commands = commands([increment(&keys[0]), increment(&keys[1]), read]);
    let with_id = |id: &str| TransactionRequest {
        commands: commands.clone(),
        conditions: conditions.clone(),
        request_id: id.into(),
    };

    let first = api.transaction(with_id("first")).await.unwrap().into_inner();
    let Some(Response::GetMany(read)) = &first.results[2].response else { panic!("{first:?}") };
    assert!(first.applied && read.values.iter().all(|value| value.value == Some("1".into())));
    resp.run(&format!("INCR {}", keys[0])).await;
    assert_eq!(api.transaction(with_id("first")).await.unwrap().into_inner(), first);
    for id in ["", "second", "second"] {
        assert_eq!(api.transaction(with_id(id)).await.unwrap().into_inner(), TransactionResponse::default());
    }
    assert_eq!(resp.run(&format!("MGET {}", keys.join(" "))).await.array(), ["2", "1"].map(Value::bulk));
}

#[tokio::test]
async fn a_transaction_with_a_bad_command_runs_none_and_one_with_a_large_result_is_answered() {
    let cluster = Cluster::start(2, 1).await;
    let (mut api, mut resp) = (BitmapsClient::new(cluster.channel()), cluster.resp().await);
    let bad = Ask::GetBit(request!(GetBitRequest { key: "a", offset: u64::MAX }));
    let refused =
        api.transaction(request!(TransactionRequest { commands: commands([increment("n"), bad]) })).await.unwrap_err();
    assert!(refused.code() == Code::InvalidArgument && refused.message().starts_with("command 1: "), "{refused}");

    let conditions = vec![request!(KeyVersion { key: "n", version: vec![1; 65] })];
    let refused = api.transaction(request!(TransactionRequest { conditions: conditions })).await.unwrap_err();
    assert!(refused.message().contains("over the limit of 64"), "{refused}");

    resp.run("SETBIT large 20000000 1").await;
    let get = Ask::Get(request!(GetRequest { key: "large" }));
    for (id, count) in [("", 1), ("id", 2), ("id", 2)] {
        let commands = commands([increment("n"), get.clone(), get.clone()]);
        let results = call!(api.transaction(TransactionRequest { commands: commands, request_id: id })).results;
        assert_eq!(results[0].response, Some(Response::IncrBy(IncrByResponse { value: count })));
        assert_eq!(results.iter().filter(|result| matches!(result.response, Some(Response::Error(_)))).count(), 1);
    }
}

#[tokio::test]
async fn a_repeated_request_gets_its_first_reply_though_that_was_that_nothing_was_done() {
    let cluster = Cluster::start(2, 1).await;
    let (keys, mut api, mut resp) =
        (keys_across(&cluster, "key").await, BitmapsClient::new(cluster.channel()), cluster.resp().await);
    let [from, to] = &keys[..] else { panic!() };
    let pairs = vec![request!(KeyValue { key: to, value: "x" }), request!(KeyValue { key: "taken", value: "x" })];
    resp.run("SET taken yes").await;
    for _ in 0..2 {
        assert!(!call!(api.copy(CopyRequest { source: from, destination: to, request_id: "a" })).copied);
        let rename = request!(RenameRequest { source: from, destination: to, request_id: "b" });
        assert_eq!(api.rename(rename).await.unwrap_err().code(), Code::NotFound);
        assert!(
            !call!(api.set_many(SetManyRequest { pairs: pairs.clone(), if_all_missing: true, request_id: "c" }))
                .applied
        );
        resp.run_all([format!("SET {from} now"), "DEL taken".into()]).await;
    }
    assert_eq!(resp.run(&format!("EXISTS {to} taken")).await, Value::Int(0));
}

#[tokio::test]
async fn a_repeated_mark_does_not_bring_a_forgotten_name_back() {
    let cluster = Cluster::start(2, 1).await;
    let (keys, mut api, mut resp) =
        (keys_across(&cluster, "key").await, BitmapsClient::new(cluster.channel()), cluster.resp().await);
    let [users, day] = &keys[..] else { panic!() };
    for _ in 0..2 {
        let names = vec!["ann".to_owned()];
        assert_eq!(
            call!(api.mark_names(MarkNamesRequest {
                dictionary: users,
                key: day,
                names: names,
                value: true,
                request_id: "a"
            }))
            .changed,
            1
        );
        resp.run(&format!("BITDICT FORGET {users} CLEAR * NAMES ann")).await;
    }
    assert_eq!(resp.run(&format!("BITDICT ASSIGN {users} bob")).await.ints(), [1]);
}

#[tokio::test]
async fn a_repeat_gets_its_first_error_or_its_first_success_whatever_has_become_of_its_keys() {
    let cluster = Cluster::start(2, 1).await;
    let (keys, mut api, mut resp) =
        (keys_across(&cluster, "key").await, BitmapsClient::new(cluster.channel()), cluster.resp().await);
    let [source, result] = &keys[..] else { panic!() };
    resp.run_all(["SET word abc".into(), format!("SETBIT {source} 8 1")]).await;
    for _ in 0..2 {
        let refused = api.incr_by(request!(IncrByRequest { key: "word", request_id: "a" })).await.unwrap_err();
        assert!(refused.message().contains("not an integer"), "{refused}");
        let (op, sources) = (Operator::Or, vec![source.clone()]);
        let stored = call!(api.bit_op(BitOpRequest { op: op, destination: result, sources: sources, request_id: "b" }));
        assert_eq!(stored.length, 2);
        resp.run_all(["SET word 1".into(), format!("DEL {source}"), format!("BITDICT ASSIGN {source} ann")]).await;
    }
}

#[tokio::test]
async fn a_repeated_flush_hides_no_key_from_the_rest_of_its_transaction() {
    let cluster = Cluster::start(2, 1).await;
    let mut api = BitmapsClient::new(cluster.channel());
    for count in [1, 2] {
        let commands = commands([Ask::FlushDb(request!(FlushDbRequest { request_id: "a" })), increment("n")]);
        let results = call!(api.transaction(TransactionRequest { commands: commands })).results;
        assert_eq!(results[1].response, Some(Response::IncrBy(IncrByResponse { value: count })));
    }
}

#[tokio::test]
async fn a_different_mset_with_a_reused_id_runs_whole() {
    let cluster = Cluster::start(2, 1).await;
    let (keys, mut api, mut resp) =
        (keys_across(&cluster, "key").await, BitmapsClient::new(cluster.channel()), cluster.resp().await);
    for last in ["1", "2"] {
        let pairs =
            vec![request!(KeyValue { key: &keys[0], value: "1" }), request!(KeyValue { key: &keys[1], value: last })];
        call!(api.set_many(SetManyRequest { pairs: pairs, request_id: "a" }));
        assert_eq!(resp.run(&format!("DEL {}", keys.join(" "))).await, Value::Int(2));
    }
}
