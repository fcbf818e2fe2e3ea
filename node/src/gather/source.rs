//! Serving operands to the shard that evaluates.

use std::{iter, ops::Range};

use bitshard_bitmap::{Bitmap, CHUNKS, Operand, stored::Damage};
use bitshard_cluster::{
    TraceId,
    environment::{Effort, Threads},
};
use bitshard_core::{
    DictionaryUse, Fault, Key, Refusal, Scale, Version,
    limits::{self, PIECE_BYTES},
    program::{NumberOperands, Operator, Program},
    spread::{LANES, LaneSet},
    transaction::Within,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use xxhash_rust::xxh3::Xxh3;

use super::{
    Gatherer,
    messages::{Combiner, FetchHeader, FetchRequest, FetchResponse, FetchedNumbers},
};
use crate::state::{
    State, cold::ColdChunks, commands::Reader, keyspace::Record, transactions::Claim, value::CHUNK_BYTES,
};

/// Some of a shard's keys at one instant.
#[derive(Default)]
pub struct Cloned {
    /// One for each key, as is `versions`.
    pub values: Vec<Bitmap>,
    pub versions: Vec<Version>,
    /// The position of each key that holds numbers, its scale, and its slices after the one in `values`.
    pub numbers: Vec<(usize, Scale, Vec<Bitmap>)>,
    /// The dictionaries that the keys remember.
    pub dictionaries: Vec<DictionaryUse>,
    /// Differs once any of the keys has changed, even from missing to missing.
    pub stamp: Bytes,
}

impl Gatherer {
    /// Clones keys at an instant at which no other transaction has locked any of them.
    pub(super) async fn clone_keys(&self, keys: &[Key], within: Option<Within>) -> Result<Cloned, Refusal> {
        let clone = |state: &State, reader: &Reader| {
            let (mut cloned, mut stamp) = (Cloned::default(), Xxh3::new());
            for key in keys {
                state.ownership.check(key.slot())?;
                if reader.record(key.into()).is_some_and(Record::is_head_or_lane) {
                    return Err(Refusal::Spread);
                }
                let (first, more) = reader.operand(key.into())?;
                cloned.numbers.extend(more.map(|(scale, more)| (cloned.values.len(), scale, more.to_vec())));
                cloned.values.push(first.clone());
                cloned.versions.push(reader.version(key.into()));
                stamp.update(&reader.watched_version(key.into()));
            }
            let records = keys.iter().filter_map(|key| Some((key.name(), reader.record(key.into())?)));
            let dictionaries = records.flat_map(|(name, record)| DictionaryUse::of_key(name, record.value.ids()));
            let stamp = Bytes::copy_from_slice(&stamp.digest128().to_le_bytes());
            Ok(Cloned { dictionaries: DictionaryUse::distinct(dictionaries), stamp, ..cloned })
        };
        self.barrier.read(within, |_| Claim::of_keys(keys), clone).await
    }

    /// Clones the keys at one instant, and streams them, unless the evaluator's cached copy is current.
    pub async fn serve_operands(
        &self,
        request: FetchRequest,
        trace: TraceId,
    ) -> Result<impl Stream<Item = Result<FetchResponse, Damage>> + use<>, Refusal> {
        let names = request.groups.iter().flat_map(|group| &group.keys);
        let keys: Vec<Key> = names.map(|name| Key::new(request.db, name.clone())).collect();
        if keys.len() > limits::OPERANDS {
            return Err(Fault::TooComplex.into());
        }
        let Cloned { mut values, versions, numbers, dictionaries, stamp } =
            self.clone_keys(&keys, request.within).await?;
        let describe = |(key, scale, more): (usize, Scale, Vec<Bitmap>)| {
            let more_slices = more.len() as u32;
            values.extend(more);
            FetchedNumbers { key: key as u32, scale, more_slices }
        };
        let numbers = numbers.into_iter().map(describe).collect();
        let unchanged = versions == request.known;
        tracing::debug!(%trace, keys = keys.len(), unchanged, "serving operands");

        let is_heavy = !unchanged && values.iter().map(Bitmap::size_bytes).sum::<usize>() > Threads::LIGHT_BYTES;
        let first_chunk = if unchanged { CHUNKS } else { request.first_chunk };
        let is_cold = first_chunk < CHUNKS && values.iter().any(|value| !value.is_ready(first_chunk..CHUNKS));
        let (mut values, mut outgoing, mut bitmaps) = (values.into_iter(), Vec::new(), Vec::new());
        for group in request.groups.iter().filter(|_| !unchanged) {
            let before = outgoing.len();
            let values = values.by_ref().take(group.keys.len()).collect();
            outgoing.extend(Outgoing::of_group(group.combiner, values, !request.skipped_lanes)?);
            bitmaps.push((outgoing.len() - before) as u32);
        }
        if !unchanged {
            outgoing.extend(Outgoing::of_group(None, values.collect(), !request.skipped_lanes)?);
        }
        let bytes = outgoing.iter().map(Outgoing::likely_bytes).sum::<u64>() * (!request.skipped_lanes).len() as u64
            / LANES as u64;
        let header =
            FetchResponse::Header(FetchHeader { versions, unchanged, bitmaps, bytes, dictionaries, stamp, numbers });
        let windows = windows(outgoing, first_chunk, is_cold);
        Ok(stream::iter([Ok(header)]).chain(self.threads.each(Effort::of(is_heavy, is_cold), windows)))
    }
}

/// One bitmap to send: a value as it is, some lanes of it, or several values combined.
struct Outgoing {
    values: Vec<Bitmap>,
    combine: Option<bitshard_bitmap::Program>,
}

impl Outgoing {
    fn of_group(combiner: Option<Combiner>, values: Vec<Bitmap>, lanes: LaneSet) -> Result<Vec<Self>, Fault> {
        let longest = values.iter().map(Bitmap::len).max().unwrap_or(0);
        // A union of sparse values is as large as they are together, so combining them would be work for nothing.
        let is_dense = values.iter().map(|value| value.size_bytes() as u64).sum::<u64>() > longest;
        if let Some(combiner) = combiner.filter(|&combiner| is_dense || combiner == Combiner::And) {
            let combine =
                Program::combining(combiner.into(), 0..values.len()).compile(&NumberOperands::new())?.within(lanes);
            return Ok(vec![Self { values, combine: Some(combine) }]);
        }
        let cut = (lanes != LaneSet::ALL)
            .then(|| Program::combining(Operator::Or, [0]).compile(&NumberOperands::new()))
            .transpose()?;
        let cut = cut.map(|program| program.within(lanes));
        Ok(values.into_iter().map(|value| Self { values: vec![value], combine: cut.clone() }).collect())
    }

    fn likely_bytes(&self) -> u64 {
        let longest = self.values.iter().map(Bitmap::len).max().unwrap_or(0);
        longest.min(self.values.iter().map(|value| value.size_bytes() as u64).sum())
    }

    /// Returns about the most bytes that these chunks take.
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

/// Returns windows of about [`PIECE_BYTES`]. The size of each window decides how many chunks the next one covers, since
/// neighbouring chunks tend to be alike.
fn windows(
    outgoing: Vec<Outgoing>,
    mut start: u32,
    is_cold: bool,
) -> impl Iterator<Item = Result<FetchResponse, Damage>> + Send {
    let values = || outgoing.iter().flat_map(|bitmap| &bitmap.values);
    let used_chunks = values().map(Bitmap::len).max().unwrap_or(0).div_ceil(CHUNK_BYTES) as u32;
    let is_small = values().map(Bitmap::size_bytes).sum::<usize>() <= 4 * PIECE_BYTES;
    let mut span = if is_small { CHUNKS } else { (PIECE_BYTES / CHUNK_BYTES as usize / outgoing.len()).max(1) as u32 };
    let mut next = move |start: u32| {
        let cold = |chunks| ColdChunks::of(outgoing.iter().flat_map(|it| &it.values).filter(|_| is_cold), chunks);
        cold(0..0).load()?;
        let size = |span: u32| outgoing.iter().map(|bitmap| bitmap.size(&(start..start + span))).sum::<usize>();
        span = span.min(CHUNKS - start);
        while !is_small && span > 1 && size(span) > 2 * PIECE_BYTES {
            span /= 2;
        }
        let end_chunk = if start + span >= used_chunks { CHUNKS } else { start + span };
        cold(start..end_chunk).load_before(&cold(end_chunk..CHUNKS.min(end_chunk + 2 * span)))?;
        let pieces: Vec<Bytes> = outgoing.iter().map(|bitmap| bitmap.window(start..end_chunk)).collect();
        let sent = pieces.iter().map(Bytes::len).sum::<usize>().max(PIECE_BYTES / 16);
        span = (span as usize * PIECE_BYTES).div_ceil(sent) as u32;
        Ok((end_chunk, pieces))
    };
    iter::from_fn(move || {
        let window = (start < CHUNKS).then(|| next(start))?;
        start = window.as_ref().map_or(CHUNKS, |&(end_chunk, _)| end_chunk);
        Some(window.map(|(end_chunk, pieces)| FetchResponse::Window { end_chunk, pieces }))
    })
}
