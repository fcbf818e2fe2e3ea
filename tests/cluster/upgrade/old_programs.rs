//! The first release's command line, backups and Rust example, against a cluster of this release.

use bitshard_tests::{Cli, Cluster, Folder, Launch, Router, Value};
use serde_json::Value as Json;

use super::first_release;
use crate::{assert_holds, grpc::EXAMPLE_OUTPUT, noise, set};

fn old_cli(router: &Router, line: &str) -> Cli {
    let launch = Launch::default().program(first_release("bitshard")).env("BITSHARD_SERVER", &router.grpc_address);
    Cli::with(line.split(' '), launch)
}

fn only_adds_fields(old: &Json, new: &Json) -> bool {
    match (old, new) {
        (Json::Object(old), Json::Object(new)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| only_adds_fields(old, new)))
        }
        (Json::Array(old), Json::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| only_adds_fields(old, new))
        }
        _ => old == new,
    }
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn the_old_command_line_works() {
    let cluster = Cluster::start(2, 1).await;
    let router = &cluster.routers[0];
    let events = "user,at\nann,2026-03-01T10:00:00Z\nbob,2026-03-01T11:00:00Z\nann,2026-03-02T08:00:00Z\n";
    let import = "import --id-column user --time-column at --key-pattern day:%F --dictionary users --json";
    assert_eq!(old_cli(router, import).stdin(events).json().await["new_bits"], 3);
    assert_eq!(old_cli(router, "export --dictionary users --key day:2026-03-01").ok().await, "ann\nbob\n");
    for line in ["query count day:2026-03-01&day:2026-03-02", "actives day:%F --from 2026-03-01 --to 2026-03-02"] {
        assert_eq!(old_cli(router, line).ok().await, router.cli(line.split(' ')).ok().await, "{line}");
    }
    let retention = "retention day:%F --from 2026-03-01 --to 2026-03-02 --json";
    let (old, new) = (old_cli(router, retention).json().await, router.cli(retention.split(' ')).json().await);
    assert!(only_adds_fields(&old, &new), "{old} became {new}");
    let by_nodes = format!("cluster status --json --nodes {}", cluster.nodes[1].address);
    for line in ["cluster status --json", &by_nodes] {
        let status = old_cli(router, line).json().await;
        assert_eq!(
            status["shards"].as_array().unwrap().iter().flat_map(|shard| shard["keys"].as_u64()).sum::<u64>(),
            3
        );
    }
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn an_old_backup_is_restored_by_either_command_line() {
    let folder = Folder::new();
    let source = Router::up(&folder, Launch::default().program(first_release("bitshard"))).await;
    let (mut client, large) = (source.resp().await, noise(0, 3 << 20));
    set(&mut client, "large", &large).await;
    client.run_all(["SET visits 41 PXAT 32503680000000", "BITDICT ASSIGN names ann bob"]).await;
    let (backup, second_backup) = (folder.join("backup"), folder.join("second-backup"));
    old_cli(&source, &format!("backup {backup}")).ok().await;

    let (first, second) = (Folder::new(), Folder::new());
    let (first, second) = (Router::up(&first, Launch::default()).await, Router::up(&second, Launch::default()).await);
    first.cli(["restore", &backup]).ok().await;
    old_cli(&first, &format!("backup {second_backup}")).ok().await;
    old_cli(&second, &format!("restore {second_backup}")).ok().await;
    for router in [first, second] {
        let mut client = router.resp().await;
        assert_holds(&mut client, "large", &large).await;
        let replies = client.run_all(["INCR visits", "PEXPIRETIME visits", "BITDICT SIZE names"]).await;
        assert_eq!(replies, [42, 32_503_680_000_000, 2].map(Value::Int));
    }
}

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn the_old_rust_example_works_as_it_was_built_and_rebuilt() {
    let router = Router::up(&Folder::new(), Launch::default()).await;
    for program in ["client", "rebuilt-client"] {
        let example =
            Cli::with([format!("http://{}", router.grpc_address)], Launch::default().program(first_release(program)));
        assert_eq!(example.ok().await, EXAMPLE_OUTPUT);
    }
}
