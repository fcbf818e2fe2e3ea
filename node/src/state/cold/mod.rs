//! Finding the *cold* chunks that some work will touch: those in segments that are not in memory, or not yet checked.
//!
//! Finding them waits for nothing, and so is done under the state's lock. They are then loaded on a thread that may
//! wait, and only after that does the work run. So a damaged segment is met before anything has changed.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Range};

use bitshard_bitmap::{Bitmap, CHUNK_BITS, CHUNKS, Piece, Span, stored::Damage};
use bitshard_core::{
    Kind,
    command::{Command, Expression, FieldOp, Inspect, Op, ReadOp, WriteOp},
    limits::PIECE_BYTES,
    program::Step,
    sliced::SliceLabel,
    source::{Operand, Source},
};

use super::{
    State,
    commands::{other_keys_of, reply_receipt_key},
    keyspace::RecordKey,
    proposal::{Action, StageEntry},
    transactions::Address,
    value::{CHUNK_BYTES, Value},
};

/// Every bit that a value can have.
const ALL_BITS: Range<u64> = 0..CHUNKS as u64 * CHUNK_BITS;
/// How many of the values that one key may come to hold are followed. Any others are loaded whole.
const FOLLOWED_VALUES: usize = 4;

#[derive(Default)]
pub struct ColdChunks(Vec<(Bitmap, Range<u32>)>);

impl ColdChunks {
    pub fn of<'a>(values: impl IntoIterator<Item = &'a Bitmap>, chunks: Range<u32>) -> Self {
        let mut cold = Self::default();
        values.into_iter().for_each(|value| cold.add(value, chunks.clone()));
        cold
    }

    /// Adds these chunks of a value if they are cold. An empty range stands for the list of chunks alone.
    #[inline]
    fn add(&mut self, value: &Bitmap, chunks: Range<u32>) {
        if !value.is_ready(chunks.clone()) {
            self.0.push((value.clone(), chunks));
        }
    }

    fn add_whole(&mut self, value: &Value) {
        value.slices().iter().for_each(|slice| self.add(slice, 0..CHUNKS));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Has the disk fetch all of the chunks at once. It waits only for their lists.
    fn prefetch(&self) -> Result<(), Damage> {
        self.0.iter().for_each(|(value, _)| value.prefetch(0..0));
        self.0.iter().try_for_each(|(value, chunks)| value.load(0..0).map(|()| value.prefetch(chunks.clone())))
    }

    pub fn load(&self) -> Result<(), Damage> {
        self.load_before(&Self::default())
    }

    /// Loads the chunks, and keeps the disk busy with those that are needed next.
    pub fn load_before(&self, next: &Self) -> Result<(), Damage> {
        self.prefetch()?;
        // Damage there is not yet this work's concern.
        let _ = next.prefetch();
        self.0.iter().try_for_each(|(value, chunks)| value.load(chunks.clone()))
    }
}

pub fn chunks_of(bits: Range<u64>) -> Range<u32> {
    let clamp = |index: u64| index.min(CHUNKS.into()) as u32;
    clamp(bits.start / CHUNK_BITS)..clamp(bits.end.div_ceil(CHUNK_BITS))
}

/// Follows commands that will run one after the other. It may find more chunks than they touch, but never fewer.
pub struct ColdFinder<'a> {
    state: &'a State,
    pub cold: ColdChunks,
    /// About the most that the writes will copy from segments to the heap.
    pub copied_bytes: u64,
    /// The stored values that earlier commands may have put into each key.
    moved: BTreeMap<Address, Vec<&'a Value>>,
    /// Whether an earlier command may have changed a length, from which negative ranges count.
    has_written: bool,
}

impl<'a> ColdFinder<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, cold: ColdChunks::default(), copied_bytes: 0, moved: BTreeMap::new(), has_written: false }
    }

    pub fn of_commands(state: &'a State, commands: &[Command]) -> Self {
        let mut finder = Self::new(state);
        finder.add_commands(commands);
        finder
    }

    pub fn add_action(&mut self, action: &Action) {
        match action {
            Action::Batches(all) => {
                let new = all.batches.iter().filter(|batch| !self.state.sessions.has_kept(batch));
                new.for_each(|batch| self.add_commands(&batch.commands));
            }
            Action::Stage(entry) => self.add_stage_entry(entry),
            // The others only move, keep or drop whole values.
            _ => {}
        }
    }

    pub fn add_commands(&mut self, commands: &[Command]) {
        let State { keys, stages, transactions, .. } = self.state;
        if keys.sizes().stored > 0 || !stages.is_empty() || transactions.has_locks() {
            commands.iter().for_each(|command| self.add_command(command));
        }
    }

    /// A piece replaces chunks without reading them, but one that shortens a value cuts its last chunk.
    fn add_stage_entry(&mut self, StageEntry { id, fragments, .. }: &StageEntry) {
        for fragment in &fragments.fragments {
            let (mut piece, old) = (fragment.piece.clone(), self.state.stages.record(*id, fragment.into()));
            let label = (fragment.kind == Kind::Numbers).then(|| SliceLabel::take(&mut piece).ok()).flatten();
            if let Some(bits) = old.and_then(|old| old.value.slices().get(label.map_or(0, |label| label.index))) {
                let len = Piece::peek_value_len(&piece).unwrap_or(0);
                self.cold.add(bits, if len < bits.len() { chunks_of(len * 8..len * 8 + 1) } else { 0..0 });
            }
        }
    }

    fn add_command(&mut self, command: &Command) {
        let key = RecordKey::from(&command.key);
        if let Some(receipt) = reply_receipt_key(command) {
            self.add_whole(receipt);
        }
        for value in self.values_of(key) {
            let (mut last, has_written) = (None, self.has_written);
            touched_bits(&command.op, value.slices()[0].len(), has_written, &mut |bits| {
                let chunks = chunks_of(bits);
                if last.replace(chunks.clone()).is_none_or(|last| last != chunks) {
                    for slice in value.slices() {
                        self.copied_bytes += if command.writes() { most_copied(slice, &chunks) } else { 0 };
                        self.cold.add(slice, chunks.clone());
                    }
                }
            });
        }
        self.add_inputs(command, key);
        self.has_written |= command.writes();
    }

    /// Adds what a command takes from other keys and from stages.
    fn add_inputs(&mut self, command: &Command, key: RecordKey) {
        let state = self.state;
        let staged = |source: &Source| match source {
            Source::Staged(staged) => state.stages.value(staged).and_then(stored),
            Source::Raw(_) | Source::Encoded(_) => None,
        };
        let from_stages = command.staged_values().filter_map(|staged| state.stages.value(staged).and_then(stored));
        match &command.op {
            Op::Write(WriteOp::CopyFrom(_)) => {
                let values: Vec<_> = other_keys_of(command).flat_map(|from| self.values_of(from)).collect();
                self.note_moved(key, values);
            }
            Op::Write(WriteOp::Put(put)) if !put.condition.reads_value() => self.note_moved(key, staged(&put.source)),
            Op::Write(WriteOp::Store(store)) if let Some(result) = only_installs(&store.expression) => {
                self.note_moved(key, staged(result));
            }
            _ => {
                from_stages.for_each(|value| self.cold.add_whole(value));
                other_keys_of(command).for_each(|operand| self.add_whole(operand));
            }
        }
    }

    fn add_whole(&mut self, key: RecordKey) {
        self.values_of(key).for_each(|value| self.cold.add_whole(value));
    }

    fn note_moved(&mut self, key: RecordKey, values: impl IntoIterator<Item = &'a Value>) {
        for value in values {
            let followed = self.moved.entry(key.into()).or_default();
            if followed.len() < FOLLOWED_VALUES { followed.push(value) } else { self.cold.add_whole(value) }
        }
    }

    /// Returns each stored value that a key may hold when a command reaches it. A transaction that has locked the key
    /// may be the command's own, or may commit first.
    fn values_of(&self, key: RecordKey) -> impl Iterator<Item = &'a Value> + use<'a> {
        let records = [self.state.keys.get(key), self.state.transactions.record_of_holder(key)];
        let moved = if self.moved.is_empty() { None } else { self.moved.get(&key.into()).cloned() };
        records.into_iter().flatten().filter_map(|record| stored(&record.value)).chain(moved.into_iter().flatten())
    }
}

/// Returns the value, if any of it is in a segment.
#[inline]
fn stored(value: &Value) -> Option<&Value> {
    value.slices().iter().any(|bits| bits.layout().is_some() || bits.stored_bytes() > 0).then_some(value)
}

fn most_copied(value: &Bitmap, chunks: &Range<u32>) -> u64 {
    const ENTRY_BYTES: u64 = 32;
    let list_bytes = value.layout().map_or(0, |layout| u64::from(layout.rows) * ENTRY_BYTES);
    list_bytes + (chunks.len() as u64 * CHUNK_BYTES).min(value.stored_bytes() as u64)
}

fn only_installs(expression: &Expression) -> Option<&Source> {
    match (&expression.program.steps()[..], &expression.operands[..]) {
        ([Step::Operand(_)], [Operand::Result(result)]) => Some(result),
        _ => None,
    }
}

/// Calls `touch` with each range of its own key's bits whose chunks an operation may read or change. `len` is the value's
/// length, unless an earlier write has changed that. There is no wildcard, so that a new operation must choose.
fn touched_bits(op: &Op, len: u64, has_written: bool, touch: &mut dyn FnMut(Range<u64>)) {
    let bit = |offset: u32| u64::from(offset)..u64::from(offset) + 1;
    let may_have_shifted = |span: Span| has_written && (span.start < 0 || span.end.is_some_and(|end| end < 0));
    let longest = if has_written { ALL_BITS.end / 8 } else { len };
    let resolve = |span: Span| if may_have_shifted(span) { ALL_BITS } else { span.searched(longest) };
    let edges = |bits: Range<u64>| [bits.start..bits.start + 1, bits.end.saturating_sub(1)..bits.end];
    match op {
        Op::Read(op) => match op {
            ReadOp::GetBit(get) => touch(bit(get.0.0)),
            ReadOp::GetBits(get) => each_chunk_of(&get.offsets.0).for_each(touch),
            ReadOp::GetNumbers(get) => each_chunk_of(&get.offsets.0).for_each(touch),
            ReadOp::GetFields(get) => get.ops().iter().map(FieldOp::bits).for_each(touch),
            ReadOp::BitCount(count) => match count.span {
                Some(span) if may_have_shifted(span) => touch(ALL_BITS),
                // The chunks between the edges have their counts in the list.
                Some(span) => {
                    edges(resolve(span)).into_iter().for_each(&mut *touch);
                    // The range may end with the value after all, if the earlier writes have not lengthened it.
                    touch(if has_written { (len * 8).saturating_sub(1)..len * 8 } else { 0..0 });
                }
                None => {}
            },
            ReadOp::BitPos(search) => touch(resolve(search.span.unwrap_or_default())),
            ReadOp::ListBits(list) => touch(resolve(list.span.unwrap_or_default())),
            ReadOp::LastBit(_) | ReadOp::Digest(_) => touch(ALL_BITS),
            ReadOp::Inspect(Inspect::Encoding) => touch(bit(0)),
            // A large value is loaded block by block, while it is sent.
            ReadOp::Get(_) if len <= PIECE_BYTES as u64 => touch(ALL_BITS),
            ReadOp::GetRange(range) => {
                let span = Span { start: range.start, end: Some(range.end), ..Span::default() };
                let bits = span.searched(len);
                if may_have_shifted(span) || bits.end - bits.start <= 8 * PIECE_BYTES as u64 {
                    touch(resolve(span));
                }
            }
            ReadOp::Get(_)
            | ReadOp::Inspect(_)
            | ReadOp::Recall(_)
            | ReadOp::Count(_)
            | ReadOp::List(_)
            | ReadOp::FindNames(_)
            | ReadOp::ResolveOffsets(_)
            | ReadOp::GetIdSpace(_)
            | ReadOp::GetVersion(_)
            | ReadOp::GetLayout(_)
            | ReadOp::Expect(_)
            | ReadOp::LockDatabase(_) => {}
        },
        Op::Write(op) => match op {
            WriteOp::SetBit(set) => touch(bit(set.offset.0)),
            WriteOp::SetBits(set) => each_chunk_of(&set.offsets.0).for_each(touch),
            WriteOp::SetNumbers(set) => each_chunk_of(&set.0.offsets.0).for_each(touch),
            WriteOp::AddNumbers(add) => each_chunk_of(&add.0.offsets.0).for_each(touch),
            WriteOp::DeleteNumbers(delete) => each_chunk_of(&delete.offsets.0).for_each(touch),
            WriteOp::FillBits(fill) => edges(fill.bits()).into_iter().for_each(touch),
            WriteOp::BitField(fields) => fields.ops.iter().map(FieldOp::bits).for_each(touch),
            WriteOp::Claim(claim) => touch(0..claim.capacity),
            WriteOp::WriteRange(write) => {
                let start = write.at_byte.unwrap_or(len).saturating_mul(8);
                let written = write.source.bitmap_len().map_or(u64::MAX, |bytes| bytes.saturating_mul(8));
                touch(start..start.saturating_add(written));
            }
            WriteOp::IncrBy(_) | WriteOp::Increment(_) => touch(bit(0)),
            WriteOp::DeleteIf(_) | WriteOp::GetAndExpire(_) => touch(ALL_BITS),
            // The old value must be sound before it is replaced, or its reply could never be sent.
            WriteOp::Put(put) if put.get || put.condition.reads_value() => touch(ALL_BITS),
            WriteOp::Put(_)
            | WriteOp::Delete(_)
            | WriteOp::Expire(_)
            | WriteOp::Persist(_)
            | WriteOp::CopyFrom(_)
            | WriteOp::Flush(_)
            | WriteOp::SwapDatabases(_)
            | WriteOp::Store(_)
            | WriteOp::AssignNames(_)
            | WriteOp::ForgetNames(_)
            | WriteOp::ChangeIdSpace(_)
            | WriteOp::SkipOffsets(_)
            | WriteOp::PutHead(_)
            | WriteOp::CreateNumbers(_)
            | WriteOp::Remember(_) => {}
        },
        Op::Unreadable(_) => {}
    }
}

/// Yields the bits of the chunks that hold any of the offsets, with neighbouring chunks in one range.
fn each_chunk_of(offsets: &[u32]) -> impl Iterator<Item = Range<u64>> {
    let mut chunks = Bitmap::new();
    chunks.set_many(&offsets.iter().map(|offset| offset / CHUNK_BITS as u32).collect::<Vec<_>>(), true);
    let indexes: Vec<u64> = chunks.ones_from(0).collect();
    let runs = indexes.chunk_by(|index, next| index + 1 == *next);
    runs.map(|run| run[0] * CHUNK_BITS..(run[run.len() - 1] + 1) * CHUNK_BITS).collect::<Vec<_>>().into_iter()
}
