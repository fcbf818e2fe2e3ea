//! The attempts at one transaction: beginning each, and deciding after one has stopped whether there is another.

use bitshard_cluster::{Backoff, map::Owners, peers::cause};
use bitshard_core::{
    Error, Fault, Refusal, ShardId, Unreachable, limits,
    transaction::{Rank, TransactionId},
};
use tokio::time::Instant;
use tonic::Status;

use super::{Footprint, Transaction};
use crate::dispatch::{Dispatcher, attempts::Undelivered};

/// Why a request's steps have stopped.
#[derive(Debug)]
pub enum Halt {
    /// The request has failed by itself, and changed nothing. The rest of its transaction goes on.
    Own(Error),
    /// A shard has refused the attempt. Another attempt may succeed.
    Refused(ShardId, Refusal),
    /// The whole transaction has failed.
    Fatal(Error),
}

impl Halt {
    pub fn undelivered(shard: ShardId, undelivered: Undelivered) -> Self {
        match undelivered {
            Undelivered::Refused(refusal) => Self::Refused(shard, refusal),
            Undelivered::Failed(error) => Self::Fatal(error),
        }
    }

    /// For a refused call that only reads, where a fault is the request's own.
    pub fn of_call(shard: ShardId, refusal: Refusal) -> Self {
        match refusal {
            Refusal::Fault(fault @ (Fault::WrongType | Fault::TooComplex)) => Error::from_fault(fault, shard).into(),
            refusal => Self::Refused(shard, refusal),
        }
    }

    /// For the stream of such a call, which may also just break.
    pub fn of_stream(shard: ShardId, status: &Status) -> Self {
        let broken = || Refusal::Unreachable(Unreachable { shard, cause: cause(status) });
        Self::of_call(shard, Refusal::of(status).unwrap_or_else(broken))
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        if error.is_the_commands_own() { Self::Own(error) } else { Self::Fatal(error) }
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Own(error) | Halt::Fatal(error) => error,
            Halt::Refused(shard, refusal) => refusal.into_error(shard),
        }
    }
}

pub struct Tries<'a> {
    dispatcher: &'a Dispatcher,
    footprint: &'a Footprint,
    /// Whether the attempts lock the footprint's inputs. They do once an input has changed while it was being read.
    locks_inputs: bool,
    /// Whether the attempts go through every key's head. They do once a shard has said that a key is spread.
    translates: bool,
    /// Every attempt keeps the age, so the transaction is in time the oldest, and then gives way to none.
    age: u64,
    contested: Option<ShardId>,
    /// A shard that an attempt could not reach, and the owners by which it needed that shard.
    unreached: Option<(ShardId, Owners)>,
    backoff: Backoff,
    latest_start: Instant,
    latest_owners: Option<Owners>,
}

impl<'a> Tries<'a> {
    pub fn new(dispatcher: &'a Dispatcher, footprint: &'a Footprint, locks_inputs: bool) -> Self {
        let (age, backoff) = (dispatcher.environment().clock.now().0, Backoff::lasting(dispatcher.0.patience));
        Self {
            dispatcher,
            footprint,
            locks_inputs,
            translates: false,
            age,
            contested: None,
            unreached: None,
            backoff,
            latest_start: Instant::now(),
            latest_owners: None,
        }
    }

    /// Begins an attempt, whose first round locks the footprint.
    pub async fn begin(&mut self) -> Result<Transaction<'a>, Error> {
        let mut transaction = self.begin_undeclared().await?;
        transaction.declare(self.footprint, self.locks_inputs);
        Ok(transaction)
    }

    /// Begins an attempt whose first round names all its keys anyway.
    pub async fn begin_undeclared(&mut self) -> Result<Transaction<'a>, Error> {
        loop {
            match self.try_to_begin().await {
                Ok(transaction) => return Ok(transaction),
                Err(halt) => self.after(halt).await?,
            }
        }
    }

    /// Waits for the next attempt, or fails if there should be none. The last attempt must have been dropped.
    pub async fn after(&mut self, halt: Halt) -> Result<(), Error> {
        let Halt::Refused(shard, refusal) = halt else { return Err(halt.into()) };
        self.dispatcher.0.counters.restarts.inc();
        self.contested = Some(shard);
        match refusal {
            Refusal::Changed if !self.locks_inputs && !self.footprint.inputs.is_empty() => {
                tracing::debug!("an operand has changed; locking the operands");
                self.locks_inputs = true;
                return Ok(());
            }
            Refusal::Spread if !self.translates => {
                (self.translates, self.contested) = (true, None);
                return Ok(());
            }
            Refusal::Unreachable(_) => self.unreached = self.latest_owners.take().map(|owners| (shard, owners)),
            // A router whose clock is ahead would otherwise lose to every newcomer.
            Refusal::Outranked(winner) => self.age = self.age.min(winner.saturating_add(1)),
            Refusal::Aborted if self.latest_start.elapsed() > limits::TRANSACTION_TIME => {
                let limit = limits::TRANSACTION_TIME.as_secs() as usize;
                return Err(Error::OverLimit { what: "the time that the transaction takes, in seconds,", limit });
            }
            _ => {}
        }
        self.dispatcher.prepare_retry(refusal, shard, &mut self.backoff).await
    }

    /// Waits until every shard can be reached, so that no lock is held while one of them is down.
    async fn try_to_begin(&mut self) -> Result<Transaction<'a>, Halt> {
        let (dispatcher, footprint) = (self.dispatcher, self.footprint);
        let (owners, deadline) = (dispatcher.0.directory.owners(), dispatcher.deadline());
        let mut shards = footprint.kept_shards(&owners);
        // Routers that agree on the home take the same locks in the same order, and so seldom give way to each other.
        let home = footprint.home.filter(|home| shards.contains(home)).or(shards.last().copied());
        shards.extend(footprint.inputs.iter().map(|key| owners.of(key.slot())));
        let home = home.or(shards.last().copied()).unwrap_or(ShardId::FIRST);
        shards.extend(self.unreached.take().filter(|(_, then)| *then == owners).map(|(shard, _)| shard));
        let get_ready = async |shard| {
            let is_elsewhere = || dispatcher.0.directory.owners() != owners;
            dispatcher
                .link(shard)
                .get_ready(deadline, is_elsewhere)
                .await
                .map_err(|cause| Halt::undelivered(shard, cause))
        };
        for shard in shards.into_iter().filter(|&shard| shard != home) {
            get_ready(shard).await?;
        }
        let (session, serial) = get_ready(home).await?;
        let map = dispatcher.0.directory.map().ok_or(Error::NoCluster)?;
        let incarnation = map.shard(home).ok_or(Halt::Refused(home, Refusal::SHARD_GONE))?.incarnation;
        let id = TransactionId { home, incarnation, epoch: map.epoch, session, serial };
        (self.latest_start, self.latest_owners) = (Instant::now(), Some(owners.clone()));
        let mut transaction = Transaction::new(dispatcher, owners, Rank { age: self.age, id }, self.contested.take());
        transaction.layouts = self.translates.then(Default::default);
        Ok(transaction)
    }
}
