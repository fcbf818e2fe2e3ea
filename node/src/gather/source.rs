//! Serving operands to the shard that evaluates.

use std::{iter, ops::Range};

use bitshard_bitmap::{Bitmap, CHUNKS, Operand, Program};
use bitshard_proto::{
    internal::{Fault, FetchHeader, FetchRequest, FetchResponse, Operator, Version, refusal::Reason},
    limits::{self, PIECE_BYTES},
    net::TraceId,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

use super::plan;
use crate::{
    replica::Replica,
    state::{
        self, State,
        commands::{Reader, compile},
        keyspace::Key,
        value::CHUNK_BYTES,
    },
    work,
};

/// A served key's value and version, as of now.
pub fn look_up(state: &State, reader: &Reader, key: Key) -> Result<(Bitmap, Version), Reason> {
    state.ownership.check(key.slot)?;
    Ok((reader.bits(key)?.clone(), state::version(state.incarnation, reader.record(key))))
}

pub async fn fetch(
    replica: &Replica,
    request: FetchRequest,
    trace: TraceId,
) -> Result<impl Stream<Item = FetchResponse> + use<>, Reason> {
    let names = request.groups.iter().flat_map(|group| &group.keys);
    let keys: Vec<Key> = names.map(|name| Key::new(request.db, name)).collect::<Result<_, _>>()?;
    if keys.len() > limits::OPERANDS {
        return Err(Fault::TooComplex.into());
    }
    let read = replica.read(|state, reader| keys.iter().map(|&key| look_up(state, reader, key)).collect());
    let (values, versions): (Vec<Bitmap>, Vec<Version>) = read.await?;
    let unchanged = versions == request.known;
    tracing::debug!(%trace, keys = keys.len(), unchanged, "serving operands");

    let is_heavy = !unchanged && values.iter().map(Bitmap::heap_bytes).sum::<usize>() > work::LIGHT_BYTES;
    let (mut values, mut parcels, mut bitmaps) = (values.into_iter(), Vec::new(), Vec::new());
    for group in request.groups.iter().filter(|_| !unchanged) {
        let before = parcels.len();
        parcels.extend(Parcel::pack(group.operator(), values.by_ref().take(group.keys.len()).collect())?);
        bitmaps.push((parcels.len() - before) as u32);
    }
    let bytes = parcels.iter().map(Parcel::likely_bytes).sum();
    let header =
        FetchResponse { header: Some(FetchHeader { versions, unchanged, bitmaps, bytes }), ..Default::default() };
    let windows = windows(parcels, if unchanged { CHUNKS } else { request.first_chunk });
    Ok(stream::iter([header]).chain(work::compute_each(is_heavy, windows)))
}

/// One bitmap to send: a value as it is, or several combined.
struct Parcel {
    values: Vec<Bitmap>,
    combine: Option<Program>,
}

impl Parcel {
    fn pack(operator: Operator, values: Vec<Bitmap>) -> Result<Vec<Self>, Fault> {
        let longest = values.iter().map(Bitmap::len).max().unwrap_or(0);
        // A union of sparse values is as large as they are together, so combining them would be work for nothing.
        let is_dense = values.iter().map(|value| value.heap_bytes() as u64).sum::<u64>() > longest;
        if operator == Operator::And || (is_dense && matches!(operator, Operator::Or | Operator::Xor)) {
            let combine = compile(&plan::combination(operator, 0..values.len()), values.len())?;
            return Ok(vec![Self { values, combine: Some(combine) }]);
        }
        Ok(values.into_iter().map(|value| Self { values: vec![value], combine: None }).collect())
    }

    fn likely_bytes(&self) -> u64 {
        let longest = self.values.iter().map(Bitmap::len).max().unwrap_or(0);
        longest.min(self.values.iter().map(|value| value.heap_bytes() as u64).sum())
    }

    /// About the most that these chunks take.
    fn size(&self, chunks: &Range<u32>) -> usize {
        let (dense, mut size) = (chunks.len() * CHUNK_BYTES as usize, 0);
        for value in &self.values {
            size += value.encoded_size(chunks.clone());
            if size >= dense {
                return dense;
            }
        }
        size
    }

    fn window(&self, chunks: Range<u32>) -> Bytes {
        let operands: Vec<Operand> = self.values.iter().map(Operand::Bitmap).collect();
        match &self.combine {
            Some(combine) => combine.evaluate_window(&operands, chunks),
            None => self.values[0].window(chunks),
        }
        .into_bytes()
    }
}

/// Windows of about [`PIECE_BYTES`]. Each takes its span from the one before, since neighbouring chunks tend to be alike.
fn windows(parcels: Vec<Parcel>, mut start: u32) -> impl Iterator<Item = FetchResponse> + Send {
    let values = || parcels.iter().flat_map(|parcel| &parcel.values);
    let used_chunks = values().map(Bitmap::len).max().unwrap_or(0).div_ceil(CHUNK_BYTES) as u32;
    let is_small = values().map(Bitmap::heap_bytes).sum::<usize>() <= 4 * PIECE_BYTES;
    let mut span = if is_small { CHUNKS } else { (PIECE_BYTES / CHUNK_BYTES as usize / parcels.len()).max(1) as u32 };
    iter::from_fn(move || {
        let size = |span: u32| parcels.iter().map(|parcel| parcel.size(&(start..start + span))).sum::<usize>();
        span = span.min(CHUNKS.checked_sub(start).filter(|&rest| rest > 0)?);
        while !is_small && span > 1 && size(span) > 2 * PIECE_BYTES {
            span /= 2;
        }
        let end_chunk = if start + span >= used_chunks { CHUNKS } else { start + span };
        let pieces: Vec<Bytes> = parcels.iter().map(|parcel| parcel.window(start..end_chunk)).collect();
        let sent = pieces.iter().map(Bytes::len).sum::<usize>().max(PIECE_BYTES / 16);
        (start, span) = (end_chunk, (span as usize * PIECE_BYTES).div_ceil(sent) as u32);
        Some(FetchResponse { header: None, end_chunk, pieces })
    })
}
