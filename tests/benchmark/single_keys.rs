//! The keys for which spreading may cost something: one large key under small commands, and many keys with few bits.

use std::time::Duration;

use bitshard_tests::{Resp, Value};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{
    days::{DENSE, Days, USERS, count, set},
    pair::{Pair, SETTLING, cluster, resident_bytes, run_ok},
    table::{compare, comparison, heading, median, ms, per_second, row, timed},
};

const CONNECTIONS: usize = 50;
const RUNS: usize = 5;
const SMALL_KEYS: usize = 10_000;

pub async fn run() {
    large_key().await;
    heading(&["10,000 keys of 10 bits", "SETBITs, pipelined", "resident bytes each", "one BITCOUNT"]);
    for (title, users) in [("Among 100,000 users", 100_000), ("Among 100M users", USERS)] {
        few_bits(title, users).await;
    }
}

/// redis-benchmark cannot do this, since its random numbers have leading zeros, which an offset may not.
async fn large_key() {
    let (mut pair, mut days) = (Pair::start("everysec").await, Days::new(1, USERS, DENSE));
    for client in &mut pair.clients {
        days.load(client).await;
    }
    comparison("One dense key, at random offsets");
    let (key, value, mut random) = (&days.keys[0], &mut days.values[0], Rng::with_seed(2));
    for (title, writes, pipeline, commands) in [
        ("GETBIT, pipelined by 64", false, 64, 640_000),
        ("SETBIT, pipelined by 64", true, 64, 640_000),
        ("GETBIT", false, 1, 50_000),
        ("SETBIT", true, 1, 50_000),
    ] {
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            let offsets: Vec<usize> = (0..commands).map(|_| random.usize(..USERS)).collect();
            let before = count(value.iter().copied());
            let read = offsets.iter().filter(|&offset| value[offset / 8] & (0x80 >> (offset % 8)) != 0).count() as i64;
            offsets.iter().filter(|_| writes).for_each(|&offset| set(value, offset));
            // A SETBIT answers 0 exactly once for each bit that it is the first to set.
            let ones = if writes { commands as i64 - (count(value.iter().copied()) - before) } else { read };
            let encode = |offset: &usize| match writes {
                true => Resp::encode(&["SETBIT", key, &offset.to_string(), "1"]),
                false => Resp::encode(&["GETBIT", key, &offset.to_string()]),
            };
            let batches: Vec<Vec<u8>> =
                offsets.chunks(pipeline).map(|batch| batch.iter().flat_map(encode).collect()).collect();
            for (side, rates) in rates.iter_mut().enumerate() {
                pair.settle().await;
                let (sum, time) = sum_of_replies(pair.addresses()[side], &batches, pipeline).await;
                assert_eq!(sum, ones);
                rates.push(commands as f64 / time.as_secs_f64());
            }
        }
        let [ours, theirs] = rates.map(|rates| median(&rates));
        compare(title, per_second(ours), per_second(theirs), ours / theirs);
    }
}

/// Deals the batches among the connections, each of which waits for one batch's replies before it sends the next.
pub async fn sum_of_replies(address: &str, batches: &[Vec<u8>], pipeline: usize) -> (i64, Duration) {
    let clients = join_all((0..CONNECTIONS).map(|_| Resp::connect(address))).await;
    let send = async |(mut client, batches): (Resp, &[Vec<u8>])| {
        let mut sum = 0;
        for batch in batches {
            client.send_raw(batch).await.expect("the server is up");
            for _ in 0..pipeline {
                sum += client.read().await.expect("the server answers").int();
            }
        }
        sum
    };
    let dealt = batches.chunks(batches.len().div_ceil(CONNECTIONS));
    let (sums, time) = timed(join_all(clients.into_iter().zip(dealt).map(send))).await;
    (sums.into_iter().sum(), time)
}

async fn few_bits(title: &str, users: usize) {
    let (cluster, mut random) = (cluster(3, 1, "everysec").await, Rng::with_seed(1));
    let (mut client, before) = (cluster.resp().await, resident_bytes(&cluster));
    // One bit in each tenth of the users, so that no two are the same.
    let mut write =
        |key: usize, tenth: usize| format!("SETBIT key:{key} {} 1", tenth * users / 10 + random.usize(..users / 10));
    let writes: Vec<String> = (0..10 * SMALL_KEYS).map(|at| write(at % SMALL_KEYS, at / SMALL_KEYS)).collect();
    let load = async {
        for batch in writes.chunks(1000) {
            run_ok(&mut client, batch).await;
        }
    };
    let rate = writes.len() as f64 / timed(load).await.1.as_secs_f64();
    let mut times = Vec::new();
    for key in 0..1000 {
        let (bits, time) = timed(client.run(&format!("BITCOUNT key:{key}"))).await;
        assert_eq!(bits, Value::Int(10));
        times.push(time);
    }
    sleep(SETTLING).await;
    let bytes = resident_bytes(&cluster).saturating_sub(before) / SMALL_KEYS as u64;
    row(&[title, &per_second(rate), &bytes.to_string(), &ms(median(&times))]);
}
