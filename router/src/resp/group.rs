//! A group: the commands that go to the dispatcher together, and the replies that they are owed, in order.

use std::{fmt, mem, time::Duration};

use bitshard_cluster::TraceId;
use bitshard_core::{
    Error,
    command::{Command, Op, ReplySize, WriteOp},
    request::{Outcome, Request},
    source::Source,
};

use super::{
    Server,
    args::ErrorReply,
    commands::{CommandId, Later, Plan, Shape},
    conversation::Client,
    limits::{GROUP_BYTES, GROUP_COMMANDS, GROUP_COSTLY_COMMANDS},
    output::{Output, Protocol},
    slow_log::Entry,
    value::Value,
};
use crate::dispatch::Terms;

/// Room for this many commands is kept from one group to the next.
const KEPT_STEPS: usize = 256;
/// How many kinds of command a line of the slow log names.
const LOGGED_NAMES: usize = 8;

#[derive(Default)]
pub struct Group {
    steps: Vec<Step>,
    requests: Vec<Request>,
    /// One for each request, once the group has run.
    outcomes: Vec<Outcome>,
    bytes: usize,
    costly: usize,
    has_later: bool,
    writes: bool,
}

struct Step {
    /// The command to count it as. None for QUEUED, since that command is counted when it runs.
    command: Option<CommandId>,
    protocol: Protocol,
    owed: Owed,
}

enum Owed {
    Value(Value),
    /// The next outcome, in this shape.
    Outcome(Shape),
    Later(Later),
    InTurn(fn(&Server) -> Value),
}

impl Group {
    pub fn push(&mut self, command: Option<CommandId>, protocol: Protocol, plan: Result<Plan, ErrorReply>) {
        let owed = match plan {
            Err(error) => Owed::Value(Value::Error(error)),
            Ok(Plan::Answer(value)) => {
                self.costly += usize::from(matches!(value, Value::Array(_) | Value::Map(_)));
                Owed::Value(value)
            }
            Ok(Plan::Ask(request, shape)) => {
                self.costly += usize::from(is_costly(&request));
                self.bytes += compiled_bytes(&request) + restored_bytes(&request);
                self.writes |= request.writes();
                debug_assert!(command.is_none_or(|command| command.definition().covers(&request)));
                self.requests.push(request);
                Owed::Outcome(shape)
            }
            Ok(Plan::InTurn(answer)) => Owed::InTurn(answer),
            Ok(Plan::Later(later)) => {
                self.has_later = true;
                Owed::Later(later)
            }
        };
        self.steps.push(Step { command, protocol, owed });
    }

    /// Counts the input that the group's commands came from, which stays in memory as long as they do.
    pub fn add_bytes(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn writes(&self) -> bool {
        self.writes
    }

    pub fn is_full(&self) -> bool {
        self.steps.len() >= GROUP_COMMANDS
            || self.bytes >= GROUP_BYTES
            || self.costly >= GROUP_COSTLY_COMMANDS
            || self.has_later
    }

    pub async fn run(&mut self, server: &Server, trace: TraceId) {
        if !self.requests.is_empty() {
            // The next group is likely to be as long as this one.
            let next = Vec::with_capacity(self.requests.len().min(KEPT_STEPS));
            self.outcomes = server.frontend.dispatcher.run(mem::replace(&mut self.requests, next), trace).await;
        }
        self.resolve_later().await;
    }

    /// Fails with EXEC's one reply if the transaction is turned away. An error of the shards is each command's reply.
    pub async fn run_as_transaction(&mut self, server: &Server, terms: &Terms, trace: TraceId) -> Result<(), Value> {
        let count = self.requests.len();
        if count > 0 || !terms.watched.is_empty() {
            self.outcomes =
                match server.frontend.dispatcher.transaction(mem::take(&mut self.requests), terms, trace).await {
                    Ok(outcomes) => outcomes,
                    Err(Error::KeyChanged) => return Err(Value::NilArray),
                    Err(error) if count == 0 || matches!(error, Error::CrossSlot | Error::NeedsUpgrade { .. }) => {
                        return Err(Value::Error(error.into()));
                    }
                    Err(error) => vec![Err(error); count],
                };
        }
        self.resolve_later().await;
        Ok(())
    }

    async fn resolve_later(&mut self) {
        for step in self.steps.iter_mut().take_while(|_| self.has_later) {
            if let Owed::Later(later) = &mut step.owed {
                step.owed = Owed::Value(later.await);
            }
        }
    }

    /// Writes the replies of a group that has run, counts its commands, and leaves it empty.
    pub fn answer(&mut self, output: &mut Output, server: &Server, client: &Client, elapsed: Duration, trace: TraceId) {
        if self.steps.iter().any(|step| step.command.is_some())
            && server.frontend.telemetry.log_if_slow("resp", &*self, elapsed, trace)
        {
            let (ended, client_name) = (server.frontend.dispatcher.environment().clock.now(), client.name.clone());
            server.slow_log.add(Entry {
                ended,
                elapsed,
                commands: self.to_string(),
                peer: client.ends.peer,
                client_name,
            });
        }
        let mut outcomes = mem::take(&mut self.outcomes).into_iter();
        let mut steps = self.steps.drain(..).peekable();
        let (mut calls, mut errors) = (0, 0);
        while let Some(Step { command, protocol, owed }) = steps.next() {
            let value = match owed {
                Owed::Value(value) => value,
                Owed::Outcome(shape) => {
                    let outcome = outcomes.next().expect("the dispatcher gives one outcome for each request");
                    outcome.map_or_else(|error| Value::Error(error.into()), shape)
                }
                Owed::InTurn(answer) => answer(server),
                Owed::Later(_) => unreachable!("running the group resolved it"),
            };
            calls += 1;
            errors += u64::from(matches!(value, Value::Error(_)));
            output.write(value, protocol);
            if steps.peek().is_none_or(|next| next.command != command) {
                let (calls, errors) = (mem::take(&mut calls), mem::take(&mut errors));
                command.inspect(|&command| server.stats.meter(command).record(elapsed, calls, errors));
            }
        }
        drop(steps);
        self.steps.shrink_to(KEPT_STEPS);
        (self.bytes, self.costly, self.has_later, self.writes) = (0, 0, false, false);
    }
}

/// For the slow log: `setbit x63, bitop`.
impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut commands: Vec<_> = self.steps.iter().filter_map(|step| step.command).collect();
        commands.sort_unstable();
        for (index, run) in commands.chunk_by(PartialEq::eq).enumerate() {
            if index == LOGGED_NAMES {
                return f.write_str(", ...");
            }
            write!(f, "{}{}", if index == 0 { "" } else { ", " }, run[0].definition().name)?;
            if run.len() > 1 {
                write!(f, " x{}", run.len())?;
            }
        }
        Ok(())
    }
}

/// Returns whether a short request may have a long reply, or a large compiled query.
fn is_costly(request: &Request) -> bool {
    request.reply_size() == ReplySize::Large || matches!(request, Request::Count(_)) || request.has_globs()
}

/// Returns the memory that a request's query takes. A few words, such as `days(…)`, may stand for thousands of keys.
fn compiled_bytes(request: &Request) -> usize {
    let Some(query) = request.query() else { return 0 };
    let keys = query.keys.iter().map(|key| size_of_val(key) + key.len());
    keys.chain(query.program.steps().iter().map(|step| size_of_val(step) + size_of_val(step.inputs()))).sum()
}

/// Returns the memory that the value of a RESTORE takes. It may be far more than its payload did.
fn restored_bytes(request: &Request) -> usize {
    let Request::Command(Command { op: Op::Write(WriteOp::Put(put)), .. }) = request else { return 0 };
    if matches!(put.source, Source::Encoded(_)) { put.source.inline_bytes() } else { 0 }
}
