//! Renewed certificates, new authorities, and client ports that serve with and without TLS.

use std::fs;

use bitshard_tests::{Certificates, Cluster, Folder, Http, Launch, Load, Options, Router, Value};

use super::{Mount, servers};

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

/// Returns the year at whose first second a certificate ends, by the gauge.
async fn expiry_year(server: &Http, certificate: &str) -> i16 {
    let label = format!("certificate=\"{certificate}\"");
    let seconds = server.metric("bitshard_certificate_expiry_timestamp_seconds", &[&label]).await;
    let time = jiff::Timestamp::from_second(seconds as i64).unwrap().to_string();
    time.strip_suffix("-01-01T00:00:00Z").unwrap_or_else(|| panic!("{time}")).parse().unwrap()
}

#[tokio::test]
async fn the_cluster_changes_its_authority_under_load() {
    // A certificate writes the years before 2050 in another way than those after.
    let (old, new) = (Certificates::ending_in(2049, 2048), Certificates::ending_in(2061, 2060));
    let [old_ca, old_cert, old_key, new_ca, new_cert, new_key] =
        [&old.ca, &old.certificate, &old.key, &new.ca, &new.certificate, &new.key].map(|path| read(path));
    let both_cas = format!("{new_ca}{old_ca}");
    let files = |cert, key, ca| [("cert", cert), ("key", key), ("ca", ca)];
    let mut mount = Mount::new(&files(&*old_cert, &*old_key, &*old_ca));
    let options = Options::patient()
        .env("BITSHARD_CLUSTER_TLS_CERT", &mount.path("cert"))
        .env("BITSHARD_CLUSTER_TLS_KEY", &mount.path("key"))
        .env("BITSHARD_CLUSTER_TLS_CA", &mount.path("ca"));
    let mut cluster = Cluster::start_with(1, 1, options).await;
    let load = Load::start(&cluster).await;

    for (files, logged, years) in [
        (files(&new_cert, &new_key, &old_ca), "do not admit the certificate", [2048, 2049]),
        (files(&old_cert, &old_key, &both_cas[..both_cas.len() - 99]), "damaged or cut off", [2048, 2049]),
        (files(&old_cert, &old_key, &both_cas), "reloaded", [2048, 2049]),
        (files(&new_cert, &new_key, &both_cas), "reloaded", [2060, 2049]),
        (files(&new_cert, &new_key, &new_ca), "reloaded", [2060, 2061]),
    ] {
        mount.swap_until(&files, &servers(&cluster), logged).await;
        for server in [&cluster.nodes[0].http, &cluster.routers[0].http] {
            assert_eq!([expiry_year(server, "cluster").await, expiry_year(server, "cluster_ca").await], years);
        }
    }
    // The node that has reloaded meets a new caller, and then the router that has reloaded meets a new node.
    cluster.leader(0).await;
    let admin = &mut cluster.options.admin;
    *admin = admin.clone().flags(["--cluster-tls-cert", &old.certificate, "--cluster-tls-key", &old.key]);
    cluster.try_status().await.unwrap_err();
    cluster.nodes[0].restart();
    load.finish().await;
}

#[tokio::test]
async fn optional_tls_serves_both_kinds_of_client_and_follows_its_files() {
    let [old, new, expired] = [2048, 2060, 2020].map(|year| Certificates::ending_in(2061, year));
    let texts = [&old, &new, &expired].map(|each| (read(&each.certificate), read(&each.key)));
    let files = |cert: usize, key: usize| [("cert", &*texts[cert].0), ("key", &*texts[key].1)];
    let mut mount = Mount::new(&files(0, 0));
    let flags = ["--tls-cert", &mount.path("cert"), "--tls-key", &mount.path("key"), "--tls-optional"];
    let launch = Launch::default().flags(flags).flags(["--shards", "1", "--log-level", "info"]);
    let router = Router::up(&Folder::new(), launch).await;
    let count = || router.cli(["query", "count", "a"]);

    let (mut plain, mut secure) = (router.resp().await, old.try_resp(&router.resp_address).await.unwrap());
    assert_eq!(secure.run("SETBIT a 1 1").await, Value::Int(0));
    assert_eq!(count().ok().await, "1\n");
    for (files, cause) in [(files(1, 0), "certificate with its key"), (files(2, 2), "has expired")] {
        mount.swap_until(&files, &[&router], cause).await;
        assert_eq!(count().args(["--tls-ca", &old.ca]).ok().await, "1\n");
        assert_eq!(expiry_year(&router.http, "client").await, 2048);
    }

    mount.swap_until(&files(1, 1), &[&router], "reloaded").await;
    assert_eq!(expiry_year(&router.http, "client").await, 2060);
    assert_eq!(count().args(["--tls-ca", &new.ca]).ok().await, "1\n");
    assert!(old.try_resp(&router.resp_address).await.is_err());
    for client in [&mut plain, &mut secure, &mut new.try_resp(&router.resp_address).await.unwrap()] {
        assert_eq!(client.run("GETBIT a 1").await, Value::Int(1));
    }
}
