//! Runs every file in `tests/cases`. Another test is another text file.
//!
//! A line is a command as redis-cli takes it, then ` => ` and the answer. An answer that ends in `…` gives only its
//! beginning, and one that starts with `any order` is compared sorted. Each file starts from an empty store, on one
//! connection. The files in `extensions` hold what Redis cannot answer; all the others hold Redis 8.8's answers.

use std::{collections::BTreeSet, fs, path::Path};

use bitshard_tests::{Redis, Resp, Value};

use super::up;

#[tokio::test]
async fn redis_cases_pass_through_three_shards() {
    let router = up().await;
    // The cases cross shards only if their usual keys do.
    let plan = router.resp().await.call(&["BITQUERY", "EXPLAIN", "any(a, b, c, d, e, f)"]).await;
    let shards = plan.field("shards").array();
    assert!(shards.len() > 1);
    run_folder(&router.resp_address, "cases").await;
}

#[tokio::test]
async fn extension_cases_pass_through_three_shards() {
    run_folder(&up().await.resp_address, "cases/extensions").await;
}

#[tokio::test]
#[ignore = "needs redis-server 8.8: run tests/checks/redis-answers"]
async fn redis_agrees_with_the_cases() {
    run_folder(&Redis::start(&[]).await.address, "cases").await;
}

async fn run_folder(address: &str, folder: &str) {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let files: BTreeSet<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in files {
        let script = fs::read_to_string(&file).unwrap();
        for pipelined in [false, true] {
            let manner = if pipelined { " (pipelined)" } else { "" };
            let wrong = run_script(address, &script, pipelined).await;
            failures.extend(wrong.iter().map(|failure| format!("{}:{failure}{manner}", file.display())));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Describes the lines that got a wrong answer.
async fn run_script(address: &str, script: &str, pipelined: bool) -> Vec<String> {
    let lines = script.lines().zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let steps: Vec<_> = lines.map(|(line, number)| (number, line.split_once(" => ").expect(line))).collect();
    let mut client = Resp::connect(address).await;
    assert_eq!(client.run("FLUSHALL").await, Value::ok());
    let mut failures = Vec::new();
    for batch in steps.chunks(if pipelined { steps.len() } else { 1 }) {
        let commands: String = batch.iter().map(|(_, (command, _))| format!("{command}\r\n")).collect();
        client.send_raw(commands.as_bytes()).await.unwrap();
        for (number, (command, expected)) in batch {
            let mut reply = client.read().await.unwrap();
            let sorted = expected.strip_prefix("any order ");
            if let (Some(_), Value::Array(items)) = (sorted, &mut reply) {
                items.sort_by_key(show);
            }
            let (expected, got) = (sorted.unwrap_or(expected), show(&reply));
            if !expected.strip_suffix('…').map_or(got == expected, |start| got.starts_with(start)) {
                failures.push(format!("{number}: {command}\n  expected {expected}\n  got      {got:.600}"));
            }
        }
    }
    failures
}

pub fn show(value: &Value) -> String {
    let join = |items: Vec<String>| items.join(", ");
    match value {
        Value::Simple(text) | Value::Double(text) => text.clone(),
        Value::Error(text) => format!("(error) {}", text.trim_end()),
        Value::Int(number) => number.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Nil => "(nil)".to_owned(),
        Value::Bulk(bytes) | Value::Verbatim(bytes) => {
            let escape = |&byte: &u8| match byte {
                0x07 => r"\a".to_owned(),
                0x08 => r"\b".to_owned(),
                b'\'' => "'".to_owned(),
                _ => byte.escape_ascii().to_string(),
            };
            format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
        }
        Value::Array(items) | Value::Set(items) => format!("[{}]", join(items.iter().map(show).collect())),
        Value::Map(fields) => {
            format!("{{{}}}", join(fields.iter().map(|(name, value)| show(name) + ": " + &show(value)).collect()))
        }
    }
}
