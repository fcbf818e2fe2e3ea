//! Reads an object in ranges, as often as needed and without a local copy. Every range is of the same version of the
//! object, or the read fails.

use std::io::{self, Read};

use anyhow::{Result, anyhow};
use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream, stream::BoxStream};
use object_store::{Error, GetOptions, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{Url, explain};

/// Each range is a request of its own, so that the time limit of a request does not limit the object's size.
const RANGE_BYTES: u64 = 8 << 20;
const RANGES_IN_FLIGHT: usize = 3;

#[derive(Clone)]
pub struct Download {
    url: Url,
    tag: Option<String>,
    pub bytes: u64,
}

impl Download {
    pub async fn open(url: &Url) -> Result<Self> {
        match url.store.head(&url.path).await {
            Ok(object) => Ok(Self { url: url.clone(), tag: object.e_tag, bytes: object.size }),
            // The answer to a HEAD has no body, and so no cause.
            Err(Error::NotFound { .. }) => Err(anyhow!("there is no such object or bucket; a prefix ends in a slash")),
            Err(error) => Err(explain(error)),
        }
    }

    /// Returns a reader from the object's start. It blocks, so it belongs on a thread of its own.
    pub fn reader(&self) -> impl Read + Send + use<> {
        let this = self.clone();
        let starts = stream::iter((0..self.bytes).step_by(RANGE_BYTES as usize));
        let tasks = starts.map(move |start| AbortOnDropHandle::new(tokio::spawn(this.clone().range(start))));
        let ranges = tasks.buffered(RANGES_IN_FLIGHT).map(|joined| joined?).boxed();
        Reader { ranges, unread: Bytes::new(), runtime: Handle::current() }
    }

    async fn range(self, start: u64) -> Result<Bytes> {
        let range = start..self.bytes.min(start.saturating_add(RANGE_BYTES));
        let options = GetOptions { range: Some(range.into()), if_match: self.tag, ..Default::default() };
        let get = async { self.url.store.get_opts(&self.url.path, options).await?.bytes().await };
        get.await.map_err(|error| match error {
            Error::Precondition { .. } | Error::NotFound { .. } => anyhow!("it was replaced or deleted meanwhile"),
            error => explain(error),
        })
    }
}

struct Reader {
    ranges: BoxStream<'static, Result<Bytes>>,
    unread: Bytes,
    runtime: Handle,
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let next = self.runtime.block_on(self.ranges.next());
            self.unread = next.transpose().map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.unread).reader().read(into)
    }
}
