//! Tests of real processes, through real clients. They share one binary, so that it is linked once.

mod analytics;
mod credentials;
mod durability;
mod faults;
mod grpc;
mod in_process;
mod ops;
mod resp;
mod scaling;
mod transactions;
mod transfer;
mod upgrade;

use bitshard_tests::{Resp, Value};

/// Bytes that do not compress.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

async fn set(client: &mut Resp, key: &str, value: &[u8]) {
    assert_eq!(client.call(&[b"SET", key.as_bytes(), value]).await, Value::ok());
}

/// Unlike `assert_eq`, it does not print megabytes when it fails.
async fn assert_holds(client: &mut Resp, key: &str, value: &[u8]) {
    assert!(client.call(&["GET", key]).await.bytes() == value, "{key} has another value");
}
