use std::collections::BTreeMap;

use bitshard_proto::v1::{QueryListRequest, QueryStoreRequest};
use bitshard_tests::{Value, wait_until};
use fastrand::Rng;
use futures_util::TryStreamExt;
use tonic::Code;

use super::{Clients, Members, numbers};

const LAST_OFFSET: u64 = u32::MAX as u64;

impl Clients {
    /// The members that both frontends list.
    async fn list(&mut self, expression: &str) -> Members {
        let request = QueryListRequest { expression: expression.into(), ..Default::default() };
        let pages = self.grpc.query_list(request).await.unwrap().into_inner();
        let streamed: Vec<_> = pages.map_ok(|page| page.offsets).try_concat().await.unwrap();

        let (mut paged, mut start) = (Vec::new(), Value::Int(0));
        while let Value::Int(offset) = start {
            let page =
                self.resp.call(&["BITQUERY", "LIST", expression, "START", &offset.to_string(), "LIMIT", "3000"]).await;
            paged.extend(numbers(&page.array()[1]));
            start = page.array()[0].clone();
        }
        assert!(streamed == paged && paged.is_sorted_by(|a, b| a < b), "{expression}");
        paged.into_iter().collect()
    }
}

/// Keys from no bytes long to 512 MB: sparse, dense and in runs, with members on both sides of chunk edges.
fn uneven_sets(rng: &mut Rng) -> Vec<Members> {
    let mut some = |offsets: &mut dyn Iterator<Item = u64>| offsets.filter(|_| rng.bool()).collect::<Members>();
    let edges =
        |last_chunk: u64| [1, 2, last_chunk].into_iter().flat_map(|chunk| (chunk << 16) - 20..(chunk << 16) + 20);
    vec![
        Members::new(),
        some(&mut (0..8)),
        some(&mut (0..300)),
        some(&mut (0..9_000)),
        (65_000..66_000).chain(0..100).collect(),
        some(&mut (0..40).chain(edges(3))),
        some(&mut (0..40).chain(edges(1_500))),
        some(&mut (0..40).chain(edges(1_500))).into_iter().chain([LAST_OFFSET]).collect(),
    ]
}

/// An expression over the keys `k0` to `k7`, and for each combination of them, whether it holds those who are in
/// just those keys.
fn random_expression(rng: &mut Rng, depth: u32) -> (String, [bool; 256]) {
    let (text, table): (_, [bool; 256]) = if depth == 0 || rng.u32(..5) == 0 {
        let key = rng.usize(..8);
        (format!("k{key}"), std::array::from_fn(|row| row >> key & 1 == 1))
    } else {
        let (texts, tables): (Vec<_>, Vec<_>) = (0..rng.usize(2..5)).map(|_| random_expression(rng, depth - 1)).unzip();
        let (all, least) = (texts.len(), rng.usize(1..6));
        let (text, counts): (_, Vec<_>) = match rng.u32(..5) {
            0 => (format!("({})", texts.join(" & ")), vec![all]),
            1 => (format!("({})", texts.join(" | ")), (1..=all).collect()),
            2 => (format!("({})", texts.join(" ^ ")), vec![1, 3]),
            3 => (format!("one({})", texts.join(", ")), vec![1]),
            _ => (format!("atleast({least}, {})", texts.join(", ")), (least..=all).collect()),
        };
        (text, std::array::from_fn(|row| counts.contains(&tables.iter().filter(|table| table[row]).count())))
    };
    if rng.u32(..4) == 0 { (format!("~{text}"), table.map(|holds| !holds)) } else { (text, table) }
}

#[tokio::test]
async fn random_expressions_agree_with_set_arithmetic() {
    let (mut clients, mut rng) = (Clients::open().await, Rng::with_seed(1));
    let sets = uneven_sets(&mut rng);
    let mut rows = BTreeMap::<u64, usize>::new();
    for (key, members) in sets.iter().enumerate() {
        members.iter().for_each(|&member| *rows.entry(member).or_default() |= 1 << key);
    }
    clients.load(sets.into_iter().enumerate().map(|(key, members)| (format!("k{key}"), members))).await;
    let shards = clients.explain("any(k1, k2, k3, k4, k5, k6, k7)").await.explanation.unwrap().shards;
    assert!(shards.len() > 1, "the keys must span shards");

    let mut inhabited = 0;
    for round in 0..80 {
        let (expression, table) = random_expression(&mut rng, 1 + round % 3);
        if table[0] {
            assert!(clients.resp.call(&["BITQUERY", "COUNT", &expression]).await.error().contains("intersect it"));
            continue;
        }
        let expected: Members = rows.iter().filter(|&(_, &row)| table[row]).map(|(&member, _)| member).collect();
        assert_eq!(clients.count(&expression).await, expected.len() as u64, "{expression}");
        assert!(clients.list(&expression).await == expected, "{expression}");

        let destination = format!("stored:{}", round % 5);
        let stored = if round % 2 == 0 {
            clients.resp.call(&["BITQUERY", "STORE", &destination, &expression]).await.int() as u64
        } else {
            let (destination, expression) = (destination.clone(), expression.clone());
            let request = QueryStoreRequest { destination, expression, ..Default::default() };
            clients.grpc.query_store(request).await.unwrap().into_inner().count
        };
        assert_eq!(stored, expected.len() as u64, "{expression}");
        assert_eq!(clients.count(&format!("{destination} ^ {expression}")).await, 0, "{expression}");
        inhabited += usize::from(!expected.is_empty());
    }
    assert!(inhabited > 30, "{inhabited}");
}

#[tokio::test]
async fn a_difference_keeps_the_members_beyond_the_shorter_key() {
    let mut clients = Clients::open().await;
    // The second pair shares a slot, so it is evaluated where it lies.
    for (long, short) in [("long", "short"), ("{t}long", "{t}short")] {
        clients.load([(long.into(), [1, 2, 70_000, LAST_OFFSET].into()), (short.into(), [2, 3].into())]).await;
        assert_eq!(clients.list(&format!("{long} & ~{short}")).await, [1, 70_000, LAST_OFFSET].into());
        assert_eq!(clients.list(&format!("{short} & ~{long}")).await, [3].into());
        assert_eq!(clients.count(&format!("{long} & ~absent")).await, 4);

        let expression = format!("{long} & ~{short}");
        assert_eq!(clients.resp.call(&["BITQUERY", "STORE", long, &expression, "EX", "1000"]).await, Value::Int(3));
        assert_eq!(clients.list(long).await, [1, 70_000, LAST_OFFSET].into());
        assert!((1..=1000).contains(&clients.resp.call(&["TTL", long]).await.int()));
    }
    assert_eq!(clients.resp.run("DBSIZE").await, Value::Int(4), "no temporary key is left");
}

#[tokio::test]
async fn a_query_takes_over_a_thousand_operands() {
    let (mut clients, mut rng) = (Clients::open().await, Rng::with_seed(2));
    let days: Vec<_> = jiff::civil::date(2023, 1, 1).series(jiff::Span::new().days(1)).take(1_096).collect();
    let sets: Vec<Members> = days.iter().map(|_| [7, rng.u64(..600), rng.u64(..600) << 10].into()).collect();
    let mut days_active = BTreeMap::<u64, usize>::new();
    sets.iter().flatten().for_each(|&member| *days_active.entry(member).or_default() += 1);
    let users = |holds: fn(usize) -> bool| days_active.values().filter(|&&days| holds(days)).count() as u64;
    let keys: Vec<_> = days.iter().map(|day| day.strftime("d:%Y%m%d").to_string()).collect();
    clients.load(keys.iter().cloned().zip(sets)).await;

    let list = r#"days("d:%Y%m%d", 2023-01-01, 2025-12-31)"#;
    assert_eq!(clients.count(&format!("any({list})")).await, users(|_| true));
    assert_eq!(clients.count(&format!("all({list})")).await, 1);
    assert_eq!(clients.count(&format!("one({list})")).await, users(|days| days == 1));
    assert_eq!(clients.count(&format!("atleast(3, {list})")).await, users(|days| days >= 3));
    assert_eq!(clients.count(&format!("atleast(1095, {list})")).await, 1);
    assert_eq!(clients.count(&keys.join("^")).await, users(|days| days % 2 == 1));

    let explained = clients.resp.call(&["BITQUERY", "EXPLAIN", &format!("any({list}) & ~one({list}) & ~typo")]).await;
    assert_eq!(explained.field("count").int() as u64, users(|days| days > 1));
    let asked: Vec<_> = explained.field("shards").array().iter().map(|shard| shard.field("keys").int()).collect();
    assert_eq!((asked.len(), asked.iter().sum()), (3, 1_097), "each key is fetched once");
    assert_eq!(explained.field("missing").array(), [Value::bulk("typo")]);
}

#[tokio::test]
async fn a_repeated_query_is_never_stale() {
    let mut clients = Clients::open().await;
    let key = |day: u64| format!("day:2026-03-{day:02}");
    let (query, size) = ("any(days(day:%F, 2026-03-01, 2026-03-12))", 200_000);
    // Each day has a block of users to itself, and is large enough to be worth caching.
    let fill =
        |day: u64| [b"SETRANGE".to_vec(), key(day).into(), (day * size / 4).to_string().into(), vec![0x55; 50_000]];
    clients.resp.pipeline(&Vec::from_iter((1..=12).map(fill))).await;
    assert_eq!(clients.count(query).await, 12 * size);
    let shards = clients.explain(query).await.explanation.unwrap().shards;
    assert!(shards.iter().any(|shard| shard.cached), "without a cache hit this test shows nothing: {shards:?}");

    // Every key takes its turn, so each change happens on every shard.
    for day in 1..=12 {
        let key = key(day);
        for (change, expected) in [
            (format!("SETBIT {key} 0 1"), 12 * size + 1),
            (format!("SETBIT {key} 0 0"), 12 * size),
            (format!("RENAME {key} aside"), 11 * size),
            (format!("COPY aside {key}"), 12 * size),
            (format!("DEL {key}"), 11 * size),
            (format!("COPY aside {key}"), 12 * size),
        ] {
            assert!(!matches!(clients.resp.run(&change).await, Value::Error(_)), "{change}");
            assert_eq!(clients.count(query).await, expected, "after {change}");
        }

        // Only the query looks at the key from here on, so nothing else can make it expire.
        assert_eq!(clients.resp.run(&format!("PEXPIRE {key} 60")).await, Value::Int(1));
        let deadline = std::time::Instant::now() + std::time::Duration::from_millis(62);
        clients.explain(query).await;
        wait_until("the deadline", async || std::time::Instant::now() > deadline).await;
        assert_eq!(clients.count(query).await, 11 * size, "after {key} expired");
        assert_eq!(clients.resp.run(&format!("RENAME aside {key}")).await, Value::ok());
        assert_eq!(clients.count(query).await, 12 * size);
    }
    assert_eq!(clients.resp.run("FLUSHDB").await, Value::ok());
    assert_eq!(clients.count(query).await, 0);
}

#[tokio::test]
async fn both_doors_give_the_same_refusal_and_store_nothing() {
    let mut clients = Clients::open().await;
    clients.load([("kept".into(), [5].into())]).await;
    for (expression, cause) in [("a &\r\n| b", "at line 2, column 1: <HERE>| b"), ("~a", "intersect it with something")]
    {
        let request =
            QueryStoreRequest { destination: "kept".into(), expression: expression.into(), ..Default::default() };
        let status = clients.grpc.query_store(request).await.unwrap_err();
        assert!(status.code() == Code::InvalidArgument && status.message().contains(cause), "{status}");
        let error = clients.resp.call(&["BITQUERY", "STORE", "kept", expression]).await;
        assert_eq!(error.error(), format!("ERR {}", status.message()));
    }
    assert_eq!(clients.list("kept").await, [5].into());
}

#[tokio::test]
async fn a_query_reads_its_own_database_and_any_key() {
    let mut clients = Clients::open().await;
    clients.resp.run("SELECT 3").await;
    clients.resp.call(&[&b"SETBIT"[..], b"\xff \"x\"", b"9", b"1"]).await;
    let expression = r#""\xff \"x\"" | other"#;
    assert_eq!(clients.resp.call(&["BITQUERY", "COUNT", expression]).await, Value::Int(1));
    let explanation = clients.explain(expression).await.explanation.unwrap();
    assert_eq!(explanation.missing_keys, ["other"]);
    assert_eq!(explanation.missing_binary_keys, [&b"\xff \"x\""[..]]);
}
