//! The cluster secret and the clients' tokens.

use bitshard_proto::v1::{PipelineRequest, bitmaps_client::BitmapsClient};
use bitshard_tests::{Cluster, Folder, Launch, Load, Options, Resp, Router, Value};
use futures_util::{StreamExt, stream};
use tonic::{Code, Request};

use super::{Mount, servers};

#[tokio::test]
async fn the_cluster_secret_changes_under_load_with_no_restart() {
    let mut mount = Mount::new(&[("secret", "old-secret")]);
    let mut options = Options::patient().env("BITSHARD_CLUSTER_SECRET_FILE", &mount.path("secret"));
    options.admin = Launch::default().env("BITSHARD_CLUSTER_SECRET", "unknown-secret\nold-secret");
    let mut cluster = Cluster::start_with(1, 3, options).await;
    let load = Load::start(&cluster).await;
    for secrets in ["old-secret\nnew-secret", "new-secret"] {
        mount.swap_until(&[("secret", secrets)], &servers(&cluster), "reloaded").await;
        load.progress().await;
    }
    mount.swap_until(&[("secret", "\n")], &servers(&cluster), "secret is empty").await;
    load.finish().await;

    for stranger in [cluster.options.admin.clone(), Launch::default()] {
        cluster.options.admin = stranger;
        assert!(cluster.try_status().await.unwrap_err().to_string().contains("secret is missing or wrong"));
    }
    cluster.options.admin = Launch::default().env("BITSHARD_CLUSTER_SECRET", "new-secret");
    cluster.leader(0).await;
    assert!(servers(&cluster).iter().all(|server| !server.log().contains("-secret")));
}

async fn with_tokens(mount: &Mount) -> Router {
    let flags = ["--read-token-file", &mount.path("read"), "--write-token-file", &mount.path("write")];
    Router::up(&Folder::new(), Launch::default().flags(flags).flags(["--shards", "1", "--log-level", "info"])).await
}

async fn log_in(router: &Router, token: &str) -> Option<Resp> {
    let mut client = router.resp().await;
    (client.call(&["AUTH", token]).await == Value::ok()).then_some(client)
}

#[tokio::test]
async fn a_removed_token_ends_its_own_connections_and_streams() {
    let mut mount = Mount::new(&[("read", "reader"), ("write", "old-token")]);
    let router = with_tokens(&mount).await;
    let open_pipeline = async |token: &str| {
        let mut request = Request::new(stream::iter([PipelineRequest::default()]).chain(stream::pending()));
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        let mut responses = BitmapsClient::new(router.channel()).pipeline(request).await?.into_inner();
        responses.message().await.map(|_| responses)
    };
    let (mut old, mut moved) =
        (log_in(&router, "old-token").await.unwrap(), log_in(&router, "old-token").await.unwrap());
    let mut old_stream = open_pipeline("old-token").await.unwrap();

    mount.swap_until(&[("read", "reader"), ("write", "old-token\nnew-token")], &[&router], "reloaded").await;
    assert_eq!(old.run("SETBIT a 1 1").await, Value::Int(0));
    assert_eq!(moved.run("AUTH new-token").await, Value::ok());

    mount.swap(&[("read", "reader"), ("write", "new-token")]);
    assert_eq!(old.read_to_end().await.unwrap(), b"");
    assert_eq!(old_stream.message().await.unwrap_err().code(), Code::Unauthenticated);
    assert!(log_in(&router, "old-token").await.is_none());
    assert_eq!(open_pipeline("old-token").await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(moved.run("SETBIT a 1 1").await, Value::Int(1));
    assert_eq!(router.cli(["query", "count", "a"]).env("BITSHARD_TOKEN", "new-token\nold-token").ok().await, "1\n");
}

#[tokio::test]
async fn bad_token_files_change_nothing() {
    let mut mount = Mount::new(&[("read", "reader"), ("write", "writer")]);
    let router = with_tokens(&mount).await;
    let mut client = log_in(&router, "writer").await.unwrap();
    for (files, cause) in [
        (&[("read", ""), ("write", "")][..], "read is empty"),
        (&[("read", "reader")], "No such file"),
        (&[("read", "reader"), ("write", "wr")], "write seems to be cut off"),
        (&[("read", "reader"), ("write", "reader")], "two roles have the same token"),
    ] {
        mount.swap_until(files, &[&router], cause).await;
        assert!(router.resp().await.run("GET a").await.error().starts_with("NOAUTH"), "{cause}");
        assert!(log_in(&router, "wr").await.is_none());
        assert!(log_in(&router, "reader").await.unwrap().run("SET a 1").await.error().starts_with("NOPERM"));
        assert_eq!(client.run("SET a 1").await, Value::ok(), "{cause}");
    }
}
