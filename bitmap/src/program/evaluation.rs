//! What can be had from a program and its inputs: counts, a bitmap, or a piece.

use std::ops::Range;

use super::job::Job;
use super::machine::Outcome;
use super::plan::Plan;
use super::{Input, Program};
use crate::Bitmap;
use crate::chunk::Chunk;
use crate::chunk_list::Entry;
use crate::chunks::ChunkRef;
use crate::numbers::{ChunkNumbers, Measure, Measured, Meter};
use crate::pack::Packer;
use crate::piece::{self, Piece};
use crate::view::View;

/// A program with its inputs, within a range of chunks. Nothing is computed until a method is called.
#[derive(Clone, Debug)]
pub struct Evaluation<'a> {
    pub(super) program: &'a Program,
    pub(super) inputs: Vec<Input<'a>>,
    pub(super) chunks: Range<u32>,
}

impl Evaluation<'_> {
    /// Counts each output's set bits, without building the outputs.
    pub fn count(&self) -> Vec<u64> {
        let plan = &self.program.every_output;
        let batches = self.job(plan).run(|machine, indexes| {
            let mut counts = vec![0; plan.steps.len()];
            indexes.iter().for_each(|index| machine.count(*index, &mut counts));
            counts
        });
        plan.outputs.iter().map(|step| batches.iter().map(|counts| counts[*step as usize]).sum()).collect()
    }

    /// Counts each output's set bits, and takes a measure of the numbers at those offsets, which must all hold one.
    /// `slices` are the positions of the inputs that are slice 1 and the slices after it.
    #[doc(hidden)]
    pub fn measure(&self, slices: Range<usize>, measure: &Measure) -> (Vec<u64>, Measured) {
        let (plan, slices) = (&self.program.every_output, &self.inputs[slices]);
        let mut outputs_of_step = vec![Vec::new(); plan.steps.len()];
        plan.outputs.iter().enumerate().for_each(|(output, &step)| outputs_of_step[step as usize].push(output));
        let batches = self.job(plan).reading(slices).run(|machine, indexes| {
            let chunks = indexes[0]..indexes[indexes.len() - 1] + 1;
            let mut cursors: Vec<_> = slices.iter().map(|slice| slice.cursor(chunks.clone())).collect();
            let (mut counts, mut meter) = (vec![0; plan.outputs.len()], Meter::new(measure, plan.outputs.len()));
            let (mut views, mut spare) = (Vec::new(), Vec::new());
            for &index in indexes {
                views.clear();
                views.extend(cursors.iter_mut().map(|cursor| cursor.take(index).map_or(View::EMPTY, |it| it.view)));
                let mut numbers = ChunkNumbers::new(&views, &mut spare);
                machine.visit(index, |step, selection, selected| {
                    for &output in &outputs_of_step[step as usize] {
                        counts[output] += u64::from(selected);
                        meter.add(index, output, selection, selected, &mut numbers);
                    }
                });
            }
            (counts, meter.measured)
        });
        let (mut counts, mut measured) = (vec![0; plan.outputs.len()], measure.of_nothing(plan.outputs.len()));
        for (batch_counts, part) in batches {
            counts.iter_mut().zip(batch_counts).for_each(|(total, count)| *total += count);
            measure.merge(&mut measured, part);
        }
        (counts, measured)
    }

    /// Writes the first output's chunks to `result`, and sets `result`'s length to the output's.
    pub fn write_into(&self, result: &mut Bitmap) {
        let job = self.job(self.program.first_output());
        let batches = job.run(|machine, indexes| {
            let mut packer = Packer::default();
            let entries = indexes.iter().map(|&index| {
                let chunk = match machine.evaluate(index) {
                    Outcome::Shared(chunk) => chunk.clone(),
                    Outcome::Encoded(view) => Chunk::from_view(view),
                    Outcome::Computed(block) => Chunk::pack(block, &mut packer),
                };
                Entry { index, chunk }
            });
            entries.filter(|entry| entry.chunk.count() > 0).collect::<Vec<_>>()
        });
        result.replace(job.output_len(), self.chunks.clone(), batches.into_iter().flatten().collect());
    }

    /// Encodes the first output as a piece, without building a bitmap.
    pub fn window(&self) -> Piece {
        let job = self.job(self.program.first_output());
        let batches = job.run(|machine, indexes| {
            let (mut packer, mut bytes) = (Packer::default(), Vec::new());
            for (done, &index) in indexes.iter().enumerate() {
                let view = match machine.evaluate(index) {
                    Outcome::Shared(chunk) => chunk.view(),
                    Outcome::Encoded(view) => view,
                    Outcome::Computed(block) => packer.pack(block).0,
                };
                if done == 0 {
                    // Neighbouring chunks tend to have similar sizes, so estimate the total from the first.
                    bytes.reserve((piece::chunk_size(index, ChunkRef::Plain(view)) + 2) * indexes.len());
                }
                piece::put_chunk(&mut bytes, index, view);
            }
            bytes
        });
        Piece::encode(job.output_len(), self.chunks.clone(), batches.iter().map(Vec::len).sum(), |bytes| {
            batches.iter().for_each(|batch| bytes.extend_from_slice(batch));
        })
    }

    fn job<'b>(&'b self, plan: &'b Plan) -> Job<'b> {
        Job::new(plan, &self.inputs, self.chunks.clone(), self.program.lanes)
    }
}
