//! What other shards have sent, and what has been computed from it, kept for the next query that needs the same.
//!
//! Nothing here is trusted. An entry names the versions of the keys that it was made from, and is used only if their
//! owners, each after its barrier, say that they still have them. So no write, expiry, failover or move makes it stale.

use std::sync::{Arc, Mutex, MutexGuard};

use bitshard_bitmap::{Bitmap, Piece};
use bitshard_proto::internal::{FetchHeader, Version};
use lru::LruCache;

use crate::metrics::Metrics;

/// The same range of chunks of several bitmaps. It starts where the window before it ended.
pub struct Window {
    pub end_chunk: u32,
    pub pieces: Vec<Piece>,
}

/// One shard's answer to a fetch.
pub struct Fetched {
    pub header: FetchHeader,
    pub windows: Vec<Arc<Window>>,
}

/// A combination of many keys, as it was last asked for.
pub struct Sighting {
    pub versions: Vec<Version>,
    /// The combination of some of the keys, and which those are.
    pub settled: Option<(Bitmap, Vec<bool>)>,
}

#[derive(Clone)]
pub enum Entry {
    Fetched(Arc<Fetched>),
    Sighting(Arc<Sighting>),
}

/// What the list itself takes for each entry.
const ENTRY_BYTES: usize = 256;

struct Entries {
    /// With their sizes.
    by_request: LruCache<Vec<u8>, (Entry, usize)>,
    bytes: usize,
}

pub struct Cache {
    limit_bytes: usize,
    entries: Mutex<Entries>,
    metrics: Arc<Metrics>,
}

impl Cache {
    pub fn new(limit_bytes: usize, metrics: Arc<Metrics>) -> Self {
        Self { limit_bytes, entries: Mutex::new(Entries { by_request: LruCache::unbounded(), bytes: 0 }), metrics }
    }

    /// A larger entry would push out too much else.
    pub fn takes(&self, bytes: usize) -> bool {
        bytes < self.limit_bytes / 4
    }

    pub fn get(&self, request: &[u8]) -> Option<Entry> {
        self.entries().by_request.get(request).map(|(entry, _)| entry.clone())
    }

    pub fn remove(&self, request: &[u8]) {
        let mut entries = self.entries();
        entries.bytes -= entries.by_request.pop(request).map_or(0, |(_, bytes)| bytes);
        self.metrics.cache_bytes.set(entries.bytes as i64);
    }

    pub fn put(&self, request: Vec<u8>, entry: Entry, bytes: usize) {
        let (bytes, mut entries) = (ENTRY_BYTES + request.len() + bytes, self.entries());
        entries.bytes += bytes;
        entries.bytes -= entries.by_request.put(request, (entry, bytes)).map_or(0, |(_, old)| old);
        while entries.bytes > self.limit_bytes
            && let Some((_, (_, oldest))) = entries.by_request.pop_lru()
        {
            entries.bytes -= oldest;
        }
        self.metrics.cache_bytes.set(entries.bytes as i64);
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().expect("no holder panics")
    }
}
