//! What other shards have sent, and what has been computed from it, kept for the next query that needs the same.
//!
//! An entry names the versions of the keys that it was made from. It is used only if the keys' owners, each after its
//! read barrier, say that the keys still have those versions. So no write, expiry, failover or move can make a hit
//! stale.

use std::sync::{Arc, Mutex, MutexGuard};

use bitshard_bitmap::{Bitmap, Piece};
use bitshard_core::{Db, Version, Wire, spread::LaneSet};
use bitshard_proto::internal as pb;
use lru::LruCache;
use prometheus_client::metrics::gauge::Gauge;
use prost::Message;
use tokio::time::Instant;

use super::messages::{FetchHeader, KeyGroup};

/// The same range of chunks of several bitmaps. It starts where the window before it ended.
pub struct Window {
    pub end_chunk: u32,
    pub pieces: Vec<Piece>,
}

/// One shard's answer to a fetch.
pub struct Fetched {
    pub header: FetchHeader,
    pub windows: Vec<Arc<Window>>,
    pub kept_at: Instant,
}

/// A combination of many keys, as it was last asked for.
pub struct Combination {
    pub versions: Vec<Version>,
    /// The combination of the keys that had not changed, and a flag for each key that tells whether it is among them.
    pub combined: Option<(Bitmap, Vec<bool>)>,
}

#[derive(Clone)]
pub enum Entry {
    Fetched(Arc<Fetched>),
    Combination(Arc<Combination>),
}

/// The encoded request that an entry answers. It is a copy, so that it keeps no receive buffer alive.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum CacheKey {
    Fetch(Vec<u8>),
    Combination(Vec<u8>),
}

impl CacheKey {
    pub fn fetch(db: Db, groups: &[KeyGroup], lanes: LaneSet) -> Self {
        Self::Fetch(encode(db, groups, lanes))
    }

    pub fn combination(db: Db, group: KeyGroup, lanes: LaneSet) -> Self {
        Self::Combination(encode(db, &[group], lanes))
    }

    fn len(&self) -> usize {
        let (Self::Fetch(bytes) | Self::Combination(bytes)) = self;
        bytes.len()
    }
}

fn encode(db: Db, groups: &[KeyGroup], lanes: LaneSet) -> Vec<u8> {
    let groups = groups.iter().map(KeyGroup::to_message).collect();
    pb::FetchRequest { db: db.number(), groups, skipped_lanes: !lanes.0, ..Default::default() }.encode_to_vec()
}

/// What the cache's own list takes for each entry.
const ENTRY_BYTES: usize = 256;

struct Entries {
    /// Each entry is kept with its size.
    by_request: LruCache<CacheKey, (Entry, usize)>,
    bytes: usize,
    limit_bytes: usize,
}

pub struct Cache {
    entries: Mutex<Entries>,
    bytes_gauge: Gauge,
}

impl Cache {
    /// The cache takes nothing until it is given a size.
    pub fn new(bytes_gauge: Gauge) -> Self {
        Self {
            entries: Mutex::new(Entries { by_request: LruCache::unbounded(), bytes: 0, limit_bytes: 0 }),
            bytes_gauge,
        }
    }

    pub fn resize(&self, limit_bytes: usize) {
        let mut entries = self.entries();
        entries.limit_bytes = limit_bytes;
        self.trim(&mut entries);
    }

    /// Returns whether the cache takes an entry of this size. A larger one would push out too much else.
    pub fn takes(&self, bytes: usize) -> bool {
        bytes < self.entries().limit_bytes / 4
    }

    pub fn get(&self, request: &CacheKey) -> Option<Entry> {
        self.entries().by_request.get(request).map(|(entry, _)| entry.clone())
    }

    pub fn remove(&self, request: &CacheKey) {
        let mut entries = self.entries();
        entries.bytes -= entries.by_request.pop(request).map_or(0, |(_, bytes)| bytes);
        self.bytes_gauge.set(entries.bytes as i64);
    }

    pub fn put(&self, request: CacheKey, entry: Entry, bytes: usize) {
        let (bytes, mut entries) = (ENTRY_BYTES + request.len() + bytes, self.entries());
        entries.bytes += bytes;
        entries.bytes -= entries.by_request.put(request, (entry, bytes)).map_or(0, |(_, old)| old);
        self.trim(&mut entries);
    }

    fn trim(&self, entries: &mut Entries) {
        while entries.bytes > entries.limit_bytes
            && let Some((_, (_, oldest))) = entries.by_request.pop_lru()
        {
            entries.bytes -= oldest;
        }
        self.bytes_gauge.set(entries.bytes as i64);
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().expect("no holder panics")
    }
}
