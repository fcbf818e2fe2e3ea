//! Running a plan on one chunk.
//!
//! Each step first tries to avoid computing: empty and full inputs often decide the result, or leave one operand's
//! chunk as the result. An intersection in which one input has few offsets looks those offsets up in the other inputs.
//! Every other step folds its inputs into its register, which is one block of working memory.

use std::ops::RangeInclusive;

use super::operand::{Cursor, Taken};
use super::plan::{Op, Plan, Step};
use super::tally::Tally;
use crate::chunk::Chunk;
use crate::kernel::{self, BLOCKS_PER_PASS, Block, Fold, Scratch};
use crate::numbers::ChunkNumbers;
use crate::view::{self, View};
use crate::{CHUNK_BITS, CHUNK_BYTES};

/// The number of offsets that cost about as much to handle one by one as a pass over a whole block.
const FEW_OFFSETS: usize = 128;

/// A step's value in the current chunk.
#[derive(Clone, Copy)]
enum Value<'a> {
    Empty,
    Full,
    /// An operand's chunk, and the register that it has been unpacked into, if any.
    Taken(Taken<'a>, Option<u32>),
    Register(u32),
    /// Only the number of set bits. That is enough when counting an output that no later step reads.
    Counted(u32),
}

/// The output's value in one chunk.
pub enum Outcome<'a> {
    Shared(&'a Chunk),
    Encoded(View<'a>),
    Computed(&'a Block),
}

/// The values of the steps that have run.
struct Values<'a> {
    of_step: Vec<Value<'a>>,
    /// Each register is allocated when it is first written.
    registers: Vec<Option<Box<Scratch>>>,
}

pub struct Machine<'a> {
    plan: &'a Plan,
    lens: &'a [u64],
    cursors: Vec<Cursor<'a>>,
    values: Values<'a>,
    /// The inputs that affect the current step's value.
    inputs: Vec<u32>,
    survivors: Vec<[u8; 2]>,
    tally: Tally,
    spare: Option<Box<Scratch>>,
    unpacked_slices: Vec<Scratch>,
}

fn new_scratch() -> Box<Scratch> {
    Box::new(Scratch::new())
}

impl<'a> Machine<'a> {
    pub fn new(plan: &'a Plan, lens: &'a [u64]) -> Self {
        let values = Values {
            of_step: vec![Value::Empty; plan.steps.len()],
            registers: std::iter::repeat_with(|| None).take(plan.registers).collect(),
        };
        let (cursors, inputs, survivors, tally, spare, unpacked_slices) = Default::default();
        Self { plan, lens, cursors, values, inputs, survivors, tally, spare, unpacked_slices }
    }

    /// Sets the cursors, one for each operand step. The caller must then run chunks in ascending order.
    pub fn load(&mut self, cursors: Vec<Cursor<'a>>) {
        self.cursors = cursors;
    }

    /// Counts each output's set bits in chunk `index`, and adds the results to `counts`, which is indexed by step.
    pub fn count(&mut self, index: u32, counts: &mut [u64]) {
        self.run(index, true, |values, step| counts[step as usize] += u64::from(values.count(step)));
    }

    /// Calls `visit` with the step, the bits and the count of each output that has any bit in chunk `index`.
    pub fn visit(&mut self, index: u32, mut visit: impl FnMut(u32, View, u32)) {
        self.run(index, false, |values, step| match values.count(step) {
            0 => {}
            count => visit(step, values.view(step), count),
        });
    }

    /// Returns the output's value in chunk `index`. The plan must have only one output, which is then its last step.
    pub fn evaluate(&mut self, index: u32) -> Outcome<'_> {
        self.run(index, false, |_, _| {});
        let last = self.plan.outputs[0];
        match self.values.of_step[last as usize] {
            Value::Taken(Taken { chunk: Some(chunk), .. }, _) => Outcome::Shared(chunk),
            Value::Register(register) => Outcome::Computed(self.values.register(register)),
            _ => Outcome::Encoded(self.values.view(last)),
        }
    }

    /// An output's register may be reused by the next step, so `take_output` gets each as soon as it is computed.
    fn run(&mut self, index: u32, only_counts: bool, mut take_output: impl FnMut(&Values, u32)) {
        let mut cursor = 0;
        for (at, step) in self.plan.steps.iter().enumerate() {
            self.values.of_step[at] = match (step.op, step.register) {
                (Op::Operand(_), register) | (_, register @ None) => {
                    cursor += 1;
                    self.cursors[cursor - 1]
                        .take(index)
                        .map_or(Value::Empty, |taken| self.values.admit(taken, register))
                }
                (Op::Not, Some(register)) => {
                    let len = self.lens[at].saturating_sub(u64::from(index) * CHUNK_BYTES as u64);
                    self.complement(step.inputs[0], len.min(CHUNK_BYTES as u64) as usize, register)
                }
                (Op::Within(min, max), Some(register)) => self.compare(&step.inputs, min..=max, register),
                (_, Some(register)) => self.combine(step, register, only_counts && !step.is_read),
            };
            if step.is_output {
                take_output(&self.values, at as u32);
            }
        }
    }

    fn compare(&mut self, slices: &[u32], range: RangeInclusive<i64>, register: u32) -> Value<'a> {
        if matches!(self.values.of_step[slices[0] as usize], Value::Empty) {
            return Value::Empty;
        }
        self.values.compute(register, |values, target| {
            let view_of = |&slice: &u32| values.cheapest_view(slice);
            let (holders, rest) = (view_of(&slices[0]), Vec::from_iter(slices[1..].iter().map(view_of)));
            ChunkNumbers::new(&rest, &mut self.unpacked_slices).within(holders, &range, target);
        })
    }

    /// Inverts the input's first `len` bytes. The input has no set bit past those bytes.
    fn complement(&mut self, input: u32, len: usize, register: u32) -> Value<'a> {
        match self.values.of_step[input as usize] {
            _ if len == 0 => Value::Empty,
            Value::Full => Value::Empty,
            Value::Empty if len == CHUNK_BYTES => Value::Full,
            _ => self.values.compute(register, |values, target| {
                target[..len].fill(0xff);
                target[len..].fill(0);
                values.fold(Fold::AndNot, target, &[input], &mut self.spare);
            }),
        }
    }

    fn combine(&mut self, step: &Step, register: u32, only_count: bool) -> Value<'a> {
        if let Some(value) = self.select_inputs(step) {
            return value;
        }
        if matches!(step.op, Op::And | Op::AndNot) && self.probe(step.op) {
            let survivors = View::Sparse(&self.survivors);
            return match self.survivors.len() {
                0 => Value::Empty,
                count if only_count => Value::Counted(count as u32),
                _ => self.values.compute(register, |_, target| survivors.unpack(target)),
            };
        }
        if let (Op::And, true, &[left, right]) = (step.op, only_count, &self.inputs[..])
            && let Some(count) = self.values.count_both(left, right).or_else(|| self.values.count_both(right, left))
        {
            return Value::Counted(count);
        }

        let Self { values, inputs, tally, spare, .. } = self;
        values.compute(register, |values, target| {
            let views = inputs.iter().map(|input| values.cheapest_view(*input));
            match step.op {
                Op::One => tally.exactly_one(views, target, &mut spare.get_or_insert_with(new_scratch).0),
                Op::AtLeast(threshold) => {
                    tally.at_least(threshold as usize, views, target, &mut spare.get_or_insert_with(new_scratch).0);
                }
                Op::And => {
                    target.fill(0xff);
                    values.fold(Fold::And, target, inputs, spare);
                }
                Op::AndNot => {
                    values.cheapest_view(inputs[0]).unpack(target);
                    values.fold(Fold::AndNot, target, &inputs[1..], spare);
                }
                op => {
                    target.fill(0);
                    values.fold(if op == Op::Xor { Fold::Xor } else { Fold::Or }, target, inputs, spare);
                }
            }
        })
    }

    /// Fills `self.inputs` with the inputs that affect the step's value. Returns the value if it needs no computing.
    fn select_inputs(&mut self, step: &Step) -> Option<Value<'a>> {
        self.inputs.clear();
        for (position, &input) in step.inputs.iter().enumerate() {
            match (self.values.of_step[input as usize], step.op) {
                (Value::Empty, Op::And) => return Some(Value::Empty),
                (Value::Empty, Op::AndNot) if position == 0 => return Some(Value::Empty),
                (Value::Full, Op::AndNot) if position > 0 => return Some(Value::Empty),
                (Value::Full, Op::Or) => return Some(Value::Full),
                (Value::Empty, _) | (Value::Full, Op::And) => {}
                _ => self.inputs.push(input),
            }
        }
        match (&self.inputs[..], step.op) {
            ([], Op::And) if !step.inputs.is_empty() => Some(Value::Full),
            ([], _) => Some(Value::Empty),
            (inputs, Op::AtLeast(threshold)) => (inputs.len() < threshold as usize).then_some(Value::Empty),
            // An input's register cannot serve as this step's value: it may be reused before this step's readers run.
            (&[only], _) => {
                Some(self.values.of_step[only as usize]).filter(|value| !matches!(value, Value::Register(_)))
            }
            _ => None,
        }
    }

    /// The fast path for an `And` or `AndNot` whose result must be a subset of an input with few offsets. If there is
    /// such an input, computes the result into `survivors` and returns true.
    fn probe(&mut self, op: Op) -> bool {
        let bounding = if op == Op::And { &self.inputs[..] } else { &self.inputs[..1] };
        let candidates = bounding.iter().enumerate().filter_map(|(position, input)| match self.values.view(*input) {
            View::Sparse(offsets) if offsets.len() <= FEW_OFFSETS => Some((position, offsets)),
            _ => None,
        });
        let Some((chosen, offsets)) = candidates.min_by_key(|(_, offsets)| offsets.len()) else { return false };
        self.survivors.clear();
        self.survivors.extend_from_slice(offsets);
        for (_, &input) in self.inputs.iter().enumerate().filter(|(position, _)| *position != chosen) {
            let wanted = op == Op::And;
            match (self.values.block(input), self.values.view(input)) {
                (Some(block), _) => self.survivors.retain(|item| kernel::get(block, view::offset(item)) == wanted),
                (None, view) => self.survivors.retain(|item| view.get(view::offset(item)) == wanted),
            }
        }
        true
    }
}

impl<'a> Values<'a> {
    /// Turns an operand's chunk into a step's value. If the step has a register, unpacks the chunk into it, unless the
    /// chunk is full or is already an aligned block.
    #[inline]
    fn admit(&mut self, taken: Taken<'a>, register: Option<u32>) -> Value<'a> {
        if taken.view == View::FULL {
            return Value::Full;
        }
        // A block in a piece may be unaligned, and vectors that straddle cache lines take twice as long to read.
        let is_aligned = |block: &Block| block.as_ptr().addr().is_multiple_of(align_of::<Scratch>());
        let register = register.filter(|_| !taken.view.as_block().is_some_and(is_aligned));
        if let Some(register) = register {
            self.compute(register, |_, target| taken.view.unpack(target));
        }
        Value::Taken(taken, register)
    }

    /// Calls `write` to overwrite one register. `write` may read the other registers.
    fn compute(&mut self, register: u32, write: impl FnOnce(&Self, &mut Block)) -> Value<'a> {
        let mut target = self.registers[register as usize].take().unwrap_or_else(new_scratch);
        write(self, &mut target.0);
        self.registers[register as usize] = Some(target);
        Value::Register(register)
    }

    #[inline]
    fn register(&self, register: u32) -> &Block {
        &self.registers[register as usize].as_ref().expect("a register is written before it is read").0
    }

    #[inline]
    fn view(&self, step: u32) -> View<'_> {
        match self.of_step[step as usize] {
            Value::Empty => View::EMPTY,
            Value::Full => View::FULL,
            Value::Taken(taken, _) => taken.view,
            Value::Register(register) => View::Bytes(self.register(register)),
            Value::Counted(_) => unreachable!("a step that is read keeps its bits"),
        }
    }

    /// Returns the step's bits as an uncompressed block, if a register or an operand holds them in that form.
    #[inline]
    fn block(&self, step: u32) -> Option<&Block> {
        match self.of_step[step as usize] {
            Value::Taken(_, Some(register)) => Some(self.register(register)),
            _ => self.view(step).as_block(),
        }
    }

    /// The step's bits in the form that is fastest to fold.
    #[inline]
    fn cheapest_view(&self, step: u32) -> View<'_> {
        match self.view(step) {
            view if view.payload().len() <= 2 * FEW_OFFSETS => view,
            view => self.block(step).map_or(view, |block| View::Bytes(block)),
        }
    }

    fn count(&self, step: u32) -> u32 {
        match self.of_step[step as usize] {
            Value::Empty => 0,
            Value::Full => CHUNK_BITS as u32,
            Value::Counted(count) => count,
            Value::Taken(taken, _) => taken.count(),
            _ => self.view(step).count(),
        }
    }

    /// Counts an intersection without computing it, if `dense` is a block and `other` is a block or offsets.
    fn count_both(&self, dense: u32, other: u32) -> Option<u32> {
        match (self.block(dense)?, self.block(other), self.view(other)) {
            (dense, Some(other), _) => Some(kernel::count_both(dense, other)),
            (dense, None, View::Sparse(offsets)) => Some(kernel::count_at(dense, offsets)),
            _ => None,
        }
    }

    /// Folds the steps' values into `target`. Uncompressed values are folded several at a time.
    fn fold(&self, how: Fold, target: &mut Block, steps: &[u32], spare: &mut Option<Box<Scratch>>) {
        kernel::prefetch(steps.iter().map(|&step| self.view(step).payload()));
        let (mut blocks, mut waiting) = ([&[0; CHUNK_BYTES]; BLOCKS_PER_PASS], 0);
        for &step in steps {
            let view = self.cheapest_view(step);
            match if how == Fold::And { self.block(step) } else { view.as_block() } {
                Some(block) => {
                    blocks[waiting] = block;
                    waiting = (waiting + 1) % BLOCKS_PER_PASS;
                    if waiting == 0 {
                        kernel::fold(how, target, &blocks);
                    }
                }
                None if how == Fold::And => {
                    let unpacked = &mut spare.get_or_insert_with(new_scratch).0;
                    view.unpack(unpacked);
                    kernel::fold(how, target, &[unpacked]);
                }
                None => view.fold_into(how, target),
            }
        }
        kernel::fold(how, target, &blocks[..waiting]);
    }
}
