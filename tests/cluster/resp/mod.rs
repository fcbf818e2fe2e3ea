//! The Redis frontend.

mod access;
mod cases;
mod clients;
mod cluster_mode;
mod differential;
mod dump;
mod limits;
mod protocol;
mod random;
mod scripts;
mod server;
mod sessions;

use bitshard_tests::{Folder, Launch, Resp, Router, Value};

/// Three shards and a router that runs scripts.
async fn up() -> Router {
    up_with(Launch::default()).await
}

async fn up_with(launch: Launch) -> Router {
    Router::up(&Folder::new(), launch.flags(["--enable-scripts"])).await
}

/// A field of INFO.
async fn info(client: &mut Resp, section: &str, field: &str) -> Option<String> {
    let reply = client.call(&["INFO", section]).await;
    reply.text().lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
}

fn simple(text: &str) -> Value {
    Value::Simple(text.to_owned())
}
