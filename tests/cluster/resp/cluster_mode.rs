//! What clients in cluster mode are told.

use bitshard_tests::{Launch, Value};

use super::{cases::show, info, up, up_with};

#[tokio::test]
async fn a_client_is_told_the_address_that_it_has_reached_and_plain_clients_see_no_cluster() {
    let router = up().await;
    let (mut client, (host, port)) = (router.resp().await, router.resp_address.split_once(':').unwrap());
    let id = client.run("CLUSTER MYID").await.text().to_owned();
    assert_eq!(id.len(), 40);
    assert_eq!(show(&client.run("CLUSTER SLOTS").await), format!(r#"[[0, 16383, ["{host}", {port}, "{id}", []]]]"#));
    assert!(client.run("CLUSTER INFO").await.text().starts_with("cluster_state:ok\r\n"));
    assert_eq!(client.run("CLUSTER KEYSLOT {foo}bar").await, Value::Int(12_182));
    assert_eq!(info(&mut client, "cluster", "cluster_enabled").await.unwrap(), "0");
    assert_eq!(info(&mut client, "server", "redis_mode").await.unwrap(), "standalone");
}

#[tokio::test]
async fn an_announced_address_replaces_it_in_every_reply() {
    let router = up_with(Launch::default().flags(["--announce", "bitshard.example:7000"])).await;
    let mut client = router.resp().await;
    let id = client.run("CLUSTER MYID").await.text().to_owned();
    assert_eq!(
        show(&client.run("CLUSTER SLOTS").await),
        format!(r#"[[0, 16383, ["bitshard.example", 7000, "{id}", []]]]"#)
    );
    let line = format!("{id} bitshard.example:7000@0 myself,master - 0 0 0 connected 0-16383\n");
    assert_eq!(client.run("CLUSTER NODES").await.text(), line);
    let shards = client.run("CLUSTER SHARDS").await;
    let node = &shards.array()[0].field("nodes").array()[0];
    assert_eq!((node.field("endpoint").text(), node.field("port").int()), ("bitshard.example", 7000));
}
