//! Dividing a program's work: between shards, and between now and the moment at which its result is installed. No I/O.

use std::collections::{BTreeMap, HashMap};

use bitshard_core::{
    ShardId,
    evaluation::Query,
    program::{Operator, Program, Step, Steps},
};

use super::messages::{Combiner, KeyGroup};

/// Operands of one shard. If there is a combiner, the program uses the operands only in that combination.
#[derive(Debug, PartialEq, Eq)]
pub struct Group {
    pub combiner: Option<Combiner>,
    pub operands: Vec<usize>,
}

impl Group {
    /// Returns the group as a request names it.
    pub fn keys(&self, query: &Query) -> KeyGroup {
        KeyGroup { combiner: self.combiner, keys: self.operands.iter().map(|&at| query.keys[at].clone()).collect() }
    }
}

/// Returns those of a step's inputs whose order and grouping do not matter, and what combines them.
fn combinable(step: &Step) -> Option<(Combiner, &[u32])> {
    match step {
        Step::Apply(Operator::And, inputs) => Some((Combiner::And, inputs)),
        Step::Apply(Operator::Or, inputs) => Some((Combiner::Or, inputs)),
        Step::Apply(Operator::Xor, inputs) => Some((Combiner::Xor, inputs)),
        Step::Apply(Operator::AndNot, inputs) => Some((Combiner::Or, inputs.get(1..)?)),
        Step::Apply(Operator::One | Operator::AtLeast(_) | Operator::Not, _) | Step::Operand(_) | Step::Numbers(..) => {
            None
        }
    }
}

fn operand_of(steps: &Steps, step: u32) -> Option<usize> {
    if let Step::Operand(operand) = steps[step as usize] { Some(operand as usize) } else { None }
}

/// Puts each operand that has a shard in exactly one of that shard's groups. `shards` has an item for each operand.
pub fn group(program: &Program, shards: &[Option<ShardId>]) -> BTreeMap<ShardId, Vec<Group>> {
    let (steps, mut uses) = (program.steps(), vec![0_usize; shards.len()]);
    let references = steps.iter().flat_map(Step::inputs).chain(program.outputs());
    references.filter_map(|&step| operand_of(steps, step)).for_each(|operand| uses[operand] += 1);

    let (mut groups, mut ungrouped) = (BTreeMap::<ShardId, Vec<Group>>::new(), shards.to_vec());
    for (combiner, inputs) in steps.iter().filter_map(combinable) {
        let operands = inputs.iter().filter_map(|&input| operand_of(steps, input));
        for (shard, operands) in by_shard(operands.filter(|&operand| uses[operand] == 1), shards) {
            if operands.len() > 1 {
                operands.iter().for_each(|&operand| ungrouped[operand] = None);
                groups.entry(shard).or_default().push(Group { combiner: Some(combiner), operands });
            }
        }
    }
    for (shard, operands) in by_shard(0..shards.len(), &ungrouped) {
        groups.entry(shard).or_default().push(Group { combiner: None, operands });
    }
    groups
}

fn by_shard(operands: impl Iterator<Item = usize>, shards: &[Option<ShardId>]) -> BTreeMap<ShardId, Vec<usize>> {
    let mut by_shard = BTreeMap::<ShardId, Vec<usize>>::new();
    for (shard, operand) in operands.filter_map(|operand| Some((shards[operand]?, operand))) {
        by_shard.entry(shard).or_default().push(operand);
    }
    by_shard
}

/// A store's program in two halves, so that the destination is read only when the result is installed.
pub struct Split {
    /// The steps that can be computed beforehand, and which of them the late program needs.
    pub early_steps: Steps,
    pub early_results: Vec<u32>,
    /// Its operands are the early results, and then the destination.
    pub late: Program,
}

/// Splits the program's first output.
pub fn split(program: &Program, is_destination: impl Fn(usize) -> bool) -> Split {
    let (steps, output) = (program.steps(), program.outputs()[0]);
    let mut is_late: Vec<bool> = Vec::with_capacity(steps.len());
    for (step, at) in steps.iter().zip(0..) {
        let reads_destination = operand_of(steps, at).is_some_and(&is_destination);
        is_late.push(reads_destination || step.inputs().iter().any(|&input| is_late[input as usize]));
    }
    let mut splitter = Splitter { early_steps: steps.clone(), ..Splitter::default() };
    for at in (0..=output).filter(|&at| is_late[at as usize]) {
        let step = &steps[at as usize];
        let late = match step {
            Step::Operand(_) => Step::Operand(DESTINATION),
            Step::Numbers(..) => {
                unreachable!("numbers need feature level 2, at which a destination is locked and read early")
            }
            Step::Apply(operator, inputs) => {
                let inputs = splitter.combine_early_inputs(step, &is_late).unwrap_or_else(|| inputs.clone());
                Step::Apply(*operator, inputs.into_iter().map(|input| splitter.late_step_for(input)).collect())
            }
        };
        splitter.late_steps.push(late);
        splitter.placed.insert(at, splitter.late_steps.len() as u32 - 1);
    }
    let late_output = splitter.late_step_for(output);
    let (Splitter { early_steps, early_results, late_steps, .. }, mut late) = (splitter, Steps::default());
    for step in late_steps {
        late.push(if step == Step::Operand(DESTINATION) { Step::Operand(early_results.len() as u32) } else { step });
    }
    Split { early_steps, early_results, late: late.finish(vec![late_output]) }
}

/// Stands for the destination's operand, whose index is known only once all the early results are.
const DESTINATION: u32 = u32::MAX;

#[derive(Default)]
struct Splitter {
    early_steps: Steps,
    early_results: Vec<u32>,
    late_steps: Vec<Step>,
    /// The late step that stands for each step of `early_steps` that has one.
    placed: HashMap<u32, u32>,
}

impl Splitter {
    /// If several of a late step's inputs can be combined beforehand, adds an early step that does so, and returns the
    /// late step's new inputs.
    fn combine_early_inputs(&mut self, step: &Step, is_late: &[bool]) -> Option<Vec<u32>> {
        let (combiner, combinable) = combinable(step)?;
        let (late, early): (Vec<u32>, Vec<u32>) = combinable.iter().partition(|&&input| is_late[input as usize]);
        let fixed = &step.inputs()[..step.inputs().len() - combinable.len()];
        (early.len() > 1).then(|| [fixed, &late, &[self.early_steps.apply(combiner.into(), early)]].concat())
    }

    /// Returns the late step that gives a step's value. An early step becomes an early result, which an operand reads.
    fn late_step_for(&mut self, step: u32) -> u32 {
        *self.placed.entry(step).or_insert_with(|| {
            self.early_results.push(step);
            self.late_steps.push(Step::Operand(self.early_results.len() as u32 - 1));
            self.late_steps.len() as u32 - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use bitshard_bitmap::{Bitmap, Operand};

    use super::*;

    const OPERANDS: usize = 6;

    fn random_program(random: &mut fastrand::Rng) -> Program {
        use Operator::*;
        let mut steps = Steps::default();
        (0..OPERANDS as u32).for_each(|operand| _ = steps.operand(operand));
        for _ in 0..random.usize(1..4) {
            let operator = random.choice([And, Or, Xor, AndNot, One, AtLeast(2), Not]).unwrap();
            let inputs = if operator == Not { 1 } else { random.usize(1..6) };
            let inputs = (0..inputs).map(|_| random.u32(..steps.len() as u32)).collect();
            steps.apply(operator, inputs);
        }
        let last = steps.len() as u32 - 1;
        steps.finish(vec![last])
    }

    fn run_step(steps: &Steps, output: u32, operands: &[Bitmap]) -> Bitmap {
        steps
            .compile(&[output], &Default::default())
            .unwrap()
            .evaluate(&operands.iter().map(Operand::Bitmap).collect::<Vec<_>>())
    }

    fn run(program: &Program, operands: &[Bitmap]) -> Bitmap {
        run_step(program.steps(), program.outputs()[0], operands)
    }

    #[test]
    fn grouping_and_splitting_change_no_result() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let program = random_program(&mut random);
            let mut value = || Bitmap::from_bytes(&random.u128(..).to_le_bytes()[..random.usize(..16)]).unwrap();
            let operands: Vec<Bitmap> = (0..OPERANDS).map(|_| value()).collect();

            // The destination is operand 0, and is not known beforehand.
            let shards: Vec<_> = (0..OPERANDS).map(|at| (at > 0).then(|| ShardId::new(random.u8(..2)))).collect();
            let mut fetched = vec![Bitmap::new(); OPERANDS];
            for Group { combiner, operands: members } in group(&program, &shards).into_values().flatten() {
                for (place, &operand) in members.iter().enumerate() {
                    fetched[operand] = match combiner {
                        None => operands[operand].clone(),
                        Some(Combiner::Or | Combiner::Xor) if place > 0 => Bitmap::new(),
                        Some(combiner) => run(&Program::combining(combiner.into(), members.clone()), &operands),
                    };
                }
            }
            let Split { early_steps, early_results, late } = split(&program, |operand| operand == 0);
            let results = early_results.iter().map(|&output| run_step(&early_steps, output, &fetched));
            let results: Vec<Bitmap> = results.chain([operands[0].clone()]).collect();
            assert_eq!(run(&late, &results), run(&program, &operands), "{program:?}");
        }
    }
}
