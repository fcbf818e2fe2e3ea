//! Importing ids, and the unions of real bitmaps.

use std::{collections::BTreeSet, fmt::Write, fs, path::Path, process::Command, time::Duration};

use bitshard_tests::{Cli, Folder, Launch, Resp, Value};

use crate::{
    days::{USERS, set, union_by_bitop},
    pair::{Pair, TRIALS, node_metric},
    table::{compare, compare_times, comparison, median, per_second, timed},
};

const IMPORTED_IDS: usize = 5_000_000;

pub async fn import() {
    let (mut pair, mut random) = (Pair::start("always").await, fastrand::Rng::with_seed(1));
    let ids: Vec<usize> = (0..IMPORTED_IDS).map(|_| random.usize(..USERS)).collect();
    let distinct = ids.iter().collect::<BTreeSet<_>>().len() as i64;
    let folder = Folder::new();
    let list = folder.write(
        "ids.txt",
        ids.iter().fold(String::new(), |mut text, id| writeln!(text, "{id}").map(|()| text).unwrap()),
    );
    let commands: Vec<u8> = ids.iter().flat_map(|id| Resp::encode(&["SETBIT", "ids", &id.to_string(), "1"])).collect();
    let commands = folder.write("ids.resp", commands);
    let pipe = format!("redis-cli -u redis://{} --pipe < {commands}", pair.redis.address);

    let mut times = [Vec::new(), Vec::new()];
    for side in [0, 1, 0, 1, 0, 1] {
        pair.clients[side].run("DEL ids").await;
        pair.settle().await;
        let loader = match side {
            0 => pair.cluster.cli(["import", "--key", "ids", &list]),
            _ => Cli::with(["-c", &pipe], Launch::default().program("sh")),
        };
        times[side].push(timed(loader.ok()).await.1);
        assert_eq!(pair.clients[side].run("BITCOUNT ids").await, Value::Int(distinct));
    }
    let [ours, theirs] = times.map(|times| IMPORTED_IDS as f64 / median::<Duration>(&times).as_secs_f64());
    comparison("Loading, fsync always");
    compare("5M random ids: `import` against `redis-cli --pipe`", per_second(ours), per_second(theirs), ours / theirs);
}

pub async fn real_sets(folder: &Path) {
    let mut archives: Vec<_> =
        fs::read_dir(folder).expect("the folder exists").map(|entry| entry.unwrap().path()).collect();
    archives.retain(|path| path.extension().is_some_and(|extension| extension == "zip"));
    archives.sort();
    assert!(!archives.is_empty(), "{} has no zip files", folder.display());
    comparison("200-way BITOP OR + BITCOUNT, first time asked");
    for archive in archives {
        let (unpacked, mut pair) = (Folder::new(), Pair::start("everysec").await);
        let unzip = Command::new("unzip").arg("-qj").arg(&archive).arg("-d").arg(unpacked.path()).status();
        assert!(unzip.expect("unzip is on PATH").success());
        let files: BTreeSet<_> = fs::read_dir(unpacked.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
        pair.cluster.cli(["import", "--key-prefix", "set:"]).args(files.iter().map(|file| file.display())).ok().await;

        let (mut keys, mut touches, mut union) = (Vec::new(), Vec::new(), BTreeSet::new());
        for file in &files {
            let text = fs::read_to_string(file).unwrap();
            let ids: Vec<usize> = text.trim().split(',').map(|id| id.parse().unwrap()).collect();
            let mut bytes = vec![0; ids.iter().max().unwrap() / 8 + 1];
            ids.iter().for_each(|&id| set(&mut bytes, id));
            let key = format!("set:{}", file.file_stem().unwrap().display());
            assert_eq!(pair.clients[1].call(&[b"SET", key.as_bytes(), &bytes]).await, Value::ok());
            // It gives the key a new version, and leaves its bits as they are.
            touches.extend([0, 1].map(|bit| format!("SETBIT {key} {} {bit}", ids[0])));
            keys.push(key);
            union.extend(ids);
        }
        let bitop = async |client: &mut Resp| union_by_bitop(client, &keys).await;
        let times = pair.race(TRIALS, || (touches.clone(), union.len() as i64), bitop, bitop).await;
        assert_eq!(node_metric(&pair.cluster, "cache_hits_total").await, 0.0, "a cache had seen the data");
        compare_times(&format!("{}, {} ids in the union", archive.file_stem().unwrap().display(), union.len()), times);
    }
}
