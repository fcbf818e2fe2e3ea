//! Keys remember their dictionaries wherever they go, and mixing two kinds of ids is pointed out.

use bitshard_proto::v1::{
    AttachDictionaryRequest, EraseNamesRequest, KeyDictionariesRequest, KeyList, Name, OverlapRequest, name::Form,
};
use bitshard_tests::{Cli, Cluster, Resp, Value};

use super::Clients;
use crate::{noise, set};

async fn warnings(command: Cli) -> String {
    let output = command.output().await;
    assert!(output.status.success(), "{}", output.stderr);
    output.stderr.lines().filter(|line| line.starts_with("warning: ")).collect::<Vec<_>>().join("\n")
}

async fn assert_remember(client: &mut Resp, keys: &[String], dictionary: &str) {
    let replies = client.run_all(keys.iter().map(|key| format!("BITDICT OF {key}"))).await;
    assert!(replies.iter().all(|reply| reply.array() == [Value::bulk(dictionary)]), "{replies:?}");
}

#[tokio::test]
async fn a_dictionary_is_remembered_through_moves_snapshots_and_backups() {
    let mut cluster = Cluster::start(1, 1).await;
    let (mut client, mut keys) = (cluster.resp().await, Vec::from_iter((0..20).map(|day| format!("day:{day}"))));
    // A value of several pieces is staged wherever it goes.
    set(&mut client, "day:0", &noise(0, 3 << 20)).await;
    client.run_all(keys.iter().map(|key| format!("BITDICT MARK users {key} 1 ann bob"))).await;
    let added = cluster.add_node();
    cluster.apply(&[vec![0], vec![added]]).await;
    for shard in 0..2 {
        let (copy, union) = (cluster.key_on(shard, "copy").await, cluster.key_on(shard, "union").await);
        client.run_all([format!("COPY day:0 {copy}"), format!("BITOP OR {union} day:0 day:1 day:2")]).await;
        keys.extend([copy, union]);
    }
    assert_remember(&mut client, &keys, "users").await;

    let (filler, snapshot) = (cluster.key_on(0, "filler").await, cluster.nodes[0].data.join("snapshot"));
    while !snapshot.exists() {
        set(&mut client, &filler, &noise(1, 4 << 20)).await;
    }
    cluster.nodes.iter_mut().for_each(|node| node.restart());
    assert_remember(&mut client, &keys, "users").await;

    let file = cluster.folder.join("backup");
    cluster.cli(["backup", &file]).ok().await;
    client.run("FLUSHALL").await;
    cluster.cli(["restore", &file]).ok().await;
    assert_remember(&mut client, &keys, "users").await;
}

#[tokio::test]
async fn names_are_erased_over_grpc() {
    let Clients { mut resp, mut grpc, router: _router, folder: _folder } = Clients::open().await;
    resp.run_all(["BITDICT MARK users paid 1 ann bob", "BITDICT MARK devices on 1 d0 d1", "SETBIT old 1 1"]).await;
    let names = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| Name { form: Some(Form::Text(name.into())) }));
    let list = |keys: &[&str]| Some(KeyList { count: keys.len() as u64, keys: names(keys) });
    let erase = EraseNamesRequest { dictionary: "users".into(), names: vec!["bob".into()], ..Default::default() };

    let preview = grpc.erase_names(EraseNamesRequest { dry_run: true, ..erase.clone() }).await.unwrap().into_inner();
    assert_eq!((preview.forgotten, preview.cleared, preview.passed_over), (1, list(&["paid"]), list(&["old"])));
    let of_old = KeyDictionariesRequest { key: "old".into(), ..Default::default() };
    assert!(grpc.key_dictionaries(of_old.clone()).await.unwrap().get_ref().raw);
    let attach = AttachDictionaryRequest { dictionary: "users".into(), pattern: "o*".into(), ..Default::default() };
    assert_eq!(grpc.attach_dictionary(attach).await.unwrap().get_ref().changed, 1);
    assert_eq!(grpc.key_dictionaries(of_old).await.unwrap().get_ref().dictionaries, names(&["users"]));

    let done = grpc.erase_names(erase).await.unwrap().into_inner();
    assert_eq!((done.offsets, done.cleared, done.passed_over), (vec![1], list(&["old", "paid"]), list(&[])));
    assert_eq!(resp.run_all(["BITCOUNT paid", "BITCOUNT old", "BITCOUNT on"]).await, [1, 0, 2].map(Value::Int));
}

#[tokio::test]
async fn an_import_of_another_kind_of_ids_warns_and_succeeds() {
    let Clients { router, mut resp, folder: _folder, .. } = Clients::open().await;
    let import = async |key: &str, dictionary: Option<&str>| {
        let flags = dictionary.into_iter().flat_map(|name| ["--dictionary", name]);
        warnings(router.cli(["import", "--key", key]).args(flags).stdin("7\n9\n")).await
    };
    for _ in 0..2 {
        assert_eq!([import("named", Some("users")).await, import("raw", None).await], ["", ""]);
    }
    for (key, dictionary, expected) in [
        ("named", None, "named held ids of the dictionary users, and this import adds raw offsets"),
        ("named", Some("devices"), "dictionary users, and this import adds ids of the dictionary devices"),
        ("raw", Some("users"), "raw held raw offsets"),
    ] {
        let said = import(key, dictionary).await;
        assert!(said.contains(expected), "{said}");
    }
    assert_eq!(resp.run_all(["BITCOUNT named", "BITCOUNT raw"]).await, [4, 4].map(Value::Int));
}

#[tokio::test]
async fn a_question_about_two_dictionaries_keys_warns() {
    let mut clients = Clients::open().await;
    let marks = ["users paid 1 ann bob", "users d:2026-03-01 1 ann", "devices on 1 d0"];
    clients.resp.run_all(marks.map(|mark| format!("BITDICT MARK {mark}"))).await;
    for line in [
        "query count @&paid",
        "query explain @&paid",
        "query list @&paid",
        "query store both @&paid",
        "query list @ --dictionary users",
        "overlap @ paid",
        "overlap @ paid --json",
        "actives d:%F --from 2026-03-01 --to 2026-03-01 --filter @",
        "retention d:%F --from 2026-03-01 --to 2026-03-01 --filter @",
        "funnel d:%F d:%F --from 2026-03-01 --to 2026-03-01 --filter @",
    ] {
        let ask = async |key| warnings(clients.router.cli(line.replace('@', key).split(' '))).await;
        let (mixed, alike) = (ask("on").await, ask("paid").await);
        assert!(
            mixed.contains("devices") && mixed.contains("users") && !alike.contains("dictionar"),
            "{line}: {mixed}"
        );
    }

    let counted = clients.explain("paid & on").await.mixed_dictionaries;
    let uses = Vec::from_iter(counted.iter().map(|used| (&*used.dictionary, &*used.key)));
    assert_eq!(uses, [("devices", "on"), ("users", "paid")]);
    let overlap = OverlapRequest { expressions: vec!["paid".into(), "on".into()], ..Default::default() };
    assert_eq!(clients.grpc.overlap(overlap).await.unwrap().get_ref().mixed_dictionaries, counted);
    for line in ["BITQUERY EXPLAIN paid&@", "BITREPORT OVERLAP 2 paid @"] {
        for (key, is_mixed) in [("on", true), ("paid", false)] {
            let reply = clients.resp.run(&line.replace('@', key)).await;
            assert_eq!(reply.array().contains(&Value::bulk("mixed_dictionaries")), is_mixed, "{line}");
        }
    }
}

#[tokio::test]
async fn a_restored_dictionary_continues_above_the_bitmaps_that_survived() {
    for remembers in ["it", "none", "its old name"] {
        let mut cluster = Cluster::start(2, 1).await;
        let (users, day) = (cluster.key_on(1, "users").await, cluster.key_on(0, "day").await);
        let (mut client, file) = (cluster.resp().await, cluster.folder.join("backup"));
        client.run(&format!("BITDICT MARK {users} {day} 1 ann bob")).await;
        cluster.cli(["backup", &file]).ok().await;
        let later = Vec::from_iter((0..5000).map(|user| format!("user-{user}")));
        client.run(&format!("BITDICT MARK {users} {day} 1 {}", later.join(" "))).await;
        if remembers != "it" {
            assert_eq!(client.run(&format!("BITDICT DETACH {users} *")).await, Value::Int(1));
        }
        if remembers == "its old name" {
            assert_eq!(
                client.run_all([format!("BITDICT MARK old {day} 1 ann"), "DEL old".into()]).await[1],
                Value::Int(1)
            );
        }
        client.run(&format!("SETBIT {} 4000000000 1", cluster.key_on(0, "far").await)).await;

        cluster.nodes[1].wipe();
        cluster.nodes[1].start();
        cluster.apply_command(&[vec![0], vec![1]]).args(["--accept-data-loss"]).ok().await;
        let restored = cluster.cli(["restore", "--keep-existing", &file, "--json"]).json().await;
        assert_eq!(restored["continued_dictionaries"], 1);
        assert_eq!(client.run(&format!("BITDICT ASSIGN {users} bob new")).await.ints(), [1, 5002]);

        // The gap is a part of the dictionary, wherever that goes.
        cluster.cli(["backup", &file]).ok().await;
        client.run("FLUSHALL").await;
        cluster.cli(["restore", &file]).ok().await;
        assert_eq!(client.run(&format!("BITDICT ASSIGN {users} new newer")).await.ints(), [5002, 5003]);
        assert_eq!(client.run(&format!("BITDICT RESOLVE {users} 0 2 5002")).await.array()[1], Value::Nil);
    }
}

#[tokio::test]
async fn a_restore_names_a_dictionary_that_was_begun_anew() {
    let cluster = Cluster::start(2, 1).await;
    let (mut client, file) = (cluster.resp().await, cluster.folder.join("backup"));
    client.run("BITDICT MARK users day 1 ann bob cy").await;
    cluster.cli(["backup", &file]).ok().await;
    let restore = async || cluster.cli(["restore", "--keep-existing", &file]).output().await.stderr;
    assert_eq!(restore().await, "");
    client.run_all(["DEL users", "BITDICT MARK users today 1 newcomer"]).await;
    assert!(restore().await.contains("the cluster's dictionary users was kept"));

    client.run("RENAME users mistaken").await;
    assert_eq!(restore().await, "");
    assert_eq!(client.run("BITDICT ASSIGN users ann newcomer").await.ints(), [0, 3]);
}
