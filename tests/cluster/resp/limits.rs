//! Each limit of the frontend, and clients that stall or vanish. The timeouts are tested in the router, on a paused
//! clock.

use bitshard_tests::{Launch, Resp, Router, Value, wait_for, wait_until};

use super::{
    access::{auth, guarded},
    info, simple, up, up_with,
};

/// Sends bytes without closing, and returns all that the router says before it closes.
async fn last_words(router: &Router, bytes: impl AsRef<[u8]>) -> String {
    let mut client = router.resp().await;
    client.send_raw(bytes.as_ref()).await.unwrap();
    String::from_utf8(client.read_to_end().await.unwrap()).unwrap()
}

async fn wait_for_clients(client: &mut Resp, count: usize) {
    let expected = Some(count.to_string());
    wait_until("clients to come and go", async || info(client, "clients", "connected_clients").await == expected).await;
}

#[tokio::test]
async fn oversized_commands_are_refused_and_those_at_the_limit_are_not() {
    let router = up().await;
    let too_many = "-ERR Protocol error: a command may have at most 2097152 arguments\r\n";
    assert_eq!(last_words(&router, "*2097153\r\n").await, too_many);
    assert_eq!(last_words(&router, "x".repeat(65_536)).await, "-ERR Protocol error: too big inline request\r\n");
    assert_eq!(last_words(&router, format!("*{:9<99}", "")).await, "-ERR Protocol error: invalid multibulk length\r\n");

    let mut client = router.resp().await;
    client.send_raw(format!("ECHO {}\n", "x".repeat(65_530)).as_bytes()).await.unwrap();
    assert_eq!(client.read().await.unwrap().bytes().len(), 65_530);
    for (command, limit, refusal) in [
        (&["STRLEN"][..], 65_536, "ERR a key's length is over the limit of 65536"),
        (&["CLIENT", "SETNAME"], 1024, "ERR Client names cannot be longer than 1024 bytes."),
    ] {
        let text = "x".repeat(limit + 1);
        assert_eq!(client.call(&[command, &[&text]].concat()).await.error(), refusal);
        assert!(!matches!(client.call(&[command, &[&text[1..]]].concat()).await, Value::Error(_)));
    }
    let names = format!("COMMAND DOCS{}", " get".repeat(1025));
    assert_eq!(client.run(&names).await.error(), "ERR the number of names is over the limit of 1024");
}

#[tokio::test]
async fn a_stranger_has_tighter_limits_until_the_very_next_command() {
    let router = guarded().await;
    assert_eq!(last_words(&router, "*11\r\n").await, "-ERR Protocol error: unauthenticated multibulk length\r\n");
    assert_eq!(last_words(&router, "*1\r\n$16385\r\n").await, "-ERR Protocol error: unauthenticated bulk length\r\n");
    let long = "x".repeat(20_000);
    let replies = router.resp().await.run_all([auth(0), format!("ECHO {long}")]).await;
    assert_eq!(replies[1], Value::bulk(long));
}

#[tokio::test]
async fn a_transaction_over_the_limit_is_discarded_whole() {
    const LIMIT: usize = 1 << 20;
    let router = up().await;
    let mut client = router.resp().await;
    let commands = format!("MULTI\nSET a 1\n{}EXEC\nEXISTS a\n", "PING\n".repeat(LIMIT));
    client.send_raw(commands.as_bytes()).await.unwrap();
    client.finish_sending().await.unwrap();
    let replies = String::from_utf8(client.read_to_end().await.unwrap()).unwrap();
    assert_eq!(
        replies.strip_prefix(&format!("+OK\r\n{}", "+QUEUED\r\n".repeat(LIMIT))).unwrap(),
        "-ERR the number of commands in a transaction is over the limit of 1048576\r\n\
         -EXECABORT Transaction discarded because of previous errors.\r\n:0\r\n"
    );
}

#[tokio::test]
async fn a_client_past_the_connection_limit_is_told_so() {
    let router = up_with(Launch::default().flags(["--max-connections", "2"])).await;
    let (mut first, mut second) = (router.resp().await, router.resp().await);
    assert_eq!([first.run("PING").await, second.run("PING").await], [simple("PONG"), simple("PONG")]);
    assert_eq!(last_words(&router, "").await, "-ERR max number of clients reached\r\n");
    assert_eq!(info(&mut first, "stats", "rejected_connections").await.unwrap(), "1");
    drop(second);
    wait_for_clients(&mut first, 1).await;
    assert_eq!(router.resp().await.run("PING").await, simple("PONG"));
}

#[tokio::test]
async fn clients_that_stop_halfway_cost_little_and_hold_up_nobody() {
    let router = up().await;
    let mut client = router.resp().await;
    let before = router.resident_bytes();
    let mut stalled = Vec::new();
    for _ in 0..50 {
        let mut other = router.resp().await;
        other.send_raw(b"PING\r\n*2000000\r\n$3\r\nSET\r\n$1\r\na\r\n$536870912\r\nab").await.unwrap();
        assert_eq!(other.read().await.unwrap(), simple("PONG"));
        stalled.push(other);
    }
    assert_eq!(client.run("SETBIT a 1 1").await, Value::Int(0));
    assert!(router.resident_bytes() < before + (64 << 20));
    drop(stalled);
    wait_for_clients(&mut client, 1).await;
    assert_eq!(client.run("GET a").await, Value::bulk("@"));
}

#[tokio::test]
async fn a_client_that_does_not_read_is_held_back_alone() {
    const READS: usize = 160;
    let router = up().await;
    let mut client = router.resp().await;
    client.run("SETBIT megabyte 8388607 1").await;
    let gets = async || router.http.metric("bitshard_router_commands_total", &[r#"command="get""#]).await as usize;

    let mut slow = router.resp().await;
    slow.send_raw(format!("{}SET slow 1\n", "GET megabyte\n".repeat(READS)).as_bytes()).await.unwrap();
    wait_until("the unread replies to reach their limit", async || gets().await >= 64).await;
    for n in 0..50 {
        assert_eq!(client.run(&format!("SETBIT other {n} 1")).await, Value::Int(0));
    }
    assert!(gets().await < READS);
    assert_eq!(client.run("EXISTS slow").await, Value::Int(0));

    for _ in 0..READS {
        assert_eq!(slow.read().await.unwrap().bytes().len(), 1 << 20);
    }
    assert_eq!(slow.read().await.unwrap(), Value::ok());

    // One that vanishes instead has the rest of its work dropped.
    slow.send_raw(format!("{}SET vanished 1\n", "GET megabyte\n".repeat(READS)).as_bytes()).await.unwrap();
    wait_for("its work to start", async || (gets().await > READS).then_some(())).await;
    drop(slow);
    wait_for_clients(&mut client, 1).await;
    assert_eq!(client.run("EXISTS vanished").await, Value::Int(0));
}
