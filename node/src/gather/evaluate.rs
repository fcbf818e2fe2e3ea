//! What becomes of a program's outputs: counts and measures, a list, or a result that is ready to be installed.

use std::{iter, sync::Arc};

use bitshard_bitmap::{Bitmap, CHUNK_BITS, CHUNKS, Program};
use bitshard_cluster::{
    TraceId,
    environment::{Effort, Threads},
};
use bitshard_core::{
    Refusal,
    evaluation::{EvaluateRequest, EvaluateResponse, Evaluated, Goal, ListGoal},
    limits::PIECE_BYTES,
    measure::{Figures, Measuring},
    program::MoreSlices,
    slot::Slot,
};
use futures_util::Stream;
use tokio::{sync::oneshot, time::Instant};

use super::{Gatherer, LIGHT_STEPS, operands::Operands};
use crate::hooks;

/// A list first evaluates this many chunks, and then twice as many each time. So a short page costs little, and a long
/// list takes few steps.
const FIRST_LIST_CHUNKS: u32 = 8;

impl Gatherer {
    /// If a transaction holds the operands, `cloned` is told as soon as it may unlock them.
    pub async fn evaluate(
        &self,
        request: EvaluateRequest,
        cloned: oneshot::Sender<()>,
        trace: TraceId,
    ) -> Result<impl Stream<Item = EvaluateResponse> + use<>, Refusal> {
        let (_turn, start, query) = (self.heavy_work.take_turn().await?, Instant::now(), &request.query);
        let destination = &request.destination;
        let first_chunk = match &request.goal {
            Goal::Count => 0,
            Goal::List(list) => (list.from / CHUNK_BITS).min(CHUNKS.into()) as u32,
            Goal::Store(_) => self.barrier.applied_state().await.ownership.check(Slot::of(destination)).map(|()| 0)?,
        };
        let mut operands = Operands::gather(self, &request, first_chunk, trace).await?;
        if request.within.is_some_and(|within| within.holds_keys) {
            let _ = cloned.send(());
            // The caller can respond only once this gives way, and light work never does.
            tokio::task::yield_now().await;
        }
        hooks::step("gathering").await;
        let is_long = query.program.steps().len() > LIGHT_STEPS;
        let compiled = self.threads.in_place(is_long, || query.program.compile(&operands.numbers))?;
        let compiled = Arc::new(compiled.within(request.lanes()));

        let (mut end, mut is_heavy, mut to_combine) = (Evaluated::default(), false, Vec::new());
        let mut listed: Box<dyn Iterator<Item = EvaluateResponse> + Send> = Box::new(iter::empty());
        match &request.goal {
            Goal::Count => {
                to_combine = self.reuse_unchanged(&mut operands, query).await?;
                let outputs = query.program.outputs().len();
                match &request.measuring {
                    None => end.counts = count(&mut operands, compiled, outputs).await?,
                    Some(wanted) => {
                        (end.counts, end.figures) = measure(&mut operands, compiled, outputs, wanted).await?
                    }
                }
            }
            // A short list reads too little to repay the reuse of unchanged keys.
            Goal::List(list) => {
                let end_chunk = request.share.as_ref().map_or(CHUNKS, |share| share.end_chunk);
                let bits = enough_for(*list, end_chunk, &mut operands, compiled).await?;
                is_heavy = request.share.is_some() && bits.heap_bytes() > Threads::LIGHT_BYTES;
                listed = match request.share {
                    Some(_) => {
                        Box::new(bits.pieces(PIECE_BYTES).map(|piece| EvaluateResponse::Piece(piece.into_bytes())))
                    }
                    None => Box::new(list.pages_of(bits).map(EvaluateResponse::Offsets)),
                };
            }
            Goal::Store(goal) => {
                // A destination must stay an operand of its own, since it is read only when the result is installed.
                if !query.keys.contains(destination) {
                    to_combine = self.reuse_unchanged(&mut operands, query).await?;
                }
                end.remainder = Some(self.prepare_store(&mut operands, &request, compiled, *goal).await?);
            }
        }
        (end.gathered, end.missing) = (operands.gathered(), operands.missing());
        end.dictionaries = operands.dictionaries;
        self.metrics.gather_seconds.observe_since(start);
        self.combine_later(to_combine, start.elapsed());
        let bytes: u64 = end.gathered.iter().map(|gathered| gathered.bytes).sum();
        let elapsed_us = start.elapsed().as_micros() as u64;
        tracing::debug!(%trace, shards = end.gathered.len(), bytes, elapsed_us, "gathered");
        Ok(self.threads.each(Effort::of(is_heavy, false), listed.chain([EvaluateResponse::End(end.into())])))
    }
}

async fn count(operands: &mut Operands<'_>, program: Arc<Program>, outputs: usize) -> Result<Vec<u64>, Refusal> {
    let mut totals = vec![0; outputs];
    while let Some(range) = operands.next_range(CHUNKS).await? {
        let program = program.clone();
        let counts = range.compute(move |range| range.under(&program).count()).await?;
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    Ok(totals)
}

async fn measure(
    operands: &mut Operands<'_>,
    program: Arc<Program>,
    outputs: usize,
    Measuring { operand, measure }: &Measuring,
) -> Result<(Vec<u64>, Figures), Refusal> {
    let (mut totals, mut figures) =
        (vec![0; outputs], Figures { measured: measure.of_nothing(outputs), ..Figures::default() });
    let Some(MoreSlices { scale, inputs }) = operands.numbers.get(operand).cloned() else {
        return Ok((totals, figures));
    };
    figures.scale = scale;
    while let Some(range) = operands.next_range(CHUNKS).await? {
        let (program, wanted, slices) = (program.clone(), measure.clone(), inputs.start as usize..inputs.end as usize);
        let (counts, part) = range.compute(move |range| range.under(&program).measure(slices, &wanted)).await?;
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        measure.merge(&mut figures.measured, part);
    }
    Ok((totals, figures))
}

/// Returns the first output, as far as the list needs it. All of that is computed before any of it is sent, so a slow
/// reader holds up no other shard.
async fn enough_for(
    list: ListGoal,
    end_chunk: u32,
    operands: &mut Operands<'_>,
    program: Arc<Program>,
) -> Result<Bitmap, Refusal> {
    let (mut result, mut chunks) = (Bitmap::new(), FIRST_LIST_CHUNKS);
    // The first chunk may have bits before the list's start.
    while result.count() < list.limit.saturating_add(list.from % CHUNK_BITS)
        && let Some(rest @ 1..) = end_chunk.checked_sub(operands.position())
        && let Some(range) = operands.next_range(chunks.min(rest)).await?
    {
        (result, chunks) = (range.extend(&program, result).await?, chunks.saturating_mul(2));
    }
    Ok(result)
}
