//! The gRPC frontend.
#![allow(clippy::needless_update, reason = "`request!` cannot know that it was given every field")]

mod access;
mod clients;
mod streams;

use std::time::Duration;

use bitshard_proto::v1::{bitmaps_client::BitmapsClient, *};
use bitshard_tests::{Cluster, Folder, Hooks, Launch, Options, Router, Value};
use tonic::{Code, Request, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

/// What the example clients print.
pub const EXAMPLE_OUTPUT: &str =
    "came on either day: 3\ndid not come back: [7, 4000000000]\nseat: [0], and on a retry: [0]\n";

/// A request with these fields, and the defaults for the rest.
macro_rules! request {
    ($kind:ident { $($field:ident: $value:expr),* }) => {
        $kind { $($field: $value.into(),)* ..Default::default() }
    };
}
pub(crate) use request;

/// The response to such a request.
macro_rules! call {
    ($client:ident.$rpc:ident($($request:tt)*)) => {
        $client.$rpc(request!($($request)*)).await.unwrap().into_inner()
    };
}
pub(crate) use call;

async fn up() -> (Router, BitmapsClient<Channel>) {
    let router = Router::up(&Folder::new(), Launch::default()).await;
    let client = BitmapsClient::new(router.channel());
    (router, client)
}

fn names<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.map(String::from).into()
}

fn increment() -> Vec<FieldOperation> {
    vec![request!(FieldOperation { bits: 32_u32, change: field_operation::Change::Increment(1) })]
}

#[tokio::test]
async fn bit_rpcs_give_redis_answers() {
    let (router, mut api) = up().await;
    assert!(!call!(api.set_bit(SetBitRequest { key: "a", offset: 9_u64, value: true })).previous);
    assert!(call!(api.get_bit(GetBitRequest { key: "a", offset: 9_u64 })).value);
    assert_eq!(call!(api.set_bits(SetBitsRequest { key: "x", offsets: [9, 70_000, 9], value: true })).changed, 2);
    assert_eq!(call!(api.get_bits(GetBitsRequest { key: "x", offsets: [8, 9] })).values, [false, true]);
    assert_eq!(
        call!(api.set_bit_range(SetBitRangeRequest { key: "y", first: 8_u64, last: 11_u64, value: true })).changed,
        4
    );
    let bits = Range { start: 9, end: Some(-1), unit: Unit::Bit.into() };
    assert_eq!(call!(api.bit_count(BitCountRequest { key: "y", range: bits })).count, 3);
    assert_eq!(call!(api.bit_pos(BitPosRequest { key: "y", value: false, range: bits })).offset, Some(12));
    assert_eq!(call!(api.bit_pos(BitPosRequest { key: "none", value: true })).offset, None);
    assert_eq!(call!(api.claim(ClaimRequest { key: "seats", count: 2, capacity: 3 })).offsets, [0, 1]);
    assert_eq!(call!(api.claim(ClaimRequest { key: "seats", count: 2, capacity: 3 })).offsets, [0_u64; 0]);
    assert_eq!(call!(api.bit_field(BitFieldRequest { key: "n", operations: increment() })).results[0].value, Some(1));
    let last_byte = vec![request!(FieldOperation { bits: 8_u32, offset: 3_u64, offset_in_fields: true })];
    assert_eq!(
        call!(api.bit_field_ro(BitFieldRoRequest { key: "n", operations: last_byte })).results[0].value,
        Some(1)
    );

    let mut resp = router.resp().await;
    for op in (1..=8).map(|op| Operator::try_from(op).unwrap()) {
        let sources = if op == Operator::Not { names(["y"]) } else { names(["y", "x", "a"]) };
        let bitop = format!("BITOP {} theirs {}", &op.as_str_name()["OPERATOR_".len()..], sources.join(" "));
        let length = call!(api.bit_op(BitOpRequest { op: op, destination: "ours", sources: sources })).length;
        let replies = resp.run_all([&bitop, "BITRANGEINTARRAY theirs 0 -1"]).await;
        let offsets = call!(api.list_bits(ListBitsRequest { key: "ours" })).offsets;
        assert_eq!(
            (length as i64, offsets.iter().map(|&at| at as i64).collect()),
            (replies[0].int(), replies[1].ints())
        );
    }
}

#[tokio::test]
async fn incr_by_counts_once_for_each_request_id() {
    let (router, mut api) = up().await;
    assert_eq!(call!(api.incr_by(IncrByRequest { key: "n" })).value, 1);
    assert_eq!(call!(api.incr_by(IncrByRequest { key: "n", increment: 0 })).value, 1);
    for _ in 0..2 {
        assert_eq!(call!(api.incr_by(IncrByRequest { key: "n", increment: -5, request_id: "once" })).value, -4);
    }
    let overflow = api.incr_by(request!(IncrByRequest { key: "n", increment: i64::MIN })).await.unwrap_err();
    assert_eq!((overflow.code(), overflow.message()), (Code::InvalidArgument, "increment or decrement would overflow"));
    let replies = router.resp().await.run_all(["GET n", "BITDICT ASSIGN names ann", "INCR names"]).await;
    assert!(replies[0] == Value::bulk("-4") && replies[2].error().starts_with("WRONGTYPE"), "{replies:?}");
}

#[tokio::test]
async fn value_and_key_rpcs_give_redis_answers() {
    let (_router, mut api) = up().await;
    let far = Expiry { when: Some(expiry::When::AtUnixMs(4_102_444_800_000)) };
    assert!(call!(api.set(SetRequest { key: "a", value: "oak", expiry: far })).applied);
    assert!(
        !call!(api.set(SetRequest { key: "a", value: "elm", condition: set_request::Condition::IfMissing(true) }))
            .applied
    );
    assert_eq!(call!(api.append(AppendRequest { key: "a", value: "s" })).length, 4);
    assert_eq!(call!(api.set_range(SetRangeRequest { key: "a", offset: 1_u64, value: "ff" })).length, 4);
    assert_eq!(call!(api.get_range(GetRangeRequest { key: "a", start: 1, end: -2 })).value, "ff");
    assert_eq!(call!(api.str_len(StrLenRequest { key: "a" })).length, 4);
    assert!(call!(api.rename(RenameRequest { source: "a", destination: "x" })).renamed);
    assert!(call!(api.copy(CopyRequest { source: "x", destination: "y", destination_database: 3 })).copied);
    assert_eq!(
        call!(api.expire_time(ExpireTimeRequest { key: "y", database: 3_u32 })).at_unix_ms,
        Some(4_102_444_800_000)
    );
    assert!(call!(api.persist(PersistRequest { key: "x" })).applied);
    assert_eq!(call!(api.ttl(TtlRequest { key: "x" })), TtlResponse { exists: true, ttl_ms: None });
    assert!(call!(api.expire(ExpireRequest { key: "x", expiry: far, if_none: true })).applied);
    assert_eq!(call!(api.get_set(SetRequest { key: "x", value: "new" })).value.unwrap(), "offs");
    assert_eq!(call!(api.get(GetRequest { key: "a" })).value, None);
    assert_eq!(call!(api.r#type(TypeRequest { key: "x" })).kind(), Kind::Bitmap);
    assert!(call!(api.memory_usage(MemoryUsageRequest { key: "x" })).memory_bytes.unwrap() < 200);
    assert_eq!(call!(api.exists(ExistsRequest { keys: names(["x", "x", "a"]) })).count, 2);
    assert_eq!(call!(api.scan(ScanRequest { count: 100_u32 })).keys, ["x"]);
    assert_eq!(call!(api.delete(DeleteRequest { keys: names(["x", "a"]) })).deleted, 1);
    call!(api.flush_db(FlushDbRequest { database: 2_u32 }));
    assert_eq!(call!(api.db_size(DbSizeRequest { database: 3_u32 })).keys, 1);
    api.flush_all(FlushAllRequest::default()).await.unwrap();
    assert_eq!(call!(api.db_size(DbSizeRequest { database: 3_u32 })).keys, 0);
}

#[tokio::test]
async fn failures_have_the_right_codes() {
    let (router, mut api) = up().await;
    router.resp().await.run_all(["BITDICT ASSIGN names ann", "SETBIT long 40000000 1"]).await;
    let codes = [
        api.set_bit(request!(SetBitRequest { key: "a", offset: 1_u64 << 32 })).await.unwrap_err(),
        api.bit_op(request!(BitOpRequest { destination: "a", sources: names(["b"]) })).await.unwrap_err(),
        api.get_bit(request!(GetBitRequest { key: "a", database: 16_u32 })).await.unwrap_err(),
        api.get_bit(request!(GetBitRequest { key: "!", encoding: Encoding::Base64 })).await.unwrap_err(),
        api.bit_count(request!(BitCountRequest { key: "names" })).await.unwrap_err(),
        api.rename(request!(RenameRequest { source: "a", destination: "x" })).await.unwrap_err(),
        api.get(request!(GetRequest { key: "long" })).await.unwrap_err(),
    ];
    let expected = [&[Code::InvalidArgument; 4][..], &[Code::FailedPrecondition, Code::NotFound, Code::OutOfRange]];
    assert_eq!(codes.map(|status| status.code())[..], expected.concat());
    let health = HealthClient::new(router.channel()).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);
}

#[tokio::test]
async fn keys_that_are_not_utf_8_can_be_reached() {
    let (router, mut api) = up().await;
    assert_eq!(router.resp().await.call(&[b"SETBIT".as_slice(), b"\xff\x00", b"3", b"1"]).await, Value::Int(0));
    assert_eq!(call!(api.bit_count(BitCountRequest { key: "/wA=", encoding: Encoding::Base64 })).count, 1);
    assert_eq!(call!(api.scan(ScanRequest { count: 100_u32 })).binary_keys, [b"\xff\x00".as_slice()]);
}

#[tokio::test]
async fn a_request_id_makes_a_retry_safe_after_a_deadline_a_failover_and_a_move() {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(2, 3, hooks.on(Options::patient())).await;
    let (key, other) = (cluster.key_on(1, "n").await, cluster.key_on(0, "mask").await);
    cluster.add_router().await;
    let [mut first, mut second] = [0, 1].map(|router| BitmapsClient::new(cluster.routers[router].channel()));
    let add = |id: &str| request!(BitFieldRequest { key: &key, operations: increment(), request_id: id });
    assert_eq!(first.bit_field(add("one")).await.unwrap().get_ref().results[0].value, Some(1));

    hooks.pause_at("applied");
    let mut hurried = Request::new(add("two"));
    hurried.set_timeout(Duration::from_millis(300));
    assert!(matches!(first.bit_field(hurried).await.unwrap_err().code(), Code::DeadlineExceeded | Code::Cancelled));
    let leader = cluster.leader(1).await;
    cluster.nodes[leader].restart();
    hooks.resume("applied");
    assert_eq!(second.bit_field(add("two")).await.unwrap().get_ref().results[0].value, Some(2));

    cluster.resp().await.run(&format!("SETBIT {other} 0 1")).await;
    let flip = request!(BitOpRequest {
        op: Operator::Xor,
        destination: &key,
        sources: [key.clone(), other],
        request_id: "flip"
    });
    first.bit_op(flip.clone()).await.unwrap();
    cluster.apply(&cluster.layout.clone()[..1]).await;
    second.bit_op(flip).await.unwrap();
    assert_eq!(second.bit_field(add("one")).await.unwrap().get_ref().results[0].value, Some(1));
    assert_eq!(second.bit_field(add("three")).await.unwrap().get_ref().results[0].value, Some((1 << 31) + 3));
    assert_eq!(cluster.resp().await.run("DBSIZE").await, Value::Int(2), "receipts are not keys");
}

#[tokio::test]
async fn counters_with_bounds_and_decimals_count_once_for_each_request_id() {
    let (_router, mut api) = up().await;
    let hour = Expiry { when: Some(expiry::When::TtlMs(3_600_000)) };
    for (id, value, added) in [("a", 2, 2), ("a", 2, 2), ("b", 2, 0)] {
        let sum = call!(api.incr_ex(IncrExRequest { key: "n", increment: 2, most: 3, expiry: hour, request_id: id }));
        assert_eq!((sum.value, sum.added), (value, added));
    }
    assert_eq!(call!(api.incr_ex(IncrExRequest { key: "n", increment: 2, most: 3, saturate: true })).added, 1);
    for _ in 0..2 {
        assert_eq!(
            call!(api.incr_by_float(IncrByFloatRequest { key: "n", increment: "0.1", request_id: "c" })).value,
            "3.1"
        );
    }
    assert!(call!(api.ttl(TtlRequest { key: "n" })).ttl_ms.is_some());
    let crossed = api.incr_ex(request!(IncrExRequest { key: "n", least: 2, most: 1 })).await.unwrap_err();
    assert_eq!(crossed.code(), Code::InvalidArgument);
}

#[tokio::test]
async fn values_are_taken_compared_and_moved_between_databases() {
    let (router, mut api) = up().await;
    let hour = Expiry { when: Some(expiry::When::TtlMs(3_600_000)) };
    let pairs = ["a", "b", "c"].map(|key| KeyValue { key: key.into(), value: "abc".into() }).to_vec();
    assert!(!call!(api.set_many(SetManyRequest { pairs: pairs.clone(), if_all_present: true })).applied);
    assert!(call!(api.set_many(SetManyRequest { pairs: pairs, expiry: hour })).applied);
    assert_eq!(call!(api.get_ex(GetExRequest { key: "c" })).value.unwrap(), "abc");
    assert_eq!(
        [call!(api.ttl(TtlRequest { key: "b" })), call!(api.ttl(TtlRequest { key: "c" }))]
            .map(|it| it.ttl_ms.is_some()),
        [true, false]
    );
    for _ in 0..2 {
        assert_eq!(call!(api.get_del(GetDelRequest { key: "a", request_id: "once" })).value.unwrap(), "abc");
    }
    let digest = call!(api.digest(DigestRequest { key: "b" })).digest.unwrap();
    assert_eq!(digest, "78af5f94892f3950");
    for (condition, deleted) in [
        (delete_if_request::Condition::IfNotEqual("abc".into()), false),
        (delete_if_request::Condition::IfDigestEqual(digest), true),
    ] {
        assert_eq!(call!(api.delete_if(DeleteIfRequest { key: "b", condition: condition })).deleted, deleted);
    }
    assert!(call!(api.move_key(MoveKeyRequest { key: "c", destination_database: 2_u32 })).moved);
    assert_eq!(call!(api.random_key(RandomKeyRequest {})).key, None);
    for _ in 0..2 {
        call!(api.swap_db(SwapDbRequest { other_database: 2_u32, request_id: "once" }));
    }
    assert_eq!(call!(api.random_key(RandomKeyRequest {})).key.unwrap().form, Some(name::Form::Text("c".into())));
    assert_eq!(router.resp().await.run("DBSIZE").await, Value::Int(1));
}
