//! Turning mutual TLS on and off through `--cluster-tls-mode`.

use bitshard_tests::{Certificates, Cli, Cluster, Folder, Launch, Load, Options, Value};

/// The settings of any kind of process, with a mode or with TLS "off". A mode of `require` is left to the default.
pub fn in_mode(mode: &str, certificates: &Certificates) -> Launch {
    let launch = Launch::default().env("BITSHARD_CLUSTER_SECRET", "secret").env("BITSHARD_TIMEOUT", "80s");
    let Certificates { certificate, key, ca, .. } = certificates;
    let tls = ["--cluster-tls-cert", certificate, "--cluster-tls-key", key, "--cluster-tls-ca", ca];
    match mode {
        "off" => launch,
        "require" => launch.flags(tls),
        _ => launch.flags(tls).flags(["--cluster-tls-mode", mode]),
    }
}

fn everywhere(launch: &Launch) -> Options {
    Options { node: launch.clone(), router: launch.clone(), admin: launch.clone() }
}

/// Starts a shard of three nodes, and rolls each further launch over it, under load. One router changes before the nodes
/// and one after them, so every pair of the old and the new way meets.
pub async fn roll_through(launches: &[Launch]) {
    let mut cluster = Cluster::start_with(1, 3, everywhere(&launches[0])).await;
    cluster.add_router().await;
    for launch in &launches[1..] {
        relaunch_router(&mut cluster, 0, launch).await;
        let load = Load::start(&cluster).await;
        for node in &mut cluster.nodes {
            node.stop().await;
            node.launch = launch.clone();
            node.start();
            node.ready().await;
            load.progress().await;
        }
        load.finish().await;
        relaunch_router(&mut cluster, 1, launch).await;
        assert_eq!(cluster.resp().await.run("FLUSHALL").await, Value::ok());
    }
}

async fn relaunch_router(cluster: &mut Cluster, router: usize, launch: &Launch) {
    let router = &mut cluster.routers[router];
    router.launch = launch.clone();
    router.restart();
    router.ready().await;
}

#[tokio::test]
async fn two_rollouts_turn_tls_on_and_two_turn_it_off() {
    let certificates = Certificates::generate();
    roll_through(&["off", "prefer", "require", "prefer", "off"].map(|mode| in_mode(mode, &certificates))).await;
}

#[tokio::test]
async fn only_require_turns_a_caller_away_and_no_bad_certificate_leads_to_plain_text() {
    const MODES: [&str; 4] = ["off", "accept", "prefer", "require"];
    let (own, foreign) = (Certificates::generate(), Certificates::generate());
    let mut cluster = Cluster::start_with(1, 1, everywhere(&in_mode("off", &own))).await;
    for (served, reached_by) in MODES.into_iter().zip([&MODES[..3], &MODES, &MODES, &MODES[2..]]) {
        cluster.nodes[0].launch = in_mode(served, &own);
        cluster.nodes[0].restart();
        cluster.nodes[0].ready().await;
        for caller in MODES {
            cluster.options.admin = in_mode(caller, &own);
            if reached_by.contains(&caller) {
                cluster.leader(0).await;
            } else {
                assert!(cluster.try_status().await.is_err(), "{caller} reached {served}");
            }
        }
        cluster.options.admin = in_mode("prefer", &foreign);
        assert!(served == "off" || cluster.try_status().await.is_err(), "a foreign certificate reached {served}");
    }
}

#[tokio::test]
async fn tls_that_may_be_left_out_does_not_count_as_authentication() {
    let (folder, certificates) = (Folder::new(), Certificates::generate());
    let node = ["node", "--data", &folder.join("node"), "--listen", "0.0.0.0:0"];
    for mode in ["accept", "prefer"] {
        let no_secret = Launch::default().flags(in_mode(mode, &certificates).flags);
        assert!(Cli::with(node, no_secret).fails().await.contains("admits plain text"));
    }
    assert!(Cli::new(node).args(["--cluster-tls-mode", "require"]).fails().await.contains("--cluster-tls-cert"));
}
