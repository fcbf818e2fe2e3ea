//! Keys of numbers, whole and spread, held against a plain map.

use std::{cmp::Ordering, collections::BTreeMap};

use bitshard_proto::v1::*;
use bitshard_tests::{Cluster, Launch, Options, Resp, Value};
use fastrand::Rng;
use tonic::Code;

use super::{Clients, Members};
use crate::grpc::{call, request};

type Model = BTreeMap<u64, i64>;

/// One is whole, and the other has the spread prefix.
const KEYS: [&str; 2] = ["w:n", "s:n"];

/// Offsets come close enough to repeat, in several chunks and lanes.
fn offset(random: &mut Rng) -> u64 {
    [0, 65_500, 3 << 18, 64 << 18, 4_294_967_000][random.usize(..5)] + random.u64(..120)
}

fn value(random: &mut Rng) -> i64 {
    match random.u8(..10) {
        0 => random.i64(..),
        1..4 => random.i64(-3..4),
        _ => random.i64(-1000..100_000),
    }
}

fn spelled(number: i128) -> Value {
    i64::try_from(number).map_or_else(|_| Value::bulk(number.to_string()), Value::Int)
}

async fn write_randomly(client: &mut Resp, model: &mut Model, random: &mut Rng) {
    let pairs = Vec::from_iter((0..random.usize(1..60)).map(|_| (offset(random), value(random))));
    let listed = |with_values: bool| {
        let word = |(at, value): &(u64, i64)| if with_values { format!(" {at} {value}") } else { format!(" {at}") };
        String::from_iter(pairs.iter().map(word))
    };
    let mut next = model.clone();
    let (verb, arguments, expected) = match random.u8(..4) {
        0 => {
            let removed = pairs.iter().filter(|(at, _)| next.remove(at).is_some()).count();
            ("DEL", listed(false), Some(Value::Int(removed as i64)))
        }
        1 => {
            let add = |&(at, amount): &(u64, i64)| {
                let value = next.entry(at).or_default();
                value.checked_add(amount).inspect(|&sum| *value = sum).map(Value::Int)
            };
            ("INCRBY", listed(true), pairs.iter().map(add).collect::<Option<_>>().map(Value::Array))
        }
        _ => {
            let added = pairs.iter().filter(|&&(at, value)| next.insert(at, value).is_none()).count();
            ("SET", listed(true), Some(Value::Int(added as i64)))
        }
    };
    for reply in client.run_all(KEYS.map(|key| format!("BITNUM {verb} {key}{arguments}"))).await {
        match &expected {
            Some(expected) => assert_eq!(&reply, expected, "{verb}{arguments}"),
            None => assert!(reply.error().contains("overflow")),
        }
    }
    if expected.is_some() {
        *model = next;
    }
}

/// The key `odd` has the odd offsets among those in use, and `g:0` to `g:2` have them by their remainder.
async fn assert_answers(client: &mut Resp, key: &str, model: &Model, random: &mut Rng) {
    let offsets = Vec::from_iter((0..200).map(|_| offset(random)));
    let get = offsets.iter().fold(format!("BITNUM GET {key}"), |line, at| format!("{line} {at}"));
    let expected = offsets.iter().map(|at| model.get(at).map_or(Value::Nil, |&value| Value::Int(value)));
    assert_eq!(client.run(&get).await, Value::Array(expected.collect()));

    let bound = *random.choice(Vec::from_iter(model.values())).unwrap();
    for sign in [">", ">=", "<", "<=", "==", "!="] {
        let holds = |value: &i64| match value.cmp(&bound) {
            Ordering::Less => sign.contains(['<', '!']),
            Ordering::Equal => sign.ends_with('=') && sign != "!=",
            Ordering::Greater => sign.contains(['>', '!']),
        };
        let count = model.iter().filter(|(at, value)| *at % 2 == 1 && holds(value)).count();
        let expression = format!("odd & {key} {sign} {bound}");
        assert_eq!(client.call(&["BITQUERY", "COUNT", &expression]).await, Value::Int(count as i64), "{expression}");
    }
    let within = Vec::from_iter(model.iter().filter(|(_, value)| (-2..=500).contains(*value)).map(|it| *it.0 as i64));
    client.call(&["BITQUERY", "STORE", "s:within", &format!("between({key}, -2, 500)")]).await;
    assert_eq!(client.run("BITRANGEINTARRAY s:within 0 -1").await.ints(), within);

    let groups = client.run(&format!("BITNUM STATS {key} FILTER ~odd PERCENTILES 50 99 BY g:*")).await;
    assert_eq!(groups.array().len(), 3);
    for (group, remainder) in groups.array().iter().zip(0..) {
        let members = model.iter().filter(|(at, _)| *at % 2 == 0 && *at % 3 == remainder);
        let (mut values, stats) = (Vec::from_iter(members.map(|(_, &value)| value)), &group.array()[1]);
        values.sort_unstable();
        let rank = |percent: usize| values[(values.len() * percent).div_ceil(100) - 1];
        assert_eq!(stats.field("sum"), &spelled(values.iter().map(|&value| i128::from(value)).sum()));
        let figures = ["count", "min", "max"].map(|name| stats.field(name).int());
        assert_eq!(figures, [values.len() as i64, values[0], rank(100)]);
        assert_eq!(stats.field("percentiles").ints(), [rank(50), rank(99)]);
    }
    for (order, sign) in [("", -1), ("ASC", 1)] {
        let mut ranked = Vec::from_iter(model.iter().map(|(&at, &value)| [at as i64, value]));
        ranked.sort_by_key(|[_, value]| sign * i128::from(*value));
        let top = client.run(format!("BITNUM TOP {key} 150 {order}").trim_end()).await;
        assert!(top.array().iter().map(Value::ints).eq(ranked.into_iter().take(150)), "{key} {order}: {top:?}");
    }
}

#[tokio::test]
async fn numbers_agree_with_a_map_through_restarts_conversions_moves_and_a_backup() {
    let options = Options { node: Launch::default().flags(["--max-memory", "12MiB"]), ..Options::patient() };
    let mut cluster = Cluster::start_with(3, 1, options).await;
    let (mut client, mut model, random) = (cluster.resp().await, Model::new(), &mut Rng::with_seed(5));
    assert_eq!(client.run("BITSPREAD ADD s:").await, Value::ok());
    let used = Members::from_iter((0..20_000).map(|_| offset(random)));
    let marks =
        used.iter().flat_map(|at| [format!("SETBIT odd {at} {}", at % 2), format!("SETBIT g:{} {at} 1", at % 3)]);
    client.run_all(marks).await;
    let backup = cluster.folder.join("backup");
    for round in 0..6 {
        for _ in 0..15 {
            write_randomly(&mut client, &mut model, random).await;
        }
        match round {
            0 => assert_eq!(client.call(&["BITQUERY", "EXPLAIN", "s:n > 0"]).await.field("spread_keys").int(), 1),
            1 => cluster.nodes.iter_mut().for_each(|node| node.restart()),
            2 => {
                let swap = ["RENAME w:n other", "RENAME s:n w:n", "COPY other s:n", "DEL other"];
                assert_eq!(client.run_all(swap).await, [Value::ok(), Value::ok(), Value::Int(1), Value::Int(1)]);
            }
            3 => cluster.apply(&cluster.layout.clone()[..2]).await,
            4 => {
                cluster.cli(["backup", &backup]).ok().await;
                client.run("FLUSHALL").await;
                cluster.cli(["restore", &backup]).ok().await;
            }
            _ => {
                cluster.cli(["spread", "remove", "s:"]).ok().await;
                cluster.cli(["spread", "add", "w:"]).ok().await;
            }
        }
        for key in KEYS {
            assert_answers(&mut client, key, &model, random).await;
        }
        assert_eq!(client.run("DBSIZE").await, Value::Int(7));
    }
}

#[tokio::test]
async fn numbers_over_grpc_keep_their_decimal_places_and_add_once_for_each_request_id() {
    let Clients { mut resp, grpc: mut api, router: _router, .. } = Clients::open().await;
    resp.run_all(["BITDICT MARK users c:de 1 ann bob", "BITDICT MARK users c:fr 1 eve"]).await;
    call!(api.create_numbers(CreateNumbersRequest { key: "spend", scale: 2_u32 }));
    let set = call!(api.set_numbers(WriteNumbersRequest {
        key: "spend",
        offsets: [0, 1, 2],
        values: [15, -2, 70],
        scale: 1_u32,
        dictionary: "users".to_owned()
    }));
    assert_eq!(set.added, 3);
    for _ in 0..2 {
        let sums =
            call!(api.add_numbers(WriteNumbersRequest { key: "spend", offsets: [0], values: [1], request_id: "a" }));
        assert_eq!(sums.values, ["2.50"]);
    }
    let too_fine = request!(WriteNumbersRequest { key: "spend", offsets: [0], values: [1], scale: 3_u32 });
    assert_eq!(api.set_numbers(too_fine).await.unwrap_err().code(), Code::InvalidArgument);
    let uneven = request!(WriteNumbersRequest { key: "spend", offsets: [0, 1], values: [1] });
    assert_eq!(api.add_numbers(uneven).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(call!(api.r#type(TypeRequest { key: "spend" })).kind(), Kind::Numbers);

    let by = Breakdown { pattern: "c:*".into(), limit: 1 };
    let stats = call!(api.number_stats(NumberStatsRequest { key: "spend", percentiles: [50.0], by: by }));
    assert_eq!((&stats.sum[..], &stats.percentiles[0][..], stats.omitted_groups), ("9.30", "2.50", 1));
    assert_eq!((&stats.groups[0].sum[..], stats.groups[0].min()), ("2.30", "-0.20"));
    let top = call!(api.top_numbers(TopNumbersRequest { key: "spend", count: 1_u32, dictionary: "users".to_owned() }));
    assert_eq!(top.numbers[0].name.clone().unwrap().form, Some(name::Form::Text("eve".into())));

    // Forgetting a user removes their value too.
    assert_eq!(resp.run("BITDICT FORGET users EVERYWHERE NAMES eve").await.field("cleared"), &Value::Int(2));
    assert_eq!(call!(api.delete_numbers(DeleteNumbersRequest { key: "spend", offsets: [1, 2] })).deleted, 1);
    assert_eq!(call!(api.get_numbers(GetNumbersRequest { key: "spend", offsets: [0, 1, 2] })).values, ["2.50", "", ""]);
}
