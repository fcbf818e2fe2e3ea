//! What becomes of a program's outputs: counts, a list, or a result that is ready to be installed.

use std::{iter, sync::Arc, time::Instant};

use bitshard_bitmap::{Bitmap, CHUNK_BITS, CHUNKS, Program};
use bitshard_proto::{
    internal::{EvaluateRequest, EvaluateResponse, Evaluated, Fault, ListGoal, goal, refusal::Reason},
    limits,
    net::TraceId,
    slot::Slot,
};
use futures_util::{Stream, stream};

use super::{settled::use_settled, store::store, walk::Walk};
use crate::{hooks, replica::Replica, state::commands::compile, work};

/// The offsets in one message of a list.
const PAGE_OFFSETS: usize = 1 << 16;
/// A list's first stretch. Each is twice the last, so a short page costs little and a long list few steps.
const FIRST_LIST_CHUNKS: u32 = 8;
/// A program with more steps takes long enough to compile that other tasks should not wait for it.
pub(super) const LIGHT_STEPS: usize = 2048;

pub async fn evaluate(
    replica: &Replica,
    mut request: EvaluateRequest,
    trace: TraceId,
) -> Result<impl Stream<Item = EvaluateResponse> + use<>, Reason> {
    let (_turn, start) = (replica.gatherer.take_turn().await?, Instant::now());
    let goal = request.goal.and_then(|goal| goal.kind).ok_or(Fault::Malformed)?;
    let program = request.program.take().ok_or(Fault::Malformed)?;
    if request.keys.len() > limits::OPERANDS {
        return Err(Fault::TooComplex.into());
    }
    let compiled =
        Arc::new(work::in_place(program.steps.len() > LIGHT_STEPS, || compile(&program, request.keys.len()))?);
    if matches!(goal, goal::Kind::Store(_)) {
        replica.state.read().await.ownership.check(Slot::of(&request.destination))?;
    }
    let list = if let goal::Kind::List(list) = goal { list } else { ListGoal::default() };
    let first_chunk = (list.from / CHUNK_BITS).min(CHUNKS.into()) as u32;
    let mut walk = Walk::begin(replica, &request, &program, first_chunk, trace).await?;
    hooks::step("gathering").await;
    // A short list reads too little to repay that. A destination must stay an operand of its own.
    if matches!(goal, goal::Kind::Count(_))
        || (matches!(goal, goal::Kind::Store(_)) && !request.keys.contains(&request.destination))
    {
        use_settled(replica, &mut walk, &request, &program).await?;
    }

    let (mut end, mut listed) = (Evaluated::default(), Bitmap::new());
    match goal {
        goal::Kind::Count(_) => end.counts = count(&mut walk, compiled, program.outputs.len()).await?,
        goal::Kind::List(_) => listed = enough_for(list, &mut walk, compiled).await?,
        goal::Kind::Store(_) => end.remainder = Some(store(replica, &mut walk, &request, program, compiled).await?),
    }
    (end.gathered, end.missing) = (walk.gathered(), walk.missing());
    replica.host.metrics.gather_seconds.observe_since(start);
    let bytes: u64 = end.gathered.iter().map(|gathered| gathered.bytes).sum();
    tracing::debug!(%trace, shards = end.gathered.len(), bytes, elapsed_us = start.elapsed().as_micros() as u64, "gathered");
    Ok(stream::iter(pages(listed, list).chain([EvaluateResponse { offsets: Vec::new(), end: Some(end) }])))
}

async fn count(walk: &mut Walk<'_>, program: Arc<Program>, outputs: usize) -> Result<Vec<u64>, Reason> {
    let mut totals = vec![0; outputs];
    while let Some(stretch) = walk.next(CHUNKS).await? {
        let program = program.clone();
        let counts = stretch.compute(move |operands, chunks| program.count(operands, chunks)).await;
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    Ok(totals)
}

/// The first output, as far as the list needs it. It is whole before any is sent, so a slow reader holds up no source.
async fn enough_for(list: ListGoal, walk: &mut Walk<'_>, program: Arc<Program>) -> Result<Bitmap, Reason> {
    let (mut result, mut span) = (Bitmap::new(), FIRST_LIST_CHUNKS);
    // Its first chunk may have bits before the list's start.
    while result.count() < list.limit.saturating_add(list.from % CHUNK_BITS)
        && let Some(stretch) = walk.next(span).await?
    {
        (result, span) = (stretch.extend(&program, result).await, span.saturating_mul(2));
    }
    Ok(result)
}

fn pages(bits: Bitmap, ListGoal { mut from, mut limit }: ListGoal) -> impl Iterator<Item = EvaluateResponse> + Send {
    iter::from_fn(move || {
        let offsets: Vec<u64> = bits.ones_from(from).take(limit.min(PAGE_OFFSETS as u64) as usize).collect();
        (from, limit) = (offsets.last()? + 1, limit - offsets.len() as u64);
        Some(EvaluateResponse { offsets, end: None })
    })
}
