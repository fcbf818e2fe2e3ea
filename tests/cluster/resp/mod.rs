//! The Redis frontend.

mod access;
mod clients;
mod differential;
mod limits;
mod protocol;
mod random;
mod scripts;
mod sessions;

use bitshard_tests::{Folder, Launch, Resp, Router, Value};

/// Three shards and a router.
async fn up() -> Router {
    up_with(Launch::default()).await
}

async fn up_with(launch: Launch) -> Router {
    Router::up(&Folder::new(), launch).await
}

/// A field of INFO.
async fn info(client: &mut Resp, section: &str, field: &str) -> Option<String> {
    let reply = client.call(&["INFO", section]).await;
    reply.text().lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
}

fn simple(text: &str) -> Value {
    Value::Simple(text.to_owned())
}
