//! Raw bytes in, raw bytes out.

use bitshard_tests::{Certificates, Launch, Redis, Resp, Value};

use super::{simple, up, up_with};

/// All that a client sends before it closes its side, and all that it gets back.
const CONVERSATIONS: &[(&str, &str)] = &[
    ("*1\r\n$4\r\nPING\r\n", "+PONG\r\n"),
    ("\r\n\n  \r\n*0\r\n*-1\r\nping\nPING\r\n", "+PONG\r\n+PONG\r\n"),
    ("*2\r\n$4\r\nECHO\r\n$4\r\n\0\r\n$\r\n", "$4\r\n\0\r\n$\r\n"),
    ("\tECHO  a\"b c\" \r\n", "$4\r\nab c\r\n"),
    ("ECHO \"\\x41\\xzz\\q\\n\\\"\"\n", "$7\r\nAxzzq\n\"\r\n"),
    ("ECHO 'a\\'b\\n'\n", "$5\r\na'b\\n\r\n"),
    ("ECHO ''\n", "$0\r\n\r\n"),
    ("SETBIT k 9 1\nGET k\nDEL k\nGET k\n", ":0\r\n$2\r\n\0@\r\n:1\r\n$-1\r\n"),
    ("BITFIELD f OVERFLOW FAIL SET u1 0 2 GET i8 0\n", "*2\r\n$-1\r\n:0\r\n"),
    ("PING\n*2\r\n$4\r\nECHO\r\n$5\r\nab", "+PONG\r\n"),
    ("MULTI\nSET never 1\n", "+OK\r\n+QUEUED\r\n"),
    ("EXISTS never\nQUIT\nPING\n", ":0\r\n+OK\r\n"),
    ("*1\r\n$8\r\nX\r\n+OK\r\n\r\n", "-ERR unknown command 'X  +OK  '\r\n"),
    ("\"client|id\"\nunknown\n", "-ERR unknown command 'client|id'\r\n-ERR unknown command 'unknown'\r\n"),
    ("EXISTS k\n*x\r\nPING\n", ":0\r\n-ERR Protocol error: invalid multibulk length\r\n"),
    ("*2147483648\r\n", "-ERR Protocol error: invalid multibulk length\r\n"),
    ("*1\r\n*1\r\n", "-ERR Protocol error: expected '$', got '*'\r\n"),
    ("*1\r\n$-1\r\n", "-ERR Protocol error: invalid bulk length\r\n"),
    ("*1\r\n$04\r\nPING\r\n", "-ERR Protocol error: invalid bulk length\r\n"),
    ("*1\r\n$536870913\r\n", "-ERR Protocol error: invalid bulk length\r\n"),
    ("ECHO \"a\nPING\n", "-ERR Protocol error: unbalanced quotes in request\r\n"),
    ("ECHO 'a'b\n", "-ERR Protocol error: unbalanced quotes in request\r\n"),
    ("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET posted 1\r\n", ""),
    ("EXISTS posted\n", ":0\r\n"),
];

/// Likewise, after `HELLO 3`.
const RESP3_CONVERSATIONS: &[(&str, &str)] = &[
    ("GET k\nBITFIELD f OVERFLOW FAIL SET u1 0 2\n", "_\r\n*1\r\n_\r\n"),
    ("CONFIG GET DataBases\nINFO nothing\n", "%1\r\n$9\r\nDataBases\r\n$2\r\n16\r\n=4\r\ntxt:\r\n"),
    ("GET k\nRESET\nGET k\n", "_\r\n+RESET\r\n$-1\r\n"),
];

async fn converse(address: &str) {
    for (conversations, is_resp3) in [(CONVERSATIONS, false), (RESP3_CONVERSATIONS, true)] {
        for (sent, expected) in conversations {
            let mut client = Resp::connect(address).await;
            if is_resp3 {
                assert!(matches!(client.run("HELLO 3").await, Value::Map(_)));
            }
            client.send_raw(sent.as_bytes()).await.unwrap();
            client.finish_sending().await.unwrap();
            assert_eq!(String::from_utf8(client.read_to_end().await.unwrap()).unwrap(), *expected, "for {sent:?}");
        }
    }
}

#[tokio::test]
async fn raw_conversations_go_as_written() {
    converse(&up().await.resp_address).await;
}

#[tokio::test]
#[ignore = "needs redis-server 8.8: run tests/checks/redis-answers"]
async fn redis_agrees_with_the_conversations() {
    converse(&Redis::start(&[]).await.address).await;
}

#[tokio::test]
async fn a_long_pipeline_is_run_and_answered_after_the_client_stops_sending() {
    let router = up().await;
    let mut client = router.resp().await;
    let commands: String = (0..20_000).map(|n| format!("BITFIELD k{} INCRBY u32 0 1\n", n % 10)).collect();
    client.send_raw(commands.as_bytes()).await.unwrap();
    client.finish_sending().await.unwrap();
    let expected: String = (0..20_000).map(|n| format!("*1\r\n:{}\r\n", n / 10 + 1)).collect();
    assert!(client.read_to_end().await.unwrap() == expected.as_bytes());
}

#[tokio::test]
async fn large_values_keep_their_place_among_small_replies_over_tls() {
    let certificates = Certificates::generate();
    let flags = ["--tls-cert", &certificates.certificate, "--tls-key", &certificates.key];
    let router = up_with(Launch::default().flags(flags)).await;
    let mut client = certificates.try_resp(&router.resp_address).await.unwrap();

    let mut value = vec![0; 3_000_001];
    fastrand::Rng::with_seed(1).fill(&mut value);
    let commands: [&[&[u8]]; 5] =
        [&[b"SET", b"k", &value], &[b"PING"], &[b"GET", b"k"], &[b"STRLEN", b"k"], &[b"GETRANGE", b"k", b"7", b"-2"]];
    let whole = [Value::ok(), simple("PONG"), Value::bulk(&value), Value::Int(3_000_001)];
    let replies = client.pipeline(&commands).await;
    assert!(replies[..4] == whole && replies[4] == Value::bulk(&value[7..3_000_000]));

    assert!(router.resp().await.try_run("PING").await.is_err(), "plain text must get no answer");
}
