//! Redis's BITOP operators as programs, for both frontends.

use std::collections::HashMap;

use bitshard_core::{
    Db, Error,
    evaluation::Query,
    program::{Operator, Steps},
};
use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BitOp {
    And,
    Or,
    Xor,
    Not,
    /// In the first source, and in no other.
    Diff,
    /// In some other source, and not in the first.
    Diff1,
    /// In the first source, and in some other.
    AndOr,
    /// In exactly one source.
    One,
}

impl BitOp {
    /// Returns the query that applies the operator to these keys. A key that is named twice
    /// is read once, so both mentions see the same value.
    pub fn query(self, db: Db, sources: impl IntoIterator<Item = Bytes>) -> Result<Query, Error> {
        let (mut keys, mut steps, mut read_by) = (Vec::new(), Steps::default(), HashMap::new());
        let mut read = |key: &Bytes| {
            keys.push(key.clone());
            steps.operand(keys.len() as u32 - 1)
        };
        let inputs: Vec<u32> =
            sources.into_iter().map(|key| *read_by.entry(key).or_insert_with_key(&mut read)).collect();

        let too_few = |name| Error::invalid(format!("BITOP {name} must be called with at least two source keys."));
        let output = match (self, inputs.as_slice()) {
            (_, []) => return Err(Error::invalid("BITOP must be called with at least one source key.")),
            (Self::Not, [_, _, ..]) => {
                return Err(Error::invalid("BITOP NOT must be called with a single source key."));
            }
            (Self::Diff, [_]) => return Err(too_few("DIFF")),
            (Self::Diff1, [_]) => return Err(too_few("DIFF1")),
            (Self::AndOr, [_]) => return Err(too_few("ANDOR")),
            (Self::And, _) => steps.apply(Operator::And, inputs),
            (Self::Or, _) => steps.apply(Operator::Or, inputs),
            (Self::Xor, _) => steps.apply(Operator::Xor, inputs),
            (Self::Not, _) => steps.apply(Operator::Not, inputs),
            (Self::One, _) => steps.apply(Operator::One, inputs),
            (Self::Diff, _) => steps.apply(Operator::AndNot, inputs),
            (Self::Diff1, [first, others @ ..]) => {
                let others = steps.apply(Operator::Or, others.to_vec());
                steps.apply(Operator::AndNot, vec![others, *first])
            }
            (Self::AndOr, [first, others @ ..]) => {
                let others = steps.apply(Operator::Or, others.to_vec());
                steps.apply(Operator::And, vec![*first, others])
            }
        };
        Ok(Query::new(db, keys, steps.finish(vec![output])))
    }
}
