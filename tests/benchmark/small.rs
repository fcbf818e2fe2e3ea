//! Small commands, by redis-benchmark: 50 connections over 10,000 keys.

use bitshard_tests::{Cli, Launch, Resp};

use crate::{
    days::{DENSE, Days, union_by_bitop, union_by_query},
    pair::{Pair, cluster, run_ok},
    table::{compare, comparison, heading, median, ms, per_second, row, timed},
};

const KEYS: usize = 10_000;
const RUNS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    GetBit,
    Increment,
    /// A script that increments a counter among this many keys, and then sets its deadline, as a rate limiter does.
    Script {
        keys: usize,
    },
}

fn keys() -> impl Iterator<Item = String> {
    (0..KEYS).map(|number| format!("key:{number:012}"))
}

async fn sum_of_counters(client: &mut Resp) -> i64 {
    client
        .run_all(keys().map(|key| format!("BITFIELD_RO {key} GET u32 0")))
        .await
        .iter()
        .map(|reply| reply.ints()[0])
        .sum()
}

/// Commands a second. redis-benchmark fails at any error reply, and the counters must have risen by one a command.
pub async fn rate(address: &str, work: Work, pipeline: usize, commands: usize) -> f64 {
    let mut client = Resp::connect(address).await;
    run_ok(&mut client, &keys().map(|key| format!("BITFIELD {key} SET u32 0 0")).collect::<Vec<_>>()).await;
    let command = match work {
        Work::GetBit => "GETBIT key:__rand_int__ 7",
        Work::Increment => "BITFIELD key:__rand_int__ INCRBY u32 0 1",
        Work::Script { .. } => {
            "EVAL redis.call('BITFIELD',KEYS[1],'INCRBY','u32',0,1);redis.call('EXPIRE',KEYS[1],3600) 1 key:__rand_int__"
        }
    };
    let keys = if let Work::Script { keys } = work { keys } else { KEYS };
    let arguments = format!("-u redis://{address} --csv -c 50 -r {keys} -P {pipeline} -n {commands} {command}");
    let report = Cli::with(arguments.split(' '), Launch::default().program("redis-benchmark")).ok().await;
    assert_eq!(sum_of_counters(&mut client).await, if work == Work::GetBit { 0 } else { commands as i64 });
    report.lines().last().and_then(|line| line.split('"').nth(3)?.parse().ok()).expect("redis-benchmark prints a rate")
}

/// With the policy, the pipeline's depth and the commands in a run.
type Load = (&'static str, Work, &'static str, usize, usize);

pub const SCRIPTS: [Load; 4] = [
    ("A script of two writes", Work::Script { keys: KEYS }, "everysec", 1, 20_000),
    ("The same with fsync always", Work::Script { keys: KEYS }, "always", 1, 10_000),
    ("All on one key", Work::Script { keys: 1 }, "everysec", 1, 4_000),
    ("The same with fsync always", Work::Script { keys: 1 }, "always", 1, 2_000),
];
pub const LOADS: [Load; 4] = [
    ("GETBIT, pipelined by 64", Work::GetBit, "everysec", 64, 3_200_000),
    ("BITFIELD INCRBY, pipelined by 64", Work::Increment, "everysec", 64, 1_280_000),
    ("GETBIT", Work::GetBit, "everysec", 1, 200_000),
    ("BITFIELD INCRBY, fsync always", Work::Increment, "always", 1, 100_000),
];

pub async fn beside_redis(loads: [Load; 4]) {
    comparison("redis-benchmark");
    for (title, work, fsync, pipeline, commands) in loads {
        let (mut pair, mut rates) = (Pair::start(fsync).await, [Vec::new(), Vec::new()]);
        for side in [0, 1].repeat(RUNS) {
            pair.settle().await;
            rates[side].push(rate(pair.addresses()[side], work, pipeline, commands).await);
        }
        let [ours, theirs] = rates.map(|rates| median(&rates));
        compare(title, per_second(ours), per_second(theirs), ours / theirs);
    }
}

pub async fn replicated() {
    let cluster = cluster(3, 3, "always").await;
    heading(&["Three shards of three nodes, fsync always", "bitshard"]);
    for (title, work, _, pipeline, commands) in LOADS {
        let mut rates = Vec::new();
        for _ in 0..3 {
            rates.push(rate(&cluster.routers[0].resp_address, work, pipeline, commands / 2).await);
        }
        row(&[title.trim_end_matches(", fsync always"), &per_second(median(&rates))]);
    }
    let (mut days, mut client, mut times) = (Days::month(DENSE), cluster.resp().await, [Vec::new(), Vec::new()]);
    days.load(&mut client).await;
    for way in [0, 1].repeat(RUNS) {
        run_ok(&mut client, &days.touch_all()).await;
        let expected = days.union_count();
        let (count, time) = match way {
            0 => timed(union_by_bitop(&mut client, &days.keys)).await,
            _ => timed(union_by_query(&mut client, &days.keys)).await,
        };
        assert_eq!(count, expected);
        times[way].push(time);
    }
    row(&["Dense month, BITOP OR + BITCOUNT, first time asked", &ms(median(&times[0]))]);
    row(&["Dense month, BITQUERY COUNT, first time asked", &ms(median(&times[1]))]);
}
