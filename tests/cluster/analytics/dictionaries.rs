use std::collections::BTreeMap;

use bitshard_proto::v1::{AssignNamesRequest, QueryListRequest, bitmaps_client::BitmapsClient, name::Form};
use bitshard_tests::{Cluster, Value};
use fastrand::Rng;
use futures_util::{TryStreamExt, future::join_all};

use super::{Clients, numbers};

fn names(names: &[Option<&str>]) -> Value {
    Value::Array(names.iter().map(|name| name.map_or(Value::Nil, Value::bulk)).collect())
}

#[tokio::test]
async fn racing_clients_get_the_same_dense_offsets() {
    let mut cluster = Cluster::start(2, 1).await;
    cluster.add_router().await;
    let all: Vec<_> = (0..1_000).map(|user| format!("user-{user}@example.com")).collect();

    // Each client asks for every name twice, in an order of its own.
    let client = async |number: usize| {
        let router = &cluster.routers[number % 2];
        let (mut resp, mut grpc) = (router.resp().await, BitmapsClient::new(router.channel()));
        let mut order = [&all[..], &all[..]].concat();
        Rng::with_seed(number as u64).shuffle(&mut order);
        let mut seen = BTreeMap::new();
        for batch in order.chunks(100) {
            let offsets = if number < 4 {
                numbers(&resp.run(&format!("BITDICT ASSIGN users {}", batch.join(" "))).await)
            } else {
                let request =
                    AssignNamesRequest { dictionary: "users".into(), names: batch.to_vec(), ..Default::default() };
                grpc.assign_names(request).await.unwrap().into_inner().offsets
            };
            for (name, offset) in batch.iter().zip(offsets) {
                assert_eq!(*seen.entry(name.clone()).or_insert(offset), offset, "{name} moved");
            }
        }
        seen
    };
    let views = join_all((0..8).map(client)).await;
    assert!(views.iter().all(|view| *view == views[0]));
    let mut offsets: Vec<_> = views[0].values().copied().collect();
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter(0..1_000));
    assert_eq!(cluster.resp().await.run("BITDICT SIZE users").await, Value::Int(1_000));
}

#[tokio::test]
async fn a_query_lists_its_members_by_name() {
    let mut clients = Clients::open().await;
    assert_eq!(clients.resp.run("BITDICT MARK users mon 1 ann bob cy ann").await, Value::Int(3));
    assert_eq!(clients.resp.run("BITDICT MARK users tue 1 cy dee bob").await, Value::Int(3));
    assert_eq!(clients.resp.run("BITDICT MARK users tue 0 bob stranger").await, Value::Int(1));
    assert_eq!(clients.resp.run("BITDICT SIZE users").await, Value::Int(4), "clearing gives no offset");
    clients.resp.run("SETBIT mon 99 1").await;

    let expected = [Some("ann"), Some("bob"), Some("dee"), None];
    let page = clients.resp.run("BITQUERY LIST mon^tue DICT users").await;
    assert_eq!((numbers(&page.array()[1]), &page.array()[2]), (vec![0, 1, 3, 99], &names(&expected)));

    let request =
        QueryListRequest { expression: "mon^tue".into(), dictionary: Some("users".into()), ..Default::default() };
    let pages = clients.grpc.query_list(request).await.unwrap().into_inner();
    let listed: Vec<_> = pages.map_ok(|page| page.names).try_concat().await.unwrap();
    let listed: Vec<_> = listed.into_iter().map(|name| name.form).collect();
    assert_eq!(listed, expected.map(|name| name.map(|name| Form::Text(name.into()))));

    for line in ["BITQUERY COUNT mon|users", "BITQUERY LIST mon DICT tue", "BITDICT ASSIGN mon eve", "SETBIT users 1 1"]
    {
        assert!(clients.resp.run(line).await.error().starts_with("WRONGTYPE"), "{line}");
    }
}

#[tokio::test]
async fn a_forgotten_name_is_cleared_and_its_offset_is_never_reused() {
    let mut clients = Clients::open().await;
    let days = Vec::from_iter((1..=12).map(|day| format!("dau:2026-03-{day:02}")));
    let marks =
        days.iter().map(String::as_str).chain(["paid"]).map(|key| format!("BITDICT MARK users {key} 1 ann bob cy"));
    clients.resp.run_all(marks).await;

    assert_eq!(clients.resp.run("BITDICT FORGET users CLEAR dau:* NAMES cy stranger").await, Value::Int(1));
    assert_eq!(clients.count("any(days(dau:%F, 2026-03-01, 2026-03-12))").await, 2);
    assert_eq!(clients.count("all(days(dau:%F, 2026-03-01, 2026-03-12))").await, 2);
    let paid = clients.resp.run("BITQUERY LIST paid DICT users").await;
    assert_eq!(paid.array()[2], names(&[Some("ann"), Some("bob"), None]), "other keys keep the bit, without its name");
    assert_eq!(clients.resp.run("BITDICT LOOKUP users cy bob").await.array(), [Value::Nil, Value::Int(1)]);

    // The last offset was forgotten, so only the dictionary's own count can keep it from being given again.
    assert_eq!(clients.resp.run("BITDICT FORGET users NAMES ann bob").await, Value::Int(2));
    assert_eq!(clients.resp.run("RENAME users people").await, Value::ok());
    clients.router.kill();
    clients.router.start();
    clients.router.ready().await;
    let mut resp = clients.router.resp().await;
    assert_eq!(resp.run("BITDICT ASSIGN people dee cy").await.ints(), [3, 4]);
    assert_eq!(resp.run("BITDICT RESOLVE people 0 2 4").await, names(&[None, None, Some("cy")]));
}
