//! The query language: text in, a program over distinct keys out. `docs/analytics.md` is its manual.
//!
//! `syntax` reads the text into a tree, `algebra` rewrites the tree's complements into differences, and `builder`
//! collects the steps. No input can cause a panic, and the work is bounded by the limits below.

mod algebra;
mod builder;
mod calendar;
mod place;
mod syntax;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use bitshard_proto::Error;

pub(crate) use self::{
    algebra::Set,
    builder::{Builder, StepId},
    calendar::{Pattern, day_range},
};
pub use self::{calendar::parse_date, place::printable, syntax::quote};
use crate::dispatch::Query;

/// The longest expression.
pub const TEXT_BYTES: usize = 1 << 20;
/// How deep parentheses and functions may nest.
pub const DEPTH: usize = 64;
/// The most keys that one query or report may name, counting repeats and every day of a pattern.
pub const MENTIONS: usize = 65_536;
/// The most that those keys may add up to.
pub const MENTIONED_BYTES: usize = 8 << 20;
/// The longest key pattern.
pub const PATTERN_BYTES: usize = 1024;
/// The most date codes in one pattern.
pub const PATTERN_CODES: usize = 16;
/// The most days in one range: twenty years.
pub const DAYS: usize = 7_320;

/// Compiles an expression to a program with one output.
pub fn compile(db: u32, text: &[u8]) -> Result<Query, Error> {
    let mut builder = Builder::default();
    let output = Set::parse(&mut builder, text)?.bounded()?;
    Ok(builder.finish(db, vec![output]))
}

fn within(limit: usize, amount: usize, what: &'static str) -> Result<(), Error> {
    if amount > limit { Err(Error::OverLimit { what, limit }) } else { Ok(()) }
}
