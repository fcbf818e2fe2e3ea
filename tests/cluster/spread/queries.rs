//! Queries over spread keys: what moves, what is seen together, and what a missing shard does.

use bitshard_tests::{Cluster, Hooks, Options, Value, assert_holds, noise, set, wait_until};
use tokio_util::sync::CancellationToken;

use super::{LONG, STRIPE, is_spread, ones, start};

#[tokio::test]
async fn only_whole_operands_move_and_explain_says_so() {
    let (cluster, mut client) = start(Options::patient()).await;
    let days: Vec<Vec<u8>> = (0..2).map(|day| noise(day, LONG)).collect();
    let whole = [cluster.key_on(0, "w").await, cluster.key_on(1, "w").await];
    for (key, value) in ["s:0", "s:1", &whole[0], &whole[1]].into_iter().zip(days.iter().cycle()) {
        set(&mut client, key, value).await;
    }
    let both = ones(&days[0].iter().zip(&days[1]).map(|(a, b)| a & b).collect::<Vec<_>>());
    let mut explain = async |expression: String| {
        let plan = client.call(&["BITQUERY", "EXPLAIN", &expression]).await;
        assert_eq!(plan.field("count").int(), both, "{expression}");
        let would_help = matches!(plan.field("spreading_would_help"), Value::Int(1));
        (plan.field("spread_keys").int(), plan.field("bytes_moved").int() as usize, would_help)
    };
    assert_eq!(explain("s:0 & (s:1 | s:none)".into()).await, (2, 0, false));
    let (spread_keys, moved, would_help) = explain(format!("s:0 & {}", whole[1])).await;
    assert!(spread_keys == 1 && (LONG / 2..LONG * 3 / 4).contains(&moved) && would_help, "{moved}");
    assert!(matches!(explain(whole.join(" & ")).await, (0, LONG.., true)));
    assert_eq!(explain(whole.join(" & ")).await, (0, 0, true));

    for (destination, spread) in [("s:both", true), ("both", false)] {
        assert_eq!(client.call(&["BITQUERY", "STORE", destination, "s:0 & s:1"]).await.int(), both);
        assert_eq!(is_spread(&mut client, destination).await, spread);
    }
}

#[tokio::test]
async fn a_repeated_query_sees_every_write() {
    let (cluster, mut client) = start(Options::patient()).await;
    let set_bit = |day: usize, offset: usize| format!("SETBIT s:{day} {offset} 1");
    client.run_all((0..6).map(|day| set_bit(day, 70 * STRIPE))).await;
    for (count, day) in (2..).zip([5, 5, 5, 5, 0, 5, 5, 3, 3, 3, 5]) {
        client.run(&set_bit(day, count as usize * STRIPE)).await;
        let before = cache_hits(&cluster).await;
        let is_reused = async || {
            assert_eq!(client.run("BITQUERY COUNT any(s:0,s:1,s:2,s:3,s:4,s:5)").await.int(), count);
            cache_hits(&cluster).await.iter().zip(before).any(|(now, before)| *now > before)
        };
        wait_until("a shard to reuse its unchanged keys", is_reused).await;
    }
}

async fn cache_hits(cluster: &Cluster) -> [f64; 3] {
    let mut hits = [0.0; 3];
    for (hits, node) in hits.iter_mut().zip(&cluster.nodes) {
        *hits = node.http.metric("bitshard_node_cache_hits_total", &[]).await;
    }
    hits
}

#[tokio::test]
async fn an_operand_that_has_just_expired_is_missing() {
    let (_cluster, mut client) = start(Options::patient()).await;
    let far = |key: &str| format!("SETBIT {key} {} 1", 3 * STRIPE);
    client
        .run_all([far("s:gone"), "SETBIT near 1 1".into(), "PEXPIRE s:gone 50".into(), "SET timer x PX 100".into()])
        .await;
    wait_until("the deadline to pass", async || client.run("EXISTS timer").await == Value::Int(0)).await;
    assert_eq!(client.run_all(["BITOP OR both near s:gone", "DBSIZE"]).await, [1, 2].map(Value::Int));
}

#[tokio::test]
async fn a_bitop_on_lanes_outlives_a_leader_and_is_applied_once() {
    let hooks = Hooks::default();
    let mut cluster = Cluster::start_with(2, 3, hooks.on(Options::patient())).await;
    let (mut client, mut value, mask) = (cluster.resp().await, noise(1, LONG), noise(2, LONG));
    client.run("BITSPREAD ADD s:").await;
    set(&mut client, "s:key", &value).await;
    set(&mut client, "s:mask", &mask).await;
    for (step, shard) in [("prepared", 0), ("decided", 0), ("decided", 1)] {
        hooks.pause_at(step);
        let kill = async {
            hooks.reached(step).await;
            let leader = cluster.leader(shard).await;
            cluster.nodes[leader].kill();
            hooks.resume(step);
            leader
        };
        let (reply, killed) = tokio::join!(client.run("BITOP XOR s:key s:key s:mask"), kill);
        assert_eq!(reply, Value::Int(LONG as i64));
        value.iter_mut().zip(&mask).for_each(|(byte, mask)| *byte ^= mask);
        assert_holds(&mut client, "s:key", &value).await;
        cluster.nodes[killed].start();
        cluster.nodes[killed].ready().await;
    }
}

#[tokio::test]
async fn no_write_is_seen_half_done() {
    let (mut cluster, mut client) = start(Options::patient()).await;
    let other = cluster.add_router().await;
    let (mut writer, stop) = (cluster.routers[other].resp().await, CancellationToken::new());
    let offsets = (1..=6).map(|stripe| (stripe * STRIPE).to_string()).collect::<Vec<_>>().join(" ");
    let write = async {
        for bit in [1, 0].into_iter().cycle().take_while(|_| !stop.is_cancelled()) {
            assert_eq!(writer.run(&format!("SETBITS s:k {bit} {offsets}")).await.int(), 6);
        }
    };
    let read = async {
        let mut seen = [0; 2];
        while seen.iter().any(|&times| times < 30) {
            for reply in client.run_all(["BITCOUNT s:k", "BITQUERY COUNT s:k"]).await {
                assert!(matches!(reply.int(), 0 | 6), "{reply:?}");
                seen[reply.int() as usize / 6] += 1;
            }
        }
        stop.cancel();
    };
    tokio::join!(write, read);
}

#[tokio::test]
async fn no_transaction_is_seen_half_done() {
    let (mut cluster, mut client) = start(Options::patient()).await;
    let other = cluster.add_router().await;
    let (mut writer, stop) = (cluster.routers[other].resp().await, CancellationToken::new());
    let set_bit = |stripe: usize, bit: u8| format!("SETBIT s:k {} {bit}", stripe * STRIPE);
    writer.run_all((1..=6).map(|stripe| set_bit(stripe, (stripe == 1).into()))).await;
    let write = async {
        for from in (1..=6).cycle().take(600) {
            let replies =
                writer.run_all(["MULTI".into(), set_bit(from, 0), set_bit(from % 6 + 1, 1), "EXEC".into()]).await;
            assert_eq!(replies[3].ints(), [1, 0]);
        }
        stop.cancel();
    };
    let read = async {
        while !stop.is_cancelled() {
            assert_eq!(client.run("BITRANGEINTARRAY s:k 0 -1").await.array().len(), 1);
            assert_eq!(client.run("BITQUERY COUNT s:k").await, Value::Int(1));
        }
    };
    tokio::join!(write, read);
}

#[tokio::test]
async fn a_missing_shard_is_an_error_for_what_needs_it_and_for_nothing_else() {
    let (mut cluster, mut client) = start(Options::with_timeout("1s")).await;
    let key = cluster.key_on(0, "s:").await;
    let offsets = (0..64).map(|stripe| (stripe * STRIPE).to_string()).collect::<Vec<_>>();
    assert_eq!(client.run(&format!("SETBITS {key} 1 {}", offsets.join(" "))).await.int(), 64);
    cluster.nodes[2].kill();
    for command in ["BITCOUNT", "BITQUERY COUNT", "GET", "DEL", "BITOP OR s:result"] {
        assert!(client.run(&format!("{command} {key}")).await.error().starts_with("UNAVAILABLE"), "{command}");
    }
    let bits = client.run_all(offsets.iter().map(|offset| format!("GETBIT {key} {offset}"))).await;
    assert_eq!(bits.iter().filter(|bit| **bit == Value::Int(1)).count(), 43);
    assert_eq!(bits.iter().filter(|bit| matches!(bit, Value::Error(_))).count(), 21);
}
