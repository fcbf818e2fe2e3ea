//! A mixed workload whose clients record what they saw, and the checker that judges that record. The simulation and the
//! fault run with real processes share both.
//!
//! A call whose error promises that nothing changed is left out of the history. So if it was applied all the same, it
//! shows as a value that nobody wrote.
//!
//! | module | its job |
//! |---|---|
//! | `command` | The commands, and how they are chosen. |
//! | `client` | Makes calls, and records them. |
//! | `redis_door`, `grpc_door` | Carry a call to a router. |
//! | `blob`, `store`, `call` | The one-machine model, and what a call may do to it. |
//! | `search` | Looks for an order in which the model explains every reply. |

mod blob;
mod call;
mod client;
mod command;
mod grpc_door;
mod redis_door;
mod search;
mod store;

use std::{
    collections::BTreeMap,
    io,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tonic::transport::Channel;

use self::{
    blob::Blob,
    call::{Call, Request},
};
pub use self::{
    client::{Client, Protocol},
    command::Reach,
    search::Verdict,
};
use crate::{Resp, Value};

/// The ways to a cluster's routers, which count from 0.
pub trait Routers: Send + Sync {
    fn count(&self) -> usize;
    fn resp(&self, router: usize) -> BoxFuture<'_, io::Result<Resp>>;
    fn channel(&self, router: usize) -> Channel;
}

pub struct History {
    start: Instant,
    start_ms: i64,
    /// How far any clock of the cluster may be from the true time.
    skew_ms: i64,
    reach: Reach,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    calls: Vec<Call>,
    /// Writes whose outcome is unknown, and which may yet take effect.
    in_doubt: Vec<Call>,
    last_place: i64,
    tally: BTreeMap<&'static str, u64>,
}

/// When a call began.
#[derive(Clone, Copy)]
struct Start {
    place: i64,
    time_ms: i64,
}

/// What a client has learnt from a call.
enum Answer {
    Reply(Value),
    /// The call has changed nothing.
    Refused,
    Unknown,
}

impl History {
    /// Takes the true time, in Unix milliseconds. The cluster must be empty.
    pub fn new(now_ms: i64, skew: Duration, reach: Reach) -> Self {
        Self {
            start: Instant::now(),
            start_ms: now_ms,
            skew_ms: skew.as_millis() as i64,
            reach,
            record: Mutex::default(),
        }
    }

    /// Declares that the writes whose outcome is unknown have taken effect by now, if they ever do.
    pub fn end_doubts(&self) {
        let Start { place, time_ms } = self.now();
        let Record { calls, in_doubt, .. } = &mut *self.record();
        for mut call in in_doubt.drain(..) {
            (call.places.end, call.times.end) = (place, time_ms + self.skew_ms);
            calls.push(call);
        }
    }

    /// Returns how often each kind of answer has come.
    pub fn tally(&self) -> BTreeMap<&'static str, u64> {
        self.record().tally.clone()
    }

    pub fn replies(&self) -> usize {
        self.record().calls.len()
    }

    pub fn check(&self) -> Result<(), Verdict> {
        self.end_doubts();
        search::check(self.record().calls.clone())
    }

    fn now(&self) -> Start {
        let record = &mut *self.record();
        record.last_place += 1;
        Start { place: record.last_place, time_ms: self.start_ms + self.start.elapsed().as_millis() as i64 }
    }

    fn add(&self, client: usize, start: Start, request: Request, answer: Answer) {
        let end = self.now();
        self.count(match (&request, &answer) {
            (_, Answer::Refused) => "a call is refused",
            (_, Answer::Unknown) => "a call's outcome is unknown",
            (Request::Backup, _) => "a backup is made",
            (Request::Multi(_, Some(_)), Answer::Reply(Value::Nil)) => "a watched key has changed",
            (Request::Multi(_, Some(_)), _) => "a watched transaction runs",
            _ => "another call is answered",
        });
        let (places, times) = (start.place..end.place, start.time_ms - self.skew_ms..end.time_ms + self.skew_ms);
        let call = Call { client, request, reply: None, places, times };
        match answer {
            Answer::Reply(reply) => self.record().calls.push(Call { reply: Some(Blob::condense(reply)), ..call }),
            Answer::Unknown if call.request.writes() => self.record().in_doubt.push(call),
            Answer::Unknown | Answer::Refused => {}
        }
    }

    fn count(&self, what: &'static str) {
        *self.record().tally.entry(what).or_default() += 1;
    }

    fn doubts(&self) -> usize {
        self.record().in_doubt.len()
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("no holder panics")
    }
}
