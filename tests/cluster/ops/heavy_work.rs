//! One client's heavy writes must not hold up the others. The tests compare orders of events, and time nothing.

use bitshard_tests::{Cluster, Options, Resp, Value, wait_until};

use crate::{noise, set};

const DAYS: usize = 8;

/// Loads dense days under one hash tag, and returns a BITOP over all of them.
async fn load_days(client: &mut Resp) -> String {
    for day in 0..DAYS {
        set(client, &format!("{{t}}{day}"), &noise(day as u64, 4 << 20)).await;
    }
    (0..DAYS).fold("BITOP XOR {t}all".to_owned(), |command, day| format!("{command} {{t}}{day}"))
}

async fn send(client: &mut Resp, lines: &[String]) {
    client.send_raw(format!("{}\r\n", lines.join("\r\n")).as_bytes()).await.unwrap();
}

#[tokio::test]
async fn other_clients_read_and_write_in_the_middle_of_a_pipeline_of_bitops() {
    let cluster = Cluster::start_with(1, 3, Options::patient()).await;
    let (mut heavy, mut other) = (cluster.resp().await, cluster.resp().await);
    let bit_op = load_days(&mut heavy).await;
    const ROUNDS: i64 = 100;
    let pipeline: Vec<String> = (0..ROUNDS).flat_map(|_| [bit_op.clone(), "INCR {t}done".into()]).collect();
    send(&mut heavy, &pipeline).await;

    let mut seen = Vec::new();
    wait_until("the pipeline to end", async || {
        // This is a write, so it has to get into the log between two BITOPs.
        seen.push(other.run("INCRBY {t}done 0").await.int());
        seen.last() == Some(&ROUNDS)
    })
    .await;
    assert!(seen.iter().any(|done| (1..ROUNDS).contains(done)), "{seen:?}");
    for round in 1..=ROUNDS {
        assert_eq!([heavy.read().await.unwrap(), heavy.read().await.unwrap()], [4 << 20, round].map(Value::Int));
    }
}

#[tokio::test]
async fn reads_go_on_while_a_long_transaction_is_applied_and_see_all_of_it_or_nothing() {
    let cluster = Cluster::start_with(1, 3, Options::patient()).await;
    let (mut heavy, mut other) = (cluster.resp().await, cluster.resp().await);
    let bit_op = load_days(&mut heavy).await;
    let mut transaction = vec!["MULTI".to_owned(), "SETBIT {t}flags 0 1".into()];
    transaction.extend(vec![bit_op; 400]);
    transaction.extend(["SETBIT {t}flags 1 1".into(), "EXEC".into()]);

    // The leader's log grows by this entry before the entry is applied.
    let leader = &cluster.nodes[cluster.leader(0).await].http;
    let syncs = async || leader.metric("bitshard_node_fsync_seconds_count", &[]).await;
    wait_until("the replies to be confirmed", async || heavy.run("INCR settled").await.int() > 2).await;
    let (syncs_before, mut reads_since_logged) = (syncs().await, 0);
    send(&mut heavy, &transaction).await;
    loop {
        let is_logged = syncs().await > syncs_before;
        match other.run("BITCOUNT {t}flags").await.int() {
            0 => reads_since_logged += usize::from(is_logged),
            count => break assert_eq!(count, 2),
        }
    }
    assert!(reads_since_logged > 3, "only {reads_since_logged} reads passed the transaction");
    assert_eq!(leader.metric("bitshard_node_is_leader", &[]).await, 1.0);
}
