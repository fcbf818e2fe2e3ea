//! A cluster of the first release goes to this one, and back, node by node and under writes.
#![allow(clippy::needless_update, reason = "`identified!` cannot know that it was given every field")]

use bitshard_proto::v1::{bitmaps_client::BitmapsClient, command::Request, command_result::Response, *};
use bitshard_tests::{Cluster, Launch, Load, Options, Resp, Value, wait_until};

use super::{await_first_increment, await_refusal, first_release, held_back, levels, relaunch};
use crate::{assert_holds, noise, set};

const NODES: usize = 6;
/// The index of the router of this release.
const NEW_ROUTER: usize = 1;
const LARGE_KEYS: u64 = 8;

fn old() -> Launch {
    Launch::default().program(first_release("bitshard"))
}

/// Starts two shards of three replicas with the first release alone, fills them, and adds a router of this release.
async fn filled_old_cluster() -> Cluster {
    let patient = Options::patient().router;
    let router = patient.clone().program(first_release("bitshard"));
    let mut cluster = Cluster::start_with(2, 3, Options { node: old(), router, admin: old() }).await;
    let mut client = cluster.resp().await;
    assert_eq!(client.run("BITDICT ASSIGN names ann bob").await.ints(), [0, 1]);
    assert_eq!(client.run("BITDICT MARK names marked 1 ann").await, Value::Int(1));
    assert_eq!(client.run("SET lasting 41 PXAT 32503680000000").await, Value::ok());
    write_until_snapshots(&cluster, &mut client).await;
    cluster.add_router_with(patient).await;
    cluster.options.admin = Launch::default();
    cluster
}

/// Rewrites the large keys until every node has written a new snapshot.
async fn write_until_snapshots(cluster: &Cluster, client: &mut Resp) {
    let written = || cluster.nodes.iter().map(|node| node.data.join("snapshot").metadata().ok()?.modified().ok());
    let before: Vec<_> = written().collect();
    wait_until("every node to write a snapshot", async || {
        for key in 0..LARGE_KEYS {
            set(client, &format!("large:{key}"), &noise(key, 2 << 20)).await;
        }
        written().zip(&before).all(|(now, before)| now != *before)
    })
    .await;
}

async fn assert_filled(client: &mut Resp) {
    for key in 0..LARGE_KEYS {
        assert_holds(client, &format!("large:{key}"), &noise(key, 2 << 20)).await;
    }
    assert_eq!(client.run("BITDICT LOOKUP names bob ann").await.ints(), [1, 0]);
    assert_eq!(client.run("PEXPIRETIME lasting").await, Value::Int(32_503_680_000_000));
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn a_cluster_is_upgraded_node_by_node_under_writes() {
    let mut cluster = filled_old_cluster().await;
    let load = Load::start(&cluster).await;
    let mut client = cluster.routers[NEW_ROUTER].resp().await;
    for node in 0..NODES {
        await_refusal(&cluster, &mut client, "upgrade", node..NODES).await;
        let status = cluster.status().await.json;
        let versions = status["shards"].as_array().unwrap().iter().flat_map(|shard| shard["replicas"].as_array());
        assert_eq!(versions.flatten().filter(|replica| replica["version"] == "0.1.0").count(), NODES - node);
        relaunch(&mut cluster, node, Launch::default()).await;
        load.progress().await;
    }
    await_first_increment(&mut client).await;
    assert_eq!(levels(&cluster).await, [2, 2]);
    assert_eq!(client.run("INCR lasting").await, Value::Int(42));
    assert_eq!(client.run("BITDICT ATTACH names marked").await, Value::Int(1));

    // The first release's `cluster apply` knows nothing of levels, and must not lose them.
    cluster.options.node = Launch::default();
    cluster.options.admin = old();
    let layout = [cluster.layout.clone(), vec![cluster.add_nodes(3)]].concat();
    for node in &mut cluster.nodes {
        node.started().await;
    }
    cluster.apply(&layout).await;
    cluster.options.admin = Launch::default();

    // Another replica of each shard has applied the same INCR.
    for shard in 0..3 {
        let increment = format!("INCR {}", cluster.key_on(shard, "counter").await);
        assert_eq!(client.run(&increment).await, Value::Int(1));
        let leader = cluster.leader(shard).await;
        cluster.nodes[leader].kill();
        assert_eq!(client.run(&increment).await, Value::Int(2));
    }
    load.finish().await;
    assert_filled(&mut cluster.resp().await).await;
    assert_eq!(cluster.resp().await.run("GET lasting").await, Value::bulk("42"));
    assert_eq!(client.run("BITDICT OF marked").await.array(), [Value::bulk("names")]);

    // There is no way back now, and the first release says so.
    let node = &mut cluster.nodes[0];
    node.kill();
    node.launch = old();
    node.start();
    assert!(!node.exit().await.success());
    node.logged("format version 2").await;
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn an_upgrade_that_was_held_back_can_be_rolled_back() {
    let mut cluster = filled_old_cluster().await;
    let load = Load::start(&cluster).await;
    let mut client = cluster.routers[NEW_ROUTER].resp().await;
    for node in 0..NODES {
        relaunch(&mut cluster, node, held_back()).await;
        load.progress().await;
    }
    await_refusal(&cluster, &mut client, "raise --max-feature-level on", 0..NODES).await;
    // At level 1, a key must not remember its dictionary, and a missing warning must not stop an import.
    let import = cluster.routers[NEW_ROUTER].cli(["import", "--key", "marked", "--dictionary", "names"]);
    import.stdin("ann\nbob\n").args(["--format", "names"]).ok().await;
    assert_eq!(client.run("BITDICT FORGET names CLEAR mark* DRYRUN NAMES bob").await.array()[5], Value::Int(1));
    // This release writes each kind of file: a whole folder for a lost node, and then maps, snapshots and logs.
    cluster.nodes[4].wipe();
    cluster.nodes[4].start();
    cluster.nodes[4].ready().await;
    cluster.apply(&cluster.layout.clone()).await;
    write_until_snapshots(&cluster, &mut client).await;

    for node in 0..NODES {
        relaunch(&mut cluster, node, old()).await;
        load.progress().await;
    }
    load.finish().await;
    assert_filled(&mut cluster.resp().await).await;
    await_refusal(&cluster, &mut client, "upgrade", 0..NODES).await;
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn a_request_id_holds_through_a_router_of_either_release() {
    let mut cluster = Cluster::start(3, 1).await;
    cluster.add_router_with(old()).await;
    let mut client = cluster.resp().await;
    macro_rules! identified {
        ($rpc:ident, $kind:ident { $($field:ident: $value:expr),* }) => {
            Request::$rpc($kind { request_id: "id".into(), $($field: $value.into(),)* ..Default::default() })
        };
    }
    let all = ["a", "b", "c", "d"].map(String::from).to_vec();
    let soon = Expiry { when: Some(expiry::When::TtlMs(1 << 30)) };
    let add = FieldOperation { bits: 8, change: Some(field_operation::Change::Increment(1)), ..Default::default() };
    let requests = [
        identified!(SetBit, SetBitRequest { key: "a", offset: 3_u64, value: true }),
        identified!(SetBits, SetBitsRequest { key: "a", offsets: [1, 99], value: true }),
        identified!(SetBitRange, SetBitRangeRequest { key: "a", last: 90_u64, value: true }),
        identified!(BitField, BitFieldRequest { key: "a", operations: [add] }),
        identified!(Claim, ClaimRequest { key: "a" }),
        identified!(Set, SetRequest { key: "a", value: "new", expiry: soon }),
        identified!(Set, SetRequest { key: "a", value: noise(1, 2 << 20), keep_ttl: true }),
        identified!(Append, AppendRequest { key: "a", value: "more" }),
        identified!(Expire, ExpireRequest { key: "a", expiry: soon }),
        identified!(Delete, DeleteRequest { keys: all.clone() }),
        identified!(BitOp, BitOpRequest { op: Operator::Xor, destination: "a", sources: all.clone() }),
        identified!(BitOp, BitOpRequest { op: Operator::Not, destination: "a", sources: ["a".to_owned()] }),
        identified!(QueryStore, QueryStoreRequest { destination: "a", expression: "(b | c) & ~d", expiry: soon }),
        identified!(Copy, CopyRequest { source: "b", destination: "a", replace: true }),
        identified!(Rename, RenameRequest { source: "b", destination: "a" }),
        identified!(Rename, RenameRequest { source: "a", destination: "{a}moved" }),
        identified!(MarkNames, MarkNamesRequest { dictionary: "names", key: "a", names: all.clone(), value: true }),
        identified!(FlushDb, FlushDbRequest {}),
        identified!(FlushAll, FlushAllRequest {}),
    ];
    let fill = ["SET a 1", "SET b 22", "SET c 333", "SET d 4444"];
    for (request, first) in requests.into_iter().zip([0, 1].into_iter().cycle()) {
        let mut responses = Vec::new();
        for router in [first, 1 - first] {
            client.run_all(fill).await;
            let commands = vec![Command { request: Some(request.clone()) }];
            let batch = tokio_stream::iter([PipelineRequest { commands, transaction: false }]);
            let results = BitmapsClient::new(cluster.routers[router].channel()).pipeline(batch).await;
            let response = results.unwrap().into_inner().message().await.unwrap().unwrap().results.remove(0).response;
            assert!(!matches!(response, Some(Response::Error(_))), "{response:?}");
            responses.push(response);
        }
        // The repeat has got the first answer, and has left the refilled keys alone.
        assert_eq!(responses[0], responses[1]);
        let left = client.run_all(["GET a", "TTL a", "GET b"]).await;
        assert!(left == [Value::bulk("1"), Value::Int(-1), Value::bulk("22")], "{:.200}", format!("{request:?}"));
    }
}
