//! Judges a history: is there one order of its calls, true to their times, in which a [`Store`] gives every reply?
//!
//! [Porcupine](https://crates.io/crates/porcupine-rs) searches the orders. Its state here is a set of stores, since a
//! client cannot know when a key expires, nor whether a write without an answer was applied.

use std::{
    collections::BTreeSet,
    fmt,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use porcupine_rs::{Model, Operation};

use super::{
    command::{Command, KEYS, Key},
    store::{Store, WatchId},
};
use crate::Value;

/// A search remembers every store that it has reached, so this bounds its memory, at about two gigabytes.
const MOST_STORES: usize = 1_500_000;
/// How many calls a report shows before the first one that cannot be explained.
const CONTEXT: usize = 12;

#[derive(Clone, Debug)]
pub enum Request {
    One(Command),
    /// A `MULTI`, which may follow `WATCH`es. Its reply is nil if it did not run, which is always allowed.
    Multi(Vec<Command>, Option<WatchId>),
    Watch(WatchId, Key),
    /// Its reply is that of an `MGET` of every key.
    Backup,
}

#[derive(Clone)]
pub struct Call {
    pub client: usize,
    pub request: Request,
    /// `None` if the outcome is unknown.
    pub reply: Option<Value>,
    /// The places of the call's start and end among those of all calls.
    pub places: Range<i64>,
    /// The Unix milliseconds that any clock may have shown meanwhile.
    pub times: Range<i64>,
}

impl Request {
    pub fn writes(&self) -> bool {
        match self {
            Self::One(command) => command.writes(),
            Self::Multi(commands, _) => commands.iter().any(Command::writes),
            Self::Watch(..) | Self::Backup => false,
        }
    }
}

impl Call {
    /// Returns each way in which the call could run on a store, with its reply.
    fn outcomes(&self, store: &Store) -> Vec<(Store, Value)> {
        let run = |store: &Store, command: &Command| -> Vec<_> {
            let finish = |mut store: Store| (store.run(command), store);
            self.after_expiry(store, &command.keys())
                .into_iter()
                .map(finish)
                .map(|(reply, store)| (store, reply))
                .collect()
        };
        match &self.request {
            Request::One(command) => run(store, command),
            Request::Backup => run(store, &Command::GetMany((0..KEYS.len()).collect())),
            Request::Watch(id, key) => {
                let mut stores = self.after_expiry(store, &[*key]);
                stores.iter_mut().for_each(|store| store.watch(*id, *key));
                stores.into_iter().map(|store| (store, Value::ok())).collect()
            }
            Request::Multi(commands, watch) => {
                let watched = watch.iter().flat_map(|&id| store.watched_keys(id));
                let keys: Vec<Key> = commands.iter().flat_map(Command::keys).chain(watched).collect();
                let mut outcomes = Vec::new();
                for mut store in self.after_expiry(store, &keys) {
                    let may_run = watch.is_none_or(|id| store.unwatch(id));
                    outcomes.extend(watch.map(|_| (store.clone(), Value::Nil)));
                    if may_run {
                        self.run_in_order(store, commands, Vec::new(), &mut outcomes);
                    }
                }
                outcomes
            }
        }
    }

    fn run_in_order(
        &self,
        mut store: Store,
        commands: &[Command],
        mut replies: Vec<Value>,
        outcomes: &mut Vec<(Store, Value)>,
    ) {
        let Some((command, rest)) = commands.split_first() else {
            return outcomes.push((store, Value::Array(replies)));
        };
        replies.push(store.run(command));
        // Time stands still in a transaction. But a copy of a key has the clock of its own shard, which may be ahead.
        let copy = if let Command::Rename { to, .. } | Command::Copy { to, .. } = command { Some(*to) } else { None };
        for store in self.after_expiry(&store, copy.as_slice()) {
            self.run_in_order(store, rest, replies.clone(), outcomes);
        }
    }

    /// Returns the store with each choice of those keys that may have expired.
    fn after_expiry(&self, store: &Store, keys: &[Key]) -> Vec<Store> {
        let mut stores = vec![store.clone()];
        for &key in keys.iter().collect::<BTreeSet<_>>() {
            let Some(deadline) = store.deadline(key).filter(|&deadline| deadline <= self.times.end) else { continue };
            let kept = if deadline < self.times.start { Vec::new() } else { stores.clone() };
            stores.iter_mut().for_each(|store| store.remove(key));
            stores.extend(kept);
        }
        stores
    }
}

type Stores = BTreeSet<Store>;

impl Call {
    /// Returns the stores that can follow from these, if the call gives its reply.
    fn follow(&self, before: &Stores) -> Stores {
        let outcomes = before.iter().flat_map(|store| self.outcomes(store));
        let fitting = outcomes.filter(|(_, reply)| self.reply.as_ref().is_none_or(|seen| seen == reply));
        let unapplied = before.iter().filter(|_| self.reply.is_none()).cloned();
        fitting.map(|(store, _)| store).chain(unapplied).collect()
    }
}

#[derive(Clone, Debug)]
struct Search;

impl Model for Search {
    type State = Stores;
    /// With how many stores the search has reached.
    type Op = (Call, Arc<AtomicUsize>);
    type Metadata = ();

    fn init() -> Stores {
        [Store::default()].into()
    }

    fn step(before: &Stores, (call, reached): &Self::Op) -> (bool, Stores) {
        let after = if reached.load(Ordering::Relaxed) < MOST_STORES { call.follow(before) } else { Stores::new() };
        reached.fetch_add(after.len(), Ordering::Relaxed);
        (!after.is_empty(), after)
    }
}

/// Why a history has not passed.
pub enum Verdict {
    /// With the end of the longest order that the model can follow, and the calls that should have come next.
    NotSerializable(String),
    TooManyOrders,
}

pub fn check(calls: Vec<Call>) -> Result<(), Verdict> {
    let reached = Arc::new(AtomicUsize::new(0));
    let operation = |call: Call| Operation::<Search> {
        client_id: None,
        call_time: call.places.start,
        return_time: call.places.end,
        op: (call, reached.clone()),
        metadata: None,
    };
    let history: Vec<_> = calls.into_iter().map(operation).collect();
    if porcupine_rs::check_operations(&history) {
        Ok(())
    } else if reached.swap(0, Ordering::Relaxed) >= MOST_STORES {
        Err(Verdict::TooManyOrders)
    } else {
        Err(Verdict::NotSerializable(explain(&history)))
    }
}

fn explain(history: &[Operation<Search>]) -> String {
    let (_, info) = porcupine_rs::check_operations_info(history);
    let calls: Vec<&Call> = info.partition_ops.iter().flatten().map(|operation| &operation.op.0).collect();
    let order = info.partial_linearizations.into_iter().flatten().max_by_key(Vec::len).unwrap_or_default();
    let stores = order.iter().fold(Search::init(), |stores, &at| calls[at].follow(&stores));
    let mut left: Vec<&Call> = (0..calls.len()).filter(|at| !order.contains(at)).map(|at| calls[at]).collect();
    let first_end = left.iter().map(|call| call.places.end).min();
    left.retain(|call| Some(call.places.start) < first_end);
    let last = order[order.len().saturating_sub(CONTEXT)..].iter().map(|&at| calls[at]);
    let lines = |calls: Vec<&Call>| calls.iter().map(|call| format!("  {call:?}\n")).collect::<String>();
    format!("after\n{}the model holds\n  {stores:?}\nand allows none of\n{}", lines(last.collect()), lines(left))
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSerializable(report) => write!(f, "the history is not serializable: {report}"),
            Self::TooManyOrders => write!(f, "the history has more orders than the checker can try"),
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn brief(value: &Value) -> String {
            match value {
                Value::Set(blob) => format!("<{}>", blob.iter().map(brief).collect::<Vec<_>>().join(" ")),
                Value::Array(items) => format!("[{}]", items.iter().map(brief).collect::<Vec<_>>().join(" ")),
                Value::Int(number) => number.to_string(),
                other => format!("{other:?}"),
            }
        }
        let Self { client, request, reply, places, times } = self;
        let reply = reply.as_ref().map_or("unknown".into(), brief);
        write!(f, "{places:?} at {times:?}, client {client}: {request:?} = {reply}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Blob;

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
