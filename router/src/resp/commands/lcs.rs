//! LCS: the longest common subsequence of two values. Where several are as long, it gives the one that Redis does.

use std::ops::Range;

use bitshard_core::{
    limits::VALUE_BYTES,
    request::{Blocks, Outcome, Request},
    within,
};

use super::{Context, Plan, Planned};
use crate::resp::{
    args::{Args, ErrorReply, SYNTAX},
    limits::LCS_BYTES,
    value::Value,
};

#[derive(Default)]
struct Options {
    wants_length: bool,
    wants_matches: bool,
    with_match_length: bool,
    least_match: usize,
}

/// Bytes of the subsequence that are next to each other in both values.
struct Match {
    first: Range<usize>,
    second_start: usize,
}

pub fn lcs(cx: &mut Context, args: &mut Args) -> Planned {
    let (keys, mut options) = (vec![cx.key(args.bytes()?), cx.key(args.bytes()?)], Options::default());
    while !args.is_empty() {
        match args.keyword()?.get() {
            b"LEN" => options.wants_length = true,
            b"IDX" => options.wants_matches = true,
            b"WITHMATCHLEN" => options.with_match_length = true,
            b"MINMATCHLEN" => options.least_match = args.integer()?.try_into().unwrap_or(0),
            _ => return Err(SYNTAX),
        }
    }
    if options.wants_length && options.wants_matches {
        return Err(ErrorReply::new("ERR If you want both the length and indexes, please just use IDX."));
    }
    Plan::shaped(Request::GetMany(keys), move |values| options.answer(values).unwrap_or_else(Value::Error))
}

impl Options {
    fn answer(&self, values: Vec<Outcome>) -> Result<Value, ErrorReply> {
        let mut both = [Blocks(Vec::new()), Blocks(Vec::new())];
        for (blocks, value) in both.iter_mut().zip(values) {
            let value = value.map_err(|_| ErrorReply::new("ERR The specified keys must contain string values"))?;
            blocks.0 = value.expect::<Option<Blocks>>()?.map(|found| found.0).unwrap_or_default();
        }
        let lens = both.each_ref().map(Blocks::expanded_len);
        // Redis's own table has four bytes for each pair of positions.
        if (lens[0] + 1) * (lens[1] + 1) * 4 > VALUE_BYTES {
            return Err(ErrorReply::new(
                "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
            ));
        }
        within("the length of a value for LCS", lens[0].max(lens[1]), LCS_BYTES)?;
        let [first, second] = both.map(|blocks| blocks.join());
        let matches = find_matches(&first, &second);
        let length = Value::from(matches.iter().map(|found| found.first.len() as u64).sum::<u64>());
        Ok(if self.wants_matches {
            let long = matches.iter().filter(|found| found.first.len() >= self.least_match);
            Value::map([("matches", Value::array(long.map(|found| self.describe(found)))), ("len", length)])
        } else if self.wants_length {
            length
        } else {
            Value::Bulk(matches.into_iter().rev().flat_map(|found| &first[found.first]).copied().collect())
        })
    }

    fn describe(&self, Match { first, second_start }: &Match) -> Value {
        let ends = |start: usize| Value::array([start as u64, (start + first.len() - 1) as u64]);
        let length = self.with_match_length.then(|| (first.len() as u64).into());
        Value::array([ends(first.start), ends(*second_start)].into_iter().chain(length))
    }
}

/// Returns the matches, the last first.
fn find_matches(first: &[u8], second: &[u8]) -> Vec<Match> {
    let (table, words) = (table_of(first, second), second.len().div_ceil(64));
    let (mut row, mut column, mut matches) = (first.len(), second.len(), Vec::<Match>::new());
    while row > 0 && column > 0 {
        if first[row - 1] == second[column - 1] {
            match matches.last_mut().filter(|last| (last.first.start, last.second_start) == (row, column)) {
                Some(last) => (last.first.start, last.second_start) = (row - 1, column - 1),
                None => matches.push(Match { first: row - 1..row, second_start: column - 1 }),
            }
            (row, column) = (row - 1, column - 1);
        } else if table[row * words + (column - 1) / 64] >> ((column - 1) % 64) & 1 == 0 {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    matches
}

/// Returns a row of bits for each prefix of `first`. Bit n is clear if byte n of `second` lengthens the common
/// subsequence with that prefix. One addition makes the next row (Crochemore, Iliopoulos, Pinzon and Reid, 2001).
fn table_of(first: &[u8], second: &[u8]) -> Vec<u64> {
    let words = second.len().div_ceil(64);
    let (mut table, mut places) = (vec![u64::MAX; words], [const { None::<Vec<u64>> }; 256]);
    first.iter().for_each(|&byte| _ = places[usize::from(byte)].get_or_insert_with(|| vec![0; words]));
    for (at, &byte) in second.iter().enumerate() {
        places[usize::from(byte)].iter_mut().for_each(|places| places[at / 64] |= 1 << (at % 64));
    }
    for &byte in first {
        let mut carry = false;
        for same in places[usize::from(byte)].iter().flatten() {
            let (above, sum): (u64, u64);
            above = table[table.len() - words];
            (sum, carry) = above.carrying_add(above & same, carry);
            table.push(sum | (above & !same));
        }
    }
    table
}
