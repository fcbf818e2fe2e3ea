//! Redis's BITOP operators as programs, for both front doors.

use std::collections::HashMap;

use bitshard_proto::{Error, internal::Operator};
use bytes::Bytes;

use crate::dispatch::Query;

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

impl Query {
    /// A key that is named twice is read once, so both mentions see the same value.
    pub fn bit_op(db: u32, op: BitOp, sources: impl IntoIterator<Item = Bytes>) -> Result<Self, Error> {
        let mut query = Self { db, ..Self::default() };
        let Self { keys, program, .. } = &mut query;
        let mut steps = HashMap::new();
        let mut read = |key: &Bytes| {
            keys.push(key.clone());
            program.push_operand(keys.len() as u32 - 1)
        };
        let inputs: Vec<u32> = sources.into_iter().map(|key| *steps.entry(key).or_insert_with_key(&mut read)).collect();

        let too_few = |name| Error::invalid(format!("BITOP {name} must be called with at least two source keys."));
        let output = match (op, inputs.as_slice()) {
            (_, []) => return Err(Error::invalid("BITOP must be called with at least one source key.")),
            (BitOp::Not, [_, _, ..]) => {
                return Err(Error::invalid("BITOP NOT must be called with a single source key."));
            }
            (BitOp::Diff, [_]) => return Err(too_few("DIFF")),
            (BitOp::Diff1, [_]) => return Err(too_few("DIFF1")),
            (BitOp::AndOr, [_]) => return Err(too_few("ANDOR")),
            (BitOp::And, _) => program.push(Operator::And, inputs),
            (BitOp::Or, _) => program.push(Operator::Or, inputs),
            (BitOp::Xor, _) => program.push(Operator::Xor, inputs),
            (BitOp::Not, _) => program.push(Operator::Not, inputs),
            (BitOp::One, _) => program.push(Operator::One, inputs),
            (BitOp::Diff, _) => program.push(Operator::AndNot, inputs),
            (BitOp::Diff1, [first, others @ ..]) => {
                let others = program.push(Operator::Or, others.to_vec());
                program.push(Operator::AndNot, vec![others, *first])
            }
            (BitOp::AndOr, [first, others @ ..]) => {
                let others = program.push(Operator::Or, others.to_vec());
                program.push(Operator::And, vec![*first, others])
            }
        };
        program.outputs.push(output);
        Ok(query)
    }
}
