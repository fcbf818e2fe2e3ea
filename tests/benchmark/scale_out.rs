//! What predicts a speed-up from more machines, measured on one: each node's share of the work, and the throughput when
//! every node is held to the same small share of a core.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use bitshard_tests::Cluster;

use crate::{
    days::{DENSE, Days, union_by_query},
    pair::{cluster, node_metric, run_ok},
    small::{Work, rate},
    table::{figure, heading, mb, ms, per_second, row},
};

/// Of each period, a capped node may run this long: a twentieth of a core.
const QUOTA_MICROS: u32 = 1000;
const PERIOD_MICROS: u32 = 20_000;
const QUERIES: u32 = 20;

/// A control group that holds one process to the quota. Dropping it frees the process.
struct Cap {
    group: PathBuf,
    pid: u32,
}

impl Cap {
    fn on(pid: u32) -> Self {
        let (version_1, name) = (Path::new("/sys/fs/cgroup/cpu"), format!("bitshard-benchmark-{pid}"));
        let (group, settings) = match version_1.is_dir() {
            true => (
                version_1.join(name),
                vec![("cpu.cfs_period_us", PERIOD_MICROS.to_string()), ("cpu.cfs_quota_us", QUOTA_MICROS.to_string())],
            ),
            false => {
                (Path::new("/sys/fs/cgroup").join(name), vec![("cpu.max", format!("{QUOTA_MICROS} {PERIOD_MICROS}"))])
            }
        };
        fs::create_dir(&group).expect("capping a node's CPU needs root");
        for (file, value) in settings.into_iter().chain([("cgroup.procs", pid.to_string())]) {
            fs::write(group.join(file), value).expect("the group has the cpu controller");
        }
        Self { group, pid }
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        let _ = fs::write(self.group.with_file_name("cgroup.procs"), self.pid.to_string());
        let _ = fs::remove_dir(&self.group);
    }
}

/// Each node's processor time so far.
fn cpu_times(cluster: &Cluster) -> Vec<Duration> {
    let of = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("the node is running");
        let ticks = stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().expect("a number"));
        Duration::from_millis(10 * ticks.sum::<u64>())
    };
    cluster.nodes.iter().map(|node| of(node.pid())).collect()
}

fn busiest_since(cluster: &Cluster, before: &[Duration]) -> Duration {
    cpu_times(cluster).iter().zip(before).map(|(now, then)| *now - *then).max().expect("there are nodes")
}

pub async fn run() {
    heading(&[
        "shards",
        "largest node's memory",
        "busiest node's CPU a query",
        "bytes moved a query",
        "busiest node's CPU a write",
        "capped: writes",
        "capped: query",
    ]);
    for shards in [1, 2, 4, 8] {
        let (cluster, mut days) = (cluster(shards, 1, "everysec").await, Days::month(DENSE));
        let (mut client, address) = (cluster.resp().await, &cluster.routers[0].resp_address);
        days.load(&mut client).await;
        let memory =
            cluster.status().await.shards.iter().map(|shard| shard.memory_bytes).max().expect("there are shards");
        let mut query = async |times: u32| {
            let mut total = Duration::ZERO;
            for _ in 0..times {
                run_ok(&mut client, &days.touch_all()).await;
                let (expected, start) = (days.union_count(), Instant::now());
                assert_eq!(union_by_query(&mut client, &days.keys).await, expected);
                total += start.elapsed();
            }
            total / times
        };
        let before = cpu_times(&cluster);
        query(QUERIES).await;
        let query_cpu = busiest_since(&cluster, &before) / QUERIES;
        let moved = node_metric(&cluster, "gathered_bytes_total").await as u64 / u64::from(QUERIES);
        let (before, writes) = (cpu_times(&cluster), 1_920_000);
        rate(address, Work::Increment, 64, writes).await;
        let write_micros = busiest_since(&cluster, &before).as_secs_f64() * 1e6 / writes as f64;

        let _caps: Vec<Cap> = cluster.nodes.iter().map(|node| Cap::on(node.pid())).collect();
        let (capped_rate, capped_query) =
            (rate(address, Work::Increment, 64, 320_000 * shards.min(4)).await, query(5).await);
        let write_cpu = format!("{} µs", figure(write_micros));
        row(&[
            &shards.to_string(),
            &mb(memory),
            &ms(query_cpu),
            &mb(moved),
            &write_cpu,
            &per_second(capped_rate),
            &ms(capped_query),
        ]);
    }
}
