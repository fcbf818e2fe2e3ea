//! Getting data in and out: import, export, backup and restore.

mod backups;
mod imports;
mod migrate;
mod one_pass;
mod s3;

use std::{fs, io::Write};

use bitshard_tests::{Cli, Cluster, Folder, Launch, Load, Options, Router, Value};
use flate2::write::GzEncoder;
use roaring::RoaringBitmap;

use crate::{assert_holds, noise, set};

async fn up() -> (Router, Folder) {
    let folder = Folder::new();
    (Router::up(&folder, Launch::default()).await, folder)
}

#[tokio::test]
async fn events_in_any_form_give_the_same_daily_keys() {
    let (router, folder) = up().await;
    let csv = "user,at\nann,2026-03-01T22:30:00Z\nbob,2026-03-01T23:30:00Z\nann,2026-03-02T08:00:00Z\n";
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(csv.as_bytes()).unwrap();
    let forms = [
        csv.into(),
        gzip.finish().unwrap(),
        format!("Weekly export\r\n\r\n{}", csv.replace(',', ";").replace("user", "User").replace('\n', "\r\n\r\n"))
            .into(),
        csv.replace(',', "\t").into(),
        br#"{"user":"ann","at":1772404200}
            {"user":"bob","at":"2026-03-02 00:30:00+01:00"}
            {"at":1772438400000,"user":"ann"}"#
            .into(),
    ];
    for (form, bytes) in forms.into_iter().enumerate() {
        let flags = format!(
            "--id-column user --time-column at --key-pattern {form}:%F --time-zone Europe/Paris --dictionary users --json"
        );
        let import = || router.cli(["import"]).args(flags.split(' '));
        assert_eq!(import().args([folder.write("events", &bytes)]).json().await["new_bits"], 3, "form {form}");
        assert_eq!(import().stdin(bytes).json().await["new_bits"], 0, "form {form} again");
        let names = async |day: &str| {
            router.cli(["export", "--dictionary", "users", "--key", &format!("{form}:{day}")]).ok().await
        };
        assert_eq!([names("2026-03-01").await, names("2026-03-02").await], ["ann\n", "ann\nbob\n"], "form {form}");
    }
}

#[tokio::test]
async fn a_bad_row_is_reported_with_its_line_and_an_ambiguous_date_asks_for_a_format() {
    let (router, folder) = up().await;
    let file = folder.write("events.csv", "id,at\n1,03/04/2026\nx,05/04/2026\n3,05/04/2026\n");
    let import = || router.cli(["import", &file, "--id-column", "id", "--time-column", "at", "--key-pattern", "%F"]);
    assert!(import().fails().await.contains("--time-format"));
    assert!(import().args(["--time-format", "%d/%m/%Y"]).fails().await.contains("line 3"));
    let summary =
        import().args(["--time-format", "%d/%m/%Y", "--json", "--rejects", &folder.join("rejects")]).json().await;
    assert_eq!(
        (&summary["rejected"], &summary["keys"]),
        (&1.into(), &serde_json::json!({"2026-04-03": 1, "2026-04-05": 1}))
    );
    assert!(fs::read_to_string(folder.join("rejects")).unwrap().contains(r#""line":3"#));
}

#[tokio::test]
async fn every_export_reads_back_as_the_same_set() {
    let (router, folder) = up().await;
    let ids: RoaringBitmap =
        (0..100).map(|id| id * 1000).chain(700_000..800_000).chain((300_000..600_000).step_by(3)).collect();
    let list = ids.iter().map(|id| id.to_string()).collect::<Vec<_>>();
    router.cli(["import", "--key", "set"]).stdin(list.join(",")).ok().await;
    let export =
        async |format: &str| router.cli(["export", "--query", "set & ~none", "--format", format]).output().await.stdout;
    assert!(export("ids").await == (list.join("\n") + "\n").as_bytes());
    assert_holds(&mut router.resp().await, "set", &export("redis").await).await;
    let portable = export("roaring").await;
    assert_eq!(RoaringBitmap::deserialize_from(&portable[..]).unwrap(), ids);
    router.cli(["import", "--key", "copy", &folder.write("set.bin", portable)]).ok().await;
    assert_eq!(router.cli(["query", "count", "set ^ copy"]).ok().await, "0\n");
}

#[tokio::test]
async fn a_backup_of_a_serving_cluster_restores_into_another_size() {
    let (source, target) = (Cluster::start_with(3, 1, Options::patient()).await, Cluster::start(2, 1).await);
    let (mut client, file, large) = (source.resp().await, source.folder.join("backup"), noise(1, 3_000_000));
    let names: Vec<String> = (0..3000).map(|name| format!("user-{name}")).collect();
    client
        .run_all([format!("BITDICT ASSIGN names {}", names.join(" ")), "BITDICT FORGET names NAMES user-2999".into()])
        .await;
    client.run_all(["SET brief x PXAT 4102444800000", "SETBIT sparse 4294967295 1"]).await;
    set(&mut client, "large", &large).await;
    let load = Load::start(&source).await;
    let written = source.cli(["backup", &file, "--json"]).json().await;
    load.finish().await;

    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for broken in [&whole[..whole.len() - 1], &whole[..whole.len() / 2], &flipped] {
        assert!(target.cli(["restore", "-"]).stdin(broken).fails().await.contains("nothing was changed"));
    }
    assert!(target.status().await.shards.iter().all(|shard| shard.keys == 0));
    Cli::new(["restore", "--verify-only", &file]).ok().await;
    target.cli(["restore", &file]).ok().await;
    assert_eq!(target.status().await.shards.iter().map(|shard| shard.keys).sum::<u64>(), written["keys"]);
    let mut client = target.resp().await;
    assert_holds(&mut client, "large", &large).await;
    assert_eq!(client.run("BITDICT ASSIGN names user-2998 user-2999").await.ints(), [2998, 3000]);
    assert_eq!(
        client.run_all(["PEXPIRETIME brief", "BITPOS sparse 1"]).await,
        [4_102_444_800_000, 4_294_967_295].map(Value::Int)
    );
    assert!(target.cli(["restore", &file]).fails().await.contains("--replace"));
}

#[tokio::test]
async fn a_backup_that_misses_a_shard_leaves_no_file() {
    let mut cluster = Cluster::start_with(2, 1, Options::with_timeout("1s")).await;
    cluster.nodes[1].kill();
    assert!(cluster.cli(["backup", &cluster.folder.join("backup")]).fails().await.contains("shard 1"));
    assert!(!cluster.folder.path().join("backup").exists());
}
