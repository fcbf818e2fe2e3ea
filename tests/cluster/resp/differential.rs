//! Sends the same random pipelines to two servers, and compares every reply: a cluster and a live Redis, or two clusters
//! of which one spreads every key.
//!
//! `SEEDS=100..200` tries others than the usual ones.

use std::ops::Range;

use bitshard_tests::{Redis, Resp, Router, Value};

use super::{
    cases::show,
    info,
    random::{Command, Random, Variety},
    up,
};

const PIPELINES: usize = 40;
/// Two servers that were told the same lifetime start it at different instants.
const CLOCK_SLACK_SECONDS: u64 = 100;

#[tokio::test]
#[ignore = "needs redis-server 8.8: run tests/checks/redis-answers"]
async fn redis_agrees_on_random_pipelines() {
    let (router, redis) = tokio::join!(up(), Redis::start(&[]));
    let version = info(&mut redis.resp().await, "server", "redis_version").await.unwrap();
    assert!(version.starts_with("8.8."), "redis-server is {version}");
    let pair = async || [router.resp().await, redis.resp().await];
    compare(0..12, Variety::Chunks, pair).await;
    spread_everything(&router).await;
    compare(12..18, Variety::Stripes, pair).await;
}

#[tokio::test]
async fn spreading_every_key_changes_no_reply() {
    let (spread, whole) = tokio::join!(up(), up());
    spread_everything(&spread).await;
    compare(0..3, Variety::StripesAndOwnCommands, async || [spread.resp().await, whole.resp().await]).await;
    assert!(spread.http.metric("bitshard_router_transactions_total", &[]).await > 1000.0);
}

async fn spread_everything(router: &Router) {
    let commands = [&["BITSPREAD", "ADD", ""][..], &["SELECT", "1"], &["BITSPREAD", "ADD", ""]];
    assert!(router.resp().await.pipeline(&commands).await.iter().all(|reply| *reply == Value::ok()));
}

/// `connect` gives a connection to the server under test, and one to the server that is right.
async fn compare(usual_seeds: Range<u64>, variety: Variety, connect: impl AsyncFn() -> [Resp; 2]) {
    let chosen = std::env::var("SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..12");
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in chosen.unwrap_or(usual_seeds) {
        let mut random = Random(fastrand::Rng::with_seed(seed), variety);
        let [mut ours, mut theirs] = connect().await;
        for client in [&mut ours, &mut theirs] {
            assert_eq!(client.run_all([&format!("HELLO {}", 2 + seed % 2), "FLUSHALL"]).await[1], Value::ok());
        }
        for _ in 0..PIPELINES {
            let commands = pipeline(&mut random);
            let (got, expected) = tokio::join!(exchange(&mut ours, &commands), exchange(&mut theirs, &commands));
            let Some(at) = (0..commands.len()).find(|&at| !agree(&commands[at], &got[at], &expected[at])) else {
                continue;
            };
            let history: Vec<_> = commands[..=at].iter().map(spell).collect();
            let [got, expected] = [&got[at], &expected[at]].map(|reply| reply.escape_ascii().to_string());
            panic!("seed {seed}:\n{}\ngot:      {got:.500}\nexpected: {expected:.500}", history.join("\n"));
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server 8.8: run tests/checks/redis-answers"]
async fn redis_agrees_on_arities_and_key_positions() {
    let (router, redis) = tokio::join!(up(), Redis::start(&[]));
    let (mut ours, mut theirs) = (router.resp().await, redis.resp().await);
    let mut compared = 0;
    for name in ours.run("COMMAND LIST").await.array() {
        let question = ["COMMAND", "INFO", name.text()];
        let (got, expected) = (ours.call(&question).await, theirs.call(&question).await);
        if let Value::Array(expected) = &expected.array()[0] {
            let outline = |info: &[Value]| [0, 1, 3, 4, 5].map(|field| show(&info[field]));
            assert_eq!(outline(got.array()[0].array()), outline(expected));
            compared += 1;
        }
    }
    assert!(compared > 60, "only {compared} commands are Redis's");
}

fn pipeline(random: &mut Random) -> Vec<Command> {
    let mut commands = Vec::new();
    for _ in 0..random.0.usize(1..60) {
        match random.0.u8(0..30) {
            0..=1 => commands.push(random.inexact_command()),
            4 if random.0.u8(..3) == 0 => commands.push(["SWAPDB", "0", "1"].map(Vec::from).into()),
            5 => commands.extend(random.comparison()),
            kind @ (2 | 3) => {
                commands.push(vec!["MULTI".into()]);
                for _ in 0..random.0.usize(0..6) {
                    // Keys that share a slot make a transaction one step, which is another path through the router.
                    let tag = |word: Vec<u8>| match word[..] {
                        [letter @ b'a'..=b'f'] if kind == 3 => [&b"{t}"[..], &[b'a' + letter % 3]].concat(),
                        _ => word,
                    };
                    commands.push(random.command().into_iter().map(tag).collect());
                }
                commands.push(vec![if random.0.u8(0..8) == 0 { "DISCARD" } else { "EXEC" }.into()]);
            }
            _ => commands.push(random.command()),
        }
    }
    commands
}

async fn exchange(client: &mut Resp, commands: &[Command]) -> Vec<Vec<u8>> {
    let encoded: Vec<_> = commands.iter().map(|command| Resp::encode(command)).collect();
    client.send_raw(&encoded.concat()).await.unwrap();
    let mut replies = Vec::new();
    for _ in commands {
        replies.push(client.read_raw().await.unwrap());
    }
    replies
}

fn agree(command: &Command, got: &[u8], expected: &[u8]) -> bool {
    let within = |slack: u64| {
        let time = |reply: &[u8]| str::from_utf8(reply).ok()?.trim_end().strip_prefix(':')?.parse::<u64>().ok();
        time(got).zip(time(expected)).is_some_and(|(got, expected)| got.abs_diff(expected) <= slack)
    };
    let sorted_lines = |reply: &[u8]| {
        let mut lines: Vec<_> = reply.split(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
        lines.sort();
        lines
    };
    got == expected
        || match &command[0][..] {
            b"KEYS" => sorted_lines(got) == sorted_lines(expected),
            b"TTL" | b"EXPIRETIME" => within(CLOCK_SLACK_SECONDS),
            b"PTTL" | b"PEXPIRETIME" => within(CLOCK_SLACK_SECONDS * 1000),
            _ => false,
        }
}

fn spell(command: &Command) -> String {
    let word = |word: &Vec<u8>| match word.len() {
        0 | 25.. => format!("<{} bytes>", word.len()),
        _ => word.escape_ascii().to_string(),
    };
    command.iter().map(word).collect::<Vec<_>>().join(" ")
}
