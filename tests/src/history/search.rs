//! The search for one order of a history's calls, true to their times, in which the model gives every reply.
//!
//! This is Lowe's just-in-time search ("Testing for linearizability", 2017). It walks through the calls' ends, and first
//! supposes that each call took effect as late as it could. Faults make calls last long, and a search that tries those
//! first, as Porcupine does, learns too late that it has guessed wrong.

use std::{collections::HashSet, fmt};

use super::{call::Call, store::Store};

/// A search remembers every point that it has reached, so this bounds its memory, at about two gigabytes.
const MOST_POINTS: usize = 1_500_000;
/// How many calls a report shows before the first one that cannot be explained.
const CONTEXT: usize = 12;

/// Why a history has not passed.
pub enum Verdict {
    /// With the end of the longest order that the model can follow, and the calls that should have come next.
    NotSerializable(String),
    TooManyOrders,
}

/// The state after some of the calls, which are numbered in the order of their ends.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Point {
    /// The first call that has not taken effect.
    next: usize,
    /// The later calls that have, in ascending order.
    early: Vec<usize>,
    store: Store,
}

impl Point {
    fn after(&self, call: usize, store: Store) -> Self {
        let (mut next, mut early) = (self.next, self.early.clone());
        early.insert(early.partition_point(|&other| other < call), call);
        while early.first() == Some(&next) {
            early.remove(0);
            next += 1;
        }
        Self { next, early, store }
    }
}

struct Search {
    calls: Vec<Call>,
    /// For each call, the calls that are under way when it ends, beginning with itself.
    overlapping: Vec<Vec<usize>>,
}

pub fn check(mut calls: Vec<Call>) -> Result<(), Verdict> {
    calls.sort_by_key(|call| call.places.end);
    let mut overlapping = vec![Vec::new(); calls.len()];
    for (number, call) in calls.iter().enumerate() {
        let first = calls.partition_point(|other| other.places.end < call.places.start);
        overlapping[first..=number].iter_mut().for_each(|under_way| under_way.push(number));
    }
    Search { calls, overlapping }.run()
}

impl Search {
    fn run(&self) -> Result<(), Verdict> {
        // Each point waits with the call that leads to it, and with how many calls come before that one.
        let (mut waiting, mut reached) = (vec![(Point::default(), None, 0)], HashSet::new());
        let (mut order, mut furthest) = (Vec::new(), (Point::default(), Vec::new()));
        while let Some((point, call, depth)) = waiting.pop() {
            if point.next == self.calls.len() {
                return Ok(());
            }
            if !reached.insert(point.clone()) {
                continue;
            }
            if reached.len() > MOST_POINTS {
                return Err(Verdict::TooManyOrders);
            }
            order.truncate(depth);
            order.extend(call);
            waiting.extend(self.steps(&point).into_iter().rev().map(|(call, point)| (point, Some(call), order.len())));
            if point.next > furthest.0.next {
                furthest = (point, order[order.len().saturating_sub(CONTEXT)..].to_vec());
            }
        }
        Err(Verdict::NotSerializable(self.explain(&furthest.0, &furthest.1)))
    }

    fn open_calls(&self, point: &Point) -> impl Iterator<Item = usize> {
        self.overlapping[point.next].iter().copied().filter(|call| !point.early.contains(call))
    }

    /// Returns each call that can come next and where it leads, the likeliest first.
    fn steps(&self, point: &Point) -> Vec<(usize, Point)> {
        let mut steps = Vec::new();
        for number in self.open_calls(point) {
            let call = &self.calls[number];
            if call.reply.is_none() && number == point.next {
                steps.push((number, point.after(number, point.store.clone())));
            }
            for store in call.follow(&point.store) {
                // A read that fits now rules out no later order, so no other step needs trying.
                if call.request.only_reads() && store == point.store {
                    return vec![(number, point.after(number, store))];
                }
                steps.push((number, point.after(number, store)));
            }
        }
        steps
    }

    fn explain(&self, point: &Point, last_calls: &[usize]) -> String {
        let line = |call: usize| format!("  {:?}\n", self.calls[call]);
        let last: String = last_calls.iter().copied().map(line).collect();
        let open: String = self.open_calls(point).map(line).collect();
        format!("after\n{last}the model holds\n  {:?}\nand no order of these explains the first\n{open}", point.store)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSerializable(report) => write!(f, "the history is not serializable: {report}"),
            Self::TooManyOrders => write!(f, "the history has more orders than the checker can try"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Value,
        history::{
            Blob,
            call::Request,
            command::{Command, Key},
        },
    };

    /// Takes each call with its reply. They follow each other, a second apart.
    fn passes(calls: Vec<(Request, Option<Value>)>) -> bool {
        let call = |((request, reply), at): (_, i64)| Call {
            client: 0,
            request,
            reply,
            places: 2 * at..2 * at + 1,
            times: at * 1000..at * 1000 + 10,
        };
        check(calls.into_iter().zip(0..).map(call).collect()).is_ok()
    }

    fn set(key: Key) -> (Request, Option<Value>) {
        (Request::One(Command::Set(key, Blob::new(b"v"))), Some(Value::ok()))
    }

    fn exist(count: i64) -> (Request, Option<Value>) {
        (Request::One(Command::Exists(vec![0, 1])), Some(Value::Int(count)))
    }

    #[test]
    fn a_write_without_an_answer_is_whole_or_absent() {
        let pairs = vec![(0, Blob::new(b"a")), (1, Blob::new(b"b"))];
        let write = (Request::One(Command::SetMany { pairs, if_all_missing: false }), None);
        assert_eq!([0, 1, 2].map(|count| passes(vec![write.clone(), exist(count)])), [true, false, true]);
    }

    #[test]
    fn a_slow_write_takes_effect_once_and_within_its_call() {
        let passes_beside_a_write = |counts: [i64; 4]| {
            let call = |(request, reply), places| Call { client: 0, request, reply, places, times: 0..1 };
            let reads = counts.into_iter().zip([0..1, 3..4, 5..6, 8..9]).map(|(count, at)| call(exist(count), at));
            check(reads.chain([call(set(0), 2..7)]).collect()).is_ok()
        };
        assert!([[0, 0, 0, 1], [0, 0, 1, 1], [0, 1, 1, 1]].into_iter().all(passes_beside_a_write));
        assert!(![[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]].into_iter().any(passes_beside_a_write));
    }

    #[test]
    fn a_key_expires_neither_early_nor_late() {
        let after = |deadline, count| {
            passes(vec![set(0), (Request::One(Command::ExpireAt(0, deadline)), Some(Value::Int(1))), exist(count)])
        };
        assert_eq!(
            [1500, 2005, 2500].map(|at| [after(at, 0), after(at, 1)]),
            [[true, false], [true; 2], [false, true]]
        );
    }

    #[test]
    fn a_watch_is_broken_by_a_set_and_a_delete() {
        let watch = (Request::Watch(1, 0), Some(Value::ok()));
        let delete = (Request::One(Command::Delete(vec![0])), Some(Value::Int(1)));
        let exec = |reply| (Request::Multi(Vec::new(), Some(1)), Some(reply));
        let [ran, refused] = [Value::Array(Vec::new()), Value::Nil].map(exec);
        assert!(passes(vec![watch.clone(), ran.clone()]));
        assert!(passes(vec![watch.clone(), set(0), delete.clone(), refused]));
        assert!(!passes(vec![watch, set(0), delete, ran]));
    }
}
