//! What BITOP, COPY and RENAME promise across shards.

use std::cell::Cell;

use bitshard_tests::{Cluster, Hooks, Launch, Options, Value};

use crate::{assert_holds, noise, set};

/// Without transactions, other writes can come between a command's steps.
async fn at_level_1(hooks: &Hooks) -> Cluster {
    let options = Options { node: Launch::default().flags(["--max-feature-level", "1"]), ..Options::patient() };
    Cluster::start_with(2, 1, hooks.on(options)).await
}

#[tokio::test]
async fn bits_set_while_a_key_is_its_own_operand_are_all_kept() {
    let hooks = Hooks::default();
    let cluster = at_level_1(&hooks).await;
    let (key, other) = (cluster.key_on(0, "key").await, cluster.key_on(1, "other").await);
    let (mut combiner, mut writer) = (cluster.resp().await, cluster.resp().await);
    let bitop = format!("BITOP OR {key} {key} {other}");
    set(&mut combiner, &other, &[&[0; 100][..], &noise(0, 200_000)].concat()).await;

    for (step, bit) in [("gathering", 0), ("staged", 1)] {
        hooks.pause_at(step);
        let write = async {
            hooks.reached(step).await;
            assert_eq!(writer.run(&format!("SETBIT {key} {bit} 1")).await, Value::Int(0));
            hooks.resume(step);
        };
        assert_eq!(tokio::join!(combiner.run(&bitop), write).0, Value::Int(200_100));
    }
    let is_done = Cell::new(false);
    let write = async {
        for bit in 2..200 {
            assert_eq!(writer.run(&format!("SETBIT {key} {bit} 1")).await, Value::Int(0));
        }
        is_done.set(true);
    };
    let combine = async {
        while !is_done.get() {
            assert_eq!(combiner.run(&bitop).await, Value::Int(200_100));
        }
    };
    tokio::join!(write, combine);
    assert_eq!(writer.run(&format!("BITCOUNT {key} 0 99")).await, Value::Int(200));
}

#[tokio::test]
async fn a_shard_that_is_down_or_wiped_is_an_error_and_never_a_lower_count() {
    let mut cluster = Cluster::start_with(2, 1, Options::with_timeout("2s")).await;
    let (here, there) = (cluster.key_on(0, "z").await, cluster.key_on(1, "a").await);
    let mut client = cluster.resp().await;
    let commands = [format!("BITOP OR {here} {there}"), format!("BITQUERY COUNT {here}|{there}"), "DBSIZE".into()];
    client.run_all([format!("SET {here} kept"), format!("SETBIT {there} 70 1"), commands[1].clone()]).await;
    for is_wiped in [false, true] {
        cluster.nodes[1].kill();
        if is_wiped {
            cluster.nodes[1].wipe();
            cluster.nodes[1].start();
            cluster.nodes[1].started().await;
        }
        for command in &commands {
            let reply = client.run(command).await;
            assert!(reply.error().starts_with("UNAVAILABLE shard 1 is unavailable"), "{command}: {reply:?}");
        }
        assert_holds(&mut client, &here, b"kept").await;
    }
}

#[tokio::test]
async fn the_last_offset_and_its_complement_take_little_memory() {
    let cluster = Cluster::start(2, 1).await;
    let (one, rest) = (cluster.key_on(0, "one").await, cluster.key_on(1, "rest").await);
    let commands =
        [format!("SETBIT {one} 4294967295 1"), format!("BITOP NOT {rest} {one}"), format!("BITCOUNT {rest}")];
    assert_eq!(cluster.resp().await.run_all(commands).await, [0, 512 << 20, u32::MAX.into()].map(Value::Int));
    let memory: Vec<u64> = cluster.status().await.shards.iter().map(|shard| shard.memory_bytes).collect();
    assert!(memory[0] < 2000 && memory[1] < 4_000_000, "{memory:?}");
}

#[tokio::test]
async fn a_rename_across_shards_loses_no_write_to_its_source() {
    let hooks = Hooks::default();
    let cluster = at_level_1(&hooks).await;
    let (from, to) = (cluster.key_on(0, "from").await, cluster.key_on(1, "to").await);
    let (mut renamer, mut writer) = (cluster.resp().await, cluster.resp().await);
    let (rename, append) = (format!("RENAME {from} {to}"), format!("APPEND {from} !"));
    for writes in [1, 5] {
        let value = noise(writes, 100_000);
        set(&mut writer, &from, &value).await;
        hooks.pause_at("pulled");
        let interfere = async {
            for write in 1..=writes {
                hooks.reached("pulled").await;
                writer.run(&append).await.int();
                if write < writes { hooks.pass("pulled") } else { hooks.resume("pulled") }
            }
        };
        let (reply, ()) = tokio::join!(renamer.run(&rename), interfere);
        let written = [value, vec![b'!'; writes as usize]].concat();
        if writes == 1 {
            assert_eq!((reply, writer.run(&format!("EXISTS {from}")).await), (Value::ok(), Value::Int(0)));
            assert_holds(&mut writer, &to, &written).await;
        } else {
            assert!(reply.error().contains("both keys exist"));
            assert_holds(&mut writer, &from, &written).await;
        }
    }
}
