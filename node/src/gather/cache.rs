//! What other shards have sent, kept for the next query that needs the same.
//!
//! Nothing here is trusted. Each use first asks the owner, after its barrier, whether the keys still have these
//! versions, so no write, expiry, failover or move can make a hit stale.

use std::sync::{Arc, Mutex};

use bitshard_bitmap::Piece;
use bitshard_proto::internal::FetchHeader;
use lru::LruCache;

use crate::metrics::Metrics;

/// The same range of chunks of several bitmaps. It starts where the window before it ended.
pub struct Window {
    pub end_chunk: u32,
    pub pieces: Vec<Piece>,
}

pub struct Fetched {
    pub header: FetchHeader,
    pub windows: Vec<Arc<Window>>,
    pub memory_bytes: usize,
}

pub struct Cache {
    limit_bytes: usize,
    /// By encoded request, with the total size.
    entries: Mutex<(LruCache<Vec<u8>, Arc<Fetched>>, usize)>,
    metrics: Arc<Metrics>,
}

impl Cache {
    pub fn new(limit_bytes: usize, metrics: Arc<Metrics>) -> Self {
        Self { limit_bytes, entries: Mutex::new((LruCache::unbounded(), 0)), metrics }
    }

    /// A larger entry would push out too much else.
    pub fn takes(&self, memory_bytes: usize) -> bool {
        memory_bytes <= self.limit_bytes / 4
    }

    pub fn get(&self, request: &[u8]) -> Option<Arc<Fetched>> {
        self.entries.lock().expect("no holder panics").0.get(request).cloned()
    }

    pub fn put(&self, request: Vec<u8>, fetched: Fetched) {
        let (entries, bytes) = &mut *self.entries.lock().expect("no holder panics");
        *bytes += fetched.memory_bytes;
        *bytes -= entries.put(request, Arc::new(fetched)).map_or(0, |old| old.memory_bytes);
        while *bytes > self.limit_bytes
            && let Some((_, oldest)) = entries.pop_lru()
        {
            *bytes -= oldest.memory_bytes;
        }
        self.metrics.cache_bytes.set(*bytes as i64);
    }
}
