//! Dividing a program's work: between shards, and between now and the moment that its result is installed.
//!
//! The programs here have been checked, so every index in them is in range.

use std::collections::{BTreeMap, HashMap};

use bitshard_proto::internal::{Operator, Program, Step};

/// Operands of one shard. Unless the operator is `Operand`, the program uses them only in that combination.
#[derive(Debug, PartialEq, Eq)]
pub struct Group {
    pub operator: Operator,
    pub operands: Vec<usize>,
}

/// The inputs of a step whose order and nesting do not matter, and the operator that combines them.
fn combinable(step: &Step) -> Option<(Operator, &[u32])> {
    match step.operator() {
        operator @ (Operator::And | Operator::Or | Operator::Xor) => Some((operator, &step.inputs)),
        Operator::AndNot => Some((Operator::Or, step.inputs.get(1..)?)),
        _ => None,
    }
}

fn operand_of(program: &Program, step: u32) -> Option<usize> {
    let step = &program.steps[step as usize];
    (step.operator() == Operator::Operand).then_some(step.argument as usize)
}

/// A program that combines these operands.
pub fn combination(operator: Operator, operands: impl IntoIterator<Item = usize>) -> Program {
    let mut program = Program::default();
    let inputs = operands.into_iter().map(|operand| program.push_operand(operand as u32)).collect();
    program.outputs = vec![program.push(operator, inputs)];
    program
}

/// Puts each operand that has a shard in exactly one of that shard's groups.
pub fn group(program: &Program, shards: &[Option<u32>]) -> BTreeMap<u32, Vec<Group>> {
    let mut uses = vec![0_usize; shards.len()];
    let references = program.steps.iter().flat_map(|step| &step.inputs).chain(&program.outputs);
    references.filter_map(|&step| operand_of(program, step)).for_each(|operand| uses[operand] += 1);

    let (mut groups, mut ungrouped) = (BTreeMap::<u32, Vec<Group>>::new(), shards.to_vec());
    let by_shard = |operands: &mut dyn Iterator<Item = usize>, shards: &[Option<u32>]| {
        let mut shares = BTreeMap::<u32, Vec<usize>>::new();
        for (shard, operand) in operands.filter_map(|operand| Some((shards[operand]?, operand))) {
            shares.entry(shard).or_default().push(operand);
        }
        shares
    };
    for (operator, inputs) in program.steps.iter().filter_map(combinable) {
        let operands = inputs.iter().filter_map(|&input| operand_of(program, input));
        for (shard, operands) in by_shard(&mut operands.filter(|&operand| uses[operand] == 1), shards) {
            if operands.len() > 1 {
                operands.iter().for_each(|&operand| ungrouped[operand] = None);
                groups.entry(shard).or_default().push(Group { operator, operands });
            }
        }
    }
    for (shard, operands) in by_shard(&mut (0..shards.len()), &ungrouped) {
        groups.entry(shard).or_default().push(Group { operator: Operator::Operand, operands });
    }
    groups
}

/// A store, split so that its destination is read only when the result is installed.
pub struct Split {
    /// One output for each result that can be computed beforehand.
    pub early: Program,
    /// Its operands are those results, and then the destination.
    pub late: Program,
}

pub fn split(mut program: Program, is_destination: impl Fn(usize) -> bool) -> Split {
    let output = program.outputs[0];
    let mut is_late: Vec<bool> = Vec::with_capacity(program.steps.len());
    for (step, at) in program.steps.iter().zip(0..) {
        let reads_destination = operand_of(&program, at).is_some_and(&is_destination);
        is_late.push(reads_destination || step.inputs.iter().any(|&input| is_late[input as usize]));
    }
    program.outputs.clear();
    let mut splitter = Splitter { early: program, late: Program::default(), placed: HashMap::new() };
    let mut reads_of_destination = Vec::new();
    for at in (0..=output).filter(|&at| is_late[at as usize]) {
        let mut step = splitter.early.steps[at as usize].clone();
        if let Some((operator, inputs)) = combinable(&step) {
            let (late, early): (Vec<u32>, Vec<u32>) = inputs.iter().partition(|&&input| is_late[input as usize]);
            if early.len() > 1 {
                step.inputs.truncate(step.inputs.len() - late.len() - early.len());
                step.inputs.extend(late.into_iter().chain([splitter.early.push(operator, early)]));
            }
        }
        step.inputs = step.inputs.iter().map(|&input| splitter.place(input)).collect();
        let is_operand = step.operator() == Operator::Operand;
        let placed = splitter.late.push_step(step);
        reads_of_destination.extend(is_operand.then_some(placed));
        splitter.placed.insert(at, placed);
    }
    splitter.late.outputs = vec![splitter.place(output)];
    let Splitter { early, mut late, .. } = splitter;
    reads_of_destination.into_iter().for_each(|at| late.steps[at as usize].argument = early.outputs.len() as u32);
    Split { early, late }
}

struct Splitter {
    early: Program,
    late: Program,
    /// The late step that stands for each early one.
    placed: HashMap<u32, u32>,
}

impl Splitter {
    fn place(&mut self, step: u32) -> u32 {
        *self.placed.entry(step).or_insert_with(|| {
            self.early.outputs.push(step);
            self.late.push_operand(self.early.outputs.len() as u32 - 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use bitshard_bitmap::{Bitmap, Operand};

    use super::*;
    use crate::state::commands::compile;

    const OPERANDS: usize = 6;

    fn random_program(random: &mut fastrand::Rng) -> Program {
        let mut program = Program::default();
        (0..OPERANDS as u32).for_each(|operand| _ = program.push_operand(operand));
        for _ in 0..random.usize(1..4) {
            let operator = Operator::try_from(random.i32(1..=7)).unwrap();
            let inputs = if operator == Operator::Not { 1 } else { random.usize(1..6) };
            let inputs = (0..inputs).map(|_| random.u32(..program.steps.len() as u32)).collect();
            program.outputs = vec![program.push_step(Step { operator: operator.into(), inputs, argument: 2 })];
        }
        program
    }

    fn run(program: &Program, output: u32, operands: &[Bitmap]) -> Bitmap {
        let program = compile(&Program { outputs: vec![output], ..program.clone() }, operands.len()).unwrap();
        program.evaluate(&operands.iter().map(Operand::Bitmap).collect::<Vec<_>>())
    }

    #[test]
    fn grouping_and_splitting_change_no_result() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let program = random_program(&mut random);
            let mut value = || Bitmap::from_bytes(&random.u128(..).to_le_bytes()[..random.usize(..16)]).unwrap();
            let operands: Vec<Bitmap> = (0..OPERANDS).map(|_| value()).collect();
            let expected = run(&program, program.outputs[0], &operands);

            // The destination is operand 0, and is not known beforehand.
            let shards: Vec<_> = (0..OPERANDS).map(|operand| (operand > 0).then(|| random.u32(..2))).collect();
            let mut fetched = vec![Bitmap::new(); OPERANDS];
            for Group { operator, operands: members } in group(&program, &shards).into_values().flatten() {
                let reduce = combination(operator, members.clone());
                for (place, &operand) in members.iter().enumerate() {
                    fetched[operand] = match operator {
                        Operator::Operand => operands[operand].clone(),
                        Operator::Or | Operator::Xor if place > 0 => Bitmap::new(),
                        _ => run(&reduce, reduce.outputs[0], &operands),
                    };
                }
            }
            let Split { early, late } = split(program.clone(), |operand| operand == 0);
            let results = early.outputs.iter().map(|&output| run(&early, output, &fetched));
            let results: Vec<Bitmap> = results.chain([operands[0].clone()]).collect();
            assert_eq!(run(&late, late.outputs[0], &results), expected, "{program:?}");
        }
    }
}
