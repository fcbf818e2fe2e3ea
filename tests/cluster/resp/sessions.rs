//! What a text case cannot show: time passing, cursors, counters, and routers that refuse or stop.

use std::collections::BTreeSet;

use bitshard_tests::{Launch, Signal, Value, wait_until};

use super::{info, simple, up, up_with};

#[tokio::test]
async fn a_key_expires_for_every_kind_of_reader() {
    let router = up().await;
    let mut client = router.resp().await;
    client.run_all(["SET kept oak EX 90000", "SET brief oak PX 30"]).await;
    wait_until("the key to expire", async || client.run("DBSIZE").await == Value::Int(1)).await;
    let replies = client.run_all(["BITCOUNT brief", "BITOP OR d brief", "BITQUERY COUNT brief", "EXISTS brief"]).await;
    assert_eq!(replies, vec![Value::Int(0); 4]);
    assert!((89_000..=90_000).contains(&client.run("TTL kept").await.int()));
    assert!((89_000_000..=90_000_000).contains(&client.run("PTTL kept").await.int()));
}

#[tokio::test]
async fn scan_finds_every_lasting_key_while_others_come_and_go() {
    let router = up().await;
    let mut client = router.resp().await;
    let lasting: BTreeSet<_> = (0..500).map(|n| format!("lasting:{n}")).collect();
    client.run_all(lasting.iter().map(|key| format!("SETBIT {key} 1 1"))).await;
    let (mut found, mut cursor, mut pages) = (Vec::new(), "0".to_owned(), 0);
    while pages == 0 || cursor != "0" {
        pages += 1;
        let churn = [format!("SET brief:{pages} 1"), format!("DEL brief:{}", pages - 2)];
        client.run_all(churn).await;
        let page = client.run(&format!("SCAN {cursor} MATCH lasting:* COUNT 25")).await;
        cursor = page.array()[0].text().to_owned();
        found.extend(page.array()[1].array().iter().map(|key| key.text().to_owned()));
    }
    found.sort();
    assert_eq!(found, Vec::from_iter(lasting));
    assert!(pages > 5, "only {pages} pages");
}

#[tokio::test]
async fn a_router_can_refuse_transactions_that_span_slots() {
    let router = up_with(Launch::default().flags(["--refuse-cross-slot-multi"])).await;
    let mut client = router.resp().await;
    let replies = client.run_all(["SET a 0", "MULTI", "SET a 1", "SELECT 1", "SET b 1", "EXEC", "GET a"]).await;
    assert!(replies[5].error().starts_with("CROSSSLOT "));
    assert_eq!(replies[6], Value::bulk("0"), "neither the SET nor the SELECT took effect");
    let replies = client.run_all(["MULTI", "SET {t}a 1", "PING", "SET {t}b 1", "EXEC"]).await;
    assert_eq!(replies[4].array(), [Value::ok(), simple("PONG"), Value::ok()]);
}

#[tokio::test]
async fn info_starts_afresh_at_resetstat_and_metrics_do_not() {
    let router = up().await;
    let mut client = router.resp().await;
    client.run_all(["SETBIT a 1 1", "SETBIT a 1 2", "CONFIG RESETSTAT", "SELECT 2", "SETBIT a 1 1", "SET b 1"]).await;
    assert!(info(&mut client, "commandstats", "cmdstat_setbit").await.unwrap().starts_with("calls=1,"));
    assert_eq!(info(&mut client, "default", "db2").await.unwrap(), "keys=2,expires=0,avg_ttl=0,subexpiry=0");
    assert!(info(&mut client, "memory", "used_memory").await.unwrap().parse::<u64>().unwrap() > 0);
    assert_eq!(info(&mut client, "server", "db2").await, None);
    let setbit = [r#"door="resp""#, r#"command="setbit""#];
    assert_eq!(router.http.metric("bitshard_router_commands_total", &setbit).await, 3.0);
    assert_eq!(router.http.metric("bitshard_router_command_errors_total", &setbit).await, 1.0);
}

#[tokio::test]
async fn every_command_is_in_the_manual() {
    let manual = include_str!("../../../docs/commands.md");
    let router = up().await;
    let names = router.resp().await.run("COMMAND LIST").await;
    assert!(names.array().len() > 70);
    for name in names.array().iter().map(Value::text).filter(|name| !name.ends_with("|help")) {
        let name = name.replace('|', " ").to_uppercase();
        assert!(manual.contains(&format!("`{name} ")) || manual.contains(&format!("`{name}`")), "{name} is missing");
    }
}

#[tokio::test]
async fn a_stopping_router_answers_every_write_that_it_ran() {
    let mut router = up().await;
    let (mut client, mut idle) = (router.resp().await, router.resp().await);
    client.send_raw("BITFIELD n INCRBY u32 0 1\n".repeat(30_000).as_bytes()).await.unwrap();
    let mut last = client.read().await.unwrap();
    router.signal(Signal::TERM);
    while let Ok(reply) = client.read().await {
        last = reply;
    }
    assert_eq!(idle.read_to_end().await.unwrap(), b"");
    assert!(router.exit().await.success());
    router.start();
    router.ready().await;
    assert_eq!(router.resp().await.run("BITFIELD_RO n GET u32 0").await, last);
}
