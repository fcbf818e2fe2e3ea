//! Races between clients of two routers. Each test has an invariant that any half-made change would break.

use std::cell::Cell;

use bitshard_proto::v1::{BackupRequest, admin_client::AdminClient};
use bitshard_tests::{Cluster, Hooks, Launch, Options, Resp, Value};
use futures_util::future::join_all;

use super::{await_no_locks, exec, keys_across, total};

async fn with_two_routers(options: Options) -> Cluster {
    let mut cluster = Cluster::start_with(3, 1, options).await;
    cluster.add_router().await;
    cluster
}

async fn client(cluster: &Cluster, number: usize) -> Resp {
    cluster.routers[number % 2].resp().await
}

/// Moves the bit `user` round the keys until it is told to stop, so that it is always in exactly one.
async fn keep_moving(mut client: Resp, keys: &[String], user: usize, is_done: &Cell<bool>) {
    for turn in (user..).take_while(|_| !is_done.get()) {
        let (from, to) = (&keys[turn % keys.len()], &keys[(turn + 1) % keys.len()]);
        let moved = exec(&mut client, [format!("SETBIT {from} {user} 0"), format!("SETBIT {to} {user} 1")]).await;
        assert_eq!(moved.ints(), [1, 0]);
    }
}

#[tokio::test]
async fn no_reader_sees_a_half_made_move_while_the_cluster_grows_and_shrinks() {
    const USERS: usize = 6;
    let mut cluster = with_two_routers(Options::patient()).await;
    let keys = keys_across(&cluster, "group").await;
    cluster.resp().await.run_all((0..USERS).map(|user| format!("SETBIT {} {user} 1", keys[user % 3]))).await;
    let (three, fourth) = (cluster.layout.clone(), vec![cluster.add_node()]);
    let (cluster, is_done, all) = (&cluster, &Cell::new(false), keys.join(" "));

    let movers = (0..USERS).map(async |user| keep_moving(client(cluster, user).await, &keys, user, is_done).await);
    let read = async |way: usize| {
        let mut client = client(cluster, way).await;
        for _ in 0..40 {
            let users: i64 = match way {
                0 => client
                    .run(&format!("MGET {all}"))
                    .await
                    .array()
                    .iter()
                    .map(|value| i64::from(value.bytes()[0].count_ones()))
                    .sum(),
                1 => exec(&mut client, keys.iter().map(|key| format!("BITCOUNT {key}"))).await.ints().iter().sum(),
                2 => client.call(&["BITQUERY", "COUNT", &keys.join(" ^ ")]).await.int(),
                3 => client.run_all([format!("BITOP XOR sum {all}"), "BITCOUNT sum".into()]).await[1].int(),
                _ => exec(&mut client, ["a", "b"].map(|to| format!("BITQUERY STORE {to} {}", keys.join("^"))))
                    .await
                    .ints()[1],
            };
            assert_eq!(users, USERS as i64, "the reader {way}");
        }
    };
    let resize = async {
        cluster.apply_command(&[&three[..], &[fourth]].concat()).ok().await;
        cluster.apply_command(&three[..2]).ok().await;
    };
    let others = async {
        tokio::join!(join_all((0..5).map(read)), resize);
        is_done.set(true);
    };
    tokio::join!(join_all(movers), others);
    await_no_locks(cluster).await;
    assert!(cluster.routers[0].http.metric("bitshard_router_merged_requests_total", &[]).await > 0.0);
}

#[tokio::test]
async fn a_backup_under_writes_is_of_one_instant() {
    let cluster = with_two_routers(Options::patient()).await;
    let (keys, is_done) = (keys_across(&cluster, "copy").await, Cell::new(false));
    let set_all = |value: u64| {
        format!("MSET {}", keys.iter().map(|key| format!("{key} {value} ")).collect::<String>().trim_end())
    };
    cluster.resp().await.run(&set_all(0)).await;
    let writers = (0..4).map(async |writer| {
        let mut client = client(&cluster, writer).await;
        for turn in (1..).take_while(|_| !is_done.get()) {
            assert_eq!(client.run(&set_all(turn * 10 + writer as u64)).await, Value::ok());
        }
    });
    let back_up = async {
        for _ in 0..20 {
            let mut stream =
                AdminClient::new(cluster.channel()).backup(BackupRequest::default()).await.unwrap().into_inner();
            let mut values = Vec::new();
            while let Some(response) = stream.message().await.unwrap() {
                values.extend(response.records.into_iter().map(|record| record.piece));
            }
            assert_eq!(values, vec![values[0].clone(); 3]);
        }
        is_done.set(true);
    };
    tokio::join!(join_all(writers), back_up);
}

#[tokio::test]
async fn racing_renames_lose_no_write_and_only_one_succeeds() {
    let cluster = with_two_routers(Options::patient()).await;
    let [a, b, c] = &keys_across(&cluster, "key").await[..] else { panic!() };
    let (mut one, mut other) = (client(&cluster, 0).await, client(&cluster, 1).await);
    let (to_b, to_c) = (format!("RENAME {a} {b}"), format!("RENAME {a} {c}"));
    for _ in 0..20 {
        one.run_all([format!("DEL {b} {c}"), format!("SET {a} old")]).await;
        tokio::join!(one.run(&to_b), other.run_all([format!("SET {a} new"), to_b.clone()]));
        assert_eq!(one.run(&format!("MGET {a} {b}")).await.array(), [Value::Nil, Value::bulk("new")]);

        one.run_all([format!("DEL {b}"), format!("SET {a} old")]).await;
        let (first, second) = tokio::join!(one.run(&to_b), other.run(&to_c));
        assert_ne!(first == Value::ok(), second == Value::ok(), "{first:?}, {second:?}");
        assert_eq!(one.run(&format!("EXISTS {a} {b} {c}")).await, Value::Int(1));
    }
}

#[tokio::test]
async fn a_mark_that_races_with_a_forget_leaves_no_bit_without_a_name() {
    let cluster = with_two_routers(Options::patient()).await;
    let [users, day, _] = &keys_across(&cluster, "key").await[..] else { panic!() };
    let (mut marker, mut forgetter) = (client(&cluster, 0).await, client(&cluster, 1).await);
    let (mark, forget) =
        (format!("BITDICT MARK {users} {day} 1 ann"), format!("BITDICT FORGET {users} CLEAR * NAMES ann"));
    for _ in 0..30 {
        tokio::join!(marker.run_all([&mark; 3]), forgetter.run(&forget));
        let sizes = exec(&mut marker, [format!("BITCOUNT {day}"), format!("BITDICT SIZE {users}")]).await.ints();
        assert_eq!(sizes[0], sizes[1]);
    }
}

#[tokio::test]
async fn watched_increments_across_shards_lose_none() {
    let cluster = with_two_routers(Options::patient()).await;
    let keys = keys_across(&cluster, "count").await;
    cluster.resp().await.run(&format!("SET {} 0", keys[0])).await;
    let increment = async |number| {
        let (mut client, mut done) = (client(&cluster, number).await, 0);
        while done < 10 {
            let read = client.run_all([format!("WATCH {}", keys[0]), format!("GET {}", keys[0])]).await;
            let next = read[1].text().parse::<u64>().unwrap() + 1;
            done += usize::from(matches!(
                exec(&mut client, keys.iter().map(|key| format!("SET {key} {next}"))).await,
                Value::Array(_)
            ));
        }
    };
    join_all((0..4).map(increment)).await;
    assert_eq!(cluster.resp().await.run(&format!("MGET {}", keys.join(" "))).await.array(), vec![Value::bulk("40"); 3]);
}

#[tokio::test]
async fn a_watched_key_that_expires_stops_the_transaction() {
    let cluster = Cluster::start(1, 1).await;
    let (mut watcher, mut other) = (cluster.resp().await, cluster.resp().await);
    // The key is missing before and after, and is never deleted by a command.
    watcher.run("WATCH lease").await;
    other.run("SET lease mine PX 1").await;
    bitshard_tests::wait_until("the key to expire", async || other.run("EXISTS lease").await == Value::Int(0)).await;
    assert!(!matches!(exec(&mut watcher, ["SET done 1".into()]).await, Value::Array(_)));
    assert_eq!(other.run("EXISTS done").await, Value::Int(0));
}

#[tokio::test]
async fn bitops_that_read_each_others_destinations_do_not_deadlock() {
    let cluster = with_two_routers(Options::patient()).await;
    let keys = keys_across(&cluster, "ring").await;
    cluster.resp().await.run_all(keys.iter().zip(0..).map(|(key, bit)| format!("SETBIT {key} {bit} 1"))).await;
    let combine = async |at: usize| {
        let mut client = client(&cluster, at).await;
        for _ in 0..20 {
            assert_eq!(client.run(&format!("BITOP OR {} {}", keys[at], keys.join(" "))).await, Value::Int(1));
        }
    };
    join_all((0..3).map(combine)).await;
    assert_eq!(
        cluster.resp().await.run(&format!("MGET {}", keys.join(" "))).await.array(),
        vec![Value::bulk([0xE0]); 3]
    );
}

#[tokio::test]
async fn a_bitop_locks_its_destination_but_not_its_operands_while_it_works() {
    let hooks = Hooks::default();
    let cluster = with_two_routers(hooks.on(Options::patient())).await;
    let [result, older, today] = &keys_across(&cluster, "key").await[..] else { panic!() };
    let (neighbour, bitop) = (cluster.key_on(0, "neighbour").await, format!("BITOP OR {result} {older} {today}"));
    let (mut combiner, mut writer, mut reader) =
        (client(&cluster, 0).await, client(&cluster, 0).await, client(&cluster, 0).await);
    hooks.pause_at("cloned-early");
    hooks.pause_at("gathering");
    let interfere = async {
        // The operands change between their clones, so the BITOP starts again and locks them until they are cloned.
        hooks.reached("cloned-early").await;
        exec(&mut writer, [older, today].map(|key| format!("SETBIT {key} 0 1"))).await;
        hooks.resume("cloned-early");
        hooks.reached("gathering").await;
        assert_eq!(
            writer.run_all([older, today, &neighbour].map(|key| format!("SETBIT {key} 1 1"))).await,
            [0; 3].map(Value::Int)
        );
        let (waits, read) = (total(&cluster, "lock_waits").await, format!("GET {result}"));
        let release = async {
            bitshard_tests::wait_until("the read to wait", async || total(&cluster, "lock_waits").await > waits).await;
            hooks.resume("gathering");
        };
        assert_eq!(tokio::join!(reader.run(&read), release).0, Value::bulk([0x80]));
    };
    assert_eq!(tokio::join!(combiner.run(&bitop), interfere).0, Value::Int(1));
}

#[tokio::test]
async fn a_relaxed_multi_takes_no_lock_unless_it_watches() {
    let options = Options { router: Launch::default().flags(["--relaxed-multi"]), ..Options::default() };
    let cluster = Cluster::start_with(2, 1, options).await;
    let (keys, mut client) = (keys_across(&cluster, "key").await, cluster.resp().await);
    for (first, transactions) in [("PING", 0.0), ("WATCH other", 1.0)] {
        client.run(first).await;
        assert_eq!(exec(&mut client, keys.iter().map(|key| format!("INCR {key}"))).await.ints().len(), 2);
        assert_eq!(cluster.routers[0].http.metric("bitshard_router_transactions_total", &[]).await, transactions);
    }
}

#[tokio::test]
async fn a_multi_of_bitops_that_do_not_read_each_others_results_needs_few_syncs() {
    let cluster = Cluster::start(2, 1).await;
    let (keys, mut client) = (keys_across(&cluster, "day").await, cluster.resp().await);
    client.run_all(keys.iter().zip(0..).map(|(key, bit)| format!("SETBIT {key} {bit} 1"))).await;
    let syncs = async || cluster.nodes[0].http.metric("bitshard_node_fsync_seconds_count", &[]).await;
    let before = syncs().await;
    let pair = |at| [format!("BITOP OR result{at} {}", keys.join(" ")), format!("BITCOUNT result{at}")];
    let last = ["BITOP NOT result0 result99".into(), "BITCOUNT result0".into()];
    let replies = exec(&mut client, (0..100).flat_map(pair).chain(last)).await.ints();
    assert_eq!(replies, [[1, 2].repeat(100), vec![1, 6]].concat());
    assert!(syncs().await - before < 25.0);
}

#[tokio::test]
async fn an_mset_is_whole_though_the_replies_before_it_have_outgrown_an_answer() {
    let cluster = Cluster::start(2, 1).await;
    let (keys, mut client, list) =
        (keys_across(&cluster, "key").await, cluster.resp().await, cluster.key_on(0, "list").await);
    crate::set(&mut client, &list, &[0xFF; 125_000]).await;
    let lists = vec![format!("BITRANGEINTARRAY {list} 0 999999"); 8];
    let replies = exec(&mut client, lists.into_iter().chain([format!("MSET {} 1 {} 1", keys[0], keys[1])])).await;
    assert!(replies.array()[7].error().contains("too large") && replies.array()[8] == Value::ok());
    assert_eq!(client.run(&format!("EXISTS {}", keys.join(" "))).await, Value::Int(2));
}
