//! Copies one Redis database. Every key that the scan finds gets exactly one outcome in the report.
//!
//! Each key is compared first, written only if necessary, and then read back. A value's bytes come from a single `GET`,
//! so they are a consistent snapshot. Lengths are fetched beforehand, so that Redis never has to buffer many large
//! values at once.

use std::mem;

use anyhow::{Result, ensure};
use bitshard_core::limits::{KEY_BYTES, PIECE_BYTES, VALUE_BYTES};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use xxhash_rust::xxh3::Xxh3Default;

use super::{
    redis::{Header, Redis},
    report::{Outcome, Report},
    target::{Entry, Target},
    value::{Fingerprint, Held, deadline_in},
};
use crate::transfer::quoted;

const SCAN_COUNT: &[u8] = b"1000";
/// The most keys accepted in one `SCAN` reply, which may have more keys than `COUNT` asked for.
const PAGE_KEYS: usize = 100_000;
/// The longest value that is copied in a batch with other keys. A longer value is streamed on its own.
const SMALL_BYTES: usize = 256 << 10;
const BATCH_BYTES: usize = 2 << 20;
/// The size counted for each key in a batch, on top of its name and value. This is also how much a value may grow after
/// it was measured, and still be copied in its batch.
const KEY_OVERHEAD_BYTES: usize = 1024;

/// The types whose bytes `GET` reads. Only Kvrocks has a type for bitmaps, and `GET` gives them in Redis's bit order.
#[derive(PartialEq)]
enum Kind {
    String,
    Bitmap,
}

pub struct Copier<'a> {
    pub redis: Redis,
    pub target: Target,
    pub verify_only: bool,
    pub tells_deadlines: bool,
    pub report: &'a mut Report,
}

impl Copier<'_> {
    pub async fn copy_all(&mut self, pattern: &str) -> Result<()> {
        let mut cursor = "0".to_owned();
        loop {
            let keys = self.scan(&mut cursor, pattern).await?;
            let (mut batch, mut batch_bytes) = (Vec::new(), 0);
            for (key, length) in self.measure(keys).await? {
                if length > SMALL_BYTES {
                    self.copy_large(&key).await?;
                    continue;
                }
                batch_bytes += key.len() + length + KEY_OVERHEAD_BYTES;
                batch.push((key, length));
                if batch_bytes >= BATCH_BYTES {
                    self.copy_small(mem::take(&mut batch)).await?;
                    batch_bytes = 0;
                }
            }
            self.copy_small(batch).await?;
            if cursor == "0" {
                return Ok(());
            }
        }
    }

    async fn scan(&mut self, cursor: &mut String, pattern: &str) -> Result<Vec<Vec<u8>>> {
        self.redis.send(&[b"SCAN", cursor.as_bytes(), b"MATCH", pattern.as_bytes(), b"COUNT", SCAN_COUNT]);
        match self.redis.header().await? {
            Header::Array(2) => *cursor = self.redis.text().await?,
            other => return Err(other.unexpected()),
        }
        let count = match self.redis.header().await? {
            Header::Array(count @ ..=PAGE_KEYS) => count,
            other => return Err(other.unexpected()),
        };
        let mut keys = Vec::new();
        for _ in 0..count {
            match self.redis.header().await? {
                Header::Bulk(length @ ..=KEY_BYTES) => keys.push(self.redis.body(length, length).await?),
                Header::Bulk(length) => self.report.add(&self.redis.body(length, 100).await?, Outcome::KeyTooLong)?,
                other => return Err(other.unexpected()),
            }
        }
        Ok(keys)
    }

    /// Returns the keys that are strings or bitmaps, with their lengths, and reports the other keys as skipped. A length
    /// only decides how a key is copied, so it need not be exact.
    async fn measure(&mut self, keys: Vec<Vec<u8>>) -> Result<Vec<(Vec<u8>, usize)>> {
        keys.iter().for_each(|key| self.redis.send(&[b"TYPE", key]));
        let mut values = Vec::new();
        for key in keys {
            match self.redis.text().await? {
                kind if kind == "string" => values.push((key, Kind::String)),
                kind if kind == "bitmap" => values.push((key, Kind::Bitmap)),
                kind if kind == "none" => self.report.add(&key, Outcome::Gone)?,
                kind => self.report.add(&key, Outcome::OtherType(kind))?,
            }
        }
        for (key, kind) in &values {
            match kind {
                Kind::String => self.redis.send(&[b"STRLEN", key]),
                // STRLEN refuses a bitmap. The first clear bit from its last byte on is in that byte, or just past it.
                Kind::Bitmap => self.redis.send(&[b"BITPOS", key, b"0", b"-1"]),
            }
        }
        let mut measured = Vec::new();
        for (key, kind) in values {
            match self.redis.header().await? {
                Header::Integer(length @ 0..) if kind == Kind::String => measured.push((key, length as usize)),
                Header::Integer(position) if kind == Kind::Bitmap => {
                    measured.push((key, usize::try_from(position).map_or(VALUE_BYTES, |position| position / 8 + 1)));
                }
                Header::WrongType => self.report.add(&key, Outcome::Gone)?,
                other => return Err(other.unexpected()),
            }
        }
        Ok(measured)
    }

    async fn copy_small(&mut self, keys: Vec<(Vec<u8>, usize)>) -> Result<()> {
        keys.iter().for_each(|(key, _)| self.ask_for(key));
        let (mut entries, mut grown) = (Vec::new(), Vec::new());
        for (key, measured) in keys {
            match self.open_value().await? {
                Err(outcome) => self.report.add(&key, outcome)?,
                Ok((length, _)) if length > measured + KEY_OVERHEAD_BYTES => {
                    self.redis.body(length, 0).await?;
                    grown.push(key);
                }
                Ok((length, deadline)) => {
                    let value = Bytes::from(self.redis.body(length, length).await?);
                    entries.push(Entry { key, fingerprint: Fingerprint::of(&value, deadline), value });
                }
            }
        }

        let mut writes = Vec::new();
        for (held, entry) in self.target.inspect_all(&entries).await?.into_iter().zip(entries) {
            match self.without_writing(entry.fingerprint, held) {
                Some(outcome) => self.report.add(&entry.key, outcome)?,
                None => writes.push(entry),
            }
        }
        self.target.write_all(&writes).await?;
        for (held, entry) in self.target.inspect_all(&writes).await?.into_iter().zip(&writes) {
            self.report.add(&entry.key, read_back(&entry.key, entry.fingerprint, entry.value.len(), held)?)?;
        }
        for key in grown {
            self.copy_large(&key).await?;
        }
        Ok(())
    }

    async fn copy_large(&mut self, key: &[u8]) -> Result<()> {
        let outcome = self.reconcile_large(key).await?;
        self.report.add(key, outcome)
    }

    async fn reconcile_large(&mut self, key: &[u8]) -> Result<Outcome> {
        let held = self.target.inspect(key).await?;
        // Unless a write is already known to be needed, the first pass reads the value only to compare it.
        let mut write = matches!(held, Held::Nothing) && !self.verify_only;
        loop {
            self.ask_for(key);
            let (length, deadline) = match self.open_value().await? {
                Ok(opened) => opened,
                Err(outcome) => return Ok(outcome),
            };
            if length > VALUE_BYTES {
                return self.redis.body(length, 0).await.map(|_| Outcome::ValueTooLong);
            }
            if write {
                let (blocks, queue) = mpsc::channel(2);
                let writing = self.target.write(key, deadline, length, ReceiverStream::new(queue));
                let (digest, written) = tokio::join!(relay(&mut self.redis, length, Some(blocks)), writing);
                let fingerprint = Fingerprint { digest: digest?, deadline };
                written?;
                return read_back(key, fingerprint, length, self.target.inspect(key).await?);
            }
            let fingerprint = Fingerprint { digest: relay(&mut self.redis, length, None).await?, deadline };
            match self.without_writing(fingerprint, held) {
                Some(outcome) => return Ok(outcome),
                None => write = true,
            }
        }
    }

    /// Returns the key's final outcome, or `None` if the key must be written.
    fn without_writing(&self, source: Fingerprint, held: Held) -> Option<Outcome> {
        match held {
            _ if source.matches(held) => Some(Outcome::Identical),
            Held::Nothing if self.verify_only => Some(if source.is_due() { Outcome::Gone } else { Outcome::Missing }),
            Held::Nothing => None,
            Held::Value(_) | Held::Dictionary => (!self.target.replace).then_some(Outcome::Differs),
        }
    }

    fn ask_for(&mut self, key: &[u8]) {
        self.redis.send(&[if self.tells_deadlines { b"PEXPIRETIME" } else { b"PTTL" }, key]);
        self.redis.send(&[b"GET", key]);
    }

    /// Reads the replies to `ask_for`, stopping before the value's bytes. Returns the value's length and deadline, or
    /// the outcome of a key that cannot be read.
    async fn open_value(&mut self) -> Result<Result<(usize, Option<i64>), Outcome>> {
        const NO_KEY: i64 = -2;
        let time_ms = match self.redis.header().await? {
            Header::Integer(time_ms) => time_ms,
            other => return Err(other.unexpected()),
        };
        let deadline = (time_ms >= 0).then(|| if self.tells_deadlines { time_ms } else { deadline_in(time_ms) });
        match self.redis.header().await? {
            Header::Bulk(length) if time_ms == NO_KEY => self.redis.body(length, 0).await.map(|_| Err(Outcome::Gone)),
            Header::Bulk(length) => Ok(Ok((length, deadline))),
            Header::Nil | Header::WrongType => Ok(Err(Outcome::Gone)),
            Header::OverBitmapLimit => Ok(Err(Outcome::OverBitmapLimit)),
            other => Err(other.unexpected()),
        }
    }
}

/// Reads a value's bytes from Redis, forwards them to `blocks` if given, and returns their digest.
async fn relay(redis: &mut Redis, length: usize, blocks: Option<mpsc::Sender<Bytes>>) -> Result<u128> {
    let mut digest = Xxh3Default::new();
    for start in (0..length).step_by(PIECE_BYTES) {
        let block = redis.read(PIECE_BYTES.min(length - start)).await?;
        digest.update(&block);
        if let Some(blocks) = &blocks {
            // A send fails only if the write has ended, and the write reports its own error.
            let _ = blocks.send(block.into()).await;
        }
    }
    redis.end_bulk().await?;
    Ok(digest.digest128())
}

fn read_back(key: &[u8], written: Fingerprint, length: usize, held: Held) -> Result<Outcome> {
    if matches!(held, Held::Nothing) && written.is_due() {
        return Ok(Outcome::Gone);
    }
    ensure!(written.matches(held), "{} reads back differently; is something else writing to it?", quoted(key));
    Ok(Outcome::Copied { bytes: length as u64 })
}
