//! Commands that go to the dispatcher together, and the replies that they are owed, in order.

use std::{fmt, mem, time::Duration};

use bitshard_proto::{Error, internal::command::Op, net::TraceId};

use super::{
    Server,
    args::Refusal,
    commands::{CommandId, Later, Plan, Shape},
    limits::{WAVE_BULKY_COMMANDS, WAVE_BYTES, WAVE_COMMANDS},
    output::{Output, Protocol},
    value::Value,
};
use crate::dispatch::{Call, Outcome, Request};

/// Room for this many commands is kept from one wave to the next.
const KEPT_STEPS: usize = 256;
/// A GETRANGE of no more than this is not bulky.
const SHORT_RANGE_BYTES: u64 = 4096;
/// How many kinds of command a line of the slow log names.
const LOGGED_NAMES: usize = 8;

#[derive(Default)]
pub struct Wave {
    steps: Vec<Step>,
    requests: Vec<Request>,
    /// One for each request, once the wave has run.
    outcomes: Vec<Outcome>,
    bytes: usize,
    bulky: usize,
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

impl Wave {
    pub fn push(&mut self, command: Option<CommandId>, protocol: Protocol, plan: Result<Plan, Refusal>) {
        let owed = match plan {
            Err(refusal) => Owed::Value(Value::Error(refusal)),
            Ok(Plan::Answer(value)) => {
                self.bulky += usize::from(matches!(value, Value::Array(_) | Value::Map(_)));
                Owed::Value(value)
            }
            Ok(Plan::Ask(request, shape)) => {
                self.bulky += usize::from(is_bulky(&request));
                self.bytes += compiled_bytes(&request);
                self.writes |= command.is_some_and(|command| command.spec().writes());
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

    /// Counts the input that the wave's commands came from, and keep alive.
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
        self.steps.len() >= WAVE_COMMANDS
            || self.bytes >= WAVE_BYTES
            || self.bulky >= WAVE_BULKY_COMMANDS
            || self.has_later
    }

    pub async fn run(&mut self, server: &Server, call: Call) {
        if !self.requests.is_empty() {
            // The next wave is likely to be as long as this one.
            let next = Vec::with_capacity(self.requests.len().min(KEPT_STEPS));
            self.outcomes = server.door.dispatcher.run(mem::replace(&mut self.requests, next), call).await;
        }
        if self.has_later && self.refusal().is_none() {
            for step in &mut self.steps {
                if let Owed::Later(later) = &mut step.owed {
                    step.owed = Owed::Value(later.await);
                }
            }
        }
    }

    /// Why none of a transaction ran, if it was refused whole.
    pub fn refusal(&self) -> Option<Refusal> {
        matches!(self.outcomes.first(), Some(Err(Error::CrossSlot))).then(|| Error::CrossSlot.into())
    }

    /// Writes the replies of a wave that has run, counts its commands, and leaves it empty.
    pub fn answer(&mut self, output: &mut Output, server: &Server, elapsed: Duration, trace: TraceId) {
        if self.steps.iter().any(|step| step.command.is_some()) {
            server.door.telemetry.log_if_slow("resp", &*self, elapsed, trace);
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
                Owed::Later(_) => unreachable!("running the wave resolved it"),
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
        (self.bytes, self.bulky, self.has_later, self.writes) = (0, 0, false, false);
    }
}

/// For the slow log: `setbit x63, bitop`.
impl fmt::Display for Wave {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut commands: Vec<_> = self.steps.iter().filter_map(|step| step.command).collect();
        commands.sort_unstable();
        for (index, run) in commands.chunk_by(PartialEq::eq).enumerate() {
            if index == LOGGED_NAMES {
                return f.write_str(", ...");
            }
            write!(f, "{}{}", if index == 0 { "" } else { ", " }, run[0].spec().name)?;
            if run.len() > 1 {
                write!(f, " x{}", run.len())?;
            }
        }
        Ok(())
    }
}

/// Whether the reply may be far longer than the request.
fn is_bulky(request: &Request) -> bool {
    match request {
        Request::Command(command) => match &command.op {
            Some(Op::Get(_) | Op::ListBits(_) | Op::ResolveOffsets(_)) => true,
            Some(Op::Put(put)) => put.get,
            Some(Op::Claim(claim)) => claim.count > 1,
            Some(Op::GetRange(range)) => {
                (range.start < 0) != (range.end < 0) || range.end.abs_diff(range.start) > SHORT_RANGE_BYTES
            }
            _ => false,
        },
        Request::Count(_) | Request::List { .. } | Request::Scan { .. } | Request::Keys { .. } => true,
        _ => false,
    }
}

/// The memory that a query takes. A few words, such as `days(…)`, may stand for thousands of keys.
fn compiled_bytes(request: &Request) -> usize {
    let (Request::Store { query, .. } | Request::Count(query) | Request::List { query, .. }) = request else {
        return 0;
    };
    let keys = query.keys.iter().map(|key| size_of_val(key) + key.len());
    keys.chain(query.program.steps.iter().map(|step| size_of_val(step) + size_of_val(&step.inputs[..]))).sum()
}
