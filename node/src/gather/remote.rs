//! One other shard's operands, window by window, from its stream or from the cache.

use std::sync::Arc;

use bitshard_bitmap::{CHUNKS, Piece};
use bitshard_proto::{
    internal::{Fault, FetchHeader, FetchRequest, FetchResponse, Gathered, KeyGroup, refusal::Reason},
    net::TraceId,
};
use bytes::Bytes;
use prost::Message;
use tonic::Streaming;

use super::{
    ask,
    cache::{Entry, Fetched, Window},
    next,
    plan::Group,
};
use crate::{replica::Replica, state::value::fault};

/// A piece keeps its whole receive buffer alive, which is at least this large.
const BUFFER_BYTES: usize = 8 << 10;

pub struct Remote<'a> {
    replica: &'a Replica,
    pub groups: Vec<Group>,
    pub header: FetchHeader,
    pub gathered: Gathered,
    /// It ends at chunk 0 until the first is read.
    pub window: Arc<Window>,
    origin: Origin,
}

enum Origin {
    Cache(Arc<Fetched>),
    /// With the entry that is being made of it, for as long as the cache would take that.
    Stream(Box<Streaming<FetchResponse>>, Option<Draft>),
}

struct Draft {
    request: Vec<u8>,
    windows: Vec<Arc<Window>>,
    bytes: usize,
}

impl<'a> Remote<'a> {
    pub async fn open(
        replica: &'a Replica,
        (shard, groups): (u32, Vec<Group>),
        (db, keys): (u32, &[Bytes]),
        first_chunk: u32,
        trace: TraceId,
    ) -> Result<Self, Reason> {
        let named = |group: &Group| KeyGroup {
            operator: group.operator.into(),
            keys: group.operands.iter().map(|&operand| keys[operand].clone()).collect(),
        };
        let mut request = FetchRequest { db, groups: groups.iter().map(named).collect(), ..FetchRequest::default() };
        let cache_key = request.encode_to_vec();
        let cache = &replica.gatherer.cache;
        let cached = if let Some(Entry::Fetched(fetched)) = cache.get(&cache_key) { Some(fetched) } else { None };
        request.known = cached.as_ref().map(|cached| cached.header.versions.clone()).unwrap_or_default();
        request.first_chunk = first_chunk;
        let (request, metrics) = (&request, &replica.host.metrics);
        let call =
            |mut client: super::ShardClient<_>| async move { client.fetch(trace.request(request.clone())).await };
        let mut stream = ask(&replica.host, shard, call).await?;
        let header = next(&mut stream, shard).await?.header.ok_or(Fault::Malformed)?;

        let (header, origin) = match cached.filter(|_| header.unchanged) {
            Some(cached) => {
                metrics.cache_hits.inc();
                // A stream that is dropped before its end is reset, and too many resets close the connection.
                let _ = stream.message().await;
                (cached.header.clone(), Origin::Cache(cached))
            }
            None => {
                metrics.cache_misses.inc();
                // Now, so that its memory serves for what arrives.
                cache.remove(&cache_key);
                let draft = Draft { request: cache_key, windows: Vec::new(), bytes: size_of_val(&header.versions[..]) };
                let draft = (first_chunk == 0 && cache.takes(header.bytes as usize)).then_some(draft);
                (header, Origin::Stream(Box::new(stream), draft))
            }
        };
        let keys = groups.iter().map(|group| group.operands.len()).sum();
        let fits = |(group, &bitmaps): (&Group, &u32)| bitmaps == 1 || bitmaps as usize == group.operands.len();
        if header.versions.len() != keys
            || groups.iter().zip(&header.bitmaps).filter(|&pair| fits(pair)).count() != groups.len()
        {
            return Err(Fault::Malformed.into());
        }
        let gathered = Gathered { shard, keys: keys as u32, bytes: 0, cached: matches!(origin, Origin::Cache(_)) };
        Ok(Self {
            replica,
            groups,
            header,
            gathered,
            window: Arc::new(Window { end_chunk: 0, pieces: Vec::new() }),
            origin,
        })
    }

    /// Moves to the window that holds this chunk. Only what is cached can be read twice.
    pub async fn reach(&mut self, chunk: u32) -> Result<(), Reason> {
        if let Origin::Cache(fetched) = &self.origin {
            let place = fetched.windows.partition_point(|window| window.end_chunk <= chunk);
            self.window = fetched.windows.get(place).ok_or(Fault::Malformed)?.clone();
        }
        while self.window.end_chunk <= chunk {
            self.window = self.receive().await?;
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<Arc<Window>, Reason> {
        let Origin::Stream(stream, draft) = &mut self.origin else { return Err(Fault::Malformed.into()) };
        let FetchResponse { end_chunk, pieces, .. } = next(stream, self.gathered.shard).await?;
        let bytes: usize = pieces.iter().map(Bytes::len).sum();
        self.gathered.bytes += bytes as u64;
        self.replica.host.metrics.gathered_bytes.inc_by(bytes as u64);
        if pieces.len() as u64 != self.header.bitmaps.iter().map(|&bitmaps| u64::from(bitmaps)).sum() {
            return Err(Fault::Malformed.into());
        }
        let pieces = pieces.into_iter().map(Piece::decode).collect::<Result<Vec<_>, _>>().map_err(fault)?;
        let memory_bytes = BUFFER_BYTES + pieces.iter().map(Piece::memory_bytes).sum::<usize>();
        let (window, cache) = (Arc::new(Window { end_chunk, pieces }), &self.replica.gatherer.cache);
        draft.take_if(|draft| {
            draft.windows.push(window.clone());
            draft.bytes += memory_bytes;
            !cache.takes(draft.bytes)
        });
        if end_chunk >= CHUNKS {
            let _ = stream.message().await;
            if let Some(Draft { request, windows, bytes }) = draft.take() {
                cache.put(request, Entry::Fetched(Arc::new(Fetched { header: self.header.clone(), windows })), bytes);
            }
        }
        Ok(window)
    }
}
