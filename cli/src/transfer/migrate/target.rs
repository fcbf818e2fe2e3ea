//! The bitshard database that keys are copied to.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bitshard_client::{
    Client, Code,
    v1::{
        Encoding, ExpireTimeRequest, Expiry, SetRequest, expiry::When, set_request::Condition,
        set_stream_request::Command,
    },
};
use bytes::Bytes;
use futures_util::Stream;
use xxhash_rust::xxh3::Xxh3Default;

use super::value::{Fingerprint, Held};
use crate::transfer::quoted;

/// A Redis key may be any bytes.
const ENCODING: i32 = Encoding::Base64 as i32;

/// A key whose value is small enough to hold in memory whole.
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Bytes,
    pub fingerprint: Fingerprint,
}

pub struct Target {
    pub client: Client,
    /// Whether to overwrite existing keys. If false, a write also skips a key that was created after it was inspected.
    pub replace: bool,
}

impl Target {
    /// Returns what the cluster holds under each entry's key. Reads at most one byte more than the entry's value has,
    /// which is enough to detect a longer value.
    pub async fn inspect_all(&self, entries: &[Entry]) -> Result<Vec<Held>> {
        let (client, mut batch) = (&self.client, self.client.pipeline());
        let tickets = Vec::from_iter(entries.iter().map(|Entry { key, value, .. }| {
            (batch.add(client.get_range(key, 0, value.len() as i64)), batch.add(client.call(expire_time(key))))
        }));
        let mut replies = batch.run().await?;
        let held = tickets.into_iter().zip(entries).map(|((value, time), entry)| {
            match (replies.take(value), replies.take(time)) {
                (Ok(_), Ok(time)) if !time.exists => Ok(Held::Nothing),
                (Ok(value), Ok(time)) => Ok(Held::Value(Fingerprint::of(&value, time.at_unix_ms))),
                (Err(error), _) | (_, Err(error)) => unreadable(&entry.key, error),
            }
        });
        held.collect()
    }

    pub async fn write_all(&self, entries: &[Entry]) -> Result<()> {
        let mut batch = self.client.pipeline();
        let tickets = Vec::from_iter(entries.iter().map(|Entry { key, value, fingerprint }| {
            batch.add(self.client.call(SetRequest { value: value.clone(), ..self.set(key, fingerprint.deadline) }))
        }));
        let mut replies = batch.run().await?;
        for (ticket, entry) in tickets.into_iter().zip(entries) {
            replies.take(ticket).with_context(|| format!("cannot write {}", quoted(&entry.key)))?;
        }
        Ok(())
    }

    /// Returns what the cluster holds under `key`. The value is streamed, so it may have any size.
    pub async fn inspect(&self, key: &[u8]) -> Result<Held> {
        let reading = async {
            let deadline = self.client.call(expire_time(key)).await?.at_unix_ms;
            let Some((_, mut blocks)) = self.client.get_stream(key).await? else { return Ok(Held::Nothing) };
            let mut digest = Xxh3Default::new();
            while let Some(block) = blocks.message().await? {
                digest.update(&block);
            }
            Ok(Held::Value(Fingerprint { digest: digest.digest128(), deadline }))
        };
        reading.await.or_else(|error| unreadable(key, error))
    }

    /// Writes a value of any size. Nothing changes unless `blocks` yields exactly `length` bytes.
    pub async fn write(
        &self,
        key: &[u8],
        deadline: Option<i64>,
        length: usize,
        blocks: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<()> {
        let written = self.client.set_stream(Command::Set(self.set(key, deadline)), length as u64, blocks).await;
        written.map(drop).with_context(|| format!("cannot write {}", quoted(key)))
    }

    fn set(&self, key: &[u8], deadline: Option<i64>) -> SetRequest {
        SetRequest {
            key: BASE64_STANDARD.encode(key),
            expiry: deadline.map(|at| Expiry { when: Some(When::AtUnixMs(at)) }),
            condition: Some(Condition::IfMissing(!self.replace)),
            encoding: ENCODING,
            ..SetRequest::default()
        }
    }
}

fn expire_time(key: &[u8]) -> ExpireTimeRequest {
    ExpireTimeRequest { key: BASE64_STANDARD.encode(key), encoding: ENCODING, ..Default::default() }
}

/// A key that holds no string cannot be read as one.
fn unreadable(key: &[u8], error: bitshard_client::Error) -> Result<Held> {
    match error.code() {
        Code::FailedPrecondition => Ok(Held::Dictionary),
        _ => Err(error).with_context(|| format!("cannot read {}", quoted(key))),
    }
}
