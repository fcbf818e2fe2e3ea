//! One evaluation of a plan: finds the chunks that need evaluating, and divides them among threads.

use std::ops::Range;

use rayon::prelude::*;

use super::Input;
use super::machine::Machine;
use super::operand::Cursor;
use super::plan::{Op, Plan};
use crate::{CHUNK_BYTES, Lane, LaneSet, chunks_in};

/// The least work, estimated in bytes read, that is run in parallel. Less finishes before another thread could wake.
const MIN_PARALLEL_WORK: usize = 2 << 20;
/// The fixed work for each input of a step in each chunk, whatever the input holds.
const INPUT_WORK: usize = 64;
/// Each thread gets several groups of chunks, so that one delayed thread does not delay the whole job.
const BATCHES_PER_THREAD: usize = 8;

pub struct Job<'a> {
    plan: &'a Plan,
    operands: &'a [Input<'a>],
    /// The length in bytes of each step's value.
    lens: Vec<u64>,
    /// The chunks to evaluate, ascending: those of the wanted lanes that an operand stores or a `Not` step fills.
    /// In their other chunks, every step's value is zero.
    visits: Vec<u32>,
    work: usize,
}

impl<'a> Job<'a> {
    pub fn new(plan: &'a Plan, operands: &'a [Input<'a>], chunks: Range<u32>, lanes: LaneSet) -> Self {
        let mut lens: Vec<u64> = Vec::with_capacity(plan.steps.len());
        for step in &plan.steps {
            lens.push(match step.op {
                Op::Operand(at) => operands.get(at as usize).map_or(0, |operand| operand.value_len()),
                _ => step.inputs.iter().map(|input| lens[*input as usize]).max().unwrap_or(0),
            });
        }
        let mut job = Self { plan, operands, lens, visits: Vec::new(), work: 0 };
        job.find_visits(chunks, lanes);
        job
    }

    /// Adds the work of reading more inputs in each chunk than the plan does.
    pub fn reading(self, inputs: &[Input]) -> Self {
        Self { work: self.work + self.visits.len() * inputs.len() * CHUNK_BYTES, ..self }
    }

    fn find_visits(&mut self, chunks: Range<u32>, lanes: LaneSet) {
        let chunks = chunks.start..chunks.end.min(chunks_in(self.lens.iter().copied().max().unwrap_or(0)));
        let mut is_visited = vec![false; chunks.len()];
        let (mut filled_end, mut work_per_visit) = (0, 0);
        for (step, len) in self.plan.steps.iter().zip(&self.lens) {
            if step.op == Op::Not {
                filled_end = filled_end.max(chunks_in(*len));
            }
            if !step.inputs.is_empty() {
                work_per_visit += CHUNK_BYTES + step.inputs.len() * INPUT_WORK;
            }
        }
        for cursor in self.cursors(chunks.clone()) {
            for (index, chunk) in cursor.lists().iter().copied().flatten() {
                is_visited[(index - chunks.start) as usize] = true;
                self.work += chunk.size();
            }
        }
        let visits = chunks.zip(is_visited).filter(|(index, is_visited)| *is_visited || *index < filled_end);
        self.visits = visits.map(|(index, _)| index).filter(|&index| lanes.contains(Lane::of_chunk(index))).collect();
        self.work += self.visits.len() * work_per_visit;
    }

    /// A cursor for each operand step, in the steps' order.
    fn cursors(&self, chunks: Range<u32>) -> Vec<Cursor<'a>> {
        let positions = self.plan.steps.iter().filter_map(|step| match step.op {
            Op::Operand(at) => Some(at as usize),
            _ => None,
        });
        positions
            .map(|at| self.operands.get(at).map_or(Cursor::END, |operand| operand.cursor(chunks.clone())))
            .collect()
    }

    pub fn output_len(&self) -> u64 {
        self.lens[self.plan.outputs[0] as usize]
    }

    /// Splits the chunks into groups, calls `work` on each group, and returns the results in chunk order. `work` must
    /// run the machine on every chunk of its group, in order.
    pub fn run<T: Send>(&self, work: impl Fn(&mut Machine, &[u32]) -> T + Sync) -> Vec<T> {
        let new_machine = || Machine::new(self.plan, &self.lens);
        let run_batch = |machine: &mut _, batch: &[u32]| {
            Machine::load(machine, self.cursors(batch[0]..batch[batch.len() - 1] + 1));
            work(machine, batch)
        };
        if self.visits.is_empty() {
            Vec::new()
        } else if self.work < MIN_PARALLEL_WORK || self.visits.len() == 1 || rayon::current_num_threads() == 1 {
            vec![run_batch(&mut new_machine(), &self.visits)]
        } else {
            let batches = (rayon::current_num_threads() * BATCHES_PER_THREAD).min(2 * self.work / MIN_PARALLEL_WORK);
            self.visits.par_chunks(self.visits.len().div_ceil(batches)).map_init(new_machine, run_batch).collect()
        }
    }
}
