//! One evaluation: which chunks need visiting, and on which threads.

use std::ops::Range;

use rayon::prelude::*;

use super::Operand;
use super::machine::Machine;
use super::operand::Cursor;
use super::plan::{Op, Plan};
use crate::{CHUNK_BYTES, chunks_in};

/// Work is estimated in bytes read. Less than this is done before another thread would have woken.
const MIN_PARALLEL_WORK: usize = 2 << 20;
/// The work of looking at one input of one step, whatever it holds.
const INPUT_WORK: usize = 64;
/// More batches than threads, so that a thread that is held up does not hold up the job.
const BATCHES_PER_THREAD: usize = 8;

pub struct Job<'a> {
    plan: &'a Plan,
    operands: &'a [Operand<'a>],
    /// The length in bytes of each step's value.
    lens: Vec<u64>,
    /// The chunks that some operand has or some `Not` fills, ascending. In any other, every step is clear.
    visits: Vec<u32>,
    work: usize,
}

impl<'a> Job<'a> {
    pub fn new(plan: &'a Plan, operands: &'a [Operand<'a>], chunks: Range<u32>) -> Self {
        let mut lens: Vec<u64> = Vec::with_capacity(plan.steps.len());
        for step in &plan.steps {
            lens.push(match step.op {
                Op::Operand(at) => operands.get(at as usize).map_or(0, |operand| operand.len()),
                _ => step.inputs.iter().map(|input| lens[*input as usize]).max().unwrap_or(0),
            });
        }
        let mut job = Self { plan, operands, lens, visits: Vec::new(), work: 0 };
        job.find_visits(chunks);
        job
    }

    fn find_visits(&mut self, chunks: Range<u32>) {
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
        for mut cursor in self.cursors(chunks.clone()) {
            while let Some(index) = cursor.next_index() {
                is_visited[(index - chunks.start) as usize] = true;
                self.work += cursor.take(index).map_or(0, |stored| stored.view.payload().len());
            }
        }
        let visits = chunks.zip(is_visited).filter(|(index, is_visited)| *is_visited || *index < filled_end);
        self.visits = visits.map(|(index, _)| index).collect();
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

    /// Has `work` run a machine on each chunk of a batch, in order, and returns what it gave for each batch, in order.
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
