//! Many commands over one stream.
//!
//! Commands go to the dispatcher in waves, one wave at a time, which keeps them in order. A wave takes whatever has
//! arrived, whichever batch it came in, so small batches cost little and a large one holds little memory. A
//! transaction is a wave of its own.

use std::{mem, time::Instant};

use bitshard_proto::v1::{
    Command, CommandError, CommandResult, PipelineRequest, PipelineResponse, command::Request as Asked,
    command_result::Response as Answer,
};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status, Streaming, codegen::BoxStream};

use super::{
    DOOR,
    commands::{self, Finish, arguments::at_most, replies::unexpected, sendable, with_commands},
    limits::{MESSAGE_BYTES, TRANSACTION_COMMANDS, TRANSACTION_LARGE_READS, WAVE_COMMANDS, WAVE_LARGE_READS},
    service::Context,
    streams::{Outlet, Packer, produce, until_shutdown},
};
use crate::{auth::Role, dispatch::Request};

pub async fn serve(
    context: Context,
    batches: Streaming<PipelineRequest>,
    shutdown: &CancellationToken,
) -> Result<BoxStream<PipelineResponse>> {
    let batches = until_shutdown(batches, shutdown);
    Ok(produce(|outlet| Pipeline { context, outlet, wave: Wave::default(), results: Packer::new() }.run(batches)))
}

struct Pipeline {
    context: Context,
    outlet: Outlet<PipelineResponse>,
    wave: Wave,
    /// The results of the current batch that are yet to be sent.
    results: Packer<CommandResult>,
}

#[derive(Default)]
struct Wave {
    entries: Vec<Entry>,
    /// One for each entry that is a command and was not refused.
    requests: Vec<Request>,
    bytes: usize,
    large_reads: usize,
}

enum Entry {
    Command { name: &'static str, finish: Result<Box<dyn Finish<Answer>>> },
    EndOfBatch,
}

impl Pipeline {
    async fn run(mut self, mut batches: BoxStream<PipelineRequest>) -> Result<()> {
        loop {
            let next = match batches.next().now_or_never() {
                Some(next) => next,
                None => {
                    self.run_wave(false).await?;
                    batches.next().await
                }
            };
            match next {
                Some(Ok(batch)) if batch.transaction => self.transaction(batch.commands).await?,
                Some(Ok(batch)) => self.batch(batch.commands).await?,
                Some(Err(status)) => return self.run_wave(false).await.and(Err(status)),
                None => return self.run_wave(false).await,
            }
        }
    }

    async fn batch(&mut self, commands: Vec<Command>) -> Result<()> {
        for command in commands {
            self.make_room().await?;
            self.wave.push(command, self.context.caller.role);
        }
        self.wave.entries.push(Entry::EndOfBatch);
        self.make_room().await
    }

    async fn make_room(&mut self) -> Result<()> {
        if self.wave.is_full() { self.run_wave(false).await } else { Ok(()) }
    }

    async fn transaction(&mut self, commands: Vec<Command>) -> Result<()> {
        self.run_wave(false).await?;
        at_most("the number of commands in a transaction", commands.len(), TRANSACTION_COMMANDS)?;
        let count = commands.len();
        for command in commands {
            self.wave.push(command, self.context.caller.role);
        }
        at_most("the number of large reads in a transaction", self.wave.large_reads, TRANSACTION_LARGE_READS)?;
        if self.wave.requests.len() < count {
            self.wave.abort();
        }
        self.wave.entries.push(Entry::EndOfBatch);
        self.run_wave(true).await
    }

    async fn run_wave(&mut self, transaction: bool) -> Result<()> {
        let Wave { entries, requests, .. } = mem::take(&mut self.wave);
        let started = Instant::now();
        let outcomes = if requests.is_empty() { Vec::new() } else { self.context.run(requests, transaction).await };
        let elapsed = started.elapsed();

        let (mut outcomes, mut tally, mut responses) = (outcomes.into_iter(), Tally::default(), Vec::new());
        for entry in entries {
            let Entry::Command { name, finish } = entry else {
                responses.push(PipelineResponse { results: self.results.take().unwrap_or_default(), more: false });
                continue;
            };
            let answer = finish.and_then(|finish| finish(outcomes.next().ok_or_else(unexpected)??));
            tally.count(name, answer.is_err());
            let result = CommandResult { response: Some(answer.unwrap_or_else(error)) };
            let full = self.results.push(result.encoded_len(), result);
            responses.extend(full.map(|results| PipelineResponse { results, more: true }));
        }

        let telemetry = &self.context.door.telemetry;
        for (name, calls, errors) in tally.0 {
            telemetry.meter(DOOR, name).record(elapsed, calls, errors);
        }
        telemetry.log_if_slow(DOOR, "Pipeline", elapsed, self.context.caller.trace);
        for response in responses {
            self.outlet.send(response).await?;
        }
        Ok(())
    }
}

impl Wave {
    fn is_full(&self) -> bool {
        self.entries.len() >= WAVE_COMMANDS || self.bytes >= MESSAGE_BYTES || self.large_reads >= WAVE_LARGE_READS
    }

    fn push(&mut self, command: Command, role: Option<Role>) {
        self.bytes += command.encoded_len();
        self.large_reads += usize::from(command.request.as_ref().is_some_and(is_large_read));
        let (name, planned) = plan(command, role);
        let finish = planned.map(|(request, finish)| {
            self.requests.push(request);
            finish
        });
        self.entries.push(Entry::Command { name, finish });
    }

    /// Fails the commands that were not refused already.
    fn abort(&mut self) {
        self.requests.clear();
        for entry in &mut self.entries {
            if let Entry::Command { finish: finish @ Ok(_), .. } = entry {
                *finish =
                    Err(Status::aborted("the transaction did not run, because another of its commands was refused"));
            }
        }
    }
}

/// Whether a small request can have a large response.
fn is_large_read(request: &Asked) -> bool {
    match request {
        Asked::Get(_) | Asked::GetRange(_) | Asked::GetSet(_) | Asked::ListBits(_) | Asked::Scan(_) => true,
        Asked::Claim(claim) => claim.count() > 1000,
        Asked::ResolveOffsets(resolve) => resolve.offsets.len() > 10,
        _ => false,
    }
}

type Planned = Result<(Request, Box<dyn Finish<Answer>>)>;

macro_rules! define_plan {
    ($($name:ident: $role:ident, $module:ident::$plan:ident($request:ident) -> $response:ident;)*) => {
        /// Does for one command what the gate and the handler do for its own rpc. Also returns that rpc's name.
        fn plan(command: Command, role: Option<Role>) -> (&'static str, Planned) {
            $(fn $plan(request: bitshard_proto::v1::$request, role: Option<Role>) -> Planned {
                Role::$role.check(role)?;
                let (request, finish) = commands::$module::$plan(request)?;
                Ok((request, Box::new(|reply| sendable(Role::$role, finish(reply)?).map(Answer::$name))))
            })*
            match command.request {
                $(Some(Asked::$name(request)) => (stringify!($name), $plan(request, role)),)*
                None => ("Pipeline", Err(Status::invalid_argument("the command is empty, or unknown to this router"))),
            }
        }
    };
}
with_commands!(define_plan);

fn error(status: Status) -> Answer {
    Answer::Error(CommandError { code: status.code().into(), message: status.message().to_owned() })
}

/// A wave's calls and errors, by command. Few kinds of command share a wave.
#[derive(Default)]
struct Tally(Vec<(&'static str, u64, u64)>);

impl Tally {
    fn count(&mut self, name: &'static str, failed: bool) {
        match self.0.iter_mut().find(|(known, ..)| *known == name) {
            Some((_, calls, errors)) => (*calls, *errors) = (*calls + 1, *errors + u64::from(failed)),
            None => self.0.push((name, 1, failed.into())),
        }
    }
}
