//! Runs programs over plain sets, for the tests of queries and reports.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bitshard_proto::internal::Operator;

use crate::dispatch::{Counts, Query};

pub type Members = BTreeSet<u32>;
pub type Store = BTreeMap<String, Members>;

/// Each output's members. Also checks what holds for every program that the builder makes.
pub fn evaluate(query: &Query, store: &Store) -> Vec<Members> {
    assert_eq!(query.keys.iter().collect::<HashSet<_>>().len(), query.keys.len(), "a key is fetched twice");
    let mut values: Vec<Members> = Vec::new();
    for step in &query.program.steps {
        let inputs: Vec<_> = step.inputs.iter().map(|&input| &values[input as usize]).collect();
        let holds = |member: &u32| {
            let count = inputs.iter().filter(|input| input.contains(member)).count();
            match step.operator() {
                Operator::And => count == inputs.len(),
                Operator::Or => true,
                Operator::Xor => count % 2 == 1,
                Operator::AndNot => count == 1 && inputs[0].contains(member),
                Operator::One => count == 1,
                Operator::AtLeast => count >= step.argument as usize,
                Operator::Operand | Operator::Not => unreachable!(),
            }
        };
        let value = match step.operator() {
            Operator::Operand => stored(store, &query.keys[step.argument as usize]).cloned().unwrap_or_default(),
            Operator::Not => panic!("a complement's result depends on its input's length"),
            _ => inputs.iter().copied().flatten().copied().filter(holds).collect(),
        };
        values.push(value);
    }
    query.program.outputs.iter().map(|&output| values[output as usize].clone()).collect()
}

pub fn count(query: &Query, store: &Store) -> Counts {
    Counts {
        counts: evaluate(query, store).iter().map(|members| members.len() as u64).collect(),
        missing: query.keys.iter().filter(|key| stored(store, key).is_none()).cloned().collect(),
        ..Counts::default()
    }
}

fn stored<'a>(store: &'a Store, key: &[u8]) -> Option<&'a Members> {
    store.get(str::from_utf8(key).ok()?)
}
