//! Lua scripts: their atomicity, their rights and their limits. `tests/cases` has their answers.

use std::collections::BTreeSet;

use bitshard_tests::{Cluster, Folder, Launch, Options, Resp, Router, Value, wait_until};
use futures_util::future::join_all;

use super::{access, info, up, up_with};

async fn eval(client: &mut Resp, script: &str, keys: &[&str]) -> Value {
    client.call(&[&["EVAL", script, &keys.len().to_string()], keys].concat()).await
}

#[tokio::test]
async fn scripts_are_off_unless_the_flag_is_given() {
    let router = Router::up(&Folder::new(), Launch::default()).await;
    let replies =
        router.resp().await.run_all(["EVAL return 0", "EVALSHA 0 0", "SCRIPT LOAD return", "SCRIPT FLUSH"]).await;
    assert!(replies[..3].iter().all(|reply| reply.error().contains("--enable-scripts")), "{replies:?}");
    assert_eq!(replies[3], Value::ok());
}

#[tokio::test]
async fn slots_that_a_script_hands_out_to_eight_clients_are_all_distinct() {
    let router = up().await;
    let script = "local slot = redis.call('BITPOS', KEYS[1], 0)
                  redis.call('SETBIT', KEYS[1], slot, 1)
                  redis.call('INCR', 'undeclared')
                  return slot";
    let reserve = async |_| {
        let (mut client, mut slots) = (router.resp().await, Vec::new());
        for _ in 0..40 {
            slots.push(eval(&mut client, script, &["slots"]).await.int());
        }
        slots
    };
    let slots: BTreeSet<i64> = join_all((0..8).map(reserve)).await.into_iter().flatten().collect();
    assert_eq!(slots, (0..320).collect());
    assert_eq!(router.resp().await.run("GET undeclared").await, Value::bulk("320"));
}

#[tokio::test]
async fn a_script_is_applied_once_through_a_failover_and_known_only_to_its_router() {
    let router = Launch::default().flags(["--enable-scripts", "--script-timeout", "60s"]);
    let mut cluster = Cluster::start_with(2, 3, Options { router, ..Options::patient() }).await;
    let (mut client, mut counter) = (cluster.resp().await, cluster.resp().await);
    let script = "for _, key in ipairs(KEYS) do redis.call('INCR', key) end return redis.call('MGET', unpack(KEYS))";
    let digest = client.call(&["SCRIPT", "LOAD", script]).await.text().to_owned();
    let command = format!("EVALSHA {digest} 6 a b c d e f");
    let count = async {
        for count in 1..=60 {
            assert_eq!(client.run(&command).await, Value::Array(vec![Value::bulk(count.to_string()); 6]));
        }
    };
    let kill_leaders = async {
        for (shard, after) in [(0, 5), (1, 25)] {
            wait_until("more runs", async || counter.run("INCRBY a 0").await.int() >= after).await;
            let leader = cluster.leader(shard).await;
            cluster.nodes[leader].kill();
        }
    };
    tokio::join!(count, kill_leaders);
    let other = cluster.add_router().await;
    assert!(cluster.routers[other].resp().await.run(&command).await.error().starts_with("NOSCRIPT"));
}

#[tokio::test]
async fn a_script_that_passes_a_limit_changes_nothing_and_frees_its_thread() {
    let router = up_with(Launch::default().flags(["--script-timeout", "300ms", "--script-memory", "16MiB"])).await;
    let (time, memory) = ("--script-timeout", "--script-memory");
    let scripts = [
        (time, "while true do pcall(function() while true do end end) end"),
        (time, "xpcall(function() while true do end end, function() while true do end end)"),
        (time, "string.find(('a'):rep(100), ('a*'):rep(30) .. 'b')"),
        (time, "string.gsub(('a'):rep(100), ('.-'):rep(30) .. 'b', '')"),
        (time, "local list, long = {}, ('a'):rep(2e6) for i = 1, 1e5 do list[i] = long end table.sort(list)"),
        (time, "table.insert({}, -2e9, 1)"),
        (time, "while true do redis.pcall('INCR', 'more') end"),
        (memory, "pcall(string.rep, 'x', 2e9)"),
        (memory, "local text = 'x' while true do pcall(function() text = text .. text end) end"),
        (memory, "redis.call('SETBIT', 'more', 4e9, 1) redis.pcall('GET', 'more')"),
        (memory, "local list = {} for i = 1, 60 do list = {list, list} end return list"),
        (memory, "local list = {('x'):rep(1000)} for i = 1, 60 do list = {list, list} end pcall(cjson.encode, list)"),
        ("nested deeper", "local list = {} list[1] = list return list"),
    ];
    let run = async |(number, (cause, script)): (usize, &(&str, &str))| {
        let (key, script) = (format!("key{number}"), format!("redis.call('SET', KEYS[1], 1) {script}"));
        let error = eval(&mut router.resp().await, &script, &[&key]).await.error().to_owned();
        // On a busy machine, time may run out first.
        assert!(error.contains(cause) || error.contains(time), "{script}: {error}");
    };
    for script in scripts.iter().enumerate() {
        run(script).await;
    }
    assert_eq!(router.resp().await.run("DBSIZE").await, Value::Int(0));
    let is_script =
        |task: std::fs::DirEntry| std::fs::read(task.path().join("comm")).is_ok_and(|name| name == b"script\n");
    let tasks = format!("/proc/{}/task", router.pid());
    wait_until("the threads to end", async || !std::fs::read_dir(&tasks).unwrap().flatten().any(is_script)).await;
}

#[tokio::test]
async fn deep_recursion_is_an_error_and_nothing_outside_the_script_can_be_reached() {
    let router = up_with(Launch::default().flags(["--script-timeout", "60s"])).await;
    let mut client = router.resp().await;
    for (script, cause) in [
        ("local function deeper() return 1 + deeper() end deeper()", "stack overflow"),
        ("local function deeper() assert(pcall(deeper)) end deeper()", "stack overflow"),
        ("local function deeper() table.sort({1, 2}, deeper) end deeper()", "stack overflow"),
        ("string.find(('a'):rep(1e5), ('a?'):rep(1e5))", "pattern too complex"),
        ("cjson.decode(('['):rep(1e5))", "too many nested"),
        ("local list = {} list[1] = list cjson.encode(list)", "excessive nesting"),
        ("unpack({}, -2, 2147483647)", "too many results"),
        ("struct.unpack(('b'):rep(1e5), ('x'):rep(1e5))", "too many results"),
        ("string.dump(pcall)", "attempt to call"),
        ("\x1bLua", "Error compiling"),
        (&format!("return {}1{}", "(".repeat(10_000), ")".repeat(10_000)), "too many syntax levels"),
    ] {
        let reply = eval(&mut client, script, &[]).await;
        assert!(reply.error().contains(cause), "{script:.80}: {reply:?}");
    }
    let names = "rawset(_G, 'left', 1) string.upper = nil
                 local names = {} for name in pairs(_G) do names[#names + 1] = name end
                 table.sort(names) return table.concat(names, ' ')";
    assert_eq!(
        eval(&mut client, names, &[]).await.text(),
        "ARGV KEYS _G _VERSION assert bit cjson collectgarbage error gcinfo getmetatable ipairs left math next pairs pcall \
         rawequal rawget rawset redis select setmetatable string struct table tonumber tostring type unpack xpcall"
    );
    assert_eq!(eval(&mut client, "return rawget(_G, 'left') or ('new'):upper()", &[]).await, Value::bulk("NEW"));
}

#[tokio::test]
async fn an_endless_script_holds_up_no_other_key_and_can_be_killed() {
    let router = up_with(Launch::default().flags(["--script-timeout", "300s"])).await;
    let (mut looping, mut other) = (router.resp().await, router.resp().await);
    let run = eval(&mut looping, "redis.call('SET', KEYS[1], 1) while true do end", &["{a}held"]);
    let kill = async {
        let is_held = async || router.http.metric("bitshard_node_prepared_transactions", &[]).await > 0.0;
        wait_until("the script to hold its key", is_held).await;
        assert_eq!(other.run("INCR {a}free").await, Value::Int(1));
        assert_eq!(eval(&mut other, "return redis.call('INCR', KEYS[1])", &["{a}free"]).await, Value::Int(2));
        wait_until("INFO to count", async || info(&mut other, "keyspace", "db0").await.is_some()).await;
        assert_eq!(other.run("SCRIPT KILL").await, Value::ok());
    };
    assert!(tokio::join!(run, kill).0.error().contains("SCRIPT KILL"));
    assert_eq!(other.run("GET {a}held").await, Value::Nil);
    assert!(other.run("SCRIPT KILL").await.error().starts_with("NOTBUSY"));
}

#[tokio::test]
async fn a_script_has_only_its_callers_rights() {
    let router = access::guarded().await;
    let mut client = router.resp().await;
    for (role, command, is_allowed) in [
        (0, "'GET', 'a'", true),
        (0, "'INCR', 'a'", false),
        (1, "'INCR', 'a'", true),
        (1, "'FLUSHALL'", false),
        (2, "'FLUSHALL'", true),
    ] {
        assert_eq!(client.run(&access::auth(role)).await, Value::ok());
        let reply = eval(&mut client, &format!("return redis.call({command})"), &[]).await;
        assert_eq!(
            !matches!(&reply, Value::Error(text) if text.starts_with("NOPERM")),
            is_allowed,
            "{command}: {reply:?}"
        );
    }
}

#[tokio::test]
async fn the_replies_of_scripts_count_as_unread_values_until_they_are_read() {
    let router = up_with(Launch::default().flags(["--max-unread-values", "8MiB"])).await;
    let (mut client, script) = (router.resp().await, ["EVAL", "redis.call('INCR', 'runs') return ('x'):rep(1e6)", "0"]);
    for (count, fits) in [(20, false), (6, true), (6, true)] {
        let commands = [vec![&["MULTI"][..]], vec![&script[..]; count], vec![&["EXEC"][..]]].concat();
        let replies = client.pipeline(&commands).await.pop().unwrap();
        assert!(replies.array().iter().all(|reply| matches!(reply, Value::Bulk(_)) == fits));
    }
    assert_eq!(client.run("GET runs").await, Value::bulk("12"));
}
