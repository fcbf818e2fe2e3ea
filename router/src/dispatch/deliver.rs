//! Gets one shard batch applied by one shard, once. [`Attempts`] makes the decisions, and this module acts on them.

use std::time::Duration;

use bitshard_cluster::Backoff;
use bitshard_core::{
    Refusal, SessionId, ShardId, Unreachable, Wire,
    command::Command,
    limits,
    request::{Outcome, reply_does_not_fit},
    shard_batch::{Answer, BatchAnswer},
    transaction::{Part, Step, StepKind},
    within,
};
use bitshard_proto::internal as pb;
use prost::Message;
use tokio::time::Instant;

use super::{
    Dispatcher,
    attempts::{Attempt, Attempts, Next, Undelivered},
    large_values,
};

/// How long commands on other slots wait behind a frozen one. A move that nothing hinders has ended by then.
const FROZEN_PATIENCE: Duration = Duration::from_millis(250);

/// How a shard runs a batch.
#[derive(Clone, Copy)]
pub enum Manner<'a> {
    /// It may stop after a heavy command, so that other clients get a turn. The caller must then deliver the rest.
    Divisible,
    Atomic,
    /// As a transaction's part. The transaction may hold locks, so it is told of every refusal at once.
    Part(&'a Step),
}

impl Manner<'_> {
    fn step(&self) -> Option<&Step> {
        if let Self::Part(step) = self { Some(step) } else { None }
    }

    /// Returns whether the batch takes effect only with a later decision, so that its outcome need not be known.
    fn is_tentative(&self) -> bool {
        matches!(self.step(), Some(Step { kind: StepKind::Part(Part { decision: None, .. }), .. }))
    }
}

/// Commands that are ready for a shard batch.
struct Payload<'a> {
    commands: &'a [Command],
    /// The messages that measuring the commands has made. They serve the first attempt.
    messages: Option<Vec<pb::Command>>,
    bytes: usize,
    has_stages: bool,
}

impl<'a> Payload<'a> {
    fn new(commands: &'a [Command]) -> Self {
        let messages: Vec<pb::Command> = commands.iter().map(Wire::to_message).collect();
        let bytes = messages.iter().map(Message::encoded_len).sum();
        Self { commands, messages: Some(messages), bytes, has_stages: false }
    }

    fn messages(&mut self) -> Vec<pb::Command> {
        self.messages.take().unwrap_or_else(|| self.commands.iter().map(Wire::to_message).collect())
    }
}

impl Dispatcher {
    /// Runs commands at a shard, in order and in one step, and returns one outcome for each that ran.
    pub(super) async fn deliver(
        &self,
        shard: ShardId,
        all: &[Command],
        manner: Manner<'_>,
    ) -> Result<Vec<Outcome>, Undelivered> {
        let is_divisible = matches!(manner, Manner::Divisible);
        let commands = if is_divisible { large_values::before_idle_stage(all) } else { all };
        let mut payload = Payload::new(commands);
        if payload.bytes <= limits::INLINE_VALUE_BYTES || !commands.iter().any(large_values::has_large_source) {
            return self.send_until_run(shard, all, &mut payload, manner).await;
        }
        let (staged, stages) =
            Box::pin(self.stage_large_sources(shard, commands)).await.map_err(Undelivered::Refused)?;
        let mut payload = Payload { has_stages: true, ..Payload::new(&staged) };
        Box::pin(self.send_until_run(shard, all, &mut payload, manner)).await.inspect(|_| stages.were_used())
    }

    /// Sends the payload, which is the start of `all`, and again after each refusal that ends by itself.
    async fn send_until_run(
        &self,
        shard: ShardId,
        all: &[Command],
        payload: &mut Payload<'_>,
        manner: Manner<'_>,
    ) -> Result<Vec<Outcome>, Undelivered> {
        let (is_divisible, has_stages) = (matches!(manner, Manner::Divisible), payload.has_stages);
        within("the size of a command or transaction, in bytes,", payload.bytes, limits::SHARD_BATCH_BYTES)?;

        let (start, mut deadline) = (Instant::now(), self.deadline());
        let mut backoff = Backoff::until(deadline);
        loop {
            match self.send_under_one_number(shard, payload, manner, deadline).await {
                result if manner.step().is_some() => return result,
                refused @ Err(Undelivered::Refused(Refusal::Frozen))
                    if is_divisible && start.elapsed() > FROZEN_PATIENCE && self.are_partly_moving(all) =>
                {
                    return refused;
                }
                refused @ Err(Undelivered::Refused(Refusal::Locked(_))) if is_divisible && !has_stages => {
                    return refused;
                }
                // These refusals end by themselves, and what has been staged at this shard is still good.
                Err(Undelivered::Refused(
                    refusal @ (Refusal::Frozen | Refusal::UnknownSession | Refusal::Locked(_)),
                )) => {
                    // A write that is still waiting for a lock when time runs out would have an unknown outcome.
                    if let Refusal::Locked(_) = refusal {
                        deadline = self.deadline();
                    }
                    self.prepare_retry(refusal, shard, &mut backoff).await?;
                }
                result => return result,
            }
        }
    }

    /// Returns whether some of the commands are on slots of the map's move, and some are not.
    fn are_partly_moving(&self, commands: &[Command]) -> bool {
        let map = self.0.directory.map();
        let Some(step) = map.as_ref().and_then(|map| map.moving.as_ref()) else { return false };
        let moving = commands.iter().filter(|command| step.slots.contains(command.key.slot())).count();
        (1..commands.len()).contains(&moving)
    }

    /// Sends the commands until their outcome is known, or time runs out.
    async fn send_under_one_number(
        &self,
        shard: ShardId,
        payload: &mut Payload<'_>,
        manner: Manner<'_>,
        deadline: Instant,
    ) -> Result<Vec<Outcome>, Undelivered> {
        let (link, step) = (self.link(shard), manner.step());
        let writes = step.is_some() || payload.commands.iter().any(Command::writes);
        let (directory, slots) = (&self.0.directory, payload.commands.iter().filter_map(Command::required_slot));
        let numbered = async {
            // Opening a session may wait for a shard that is down, and behind other clients' attempts.
            tokio::select! {
                biased;
                number = link.number_write(deadline) => number,
                moved = directory.until_moved_from(shard, slots.clone()) => Err(Undelivered::Refused(moved)),
            }
        };
        let write = if writes { Some(numbered.await?) } else { None };
        let session = write.as_ref().map(|write| write.session);
        let number = write.as_ref().map_or_else(|| link.sequencer.number_read(), |write| write.number);

        let atomic = !matches!(manner, Manner::Divisible);
        let (divisible, count) = (writes && !atomic, payload.commands.len() + usize::from(step.is_some()));
        let replies = if divisible { 1..=count } else { count..=count };
        let mut attempts = Attempts::new(shard, replies, writes && !manner.is_tentative());
        let mut backoff = Backoff::until(deadline);
        loop {
            let stream = link.stream();
            let attempt = match &stream {
                None => Attempt::ShardGone,
                Some(stream) => {
                    let confirmed = if writes { link.sequencer.floor_to_send() } else { 0 };
                    let (session, commands) = (SessionId::or_zero(session), payload.messages());
                    let step = step.map(|step| step.to_message().into());
                    let batch = pb::ShardBatch { session, number, confirmed, commands, atomic, divisible, step };
                    match stream.exchange(batch, payload.bytes, deadline).await.map(Answer::from_message) {
                        Ok(answer) => Attempt::Answered(answer.map_err(|_| reply_does_not_fit())?.result),
                        Err(lost) => Attempt::Lost { was_sent: lost.was_sent, cause: lost.cause },
                    }
                }
            };
            if let Attempt::Answered(BatchAnswer::Refused { refusal: Refusal::UnknownSession, .. }) = attempt {
                link.sequencer.end_session(session);
            }
            let cause = match attempts.after(attempt) {
                Next::Finish(replies) => {
                    let route = &stream.as_ref().expect("replies come over a stream").route;
                    match self.read_replies(route, payload.commands, replies, step.is_some()).await {
                        Ok(outcomes) => return Ok(outcomes),
                        Err(cause) => cause,
                    }
                }
                Next::Repeat { cause } => cause,
                Next::Stop(undelivered) => return Err(undelivered),
            };
            if manner.is_tentative() {
                return Err(Undelivered::Refused(Refusal::Unreachable(Unreachable { shard, cause })));
            }
            if !backoff.pause().await {
                return Err(attempts.out_of_time(cause).into());
            }
            if attempts.may_go_elsewhere()
                && let Some(moved) = directory.moved_from(shard, slots.clone())
            {
                return Err(Undelivered::Refused(moved));
            }
            self.0.retries.inc();
        }
    }
}
