//! One EVAL, as the routine that the dispatcher follows.
//!
//! A script's commands go through the same table as a client's, with the caller's role. They see a copy of the caller, so
//! a SELECT ends with the script.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use bitshard_core::{
    Error,
    request::{Outcome, Request},
    routine::{NextStep, Routine, Steps},
};
use bytes::Bytes;
use tokio::time::Instant;

use super::{
    Script, Scripts,
    runner::{Event, Runner},
    sandbox::Job,
};
use crate::resp::{
    Server,
    args::{Args, ErrorReply},
    commands::{self, Action, CommandId, Context, Plan, Shape},
    conversation::Client,
    value::Value,
};

/// A few words can make a long reply. From this size on, it counts against `--max-unread-values`.
const BUDGETED_BYTES: usize = 1024;

pub struct Call {
    pub(in crate::resp) server: Arc<Server>,
    pub scripts: Arc<Scripts>,
    pub client: Client,
    pub script: Arc<Script>,
    pub keys: Vec<Bytes>,
    pub arguments: Vec<Bytes>,
    pub is_read_only: bool,
    /// What the latest attempt has returned.
    pub result: Mutex<Option<Value>>,
}

impl Call {
    pub fn take_result(&self) -> Value {
        self.result.lock().expect("no holder panics").take().expect("a routine succeeds only after its last step")
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "script {}", self.script.digest)
    }
}

impl Routine for Call {
    fn begin(self: Arc<Self>) -> Box<dyn Steps> {
        Box::new(Attempt { client: self.client.clone(), call: self, runner: None, awaited: None, has_locks: false })
    }
}

struct Attempt {
    call: Arc<Call>,
    client: Client,
    runner: Option<Runner>,
    /// The shape of the step that is under way, and the time at which it began.
    awaited: Option<(Shape, Instant)>,
    has_locks: bool,
}

impl Steps for Attempt {
    fn next(&mut self, last: Option<Outcome>) -> NextStep<'_> {
        Box::pin(self.run_to_next_step(last))
    }
}

impl Attempt {
    async fn run_to_next_step(&mut self, last: Option<Outcome>) -> Result<Option<Request>, Error> {
        let mut runner = match self.runner.take() {
            Some(runner) => runner,
            None => self.start().await?,
        };
        let mut reply = None;
        if let Some((outcome, (shape, began))) = last.zip(self.awaited.take()) {
            reply = Some(outcome.map_or_else(|error| Value::Error(error.into()), shape));
            // The first step waits for the script's keys. Time in that queue is not the script's own.
            if !std::mem::replace(&mut self.has_locks, true) {
                runner.deadline += began.elapsed();
            }
        }
        let mut result = loop {
            reply = Some(match runner.resume(reply).await? {
                Event::Returns(value) => break value,
                Event::DoesNotCompile(error) => {
                    self.call.scripts.cache.remove(&self.call.script);
                    break Value::Error(error);
                }
                Event::Calls(words) => match self.plan(Args::new(words.bytes.into(), &words.spans)) {
                    Ok(Plan::Ask(request, shape)) => {
                        (self.runner, self.awaited) = (Some(runner), Some((shape, Instant::now())));
                        return Ok(Some(request));
                    }
                    Ok(Plan::Answer(value)) => value,
                    Ok(Plan::Later(later)) => later.await,
                    Ok(Plan::InTurn(answer)) => answer(&self.call.server),
                    Err(error) => Value::Error(error),
                },
            });
        };
        let bytes = result.held_bytes();
        if bytes >= BUDGETED_BYTES {
            result =
                Value::Budgeted(result.into(), self.call.server.frontend.dispatcher.reserve_for_reply(bytes).await?);
        }
        *self.call.result.lock().expect("no holder panics") = Some(result);
        Ok(None)
    }

    async fn start(&mut self) -> Result<Runner, Error> {
        let Call { scripts, script, keys, arguments, .. } = &*self.call;
        let job = Job { keys: keys.clone(), arguments: arguments.clone(), seed: scripts.environment.random.id() };
        scripts.start(script, Some(job)).await
    }

    fn plan(&mut self, mut args: Args) -> Result<Plan, ErrorReply> {
        let (command, found) = commands::find(&mut args);
        let definition = command.definition();
        if found.is_err() && command == CommandId::UNKNOWN {
            let cause = commands::lacking_feature(&args).unwrap_or_default();
            return Err(format!("ERR Unknown Redis command called from script{cause}").into());
        }
        found.map_err(|_| ErrorReply::new("ERR Wrong number of args calling Redis command from script"))?;
        let (Action::Translate(translate), true) = (definition.action, definition.is_for_scripts) else {
            return Err(ErrorReply::new("ERR This Redis command is not allowed from script"));
        };
        definition.permits(self.client.role())?;
        if self.call.is_read_only && definition.writes() {
            return Err(ErrorReply::new("ERR Write commands are not allowed from read-only scripts."));
        }
        translate(&mut Context { client: &mut self.client, server: &self.call.server, definition }, &mut args)
    }
}
