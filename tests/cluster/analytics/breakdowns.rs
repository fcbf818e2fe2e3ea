//! `BY` and `keys()`.

use bitshard_tests::Value;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Clients, Members, cli::words};

const RANGE: [&str; 4] = ["--from", "2026-03-01", "--to", "2026-03-04"];

impl Clients {
    async fn with_groups() -> Self {
        let (mut clients, mut random) = (Self::open().await, fastrand::Rng::with_seed(3));
        let mut some = || Members::from_iter((0..400).map(|_| random.u64(..600) * 1_000));
        let keys =
            (1..=4).map(|day| format!("d:2026-03-0{day}")).chain(["g:a", "g:b", "g:=c", "x", "y"].map(Into::into));
        clients.load(keys.map(|key| (key, some()))).await;
        clients.resp.run_all((0..600).map(|user| format!("BITNUM SET n {} {}", user * 1_000, user % 17 - 3))).await;
        // Neither is a bitmap, so neither is a group.
        clients.resp.run_all(["BITNUM SET g:numbers 0 1", "BITDICT ASSIGN g:names ann"]).await;
        clients
    }
}

#[tokio::test]
async fn each_group_has_the_answer_that_a_filter_on_it_gives() {
    let clients = Clients::with_groups().await;
    let ranged = |command: &[&'static str]| [command, &RANGE].concat();
    for command in [
        ranged(&["actives", "d:%F"]),
        ranged(&["retention", "d:%F", "--first-seen"]),
        ranged(&["funnel", "d:%F", "d:%F", "--distinct-days"]),
        ranged(&["lifecycle", "d:%F"]),
        ranged(&["frequency", "d:%F"]),
        vec!["overlap", "x", "y"],
        vec!["experiment", "x & ~y", "y & ~x", "--conversion", "n > 5"],
        vec!["number", "stats", "n", "--percentiles", "10,90"],
    ] {
        let ask = |filter: &str| clients.cli(&command).args(["--filter", filter]);
        let all = ask("~d:2026-03-04").args(["--by", "g:*", "--json"]).json().await;
        let groups = all["groups"].as_array().unwrap();
        assert_eq!(Vec::from_iter(groups.iter().map(|it| &it["group"])), ["g:=c", "g:a", "g:b"]);
        for group in groups {
            let key = group["group"].as_str().unwrap();
            let alone = ask(&format!("{key} & ~d:2026-03-04")).args(["--json"]).json().await;
            for (name, figure) in group.as_object().unwrap().iter().filter(|(name, _)| *name != "group") {
                assert_eq!(figure, &alone[name], "{command:?} {key} {name}");
            }
        }
        let [table, csv, svg] = clients.outputs(ask("x | y").args(["--by", "g:*"])).await;
        assert!(table.contains("g:a") && csv.starts_with("\"group\",") && svg.contains(">g:b"), "{table}{csv}{svg}");
    }
}

#[tokio::test]
async fn a_count_by_groups_keeps_the_largest() {
    let mut clients = Clients::open().await;
    clients
        .resp
        .run_all(["SETBITS c:de 1 1", "SETBITS c:fr 1 2 3 4", "SETBITS c:it 1 5 6", "SETBITRANGE all 1 0 9"])
        .await;
    let count = || clients.router.cli(["query", "count", "all", "--by", "c:*", "--limit", "2"]);
    let table = words(&count().ok().await);
    assert!(table.windows(2).any(|rows| rows[0].starts_with("c:fr 3") && rows[1].starts_with("c:it 2")), "{table:?}");
    assert_eq!(count().args(["--json"]).json().await["omitted_groups"], json!(1));

    clients.resp.run_all((0..10_000).map(|number| format!("SETBIT c:{number} 0 1"))).await;
    assert!(count().fails().await.contains("more keys match \"c:*\" than the limit of 10000"));
    assert_eq!(clients.resp.run("BITQUERY COUNT all BY c:999*").await.array().len(), 11);
}

/// Each transaction takes a user from one key to a new one on another shard, and removes the old key.
#[tokio::test]
async fn the_keys_that_match_are_those_of_the_instant_that_is_read() {
    let mut clients = Clients::open().await;
    let (mut writer, stop) = (clients.router.resp().await, CancellationToken::new());
    writer.run_all(["SETBIT plan:0 7 1", "SETBIT all 7 1"]).await;
    let write = async {
        for next in (1..).take_while(|_| !stop.is_cancelled()) {
            let (set, remove) = (format!("SETBIT plan:{next} 7 1"), format!("DEL plan:{}", next - 1));
            assert_eq!(writer.run_all(["MULTI", &set, &remove, "EXEC"]).await[3].ints(), [0, 1]);
        }
    };
    let read = async {
        for _ in 0..100 {
            assert_eq!(clients.resp.call(&["BITQUERY", "COUNT", r#"one(keys("plan:*"))"#]).await, Value::Int(1));
            let groups = clients.resp.run("BITQUERY COUNT all BY plan:*").await;
            assert!(matches!(groups.array(), [only] if only.array()[1] == Value::Int(1)), "{groups:?}");
        }
        stop.cancel();
    };
    tokio::join!(write, read);
}
