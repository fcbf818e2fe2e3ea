//! Series of backups in a folder, and the time of the last one. `s3` takes a bucket through the same steps.

use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, SystemTime},
};

use bitshard_proto::v1::{RecordBackupRequest, admin_client::AdminClient};
use bitshard_tests::{Cli, Cluster, Folder, Launch, Options, Router, Signal, Value, wait_until};
use jiff::Timestamp;
use tokio::{
    io::{self, AsyncReadExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::{assert_holds, noise, set};

const METRIC: &str = "bitshard_router_last_backup_timestamp_seconds";
/// More than two parts of an upload, and than one range of a download.
const LARGE_BYTES: usize = 12 << 20;

/// Runs commands on one folder or prefix.
pub struct Series<'a> {
    pub router: &'a Router,
    pub place: String,
    pub launch: Launch,
}

impl Series<'_> {
    pub fn cli(&self, verb: &str, place: &str) -> Cli {
        Cli::with([verb, place], self.launch.clone()).env("BITSHARD_SERVER", &self.router.grpc_address)
    }

    fn backup(&self, keep: usize) -> Cli {
        self.cli("backup", &self.place).args(["--json", "--part-size=5MiB", &format!("--keep={keep}")])
    }

    async fn list(&self) -> Vec<String> {
        let mut listed = self.cli("restore", &self.place).args(["--list", "--json"]).json().await;
        serde_json::from_value(listed["backups"].take()).unwrap()
    }

    /// Takes three backups, keeps two, and restores each.
    pub async fn keeps_the_newest(&self) {
        let (mut client, large) = (self.router.resp().await, noise(1, LARGE_BYTES));
        assert!(self.cli("restore", &self.place).fails().await.contains("has no backup"));
        let mut names = Vec::new();
        for number in 0..3 {
            client.run(&format!("SET number {number}")).await;
            if number == 2 {
                set(&mut client, "large", &large).await;
            }
            let done = self.backup(2).json().await;
            assert_eq!(done["deleted"], serde_json::json!(names[..names.len().saturating_sub(1)]));
            names.push(done["location"].as_str().unwrap().to_owned());
        }
        assert_eq!(self.list().await, names[1..]);
        assert!(self.cli("restore", &names[0]).fails().await.contains("nothing was changed"));

        client.run("FLUSHALL").await;
        self.cli("restore", &names[1]).ok().await;
        assert_eq!(client.run_all(["INCRBY number 0", "EXISTS large"]).await, [1, 0].map(Value::Int));
        assert!(self.cli("restore", &self.place).args(["--replace"]).ok().await.contains(&names[2]));
        assert_eq!(client.run("INCRBY number 0").await, Value::Int(2));
        assert_holds(&mut client, "large", &large).await;
    }

    /// Stops a backup halfway, by a signal or else by breaking its connection. The cluster must hold the large key.
    pub async fn is_unchanged_by(&self, signal: Option<Signal>) {
        let before = (self.list().await, self.router.http.metric(METRIC, &[]).await);
        let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut backup = self.backup(1).env("BITSHARD_SERVER", relay.local_addr().unwrap()).spawn();
        let halfway = async {
            let mut client = relay.accept().await?.0;
            let mut router = TcpStream::connect(&self.router.grpc_address).await?;
            let ((mut requests, mut to_client), (replies, mut to_router)) = (client.split(), router.split());
            let mut first_replies = replies.take(LARGE_BYTES as u64 * 3 / 4);
            tokio::select! {
                ended = io::copy(&mut requests, &mut to_router) => panic!("the backup has ended: {ended:?}"),
                copied = io::copy(&mut first_replies, &mut to_client) => copied?,
            };
            io::Result::Ok((client, router))
        };
        let sockets = timeout(Duration::from_secs(90), halfway).await.unwrap().unwrap();
        match signal {
            Some(signal) => backup.signal(signal),
            None => drop(sockets),
        }
        assert!(!backup.output().await.status.success());
        assert_eq!((self.list().await, self.router.http.metric(METRIC, &[]).await), before);
    }
}

fn names_in(folder: &str) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_folder_keeps_the_newest_complete_backups_and_every_other_file() {
    let (router, folder) = super::up().await;
    let series = Series { router: &router, place: folder.join("backups/"), launch: Launch::default() };
    fs::create_dir_all(folder.join("backups/bitshard-20010101T000000.000Z.backup")).unwrap();
    let others = ["monday.backup", "bitshard-20010101T000000.000Z.backup.gz", ".bitshard-settings"];
    let others = others.map(|name| folder.write(&format!("backups/{name}"), "mine"));
    series.keeps_the_newest().await;

    let drafts = || names_in(&series.place).len() - 6;
    for (signal, left) in [(None, 0), (Some(Signal::TERM), 0), (Some(Signal::KILL), 1)] {
        series.is_unchanged_by(signal).await;
        assert_eq!(drafts(), left, "{signal:?}");
    }
    series.backup(2).ok().await;
    assert_eq!(drafts(), 1, "a fresh draft may be another backup's");
    for name in names_in(&series.place) {
        let long_ago = SystemTime::now() - Duration::from_secs(2 * 60 * 60);
        File::open(Path::new(&series.place).join(name)).unwrap().set_modified(long_ago).unwrap();
    }
    series.backup(2).ok().await;
    assert_eq!(drafts(), 0);
    assert!(others.iter().all(|other| Path::new(other).exists()));
}

#[tokio::test]
async fn a_backup_outlives_its_own_pruning_and_a_damaged_one_is_not_passed_over() {
    let (router, folder) = super::up().await;
    let series = Series { router: &router, place: folder.join("new/"), launch: Launch::default() };
    series.backup(1).ok().await;
    let future = folder.write("new/bitshard-29990101T000000.000Z.backup", "damaged");
    let written = series.backup(1).json().await;
    assert_eq!(series.list().await, [written["location"].as_str().unwrap(), &future]);
    assert!(series.cli("restore", &folder.join("new")).fails().await.contains(&future));
}

#[tokio::test]
async fn a_place_that_cannot_work_is_refused_with_its_cause() {
    let (router, folder) = super::up().await;
    for (command, cause) in [
        (format!("backup {} --keep=1", folder.join("file")), "--keep needs a folder"),
        (format!("backup {} --keep=0", folder.join("")), "--keep"),
        (format!("backup {}", folder.join("no/parent/")), "cannot make the folder"),
        (format!("backup {} --part-size=1MiB", folder.join("")), "5MiB"),
        (format!("restore {}", folder.join("missing/")), "cannot list"),
        ("restore - --list".into(), "--list needs a folder"),
        ("backup gs://bucket/".into(), "gs:// is not supported"),
    ] {
        let error = router.cli(command.split(' ')).fails().await;
        assert!(error.contains(cause), "{command}: {error}");
    }
}

#[tokio::test]
async fn every_router_knows_the_last_backup_even_after_a_restart() {
    let (mut cluster, folder) = (Cluster::start_with(2, 1, Options::patient()).await, Folder::new());
    let other = cluster.add_router().await;
    assert_eq!(cluster.routers[other].http.metric(METRIC, &[]).await, 0.0);
    let done = cluster.cli(["backup", &folder.join("file"), "--json"]).json().await;
    assert_eq!(done["recorded"], true);
    let time: Timestamp = cluster.status().await.json["last_backup"].as_str().unwrap().parse().unwrap();
    assert_eq!(done["started"], format!("{time:.0}"));
    let seconds = time.as_millisecond() as f64 / 1e3;
    wait_until("the other router", async || cluster.routers[other].http.metric(METRIC, &[]).await == seconds).await;

    cluster.nodes.iter_mut().for_each(|node| node.restart());
    cluster.routers[0].restart();
    cluster.routers[0].ready().await;
    let record = async |started_ms| {
        AdminClient::new(cluster.channel()).record_backup(RecordBackupRequest { started_ms }).await.unwrap();
        cluster.routers[0].http.metric(METRIC, &[]).await
    };
    assert_eq!(record(1).await, seconds, "an earlier backup has changed the time");
    let clamped = record(u64::MAX).await;
    assert!(seconds < clamped && clamped <= Timestamp::now().as_second() as f64 + 1.0, "{clamped}");
}

#[tokio::test]
async fn a_cluster_at_level_one_is_backed_up_but_keeps_no_record() {
    let folder = Folder::new();
    let router = Router::up(&folder, Launch::default().flags(["--max-feature-level=1"])).await;
    assert_eq!(router.cli(["backup", &folder.join("backups/"), "--json"]).json().await["recorded"], false);
    assert_eq!(router.http.metric(METRIC, &[]).await, 0.0);
}
