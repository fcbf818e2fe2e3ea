//! Going through all the operands of a program together, one range of chunks at a time.

use std::{ops::Range, sync::Arc};

use bitshard_bitmap::{Bitmap, CHUNK_BITS, CHUNKS, Operand};
use bitshard_proto::{
    internal::{EvaluateRequest, Gathered, Operator, Program, Version, refusal::Reason},
    net::TraceId,
};
use futures_util::future::try_join_all;

use super::{cache::Window, plan, remote::Remote, source::look_up};
use crate::{replica::Replica, state::keyspace::Key, work};

const CHUNK_BYTES: u64 = CHUNK_BITS / 8;
/// About the most that one stretch reads of local operands. Between two, other work gets a turn and a call that was
/// cancelled ends.
const STRETCH_BYTES: u64 = 256 << 20;

/// Where an operand's chunks are.
#[derive(Clone)]
enum Binding {
    Local(Bitmap),
    Remote { remote: usize, piece: usize },
}

pub struct Walk<'a> {
    bindings: Arc<[Binding]>,
    remotes: Vec<Remote<'a>>,
    local: Gathered,
    steps: u64,
    local_chunks: u32,
    local_span: u32,
    position: u32,
    /// The operands whose keys do not exist.
    pub missing: Vec<u32>,
}

/// The operands within a range of chunks.
pub struct Stretch {
    bindings: Arc<[Binding]>,
    windows: Vec<Arc<Window>>,
    steps: u64,
    pub chunks: Range<u32>,
}

impl<'a> Walk<'a> {
    pub async fn begin(
        replica: &'a Replica,
        request: &EvaluateRequest,
        program: &Program,
        first_chunk: u32,
        trace: TraceId,
    ) -> Result<Self, Reason> {
        let keys: Vec<Key> = request.keys.iter().map(|name| Key::new(request.db, name)).collect::<Result<_, _>>()?;
        let owners = replica.host.shards.owners();
        let read = replica.read(|state, reader| {
            let is_local =
                |key: Key| state.ownership.owned().contains(key.slot) || owners.of(key.slot) == replica.shard;
            keys.iter().map(|&key| is_local(key).then(|| look_up(state, reader, key)).transpose()).collect()
        });
        let locals: Vec<Option<(Bitmap, Version)>> = read.await.inspect_err(|reason| {
            if let Reason::Moved(moved) = reason {
                replica.host.shards.redirect(moved);
            }
        })?;
        let shards = keys.iter().zip(&locals).map(|(key, local)| local.is_none().then(|| owners.of(key.slot)));
        let shares = plan::group(program, &shards.collect::<Vec<_>>()).into_iter();
        let open = |share| Remote::open(replica, share, (request.db, &request.keys), first_chunk, trace);
        let remotes = try_join_all(shares.map(open)).await?;

        let values = || locals.iter().flatten().map(|(value, _)| value);
        let local_chunks = values().map(Bitmap::len).max().unwrap_or(0).div_ceil(CHUNK_BYTES) as u32;
        let stretches = values().map(|value| value.heap_bytes() as u64).sum::<u64>().div_ceil(STRETCH_BYTES);
        let local = Gathered { shard: replica.shard, keys: values().count() as u32, bytes: 0, cached: false };
        let (mut bindings, mut versions): (Vec<_>, Vec<_>) =
            locals.into_iter().map(Option::unwrap_or_default).map(|(value, at)| (Binding::Local(value), at)).unzip();
        remotes.iter().enumerate().for_each(|(place, remote)| bind(remote, place, &mut bindings, &mut versions));
        Ok(Self {
            bindings: bindings.into(),
            remotes,
            local,
            steps: program.steps.len() as u64,
            local_chunks,
            local_span: local_chunks.div_ceil(stretches.max(1) as u32).max(1),
            position: first_chunk,
            missing: (0..)
                .zip(versions)
                .filter(|(_, at)| *at == Version::default())
                .map(|(operand, _)| operand)
                .collect(),
        })
    }

    /// The next stretch, of at most `max_chunks`.
    pub async fn next(&mut self, max_chunks: u32) -> Result<Option<Stretch>, Reason> {
        let start = self.position;
        if start >= CHUNKS {
            return Ok(None);
        }
        let mut end = if start + self.local_span < self.local_chunks { start + self.local_span } else { CHUNKS };
        for remote in &mut self.remotes {
            remote.reach(start).await?;
            end = end.min(remote.window.end_chunk);
        }
        self.position = end.min(start.saturating_add(max_chunks));
        let windows = self.remotes.iter().map(|remote| remote.window.clone()).collect();
        Ok(Some(Stretch { bindings: self.bindings.clone(), windows, steps: self.steps, chunks: start..self.position }))
    }

    /// By shard.
    pub fn gathered(&self) -> Vec<Gathered> {
        let all = self.remotes.iter().map(|remote| remote.gathered).chain([self.local]);
        let mut gathered: Vec<Gathered> = all.filter(|gathered| gathered.keys > 0).collect();
        gathered.sort_by_key(|gathered| gathered.shard);
        gathered
    }
}

/// A group that came combined stands in for its first operand. The others become what leaves that unchanged, so the
/// program needs no rewriting.
fn bind(source: &Remote, remote: usize, bindings: &mut [Binding], versions: &mut [Version]) {
    let (mut first_piece, mut sent_versions) = (0, source.header.versions.iter());
    for (group, &bitmaps) in source.groups.iter().zip(&source.header.bitmaps) {
        for ((place, &operand), version) in group.operands.iter().enumerate().zip(&mut sent_versions) {
            versions[operand] = *version;
            if place < bitmaps as usize {
                bindings[operand] = Binding::Remote { remote, piece: first_piece + place };
            } else if group.operator == Operator::And {
                bindings[operand] = Binding::Remote { remote, piece: first_piece };
            }
        }
        first_piece += bitmaps as usize;
    }
}

impl Stretch {
    /// Runs `work` on the operands, off this thread unless they are short.
    pub async fn compute<T: Send + 'static>(
        self,
        work: impl FnOnce(&[Operand], Range<u32>) -> T + Send + 'static,
    ) -> T {
        let len = |operand: Operand| match operand {
            Operand::Bitmap(bitmap) => bitmap.len(),
            Operand::Piece(piece) => piece.value_len(),
        };
        let longest = self.operands().map(len).max().unwrap_or(0).max(CHUNK_BYTES);
        let is_heavy = longest * self.steps > 4 * work::LIGHT_BYTES as u64;
        work::compute(is_heavy, move || work(&self.operands().collect::<Vec<_>>(), self.chunks.clone())).await
    }

    fn operands(&self) -> impl Iterator<Item = Operand<'_>> {
        self.bindings.iter().map(|binding| match *binding {
            Binding::Local(ref bitmap) => Operand::Bitmap(bitmap),
            Binding::Remote { remote, piece } => Operand::Piece(&self.windows[remote].pieces[piece]),
        })
    }
}
