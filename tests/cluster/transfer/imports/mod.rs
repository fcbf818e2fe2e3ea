//! Imports the files in this folder, which are as other tools write them.
//!
//! In `cases.json`, a case's name starts with its file's. `members` is every key that the import must leave, with its
//! offsets or, under `--dictionary d`, its names. The import must print `says`, or else fail with `refused_with`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::up;

#[tokio::test]
async fn files_of_other_tools_give_their_members_or_name_the_cause() {
    let (router, _folder) = up().await;
    let mut client = router.resp().await;
    let cases: BTreeMap<String, Value> = serde_json::from_str(include_str!("cases.json")).unwrap();
    for (name, case) in cases {
        client.run("FLUSHALL").await;
        let file = name.split(' ').next().unwrap();
        let path = format!("{}/cluster/transfer/imports/{file}", env!("CARGO_MANIFEST_DIR"));
        let flags = case["flags"].as_str().unwrap();
        let output = router.cli(["import", &path]).args(flags.split(' ')).output().await;
        let printed = format!("{}{}", output.stderr, String::from_utf8_lossy(&output.stdout));
        assert_eq!(output.status.success(), case["refused_with"].is_null(), "{name}: {printed}");
        let words = case["refused_with"].as_str().or(case["says"].as_str());
        assert!(words.map_or(output.stderr.is_empty(), |words| printed.contains(words)), "{name}: {printed}");

        let members = case["members"].as_object().cloned().unwrap_or_default();
        let dictionary = if flags.contains("--dictionary") { &["--dictionary", "d"][..] } else { &[] };
        for (key, expected) in &members {
            let exported = router.cli(["export", "--key", key]).args(dictionary).ok().await;
            assert_eq!(&json!(Vec::from_iter(exported.lines())), expected, "{name}: {key}");
        }
        let keys = client.run("DBSIZE").await.int() - client.run("EXISTS d").await.int();
        assert_eq!(keys, members.len() as i64, "{name}");
    }
}
