//! All the operands of a query, local and remote, read together one range of chunks at a time.

use std::{ops::Range, sync::Arc};

use bitshard_bitmap::{Bitmap, CHUNKS, Evaluation, Input, Operand, Program, Striped, stored::Damage};
use bitshard_cluster::{TraceId, environment::Threads};
use bitshard_core::{
    DictionaryUse, Fault, Kind, Refusal, Version,
    evaluation::{EvaluateRequest, Gathered},
    program::{MoreSlices, NumberOperands},
    spread::LaneSet,
};
use futures_util::future::try_join;

use super::{Gatherer, cache::Window, instant::Opened, lanes::ClonedLanes, messages::Combiner, remote::Remote};
use crate::state::{cold::ColdChunks, value::CHUNK_BYTES};

/// About the most that one range reads of local operands. Between two ranges other work gets a turn, and a call that
/// was cancelled ends.
const RANGE_BYTES: u64 = 256 << 20;
/// The same if any of that is cold. The page cache must hold two such ranges, since the next is read meanwhile.
const COLD_RANGE_BYTES: u64 = 32 << 20;

/// Where an operand's chunks are.
#[derive(Clone)]
enum Binding {
    Local(Bitmap),
    Lanes(Arc<Striped>),
    Remote { remote: usize, piece: usize },
}

pub struct Operands<'a> {
    /// One for each operand, and then the further slices of `numbers`.
    bindings: Arc<Vec<Binding>>,
    /// One for each operand.
    versions: Vec<Version>,
    pub numbers: NumberOperands,
    remotes: Vec<Remote<'a>>,
    /// What this shard contributes.
    local: Gathered,
    /// The dictionaries that any operand remembers.
    pub dictionaries: Vec<DictionaryUse>,
    /// The lanes that this shard evaluates.
    pub lanes: LaneSet,
    /// How many steps the program has, which tells how heavy a range is.
    steps: u64,
    /// The chunk at which the next range starts.
    position: u32,
    threads: &'a Threads,
}

/// The operands within one range of chunks.
pub struct ChunkRange {
    bindings: Arc<Vec<Binding>>,
    windows: Vec<Arc<Window>>,
    steps: u64,
    chunks: Range<u32>,
    is_cold: bool,
    threads: Threads,
}

impl<'a> Operands<'a> {
    /// Clones this shard's operands, and opens a stream from each other shard that has some.
    pub async fn gather(
        gatherer: &'a Gatherer,
        request: &EvaluateRequest,
        first_chunk: u32,
        trace: TraceId,
    ) -> Result<Self, Refusal> {
        let query = &request.query;
        let (Opened { local_operands, cloned, remotes }, spread) =
            try_join(gatherer.open_operands(request, first_chunk, trace), gatherer.clone_lanes(request)).await?;
        let keys = (local_operands.len() + spread.len()) as u32;
        let local = Gathered { shard: gatherer.shard, keys, bytes: 0, cached: false, uncached_bytes: 0 };
        // A remote operand is bound to nothing until `add` reaches it.
        let mut bindings = vec![Binding::Local(Bitmap::new()); query.keys.len()];
        let mut versions = vec![Version::ABSENT; query.keys.len()];
        let mut numbers = NumberOperands::new();
        for (position, scale, more) in cloned.numbers {
            let more = MoreSlices::append(&mut bindings, scale, more.into_iter().map(Binding::Local));
            numbers.insert(local_operands[position] as u32, more);
        }
        for ((operand, value), version) in local_operands.into_iter().zip(cloned.values).zip(cloned.versions) {
            (bindings[operand], versions[operand]) = (Binding::Local(value), version);
        }
        for ClonedLanes { operand, value, more, version } in spread {
            if let Some((scale, more)) = more {
                let more = more.into_iter().map(|slice| Binding::Lanes(slice.into()));
                numbers.insert(operand as u32, MoreSlices::append(&mut bindings, scale, more));
            }
            (bindings[operand], versions[operand]) = (Binding::Lanes(value.into()), version);
        }
        let remote_dictionaries = remotes.iter().flat_map(|remote| remote.header.dictionaries.clone());
        let mut operands = Self {
            bindings: bindings.into(),
            versions,
            numbers,
            remotes: Vec::new(),
            local,
            lanes: request.lanes(),
            dictionaries: DictionaryUse::distinct(remote_dictionaries.chain(cloned.dictionaries)),
            steps: query.program.steps().len() as u64,
            position: first_chunk,
            threads: &gatherer.threads,
        };
        remotes.into_iter().for_each(|remote| operands.add(remote));
        operands.steps += (operands.bindings.len() - query.keys.len()) as u64;
        // The router has looked at the heads of the operands that are not gathered.
        let kind_of = |operand: u32| {
            let exists = request.is_gathered(operand as usize) && operands.version(operand as usize) != Version::ABSENT;
            exists.then(|| Kind::of_scale(operands.numbers.get(&operand).map(|more| more.scale)))
        };
        if query.program.misread_operand(kind_of).is_some() { Err(Fault::WrongType.into()) } else { Ok(operands) }
    }

    pub fn remotes(&self) -> &[Remote<'a>] {
        &self.remotes
    }

    pub fn version(&self, operand: usize) -> Version {
        self.versions[operand]
    }

    /// Returns the chunk at which the next range starts.
    pub fn position(&self) -> u32 {
        self.position
    }

    /// Returns every range, and goes back to the first chunk.
    pub async fn all_ranges(&mut self) -> Result<Vec<ChunkRange>, Refusal> {
        assert!(self.remotes.iter().all(|remote| remote.gathered.cached), "a stream cannot be read twice");
        let mut ranges = Vec::new();
        while let Some(range) = self.next_range(CHUNKS).await? {
            ranges.push(range);
        }
        self.position = 0;
        Ok(ranges)
    }

    /// Returns whether one value can stand in for these operands. Those that a shard may have sent combined can be
    /// replaced only all together.
    pub fn can_replace(&self, operands: &[usize]) -> bool {
        let mut is_replaced = vec![false; self.versions.len()];
        operands.iter().for_each(|&operand| is_replaced[operand] = true);
        let mut sent = self.remotes.iter().flat_map(|remote| &remote.groups).filter(|sent| sent.combiner.is_some());
        sent.all(|sent| sent.operands.iter().all(|&operand| is_replaced[operand] == is_replaced[sent.operands[0]]))
    }

    fn add(&mut self, source: Remote<'a>) {
        let (remote, mut piece, mut versions) = (self.remotes.len(), 0, source.header.versions.iter());
        for (group, &bitmaps) in source.groups.iter().zip(&source.header.bitmaps) {
            group.operands.iter().zip(&mut versions).for_each(|(&operand, version)| self.versions[operand] = *version);
            for operands in group.operands.chunks(group.operands.len() / bitmaps as usize) {
                self.bind(group.combiner, operands, Binding::Remote { remote, piece });
                piece += 1;
            }
        }
        for numbers in &source.header.numbers {
            let mut operands = source.groups.iter().flat_map(|group| &group.operands);
            let operand = *operands.nth(numbers.key as usize).expect("the header was checked");
            let pieces = piece..piece + numbers.more_slices as usize;
            piece = pieces.end;
            let more = pieces.map(|piece| Binding::Remote { remote, piece });
            self.numbers
                .insert(operand as u32, MoreSlices::append(Arc::make_mut(&mut self.bindings), numbers.scale, more));
        }
        self.remotes.push(source);
    }

    /// Lets one value stand in for the combination of these operands.
    pub fn substitute(&mut self, combiner: Combiner, operands: &[usize], value: Bitmap) {
        self.bind(Some(combiner), operands, Binding::Local(value));
    }

    /// The first operand gets the value, and the others get something that leaves it unchanged under the combiner. So
    /// the program needs no rewriting.
    fn bind(&mut self, combiner: Option<Combiner>, operands: &[usize], value: Binding) {
        let neutral = if combiner == Some(Combiner::And) { value.clone() } else { Binding::Local(Bitmap::new()) };
        let bindings = Arc::make_mut(&mut self.bindings);
        operands.iter().for_each(|&operand| bindings[operand] = neutral.clone());
        bindings[operands[0]] = value;
    }

    /// Returns the next range. At most `max_chunks` of its chunks are within the length of any operand.
    pub async fn next_range(&mut self, max_chunks: u32) -> Result<Option<ChunkRange>, Refusal> {
        let (start, mut end) = (self.position, CHUNKS);
        if start >= CHUNKS {
            return Ok(None);
        }
        let mut is_read = vec![false; self.remotes.len()];
        for binding in self.bindings.iter() {
            if let Binding::Remote { remote, .. } = binding {
                is_read[*remote] = true;
            }
        }
        for (remote, _) in self.remotes.iter_mut().zip(is_read).filter(|(_, is_read)| *is_read) {
            remote.reach(start).await?;
            end = end.min(remote.window.end_chunk);
        }
        let windows = self.remotes.iter().map(|remote| remote.window.clone()).collect();
        let mut range = ChunkRange {
            bindings: self.bindings.clone(),
            windows,
            steps: self.steps,
            chunks: start..end,
            is_cold: false,
            threads: self.threads.clone(),
        };
        let used = range.longest().div_ceil(CHUNK_BYTES) as u32;
        let local_bytes: u64 = range.local_values(0..CHUNKS).map(|value| value.size_bytes() as u64).sum();
        let end_within = |most_bytes: u64| {
            let span = max_chunks.min(used.div_ceil(local_bytes.div_ceil(most_bytes).max(1) as u32));
            if start + span < used { end.min(start + span) } else { end }
        };
        let chunks = start..end_within(RANGE_BYTES);
        let is_cold = range.local_values(chunks.clone()).any(|value| !value.is_ready(chunks.clone()));
        (range.chunks, range.is_cold) = (if is_cold { start..end_within(COLD_RANGE_BYTES) } else { chunks }, is_cold);
        self.position = range.chunks.end;
        Ok(Some(range))
    }

    /// Returns what each shard has contributed, in the order of the shards.
    pub fn gathered(&self) -> Vec<Gathered> {
        let all = self.remotes.iter().map(|remote| remote.gathered).chain([self.local]);
        let mut gathered: Vec<Gathered> = all.filter(|gathered| gathered.keys > 0).collect();
        gathered.sort_by_key(|gathered| gathered.shard);
        gathered
    }

    /// Returns the operands whose keys do not exist.
    pub fn missing(&self) -> Vec<u32> {
        (0..).zip(&self.versions).filter(|(_, at)| **at == Version::ABSENT).map(|(operand, _)| operand).collect()
    }
}

impl ChunkRange {
    /// Loads the range if it is cold. Then runs `work` on it, off this thread unless the operands are short.
    pub async fn compute<T: Send + 'static>(
        mut self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Damage> {
        let threads = self.threads.clone();
        if self.is_cold {
            self = threads.blocking(move || self.load().map(|()| self)).await?;
        }
        let is_heavy = self.longest().max(CHUNK_BYTES) * self.steps > 4 * Threads::LIGHT_BYTES as u64;
        Ok(threads.compute(is_heavy, move || work(&self)).await)
    }

    fn load(&self) -> Result<(), Damage> {
        let Range { start, end } = self.chunks;
        let cold = |chunks: Range<u32>| ColdChunks::of(self.local_values(chunks.clone()), chunks);
        cold(start..end).load_before(&cold(end..CHUNKS.min(2 * end - start)))
    }

    /// Yields this shard's values and lanes that may have any of these chunks.
    fn local_values(&self, chunks: Range<u32>) -> impl Iterator<Item = &Bitmap> {
        self.bindings.iter().flat_map(move |binding| {
            let (whole, lanes) = match binding {
                Binding::Local(value) => (Some(value), None),
                Binding::Lanes(lanes) => (None, Some(lanes.lanes_within(chunks.clone()))),
                Binding::Remote { .. } => (None, None),
            };
            whole.into_iter().chain(lanes.into_iter().flatten().map(|(_, lane)| lane))
        })
    }

    pub fn under<'a>(&'a self, program: &'a Program) -> Evaluation<'a> {
        program.on(self.inputs(), self.chunks.clone())
    }

    /// Evaluates the program's first output within this range, and adds the result to `output`.
    pub async fn extend(self, program: &Arc<Program>, mut output: Bitmap) -> Result<Bitmap, Damage> {
        let program = program.clone();
        self.compute(move |range| {
            range.under(&program).write_into(&mut output);
            output
        })
        .await
    }

    fn longest(&self) -> u64 {
        self.inputs().map(Input::value_len).max().unwrap_or(0)
    }

    fn inputs(&self) -> impl Iterator<Item = Input<'_>> {
        self.bindings.iter().map(|binding| match *binding {
            Binding::Local(ref bitmap) => Operand::Bitmap(bitmap).into(),
            Binding::Lanes(ref lanes) => Input::Striped(lanes),
            Binding::Remote { remote, piece } => Operand::Piece(&self.windows[remote].pieces[piece]).into(),
        })
    }
}
