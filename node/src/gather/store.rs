//! Preparing a result to be installed.
//!
//! All that does not depend on the destination is computed here, and enters the log while the rest of it is still being
//! computed. The command that comes back does what is left in one step, so it loses no write to the destination.

use std::sync::Arc;

use bitshard_bitmap::Program;
use bitshard_proto::{
    internal::{
        self, Batch, Change, Combine, EvaluateRequest, Fault, Fragment, Kind, Operator, Source, Staged,
        refusal::Reason, source,
    },
    limits::PIECE_BYTES,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::{
    evaluate::LIGHT_STEPS,
    plan::{self, Split},
    walk::Walk,
};
use crate::{
    hooks,
    replica::Replica,
    state::{commands::compile, stages::heading},
    work,
};

/// The most steps that the early results of one store may compile to, together.
const SPLIT_STEPS: usize = 50_000_000;
/// So many chunks make a dense piece of the usual size. Where a result is sparse its pieces take more, up to the most.
const USUAL_SPAN: u32 = 128;
const LONGEST_SPAN: u32 = 2048;

pub async fn store(
    replica: &Replica,
    walk: &mut Walk<'_>,
    request: &EvaluateRequest,
    program: internal::Program,
    whole: Arc<Program>,
) -> Result<Combine, Reason> {
    let Split { early, late } = plan::split(program, |operand| request.keys[operand] == request.destination);
    let reads_destination = late.steps.len() > early.outputs.len();
    let programs: Arc<[Arc<Program>]> = match reads_destination {
        true => work::in_place(early.steps.len() > LIGHT_STEPS / 8, || compile_each(early, request.keys.len()))?,
        false => [whole].into(),
    };
    let results = programs.len() as u32;
    let batches = stream::try_unfold(
        Results { walk, programs, span: (USUAL_SPAN / results.max(1)).max(1) },
        |mut rest| async move { Ok(rest.next_batch().await?.map(|batch| (batch, rest))) },
    );
    let staged = replica.stage(None, false, batches.boxed()).await?;
    hooks::step("staged").await;
    let mut operands: Vec<Source> =
        (0..results).map(|index| source::From::Staged(Staged { index, ..staged }).into()).collect();
    operands.extend(reads_destination.then(|| source::From::Key(request.destination.clone()).into()));
    Ok(Combine { program: Some(late), operands, goal: request.goal })
}

struct Results<'a, 'b> {
    walk: &'a mut Walk<'b>,
    programs: Arc<[Arc<Program>]>,
    span: u32,
}

impl Results<'_, '_> {
    /// The next pieces of every result.
    async fn next_batch(&mut self) -> Result<Option<Batch>, Reason> {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while bytes < PIECE_BYTES / 2 {
            let change = if self.walk.position == 0 { Change::Replace } else { Change::Patch }.into();
            let Some(pieces) = self.next_pieces().await? else { break };
            bytes += pieces.iter().map(Bytes::len).sum::<usize>();
            let fragment = |(piece, index)| Fragment { change, piece, ..heading(index, Kind::Bitmap) };
            batch.fragments.extend(pieces.into_iter().zip(0..).map(fragment));
        }
        Ok((!batch.fragments.is_empty()).then_some(batch))
    }

    async fn next_pieces(&mut self) -> Result<Option<Vec<Bytes>>, Reason> {
        let Some(stretch) = self.walk.next(self.span).await? else { return Ok(None) };
        let programs = self.programs.clone();
        let pieces: Vec<Bytes> = stretch
            .compute(move |operands, chunks| {
                programs.iter().map(|program| program.evaluate_window(operands, chunks.clone()).into_bytes()).collect()
            })
            .await;
        let bytes = pieces.iter().map(Bytes::len).sum::<usize>().max(PIECE_BYTES / 8);
        let longest = (LONGEST_SPAN / pieces.len().max(1) as u32).max(1);
        self.span = ((self.span as usize * PIECE_BYTES).div_ceil(bytes) as u32).min(longest);
        Ok(Some(pieces))
    }
}

/// One program for each output.
fn compile_each(mut program: internal::Program, operands: usize) -> Result<Arc<[Arc<Program>]>, Fault> {
    let (mut budget, outputs) = (SPLIT_STEPS, program.outputs.clone());
    let compile_one = |output: u32| {
        let step = &program.steps[output as usize];
        if step.operator() == Operator::Operand {
            return compile(&internal::Program { steps: vec![step.clone()], outputs: vec![0] }, operands).map(Arc::new);
        }
        budget = budget.checked_sub(program.steps.len()).ok_or(Fault::TooComplex)?;
        program.outputs = vec![output];
        compile(&program, operands).map(Arc::new)
    };
    outputs.into_iter().map(compile_one).collect()
}
