use std::{fs, path::Path};

use bitshard_tests::{Cli, Value};
use serde_json::json;

use super::Clients;

const RANGE: [&str; 4] = ["--from", "2026-03-01", "--to", "2026-03-03"];

impl Clients {
    async fn with_three_days() -> Self {
        let mut clients = Self::open().await;
        let lines = ["d:2026-03-01 1 0 1 2 3", "d:2026-03-02 1 2 3 4", "d:2026-03-03 1 3", "buy:2026-03-02 1 3 9"];
        clients.resp.run_all(lines.map(|line| format!("SETBITS {line}"))).await;
        clients
    }

    pub(super) fn cli(&self, arguments: &[&str]) -> Cli {
        self.router.cli(arguments)
    }

    /// What a command prints, and the CSV and the SVG that it writes.
    pub(super) async fn outputs(&self, command: Cli) -> [String; 3] {
        let files = [self.folder.join("out.csv"), self.folder.join("out.svg")];
        let stdout = command.args(["--csv", &files[0], "--svg", &files[1]]).ok().await;
        let [csv, svg] = files.map(|path| fs::read_to_string(path).unwrap());
        [stdout, csv, svg]
    }
}

/// A table's lines, with single spaces between their words.
pub(super) fn words(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[tokio::test]
async fn query_counts_lists_stores_and_explains() {
    let mut clients = Clients::with_three_days().await;
    let gone = "d:2026-03-01 & ~d:2026-03-02";
    assert_eq!(clients.cli(&["query", "count", gone]).ok().await, "2\n");
    assert_eq!(clients.cli(&["query", "count", gone, "--db", "1"]).ok().await, "0\n");
    assert_eq!(clients.cli(&["query", "list", "d:2026-03-01", "--start", "1", "--limit", "2"]).ok().await, "1\n2\n");
    let members = clients.cli(&["query", "list", gone, "--json"]).json().await;
    assert_eq!(members, json!({"members": [{"offset": 0}, {"offset": 1}]}));
    assert_eq!(clients.cli(&["query", "list", "nobody", "--json"]).json().await, json!({"members": []}));

    assert_eq!(clients.cli(&["query", "store", "gone", gone, "--ttl", "2h"]).ok().await, "2\n");
    assert!((7_000..=7_200).contains(&clients.resp.run("TTL gone").await.int()));

    let typo = clients.cli(&["query", "count", "gone | typo"]).output().await;
    assert_eq!(typo.stderr, "warning: 1 key is missing, and counted as empty: typo\n");
    let explained = clients.cli(&["query", "explain", "gone | typo", "--json"]).json().await;
    assert_eq!((&explained["count"], &explained["missing"]), (&json!(2), &json!({"count": 1, "keys": ["typo"]})));
    assert!(clients.cli(&["query", "explain", "gone | typo"]).ok().await.ends_with("Missing keys: 1\n  typo\n"));

    let csv = clients.folder.write("kept.csv", "earlier");
    for form in ["count", "list"] {
        let error = clients.cli(&["query", form, "a & & b", "--csv", &csv]).fails().await;
        assert_eq!(error, "error: expected a key, a function, ~ or (, at column 5: a & <HERE>& b\n");
        assert_eq!(fs::read_to_string(&csv).unwrap(), "earlier");
    }
}

#[tokio::test]
async fn a_list_and_a_store_name_a_mistyped_key_or_dictionary() {
    let mut clients = Clients::open().await;
    clients.resp.run_all(["BITDICT MARK users paid 1 ann bob", "BITDICT MARK users unsubscribed 1 bob"]).await;
    let run = async |arguments: &[&str]| {
        let output = clients.cli(&["query"]).args(arguments).output().await;
        (output.stderr.clone(), output.ok())
    };
    let (right, typo) = ("paid & ~unsubscribed", "paid & ~unsubscibed");
    let warning = "warning: 1 key is missing, and counted as empty: unsubscibed\n";
    assert_eq!(run(&["list", right, "--dictionary", "users"]).await, (String::new(), "0\tann\n".into()));
    assert_eq!(run(&["store", "out", right]).await, (String::new(), "1\n".into()));
    assert_eq!(run(&["list", typo]).await, (warning.into(), "0\n1\n".into()));
    assert_eq!(run(&["list", typo, "--json", "--csv", &clients.folder.join("out.csv")]).await.0, warning);
    assert_eq!(run(&["store", "unsubscibed", typo]).await, (warning.into(), "2\n".into()));

    let (warning, members) = run(&["list", right, "--dictionary", "usres"]).await;
    assert_eq!(warning, "warning: the dictionary is missing, so no member has a name: usres\n");
    assert_eq!(members, "0\t\n");
    let many = r#""\xff" | any(days(d:%F, 2000-01-01, 2019-12-31)) | paid"#;
    assert_eq!(run(&["list", many]).await.0, run(&["count", many]).await.0);
    assert!(run(&["list", "paid", "--db", "1"]).await.0.ends_with(": paid\n"));
}

#[tokio::test]
async fn each_report_has_the_same_figures_in_every_form() {
    let clients = Clients::with_three_days().await;
    let actives = || clients.cli(&["actives", "d:%F"]).args(RANGE);
    let [table, csv, svg] = clients.outputs(actives()).await;
    assert_eq!(words(&table)[3..6], ["2026-03-01 4 4 4 100%", "2026-03-02 3 5 5 60.0%", "2026-03-03 1 5 5 20.0%"]);
    assert!(csv.ends_with("\"2026-03-03\",1,5,5,0.2\n") && svg.contains(">Stickiness 20.0%<"), "{csv}{svg}");
    let json = actives().args(["--json"]).json().await;
    assert_eq!(json["days"][1], json!({"date": "2026-03-02", "dau": 3, "wau": 5, "mau": 5, "stickiness": 0.6}));
    assert_eq!((&json["total"], &json["missing"]["count"]), (&json!(5), &json!(29)));

    let retention = || clients.cli(&["retention", "d:%F", "--first-seen"]).args(RANGE);
    let [table, csv, svg] = clients.outputs(retention()).await;
    assert_eq!(words(&table)[3..6], ["2026-03-01 4 100% 50.0% 25.0%", "2026-03-02 1 100% 0%", "2026-03-03 0 -"]);
    assert!(csv.contains("\"2026-03-02\",1,\"false\",1,0,\"\"\n") && svg.contains(">25.0%<"), "{csv}{svg}");
    assert_eq!(retention().args(["--json"]).json().await["cohorts"][0]["retained"], json!([4, 2, 1]));
    assert_eq!(words(&retention().args(["--period", "week"]).ok().await)[3], "2026-03-01 5 100%*");

    let funnel = || clients.cli(&["funnel", "d:%F", "buy:%F", "--window-days", "2"]).args(RANGE);
    let [table, csv, svg] = clients.outputs(funnel()).await;
    assert_eq!(words(&table)[3..], ["d:%F 5 100% 100%", "buy:%F 1 20.0% 20.0%"]);
    assert!(csv.ends_with("\"buy:%F\",1,0.2,0.2\n") && svg.contains(">20.0% of step 1<"), "{csv}{svg}");
    assert_eq!(funnel().args(["--json", "--filter", "~d:2026-03-03"]).json().await["steps"][1]["users"], 0);

    let overlap = || clients.cli(&["overlap", "d:2026-03-01", "d:2026-03-02"]);
    let [table, csv, svg] = clients.outputs(overlap()).await;
    assert_eq!(words(&table)[3..6], ["1. d:2026-03-01 4", "2. d:2026-03-02 3", "1 and 2 2 5 40.0%"]);
    assert!(csv.ends_with(",4,3,2,5,0.4\n") && svg.contains(">40.0%<"), "{csv}{svg}");
    assert_eq!(overlap().args(["--json"]).json().await["jaccard"], 0.4);

    assert!(retention().args(["--color", "always"]).ok().await.contains("\x1b[48;5;"));
    assert!(funnel().args(["--color", "always"]).ok().await.contains('█'));
    let nowhere = clients.folder.join("no/such.svg");
    assert!(overlap().args(["--svg", &nowhere]).fails().await.contains(&format!("cannot write {nowhere}")));
    assert!(clients.cli(&["actives", "d:%F", "--from", "03/04/2026"]).fails().await.contains("YYYY-MM-DD"));
}

#[tokio::test]
async fn users_text_stays_text() {
    let mut clients = Clients::open().await;
    let markup = "\"</text><script>&\x1b[2J\"";
    for command in [clients.cli(&["query", "count", "=cmd", markup]), clients.cli(&["overlap", "=cmd", markup])] {
        let [table, csv, svg] = clients.outputs(command).await;
        assert!(![&table, &csv, &svg].iter().any(|text| text.contains('\x1b')), "{table}{csv}{svg}");
        assert!(csv.contains("\n\"'=cmd\","), "{csv}");
        assert!(svg.contains(r"&lt;/text&gt;&lt;script&gt;&amp;\u{1b}[2J") && !svg.contains("<script"), "{svg}");
    }

    let mark: [&[u8]; 8] = [b"BITDICT", b"MARK", b"users", b"seen", b"1", b"@SUM(1)", b"a\n\x1b[2J", b"\xff"];
    assert_eq!(clients.resp.call(&mark).await, Value::Int(3));
    let list = || clients.cli(&["query", "list", "seen", "--dictionary", "users"]);
    assert_eq!(list().ok().await, "0\t@SUM(1)\n1\ta\\n\\u{1b}[2J\n2\t\"\\xff\"\n");
    let members = &list().args(["--json"]).json().await["members"];
    assert_eq!((&members[1]["name"], &members[2]["name_bytes"]), (&json!("a\n\x1b[2J"), &json!([255])));
    let csv = clients.folder.join("names.csv");
    assert_eq!(list().args(["--csv", &csv]).ok().await, "3\n");
    assert!(fs::read_to_string(csv).unwrap().starts_with("\"offset\",\"name\"\n0,\"'@SUM(1)\"\n"));
}

#[tokio::test]
async fn the_demo_can_be_run_again_and_touches_only_its_own_keys() {
    let mut clients = Clients::open().await;
    clients.resp.run_all(["SET demo:mine kept", "SET taken:pro kept"]).await;
    let (charts, demo) = (clients.folder.join("charts"), |flags: &[&str]| clients.router.cli(["demo"]).args(flags));

    let first = demo(&["--users", "2000", "--charts", &charts]).ok().await;
    assert!(["actives", "retention", "funnel", "overlap"].iter().all(|name| {
        first.contains(&format!("$ bitshard {name} demo:")) && Path::new(&format!("{charts}/{name}.svg")).is_file()
    }));
    let other = demo(&["--users", "3000", "--seed", "2", "--json"]).json().await;
    assert!(other["reports"].as_object().unwrap().values().all(|report| report["missing"]["count"] == 0), "{other}");
    assert_eq!(demo(&["--users", "2000"]).ok().await, first);
    let signups = ["BITQUERY", "COUNT", "one(days(demo:signup:%F, 2026-01-01, 2026-03-31))"];
    assert_eq!(clients.resp.call(&signups).await, Value::Int(1_600));

    for flags in [&["--prefix", "taken:"][..], &["--prefix", "taken:", "--remove"]] {
        assert!(demo(flags).fails().await.contains("keys that the demo did not write"));
    }
    assert_eq!(demo(&["--remove", "--json"]).json().await["removed"], other["keys"]);
    assert_eq!(clients.resp.run("DBSIZE").await, Value::Int(2));
}
