//! One import that fills event keys, properties and numbers.

use bitshard_tests::{Cli, Folder, Router, Value};
use serde_json::json;

use super::up;

const FLAGS: &str = "--id-column user --time-column at --dictionary users --key-pattern ev:%{event}:%F \
    --key-pattern active:%F --where env=prod --property country:%{country} --sum spend=amount --number last=amount";
/// Ann's latest row is not her last, and Bob's two latest have one time.
const EVENTS: &str = "user,at,event,env,country,amount
ann,2026-03-02T10:00:00Z,buy,prod,fr,10.50
bob,2026-03-01T09:00:00Z,view,prod,de,
ann,2026-03-01T10:00:00Z,buy,prod,de,4
bob,2026-03-01T09:00:00Z,%F,prod,it,0
eve,2026-03-02T11:00:00Z,buy,test,de,99
cat,2026-03-02T12:00:00Z,,prod,,-1.25
";

fn import(router: &Router, file: &str) -> Cli {
    router.cli(["import", file, "--json"]).args(FLAGS.split_whitespace())
}

/// Every key but the dictionary, with its members' names and their values.
async fn contents(router: &Router) -> Vec<String> {
    let mut keys =
        Vec::from_iter(router.resp().await.run("KEYS *").await.array().iter().map(|key| key.text().to_owned()));
    keys.retain(|key| key != "users" && !key.starts_with("added:"));
    keys.sort();
    for key in &mut keys {
        let lines = router.cli(["export", "--key", key, "--dictionary", "users", "--format", "jsonl"]).ok().await;
        let member = |line: &str| {
            let member: serde_json::Value = serde_json::from_str(line).unwrap();
            let value = member["value"].as_str().map_or(String::new(), |value| format!("={value}"));
            format!(" {}{value}", member["name"].as_str().unwrap())
        };
        key.extend(lines.lines().map(member));
    }
    keys
}

const IMPORTED: [&str; 10] = [
    "active:2026-03-01 ann bob",
    "active:2026-03-02 ann cat",
    "country:fr ann",
    "country:it bob",
    "ev:%F:2026-03-01 bob",
    "ev:buy:2026-03-01 ann",
    "ev:buy:2026-03-02 ann",
    "ev:view:2026-03-01 bob",
    "last ann=10.50 bob=0.00 cat=-1.25",
    "spend ann=14.50 bob=0.00 cat=-1.25",
];

#[tokio::test]
async fn a_file_fills_all_its_keys_and_a_second_run_changes_nothing() {
    let (router, folder) = up().await;
    let file = folder.write("events.csv", EVENTS);
    let planned = import(&router, &file).args(["--dry-run"]).json().await;
    assert_eq!((&planned["keys"]["ev:buy:2026-03-02"], &planned["keys"]["spend"]), (&json!(1), &json!(4)));
    assert_eq!(router.resp().await.run("DBSIZE").await, Value::Int(0));
    for _ in 0..2 {
        let summary = import(&router, &file).json().await;
        assert_eq!((&summary["rows"], &summary["unwanted"]), (&json!(5), &json!(1)));
        assert_eq!(summary["empty_cells"]["ev:%{event}:%F"], 1);
        assert_eq!(contents(&router).await, IMPORTED);
    }
    let exported = router.cli(["export", "--key", "spend", "--dictionary", "users"]).ok().await;
    assert_eq!(exported, "id,name,value\n0,\"ann\",14.50\n1,\"bob\",0.00\n2,\"cat\",-1.25\n");

    let next = folder.write("next.csv", "user,at,event,env,country,amount\nann,2026-03-03,buy,prod,it,0.5\n");
    for _ in 0..2 {
        import(&router, &next).args(["--add-as", "2026-03-03"]).ok().await;
        let now = contents(&router).await;
        for line in ["country:fr", "country:it ann bob", "spend ann=15.00 bob=0.00 cat=-1.25"] {
            assert!(now.iter().any(|key| key == line), "{line} is not in {now:?}");
        }
    }
}

#[tokio::test]
async fn parquet_gives_what_the_same_table_gives_as_csv() {
    let (router, folder) = up().await;
    // DuckDB wrote it from `EVENTS`, with zstd, a TIMESTAMPTZ and a DECIMAL(9, 2).
    let parquet = include_bytes!("events.parquet");
    import(&router, &folder.write("events.parquet", parquet)).ok().await;
    assert_eq!(contents(&router).await, IMPORTED);
    let cut = folder.write("cut.parquet", &parquet[..parquet.len() - 20]);
    assert!(import(&router, &cut).fails().await.contains("damaged or cut off"));
}

#[tokio::test]
async fn an_addition_that_was_interrupted_is_finished_and_not_doubled() {
    let (router, folder) = up().await;
    let (mut client, file) = (router.resp().await, far_apart(&folder));
    let add = || router.cli(["import", &file, "--id-column", "user", "--sum", "spend=amount", "--add-as", "monday"]);
    // The last user's total cannot take the addition, so the import stops when the others have had theirs.
    client.run(&format!("BITNUM SET spend 9000000 {}", i64::MAX)).await;
    assert!(add().fails().await.contains("offset 9000000 would overflow"));
    client.run("BITNUM SET spend 9000000 1").await;
    assert_eq!(add().args(["--json"]).json().await["added_before"], 9);
    let stats = client.run("BITNUM STATS spend").await;
    assert_eq!([stats.field("count").int(), stats.field("sum").int()], [10, 51]);
}

fn far_apart(folder: &Folder) -> String {
    folder
        .write("far.csv", (0..10).fold("user,amount\n".to_owned(), |text, at| format!("{text}{},5\n", at * 1_000_000)))
}

#[tokio::test]
async fn a_bad_cell_or_a_column_of_too_many_values_is_named() {
    let (router, folder) = up().await;
    let file = folder.write("events.csv", EVENTS.replace("-1.25", "much"));
    let error = import(&router, &file).fails().await;
    assert!(error.contains("line 7") && error.contains(r#"in the column "amount", "much" is not a number"#), "{error}");
    let by_user = ["--id-column", "user", "--key-pattern", "u:%{user}", "--max-keys", "4"];
    let error = router.cli(["import", &far_apart(&folder)]).args(by_user).fails().await;
    assert!(error.contains("\"user\"") && error.contains("--max-keys"), "{error}");
}

#[tokio::test]
async fn a_property_touches_only_its_own_family() {
    let (router, folder) = up().await;
    let mut client = router.resp().await;
    let import = |country: &str| {
        let file = folder.write("one.csv", format!("user,country\nann,{country}\n"));
        router.cli(["import", &file, "--id-column", "user", "--dictionary", "users", "--property", "c:%{country}"])
    };
    import("de").ok().await;
    client.run_all(["COPY c:de c:de:2026-03-01", "SETBIT c:raw 0 1", "BITNUM SET c:numbers 0 1"]).await;
    assert!(import("numbers").fails().await.contains(r#"the key "c:numbers" of a property is no bitmap"#));
    assert_eq!(client.run("BITCOUNT c:de").await, Value::Int(1));
    assert!(import("fr").output().await.stderr.contains("left alone 2 keys"));
    let counts = ["de", "fr", "de:2026-03-01", "raw"].map(|name| format!("BITCOUNT c:{name}"));
    assert_eq!(client.run_all(counts).await, [0, 1, 1, 1].map(Value::Int));
}

#[tokio::test]
async fn an_addition_to_a_total_that_is_gone_is_not_skipped_in_silence() {
    let (router, folder) = up().await;
    let file = far_apart(&folder);
    let add = || router.cli(["import", &file, "--id-column", "user", "--sum", "spend=amount", "--add-as", "monday"]);
    add().ok().await;
    router.resp().await.run("DEL spend").await;
    assert!(add().fails().await.contains(r#""spend" is gone, but "added:spend:monday" says"#));
}
