//! One other shard's operands, window by window, from that shard's stream or from the cache.

use std::sync::Arc;

use bitshard_bitmap::{CHUNKS, Piece};
use bitshard_cluster::{
    TraceId,
    peers::{ShardConnection, Traffic},
};
use bitshard_core::{
    Refusal, ShardId, Wire,
    evaluation::{EvaluateRequest, Gathered},
    source::decode_piece,
    spread::LaneSet,
};
use bitshard_proto::internal as pb;
use bytes::Bytes;
use tokio::time::Instant;
use tonic::Streaming;

use super::{
    Gatherer,
    cache::{CacheKey, Entry, Fetched, Window},
    messages::{FetchHeader, FetchRequest, FetchResponse, KeyGroup},
    plan::Group,
};
use crate::replica::OtherShards;

/// A piece keeps its whole receive buffer alive, which is at least this large.
const BUFFER_BYTES: usize = 8 << 10;

pub struct Remote<'a> {
    gatherer: &'a Gatherer,
    pub groups: Vec<Group>,
    pub header: FetchHeader,
    pub gathered: Gathered,
    /// The current window. Until the first one is read, this is an empty one that ends at chunk 0.
    pub window: Arc<Window>,
    origin: Origin,
}

enum Origin {
    Cache(Arc<Fetched>),
    /// The stream, and the cache entry that is being made from it for as long as the cache would take that entry.
    Stream(Box<Streaming<pb::FetchResponse>>, Option<NewEntry>),
}

struct NewEntry {
    key: CacheKey,
    windows: Vec<Arc<Window>>,
    bytes: usize,
}

impl<'a> Remote<'a> {
    /// Asks a shard for these groups of the query's operands, and reads the stream's header.
    pub async fn open(
        gatherer: &'a Gatherer,
        shard: ShardId,
        groups: Vec<Group>,
        evaluation @ EvaluateRequest { query, within, .. }: &EvaluateRequest,
        first_chunk: u32,
        trace: TraceId,
    ) -> Result<Self, Refusal> {
        let Gatherer { cache, metrics, others, .. } = gatherer;
        let named: Vec<KeyGroup> = groups.iter().map(|group| group.keys(query)).collect();
        let (key, skipped_lanes) = (CacheKey::fetch(query.db, &named, evaluation.lanes()), !evaluation.lanes());
        let cached = if let Some(Entry::Fetched(fetched)) = cache.get(&key) { Some(fetched) } else { None };
        let known = cached.as_ref().map(|cached| cached.header.versions.clone()).unwrap_or_default();
        let request = &FetchRequest { db: query.db, groups: named, first_chunk, known, within: *within, skipped_lanes };
        let call =
            others.call(shard, |mut client| async move { client.fetch(trace.request(request.to_message())).await });
        let mut stream = call.await?;
        let header = OtherShards::next::<FetchResponse>(shard, &mut stream).await?.into_header()?;

        let (header, origin) = match cached.filter(|_| header.unchanged) {
            Some(cached) => {
                metrics.cache_hits.inc();
                read_to_end(&mut stream).await;
                (FetchHeader { stamp: header.stamp, ..cached.header.clone() }, Origin::Cache(cached))
            }
            None => {
                metrics.cache_misses.inc();
                header.check_against(&request.groups)?;
                // The stale entry goes now, so that its memory serves for what arrives.
                cache.remove(&key);
                let entry = NewEntry { key, windows: Vec::new(), bytes: size_of_val(&header.versions[..]) };
                let entry = (first_chunk == 0 && cache.takes(header.bytes as usize)).then_some(entry);
                (header, Origin::Stream(Box::new(stream), entry))
            }
        };
        let (keys, cached) = (header.versions.len() as u32, matches!(origin, Origin::Cache(_)));
        let window = Arc::new(Window { end_chunk: 0, pieces: Vec::new() });
        let gathered = Gathered { shard, keys, bytes: 0, cached, uncached_bytes: header.bytes };
        Ok(Self { gatherer, groups, header, gathered, window, origin })
    }

    /// Returns whether the operands have stayed the same from before `start` until the shard answered.
    pub fn is_unchanged_since(&self, start: Instant) -> bool {
        matches!(&self.origin, Origin::Cache(cached) if cached.kept_at < start && cached.header.stamp == self.header.stamp)
    }

    /// Asks the shard again, and refuses operands that have changed since it cloned them.
    pub async fn check_unchanged(
        &self,
        EvaluateRequest { query, within, .. }: &EvaluateRequest,
    ) -> Result<(), Refusal> {
        let (groups, known) =
            (self.groups.iter().map(|group| group.keys(query)).collect(), self.header.versions.clone());
        let request = &FetchRequest {
            db: query.db,
            groups,
            first_chunk: CHUNKS,
            known,
            within: *within,
            skipped_lanes: LaneSet::NONE,
        };
        let (shard, call) =
            (
                self.gathered.shard,
                |mut client: ShardConnection| async move { client.fetch(request.to_message()).await },
            );
        // The bulk connection is busy with the windows.
        let mut stream = self.gatherer.others.call_over(Traffic::Small, shard, call).await?;
        let header = OtherShards::next::<FetchResponse>(shard, &mut stream).await?.into_header()?;
        read_to_end(&mut stream).await;
        if header.stamp == self.header.stamp { Ok(()) } else { Err(Refusal::Changed) }
    }

    /// Moves to the window that holds this chunk. Only operands that came from the cache can go back.
    pub async fn reach(&mut self, chunk: u32) -> Result<(), Refusal> {
        let Self { gatherer, header, gathered, window, .. } = self;
        let (stream, entry) = match &mut self.origin {
            Origin::Stream(stream, entry) => (stream, entry),
            Origin::Cache(fetched) => {
                // An entry is cached only once its windows reach the last chunk.
                *window = fetched.windows[fetched.windows.partition_point(|window| window.end_chunk <= chunk)].clone();
                return Ok(());
            }
        };
        while window.end_chunk <= chunk {
            let (end_chunk, pieces) =
                OtherShards::next::<FetchResponse>(gathered.shard, stream).await?.into_window(header)?;
            let bytes = pieces.iter().map(Bytes::len).sum::<usize>() as u64;
            gathered.bytes += bytes;
            gatherer.metrics.gathered_bytes.inc_by(bytes);
            let pieces = pieces.into_iter().map(decode_piece).collect::<Result<Vec<_>, _>>()?;
            let memory_bytes = BUFFER_BYTES + pieces.iter().map(Piece::memory_bytes).sum::<usize>();
            *window = Arc::new(Window { end_chunk, pieces });
            entry.take_if(|entry| {
                entry.windows.push(window.clone());
                entry.bytes += memory_bytes;
                !gatherer.cache.takes(entry.bytes)
            });
            if end_chunk >= CHUNKS {
                read_to_end(stream).await;
                if let Some(NewEntry { key, windows, bytes }) = entry.take() {
                    let fetched = Fetched { header: header.clone(), windows, kept_at: Instant::now() };
                    gatherer.cache.put(key, Entry::Fetched(Arc::new(fetched)), bytes);
                }
            }
        }
        Ok(())
    }
}

/// A stream that is dropped before its end is reset, and too many resets close the connection.
async fn read_to_end(stream: &mut Streaming<pb::FetchResponse>) {
    let _ = stream.message().await;
}
