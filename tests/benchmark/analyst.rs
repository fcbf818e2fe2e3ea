//! Numbers, breakdowns and the import of an event file, beside DuckDB with the same table in memory.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use bitshard_tests::{Cluster, Folder, Resp, Value, memory_bytes};
use tokio::time::sleep;

use crate::{
    days::USERS,
    pair::{BETWEEN_TRIALS, SETTLING, TRIALS, cluster, node_metric, resident_bytes, run_ok},
    single_keys::sum_of_replies,
    table::{compare, compare_times, heading, mb, median, per_second, row, timed},
};

const COUNTRIES: usize = 50;
const EVENTS: usize = 10_000_000;

struct DuckDb {
    shell: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl DuckDb {
    fn start() -> Self {
        let mut command = Command::new("python3");
        command.args(["-c", include_str!("duckdb_shell.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = command.spawn().expect("python3 is on PATH");
        Self { answers: BufReader::new(shell.stdout.take().unwrap()).lines(), shell }
    }

    fn run(&mut self, sql: &str) -> (Vec<i64>, Duration) {
        writeln!(self.shell.stdin.as_ref().unwrap(), "{}", sql.replace('\n', " ")).unwrap();
        let answer = self.answers.next().expect("DuckDB is installed, and takes the statement").unwrap();
        let mut words = answer.split(' ');
        let time = Duration::from_secs_f64(words.next().unwrap().parse().unwrap());
        (words.map(|word| word.parse().unwrap()).collect(), time)
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        self.shell.kill().and_then(|()| self.shell.wait()).expect("the child is ours");
    }
}

pub async fn run() {
    heading(&["Beside DuckDB", "bitshard", "DuckDB", "ratio"]);
    small_writes(&questions().await).await;
}

async fn questions() -> Cluster {
    let (cluster, mut duckdb, folder) = (cluster(3, 1, "everysec").await, DuckDb::start(), Folder::new());
    let (mut client, file) = (cluster.resp().await, folder.join("users.parquet"));
    duckdb.run("SELECT 1");
    let held = |duckdb: &DuckDb| [resident_bytes(&cluster), memory_bytes(duckdb.shell.id(), "RssAnon")];
    let before = held(&duckdb);
    duckdb.run(&format!(
        "CREATE TABLE users AS SELECT i::UINTEGER AS id, (hash(i) % 1000000)::INTEGER AS spend,
        hash(i + {USERS}) % 4 = 0 AS flag, (hash(i + 2 * {USERS}) % {COUNTRIES} + 10)::TINYINT AS country
        FROM range({USERS}) AS ids(i)"
    ));
    let theirs = held(&duckdb)[1] - before[1];
    duckdb.run(&format!("COPY users TO '{file}'"));
    let flags = "--id-column id --number spend=spend --key-pattern flag:%{flag} --key-pattern country:%{country}";
    let import = cluster.cli(["import", &file]).args(flags.split(' ')).spawn();
    import.output_within(Duration::from_secs(900)).await.ok();
    client.run("DEL flag:false").await;
    sleep(SETTLING).await;
    let ours = held(&duckdb)[0] - before[0];
    compare("Memory", mb(ours), mb(theirs), theirs as f64 / ours as f64);

    let sum =
        async |client: &mut Resp| vec![client.run("BITNUM STATS spend FILTER flag:true").await.field("sum").int()];
    let range = async |client: &mut Resp| {
        vec![client.call(&["BITQUERY", "COUNT", "flag:true & between(spend, 250001, 750000)"]).await.int()]
    };
    let by_country = async |client: &mut Resp| {
        let groups = client.run("BITQUERY COUNT flag:true BY country:*").await;
        groups.array().iter().map(|group| group.array()[1].int()).collect()
    };
    let mut race = Race { touches: touches(&mut client).await, client, duckdb };
    race.run("A filtered sum", sum, "SELECT sum(spend) FROM users WHERE flag").await;
    let in_range = "SELECT count(*) FROM users WHERE flag AND spend BETWEEN 250001 AND 750000";
    race.run("A filtered count of a range", range, in_range).await;
    let grouped = "SELECT count(*) FROM users WHERE flag GROUP BY country ORDER BY country";
    race.run("A filtered count by country", by_country, grouped).await;
    assert_eq!(node_metric(&cluster, "cache_hits_total").await, 0.0, "a cache had seen the data");
    cluster
}

async fn small_writes(cluster: &Cluster) {
    heading(&["Writes to random users of that table", "BITNUM SET", "SETBIT"]);
    let (address, mut random) = (&cluster.routers[0].resp_address, fastrand::Rng::with_seed(1));
    for (title, pipeline, commands) in [("Pipelined by 64", 64, 320_000), ("One at a time", 1, 50_000)] {
        let mut rates = [Vec::new(), Vec::new()];
        for side in [0, 1].repeat(5) {
            let mut command = |_| {
                let (offset, value) = (random.usize(..USERS).to_string(), random.u32(..1_000_000).to_string());
                match side {
                    0 => Resp::encode(&["BITNUM", "SET", "spend", &offset, &value]),
                    _ => Resp::encode(&["SETBIT", "flag:true", &offset, "1"]),
                }
            };
            let batches =
                Vec::from_iter((0..commands / pipeline).map(|_| (0..pipeline).flat_map(&mut command).collect()));
            let (sum, time) = sum_of_replies(address, &batches, pipeline).await;
            assert_eq!(sum == 0, side == 0, "every user has a value, and some have the flag");
            rates[side].push(commands as f64 / time.as_secs_f64());
        }
        let [numbers, bits] = rates.map(|rates| per_second(median(&rates)));
        row(&[title, &numbers, &bits]);
    }
}

/// Returns commands that give every key a new version, in every lane, and leave its content as it is.
async fn touches(client: &mut Resp) -> Vec<String> {
    let (mut commands, keys) = (Vec::new(), (10..10 + COUNTRIES).map(|code| format!("country:{code}")));
    let keys = Vec::from_iter(keys.chain(["flag:true".to_owned()]));
    for offset in (0..64).map(|lane| lane << 18) {
        commands.extend([1, -1].map(|amount| format!("BITNUM INCRBY spend {offset} {amount}")));
        for (key, bit) in keys.iter().zip(client.run_all(keys.iter().map(|key| format!("GETBIT {key} {offset}"))).await)
        {
            commands.extend([1 - bit.int(), bit.int()].map(|bit| format!("SETBIT {key} {offset} {bit}")));
        }
    }
    commands
}

struct Race {
    client: Resp,
    duckdb: DuckDb,
    touches: Vec<String>,
}

impl Race {
    async fn run(&mut self, work: &str, ask: impl AsyncFn(&mut Resp) -> Vec<i64>, sql: &str) {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..TRIALS {
            run_ok(&mut self.client, &self.touches).await;
            sleep(BETWEEN_TRIALS).await;
            let (ours, theirs) = (timed(ask(&mut self.client)).await, self.duckdb.run(sql));
            assert_eq!(ours.0, theirs.0);
            times[0].push(ours.1);
            times[1].push(theirs.1);
        }
        compare_times(&format!("{work}, first time asked"), times.map(|times| median(&times)));
    }
}

/// A month of events by a million users, in order of time, as CSV and as Parquet.
pub async fn import_events() {
    heading(&["Beside DuckDB", "bitshard", "DuckDB", "ratio"]);
    let (cluster, mut duckdb, folder) = (cluster(3, 1, "everysec").await, DuckDb::start(), Folder::new());
    duckdb.run(&format!(
        "CREATE TABLE made AS SELECT 'user-' || hash(i) % 1000000 AS name,
        TIMESTAMP '2026-03-01' + to_seconds(i * 30 * 86400 // {EVENTS}) AS time, 'event' || hash(i + {EVENTS}) % 5 AS event,
        'prod' AS env, 'c' || hash(hash(i) % 1000000) % {COUNTRIES} AS country,
        (hash(i + 2 * {EVENTS}) % 10000 / 100)::DECIMAL(9, 2) AS amount FROM range({EVENTS}) AS rows(i)"
    ));
    let cents = duckdb.run("SELECT (sum(amount) * 100)::BIGINT FROM made").0[0];
    let flags = "--id-column name --time-column time --dictionary users --key-pattern ev:%{event}:%F \
        --key-pattern active:%F --where env=prod --property country:%{country} --sum spend=amount";
    let mut client = cluster.resp().await;
    for format in ["csv", "parquet"] {
        let (file, mut times) = (folder.join(&format!("events.{format}")), [Vec::new(), Vec::new()]);
        duckdb.run(&format!("COPY made TO '{file}'"));
        for _ in 0..3 {
            client.run("FLUSHALL").await;
            times[0].push(timed(cluster.cli(["import", &file]).args(flags.split_whitespace()).ok()).await.1);
            let total = Value::bulk(format!("{}.{:02}", cents / 100, cents % 100));
            assert_eq!(client.run("BITNUM STATS spend").await.field("sum"), &total);
            sleep(BETWEEN_TRIALS).await;
            times[1].push(duckdb.run(&format!("CREATE OR REPLACE TABLE loaded AS FROM '{file}'")).1);
        }
        let [ours, theirs] = times.map(|times| EVENTS as f64 / median(&times).as_secs_f64());
        compare(&format!("Rows of a {format} file of 10M events"), per_second(ours), per_second(theirs), ours / theirs);
    }
}
