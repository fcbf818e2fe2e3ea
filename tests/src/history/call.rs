//! One call of a history, and what it may do to the model.
//!
//! A call can have several outcomes on one [`Store`], since a client cannot know when a key expires.

use std::{collections::BTreeSet, fmt, ops::Range};

use super::{
    command::{Command, KEYS, Key},
    store::{Store, WatchId},
};
use crate::Value;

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

    /// Whether the request changes neither keys nor watches.
    pub fn only_reads(&self) -> bool {
        !self.writes() && !matches!(self, Self::Watch(..) | Self::Multi(_, Some(_)))
    }
}

impl Call {
    /// Returns the stores that can follow from this one, if the call takes effect and gives its reply.
    pub fn follow(&self, store: &Store) -> impl Iterator<Item = Store> {
        let fits = |reply: &Value| self.reply.as_ref().is_none_or(|seen| seen == reply);
        self.outcomes(store).into_iter().filter(move |(_, reply)| fits(reply)).map(|(store, _)| store)
    }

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
