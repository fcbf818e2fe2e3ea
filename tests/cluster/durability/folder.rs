//! Folders that are damaged, locked, from a later release, or from the first.

use std::{
    fs::{self, File},
    io,
    net::TcpListener,
    path::{Path, PathBuf},
};

use bitshard_tests::{Cli, Cluster, Folder, Launch, Router, Value, wait_until};
use flate2::read::GzDecoder;

use crate::{assert_holds, noise, set};

/// Unpacks what is gzipped.
fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_folder(&from, &to);
        } else if from.extension().is_some_and(|extension| extension == "gz") {
            io::copy(&mut GzDecoder::new(File::open(from).unwrap()), &mut File::create(to.with_extension("")).unwrap())
                .unwrap();
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

type Harm<'a> = &'a dyn Fn(&Path);

fn node_on(data: &Path) -> Cli {
    Cli::new(["node", "--listen", "127.0.0.1:0", "--data", data.to_str().unwrap()])
}

fn log_files(data: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(data.join("log")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some());
    files.sort();
    files
}

fn change(file: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    edit(&mut bytes);
    fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn damage_stops_a_node_with_the_name_of_the_file() {
    let mut cluster = Cluster::start(1, 1).await;
    let (mut client, data) = (cluster.resp().await, cluster.nodes[0].data.clone());
    let first = log_files(&data).remove(0);
    for _ in 0..40 {
        set(&mut client, "large", &noise(0, 1 << 20)).await;
    }
    wait_until("the log to be purged", async || !first.exists()).await;
    for _ in 0..9 {
        set(&mut client, "large", &noise(1, 1 << 20)).await;
    }
    cluster.nodes[0].stop().await;

    let log = log_files(&data)[0].strip_prefix(&data).unwrap().to_str().unwrap().to_owned();
    let flip = |file: &Path| change(file, |bytes| *bytes.iter_mut().nth_back(20).unwrap() ^= 1);
    let cut = |file: &Path| change(file, |bytes| bytes.truncate(bytes.len() - 9));
    let remove = |file: &Path| fs::remove_file(file).unwrap();
    let later = |file: &Path| change(file, |bytes| bytes[8] = 3);
    for name in ["identity", "map", "snapshot", &log] {
        let harms: [(Harm, &str); 4] =
            [(&flip, "damaged"), (&cut, "damaged"), (&remove, ""), (&later, "format version 3")];
        for (harm, complaint) in &harms[..if name == log { 2 } else { 4 }] {
            let copy = Folder::new();
            copy_folder(&data, copy.path());
            harm(&copy.path().join(name));
            let said = node_on(copy.path()).fails().await;
            assert!(said.contains(&copy.join(name)) && said.contains(complaint), "{name}: {said}");
        }
    }
    log_files(&data).iter().for_each(|file| remove(file));
    assert!(node_on(&data).fails().await.contains(".wal is damaged: it is missing"));
}

#[tokio::test]
async fn a_log_that_has_lost_its_end_stops_the_node_until_the_loss_is_accepted() {
    let halve = |file: &Path| change(file, |bytes| bytes.truncate(bytes.len() / 2));
    let empty = |file: &Path| change(file, Vec::clear);
    let remove = |file: &Path| fs::remove_file(file).unwrap();
    // The values that are written, the harm to the newest file, and the values that are left. The first file has four
    // values, but the entry that installs the fourth is in the second.
    let cases: [(u64, Harm, u64); 4] = [(7, &halve, 5), (7, &empty, 3), (7, &remove, 3), (3, &remove, 0)];
    for (written, harm, left) in cases {
        let mut cluster = Cluster::start(1, 1).await;
        let (mut client, data) = (cluster.resp().await, cluster.nodes[0].data.clone());
        for key in 0..written {
            set(&mut client, &format!("key:{key}"), &noise(key, 1 << 20)).await;
        }
        cluster.nodes[0].stop().await;
        let newest = log_files(&data).pop().unwrap();
        harm(&newest);
        let said = node_on(&data).fails().await;
        assert!(said.contains(newest.to_str().unwrap()) && said.contains("--accept-log-loss"), "{said}");

        cluster.nodes[0].launch = Launch::default().flags(["--accept-log-loss"]);
        cluster.nodes[0].start();
        wait_until("it to serve", async || client.run("DBSIZE").await == Value::Int(left as i64)).await;
        set(&mut client, "later", b"kept").await;
        cluster.nodes[0].launch = Launch::default();
        cluster.nodes[0].restart();
        assert_holds(&mut client, "later", b"kept").await;
        for key in 0..left {
            assert_holds(&mut client, &format!("key:{key}"), &noise(key, 1 << 20)).await;
        }
    }
}

#[tokio::test]
async fn a_shard_that_has_lost_the_entries_of_a_resize_owns_what_the_map_says() {
    for damaged in [0, 1] {
        let mut cluster = Cluster::start(2, 1).await;
        let (mut client, keys) = (cluster.resp().await, Vec::from_iter((0..40).map(|key| format!("key:{key}"))));
        client.run_all(keys.iter().map(|key| format!("SET {key} old"))).await;
        let log = log_files(&cluster.nodes[damaged].data).remove(0);
        let bytes_before = fs::metadata(&log).unwrap().len() as usize;
        let third = cluster.add_node();
        cluster.apply(&[vec![0], vec![1], vec![third]]).await;
        let moved = cluster.key_on(2, "key").await;
        client.run(&format!("SET {moved} new")).await;
        cluster.nodes[damaged].stop().await;
        change(&log, |bytes| bytes.truncate(bytes_before));
        cluster.nodes[damaged].launch = Launch::default().flags(["--accept-log-loss"]);
        cluster.nodes[damaged].start();
        cluster.nodes[damaged].logged("owns the slots that the map gives it").await;

        let (count, file) = (client.run("DBSIZE").await, cluster.folder.join("backup"));
        cluster.cli(["backup", &file]).ok().await;
        cluster.apply(&[vec![0]]).await;
        client.run("FLUSHALL").await;
        cluster.cli(["restore", &file]).ok().await;
        assert_eq!(client.run_all(["DBSIZE".into(), format!("GET {moved}")]).await, [count, Value::bulk("new")]);
    }
}

#[tokio::test]
async fn a_loss_is_noticed_after_a_kill_too() {
    let mut cluster = Cluster::start(1, 1).await;
    let (mut client, data) = (cluster.resp().await, cluster.nodes[0].data.clone());
    set(&mut client, "key", &noise(0, 1 << 20)).await;
    // The first change of the reach may have been on its way before the write.
    for _ in 0..2 {
        let before = fs::read(data.join("reach")).ok();
        set(&mut client, "other", b"value").await;
        wait_until("the reach to be recorded", async || fs::read(data.join("reach")).ok() != before).await;
    }
    cluster.nodes[0].kill();
    let log = log_files(&data).remove(0);
    change(&log, |bytes| bytes.truncate(bytes.len() / 2));
    assert!(node_on(&data).fails().await.contains(&format!("{} is damaged", log.display())));
}

#[tokio::test]
async fn a_locked_folder_and_a_port_in_use_are_named() {
    let cluster = Cluster::start(1, 1).await;
    let data = &cluster.nodes[0].data;
    assert!(node_on(data).fails().await.contains(&format!("{} is locked", data.display())));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, folder) = (taken.local_addr().unwrap().to_string(), Folder::new());
    let said = Cli::new(["node", "--listen", &address, "--data", &folder.join("data")]).fails().await;
    assert!(said.contains(&address) && said.contains("in use"), "{said}");
}

/// Returns a cluster on a fixture's folder, and one that has restored its backup. `tests/fixtures/README.md` says how each
/// fixture was made. None may ever be changed or removed.
async fn open_fixture(name: &str) -> [Router; 2] {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name);
    let (folder, empty) = (Folder::new(), Folder::new());
    copy_folder(&fixture.join("data"), &folder.path().join("data"));
    let (reopened, restored) =
        (Router::up(&folder, Launch::default()).await, Router::up(&empty, Launch::default()).await);
    restored.cli(["restore", fixture.join("backup").to_str().unwrap()]).ok().await;
    [reopened, restored]
}

/// Checks the keys that every fixture has.
async fn assert_has_first_kinds(router: &Router, keys: i64) {
    let mut client = router.resp().await;
    for generation in ["old", "new"] {
        let mut ask = async |command: &str| client.run(&command.replace('@', generation)).await;
        assert_eq!(ask("GET @:text").await, Value::bulk("hello"));
        assert_eq!(ask("PEXPIRETIME @:text").await, Value::Int(32_503_680_000_000));
        assert_eq!(ask("BITRANGEINTARRAY @:sparse 0 -1").await.ints(), [7, 65_536, 4_294_967_295]);
        assert_eq!(ask("BITCOUNT @:runs").await, Value::Int(199_001));
        assert_eq!(ask("GET @:dense").await, Value::bulk("bitshard".repeat(1200)));
        assert_eq!(ask("BITCOUNT @:union").await, Value::Int(199_003));
        assert_eq!(ask("BITFIELD_RO @:fields GET i16 #3").await.ints(), [-5]);
        assert_eq!(
            ask("BITDICT RESOLVE @:names 0 1 2").await.array(),
            [Value::bulk("ann"), Value::Nil, Value::bulk("cy")]
        );
        assert_eq!(ask("EXISTS @:deleted").await, Value::Int(0));
    }
    assert_eq!(
        client.run_all(["DBSIZE", "SELECT 9", "GET elsewhere"]).await,
        [Value::Int(keys), Value::ok(), Value::bulk("9")]
    );
    assert_eq!(client.run("SETBIT fresh 1 1").await, Value::Int(0));
}

#[tokio::test]
async fn what_format_1_stored_still_opens() {
    for router in open_fixture("format-1").await {
        assert_has_first_kinds(&router, 14).await;
    }
}

#[tokio::test]
async fn what_format_2_stored_still_opens() {
    let routers = open_fixture("format-2").await;
    for router in &routers {
        assert_has_first_kinds(router, 34).await;
        let mut client = router.resp().await;
        for generation in ["old", "new"] {
            let mut ask = async |command: &str| client.run(&command.replace('@', generation)).await;
            assert_eq!(ask("GET @:large").await, Value::bulk("segments".repeat(5000)));
            assert_eq!(ask("GET @:counter").await, Value::bulk("40.5"));
            assert_eq!(ask("BITDICT OF @:named").await.array(), [Value::bulk(format!("{generation}:names"))]);
            assert_eq!(ask("BITNUM GET @:whole 0 1 4294967295").await.ints(), [i64::MIN, 0, i64::MAX]);
            assert_eq!(ask("BITRANGEINTARRAY spread:@:bits 0 -1").await.ints(), [1, 300_000, 90_000_000]);
            assert_eq!(ask("PEXPIRETIME spread:@:bits").await, Value::Int(32_503_680_000_000));
            assert_eq!(ask("BITCOUNT spread:@:stored").await, Value::Int(3));
            let money = ask("BITNUM GET spread:@:money 1 2 90000000").await;
            assert_eq!(money.array(), [Value::bulk("-0.05"), Value::Nil, Value::bulk("20.00")]);
            assert_eq!(ask("MGET @:a @:b @:c").await.array(), ["1", "2", "3"].map(Value::bulk));
        }
    }
    let explain = ["query", "explain", "spread:old:bits | spread:new:stored", "--json"];
    assert_eq!(routers[0].cli(explain).json().await["spread_keys"], 2);
}
