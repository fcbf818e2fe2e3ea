//! Writing and checking large values.

use crate::{Resp, Value};

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub async fn set(client: &mut Resp, key: &str, value: &[u8]) {
    assert_eq!(client.call(&[b"SET", key.as_bytes(), value]).await, Value::ok());
}

/// Unlike `assert_eq`, it does not print megabytes when it fails.
pub async fn assert_holds(client: &mut Resp, key: &str, value: &[u8]) {
    assert!(client.call(&["GET", key]).await.bytes() == value, "{key} has another value");
}
