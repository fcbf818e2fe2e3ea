//! Preparing a result to be installed.
//!
//! All that does not depend on the destination is computed here, and its first pieces enter the log while the later
//! ones are still being computed. A small result skips the log, and goes back to the router. The operation that goes
//! back does the rest in one step, so it loses no concurrent write to the destination.

use std::sync::Arc;

use bitshard_bitmap::Program;
use bitshard_cluster::environment::Threads;
use bitshard_core::{
    Fault, IdSpace, Kind, Refusal,
    command::{Expression, Store},
    evaluation::{EvaluateRequest, StoreGoal},
    fragment::Fragments,
    limits::PIECE_BYTES,
    program::{NumberOperands, Step, Steps},
    source::{Encoded, Operand, Source, Staged},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::{
    Gatherer, LIGHT_STEPS,
    operands::Operands,
    plan::{self, Split},
};
use crate::{hooks, state::stages::value_fragment};

/// The most steps that the early results of one store may compile to, together.
const SPLIT_STEPS: usize = 50_000_000;
/// This many chunks make a dense piece of the usual size. A piece of a sparse result covers more, up to the second
/// limit.
const USUAL_CHUNKS: u32 = 128;
const MOST_CHUNKS: u32 = 2048;
const SMALL_RESULT_BYTES: usize = 16 << 10;

impl Gatherer {
    /// Computes the results that do not depend on the destination, and returns the operation that finishes the store.
    /// `whole` is the query's program, compiled.
    pub(super) async fn prepare_store(
        &self,
        operands: &mut Operands<'_>,
        EvaluateRequest { query, destination, within, .. }: &EvaluateRequest,
        whole: Arc<Program>,
        goal: StoreGoal,
    ) -> Result<Store, Refusal> {
        let Split { early_steps, early_results, late } =
            plan::split(&query.program, |at| query.keys[at] == *destination);
        // The late program has one step for each early result. Any further step depends on the destination.
        let reads_destination = late.steps().len() > early_results.len();
        let programs = match reads_destination {
            true => compile_each(&early_steps, &early_results, &operands.numbers, &self.threads)?,
            false => [whole].into(),
        };
        let count = programs.len() as u32;
        let ids = operands.dictionaries.iter().map(|used| &used.dictionary).collect();
        let mut results =
            Results { operands, programs, ids, chunks: (USUAL_CHUNKS / count.max(1)).max(1), has_begun: false };
        let first = results.next_group().await?;
        // A small group is the last one. In a transaction it travels in the command, which saves a log entry.
        let small = first.as_ref().filter(|_| within.is_some() && count == 1).and_then(as_small_value);
        let mut operands: Vec<Operand> = match small {
            Some(value) => vec![Operand::Result(Source::Encoded(value))],
            None => {
                let rest = stream::try_unfold(results, |mut rest| async move {
                    Ok(rest.next_group().await?.map(|group| (group, rest)))
                });
                let staged = self.stager.stage(stream::iter(first.map(Ok)).chain(rest).boxed()).await?;
                hooks::step("staged").await;
                (0..count).map(|index| Operand::Result(Source::Staged(Staged { index, ..staged }))).collect()
            }
        };
        operands.extend(reads_destination.then(|| Operand::Key(destination.clone())));
        Ok(Store { expression: Expression { program: late, operands }, goal })
    }
}

/// Returns the one value that a group holds, if it is small.
fn as_small_value(Fragments { fragments }: &Fragments) -> Option<Encoded> {
    let (first, pieces) = (fragments.first()?, fragments.iter().map(|fragment| &fragment.piece));
    let is_small = pieces.clone().map(Bytes::len).sum::<usize>() <= SMALL_RESULT_BYTES;
    is_small.then(|| Encoded { kind: first.kind, pieces: pieces.cloned().collect(), ids: first.ids.clone() })
}

/// The early results, which are computed piece by piece.
struct Results<'a, 'b> {
    operands: &'a mut Operands<'b>,
    programs: Arc<[Arc<Program>]>,
    /// A result remembers the dictionaries of all the operands.
    ids: IdSpace,
    /// How many chunks the next pieces cover.
    chunks: u32,
    has_begun: bool,
}

impl Results<'_, '_> {
    /// Returns the next pieces of every result, enough of them for one log entry.
    async fn next_group(&mut self) -> Result<Option<Fragments>, Refusal> {
        let (mut group, mut bytes) = (Fragments::default(), 0);
        while bytes < PIECE_BYTES / 2
            && let Some(pieces) = self.next_pieces().await?
        {
            bytes += pieces.iter().map(Bytes::len).sum::<usize>();
            let is_first = !std::mem::replace(&mut self.has_begun, true);
            let fragment = |(piece, index)| value_fragment(index, Kind::Bitmap, &self.ids, is_first, piece);
            group.fragments.extend(pieces.into_iter().zip(0..).map(fragment));
        }
        Ok((!group.fragments.is_empty()).then_some(group))
    }

    async fn next_pieces(&mut self) -> Result<Option<Vec<Bytes>>, Refusal> {
        let Some(range) = self.operands.next_range(self.chunks).await? else { return Ok(None) };
        let programs = self.programs.clone();
        let pieces: Vec<Bytes> = range
            .compute(move |range| programs.iter().map(|program| range.under(program).window().into_bytes()).collect())
            .await?;
        let bytes = pieces.iter().map(Bytes::len).sum::<usize>().max(PIECE_BYTES / 8);
        let most = (MOST_CHUNKS / pieces.len().max(1) as u32).max(1);
        self.chunks = ((self.chunks as usize * PIECE_BYTES).div_ceil(bytes) as u32).min(most);
        Ok(Some(pieces))
    }
}

/// Compiles one program for each result.
fn compile_each(
    steps: &Steps,
    results: &[u32],
    numbers: &NumberOperands,
    threads: &Threads,
) -> Result<Arc<[Arc<Program>]>, Fault> {
    let mut budget = SPLIT_STEPS;
    let compile_one = |&result: &u32| {
        if let Step::Operand(operand) = steps[result as usize] {
            let mut alone = Steps::default();
            let output = alone.operand(operand);
            return alone.compile(&[output], &NumberOperands::new()).map(Arc::new);
        }
        budget = budget.checked_sub(steps.len()).ok_or(Fault::TooComplex)?;
        steps.compile(&[result], numbers).map(Arc::new)
    };
    threads.in_place(steps.len() > LIGHT_STEPS / 8, || results.iter().map(compile_one).collect())
}
