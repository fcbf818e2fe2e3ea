//! Real Redis clients, unchanged. `tests/checks/other-clients` runs these.

use std::{collections::BTreeSet, fs};

use bitshard_tests::{Cli, Folder, Launch, Resp, Router, Value};

use super::up;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/resp/clients");

fn program(name: &str, arguments: &[&str]) -> Cli {
    Cli::with(arguments, Launch::default().program(name))
}

fn port(router: &Router) -> &str {
    router.resp_address.rsplit(':').next().unwrap()
}

#[tokio::test]
#[ignore = "needs redis-cli and python3"]
async fn redis_cli_pipes_scans_and_converses() {
    let router = up().await;
    let cli = |arguments: &[&str]| program("redis-cli", &["-p", port(&router)]).args(arguments);
    let keys: BTreeSet<_> = (0..300).map(|n| format!("user:{n}")).collect();
    let mut input: Vec<u8> = keys.iter().flat_map(|key| format!("SETBIT {key} 7 1\n").into_bytes()).collect();
    input.extend(Resp::encode(&["SET", "other", "two\r\nlines"]));
    assert!(cli(&["--pipe"]).stdin(input).ok().await.contains("errors: 0, replies: 301"));

    let scanned = cli(&["--scan", "--pattern", "user:*"]).ok().await;
    assert_eq!(scanned.lines().map(str::to_owned).collect::<BTreeSet<_>>(), keys);
    assert_eq!(cli(&["-3", "GET", "other"]).ok().await, "two\r\nlines\n");

    program("python3", &[&format!("{PROGRAMS}/terminal.py"), port(&router)]).ok().await;
    assert_eq!(router.resp().await.run("GETBIT typed 100").await, Value::Int(1));
}

#[tokio::test]
#[ignore = "needs redis-benchmark"]
async fn redis_benchmark_runs_without_a_warning() {
    let router = up().await;
    let benchmark = |arguments: &[&str]| {
        program("redis-benchmark", &["-p", port(&router), "-q", "-n", "1280", "-c", "10"]).args(arguments).output()
    };
    for output in [
        benchmark(&["-t", "ping,set,get", "-r", "100"]).await,
        benchmark(&["-P", "16", "BITFIELD", "counter", "INCRBY", "u32", "0", "1"]).await,
    ] {
        assert_eq!(output.stderr, "");
        assert!(output.ok().contains("requests per second"));
    }
    assert_eq!(router.resp().await.run("BITFIELD_RO counter GET u32 0").await.ints(), [1280]);
}

#[tokio::test]
#[ignore = "needs python3 with tests/requirements.txt and bitmapist"]
async fn python_libraries_work() {
    let router = up().await;
    let output = program("python3", &[&format!("{PROGRAMS}/libraries.py"), port(&router)]).ok().await;
    assert!(output.ends_with("limits\npottery\nbitmapist\n"), "{output}");
}

#[tokio::test]
#[ignore = "needs node and npm"]
async fn javascript_libraries_work() {
    let (router, folder) = (up().await, Folder::new());
    for file in ["package.json", "libraries.mjs"] {
        fs::copy(format!("{PROGRAMS}/{file}"), folder.join(file)).unwrap();
    }
    program("npm", &["install", "--prefix", &folder.join(""), "--no-audit", "--no-fund", "--ignore-scripts"])
        .ok()
        .await;
    let output = program("node", &[&folder.join("libraries.mjs"), port(&router)]).ok().await;
    assert!(output.ends_with("bloomfilter-redis\n"), "{output}");
}
