//! Segments that are flipped, cut or removed, under a node that is running or stopped.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bitshard_tests::{Cluster, Launch, Node, Resp, Value, wait_for, wait_until};

use super::{DAY_BYTES, gauge, load, segments, small_memory, xor_of};
use crate::noise;

const DAYS: u64 = 20;
const HARMS: [fn(&Path); 3] =
    [flip, |file| open(file).set_len(1 << 20).unwrap(), |file| fs::remove_file(file).unwrap()];

fn open(file: &Path) -> File {
    File::options().read(true).write(true).open(file).unwrap()
}

/// Flips a bit in each chunk, so that every use of the segment meets one.
fn flip(path: &Path) {
    let (file, mut byte) = (open(path), [0]);
    for offset in (100..file.metadata().unwrap().len()).step_by(8192) {
        file.read_exact_at(&mut byte, offset).and_then(|()| file.write_all_at(&[byte[0] ^ 1], offset)).unwrap();
    }
}

/// Returns a segment of chunks that the node's snapshot lists. The oldest is, as soon as there is a snapshot.
async fn listed_segment(node: &Node) -> PathBuf {
    wait_until("a snapshot", async || node.data.join("snapshot").exists()).await;
    let large = segments(node).into_iter().filter(|(_, bytes)| *bytes > 2 << 20).map(|(path, _)| path);
    large.min_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap()
}

/// Checks that each day is right, or is an error that names the file. Returns the days of the second kind.
async fn spoilt_days(client: &mut Resp, file: &Path) -> Vec<u64> {
    let mut spoilt = Vec::new();
    for day in 0..DAYS {
        match client.run(&format!("GET day:{day}")).await {
            Value::Error(said) if said.starts_with(&format!("ERR {} is damaged: ", file.display())) => spoilt.push(day),
            value => assert!(value.bytes() == noise(day, DAY_BYTES), "day {day} is wrong"),
        }
    }
    spoilt
}

#[tokio::test]
async fn a_lone_node_names_the_file_serves_its_other_keys_and_is_whole_again_once_the_spoilt_ones_are_replaced() {
    for (harm, is_stopped) in HARMS.into_iter().flat_map(|harm| [(harm, true), (harm, false)]) {
        let mut cluster = Cluster::start_with(1, 1, small_memory()).await;
        let (mut client, (query, answer)) = (cluster.resp().await, xor_of(0..DAYS));
        load(&mut client, 0..DAYS).await;
        let file = listed_segment(&cluster.nodes[0]).await;
        if is_stopped {
            cluster.nodes[0].kill();
        }
        harm(&file);
        if is_stopped {
            cluster.nodes[0].start();
        }
        cluster.nodes[0].logged(&format!("{} is damaged", file.display())).await;

        let spoilt = spoilt_days(&mut client, &file).await;
        assert!((1..4).contains(&spoilt.len()), "{spoilt:?}");
        for refused in [query.clone(), format!("SETBIT day:{} 9 1", spoilt[0]), format!("GETSET day:{} x", spoilt[0])] {
            assert!(client.run(&refused).await.error().contains(file.to_str().unwrap()), "{refused}");
        }
        assert!(cluster.cli(["backup", &cluster.folder.join("backup")]).fails().await.contains(file.to_str().unwrap()));
        assert!(cluster.cli(["cluster", "status"]).ok().await.contains(file.to_str().unwrap()));
        wait_until("the gauge", async || gauge(&cluster.nodes[0], "is_damaged").await == 1).await;

        for day in spoilt {
            load(&mut client, day..day + 1).await;
        }
        assert_eq!(client.run(&query).await, answer);
        wait_until("the segment to go", async || gauge(&cluster.nodes[0], "is_damaged").await == 0).await;
    }
}

#[tokio::test]
async fn a_logged_write_to_a_damaged_chunk_stops_a_lone_node_until_the_key_is_given_up() {
    let mut cluster = Cluster::start_with(1, 1, small_memory()).await;
    let mut client = cluster.resp().await;
    load(&mut client, 0..14).await;
    let file = listed_segment(&cluster.nodes[0]).await;
    client.run_all(["SETBIT day:0 9 1", "SETBIT day:0 9 0", "SETBIT later 1 1", "BITOP NOT {day:0}not day:0"]).await;
    cluster.nodes[0].stop().await;
    flip(&file);
    cluster.nodes[0].start();
    assert!(!cluster.nodes[0].exit().await.success());
    assert!(cluster.nodes[0].logged("--drop-damaged-keys").await.contains(file.to_str().unwrap()));

    cluster.nodes[0].launch = Launch::default().flags(["--drop-damaged-keys"]);
    cluster.nodes[0].start();
    cluster.nodes[0].logged("day:0").await;
    assert!(cluster.nodes[0].logged("so it will be wrong").await.contains("{day:0}not"));
    let (query, answer) = xor_of(4..14);
    assert_eq!(client.run_all([&query, "GETBIT later 1"]).await, [answer, Value::Int(1)]);
}

#[tokio::test]
async fn a_replicated_shard_mends_a_damaged_leader_or_follower_and_its_clients_see_nothing() {
    let mut cluster = Cluster::start_with(1, 3, small_memory()).await;
    let (mut client, (query, answer), layout) = (cluster.resp().await, xor_of(0..DAYS), cluster.layout.clone());
    load(&mut client, 0..DAYS).await;
    let mut mended = 0;
    for (harm, after_leader) in HARMS.into_iter().zip([0, 1, 0]) {
        mended = (cluster.leader(0).await + after_leader) % 3;
        let id_of = async |cluster: &Cluster| {
            cluster.status().await.json["shards"][0]["replicas"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["address"] == cluster.nodes[mended].address)
                .map(|it| it["id"].clone())
        };
        let (file, old_id) = (listed_segment(&cluster.nodes[mended]).await, id_of(&cluster).await);
        harm(&file);
        cluster.nodes[mended].logged(&format!("{} is damaged", file.display())).await;
        assert_eq!(client.run(&query).await, answer);
        wait_for("it to have a new id", async || id_of(&cluster).await.filter(|id| Some(id) != old_id.as_ref())).await;
        cluster.apply(&layout).await;
    }
    cluster.apply(&[vec![mended]]).await;
    assert_eq!(client.run(&query).await, answer);
}

#[tokio::test]
async fn a_lone_node_logs_no_write_to_a_damaged_value_that_another_client_is_copying() {
    let cluster = Cluster::start_with(1, 1, small_memory()).await;
    let (mut copier, mut writer, mut other) = (cluster.resp().await, cluster.resp().await, cluster.resp().await);
    load(&mut copier, 0..DAYS).await;
    let file = listed_segment(&cluster.nodes[0]).await;
    flip(&file);
    cluster.nodes[0].logged("is damaged").await;
    let day = format!("day:{}", spoilt_days(&mut copier, &file).await[0]);
    let repeat = async |client: &mut Resp, commands: &[String]| {
        for command in commands.iter().cycle().take(600) {
            let reply = client.run(command).await;
            assert!(!matches!(&reply, Value::Error(said) if !said.contains("is damaged")), "{command}: {reply:?}");
        }
    };
    let copies = [format!("COPY {day} {{{day}}}copy REPLACE"), format!("DEL {{{day}}}copy")];
    let (writes, others) = ([format!("SETBIT {{{day}}}copy 9 1")], ["INCR other".to_owned()]);
    tokio::join!(repeat(&mut copier, &copies), repeat(&mut writer, &writes), repeat(&mut other, &others));
}

#[tokio::test]
async fn a_sound_leader_mends_two_followers_whose_logs_have_a_write_to_their_damage() {
    let mut cluster = Cluster::start_with(1, 3, small_memory()).await;
    let (mut client, layout) = (cluster.resp().await, cluster.layout.clone());
    load(&mut client, 0..14).await;
    let leader = cluster.leader(0).await;
    let (followers, mut files) = ([1, 2].map(|after| (leader + after) % 3), Vec::new());
    for follower in followers {
        files.push(listed_segment(&cluster.nodes[follower]).await);
    }
    let bit = noise(0, DAY_BYTES)[0] >> 7;
    client
        .run_all([format!("SETBIT day:0 0 {}", 1 - bit), format!("SETBIT day:0 0 {bit}"), "SET later 1".into()])
        .await;
    cluster.settled(0).await;
    for (follower, file) in followers.into_iter().zip(&files) {
        cluster.nodes[follower].stop().await;
        flip(file);
    }
    followers.into_iter().for_each(|follower| cluster.nodes[follower].start());
    for follower in followers {
        cluster.nodes[follower].logged("to be mended as a learner").await;
    }
    cluster.apply(&layout).await;
    let (query, answer) = xor_of(0..14);
    assert_eq!(client.run_all([&query, "GET later"]).await, [answer, Value::bulk("1")]);
}
