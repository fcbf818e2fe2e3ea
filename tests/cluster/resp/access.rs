//! Tokens and roles.

use bitshard_tests::{Launch, Router, Value};

use super::{simple, up_with};

/// In order of strength.
const TOKENS: [&str; 3] = ["token-for-reading", "token-for-writing", "token-for-the-admin"];

/// The commands that a stranger may call, and those for each role. Every command must be in one list, so a new one
/// fails this test until its role has been thought about.
const OPEN: &str = "auth hello quit reset";
const BY_ROLE: [&str; 3] = [
    "getbit getbits bitfield_ro bitcount bitpos bitrangeintarray get getrange strlen exists type scan keys dbsize ttl \
     pttl expiretime pexpiretime multi exec discard ping echo select info memory memory|usage bitquery bitquery|count \
     bitquery|list bitquery|explain bitreport bitreport|actives bitreport|retention bitreport|funnel \
     bitreport|overlap bitdict bitdict|lookup bitdict|resolve bitdict|size bitdict|of client client|id client|info \
     client|getname client|setname client|setinfo config config|get script function command command|count \
     command|info command|docs command|list command|help mget watch unwatch bitspread bitspread|list \
     digest substr lcs touch randomkey dump object object|encoding object|refcount object|idletime object|freq eval \
     evalsha eval_ro evalsha_ro script|load script|exists time role wait slowlog slowlog|get slowlog|len client|no-evict \
     client|no-touch client|tracking client|getredir client|reply cluster cluster|slots cluster|shards cluster|nodes \
     cluster|info cluster|myid cluster|keyslot readonly readwrite asking command|getkeys bitnum bitnum|get bitnum|stats \
     bitnum|top bitreport|lifecycle bitreport|frequency bitreport|experiment",
    "setbit setbits setbitrange bitfield bitop bitclaim set setex psetex setnx getset setrange append del unlink \
     rename renamenx copy expire pexpire expireat pexpireat persist bitquery|store bitdict|assign bitdict|mark \
     bitdict|forget bitdict|attach bitdict|detach incr incrby decr decrby mset msetnx msetex incrbyfloat increx getdel \
     getex delex move restore bitnum|set bitnum|incrby bitnum|del bitnum|create",
    "flushdb flushall config|resetstat script|flush function|flush bitspread|add bitspread|remove swapdb \
     script|kill slowlog|reset",
];

pub async fn guarded() -> Router {
    let names = ["BITSHARD_READ_TOKEN", "BITSHARD_WRITE_TOKEN", "BITSHARD_ADMIN_TOKEN"];
    up_with(names.iter().zip(TOKENS).fold(Launch::default(), |launch, (name, token)| launch.env(name, token))).await
}

pub fn auth(role: usize) -> String {
    format!("AUTH {}", TOKENS[role])
}

#[tokio::test]
async fn every_command_refuses_a_missing_or_weaker_token() {
    let router = guarded().await;
    let mut client = router.resp().await;
    let names = client.run_all([auth(0), "COMMAND LIST".to_owned()]).await.remove(1);
    assert!(names.array().len() > 70);
    for name in names.array().iter().map(Value::text) {
        let is_in = |list: &str| list.split(' ').any(|listed| listed == name);
        if is_in(OPEN) {
            continue;
        }
        let needed = BY_ROLE.into_iter().position(is_in).unwrap_or_else(|| panic!("{name} has no role here"));
        let described = client.run_all([auth(0), format!("COMMAND INFO {name}")]).await.remove(1);
        let mut words: Vec<_> = name.split('|').collect();
        // As a key this is harmless, and to a family it is a subcommand.
        words.resize(described.array()[0].array()[1].int().unsigned_abs() as usize, "help");

        assert_eq!(client.run("RESET").await, simple("RESET"));
        assert!(client.call(&words).await.error().ends_with("NOAUTH Authentication required."), "{name}");
        for (role, token) in TOKENS.iter().enumerate() {
            let reply = client.run_all([auth(role), words.join(" "), "RESET".to_owned()]).await.remove(1);
            let is_refused = matches!(&reply, Value::Error(text) if text.starts_with("NOPERM"));
            assert_eq!(is_refused, role < needed, "{name} with {token} gave {reply:?}");
        }
    }
    assert!(TOKENS.iter().all(|token| !router.log().contains(token)));
}

#[tokio::test]
async fn only_a_right_token_changes_the_role() {
    let router = guarded().await;
    let mut client = router.resp().await;
    let [read, write, admin] = TOKENS;
    assert!(client.run("HELLO 3").await.error().starts_with("NOAUTH HELLO must be called"));
    for wrong in ["AUTH token".to_owned(), format!("AUTH root {admin}"), "HELLO 3 AUTH default token".to_owned()] {
        assert!(client.run(&wrong).await.error().starts_with("WRONGPASS "));
        assert!(client.run("GET a").await.error().starts_with("NOAUTH "));
    }
    assert!(matches!(client.run(&format!("HELLO 3 AUTH default {read}")).await, Value::Map(_)));
    assert!(client.run("AUTH token").await.error().starts_with("WRONGPASS "));
    assert_eq!(client.run("SET a 1").await.error(), "NOPERM this needs the read-write token");

    // A queued AUTH raises nothing before it has run, and lowers at once.
    let replies = client.run_all(["MULTI", &auth(1), "SET a 1", "EXEC", "SET a 1"]).await;
    assert!(replies[3].error().starts_with("EXECABORT ") && replies[4].error().starts_with("NOPERM "));
    let replies = client.run_all([&format!("AUTH default {write}"), "MULTI", &auth(0), "SET a 1", "EXEC"]).await;
    assert!(replies[4].array()[1].error().starts_with("NOPERM "));
    assert_eq!(client.run("EXISTS a").await, Value::Int(0));
}
