//! Many commands over one stream.
//!
//! Commands go to the dispatcher in groups, one group at a time, which keeps them in order. A group takes whatever has
//! arrived, whichever `PipelineRequest` it came in. So small requests cost little, and a large one holds little memory.
//! A transaction is a group of its own.

use std::mem;

use bitshard_core::{command::ReplySize, request::Request};
use bitshard_proto::v1::{
    Command, CommandError, CommandResult, PipelineRequest, PipelineResponse, command::Request as Asked,
    command_result::Response as Answer,
};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status, Streaming, codegen::BoxStream};

use super::{
    FRONTEND,
    commands::{self, Finish, arguments::at_most, role_for, sendable, with_commands},
    limits::{GROUP_COMMANDS, GROUP_LARGE_READS, MESSAGE_BYTES, TRANSACTION_COMMANDS, TRANSACTION_LARGE_READS},
    service::Context,
    streams::{Packer, Responses, produce, until_shutdown},
};

pub async fn serve(
    context: Context,
    batches: Streaming<PipelineRequest>,
    shutdown: &CancellationToken,
) -> Result<BoxStream<PipelineResponse>> {
    let batches = until_shutdown(batches, shutdown);
    Ok(produce(|out| Pipeline { context, out, group: Group::default(), results: Packer::new() }.run(batches)))
}

struct Pipeline {
    context: Context,
    out: Responses<PipelineResponse>,
    group: Group,
    /// The results of the current batch that are yet to be sent.
    results: Packer<CommandResult>,
}

#[derive(Default)]
struct Group {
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
                    self.run_group(false).await?;
                    batches.next().await
                }
            };
            match next {
                Some(Ok(batch)) if batch.transaction => self.transaction(batch.commands).await?,
                Some(Ok(batch)) => self.batch(batch.commands).await?,
                Some(Err(status)) => return self.run_group(false).await.and(Err(status)),
                None => return self.run_group(false).await,
            }
        }
    }

    async fn batch(&mut self, commands: Vec<Command>) -> Result<()> {
        for command in commands {
            self.make_room().await?;
            self.group.push(command, &self.context);
        }
        self.group.entries.push(Entry::EndOfBatch);
        self.make_room().await
    }

    async fn make_room(&mut self) -> Result<()> {
        if self.group.is_full() { self.run_group(false).await } else { Ok(()) }
    }

    async fn transaction(&mut self, commands: Vec<Command>) -> Result<()> {
        self.run_group(false).await?;
        at_most("the number of commands in a transaction", commands.len(), TRANSACTION_COMMANDS)?;
        let count = commands.len();
        for command in commands {
            self.group.push(command, &self.context);
        }
        at_most("the number of large reads in a transaction", self.group.large_reads, TRANSACTION_LARGE_READS)?;
        if self.group.requests.len() < count {
            self.group.abort();
        }
        self.group.entries.push(Entry::EndOfBatch);
        self.run_group(true).await
    }

    async fn run_group(&mut self, transaction: bool) -> Result<()> {
        let Group { entries, requests, .. } = mem::take(&mut self.group);
        let started = Instant::now();
        let outcomes = if requests.is_empty() { Vec::new() } else { self.context.run(requests, transaction).await };
        let elapsed = started.elapsed();

        let (mut outcomes, mut tally, mut responses) = (outcomes.into_iter(), Tally::default(), Vec::new());
        for entry in entries {
            let Entry::Command { name, finish } = entry else {
                responses.push(PipelineResponse { results: self.results.take().unwrap_or_default(), more: false });
                continue;
            };
            let answer =
                finish.and_then(|finish| finish(outcomes.next().expect("there is one outcome for each request")?));
            tally.count(name, answer.is_err());
            let result = CommandResult { response: Some(answer.unwrap_or_else(error)) };
            let full = self.results.push(result.encoded_len(), result);
            responses.extend(full.map(|results| PipelineResponse { results, more: true }));
        }

        let telemetry = &self.context.frontend.telemetry;
        for (name, calls, errors) in tally.0 {
            telemetry.meter(FRONTEND, name).record(elapsed, calls, errors);
        }
        telemetry.log_if_slow(FRONTEND, "Pipeline", elapsed, self.context.caller.trace);
        for response in responses {
            self.out.send(response).await?;
        }
        Ok(())
    }
}

impl Group {
    fn is_full(&self) -> bool {
        self.entries.len() >= GROUP_COMMANDS || self.bytes >= MESSAGE_BYTES || self.large_reads >= GROUP_LARGE_READS
    }

    fn push(&mut self, command: Command, context: &Context) {
        self.bytes += command.encoded_len();
        let (name, planned) = plan(command, context);
        let finish = planned.map(|(request, finish)| {
            self.large_reads += usize::from(has_large_reply(&request));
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

type Planned = Result<(Request, Box<dyn Finish<Answer>>)>;

macro_rules! define_plan {
    ($($name:ident: $op:ident, $module:ident::$plan:ident($request:ident $(, $now:ident)?) -> $response:ident;)*) => {
        /// Does for one command what the middleware and the handler do for its own rpc. Also returns that rpc's name.
        pub fn plan(command: Command, context: &Context) -> (&'static str, Planned) {
            $(fn $plan(request: bitshard_proto::v1::$request, context: &Context) -> Planned {
                role_for!($op).check(context.caller.role)?;
                let (request, finish) = commands::$module::$plan(request $(, context.$now())?)?;
                commands::assert_covers(role_for!($op), &request);
                Ok((request, Box::new(|reply| sendable(role_for!($op), finish(reply)?).map(Answer::$name))))
            })*
            match command.request {
                $(Some(Asked::$name(request)) => (stringify!($name), $plan(request, context)),)*
                None => ("Pipeline", Err(Status::invalid_argument("the command is empty, or unknown to this router"))),
            }
        }
    };
}
with_commands!(define_plan);

pub fn has_large_reply(request: &Request) -> bool {
    request.reply_size() != ReplySize::Small
}

pub fn error(status: Status) -> Answer {
    Answer::Error(CommandError { code: status.code().into(), message: status.message().to_owned() })
}

/// A group's calls and errors, by command. Few kinds of command share a group.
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
