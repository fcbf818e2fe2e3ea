//! A mixed load on a replicated cluster whose data stays the same size. What the processes hold must level off.

use std::{cell::Cell, time::Duration};

use bitshard_tests::{Cluster, Resp, Value};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::{
    days::{DENSE, Days, union_by_bitop, union_by_query},
    pair::{cluster, node_metric, resident_bytes, run_ok},
    table::{heading, mb, row},
};

const PERIODS: u32 = 10;
const PAUSE: Duration = Duration::from_millis(20);

pub async fn run(minutes: u64) {
    let (cluster, length) = (cluster(2, 3, "always").await, Duration::from_secs(60 * minutes));
    let (address, end, commands) = (&cluster.routers[0].resp_address, Instant::now() + length, Cell::new(0));
    let small = join_all((0..4).map(|client| small_commands(address, client, end, &commands)));
    tokio::join!(small, large_commands(address, end), watch(&cluster, length, &commands));
}

/// Counters, keys that expire, claims, names and scans, on a new connection each round.
async fn small_commands(address: &str, id: u32, end: Instant, commands: &Cell<usize>) {
    let mut round = 0;
    while Instant::now() < end {
        round += 1;
        let mut batch = vec![format!("BITFIELD counter:{id} INCRBY u32 0 1"), "SCAN 0 COUNT 50".into()];
        for step in 0..20 {
            let (flag, user) = (fastrand::u32(..2000), fastrand::u32(..20_000));
            batch.extend([
                format!("SETBIT flags:{flag} {} {}", fastrand::u32(..100) * 40_000_000, round % 2),
                format!("GETBIT flags:{flag} 7"),
                format!("SET passing:{id}:{round}:{step} x PX 3000"),
                format!("BITCLAIM seats:{id} LIMIT 1000"),
                format!("BITDICT MARK users seen:{id} 1 user-{user}"),
            ]);
        }
        batch.push(format!("DEL seats:{id}"));
        let replies = Resp::connect(address).await.run_all(&batch).await;
        assert_eq!(replies[0].ints(), [round]);
        assert_eq!(replies.iter().find(|reply| matches!(reply, Value::Error(_))), None);
        commands.set(commands.get() + batch.len());
        sleep(5 * PAUSE).await;
    }
}

/// Large values, unions across shards, and renames.
async fn large_commands(address: &str, end: Instant) {
    let (mut days, mut client) = (Days::new(30, 8_000_000, DENSE), Resp::connect(address).await);
    days.load(&mut client).await;
    while Instant::now() < end {
        let day = fastrand::usize(..days.keys.len());
        run_ok(&mut client, &days.scatter(day, 100)).await;
        assert_eq!(client.call(&["GET", &days.keys[day]]).await.bytes(), days.values[day]);
        assert_eq!(union_by_query(&mut client, &days.keys).await, days.union_count());
        assert_eq!(union_by_bitop(&mut client, &days.keys).await, days.union_count());
        assert_eq!(client.run(&format!("RENAME union kept:{}", day % 4)).await, Value::ok());
        sleep(25 * PAUSE).await;
    }
}

/// Prints the highest figures of each period, for all seven processes together.
async fn watch(cluster: &Cluster, length: Duration, commands: &Cell<usize>) {
    heading(&["minute", "commands so far", "data", "resident memory", "disk", "open files"]);
    let start = Instant::now();
    for period in 1..=PERIODS {
        let mut peaks = [0; 4];
        while start.elapsed() < length * period / PERIODS {
            let mut files = cluster.routers[0].http.metric("process_open_fds", &[]).await;
            for node in &cluster.nodes {
                files += node.http.metric("process_open_fds", &[]).await;
            }
            let (data, disk) = (node_metric(cluster, "memory_bytes").await, node_metric(cluster, "disk_bytes").await);
            let now = [data as u64, resident_bytes(cluster), disk as u64, files as u64];
            peaks = std::array::from_fn(|at| peaks[at].max(now[at]));
            sleep(Duration::from_secs(1)).await;
        }
        let minute = format!("{:.0}", start.elapsed().as_secs_f64() / 60.0);
        row(&[
            &minute,
            &commands.get().to_string(),
            &mb(peaks[0]),
            &mb(peaks[1]),
            &mb(peaks[2]),
            &peaks[3].to_string(),
        ]);
    }
}
