//! Writes an object in parts. The object appears only when the upload is finished, and then whole.

use std::{io, time::Duration};

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use object_store::{ObjectStoreExt, WriteMultipart};
use tokio::time::timeout;

use super::{Url, explain};
use crate::{transfer::output::unless_stopped, units};

/// S3's own limits.
const PARTS: u64 = 10_000;
const PART_BYTES: std::ops::RangeInclusive<u64> = 5 << 20..=5 << 30;
/// With the part that is being filled, these are all that an upload holds in memory.
const PARTS_IN_FLIGHT: usize = 2;
/// For each of the two steps of an abort. Kubernetes kills a process 30 s after it has told it to stop.
const ABORT_PATIENCE: Duration = Duration::from_secs(10);

/// A clap parser.
pub fn part_size(text: &str) -> Result<u64, &'static str> {
    Some(units::bytes(text)?).filter(|bytes| PART_BYTES.contains(bytes)).ok_or("S3 takes parts of 5MiB to 5GiB")
}

pub struct Upload {
    parts: WriteMultipart,
    bytes: u64,
    most_bytes: u64,
}

impl Upload {
    pub async fn create(url: &Url, part_bytes: u64) -> Result<Self> {
        let upload = url.store.put_multipart(&url.path).await.map_err(explain)?;
        let parts = WriteMultipart::new_with_chunk_size(upload, part_bytes.try_into()?);
        Ok(Self { parts, bytes: 0, most_bytes: PARTS * part_bytes })
    }

    /// Runs `work`. The object is created or replaced only if `work` succeeds. Otherwise the parts are deleted.
    pub async fn fill<T>(mut self, work: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        match unless_stopped(work(&mut self), "no object was written").await {
            Ok(done) => {
                let finish = async { self.parts.finish().await.map_err(explain) };
                unless_stopped(finish, "the object is either whole or missing").await?;
                Ok(done)
            }
            Err(error) => {
                // A part that arrives after the abort would stay.
                let _ = timeout(ABORT_PATIENCE, self.parts.wait_for_capacity(0)).await;
                if !matches!(timeout(ABORT_PATIENCE, self.parts.abort()).await, Ok(Ok(()))) {
                    eprintln!("warning: the parts that were sent stay in the bucket, as an incomplete upload");
                }
                Err(error)
            }
        }
    }

    /// Waits until there is room for another part. A write never waits, so its caller must do this in between.
    pub async fn make_room(&mut self) -> Result<()> {
        let most = HumanBytes(self.most_bytes);
        ensure!(self.bytes <= self.most_bytes, "it is larger than the {most} of {PARTS} parts; raise --part-size");
        self.parts.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(explain)
    }
}

impl io::Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.parts.write(bytes);
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
