//! Backups in a real S3 server, seaweedfs. `tests/checks/s3` runs these tests.

use bitshard_tests::{Certificates, Cli, Folder, Http, Launch, Process, Signal, free_port, wait_until};
use serde_json::json;

use super::backups::Series;

const SECRET: &str = "a-secret-that-no-message-shows";

/// A server with the bucket `backups`, and the keys `writer` and `reader`.
struct Seaweed {
    _process: Process,
    master: String,
    filer: Http,
    plain: String,
    secure: String,
    certificates: Certificates,
}

impl Seaweed {
    async fn start(folder: &Folder) -> Self {
        let certificates = Certificates::generate();
        let identity = |name, actions: &[&str]| json!({ "name": name, "credentials": [{ "accessKey": name, "secretKey": SECRET }], "actions": actions });
        let identities = [identity("writer", &["Read", "List", "Write"]), identity("reader", &["Read", "List"])];
        let settings = folder.write("s3.json", json!({ "identities": identities }).to_string());
        let [master, filer, plain, secure] = [(); 4].map(|()| free_port());
        let flags = format!(
            "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=128 -s3 \
             -master.port={master} -filer.port={filer} -s3.port={plain} -s3.port.https={secure} -s3.port.iceberg=0 \
             -s3.config={settings} -s3.cert.file={} -s3.key.file={} -dir={2} -filer.localSocket={2}/filer.sock \
             -s3.localSocket={2}/s3.sock -volume.max=16 -volume.minFreeSpace=0",
            certificates.certificate,
            certificates.key,
            folder.path().display(),
        );
        let master_grpc = free_port();
        let others = ["volume.port", "volume.port.grpc", "filer.port.grpc", "s3.port.grpc"];
        let launch = Launch::default().program("weed").flags([format!("-master.port.grpc={master_grpc}")]);
        let launch = launch.flags(others.map(|flag| format!("-{flag}={}", free_port())));
        let mut process = Process::spawn(folder, "weed", flags.split(' '), launch);
        let address = |port| format!("127.0.0.1:{port}");
        wait_until("seaweedfs to answer", async || {
            assert!(process.is_running(), "seaweedfs has exited");
            Http(address(plain)).is_ok("/healthz").await
        })
        .await;
        let server = Self {
            _process: process,
            master: format!("{}.{master_grpc}", address(master)),
            filer: Http(address(filer)),
            plain: format!("http://{}", address(plain)),
            secure: format!("https://{}", address(secure)),
            certificates,
        };
        let shell = Cli::with(["shell", "-master", &server.master], Launch::default().program("weed"));
        shell.stdin("s3.bucket.create -name backups\n").ok().await;
        server
    }

    /// Every address that the program could call is this server's, even that of the instance's metadata.
    fn without_keys(&self) -> Launch {
        let launch = Launch::default().env("AWS_ENDPOINT_URL", &self.plain).env("AWS_METADATA_ENDPOINT", &self.plain);
        launch.env("NO_PROXY", "127.0.0.1").env("SSL_CERT_FILE", &self.certificates.ca)
    }

    fn writer(&self) -> Launch {
        self.without_keys().env("AWS_ACCESS_KEY_ID", "writer").env("AWS_SECRET_ACCESS_KEY", SECRET)
    }

    /// Counts the incomplete uploads, each of which is a folder in the server's own listing.
    async fn uploads(&self) -> usize {
        let listing = self.filer.try_get("/buckets/backups/.uploads/").await.unwrap().1;
        let links = listing.split("href=\"/buckets/backups/.uploads/").skip(1);
        links.filter(|rest| !rest.starts_with('"')).count()
    }
}

#[tokio::test]
#[ignore = "needs seaweedfs; run tests/checks/s3"]
async fn a_prefix_keeps_the_newest_complete_backups_and_every_other_object() {
    let (router, folder) = super::up().await;
    let server = Seaweed::start(&folder).await;
    let launch = server.writer().env("AWS_ENDPOINT_URL", &server.secure);
    let series = Series { router: &router, place: "s3://backups/daily copies/".into(), launch };
    let old = "bitshard-20010101T000000.000Z.backup";
    let others = ["/monday".into(), format!("/{old}.gz"), format!("/bitshard-deeper/{old}"), format!("-2/{old}")];
    let others = others.map(|rest| format!("s3://backups/daily copies{rest}"));
    for other in &others {
        series.cli("backup", other).ok().await;
    }
    series.keeps_the_newest().await;
    for (signal, left) in [(None, 0), (Some(Signal::TERM), 0), (Some(Signal::KILL), 1)] {
        series.is_unchanged_by(signal).await;
        assert_eq!(server.uploads().await, left, "{signal:?}");
    }
    series.cli("backup", "s3://backups").args(["--keep=1"]).ok().await;
    for other in others.iter().map(String::as_str).chain(["s3://backups/", &series.place]) {
        series.cli("restore", other).args(["--verify-only"]).ok().await;
    }
}

#[tokio::test]
#[ignore = "needs seaweedfs; run tests/checks/s3"]
async fn each_failure_names_its_cause() {
    let (router, folder) = super::up().await;
    let server = Seaweed::start(&folder).await;
    let cli =
        |command: &str, launch| Cli::with(command.split(' '), launch).env("BITSHARD_SERVER", &router.grpc_address);
    let with = |name, value: &str| server.writer().env(name, value);
    cli("backup s3://backups/a/", with("AWS_SECRET_ACCESS_KEY", &format!("{SECRET}\n"))).ok().await;

    let (closed, stranger) = (format!("http://127.0.0.1:{}", free_port()), Certificates::generate());
    let distrusting = with("AWS_ENDPOINT_URL", &server.secure).env("SSL_CERT_FILE", &stranger.ca);
    for (command, launch, cause) in [
        ("backup s3://backups/a/", with("AWS_SECRET_ACCESS_KEY", "wrong"), "SignatureDoesNotMatch"),
        ("backup s3://backups/a/", with("AWS_ACCESS_KEY_ID", "reader"), "AccessDenied"),
        ("backup s3://backups/a/", server.without_keys(), "set AWS_ACCESS_KEY_ID"),
        ("backup s3://backups/a/", with("AWS_ENDPOINT_URL", &closed), "Connection refused"),
        ("backup s3://backups/a/", with("AWS_ENDPOINT_URL", &server.plain["http://".len()..]), "must begin with"),
        ("backup s3://backups/a/", distrusting, "certificate"),
        ("backup s3://backups/a --keep=1", server.writer(), "--keep needs"),
        ("backup s3://backups/a//b", server.writer(), "empty path segment"),
        ("backup s3:///a", server.writer(), "s3://BUCKET/KEY"),
        ("restore s3://missing/a/", server.writer(), "NoSuchBucket"),
        ("restore s3://backups/b", server.writer(), "no such object"),
        ("restore s3://backups/b", with("AWS_SECRET_ACCESS_KEY", "wrong"), "403 Forbidden"),
        ("restore s3://backups/b/", server.writer(), "has no backup"),
    ] {
        let error = cli(command, launch).fails().await;
        println!("{error}");
        assert!(error.contains(cause) && !error.contains(SECRET), "{command}: {error}");
    }
}
