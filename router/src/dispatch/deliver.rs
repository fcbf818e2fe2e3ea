//! Getting one part applied by one shard, once.
//!
//! When an attempt's outcome is unknown, the part is repeated under the same number at the same shard, until an
//! answer comes out of that shard's log. Only a refusal that is known to cover every attempt lets it go elsewhere.

use bitshard_proto::{
    Error,
    internal::{Command, Moved, Part, refusal::Reason},
    limits,
    shards::Backoff,
};
use prost::Message;
use tokio::time::Instant;

use super::{Dispatcher, Outcome, check, unexpected_reply, values};

pub enum Undelivered {
    /// Nothing was done. The commands may be planned and sent again.
    Refused(Reason),
    Failed(Error),
}

impl From<Error> for Undelivered {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Dispatcher {
    /// Runs commands at a shard, in order and in one step, and gives one outcome for each.
    pub(super) async fn deliver(
        &self,
        shard: u32,
        commands: &[Command],
        atomic: bool,
    ) -> Result<Vec<Outcome>, Undelivered> {
        let mut bytes: usize = commands.iter().map(Message::encoded_len).sum();
        let staged;
        let mut commands = commands;
        if bytes > limits::INLINE_VALUE_BYTES && commands.iter().any(values::has_large_source) {
            staged = Box::pin(self.stage_large_sources(shard, commands)).await.map_err(Undelivered::Refused)?;
            commands = &staged;
            bytes = commands.iter().map(Message::encoded_len).sum();
        }
        check::within("the size of a command or transaction, in bytes,", bytes, limits::PART_BYTES)?;

        let deadline = self.deadline();
        let mut backoff = Backoff::until(deadline);
        loop {
            match self.settle(shard, commands, bytes, atomic, deadline).await {
                // Both pass by themselves, and what was staged is still good.
                Err(Undelivered::Refused(reason @ (Reason::Frozen(_) | Reason::UnknownSession(_)))) => {
                    self.prepare_retry(reason, shard, &mut backoff).await?;
                }
                result => return result,
            }
        }
    }

    /// Sends the commands under one number until their outcome is known.
    async fn settle(
        &self,
        shard: u32,
        commands: &[Command],
        bytes: usize,
        atomic: bool,
        deadline: Instant,
    ) -> Result<Vec<Outcome>, Undelivered> {
        let link = &self.0.links[shard as usize];
        let write = match commands.iter().any(Command::writes) {
            true => Some(link.number_write(deadline).await.map_err(|reason| give_up_if_unreachable(reason, shard))?),
            false => None,
        };
        let (session, number) =
            write.as_ref().map_or_else(|| (0, link.ledger.number_read()), |w| (w.session, w.number));
        let mut maybe_applied = false;
        let mut backoff = Backoff::until(deadline);
        loop {
            let Some(pipe) = link.pipe() else {
                return Err(match maybe_applied {
                    true => Error::OutcomeUnknown { shard }.into(),
                    false => Undelivered::Refused(Reason::Moved(Moved::default())),
                });
            };
            let confirmed = if write.is_some() { link.ledger.tell_floor() } else { 0 };
            let part = Part { session, number, confirmed, commands: commands.to_vec(), atomic };
            let (reached_the_log, cause) = match pipe.exchange(part, bytes, deadline).await {
                Err(lost) => (lost.sent, lost.cause),
                Ok(answer) => match answer.refusal.and_then(|refusal| refusal.reason) {
                    None if answer.replies.is_empty() => (true, "its leader changed".into()),
                    None if answer.replies.len() != commands.len() => return Err(unexpected_reply().into()),
                    None => match self.read_replies(&pipe.route, answer.replies, write.is_some()).await {
                        Ok(outcomes) => return Ok(outcomes),
                        Err(cause) => (true, cause),
                    },
                    Some(reason @ Reason::UnknownSession(_)) => {
                        link.ledger.end_session(session);
                        return Err(match maybe_applied {
                            true => Error::OutcomeUnknown { shard }.into(),
                            false => Undelivered::Refused(reason),
                        });
                    }
                    // The node ends the stream next, which moves the link on.
                    Some(reason @ Reason::NotLeader(_)) => (false, reason.describe()),
                    Some(reason) if answer.settled || !maybe_applied => return Err(Undelivered::Refused(reason)),
                    Some(reason) => (false, reason.describe()),
                },
            };
            maybe_applied |= reached_the_log && write.is_some();
            if !backoff.pause().await {
                return Err(match maybe_applied {
                    true => Error::OutcomeUnknown { shard }.into(),
                    false => Error::Unavailable { shard, cause }.into(),
                });
            }
            self.0.retries.inc();
        }
    }
}

fn give_up_if_unreachable(reason: Reason, shard: u32) -> Undelivered {
    match reason {
        Reason::Unreachable(_) => Error::from_refusal(reason, shard).into(),
        reason => Undelivered::Refused(reason),
    }
}
