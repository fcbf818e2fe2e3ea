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
use crate::pack::Packer;
use crate::piece::{self, Piece};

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
