//! Nodes that hold ten times their memory. The cache is off, so that every query reads all its days.

use std::{
    cell::Cell,
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bitshard_tests::{Cluster, Launch, Node, Options, Resp, Value, set};
use rustix::fs::{Advice, fadvise};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::{
    cap::Cap,
    days::{DENSE, Days, USERS, union_by_query},
    pair::{BETWEEN_TRIALS, TRIALS},
    table::{figure, heading, mb, median, ms, quantile, row, timed},
};

const DAYS: usize = 160;
/// The cap on the node's own memory and its page cache together.
const CAP_BYTES: u64 = 400 << 20;
const SCANS: usize = 5;

async fn start(replicas: usize, flags: &[&str]) -> (Cluster, Resp) {
    let node = Launch::default().flags(["--cache-size", "0"]).flags(flags);
    let cluster = Cluster::start_with(1, replicas, Options { node, ..Options::patient() }).await;
    let client = cluster.resp().await;
    (cluster, client)
}

async fn start_small(replicas: usize) -> (Cluster, Resp) {
    start(replicas, &["--max-memory", "200MiB"]).await
}

pub async fn run() {
    let (history, month) = (Days::new(DAYS, USERS, DENSE), Days::month(DENSE));
    heading(&["160 dense days, --max-memory 200MiB", "measured"]);
    let (on_heap, wait_on_heap) = {
        // At feature level 1 nothing leaves the heap.
        let (cluster, mut client) = start(1, &["--max-feature-level", "1"]).await;
        history.load(&mut client).await;
        (median_count(&mut client, &month).await, getbit_during_scans(&cluster, &history).await)
    };
    let (mut cluster, mut client) = start_small(1).await;
    load_and_count(&cluster, &mut client, &history, "").await;
    let cached = median_count(&mut client, &month).await;
    let ratio = figure(cached.div_duration_f64(on_heap));
    row(&["A month from the page cache; from the heap", &format!("{}; {}; {ratio}×", ms(cached), ms(on_heap))]);
    cold_month(&mut cluster, &month).await;
    restarts(&mut cluster, &history, "2 GB").await;
    snapshot_of_today(&cluster, &mut client, &history, "2 GB").await;

    for copy in 1..10 {
        let keys = history.keys.iter().map(|key| format!("copy{copy}:{key}"));
        for (key, value) in keys.zip(&history.values) {
            set(&mut client, &key, value).await;
        }
    }
    restarts(&mut cluster, &history, "20 GB").await;
    snapshot_of_today(&cluster, &mut client, &history, "20 GB").await;
    drop(cluster);

    under_a_cap(&history, wait_on_heap).await;
    transfers(&history).await;
}

async fn load_and_count(cluster: &Cluster, client: &mut Resp, history: &Days, setting: &str) {
    let work = async { [timed(history.load(client)).await.1, count(client, history).await] };
    let ([load, query], peak) = with_peak_memory(&[&cluster.nodes[0]], work).await;
    let figures = format!("{}; {}; {}", ms(load), ms(query), mib(peak));
    row(&[&format!("Loading by SET; counting all; most anonymous memory{setting}"), &figures]);
}

async fn count(client: &mut Resp, days: &Days) -> Duration {
    let expected = days.union_count();
    let (counted, time) = timed(union_by_query(client, &days.keys)).await;
    assert_eq!(counted, expected);
    time
}

async fn median_count(client: &mut Resp, days: &Days) -> Duration {
    let mut times = Vec::new();
    for _ in 0..TRIALS {
        sleep(BETWEEN_TRIALS).await;
        times.push(count(client, days).await);
    }
    median(&times)
}

async fn cold_month(cluster: &mut Cluster, month: &Days) {
    let (bytes, mut times, mut rates) = (month.values.concat().len() as f64, Vec::new(), Vec::new());
    for _ in 0..5 {
        kill_and_uncache(&mut cluster.nodes[0]);
        let (read, time) = timed(async { read_all(&files(&cluster.nodes[0].data.join("segments"))[..12]) }).await;
        rates.push(read as f64 / time.as_secs_f64());
        kill_and_uncache(&mut cluster.nodes[0]);
        cluster.nodes[0].start();
        let mut client = cluster.resp().await;
        client.run("DBSIZE").await.int();
        times.push(count(&mut client, month).await);
    }
    let (time, rate) = (median(&times), median(&rates));
    let share = format!("{:.0}% of a plain read's {}/s", 100.0 * bytes / time.as_secs_f64() / rate, mb(rate as u64));
    row(&["A month from a cold disk", &format!("{}; {share}", ms(time))]);
}

/// From starting the process until a GETBIT on an old day is answered.
async fn restarts(cluster: &mut Cluster, history: &Days, size: &str) {
    let (mut times, mut client) = ([Vec::new(), Vec::new()], cluster.resp().await);
    for is_cold in [false, true].into_iter().flat_map(|is_cold| [is_cold; 5]) {
        let node = &mut cluster.nodes[0];
        if is_cold {
            kill_and_uncache(node)
        } else {
            node.kill()
        }
        let first_answer = async {
            node.start();
            client.run(&format!("GETBIT {} 0", history.keys[0])).await
        };
        let (bit, time) = timed(first_answer).await;
        assert_eq!(bit, Value::Int((history.values[0][0] >> 7).into()));
        times[usize::from(is_cold)].push(time);
    }
    kill_and_uncache(&mut cluster.nodes[0]);
    let plain = timed(async { read_all(&files(&cluster.nodes[0].data)) }).await.1;
    cluster.nodes[0].start();
    let figures = format!("{}; {}; {}", ms(median(&times[0])), ms(median(&times[1])), ms(plain));
    row(&[&format!("Restart of {size} after kill -9; with a cold page cache; one plain read of its files"), &figures]);
}

/// Writes all over the last day until two snapshots have been written, and measures the second.
async fn snapshot_of_today(cluster: &Cluster, client: &mut Resp, history: &Days, size: &str) {
    let (data, today) = (&cluster.nodes[0].data, DAYS - 1);
    let stamp = || fs::metadata(data.join("snapshot")).and_then(|file| file.modified()).expect("there is a snapshot");
    let offsets: Vec<String> = (0..USERS).step_by(1000).map(|offset| offset.to_string()).collect();
    let writes = [0, 1].map(|bit| format!("SETBITS {} {bit} {}", history.keys[today], offsets.join(" ")));
    let mut written = 0;
    for _ in 0..2 {
        let (before, old) = (stamp(), BTreeSet::from_iter(files(&data.join("segments"))));
        while stamp() == before {
            assert!(client.run_all(&writes).await.iter().all(|changed| changed.int() > 0));
        }
        let new = files(&data.join("segments")).into_iter().filter(|file| !old.contains(file));
        written = new.chain([data.join("snapshot")]).flat_map(fs::metadata).map(|file| file.len()).sum();
    }
    set(client, &history.keys[today], &history.values[today]).await;
    row(&[&format!("A snapshot of {size} after only one day of 12.5 MB has changed"), &mb(written)]);
}

async fn under_a_cap(history: &Days, wait_on_heap: Duration) {
    let (cluster, mut client) = start_small(1).await;
    let _cap = Cap::on_memory(cluster.nodes[0].pid(), CAP_BYTES);
    load_and_count(&cluster, &mut client, history, &format!(", in a control group of {}", mib(CAP_BYTES))).await;
    let wait = getbit_during_scans(&cluster, history).await;
    let figures = format!("{}; {}; {}×", ms(wait), ms(wait_on_heap), figure(wait.div_duration_f64(wait_on_heap)));
    row(&["p99 of GETBIT there while all days are scanned; with all on the heap", &figures]);
}

/// One GETBIT a millisecond, among the first million bits of the last day.
async fn getbit_during_scans(cluster: &Cluster, history: &Days) -> Duration {
    let (mut scanner, mut reader, is_done) = (cluster.resp().await, cluster.resp().await, Cell::new(false));
    let (mut random, mut waits, expected) = (fastrand::Rng::with_seed(1), Vec::new(), history.union_count());
    let mut read = async || {
        let offset = random.usize(..1_000_000);
        let (bit, wait) = timed(reader.run(&format!("GETBIT {} {offset}", history.keys[DAYS - 1]))).await;
        assert_eq!(bit, Value::Int((history.values[DAYS - 1][offset / 8] >> (7 - offset % 8) & 1).into()));
        wait
    };
    let scan = async {
        let (start, mut scans) = (std::time::Instant::now(), 0);
        while scans < SCANS || start.elapsed() < Duration::from_secs(5) {
            assert_eq!(union_by_query(&mut scanner, &history.keys).await, expected);
            scans += 1;
        }
        is_done.set(true);
    };
    let keep_reading = async {
        let mut ticks = interval(Duration::from_millis(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !is_done.get() {
            ticks.tick().await;
            waits.push(read().await);
        }
    };
    tokio::join!(scan, keep_reading);
    quantile(&waits, 0.99)
}

async fn transfers(history: &Days) {
    let (mut cluster, mut client) = start_small(3).await;
    history.load(&mut client).await;
    let (wiped, layout) = ((cluster.leader(0).await + 1) % 3, cluster.layout.clone());
    cluster.nodes[wiped].wipe();
    cluster.nodes[wiped].start();
    let (other, file) = (cluster.add_node(), cluster.folder.join("backup"));
    let steps = [
        ("A wiped replica's catch-up", cluster.apply_command(&layout)),
        ("A backup", cluster.cli(["backup", &file])),
        ("Moving half of the slots to a new shard", cluster.apply_command(&[layout[0].clone(), vec![other]])),
        ("Moving them back", cluster.apply_command(&layout)),
    ];
    for (title, command) in steps {
        let ((_, time), peak) = with_peak_memory(&Vec::from_iter(&cluster.nodes), timed(command.ok())).await;
        count(&mut client, history).await;
        row(&[&format!("{title}; most anonymous memory of any node"), &format!("{}; {}", ms(time), mib(peak))]);
    }
}

/// Looks at the nodes' memory every 2 ms while the work runs, and returns the most that any of them had.
async fn with_peak_memory<T>(nodes: &[&Node], work: impl Future<Output = T>) -> (T, u64) {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let pids: Vec<u32> = nodes.iter().map(|node| node.pid()).collect();
    IS_DONE.store(false, Relaxed);
    let watcher = std::thread::spawn(move || {
        let mut peak = 0;
        while !IS_DONE.load(Relaxed) {
            peak = pids.iter().map(|&pid| bitshard_tests::memory_bytes(pid, "RssAnon")).fold(peak, u64::max);
            std::thread::sleep(Duration::from_millis(2));
        }
        peak
    });
    let result = work.await;
    IS_DONE.store(true, Relaxed);
    (result, watcher.join().expect("the nodes were running"))
}

fn mib(bytes: u64) -> String {
    format!("{} MiB", bytes >> 20)
}

/// Returns the files in a folder and below it, the largest first.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("the folder exists").flatten().map(|entry| entry.path());
    let mut all: Vec<PathBuf> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    all.sort_by_cached_key(|file| std::cmp::Reverse(file.metadata().map_or(0, |file| file.len())));
    all
}

/// The kernel drops only pages that no process has mapped.
fn kill_and_uncache(node: &mut Node) {
    node.kill();
    for file in files(&node.data).iter().flat_map(File::open) {
        file.sync_all().expect("the disk works");
        fadvise(&file, 0, None, Advice::DontNeed).expect("the kernel takes advice");
    }
}

fn read_all(files: &[PathBuf]) -> usize {
    let (mut buffer, mut total) = (vec![0; 1 << 20], 0);
    for mut file in files.iter().flat_map(File::open) {
        while let read @ 1.. = file.read(&mut buffer).expect("the disk works") {
            total += read;
        }
    }
    total
}
