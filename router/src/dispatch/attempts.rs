//! What a router does after each answer to a shard batch, or after silence. There is no I/O here.
//!
//! Once a write may have been applied, it is only ever repeated under the same number at the same shard, until an
//! answer comes out of that shard's log. Only a refusal that covers every attempt lets the write go elsewhere, and only
//! a write that no attempt can have applied fails with an error which says that nothing changed.

use std::ops::RangeInclusive;

use bitshard_core::{
    Error, Refusal, ShardId,
    request::reply_does_not_fit,
    shard_batch::{BatchAnswer, ShardReply},
};

/// The attempts to deliver one shard batch under one number.
pub struct Attempts {
    shard: ShardId,
    /// How many replies an answer may have.
    replies: RangeInclusive<usize>,
    writes: bool,
    maybe_applied: bool,
}

/// How one attempt ended.
#[derive(Debug)]
pub enum Attempt {
    Answered(BatchAnswer),
    /// No answer came. `was_sent` tells whether the batch may have reached the node.
    Lost {
        was_sent: bool,
        cause: String,
    },
    /// The shard is no longer on the map, so nothing was sent.
    ShardGone,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// There is one reply for each command that ran.
    Finish(Vec<ShardReply>),
    /// Send the batch again, under the same number. The cause is reported if time runs out first.
    Repeat {
        cause: String,
    },
    Stop(Undelivered),
}

#[derive(Debug, PartialEq)]
pub enum Undelivered {
    /// Nothing was done, so the commands may be routed and sent again under a new number.
    Refused(Refusal),
    Failed(Error),
}

impl From<Error> for Undelivered {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Attempts {
    pub fn new(shard: ShardId, replies: RangeInclusive<usize>, writes: bool) -> Self {
        Self { shard, replies, writes, maybe_applied: false }
    }

    pub fn after(&mut self, attempt: Attempt) -> Next {
        match attempt {
            Attempt::Answered(BatchAnswer::Replies(replies)) => {
                // The caller may yet lose a large value that a reply refers to, and try again.
                self.maybe_applied |= self.writes;
                let fits = self.replies.contains(&replies.len());
                if fits { Next::Finish(replies) } else { Next::Stop(reply_does_not_fit().into()) }
            }
            Attempt::Answered(BatchAnswer::Unknown) => self.repeat(true, "its leader changed".into()),
            Attempt::Answered(BatchAnswer::Refused { refusal, is_logged }) => match refusal {
                // The shard's record of this number has gone with the session, so no answer will ever come.
                Refusal::UnknownSession => self.stop_asking(refusal),
                // The node ends the stream next, and the link then tries another node.
                Refusal::NotLeader(_) => self.repeat(false, refusal.to_string()),
                _ if is_logged || !self.maybe_applied => Next::Stop(Undelivered::Refused(refusal)),
                _ => self.repeat(false, refusal.to_string()),
            },
            Attempt::Lost { was_sent, cause } => self.repeat(was_sent, cause),
            Attempt::ShardGone => self.stop_asking(Refusal::SHARD_GONE),
        }
    }

    /// Returns whether no attempt can have been applied, so that the commands may be sent to another shard.
    pub fn may_go_elsewhere(&self) -> bool {
        !self.maybe_applied
    }

    /// Returns the error for a batch that has no time left for another attempt.
    pub fn out_of_time(&self, cause: String) -> Error {
        let shard = self.shard;
        if self.maybe_applied { Error::OutcomeUnknown { shard } } else { Error::Unavailable { shard, cause } }
    }

    fn repeat(&mut self, may_be_in_log: bool, cause: String) -> Next {
        self.maybe_applied |= may_be_in_log && self.writes;
        Next::Repeat { cause }
    }

    fn stop_asking(&self, refusal: Refusal) -> Next {
        let unknown = Error::OutcomeUnknown { shard: self.shard };
        Next::Stop(if self.maybe_applied { unknown.into() } else { Undelivered::Refused(refusal) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARD: ShardId = ShardId::new(3);
    const UNKNOWN: Error = Error::OutcomeUnknown { shard: SHARD };

    fn write() -> Attempts {
        Attempts::new(SHARD, 1..=1, true)
    }

    fn lost(was_sent: bool) -> Attempt {
        Attempt::Lost { was_sent, cause: "lost".into() }
    }

    fn refused(refusal: Refusal, is_logged: bool) -> Attempt {
        Attempt::Answered(BatchAnswer::Refused { refusal, is_logged })
    }

    fn replies(count: usize) -> Attempt {
        Attempt::Answered(BatchAnswer::Replies(vec![ShardReply::Ok; count]))
    }

    /// Returns the attempts of a write whose first attempt has an unknown outcome, in each way that can happen.
    fn writes_in_doubt() -> [Attempts; 3] {
        [lost(true), Attempt::Answered(BatchAnswer::Unknown), replies(1)].map(|first| {
            let mut attempts = write();
            assert!(!matches!(attempts.after(first), Next::Stop(_)));
            attempts
        })
    }

    #[test]
    fn a_write_that_never_reached_a_leader_may_go_elsewhere() {
        let mut attempts = write();
        assert!(matches!(attempts.after(lost(false)), Next::Repeat { .. }));
        assert!(matches!(attempts.after(refused(Refusal::NotLeader(None), false)), Next::Repeat { .. }));
        assert!(attempts.may_go_elsewhere());
        assert_eq!(attempts.out_of_time("why".into()), Error::Unavailable { shard: SHARD, cause: "why".into() });
        assert_eq!(attempts.after(Attempt::ShardGone), Next::Stop(Undelivered::Refused(Refusal::SHARD_GONE)));
        for refusal in [Refusal::Frozen, Refusal::UnknownSession, Refusal::LevelTooLow] {
            assert_eq!(attempts.after(refused(refusal.clone(), false)), Next::Stop(Undelivered::Refused(refusal)));
        }
    }

    #[test]
    fn a_write_in_doubt_is_repeated_until_the_log_answers() {
        for mut attempts in writes_in_doubt() {
            assert!(matches!(attempts.after(lost(false)), Next::Repeat { .. }));
            assert!(matches!(attempts.after(refused(Refusal::Frozen, false)), Next::Repeat { .. }));
            assert_eq!(attempts.out_of_time("why".into()), UNKNOWN);
            assert!(!attempts.may_go_elsewhere());
            let from_log = refused(Refusal::Frozen, true);
            assert_eq!(attempts.after(from_log), Next::Stop(Undelivered::Refused(Refusal::Frozen)));
            assert_eq!(attempts.after(replies(1)), Next::Finish(vec![ShardReply::Ok]));
        }
    }

    #[test]
    fn a_write_in_doubt_stays_so_once_its_record_is_gone() {
        for mut attempts in writes_in_doubt() {
            assert_eq!(attempts.after(refused(Refusal::UnknownSession, true)), Next::Stop(UNKNOWN.into()));
            assert_eq!(attempts.after(Attempt::ShardGone), Next::Stop(UNKNOWN.into()));
        }
    }

    #[test]
    fn a_read_is_never_in_doubt() {
        let mut attempts = Attempts::new(SHARD, 1..=1, false);
        assert!(matches!(attempts.after(lost(true)), Next::Repeat { .. }));
        assert!(matches!(attempts.out_of_time("why".into()), Error::Unavailable { .. }));
        assert_eq!(attempts.after(refused(Refusal::Frozen, false)), Next::Stop(Undelivered::Refused(Refusal::Frozen)));
    }

    #[test]
    fn the_wrong_number_of_replies_is_an_error() {
        assert_eq!(write().after(replies(2)), Next::Stop(reply_does_not_fit().into()));
    }
}
