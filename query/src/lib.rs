//! The expression language, BITOP's operators and the reports: each becomes a program over distinct keys. No I/O.
//!
//! `docs/queries.md` is the language's manual. `syntax` reads an expression into a tree, `algebra` rewrites the
//! tree's complements into differences, and `builder` collects the steps. No input can cause a panic, and the limits
//! below bound the work.
//!
//! This crate is a part of the `bitshard` program. Its Rust items are not an API.
#![doc(hidden)]

pub mod breakdown;
pub mod numbers;
pub mod report;

mod algebra;
mod bit_op;
mod builder;
mod calendar;
mod place;
mod syntax;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

use bitshard_core::{Db, Error, evaluation::Query, request::Counts, v1::QueryCountResponse};

pub(crate) use self::{
    algebra::Set,
    calendar::{Pattern, day_range},
};
pub use self::{
    bit_op::BitOp,
    breakdown::By,
    builder::{Builder, StepId},
    calendar::parse_date,
    place::printable,
    syntax::{literal_glob, quote},
};

/// The longest expression.
pub const TEXT_BYTES: usize = 1 << 20;
/// How deep parentheses and functions may nest.
pub const DEPTH: usize = 64;
/// The most keys that one query or report may name, counting repeats and every day of a pattern.
pub const MENTIONS: usize = 65_536;
/// The most bytes that the names of those keys may have together.
pub const MENTIONED_BYTES: usize = 8 << 20;
/// The longest key pattern.
pub const PATTERN_BYTES: usize = 1024;
/// The most date codes in one pattern.
pub const PATTERN_CODES: usize = 16;
/// The most days in one range: twenty years.
pub const DAYS: usize = 7_320;

/// Compiles an expression to a program with one output.
pub fn compile(db: Db, text: &[u8]) -> Result<Query, Error> {
    compile_by(db, text, None)
}

/// The same, with one more output for each group of a breakdown.
pub fn compile_by(db: Db, text: &[u8], by: Option<&By>) -> Result<Query, Error> {
    let text = text.to_vec();
    let build = move |builder: &mut Builder| Ok(((), vec![Set::parse(builder, &text)?.bounded()?]));
    builder::plan(db, by, build).map(|((), query)| query)
}

pub fn count_response(counts: Counts) -> QueryCountResponse {
    let (count, mixed_dictionaries) =
        (counts.counts.first().copied().unwrap_or(0), report::mixed_dictionaries(&counts));
    QueryCountResponse { count, mixed_dictionaries, ..Default::default() }
}
