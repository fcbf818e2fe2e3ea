//! Runs programs over plain sets, for the tests of queries and reports.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bitshard_core::{
    Scale,
    evaluation::Query,
    program::{Operator, Selection, Step},
    request::Counts,
};
use bytes::Bytes;

pub type Members = BTreeSet<u32>;
pub type Store = BTreeMap<String, Members>;

/// Returns each output's members. Also checks what holds for every program that the builder makes.
pub fn evaluate(query: &Query, store: &Store) -> Vec<Members> {
    assert_eq!(query.keys.iter().collect::<HashSet<_>>().len(), query.keys.len(), "a key is fetched twice");
    let mut values: Vec<Members> = Vec::new();
    for step in query.program.steps().iter() {
        let value = match step {
            Step::Operand(operand) => stored(store, &query.keys[*operand as usize]).cloned().unwrap_or_default(),
            Step::Numbers(operand, selection) => select(store, &query.keys[*operand as usize], selection),
            Step::Apply(operator, inputs) => {
                apply(*operator, &inputs.iter().map(|&input| &values[input as usize]).collect::<Vec<_>>())
            }
        };
        values.push(value);
    }
    query.program.outputs().iter().map(|&output| values[output as usize].clone()).collect()
}

/// Taken as numbers, a key's members each have their own offset less 10 as their value.
fn select(store: &Store, key: &[u8], selection: &Selection) -> Members {
    let is_selected = |member: &u32| match selection {
        Selection::Within(bounds) => {
            bounds.range_at(Scale::WHOLE).is_some_and(|it| it.contains(&(i64::from(*member) - 10)))
        }
        Selection::Slice(slice) => *slice == 0,
    };
    stored(store, key).into_iter().flatten().copied().filter(is_selected).collect()
}

/// Returns the query for the keys that match, if each glob is a prefix and a star.
pub fn expand(query: &Query, store: &Store) -> Query {
    let Some(globs) = &query.globs else { return query.clone() };
    let matching = |glob: &Bytes| {
        let keys = store.keys().filter(|key| key.as_bytes().starts_with(&glob[..glob.len() - 1]));
        (glob.clone(), keys.cloned().map(Bytes::from).collect())
    };
    (globs.expand)(&globs.globs.iter().map(matching).collect()).unwrap()
}

fn apply(operator: Operator, inputs: &[&Members]) -> Members {
    assert_ne!(operator, Operator::Not, "a complement's result depends on its input's length");
    let holds = |member: &u32| {
        let count = inputs.iter().filter(|input| input.contains(member)).count();
        match operator {
            Operator::And => count == inputs.len(),
            Operator::Or | Operator::Not => true,
            Operator::Xor => count % 2 == 1,
            Operator::AndNot => count == 1 && inputs[0].contains(member),
            Operator::One => count == 1,
            Operator::AtLeast(threshold) => count >= threshold as usize,
        }
    };
    inputs.iter().copied().flatten().copied().filter(holds).collect()
}

pub fn count(query: &Query, store: &Store) -> Counts {
    let query = &expand(query, store);
    let counts = evaluate(query, store).iter().map(|members| members.len() as u64).collect();
    let missing = query.keys.iter().filter(|key| stored(store, key).is_none()).cloned().collect();
    Counts { missing, groups: query.groups.clone(), ..Counts::unexplained(counts) }
}

fn stored<'a>(store: &'a Store, key: &[u8]) -> Option<&'a Members> {
    store.get(str::from_utf8(key).ok()?)
}
