//! Going through all the operands of a program together, one range of chunks at a time.

use std::{ops::Range, sync::Arc};

use bitshard_bitmap::{Bitmap, CHUNKS, Operand};
use bitshard_proto::{
    internal::{EvaluateRequest, Gathered, Operator, Program, Version, refusal::Reason},
    net::TraceId,
};
use futures_util::future::try_join_all;

use super::{cache::Window, plan, remote::Remote, source::look_up};
use crate::{
    replica::Replica,
    state::{keyspace::Key, value::CHUNK_BYTES},
    work,
};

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
    pub(super) remotes: Vec<Remote<'a>>,
    /// By operand.
    pub(super) versions: Vec<Version>,
    local: Gathered,
    steps: u64,
    /// The chunk that the next stretch starts at.
    pub(super) position: u32,
}

/// The operands within a range of chunks.
pub struct Stretch {
    bindings: Arc<[Binding]>,
    windows: Vec<Arc<Window>>,
    steps: u64,
    chunks: Range<u32>,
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

        let local =
            Gathered { shard: replica.shard, keys: locals.iter().flatten().count() as u32, bytes: 0, cached: false };
        let (bindings, versions): (Vec<_>, _) =
            locals.into_iter().map(Option::unwrap_or_default).map(|(value, at)| (Binding::Local(value), at)).unzip();
        let steps = program.steps.len() as u64;
        let mut walk =
            Self { bindings: bindings.into(), remotes: Vec::new(), versions, local, steps, position: first_chunk };
        remotes.into_iter().for_each(|remote| walk.add(remote));
        Ok(walk)
    }

    fn add(&mut self, source: Remote<'a>) {
        let (remote, mut piece, mut versions) = (self.remotes.len(), 0, source.header.versions.iter());
        for (group, &bitmaps) in source.groups.iter().zip(&source.header.bitmaps) {
            group.operands.iter().zip(&mut versions).for_each(|(&operand, version)| self.versions[operand] = *version);
            for operands in group.operands.chunks(group.operands.len() / bitmaps as usize) {
                self.bind(group.operator, operands, Binding::Remote { remote, piece });
                piece += 1;
            }
        }
        self.remotes.push(source);
    }

    /// Has one value stand for the combination of these operands.
    pub(super) fn substitute(&mut self, operator: Operator, operands: &[usize], value: Bitmap) {
        self.bind(operator, operands, Binding::Local(value));
    }

    /// The first operand gets the value, and the others what leaves that unchanged. So the program needs no rewriting.
    fn bind(&mut self, operator: Operator, operands: &[usize], value: Binding) {
        let neutral = if operator == Operator::And { value.clone() } else { Binding::Local(Bitmap::new()) };
        let bindings = Arc::make_mut(&mut self.bindings);
        operands.iter().for_each(|&operand| bindings[operand] = neutral.clone());
        bindings[operands[0]] = value;
    }

    /// The next stretch, of at most `max_chunks` that any operand reaches into.
    pub async fn next(&mut self, max_chunks: u32) -> Result<Option<Stretch>, Reason> {
        let (start, mut end) = (self.position, CHUNKS);
        if start >= CHUNKS {
            return Ok(None);
        }
        let (mut is_read, mut local_bytes) = (vec![false; self.remotes.len()], 0);
        for binding in self.bindings.iter() {
            match binding {
                Binding::Local(value) => local_bytes += value.heap_bytes() as u64,
                Binding::Remote { remote, .. } => is_read[*remote] = true,
            }
        }
        for (remote, _) in self.remotes.iter_mut().zip(is_read).filter(|(_, is_read)| *is_read) {
            remote.reach(start).await?;
            end = end.min(remote.window.end_chunk);
        }
        let windows = self.remotes.iter().map(|remote| remote.window.clone()).collect();
        let mut stretch = Stretch { bindings: self.bindings.clone(), windows, steps: self.steps, chunks: start..end };
        let used = stretch.longest().div_ceil(CHUNK_BYTES) as u32;
        let span = max_chunks.min(used.div_ceil(local_bytes.div_ceil(STRETCH_BYTES).max(1) as u32));
        if start + span < used {
            stretch.chunks.end = end.min(start + span);
        }
        self.position = stretch.chunks.end;
        Ok(Some(stretch))
    }

    /// By shard.
    pub fn gathered(&self) -> Vec<Gathered> {
        let all = self.remotes.iter().map(|remote| remote.gathered).chain([self.local]);
        let mut gathered: Vec<Gathered> = all.filter(|gathered| gathered.keys > 0).collect();
        gathered.sort_by_key(|gathered| gathered.shard);
        gathered
    }

    /// The operands whose keys do not exist.
    pub fn missing(&self) -> Vec<u32> {
        (0..).zip(&self.versions).filter(|(_, at)| **at == Version::default()).map(|(operand, _)| operand).collect()
    }
}

impl Stretch {
    /// Runs `work` on the operands, off this thread unless they are short.
    pub async fn compute<T: Send + 'static>(
        self,
        work: impl FnOnce(&[Operand], Range<u32>) -> T + Send + 'static,
    ) -> T {
        let is_heavy = self.longest().max(CHUNK_BYTES) * self.steps > 4 * work::LIGHT_BYTES as u64;
        work::compute(is_heavy, move || work(&self.operands().collect::<Vec<_>>(), self.chunks.clone())).await
    }

    /// Adds these chunks of a program's first output to it.
    pub async fn extend(self, program: &Arc<bitshard_bitmap::Program>, mut output: Bitmap) -> Bitmap {
        let program = program.clone();
        self.compute(move |operands, chunks| {
            program.evaluate_into(operands, chunks, &mut output);
            output
        })
        .await
    }

    fn longest(&self) -> u64 {
        let len = |operand: Operand| match operand {
            Operand::Bitmap(bitmap) => bitmap.len(),
            Operand::Piece(piece) => piece.value_len(),
        };
        self.operands().map(len).max().unwrap_or(0)
    }

    fn operands(&self) -> impl Iterator<Item = Operand<'_>> {
        self.bindings.iter().map(|binding| match *binding {
            Binding::Local(ref bitmap) => Operand::Bitmap(bitmap),
            Binding::Remote { remote, piece } => Operand::Piece(&self.windows[remote].pieces[piece]),
        })
    }
}
